//! Losses, reduced as Keras reduces them. Predictions come first and targets second.

use std::ops::Neg;

use tinsmith_formats::{Spec, configured};
use tinsmith_tensor::record::recomputed;
use tinsmith_tensor::{DType, Error, ErrorKind, Keep, Result, Squash, Tensor};

use crate::mask;

use crate::spec::stock;

/// How near a probability may come to 0 or 1 before its logarithm is taken.
const EPSILON: f32 = 1e-7;

/// What training makes small. Only [`per_sample`](Self::per_sample) must be written.
pub trait Loss: Send + Sync {
    /// The loss of each sample, or of each position in it: the predictions' shape less its last axis.
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor>;

    /// Whether the targets are class numbers along the predictions' last axis, which `fit` then checks on the host.
    fn takes_labels(&self) -> bool {
        false
    }

    /// Internal: what Keras would save for a stock loss.
    #[doc(hidden)]
    fn spec(&self) -> Result<Spec> {
        let reason = "Keras has no such loss, so a `.keras` file cannot hold it: save the model without its trainer";
        Err(Error::new(ErrorKind::Argument, std::any::type_name::<Self>(), reason))
    }

    /// The mean loss. With weights, whose shape is the losses' or its first axes, the weighted sum is still divided
    /// by the number of losses, as in Keras. Steps that the predictions' [mask](Tensor::mask) marks as padding do
    /// not count.
    #[track_caller]
    fn mean(&self, predictions: &Tensor, targets: &Tensor, sample_weight: Option<&Tensor>) -> Result<Tensor> {
        let mut losses = self.per_sample(predictions, targets)?;
        if let Some(mask) = mask::of_steps(predictions)? {
            losses = unmasked(&losses, mask)?;
        }
        let Some(weights) = sample_weight else { return losses.mean(..) };
        let mut shape = weights.shape().to_vec();
        if shape.len() == losses.rank() + 1 && shape.ends_with(&[1]) {
            shape.pop();
        }
        if !losses.shape().starts_with(&shape) {
            let reason = format!("weights {:?} do not fit losses {:?}", weights.shape(), losses.shape());
            return Err(Error::new(ErrorKind::Shape, "sample_weight", reason));
        }
        shape.resize(losses.rank(), 1);
        (losses * weights.reshape(shape))?.mean(..)
    }
}

/// Losses whose mean is that of those where the mask is true.
#[track_caller]
fn unmasked(losses: &Tensor, mask: &Tensor) -> Result<Tensor> {
    if losses.shape() != mask.shape() {
        let reason = format!("the predictions' mask {:?} does not fit losses {:?}", mask.shape(), losses.shape());
        return Err(Error::new(ErrorKind::Shape, "mask", reason));
    }
    mask.select(losses * (mask.size() as f32 / mask.sum(..)?.maximum(1)?), 0.0)
}

/// The mean cross-entropy between class numbers and logits, or the output of
/// [`Activation::Softmax`](crate::Activation::Softmax), whose logits it recovers.
///
/// For probabilities from anywhere else, use [`SparseCategoricalCrossentropy`].
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    SparseCategoricalCrossentropy::from_logits().mean(logits, labels, None)
}

/// The mean of the squared differences.
#[track_caller]
pub fn mean_squared_error(predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    MeanSquaredError.mean(predictions, targets, None)
}

macro_rules! cross_entropies {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// By default the predictions are probabilities. If they come straight from that activation, its input is
        /// used in their place, which is exact where they have rounded to 0 or 1.
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            from_logits: bool,
        }

        impl $name {
            /// For predictions that are logits.
            pub fn from_logits() -> Self {
                Self { from_logits: true }
            }
        }

        configured! {
            $name as concat!("keras.losses.", stringify!($name)), from Self::default();
            optional { from_logits }
            only { reduction: "sum_over_batch_size", label_smoothing: 0, axis: (-1), ignore_class: null }
            harmless { name }
        }
    )*};
}

cross_entropies! {
    /// Cross-entropy between a softmax and class numbers.
    SparseCategoricalCrossentropy;
    /// Cross-entropy between a softmax and one-hot targets, or any other distribution.
    CategoricalCrossentropy;
    /// Cross-entropy between a sigmoid and targets from 0 to 1, averaged along the last axis.
    BinaryCrossentropy;
}

