//! Cross-entropies, plain and focal.

use std::ops::Neg;

use tinsmith_formats::{Configured, FromValue, Spec, ToValue, Value};
use tinsmith_tensor::record::recomputed;
use tinsmith_tensor::{DType, Error, ErrorKind, Keep, Result, Tensor};

use super::{EPSILON, Loss, Reduction, paired};
use crate::OutputActivation;

/// The mean cross-entropy between class numbers and logits, or the output of
/// [`Activation::Softmax`](crate::Activation::Softmax), whose logits it recovers.
///
/// For probabilities from anywhere else, use [`SparseCategoricalCrossentropy`].
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    SparseCategoricalCrossentropy::from_logits().compute(logits, labels, None)
}

macro_rules! define_cross_entropies {
    ($($(#[$doc:meta])* $name:ident { $($plain:ident: $type:ty = $default:expr)?; } { $($options:tt)* })*) => {$(
        define_losses! {
            $(#[$doc])*
            ///
            /// By default the predictions are probabilities. If they come straight from that activation, its input is
            /// used in their place.
            $name {
                from_logits: bool = false $(, $plain: $type = $default)?;
                /// The share of each target that is spread evenly over the classes. By default, 0.
                label_smoothing: f32 = 0.0,
                $($options)*
            }
        }

        impl $name {
            /// For predictions that are logits.
            pub fn from_logits() -> Self {
                Self { from_logits: true, ..Self::default() }
            }
        }
    )*};
}

define_cross_entropies! {
    /// Cross-entropy between a softmax and class numbers.
    SparseCategoricalCrossentropy { ignore_class: Option<i32> = None; } {}
    /// Cross-entropy between a softmax and one-hot targets, or any other distribution.
    CategoricalCrossentropy {;} {}
    /// Cross-entropy between a sigmoid and targets from 0 to 1, averaged along the last axis.
    BinaryCrossentropy {;} {}
    /// Cross-entropy between a softmax and one-hot targets, in which easy samples count for less.
    CategoricalFocalCrossentropy { alpha: ClassWeights = ClassWeights(vec![0.25]); } {
        /// The power of the error that scales each loss. By default, 2.
        gamma: f32 = 2.0,
    }
    /// Cross-entropy between a sigmoid and targets from 0 to 1, in which easy samples count for less.
    BinaryFocalCrossentropy {;} {
        /// The power of the error that scales each loss. By default, 2.
        gamma: f32 = 2.0,
        /// Whether to weight the classes by [`alpha`](Self::alpha). Off by default.
        apply_class_balancing: bool = false,
        /// With class balancing, the weight of class 1. Class 0 has the rest. By default, 0.25.
        alpha: f32 = 0.25,
    }
}

impl SparseCategoricalCrossentropy {
    /// A label, such as -1 or 255, whose samples or positions do not count.
    #[must_use]
    pub fn ignore_class(self, class: i32) -> Self {
        Self { ignore_class: Some(class), ..self }
    }
}

impl Loss for SparseCategoricalCrossentropy {
    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let is_column = labels.rank() == predictions.rank() && labels.shape().ends_with(&[1]);
        let mut labels = if is_column { labels.squeeze(-1)? } else { labels.clone() }.cast(DType::I32)?;
        let ignored = self.ignore_class.map(|class| labels.equal(class)).transpose()?;
        if let Some(ignored) = &ignored {
            labels = ignored.select(0, &labels)?;
        }
        let mut losses = match logits(predictions, OutputActivation::Softmax, self.from_logits) {
            Some(logits) => logits.sparse_cross_entropy(&labels)?,
            None => probabilities(predictions)?.log()?.sparse_cross_entropy(&labels)?,
        };
        if let Some(share) = smoothing(self.label_smoothing)? {
            losses = ((losses * (1.0 - share))? - logs(predictions, self.from_logits)?.mean(-1)? * share)?;
        }
        if let Some(ignored) = ignored { ignored.select(0.0, losses) } else { Ok(losses) }
    }

    fn takes_labels(&self) -> bool {
        true
    }

    fn reduced_by(&self) -> Reduction {
        self.reduction
    }

    fn ignored_class(&self) -> Option<i32> {
        self.ignore_class
    }

    /// Not every Keras 3 takes `label_smoothing` here, so it is written only if it is used.
    fn spec(&self) -> Result<Spec> {
        if self.label_smoothing != 0.0 {
            return Ok(self.to_spec()?);
        }
        let spec = Spec::new("keras.losses.SparseCategoricalCrossentropy").with("reduction", &self.reduction)?;
        Ok(spec.with("from_logits", &self.from_logits)?.with("ignore_class", &self.ignore_class)?)
    }
}

impl Loss for CategoricalCrossentropy {
    impl_spec_and_reduction!(Shares);

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let targets = distribution(predictions, targets, self.label_smoothing)?;
        (logs(predictions, self.from_logits)? * targets)?.sum(-1)?.neg()
    }
}

impl CategoricalFocalCrossentropy {
    /// One weight for all classes, or one for each. By default, 0.25.
    #[must_use]
    pub fn alpha(self, alpha: impl Into<Vec<f32>>) -> Self {
        Self { alpha: ClassWeights(alpha.into()), ..self }
    }
}

/// One for all classes, which is written as a plain number, or one for each.
#[derive(Clone, Debug)]
struct ClassWeights(Vec<f32>);

impl FromValue for ClassWeights {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        Vec::from_value(value).map(Self)
    }
}

