//! A training run and its settings.

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::trainer::Pass;
use crate::{History, Trainer};

/// A training run that has not started, from [`Trainer::fit`].
#[must_use = "nothing is trained until `run` is called"]
pub struct Fit<'a> {
    trainer: &'a mut Trainer,
    pass: Pass<'a>,
    epochs: usize,
    class_weight: Option<Vec<(usize, f32)>>,
}

impl<'a> Fit<'a> {
    pub(crate) fn new(trainer: &'a mut Trainer, pass: Pass<'a>) -> Self {
        Self { trainer, pass, epochs: 1, class_weight: None }
    }

    /// The number of passes through the data. By default, 1.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { epochs, ..self }
    }

    /// The number of samples in a step. By default, [the trainer's](Trainer::batch_size).
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.pass.batch_size = batch_size;
        self
    }

    /// Whether each epoch takes the samples in a new order. On by default.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.pass.shuffle = shuffle;
        self
    }

    /// Multiplies each sample's loss by the weight of its class, or by 1 if its class is not listed.
    pub fn class_weight(self, weights: impl IntoIterator<Item = (usize, f32)>) -> Self {
        Self { class_weight: Some(weights.into_iter().collect()), ..self }
    }

    /// Trains the model. A label that is out of range anywhere in the data is an error before any weight changes.
    #[track_caller]
    pub fn run(self) -> Result<History> {
        let Self { trainer, pass, epochs, class_weight } = self;
        let targets = pass.data.y().shape();
        let data = match class_weight {
            // Rows of labels would pass for one-hot rows.
            Some(_) if trainer.loss.takes_labels() && matches!(targets, [_, .., last] if *last > 1) => {
                let reason = format!("targets {targets:?} have a label at each position; use sample weights");
                return Err(Error::new(ErrorKind::Argument, "class_weight", reason));
            }
            Some(weights) => pass.data.with_class_weight(weights)?,
            None => pass.data.clone(),
        };
        let pass = Pass { data: &data, ..pass };
        let scores = (1..=epochs).map(|epoch| trainer.run(&pass, format!("Epoch {epoch}/{epochs}")));
        let history = History(scores.collect::<Result<_>>()?);
        trainer.optimizer().finalize()?;
        Ok(history)
    }
}
