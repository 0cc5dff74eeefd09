//! A training run and its settings.

mod adapting;
mod checkpoint;
mod checkpoint_file;
mod checkpoint_folder;
mod counted;
mod distributed;
mod epochs;
mod fingerprint;
mod run;

use std::fmt;
use std::panic::Location;
use std::path::PathBuf;
use std::time::Duration;

pub use checkpoint::began_with_version_1;
pub use run::Run;
use tinsmith_data::Dataset;
use tinsmith_layers::Layer;
use tinsmith_tensor::{Error, ErrorKind, Result};

use self::fingerprint::Fingerprint;
use crate::callbacks::{Callback, OnEpochEnd};
use crate::objective::Objective;
use crate::step::Supervised;
use crate::trainer::{BATCH_SIZE, Streams};
use crate::{History, TrainStep, Trainer};

/// A training run that has not started, from [`Trainer::fit`] or [`Fit::new`].
#[must_use = "nothing is trained until `run` is called"]
pub struct Fit<'a> {
    trainee: Trainee<'a>,
    data: &'a Dataset,
    validation: Validation<'a>,
    class_weight: Option<Vec<(usize, f32)>>,
    callbacks: Vec<Box<dyn Callback + 'a>>,
    settings: Settings,
}

enum Trainee<'a> {
    Stock(&'a mut Trainer, &'a dyn Layer),
    Custom(&'a mut dyn TrainStep),
}

enum Validation<'a> {
    None,
    Data(&'a Dataset),
    Split(f64),
}

#[derive(Debug)]
struct Settings {
    epochs: usize,
    batch_size: usize,
    shuffle: bool,
    verbose: bool,
    adapts: bool,
    checkpoint: Option<PathBuf>,
    checkpoint_every: Duration,
    resume: bool,
    /// Unless it is set, a run listens for signals only to write its checkpoint.
    interruptible: Option<bool>,
    /// What a resume must find the same, besides what the run sees for itself.
    facts: Fingerprint,
    caller: &'static Location<'static>,
}

impl<'a> Fit<'a> {
    /// Sets up a run of a step of your own. Its shuffling and its context's draws follow from
    /// [`set_seed`](tinsmith_layers::set_seed).
    #[track_caller]
    pub fn new(step: &'a mut dyn TrainStep, data: &'a Dataset) -> Self {
        Self::of(Trainee::Custom(step), data)
    }

    #[track_caller]
    pub(crate) fn supervised(trainer: &'a mut Trainer, model: &'a dyn Layer, data: &'a Dataset) -> Self {
        let Trainer { batch_size, verbose, .. } = *trainer;
        Self::of(Trainee::Stock(trainer, model), data).batch_size(batch_size).verbose(verbose)
    }

    #[track_caller]
    fn of(trainee: Trainee<'a>, data: &'a Dataset) -> Self {
        let settings = Settings {
            epochs: 1,
            batch_size: BATCH_SIZE,
            shuffle: true,
            verbose: true,
            adapts: true,
            checkpoint: None,
            checkpoint_every: Duration::from_secs(60),
            resume: false,
            interruptible: None,
            facts: Vec::new(),
            caller: Location::caller(),
        };
        Self { trainee, data, validation: Validation::None, class_weight: None, callbacks: Vec::new(), settings }
    }

    /// The number of passes through the data, with those before a [`resume`](Self::resume). By default, 1.
    pub fn epochs(mut self, epochs: usize) -> Self {
        self.settings.epochs = epochs;
        self
    }

