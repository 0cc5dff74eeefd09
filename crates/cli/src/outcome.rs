//! What a training run has left that is worth saving, however it ended.

use std::fs::File;
use std::path::{Path, PathBuf};

use tinsmith::prelude::*;
use tinsmith::train::Scores;
use tinsmith::train::callbacks::{Callback, Run};
use tinsmith_formats::{Saving, reserve_room};
use tinsmith_ranks as ranks;

use crate::output::{resolved, say};
use crate::places::{for_unfinished, save_model};

/// Follows a run as its first callback, and then saves its model.
pub struct Outcome<'a> {
    out: &'a Path,
    /// Whether `out` is a `.keras` file, with the optimizer's state, and not a folder of weights.
    is_keras: bool,
    /// Whether it gets only the weights that train.
    is_adapter: bool,
    /// The number of quantized weights that it gets, which a run does not see.
    quantized: usize,
    /// Whether the run is to end with the weights of its best epoch.
    keeps_best: bool,
    /// The room on the disk that `out` will need.
    room: Option<File>,
    pub has_resumed: bool,
    /// The optimizer's count of steps before the run, and whether that has grown as far as is known.
    first_count: usize,
    has_trained: bool,
    /// That of a run that has ended or was interrupted.
    pub history: Option<History>,
    /// Those of the epoch whose weights the model has.
    scores: Option<Scores>,
}

impl<'a> Outcome<'a> {
    pub fn of_file(out: &'a Path, keeps_best: bool) -> Self {
        let (room, has_resumed, first_count, has_trained, history, scores) = Default::default();
        Self {
            out,
            is_keras: true,
            is_adapter: false,
            quantized: 0,
            keeps_best,
            room,
            has_resumed,
            first_count,
            has_trained,
            history,
            scores,
        }
    }

    pub fn of_folder(out: &'a Path, model: &dyn Module) -> Self {
        let weights = model.params().into_iter().map(|param| param.value());
        let quantized = weights.filter(|weight| weight.dtype().is_quantized()).map(|weight| weight.size()).sum();
        Self { is_keras: false, quantized, ..Self::of_file(out, false) }
    }

    pub fn of_adapter(out: &'a Path) -> Self {
        Self { is_keras: false, is_adapter: true, ..Self::of_file(out, false) }
    }

    /// Saves what the run has learned, with `save`, which is told whether the model is unfinished. Such a model replaces
    /// nothing but an earlier stage of its own run. The result is where the model is, if the run `ended` well or by a
    /// signal, and otherwise the run's error with a word on what was saved.
    pub fn save(
        &mut self,
        ended: &Result<History>,
        model: &dyn Module,
        is_unfinished: impl Fn(&Path) -> bool,
        save: impl Fn(&Path, bool) -> Result<()>,
    ) -> Result<PathBuf> {
        hold_signals();
        self.room = None;
        let failure = ended.as_ref().err().filter(|error| error.kind() != ErrorKind::Interrupted).cloned();
        if !ranks::is_first() || failure.is_some() && !self.has_trained {
            return failure.map_or(Ok(self.out.into()), Err);
        }
        if let Some(error) = failure.clone().filter(|_| check_weights(model).is_err()) {
            return Err(error.within("nothing was saved"));
        }
        let place = match ended {
            Ok(_) => self.out.into(),
            Err(_) => for_unfinished(self.out, |place| self.has_resumed && is_unfinished(place)),
        };
        match (save_model(&place, |path| save(path, ended.is_err())), failure) {
            (saved, None) => saved.map(|()| place),
            (Ok(()), Some(error)) => {
                Err(error
                    .within(format_args!("the run failed, and what it had trained was saved as {}", place.display())))
            }
            (Err(unsaved), Some(error)) => {
                Err(error.within(format_args!("{}; and the run had failed", unsaved.message())))
            }
        }
    }

    /// Prints the scores of a run that ended well.
    pub fn report(self, ended: Result<History>) -> Result<()> {
        ended.and_then(|_| self.scores.map_or(Ok(()), say))
    }
}

/// All that is left for the command to do is to save, so from here on no signal ends it.
fn hold_signals() {
    std::mem::forget(Saving::start());
}

fn count(run: &mut Run<'_>) -> Result<usize> {
    run.optimizers().iter().map(|optimizer| optimizer.iterations()).sum()
}

impl Callback for Outcome<'_> {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        (self.has_resumed, self.first_count) = ((run.epoch(), run.batch()) != (0, 0), count(run)?);
        if !self.keeps_best {
            run.forget_weights();
        }
        if ranks::is_first() {
            // A folder is written beside its place, and then moved there.
            let file = if self.is_keras { self.out.into() } else { crate::places::beside(&resolved(self.out), ".new") };
            let unsaved = run.model().params().into_iter().filter(|param| self.is_adapter && param.is_frozen());
            let unsaved: usize = unsaved.map(|param| 4 * param.value().size()).sum();
            let bytes = run.bytes_to_save(self.is_keras)? + 4 * self.quantized as u64 - unsaved as u64;
            self.room = Some(reserve_room(&file, bytes)?);
        }
        Ok(())
    }

    /// Asking waits for the device, but only until a step has counted.
    fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.has_trained = self.has_trained || count(run)? > self.first_count;
        Ok(())
    }

    /// In mixed precision a loss may overflow and leave the weights sound.
    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !run.scores()?.get("loss")?.is_finite() {
            check_weights(run.model())?;
            run.note(
                "warning: the loss is not finite, so steps were lost: check the data for NaN, and try --standardize",
            );
        }
        Ok(())
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        hold_signals();
        check_weights(run.model())?;
        let epochs = run.history().epochs();
        self.scores = run.kept_epoch().map_or(epochs.last(), |epoch| epochs.get(epoch)).cloned();
        self.history = Some(run.history().clone());
        Ok(())
    }
}

pub fn check_weights(model: &dyn Module) -> Result<()> {
    for (path, weight) in model.named_params().into_iter().filter(|(_, weight)| !weight.value().dtype().is_quantized())
    {
        if !weight.value().cast(DType::F32)?.to_vec::<f32>()?.iter().all(|value| value.is_finite()) {
            let reason = "training made it NaN or infinite. Check the data for NaN and for large values, or lower \
                --learning-rate";
            return Err(Error::new(ErrorKind::Data, path, reason));
        }
    }
    Ok(())
}
