//! Saving the model as a run goes.

use std::fs;
use std::path::{Path, PathBuf};

use tinsmith_formats::reserve_room;
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Error, ErrorKind, Result};

use super::monitor::{Monitor, monitor_builders};
use super::{Callback, Run};
use crate::progress::warn;
use crate::save_or_rescue;

/// Saves the model after each epoch, or only after the best so far. To go on with a run after a crash, use
/// [`Fit::checkpoint`](crate::Fit::checkpoint).
///
/// Weights that are not finite are not saved. If a file cannot be written, the model goes to a new folder among the
/// system's temporary files, and the run ends with an error that says where.
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelCheckpoint {
    path: PathBuf,
    monitor: Monitor,
    save_best_only: bool,
}

impl ModelCheckpoint {
    /// The name ends in `.keras`, `.weights.h5` or `.safetensors`. As in Keras, `{epoch}` or `{epoch:03d}` in it
    /// stands for the epoch, from 1, and `{val_loss:.2f}` for a score.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), monitor: Monitor::new(0.0), save_best_only: false }
    }

    monitor_builders!();

    /// Whether to save only when the score is the best so far. Off by default.
    pub fn save_best_only(self, save_best_only: bool) -> Self {
        Self { save_best_only, ..self }
    }

    /// The file for an epoch.
    fn name(&self, epoch: usize, score: impl Fn(&str) -> Result<f64>) -> Result<PathBuf> {
        let fill = |field: &str| {
            let (name, format) = field.split_once(':').unwrap_or((field, ""));
            let digits =
                |before, after| format.strip_prefix(before)?.strip_suffix(after)?.parse::<u8>().ok().map(usize::from);
            match (name, digits("0", "d"), digits(".", "f")) {
                ("epoch", Some(width), _) => Ok(format!("{epoch:0width$}")),
                ("epoch", ..) if matches!(format, "" | "d") => Ok(epoch.to_string()),
                (_, _, Some(decimals)) if name != "epoch" => Ok(format!("{:.decimals$}", score(name)?)),
                _ => {
                    let reason = format!("`{{{field}}}` is not like {{epoch}}, {{epoch:03d}} or {{val_loss:.2f}}");
                    Err(Error::new(ErrorKind::Argument, self.path.display(), reason))
                }
            }
        };
        Ok(match self.path.to_str() {
            Some(mut rest) => {
                let mut path = String::new();
                while let Some((before, (field, after))) =
                    rest.split_once('{').and_then(|(before, after)| Some((before, after.split_once('}')?)))
                {
                    (path, rest) = (path + before + &fill(field)?, after);
                }
                PathBuf::from(path + rest)
            }
            None => self.path.clone(),
        })
    }
}

fn make_folder(file: &Path) -> Result<()> {
    let Some(folder) = file.parent() else { return Ok(()) };
    fs::create_dir_all(folder).map_err(|error| Error::from(error).within(folder.display()))
}

impl Callback for ModelCheckpoint {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        if ranks::is_first() {
            let path = self.name(1, |_| Ok(0.0))?;
            let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            // A step of the user's own may save in any format.
            if run.has_trainer() && !["keras", "h5", "safetensors"].contains(&&*ending) {
                let reason = "the name must end in .keras, .weights.h5 or .safetensors";
                return Err(Error::new(ErrorKind::Argument, path.display(), reason));
            }
            make_folder(&path)?;
            reserve_room(&path, run.bytes_to_save(ending == "keras")?)?;
        }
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
        let scores = run.scores()?;
        let path = self.name(run.epoch() + 1, |name| scores.get(name))?;
        if run.has_diverged()? {
            warn(&format!("the weights are not finite, so they were not saved as {}", path.display()));
            return Ok(());
        }
        save_or_rescue(path, [], |path| make_folder(path).and_then(|()| run.save(path)))
    }
}
