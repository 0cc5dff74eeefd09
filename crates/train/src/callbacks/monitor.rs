//! Watching one score for its best value.

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::Run;
use crate::{Mode, Scores};

#[derive(Clone, Debug)]
pub(super) struct Monitor {
    pub name: String,
    /// As the user gave it.
    pub mode: Option<Mode>,
    pub min_delta: f64,
    /// 1 if higher is better, and -1 if lower is.
    sign: f64,
    pub best: Option<f64>,
}

impl Monitor {
    pub fn new(min_delta: f64) -> Self {
        Self { name: "val_loss".into(), mode: None, min_delta, sign: -1.0, best: None }
    }

    /// Finds what is wrong before an epoch has been spent on it.
    pub fn begin(&mut self, callback: &str, run: &Run<'_>) -> Result<()> {
        let name = &self.name;
        let reason = match self.mode.or_else(|| run.mode(name)) {
            _ if name.starts_with("val_") && !run.has_validation() => {
                format!("it watches `{name}`, but the run has no validation data")
            }
            None => format!(
                "`{name}` is no loss or metric that is known to be better high or low{}: give its `mode`",
                run.metric_names().map(|names| format!(" (the metrics are {names})")).unwrap_or_default()
            ),
            Some(mode) => {
                (self.sign, self.best) = (if mode == Mode::Max { 1.0 } else { -1.0 }, None);
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::Argument, callback, reason))
    }

    /// Whether an epoch's score is the best so far, which a NaN never is.
    pub fn improves(&mut self, scores: &Scores) -> Result<bool> {
        let score = scores.get(&self.name)?;
        let improves = self.best.map_or(!score.is_nan(), |best| self.beats(score, best));
        if improves {
            self.best = Some(score);
        }
        Ok(improves)
    }

    pub fn beats(&self, score: f64, other: f64) -> bool {
        self.sign * (score - other) > self.min_delta.abs()
    }
}

/// The builders of a callback that has a `monitor`.
macro_rules! monitor_builders {
    () => {
        /// The score to watch. By default, `val_loss`.
        pub fn monitor(mut self, name: impl Into<String>) -> Self {
            self.monitor.name = name.into();
            self
        }

        /// Which way it is better. Losses and stock metrics say so themselves.
        pub fn mode(mut self, mode: crate::Mode) -> Self {
            self.monitor.mode = Some(mode);
            self
        }
    };
}
pub(super) use monitor_builders;
