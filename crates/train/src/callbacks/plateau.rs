//! Lowering the learning rate when a score no longer improves.

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::monitor::{Monitor, monitor_builders};
use super::{Callback, Run};
use crate::Scores;

const RATE: &str = "learning_rate";

/// Lowers every optimizer's learning rate when a score has not improved for some epochs. A schedule is scaled with it.
/// The history gets the first optimizer's rate in each epoch, as `learning_rate`.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReduceLROnPlateau {
    monitor: Monitor,
    factor: f64,
    patience: usize,
    cooldown: usize,
    min_lr: f64,
    waited: usize,
    cooling: usize,
}

impl Default for ReduceLROnPlateau {
    fn default() -> Self {
        Self { monitor: Monitor::new(1e-4), factor: 0.1, patience: 10, cooldown: 0, min_lr: 0.0, waited: 0, cooling: 0 }
    }
}

impl ReduceLROnPlateau {
    monitor_builders!();

    /// The least change that counts as an improvement. By default, 0.0001.
    pub fn min_delta(mut self, min_delta: f64) -> Self {
        self.monitor.min_delta = min_delta;
        self
    }

    /// What the rate is multiplied by. By default, 0.1.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The epochs without improvement after which it is lowered. By default, 10.
    pub fn patience(self, patience: usize) -> Self {
        Self { patience, ..self }
    }

    /// The epochs to wait after that, before counting again. By default, 0.
    pub fn cooldown(self, cooldown: usize) -> Self {
        Self { cooldown, ..self }
    }

    /// The lowest rate. By default, 0.
    pub fn min_lr(self, min_lr: f64) -> Self {
        Self { min_lr, ..self }
    }

    /// Takes an epoch's scores, and says whether to lower the rate.
    fn observe(&mut self, scores: &Scores) -> Result<bool> {
        if self.cooling > 0 {
            (self.cooling, self.waited) = (self.cooling - 1, 0);
        }
        if self.monitor.improves(scores)? {
            self.waited = 0;
        } else if self.cooling == 0 {
            self.waited += 1;
            if self.waited >= self.patience {
                (self.cooling, self.waited) = (self.cooldown, 0);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Callback for ReduceLROnPlateau {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !(0.0..1.0).contains(&self.factor) {
            let reason = format!("the factor must be from 0 to below 1, not {}", self.factor);
            return Err(Error::new(ErrorKind::Argument, "ReduceLROnPlateau", reason));
        }
        self.monitor.begin("ReduceLROnPlateau", run)?;
        (self.waited, self.cooling) = (0, 0);
        run.history().epochs().iter().try_for_each(|scores| self.observe(scores).map(drop))
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if let Some(rate) = run.optimizers().first().map(|optimizer| optimizer.current_learning_rate()) {
            run.log(RATE, rate?);
        }
        if self.observe(&run.scores()?)? {
            let mut lowered = Vec::new();
            for optimizer in run.optimizers().into_iter().filter(|optimizer| optimizer.learning_rate() > self.min_lr) {
                optimizer.set_learning_rate(self.min_lr.max(optimizer.learning_rate() * self.factor));
                lowered.push(optimizer.learning_rate());
            }
            lowered.iter().for_each(|rate| run.note(format!("Lowering the learning rate to {rate:.3e}.")));
        }
        Ok(())
    }
}