impl Loss for SparseCategoricalCrossentropy {
    stock!();

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let is_column = labels.rank() == predictions.rank() && labels.shape().ends_with(&[1]);
        let labels = if is_column { labels.squeeze(-1)? } else { labels.clone() }.cast(DType::I32)?;
        match logits(predictions, Squash::Softmax, self.from_logits) {
            Some(logits) => logits.sparse_cross_entropy(&labels),
            None => log_probabilities(predictions)?.sparse_cross_entropy(&labels),
        }
    }

    fn takes_labels(&self) -> bool {
        true
    }
}

impl Loss for CategoricalCrossentropy {
    stock!();

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let name = "categorical cross-entropy";
        if targets.shape() != predictions.shape() {
            let (targets, predictions) = (targets.shape(), predictions.shape());
            let reason = format!(
                "targets {targets:?} differ from predictions {predictions:?}; \
                 for class numbers use SparseCategoricalCrossentropy"
            );
            return Err(Error::new(ErrorKind::Shape, name, reason));
        }
        let logs = match logits(predictions, Squash::Softmax, self.from_logits) {
            Some(logits) => logits.cast(DType::F32)?.log_softmax(-1)?,
            None => log_probabilities(predictions)?,
        };
        (logs * targets)?.sum(-1)?.neg()
    }
}

impl Loss for BinaryCrossentropy {
    stock!();

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let logits = logits(predictions, Squash::Sigmoid, self.from_logits);
        let (x, targets) = paired("binary cross-entropy", logits.unwrap_or(predictions), targets)?;
        let losses = if logits.is_some() {
            recomputed(&[&x, &targets], |pair| {
                // The large terms cancel first, so that a small loss keeps its digits.
                let (x, positive) = (&pair[0], pair[0].greater(0.0)?);
                (positive.select(x, 0.0)? - x * &pair[1])? + positive.select(-x, x)?.exp()?.log1p()
            })?
        } else {
            let p = x.clip(EPSILON, 1.0 - EPSILON)?;
            (((&targets - 1.0)? * (1.0 - &p)?.log())? - &targets * p.log())?
        };
        losses.mean(-1)
    }
}

/// The squared difference, averaged along the last axis.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MeanSquaredError;

configured! {
    MeanSquaredError as "keras.losses.MeanSquaredError", from Self;
    only { reduction: "sum_over_batch_size" }
    harmless { name }
}

impl Loss for MeanSquaredError {
    stock!();

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let (predictions, targets) = paired("mean squared error", predictions, targets)?;
        (predictions - targets)?.square()?.mean(-1)
    }
}

fn logits(predictions: &Tensor, squash: Squash, from_logits: bool) -> Option<&Tensor> {
    predictions.logits(squash).or(from_logits.then_some(predictions))
}

#[track_caller]
fn log_probabilities(predictions: &Tensor) -> Result<Tensor> {
    let wide = predictions.cast(DType::F32)?;
    (&wide / wide.sum(Keep(-1)))?.clip(EPSILON, 1.0 - EPSILON)?.log()
}

/// Both as `f32`s of one shape. They may differ by a last axis of size 1 and no more, since broadcasting `[n]`
/// against `[n, 1]` would compare every prediction with every target.
#[track_caller]
fn paired(name: &str, predictions: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
    let shape = match (predictions.shape(), targets.shape()) {
        (&[rows], &[other]) if rows == other => &[rows, 1][..],
        (ours, theirs) if ours == theirs || ours.strip_suffix(&[1]) == Some(theirs) => ours,
        (ours, theirs) if theirs.strip_suffix(&[1]) == Some(ours) => theirs,
        (ours, theirs) => {
            let reason = format!("targets {theirs:?} differ from predictions {ours:?}");
            return Err(Error::new(ErrorKind::Shape, name, reason));
        }
    };
    Ok((predictions.cast(DType::F32)?.reshape(shape)?, targets.cast(DType::F32)?.reshape(shape)?))
}