    /// The number of samples in a step. By default, [the trainer's](Trainer::batch_size), or 32.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.settings.batch_size = batch_size;
        self
    }

    /// Whether each epoch takes the samples in a new order. On by default.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.settings.shuffle = shuffle;
        self
    }

    /// Whether to show the device and the progress on stderr. By default, as [the trainer](Trainer::verbose) says.
    pub fn verbose(mut self, verbose: bool) -> Self {
        self.settings.verbose = verbose;
        self
    }

    /// Whether a [`Normalization`](tinsmith_layers::Normalization) that was never adapted is adapted to the training
    /// data before the first step. On by default. Keras leaves such a layer doing nothing.
    pub fn adapt(mut self, adapt: bool) -> Self {
        self.settings.adapts = adapt;
        self
    }

    /// Multiplies each sample's loss by the weight of its class, or by 1 if its class is not listed.
    /// Validation data is not weighted.
    pub fn class_weight(self, weights: impl IntoIterator<Item = (usize, f32)>) -> Self {
        Self { class_weight: Some(weights.into_iter().collect()), ..self }
    }

    /// Data to score after each epoch, as `val_loss` and so on.
    pub fn validation_data(self, data: &'a Dataset) -> Self {
        Self { validation: Validation::Data(data), ..self }
    }

    /// Keeps this share of the data back for validation: [its last samples](Dataset::validation_split).
    pub fn validation_split(self, fraction: f64) -> Self {
        Self { validation: Validation::Split(fraction), ..self }
    }

    /// Adds a callback. They are called in the order in which they were added. Pass `&mut` to keep one.
    pub fn callback(mut self, callback: impl Callback + 'a) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Adds a callback that is only called at the end of each epoch.
    pub fn on_epoch_end(self, callback: impl FnMut(&mut Run<'_>) -> Result<()> + 'a) -> Self {
        self.callback(OnEpochEnd(callback))
    }

    /// Keeps a checkpoint in this folder, from which the run can [`resume`](Self::resume) as if it had never stopped.
    /// It is replaced, whole or not at all, after each epoch, each minute, and at Ctrl-C, SIGTERM or SIGHUP. For those
    /// it installs a handler, unless the program has its own or turns [`interruptible`](Self::interruptible) off.
    /// The folder is locked while the run lasts. If a checkpoint cannot be written, the run warns and goes on.
    #[doc(alias = "BackupAndRestore")]
    pub fn checkpoint(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.checkpoint = Some(folder.into());
        self
    }

    /// The time between checkpoints within an epoch. By default, a minute. It never changes a result.
    pub fn checkpoint_every(mut self, interval: Duration) -> Self {
        self.settings.checkpoint_every = interval;
        self
    }

    /// Whether to go on from the [`checkpoint`](Self::checkpoint), if there is one. If not, the checkpoint of a run
    /// that has not ended is an error, since it would be lost.
    pub fn resume(mut self, resume: bool) -> Self {
        self.settings.resume = resume;
        self
    }

    /// Has a [`resume`](Self::resume) refuse a checkpoint that was made with another value of this. It is for what the
    /// run cannot see for itself, such as the options of a layer or a step of your own.
    pub fn depends_on(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.settings.facts.push((name.into(), value.to_string()));
        self
    }

    /// Whether Ctrl-C, SIGTERM and SIGHUP finish the step and end the run with an error of the kind
    /// [`Interrupted`](ErrorKind::Interrupted), after which the model can be saved. A second Ctrl-C ends the process.
    ///
    /// `true` installs a handler for the whole process, and `false` installs none. By default only a run with a
    /// [`checkpoint`](Self::checkpoint) installs one, for the signals that the program does not handle itself.
    pub fn interruptible(mut self, interruptible: bool) -> Self {
        self.settings.interruptible = Some(interruptible);
        self
    }

    /// Trains the model. A label that is out of range anywhere in the data is an error before any weight changes.
    /// A run in which no step counted is an error. After any error the model keeps what it has learned.
    #[track_caller]
    pub fn run(self) -> Result<History> {
        let Self { trainee, data, validation, class_weight, callbacks, mut settings } = self;
        let (data, validation) = match validation {
            Validation::None => (data.clone(), None),
            Validation::Data(validation) => (data.clone(), Some(validation.clone())),
            Validation::Split(fraction) => {
                let (data, validation) = data.validation_split(fraction)?;
                (data, Some(validation))
            }
        };
        let data = match &class_weight {
            Some(weights) => data.with_class_weight(weights.iter().copied())?,
            None => data,
        };
        let sets: Vec<_> = [&data].into_iter().chain(&validation).collect();
        match trainee {
            Trainee::Stock(Trainer { compiled, streams, .. }, model) => {
                let objective = Objective::new(compiled, model, &sets, settings.caller)?;
                // Rows of labels would pass for one-hot rows.
                if let targets @ [_, .., (2..)] = data.y().shape()
                    && class_weight.is_some()
                    && objective.takes_labels()
                {
                    let reason = format!("targets {targets:?} have a label at each position; use sample weights");
                    return Err(Error::new(ErrorKind::Argument, "class_weight", reason));
                }
                settings.facts.extend(fingerprint::of_losses(compiled, model)?);
                let step = &mut Supervised { compiled, objective: &objective };
                let run = Run::new(step, streams, &objective.data, &settings, Some(&objective));
                epochs::train(run, callbacks)
            }
            Trainee::Custom(_) if sets.iter().any(|data| data.is_empty()) => {
                Err(Error::new(ErrorKind::Data, "data set", "it has no samples"))
            }
            Trainee::Custom(step) => {
                let (streams, sets) = (&mut Streams::new(step.precision()), Vec::from_iter(sets.into_iter().cloned()));
                epochs::train(Run::new(step, streams, &sets, &settings, None), callbacks)
            }
        }
    }
}

impl fmt::Debug for Fit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fit").field("data", self.data).field("settings", &self.settings).finish_non_exhaustive()
    }
}
