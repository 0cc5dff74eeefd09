//! A run under way, as callbacks see it.

use std::fmt;
use std::path::Path;

use tinsmith_data::Dataset;
use tinsmith_formats::files::Array;
use tinsmith_optim::Optimizer;
use tinsmith_tensor::{Device, Module, Param, Result, Tensor};

use super::Settings;
use super::checkpoint::is_spoiled_by;
use crate::objective::Objective;
use crate::placement::home;
use crate::saving::{to_array, to_tensor};
use crate::trainer::Streams;
use crate::{History, Mode, Scores, Tally, TrainStep};

/// A training run under way, as a [`Callback`](crate::callbacks::Callback) sees it.
pub struct Run<'a> {
    pub(super) step: &'a mut dyn TrainStep,
    pub(super) streams: &'a mut Streams,
    pub(super) data: &'a Dataset,
    pub(super) validation: Option<&'a Dataset>,
    pub(super) settings: &'a Settings,
    /// A trainer's losses and metrics. A step of the user's own does not say.
    pub(super) objective: Option<&'a Objective<'a>>,
    pub(super) epoch: usize,
    pub(super) batch: usize,
    pub(super) history: History,
    pub(super) tally: Tally,
    /// What callbacks have added to an epoch that has not ended.
    pub(super) logged: Scores,
    /// The weights to end with. On the host, where they take no room from the device and change no plan.
    pub(super) kept: Vec<Array>,
    /// Each optimizer's learning rate at that time.
    pub(super) kept_rates: Vec<f64>,
    pub(crate) kept_epoch: Option<usize>,
    pub(super) is_stopped: bool,
    pub(super) notes: Vec<String>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        step: &'a mut dyn TrainStep,
        streams: &'a mut Streams,
        data: &'a [Dataset],
        settings: &'a Settings,
        objective: Option<&'a Objective<'a>>,
    ) -> Self {
        let (epoch, batch, tally, kept, is_stopped, notes) = Default::default();
        let history = History { epochs: Vec::new(), device: home(step) };
        let (data, validation, logged) = (&data[0], data.get(1), Scores(Vec::new()));
        Self {
            step,
            streams,
            data,
            validation,
            settings,
            objective,
            epoch,
            batch,
            history,
            tally,
            logged,
            kept,
            kept_rates: Vec::new(),
            kept_epoch: None,
            is_stopped,
            notes,
        }
    }

    /// The epoch, counted from 0 as in Keras. After a resume it does not start at 0.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// How many of this epoch's batches are done.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Internal: the samples in a batch, and the steps in all the epochs.
    #[doc(hidden)]
    pub fn batch_size_and_steps(&self) -> (usize, usize) {
        let Settings { batch_size, epochs, .. } = *self.settings;
        (batch_size, self.data.len().div_ceil(batch_size).saturating_mul(epochs))
    }

    /// Internal: about the size of a file with the weights, and with the optimizers' state or not.
    #[doc(hidden)]
    pub fn bytes_to_save(&mut self, with_optimizer: bool) -> Result<u64> {
        /// A weight from which to learn how many numbers an optimizer keeps for each of its own.
        const SAMPLE: [usize; 2] = [32, 32];
        /// The bytes that describe a whole file, and each array in it.
        const OVERHEAD: [usize; 2] = [16 << 10, 512];
        let mut slots = 0;
        for optimizer in self.optimizers().iter().filter(|_| with_optimizer) {
            let state = Device::cpu().scope(|| optimizer.variables(&[Param::new(Tensor::zeros(SAMPLE)?)?]))?;
            slots = slots.max(state.iter().filter(|slot| slot.shape() == SAMPLE).count());
        }
        let bytes =
            |param: &Param| (4 * param.value().size() + OVERHEAD[1]) * if param.is_trainable() { 1 + slots } else { 1 };
        Ok((OVERHEAD[0] + self.step.params().iter().map(bytes).sum::<usize>()) as u64)
    }

    /// The epochs that have ended, those before a resume included. In `on_epoch_end`, the last is this one.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// This epoch's scores so far, or between epochs the last one's. Within an epoch this waits for the device, so a
    /// call at every batch slows a small model down, and under MPI they are then this rank's alone.
    pub fn scores(&self) -> Result<Scores> {
        match self.history.epochs.last() {
            Some(last) if self.tally.sums.is_empty() => Ok(last.clone()),
            _ => self.tally.scores(),
        }
    }

    /// Adds a score of your own to this epoch's, for the history and for later callbacks.
    pub fn log(&mut self, name: &str, score: f64) {
        self.history.epochs.get_mut(self.epoch).unwrap_or(&mut self.logged).set(name, score);
    }

    /// The model's weights, or those of all the models of a step of your own.
    pub fn model(&self) -> &dyn Module {
        &*self.step
    }

    /// The trainer's optimizer, or those of a step of your own.
    pub fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        self.step.optimizers()
    }

    /// Where the model is now. It is the current device while a callback runs.
    pub fn device(&self) -> Device {
        home(self.model())
    }

    /// Saves the model in the format that the name says: `.keras`, `.weights.h5` or `.safetensors`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.step.save(path.as_ref())
    }

    /// Has the run end with the weights and learning rates that it has now, even if it fails. Checkpoints hold them too.
    pub fn keep_weights(&mut self) -> Result<()> {
        self.kept = self.step.params().iter().map(|param| to_array(&param.value())).collect::<Result<_>>()?;
        self.kept_rates = self.optimizers().iter().map(|optimizer| optimizer.learning_rate()).collect();
        self.kept_epoch = Some(self.epoch);
        Ok(())
    }

    /// Undoes [`keep_weights`](Self::keep_weights), even if that was before a resume.
    pub fn forget_weights(&mut self) {
        (self.kept, self.kept_rates, self.kept_epoch) = Default::default();
    }

    /// The epoch in which [`keep_weights`](Self::keep_weights) was last called.
    pub fn kept_epoch(&self) -> Option<usize> {
        self.kept_epoch
    }

    /// Ends the run after this batch. The epoch is still validated and recorded.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Prints a line above the progress bar, unless the run is quiet.
    pub fn note(&mut self, line: impl Into<String>) {
        self.notes.push(line.into());
    }

    /// Internal: which way a score is better, if that is known.
    #[doc(hidden)]
    pub fn mode(&self, name: &str) -> Option<Mode> {
        let name = name.strip_prefix("val_").unwrap_or(name);
        let of_metric = self.objective.and_then(|objective| objective.mode(name));
        of_metric.or((name == "loss" || name.ends_with("_loss")).then_some(Mode::Min))
    }

    /// Internal: a trainer's metrics, as a list for a person to read.
    #[doc(hidden)]
    pub fn metric_names(&self) -> Option<String> {
        self.objective.map(|objective| objective.outline()).map(|[_, metrics]| metrics)
    }

    pub(crate) fn has_trainer(&self) -> bool {
        self.objective.is_some()
    }

    pub(crate) fn has_kept_weights(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Whether any weight is NaN or infinite. This reads them all.
    pub(crate) fn has_diverged(&self) -> Result<bool> {
        for param in self.step.params().iter().filter(|param| param.value().dtype().is_float()) {
            if is_spoiled_by(param, &param.value().to_vec()?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a callback has called [`stop`](Self::stop).
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub(crate) fn has_validation(&self) -> bool {
        self.validation.is_some()
    }

    pub(super) fn restore_kept(&mut self) -> Result<()> {
        for (optimizer, &rate) in self.step.optimizers().into_iter().zip(&self.kept_rates) {
            optimizer.set_learning_rate(rate);
        }
        self.step
            .params()
            .iter()
            .zip(self.kept.iter().cloned())
            .try_for_each(|(param, array)| param.assign(&to_tensor(array)?.cast(param.value().dtype())?))
    }

    /// The weights and the optimizers' state.
    pub(super) fn all_params(&mut self) -> Vec<Param> {
        let mut params = self.step.params();
        params.extend(self.step.optimizers().iter().flat_map(|optimizer| optimizer.params()));
        params
    }

    pub(super) fn move_to(&mut self, device: &Device) -> Result<()> {
        self.all_params().iter().try_for_each(|param| param.lend_to(device))?;
        device.flush()
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("epoch", &self.epoch).field("batch", &self.batch).finish_non_exhaustive()
    }
}
