//! What is reported beside the loss.

use tinsmith_formats::{Value, json};
use tinsmith_layers::{OutputActivation, Targets};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::metrics::{Named, added, mean, mean_sums};

/// Which way a score is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Lower is better.
    Min,
    /// Higher is better.
    Max,
}

/// A score that follows from sums over the samples.
pub trait Metric: Send + Sync {
    /// The name under which it is reported.
    fn name(&self) -> &str;

    /// One batch's sums, in the same shape for every batch. They are added up on the device.
    /// Only a [weighted metric](crate::Trainer::weighted_metric) is given the samples' weights.
    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor>;

    /// The score, from the sums over all the samples so far. By default, their total for each sample.
    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        sums.iter().sum::<f64>() / samples as f64
    }

    /// Which way it is better, for callbacks that watch it. By default, they must be told.
    fn mode(&self) -> Option<Mode> {
        None
    }

    /// The same metric, reported under another name.
    fn named(self, name: impl Into<String>) -> Named
    where
        Self: Sized + 'static,
    {
        Named { name: name.into(), metric: Box::new(self) }
    }

    /// Internal: what the targets must be.
    #[doc(hidden)]
    fn targets(&self, _predictions: &Tensor, _targets: &Tensor) -> Targets {
        Targets::Any
    }

    /// Internal: the sums of two sets of samples together, where there is a way that rounds less than adding them.
    #[doc(hidden)]
    fn merge(&self, earlier: &Tensor, more: &Tensor) -> Result<Tensor> {
        earlier + more
    }

    /// Internal: the same, on the host.
    #[doc(hidden)]
    fn merge_on_host(&self, earlier: &[f64], more: &[f64]) -> Vec<f64> {
        added(earlier, more)
    }

    /// Internal: what Keras would save for a stock metric, which is a string or a spec.
    #[doc(hidden)]
    fn spec(&self) -> Result<Value> {
        let reason = "Keras has no such metric, so a `.keras` file cannot hold it: save the model without its trainer";
        Err(Error::new(ErrorKind::Argument, self.name(), reason))
    }
}

/// The share of predictions that are right, chosen by their shape as Keras's `"accuracy"` is.
///
/// A single output is right if it is on its target's side of 0.5. Of several, the greatest must be the target's
/// class, which is a class number or one-hot. Steps that the predictions' mask marks as padding do not count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accuracy;

impl Metric for Accuracy {
    fn name(&self) -> &str {
        "accuracy"
    }

    fn spec(&self) -> Result<Value> {
        Ok(json!("accuracy"))
    }

    fn mode(&self) -> Option<Mode> {
        Some(Mode::Max)
    }

    fn targets(&self, predictions: &Tensor, targets: &Tensor) -> Targets {
        match predictions.shape() {
            [_, .., count @ (2..)] if targets.size() < predictions.size() => {
                Targets::Classes { count: *count, ignored: None }
            }
            _ => Targets::Shares,
        }
    }

    #[track_caller]
    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (rows, classes) = match predictions.shape() {
            [rows @ .., classes] if !rows.is_empty() => (rows, *classes),
            rows => (rows, 1),
        };
        let targets = match targets.shape().strip_prefix(rows) {
            Some([] | [1]) => targets.reshape(rows)?,
            Some(&[width]) if width == classes => targets.argmax(-1)?,
            _ => {
                let reason = format!("targets {:?} do not fit predictions {:?}", targets.shape(), predictions.shape());
                return Err(Error::new(ErrorKind::Shape, "accuracy", reason));
            }
        };
        let guesses = match classes {
            1 => predictions.reshape(rows)?.greater(0.5)?,
            // The logits rank the classes as well, and then the softmax need not be computed.
            _ => OutputActivation::Softmax.logits_of(predictions).unwrap_or(predictions).argmax(-1)?,
        };
        mean_sums(&guesses.equal(targets)?, predictions, weights)
    }

    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        mean(sums, samples)
    }
}
