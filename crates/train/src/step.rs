//! What `fit` does with each batch.

use std::path::Path;

use tinsmith_autograd::value_and_grad_with;
use tinsmith_data::Batch;
use tinsmith_layers::{Context, Precision};
use tinsmith_optim::Optimizer;
use tinsmith_tensor::{Error, ErrorKind, Module, Result, Visitor, watch};

use crate::objective::Objective;
use crate::saving::save_safetensors;
use crate::trainer::Compiled;
use crate::{Save, Tally, save_weights};

/// A training step of your own, as for a GAN. [`Fit::new`](crate::Fit::new) runs it with the progress bar, callbacks,
/// validation and checkpoints. As a [`Module`] it must show all of its models, and not its optimizers.
///
/// ```
/// use tinsmith_train::autograd::value_and_grad;
/// use tinsmith_train::data::{Batch, Dataset};
/// use tinsmith_train::layers::{Context, Dense, Layer, mean_squared_error};
/// use tinsmith_train::optim::{Optimizer, SGD};
/// use tinsmith_train::tensor::{Result, Tensor, impl_module};
/// use tinsmith_train::{Fit, Tally, TrainStep};
///
/// struct Denoiser { model: Dense, sgd: SGD }
/// impl_module!(Denoiser { model });
///
/// impl TrainStep for Denoiser {
///     fn train(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
///         let noisy = (context.random().normal(batch.x.shape(), 0.0, 0.1)? + &batch.x)?;
///         let error = || mean_squared_error(&self.model.forward(&noisy, context)?, &batch.x);
///         let (loss, gradients) = value_and_grad(&self.model, error)?;
///         tally.mean("loss", &loss)?;
///         self.sgd.step(gradients)
///     }
///
///     fn optimizers(&mut self) -> Vec<&mut Optimizer> {
///         vec![&mut self.sgd]
///     }
/// }
///
/// let data = Dataset::new(Tensor::eye(3)?, Tensor::eye(3)?)?;
/// let mut denoiser = Denoiser { model: Dense::new(3).build_for([3])?, sgd: SGD::new(0.5) };
/// let losses = Fit::new(&mut denoiser, &data).epochs(40).run()?.get("loss")?;
/// assert!(losses[39] < losses[0]);
/// # Ok::<(), tinsmith_train::tensor::Error>(())
/// ```
#[doc(alias = "train_step")]
pub trait TrainStep: Module {
    /// Trains on a batch, and reports its scores. Draw random numbers from `context`, which checkpoints hold.
    fn train(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()>;

    /// Every optimizer, always in the same order, for checkpoints and callbacks.
    fn optimizers(&mut self) -> Vec<&mut Optimizer>;

    /// Scores a batch of validation data. Only a run with such data needs it.
    fn test(&mut self, _batch: Batch, _context: &mut Context, _tally: &mut Tally) -> Result<()> {
        Err(Error::new(ErrorKind::Argument, "validation", "the training step must implement `test`"))
    }

    /// The type that the layers compute in. By default, `f32`. For mixed precision, also scale the losses.
    fn precision(&self) -> Precision {
        Precision::F32
    }

    /// Writes the file of a [`ModelCheckpoint`](crate::callbacks::ModelCheckpoint). By default, all the weights as
    /// safetensors, which [`load_weights`](crate::load_weights) reads back if the step is a `Layer` too.
    fn save(&self, path: &Path) -> Result<()> {
        save_safetensors(&self.named_params(), path)
    }
}

/// A trainer's step.
pub(crate) struct Supervised<'a> {
    pub compiled: &'a mut Compiled,
    pub objective: &'a Objective<'a>,
}

impl Module for Supervised<'_> {
    fn visit(&self, visitor: &mut Visitor) {
        self.objective.model.visit(visitor);
    }
}

impl TrainStep for Supervised<'_> {
    fn train(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let (objective, optimizer) = (self.objective, &mut self.compiled.optimizer);
        let ours = |error: Error| error.at(objective.caller);
        let _line = watch::layer("", objective.caller);
        let (_, outcome, gradients) = context.atomically(|context| {
            let mut has_run = false;
            let result = value_and_grad_with(objective.model, || {
                let outcome = objective.forward(&batch, context)?;
                has_run = true;
                Ok((optimizer.scale_loss(&outcome.loss)?, outcome))
            });
            // An error in the user's own layer has its line already.
            result.map_err(|error| if has_run { ours(error) } else { error })
        })?;
        objective.record(outcome, batch, tally).and_then(|()| optimizer.step(gradients)).map_err(ours)
    }

    fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        vec![&mut self.compiled.optimizer]
    }

    fn test(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        self.objective.test(batch, context, tally)
    }

    fn precision(&self) -> Precision {
        self.compiled.precision
    }

    fn save(&self, path: &Path) -> Result<()> {
        match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("keras")) {
            true => Save::new(self.objective.model).compiled(self.compiled).write(path),
            false => save_weights(self.objective.model, path),
        }
    }
}