impl ToValue for ClassWeights {
    fn to_value(&self) -> std::io::Result<Value> {
        if let [one] = self.0[..] { one.to_value() } else { self.0.to_value() }
    }
}

impl Loss for CategoricalFocalCrossentropy {
    impl_spec_and_reduction!(Shares);

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let targets = distribution(predictions, targets, self.label_smoothing)?;
        let p = match logits(predictions, OutputActivation::Softmax, self.from_logits) {
            Some(logits) => probabilities(&logits.cast(DType::F32)?.softmax(-1)?)?,
            None => probabilities(predictions)?,
        };
        let losses = (((1.0 - &p)?.pow(self.gamma)? * p.log())? * targets)?;
        let weighted = match &self.alpha.0[..] {
            [one] => losses * *one,
            each => &losses * losses.device().scope(|| Tensor::from_vec(each.to_vec(), [each.len()])),
        };
        weighted?.sum(-1)?.neg()
    }
}

impl Loss for BinaryCrossentropy {
    impl_spec_and_reduction!(Shares);

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        BinaryInputs::new(predictions, targets, self.from_logits, self.label_smoothing)?.losses()?.mean(-1)
    }
}

impl Loss for BinaryFocalCrossentropy {
    impl_spec_and_reduction!(Shares);

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let binary = BinaryInputs::new(predictions, targets, self.from_logits, self.label_smoothing)?;
        let (p, targets) = (if binary.is_logits { binary.x.sigmoid()? } else { binary.x.clone() }, &binary.targets);
        let error = ((targets * (1.0 - &p))? + &p * (1.0 - targets))?;
        // At an error of 0, the power's slope would be infinite for a `gamma` under 1.
        let mut losses = (error.clip(1e-20, 1.0)?.pow(self.gamma)? * binary.losses())?;
        if self.apply_class_balancing {
            losses = (losses * ((targets * (2.0 * self.alpha - 1.0))? + (1.0 - self.alpha)))?;
        }
        losses.mean(-1)
    }
}

/// Logits or probabilities, and their smoothed targets.
struct BinaryInputs {
    x: Tensor,
    is_logits: bool,
    targets: Tensor,
}

impl BinaryInputs {
    #[track_caller]
    fn new(predictions: &Tensor, targets: &Tensor, from_logits: bool, label_smoothing: f32) -> Result<Self> {
        let logits = logits(predictions, OutputActivation::Sigmoid, from_logits);
        let (x, targets) = paired("binary cross-entropy", logits.unwrap_or(predictions), targets)?;
        Ok(Self { x, is_logits: logits.is_some(), targets: smoothed(targets, label_smoothing, 2)? })
    }

    #[track_caller]
    fn losses(&self) -> Result<Tensor> {
        let Self { x, targets, .. } = self;
        if !self.is_logits {
            let p = x.clip(EPSILON, 1.0 - EPSILON)?;
            return ((targets - 1.0)? * (1.0 - &p)?.log())? - targets * p.log();
        }
        recomputed(&[x, targets], |pair| {
            // The large terms cancel first, so that a small loss keeps its digits.
            let (x, positive) = (&pair[0], pair[0].greater(0.0)?);
            (positive.select(x, 0.0)? - x * &pair[1])? + positive.select(-x, x)?.exp()?.log1p()
        })
    }
}

#[track_caller]
fn smoothing(share: f32) -> Result<Option<f32>> {
    if !(0.0..=1.0).contains(&share) {
        return Err(Error::new(ErrorKind::Argument, "label_smoothing", format!("must be in [0, 1], not {share}")));
    }
    Ok((share > 0.0).then_some(share))
}

#[track_caller]
fn smoothed(targets: Tensor, share: f32, classes: usize) -> Result<Tensor> {
    let Some(share) = smoothing(share)? else { return Ok(targets) };
    (targets.cast(DType::F32)? * (1.0 - share))? + share / classes as f32
}

/// One-hot targets, checked and smoothed.
#[track_caller]
fn distribution(predictions: &Tensor, targets: &Tensor, label_smoothing: f32) -> Result<Tensor> {
    if targets.shape() != predictions.shape() {
        let (targets, predictions) = (targets.shape(), predictions.shape());
        let reason = format!(
            "targets {targets:?} differ from predictions {predictions:?}; \
             for class numbers use SparseCategoricalCrossentropy"
        );
        return Err(Error::new(ErrorKind::Shape, "categorical cross-entropy", reason));
    }
    if predictions.dim(-1)? == 1 {
        let reason = "with one output it is always 0; for two classes use BinaryCrossentropy, or two outputs";
        return Err(Error::new(ErrorKind::Shape, "categorical cross-entropy", reason));
    }
    smoothed(targets.clone(), label_smoothing, predictions.dim(-1)?)
}

fn logits(predictions: &Tensor, activation: OutputActivation, from_logits: bool) -> Option<&Tensor> {
    activation.logits_of(predictions).or(from_logits.then_some(predictions))
}

/// The logarithm of each class's probability.
#[track_caller]
fn logs(predictions: &Tensor, from_logits: bool) -> Result<Tensor> {
    match logits(predictions, OutputActivation::Softmax, from_logits) {
        Some(logits) => logits.cast(DType::F32)?.log_softmax(-1),
        None => probabilities(predictions)?.log(),
    }
}

#[track_caller]
fn probabilities(predictions: &Tensor) -> Result<Tensor> {
    let wide = predictions.cast(DType::F32)?;
    (&wide / wide.sum(Keep(-1)))?.clip(EPSILON, 1.0 - EPSILON)
}
