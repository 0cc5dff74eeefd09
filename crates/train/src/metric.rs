//! What is reported beside the loss.

use tinsmith_formats::{Value, json};
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Squash, Tensor};

use crate::metrics::Named;

/// A score that follows from sums over the samples. As with Keras's `metrics`, sample weights do not affect it.
pub trait Metric: Send + Sync {
    /// The name under which it is reported.
    fn name(&self) -> &str;

    /// One batch's sums, in the same shape for every batch. They are added up on the device.
    fn sums(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor>;

    /// The score, from the sums over all the samples so far. By default, their total for each sample.
    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        sums.iter().sum::<f64>() / samples as f64
    }

    /// The same metric, reported under another name.
    fn named(self, name: impl Into<String>) -> Named
    where
        Self: Sized + 'static,
    {
        Named { name: name.into(), metric: Box::new(self) }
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

    #[track_caller]
    fn sums(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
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
            _ => predictions.logits(Squash::Softmax).unwrap_or(predictions).argmax(-1)?,
        };
        let right = guesses.equal(targets)?;
        if let Some(mask) = predictions.mask() {
            let count = |bools: &Tensor| bools.cast(DType::F32)?.sum(..);
            return Tensor::stack([count(&(right & mask.reshape(rows)?)?)?, count(mask)?], 0);
        }
        let right = right.cast(DType::F32)?.sum(..)?;
        match rows.iter().skip(1).product::<usize>() {
            1 => Ok(right),
            positions => right / positions as f32,
        }
    }

    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        match *sums {
            [right, unmasked] => right / unmasked.max(1.0),
            _ => sums.iter().sum::<f64>() / samples as f64,
        }
    }
}
