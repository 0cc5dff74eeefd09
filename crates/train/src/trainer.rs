//! An optimizer, a loss and metrics: what Keras's `compile` takes.

use std::fmt;
use std::panic::Location;

use tinsmith_data::{Dataset, Schema};
use tinsmith_formats::files::Extras;
use tinsmith_layers::{Context, Layer, Loss, Precision, next_seed};
use tinsmith_optim::{Optimizer, Rule};
use tinsmith_tensor::{Error, ErrorKind, Random, Result};

use crate::objective::Objective;
use crate::saving::store_schema;
use crate::{Fit, Head, Metric, Scores, evaluate};

pub(crate) const BATCH_SIZE: usize = 32;

/// Trains and evaluates a model. It keeps the optimizer's state and the random streams, so a second
/// [`fit`](Self::fit) carries on where the first stopped.
pub struct Trainer {
    pub(crate) compiled: Compiled,
    pub(crate) streams: Streams,
    pub(crate) batch_size: usize,
    pub(crate) verbose: bool,
}

/// What a `.keras` file holds of a trainer.
pub(crate) struct Compiled {
    pub optimizer: Box<Optimizer>,
    /// For the outputs that are not in `named`.
    pub head: Head,
    pub named: Vec<(String, Head)>,
    pub precision: Precision,
    pub extras: Extras,
}

/// Where training draws its random numbers.
pub(crate) struct Streams {
    pub context: Context,
    /// Gives one seed for each epoch, and moves on when that has ended.
    pub shuffles: Random,
}

impl Streams {
    pub fn new(precision: Precision) -> Self {
        Self { context: Context::training(next_seed()).precision(precision), shuffles: Random::new(next_seed()) }
    }
}

impl Trainer {
    /// A trainer whose shuffling and dropout follow from [`set_seed`](tinsmith_layers::set_seed).
    pub fn new(optimizer: Optimizer<impl Rule>, loss: impl Loss + 'static) -> Self {
        Self::from_parts(Box::new(optimizer), Head::new(loss))
    }

    pub(crate) fn from_parts(optimizer: Box<Optimizer>, head: Head) -> Self {
        let (named, precision, extras) = Default::default();
        let compiled = Compiled { optimizer, head, named, precision, extras };
        Self { compiled, streams: Streams::new(precision), batch_size: BATCH_SIZE, verbose: true }
    }

    /// Adds a score to report beside the loss. As in Keras, sample and class weights do not affect it.
    #[must_use]
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.compiled.head = self.compiled.head.metric(metric);
        self
    }

    /// Adds a score in which each sample counts by its sample or class weight.
    #[must_use]
    pub fn weighted_metric(mut self, metric: impl Metric + 'static) -> Self {
        self.compiled.head = self.compiled.head.weighted_metric(metric);
        self
    }

    /// Gives one of a model's several outputs a loss and metrics of its own, in place of the trainer's.
    /// Its scores are reported as `NAME_loss`, `NAME_accuracy` and so on.
    #[must_use]
    pub fn output(mut self, name: impl Into<String>, head: Head) -> Self {
        let name = name.into();
        self.compiled.named.retain(|(other, _)| *other != name);
        self.compiled.named.push((name, head));
        self
    }

    /// The number of samples in a batch, for training and evaluating. By default, 32.
    #[must_use]
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// The type that the layers compute in, for training and evaluating. By default, `f32`.
    /// Mixed precision also turns on the optimizer's [`loss_scaling`](Optimizer::loss_scaling).
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        if precision == Precision::Mixed {
            self.compiled.optimizer.set_loss_scaling(true);
        }
        self.compiled.precision = precision;
        self.streams.context = self.streams.context.precision(precision);
        self
    }

    /// Has [`save`](Self::save) store how a table or a folder of images was read, so that
    /// [`SavedModel::reader`](crate::SavedModel::reader) reads new data the same way. `None` changes nothing.
    #[must_use]
    pub fn schema(mut self, schema: impl Into<Option<Schema>>) -> Self {
        schema.into().inspect(|schema| store_schema(&mut self.compiled.extras, schema));
        self
    }

    /// Whether to show the device and the progress on stderr. On by default. It never changes a result.
    #[must_use]
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// The optimizer.
    pub fn optimizer(&self) -> &Optimizer {
        &self.compiled.optimizer
    }

    /// The optimizer, to change its learning rate.
    pub fn optimizer_mut(&mut self) -> &mut Optimizer {
        &mut self.compiled.optimizer
    }

    /// Sets up a training run, which [`Fit::run`] starts.
    #[track_caller]
    pub fn fit<'a>(&'a mut self, model: &'a dyn Layer, data: &'a Dataset) -> Fit<'a> {
        Fit::supervised(self, model, data)
    }

    /// The loss and metrics on some data, with dropout off.
    #[track_caller]
    pub fn evaluate(&self, model: &dyn Layer, data: &Dataset) -> Result<Scores> {
        let objective = Objective::new(&self.compiled, model, &[data], Location::caller())?;
        evaluate::run(&objective, self.compiled.precision, self.batch_size, self.verbose)
    }
}

impl Compiled {
    /// The head of each of the model's outputs.
    pub fn heads(&self, outputs: &[String]) -> Result<Vec<&Head>> {
        if let Some((name, _)) = self.named.iter().find(|(name, _)| !outputs.contains(name)) {
            let reason = format!("`{name}` is not among the model's outputs {outputs:?}");
            return Err(Error::new(ErrorKind::Argument, "trainer", reason));
        }
        let head = |output| self.named.iter().find(|(name, _)| name == output).map_or(&self.head, |(_, head)| head);
        Ok(outputs.iter().map(head).collect())
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Compiled { optimizer, head, named, .. } = &self.compiled;
        (f.debug_struct("Trainer").field("optimizer", optimizer))
            .field("head", head)
            .field("outputs", named)
            .finish_non_exhaustive()
    }
}
