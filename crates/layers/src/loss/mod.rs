//! Losses, reduced as Keras reduces them. Predictions come first and targets second.

/// A loss that Keras has, with its options' defaults and builders. Options before the first `;` get no builder.
/// It still needs an `impl Loss` with `impl_spec_and_reduction!();`.
macro_rules! define_losses {
    ($(
        $(#[$doc:meta])*
        $name:ident {
            $($plain:ident: $plain_type:ty = $plain_default:expr),*;
            $($(#[$option_doc:meta])* $option:ident: $type:ty = $default:expr,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            reduction: crate::Reduction,
            $($plain: $plain_type,)*
            $($option: $type,)*
        }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { reduction: Default::default(), $($plain: $plain_default,)* $($option: $default,)* }
            }
        }

        impl $name {
            /// How a batch's losses become one. By default, their mean.
            #[must_use]
            pub fn reduction(mut self, reduction: crate::Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            $(
                $(#[$option_doc])*
                #[must_use]
                pub fn $option(self, $option: $type) -> Self {
                    Self { $option, ..self }
                }
            )*
        }

        tinsmith_formats::configured! {
            $name as concat!("keras.losses.", stringify!($name)), from Self::default();
            optional { reduction $(, $plain)* $(, $option)* }
            only { axis: (-1) }
            harmless { name }
        }
    )*};
}

/// The methods of `Loss` that every loss from `define_losses!` has, and the kind of `Targets` if not every number is one.
macro_rules! impl_spec_and_reduction {
    ($($targets:ident)?) => {
        $(fn targets(&self, _: usize) -> crate::Targets {
            crate::Targets::$targets
        })?

        crate::spec::impl_spec!();

        fn reduced_by(&self) -> crate::Reduction {
            self.reduction
        }
    };
}

mod entropy;
mod regression;
mod similarity;
mod targets;

pub use entropy::{
    BinaryCrossentropy, BinaryFocalCrossentropy, CategoricalCrossentropy, CategoricalFocalCrossentropy,
    SparseCategoricalCrossentropy, cross_entropy,
};
pub use regression::{
    CategoricalHinge, CosineSimilarity, Hinge, Huber, KLDivergence, LogCosh, MeanAbsoluteError,
    MeanAbsolutePercentageError, MeanSquaredError, MeanSquaredLogarithmicError, Poisson, SquaredHinge,
    mean_squared_error,
};
pub use similarity::{ContrastiveLoss, TripletHardLoss, TripletSemiHardLoss};
pub use targets::Targets;
use tinsmith_formats::{FromValue, Spec, ToValue, Value, by_name, name_of};
use tinsmith_ranks as ranks;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor, watch};

use crate::Masked;
use crate::layer::user_scope;
use crate::mask;

/// How near a probability may come to 0 or 1 before its logarithm is taken.
const EPSILON: f32 = 1e-7;

/// How a batch's weighted losses become one number. For none at all, call [`Loss::per_sample`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, divided by their number.
    #[default]
    #[doc(alias = "sum_over_batch_size")]
    Mean,
    /// Their sum, divided by the sum of the weights.
    MeanWithSampleWeight,
    /// Their sum.
    Sum,
}

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("sum_over_batch_size", Reduction::Mean),
    ("mean", Reduction::Mean),
    ("mean_with_sample_weight", Reduction::MeanWithSampleWeight),
    ("sum", Reduction::Sum),
];

impl FromValue for Reduction {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        by_name(REDUCTIONS, value)
    }
}

impl ToValue for Reduction {
    fn to_value(&self) -> std::io::Result<Value> {
        name_of(REDUCTIONS, self)
    }
}

/// What training makes small. Only [`per_sample`](Self::per_sample) must be written.
pub trait Loss: Send + Sync {
    /// The loss of each sample, or of each position in it: the predictions' shape less its last axis.
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor>;

    /// Whether the targets are class numbers along the predictions' last axis, which `fit` then checks on the host.
    fn takes_labels(&self) -> bool {
        false
    }

    /// Internal: what the targets must be, for predictions whose last axis has this size.
    #[doc(hidden)]
    fn targets(&self, width: usize) -> Targets {
        match self.ignored_class() {
            None if !self.takes_labels() => Targets::Any,
            ignored => Targets::Classes { count: width, ignored },
        }
    }

    /// How [`compute`](Self::compute) makes one number of the losses.
    fn reduced_by(&self) -> Reduction {
        Reduction::Mean
    }

    /// Internal: the target that marks a loss which does not count.
    #[doc(hidden)]
    fn ignored_class(&self) -> Option<i32> {
        None
    }

    /// Internal: what Keras would save for a stock loss.
    #[doc(hidden)]
    fn spec(&self) -> Result<Spec> {
        let reason = "Keras has no such loss, so a `.keras` file cannot hold it: save the model without its trainer";
        Err(Error::new(ErrorKind::Argument, std::any::type_name::<Self>(), reason))
    }

