//! What watches and steers a training run.
//!
//! ```
//! use tinsmith_train::callbacks::{EarlyStopping, ReduceLROnPlateau};
//! # use tinsmith_train::{Trainer, data::Dataset, layers::*, optim::SGD, tensor::Tensor};
//! # let (data, model) = (Dataset::new(Tensor::ones([8, 1])?, Tensor::ones([8])?)?, Dense::new(1).build_for([1])?);
//! # let mut trainer = Trainer::new(SGD::new(0.1), MeanSquaredError::default());
//!
//! let history = (trainer.fit(&model, &data).epochs(500).validation_split(0.25))
//!     .callback(ReduceLROnPlateau::default().patience(2))
//!     .callback(EarlyStopping::default().min_delta(1e-3).patience(5).restore_best_weights(true))
//!     .run()?;
//! assert!(history.epochs().len() < 500);
//! # Ok::<(), tinsmith_train::tensor::Error>(())
//! ```

mod csv_logger;
mod early_stopping;
mod model_checkpoint;
mod monitor;
mod plateau;
mod tensorboard;

pub use csv_logger::CSVLogger;
pub use early_stopping::EarlyStopping;
pub use model_checkpoint::ModelCheckpoint;
pub use plateau::ReduceLROnPlateau;
pub use tensorboard::TensorBoard;
use tinsmith_tensor::Result;

pub use crate::fit::Run;

/// Code that a run calls as it goes. An error ends the run.
///
/// A checkpoint does not hold a callback's own state. To be right after a resume, work that out from
/// [`Run::history`] in `on_train_begin`, as the stock callbacks do.
pub trait Callback {
    /// Before the first step, and after any checkpoint has been restored.
    fn on_train_begin(&mut self, _run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// Before an epoch's first step.
    fn on_epoch_begin(&mut self, _run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After each step has been queued. The device may not have run it yet.
    fn on_batch_end(&mut self, _run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After an epoch and its validation.
    fn on_epoch_end(&mut self, _run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }

    /// After the last epoch or a signal that stops the run, with the final weights in the model.
    fn on_train_end(&mut self, _run: &mut Run<'_>) -> Result<()> {
        Ok(())
    }
}

impl<C: Callback + ?Sized> Callback for &mut C {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        (**self).on_train_begin(run)
    }

    fn on_epoch_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        (**self).on_epoch_begin(run)
    }

    fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        (**self).on_batch_end(run)
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        (**self).on_epoch_end(run)
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        (**self).on_train_end(run)
    }
}

pub(crate) struct OnEpochEnd<F>(pub F);

impl<F: FnMut(&mut Run<'_>) -> Result<()>> Callback for OnEpochEnd<F> {
    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.0(run)
    }
}

/// Stops the run once a loss is NaN or infinite. It looks every 32 steps and after each epoch, since a look waits for
/// the device.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TerminateOnNaN;

impl Callback for TerminateOnNaN {
    fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.batch().is_multiple_of(32) { self.on_epoch_end(run) } else { Ok(()) }
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let is_bad =
            |&(name, score): &(&str, f64)| name.ends_with("loss") && !name.starts_with("val_") && !score.is_finite();
        if let Some((name, score)) = run.scores()?.iter().find(is_bad).filter(|_| !run.is_stopped()) {
            run.note(format!("Stopping, since {name} is {score}."));
            run.stop();
        }
        Ok(())
    }
}
