//! Stopping when a score no longer improves.

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::monitor::{Monitor, monitor_builders};
use super::{Callback, Run};
use crate::Scores;

/// Stops the run when a score has not improved for some epochs.
#[derive(Clone, Debug)]
#[must_use]
pub struct EarlyStopping {
    monitor: Monitor,
    patience: usize,
    baseline: Option<f64>,
    restore_best_weights: bool,
    start_from_epoch: usize,
    waited: usize,
    best_epoch: Option<usize>,
}

impl Default for EarlyStopping {
    fn default() -> Self {
        let (patience, baseline, restore_best_weights, start_from_epoch, waited, best_epoch) = Default::default();
        let monitor = Monitor::new(0.0);
        Self { monitor, patience, baseline, restore_best_weights, start_from_epoch, waited, best_epoch }
    }
}

impl EarlyStopping {
    monitor_builders!();

    /// The least change that counts as an improvement. By default, 0.
    pub fn min_delta(mut self, min_delta: f64) -> Self {
        self.monitor.min_delta = min_delta;
        self
    }

    /// The epochs without improvement after which it stops. By default, 0: it stops at the first.
    pub fn patience(self, patience: usize) -> Self {
        Self { patience, ..self }
    }

    /// Improvements that do not beat this value do not renew the patience.
    pub fn baseline(self, baseline: f64) -> Self {
        Self { baseline: Some(baseline), ..self }
    }

    /// Whether the run ends with the best epoch's weights, stopped early or not. Off by default.
    pub fn restore_best_weights(self, restore_best_weights: bool) -> Self {
        Self { restore_best_weights, ..self }
    }

    /// The number of epochs at the start that are not watched. By default, 0.
    pub fn start_from_epoch(self, start_from_epoch: usize) -> Self {
        Self { start_from_epoch, ..self }
    }

    /// Takes an epoch's scores, and says whether to stop.
    fn observe(&mut self, epoch: usize, scores: &Scores) -> Result<bool> {
        if epoch < self.start_from_epoch {
            return Ok(false);
        }
        self.waited += 1;
        if !self.monitor.improves(scores)? {
            return Ok(self.waited >= self.patience && epoch > 0);
        }
        self.best_epoch = Some(epoch);
        if self.baseline.zip(self.monitor.best).is_none_or(|(baseline, best)| self.monitor.beats(best, baseline)) {
            self.waited = 0;
        }
        Ok(false)
    }
}

impl Callback for EarlyStopping {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.monitor.begin("EarlyStopping", run)?;
        (self.waited, self.best_epoch) = (0, None);
        for (epoch, scores) in run.history().epochs().iter().enumerate() {
            self.observe(epoch, scores)?;
        }
        // A checkpoint of version 1 does not say which epoch it kept, and one of a run with other settings has another.
        match self.best_epoch.filter(|_| self.restore_best_weights) {
            Some(best) if run.has_kept_weights() && run.kept_epoch.is_none_or(|kept| kept == best) => {
                run.kept_epoch = Some(best);
            }
            Some(best) if (best + 1, 0) == (run.epoch(), run.batch()) => {
                run.keep_weights()?;
                run.kept_epoch = Some(best);
            }
            Some(best) => {
                let reason = "resume with the settings that the run had, or use another folder";
                let subject = format!("the checkpoint lacks the weights of epoch {}, the best so far", best + 1);
                return Err(Error::new(ErrorKind::Data, subject, reason));
            }
            None => {}
        }
        Ok(())
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.observe(run.epoch(), &run.scores()?)? {
            run.note(format!("Stopping early, since {} no longer improves.", self.monitor.name));
            run.stop();
        }
        if self.restore_best_weights && self.best_epoch == Some(run.epoch()) { run.keep_weights() } else { Ok(()) }
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if let Some(epoch) = self.best_epoch.filter(|_| self.restore_best_weights && run.has_kept_weights()) {
            run.note(format!("The weights are those of epoch {}, the best.", epoch + 1));
        }
        Ok(())
    }
}
