//! Saving the model as a run goes.

use std::fs;
use std::path::PathBuf;

use tinsmith_tensor::{Error, Result, ranks};

use super::monitor::{Monitor, monitoring};
use super::{Callback, Run};

/// Saves the model after each epoch, or only after the best so far. To go on with a run after a crash, use
/// [`Fit::checkpoint`](crate::Fit::checkpoint).
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelCheckpoint {
    path: PathBuf,
    monitor: Monitor,
    save_best_only: bool,
}

impl ModelCheckpoint {
    /// The name ends in `.keras`, `.weights.h5` or `.safetensors`. `{epoch}` in it stands for the epoch, from 1.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), monitor: Monitor::new(0.0), save_best_only: false }
    }

    monitoring!();

    /// Whether to save only when the score is the best so far. Off by default.
    pub fn save_best_only(self, save_best_only: bool) -> Self {
        Self { save_best_only, ..self }
    }
}

impl Callback for ModelCheckpoint {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !self.save_best_only {
            return Ok(());
        }
        self.monitor.begin("ModelCheckpoint", run)?;
        run.history().epochs().iter().try_for_each(|scores| self.monitor.improves(scores).map(drop))
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !ranks::is_first() || (self.save_best_only && !self.monitor.improves(&run.scores()?)?) {
            return Ok(());
        }
        let numbered = self.path.to_str().map(|path| path.replace("{epoch}", &(run.epoch() + 1).to_string()));
        let path = numbered.map_or_else(|| self.path.clone(), PathBuf::from);
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(|error| Error::from(error).within(folder.display()))?;
        }
        run.save(path)
    }
}