    /// The mean loss, unless another [`Reduction`] was chosen. With weights, whose shape is the losses' or its first
    /// axes, the weighted sum is still divided by the number of losses, as in Keras. Steps that the predictions'
    /// [mask](crate::Masked::mask) marks as padding do not count.
    #[track_caller]
    fn compute(&self, predictions: &Tensor, targets: &Tensor, sample_weight: Option<&Tensor>) -> Result<Tensor> {
        let _line = watch::at_caller();
        let scope = user_scope::<Self>();
        let losses = self.per_sample(predictions, targets)?;
        drop(scope);
        let mask = counted_steps(self.ignored_class(), predictions, targets)?;
        let weights = sample_weight.map(|weights| aligned(weights, losses.shape())).transpose()?;
        reduce(self.reduced_by(), losses, mask, weights)
    }

    /// Internal: what [`compute`](Self::compute) divides by, if that is not just the number of losses. It is how much
    /// the batch counts for in the mean over all the data.
    #[doc(hidden)]
    fn divisor(
        &self,
        predictions: &Tensor,
        targets: &Tensor,
        sample_weight: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let mask = counted_steps(self.ignored_class(), predictions, targets)?;
        let weights = sample_weight.filter(|_| self.reduced_by() == Reduction::MeanWithSampleWeight);
        let weights = weights.map(|weights| aligned(weights, steps(predictions))).transpose()?;
        if self.reduced_by() == Reduction::Sum { Ok(None) } else { divisor(mask, weights) }
    }

    /// Internal: the predictions as metrics get them, with the steps that the loss ignores masked.
    #[doc(hidden)]
    fn masked(&self, predictions: Tensor, targets: &Tensor) -> Result<Tensor> {
        let mask = counted_steps(self.ignored_class(), &predictions, targets)?;
        Ok(predictions.with_mask(mask.as_ref()))
    }
}

/// The shape of the predictions' losses.
fn steps(predictions: &Tensor) -> &[usize] {
    match predictions.shape() {
        [steps @ .., _] if !steps.is_empty() => steps,
        rows => rows,
    }
}

/// Which steps are neither padding nor of the ignored class, or `None` if all count.
#[track_caller]
fn counted_steps(ignored: Option<i32>, predictions: &Tensor, targets: &Tensor) -> Result<Option<Tensor>> {
    let mask = mask::of_steps(predictions)?.cloned();
    let Some(class) = ignored else { return Ok(mask) };
    let counts = targets.not_equal(class)?.reshape(&predictions.shape()[..predictions.rank().saturating_sub(1)])?;
    Ok(Some(if let Some(mask) = mask { (mask & counts)? } else { counts }))
}

#[track_caller]
fn reduce(reduction: Reduction, mut losses: Tensor, mask: Option<Tensor>, weights: Option<Tensor>) -> Result<Tensor> {
    if let Some(mask) = &mask {
        if losses.shape() != mask.shape() {
            let reason = format!("the predictions' mask {:?} does not fit losses {:?}", mask.shape(), losses.shape());
            return Err(Error::new(ErrorKind::Shape, "mask", reason));
        }
        losses = mask.select(&losses, 0.0)?;
    }
    if let Some(weights) = &weights {
        losses = (losses * weights)?;
    }
    if reduction == Reduction::Sum {
        return match ranks::share() {
            Some(share) if share > 0.0 => losses.sum(..)? / share,
            _ => losses.sum(..),
        };
    }
    match divisor(mask, weights.filter(|_| reduction == Reduction::MeanWithSampleWeight))? {
        Some(divisor) => losses.sum(..)? * divisor.equal(0.0)?.select(0.0, 1.0 / &divisor),
        None => losses.mean(..),
    }
}

/// The number of steps that count, or the sum of their weights.
#[track_caller]
fn divisor(mask: Option<Tensor>, weights: Option<Tensor>) -> Result<Option<Tensor>> {
    let shares = match (mask, weights) {
        (Some(mask), Some(weights)) => mask.select(&weights, 0)?,
        (Some(shares), None) | (None, Some(shares)) => shares,
        (None, None) => return Ok(None),
    };
    let mut divisor = shares.cast(DType::F32)?.sum(..)?;
    // The ranks' losses are averaged by their rows, so each divides by what rows like its own have in the whole batch.
    if ranks::share().is_some() {
        let rows = shares.shape().first().map_or(1.0, |&rows| rows as f32);
        divisor = (ranks::mean(&(divisor / rows)?)? * rows)?;
    }
    Ok(Some(divisor))
}

/// The weights, in the shape of the losses.
#[track_caller]
fn aligned(weights: &Tensor, losses: &[usize]) -> Result<Tensor> {
    let mut shape = weights.shape().to_vec();
    if shape.len() == losses.len() + 1 && shape.ends_with(&[1]) {
        shape.pop();
    }
    if !losses.starts_with(&shape) {
        let reason = format!("weights {:?} do not fit losses {losses:?}", weights.shape());
        return Err(Error::new(ErrorKind::Shape, "sample_weight", reason));
    }
    shape.resize(losses.len(), 1);
    weights.reshape(shape)?.broadcast_to(losses)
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
