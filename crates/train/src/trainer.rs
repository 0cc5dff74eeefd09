//! An optimizer, a loss and metrics: what Keras's `compile` takes.

use std::fmt;
use std::panic::Location;

use tinsmith_autograd::value_and_grad_with;
use tinsmith_data::{Batch, Dataset};
use tinsmith_layers::{Context, Layer, Loss, Precision, next_seed};
use tinsmith_optim::{Optimizer, Rule};
use tinsmith_tensor::{Device, Error, ErrorKind, Random, Result, Tensor};

use crate::progress::Progress;
use crate::tally::Tally;
use crate::{Fit, Metric, Scores};

pub(crate) const BATCH_SIZE: usize = 32;

/// Trains and evaluates a model. It keeps the optimizer's state and the random streams, so a second
/// [`fit`](Self::fit) carries on where the first stopped.
pub struct Trainer {
    optimizer: Box<Optimizer>,
    pub(crate) loss: Box<dyn Loss>,
    pub(crate) metrics: Vec<Box<dyn Metric>>,
    context: Context,
    pub(crate) precision: Precision,
    shuffles: Random,
    batch_size: usize,
    verbose: bool,
}

/// One pass through the data.
pub(crate) struct Pass<'a> {
    pub model: &'a dyn Layer,
    pub data: &'a Dataset,
    pub batch_size: usize,
    pub shuffle: bool,
    pub training: bool,
    pub verbose: bool,
    pub caller: &'static Location<'static>,
}

impl Trainer {
    /// A trainer whose shuffling and dropout follow from [`set_seed`](tinsmith_layers::set_seed).
    pub fn new(optimizer: Optimizer<impl Rule>, loss: impl Loss + 'static) -> Self {
        Self::from_parts(Box::new(optimizer), Box::new(loss), Vec::new())
    }

    pub(crate) fn from_parts(optimizer: Box<Optimizer>, loss: Box<dyn Loss>, metrics: Vec<Box<dyn Metric>>) -> Self {
        Self {
            optimizer,
            loss,
            metrics,
            context: Context::training(next_seed()),
            precision: Precision::F32,
            shuffles: Random::new(next_seed()),
            batch_size: BATCH_SIZE,
            verbose: true,
        }
    }

    /// Adds a score to report beside the loss.
    #[must_use]
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.metrics.push(Box::new(metric));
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
            self.optimizer.set_loss_scaling(true);
        }
        Self { context: self.context.precision(precision), precision, ..self }
    }

    /// Whether to show progress on stderr. On by default. It never changes a result.
    #[must_use]
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// The optimizer.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The optimizer, to change its learning rate.
    pub fn optimizer_mut(&mut self) -> &mut Optimizer {
        &mut self.optimizer
    }

    /// Sets up a training run, which [`Fit::run`] starts.
    #[track_caller]
    pub fn fit<'a>(&'a mut self, model: &'a dyn Layer, data: &'a Dataset) -> Fit<'a> {
        let pass = Pass { shuffle: true, training: true, ..self.pass(model, data) };
        Fit::new(self, pass)
    }

    /// The loss and metrics on some data, with dropout off.
    #[track_caller]
    pub fn evaluate(&mut self, model: &dyn Layer, data: &Dataset) -> Result<Scores> {
        self.run(&self.pass(model, data), "Evaluate".into())
    }

    #[track_caller]
    fn pass<'a>(&self, model: &'a dyn Layer, data: &'a Dataset) -> Pass<'a> {
        let Self { batch_size, verbose, .. } = *self;
        Pass { model, data, batch_size, shuffle: false, training: false, verbose, caller: Location::caller() }
    }

    pub(crate) fn run(&mut self, pass: &Pass<'_>, title: String) -> Result<Scores> {
        if pass.data.is_empty() {
            return Err(Error::new(ErrorKind::Data, "data set", "it has no samples").at(pass.caller));
        }
        let device = device_of(pass.model);
        let ours = |error: Error| error.at(pass.caller);
        // Earlier work must not join the first step's plan.
        device.flush().map_err(ours)?;
        device.scope(|| {
            let mut batches = pass.data.batches(pass.batch_size);
            if pass.shuffle {
                batches = batches.shuffle(self.shuffles.next_u64());
            }
            let mut progress = Progress::new(title, batches.len(), pass.verbose);
            let mut tally = Tally::new(&self.metrics);
            for batch in batches {
                let batch = batch.map_err(ours)?;
                let forward = |context: &mut Context| pass.forward(&*self.loss, &batch, context);
                let (loss, predictions, gradients) = if pass.training {
                    let (_, (loss, predictions), gradients) = self.context.atomically(|context| {
                        value_and_grad_with(pass.model, || {
                            let (loss, predictions) = forward(context)?;
                            Ok((self.optimizer.scale_loss(&loss).map_err(ours)?, (loss, predictions)))
                        })
                    })?;
                    (loss, predictions, Some(gradients))
                } else {
                    let (loss, predictions) = forward(&mut Context::inference().precision(self.precision))?;
                    (loss, predictions, None)
                };
                tally.add(&loss, &predictions, &batch.y).map_err(ours)?;
                // What is held when the queue runs must be stored.
                drop((loss, predictions, batch));
                match gradients {
                    Some(gradients) => self.optimizer.step(gradients),
                    None => device.flush(),
                }
                .and_then(|()| tally.settle())
                .and_then(|()| progress.step(|| Ok(tally.scores()?.to_string())))
                .map_err(ours)?;
            }
            let scores = tally.scores().map_err(ours)?;
            progress.finish(&scores.to_string());
            Ok(scores)
        })
    }
}

impl Pass<'_> {
    /// The mean loss and the predictions.
    fn forward(&self, loss: &dyn Loss, batch: &Batch, context: &mut Context) -> Result<(Tensor, Tensor)> {
        let predictions =
            self.model.forward(&batch.x, context).map_err(|error| self.model.blame(error, self.caller))?;
        let mut mean = || {
            if loss.takes_labels() {
                self.data.y().check_labels(predictions.dim(-1)?)?;
            }
            let mean = loss.mean(&predictions, &batch.y, batch.sample_weight.as_ref())?;
            self.model.penalty(context)?.iter().try_fold(mean, |mean, penalty| mean + penalty)
        };
        Ok((mean().map_err(|error: Error| error.at(self.caller))?, predictions))
    }
}

/// Where the model's weights are, or the current device if it has none.
pub(crate) fn device_of(model: &dyn Layer) -> Device {
    model.params().first().map_or_else(Device::current, |param| param.value().device().clone())
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metrics: Vec<_> = self.metrics.iter().map(|metric| metric.name()).collect();
        f.debug_struct("Trainer").field("optimizer", &self.optimizer).field("metrics", &metrics).finish_non_exhaustive()
    }
}
