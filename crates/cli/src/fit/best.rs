//! `--save-best FILE`.

use std::fs;
use std::path::{Path, PathBuf};

use tinsmith::prelude::*;
use tinsmith::train::callbacks::{Callback, ModelCheckpoint, Run};
use tinsmith_formats::write_atomically;
use tinsmith_ranks as ranks;

use crate::output::tell;
use crate::places::beside;

/// A `ModelCheckpoint` that keeps a copy of an earlier run's file until this run has reached its end.
pub struct Best {
    saver: ModelCheckpoint,
    path: PathBuf,
    epochs: usize,
    copy: Option<PathBuf>,
}

impl Best {
    pub fn new(path: &Path, score: &str, epochs: usize) -> Self {
        let saver = ModelCheckpoint::new(path).monitor(score).save_best_only(true);
        Self { saver, path: path.into(), epochs, copy: None }
    }
}

impl Callback for Best {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.saver.on_train_begin(run)?;
        if run.epoch() > 0 && !self.path.exists() {
            tell(format_args!(
                "warning: {} will be written only if an epoch beats those before the resume",
                self.path.display()
            ));
        }
        Ok(())
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.epoch() == 0 && self.epochs > 1 && self.path.is_file() && ranks::is_first() {
            let copy = beside(&self.path, "-previous");
            write_atomically(&copy, |file| std::io::copy(&mut fs::File::open(&self.path)?, file).map(drop))?;
            run.note(format!("The earlier {} is kept as {} until this run ends.", self.path.display(), copy.display()));
            self.copy = Some(copy);
        }
        self.saver.on_epoch_end(run)
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.epoch() >= self.epochs || run.is_stopped() {
            self.copy.take().into_iter().for_each(|copy| _ = fs::remove_file(copy));
        }
        Ok(())
    }
}
