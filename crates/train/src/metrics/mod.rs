//! Keras's metrics, with its defaults and under its names.
//!
//! ```
//! use tinsmith_train::layers::BinaryCrossentropy;
//! use tinsmith_train::metrics::{AUC, Recall};
//! use tinsmith_train::optim::Adam;
//! use tinsmith_train::{Metric, Trainer};
//!
//! let trainer = Trainer::new(Adam::default(), BinaryCrossentropy::default())
//!     .metric(AUC::default())
//!     .metric(AUC::default().precision_recall().named("prc"))
//!     .metric(Recall::default().threshold(0.3));
//! ```

/// The `name`, `mode` and `spec` methods of a metric that is `Configured`, and perhaps a function from the predictions to
/// what its targets must be.
macro_rules! metric_methods {
    ($name:expr, $mode:ident $(, $targets:expr)?) => {
        $(fn targets(&self, predictions: &Tensor, _: &Tensor) -> tinsmith_layers::Targets {
            $targets(predictions)
        })?

        fn name(&self) -> &str {
            $name
        }

        fn mode(&self) -> Option<crate::Mode> {
            Some(crate::Mode::$mode)
        }

        fn spec(&self) -> tinsmith_tensor::Result<tinsmith_formats::Value> {
            let spec = tinsmith_formats::Configured::to_spec(self)?.with("name", self.name())?;
            Ok(tinsmith_formats::ToValue::to_value(&spec)?)
        }
    };
}

/// A private enum for an option that is one of some strings.
macro_rules! string_enum {
    ($type:ident { $($choice:ident: $name:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum $type {
            $($choice),*
        }
        string_enum!(impl $type { $($choice: $name),* });
    };
    (impl $type:ident { $($choice:ident: $name:literal),* }) => {
        impl FromValue for $type {
            fn from_value(value: &Value) -> std::io::Result<Self> {
                by_name(&[$(($name, Self::$choice)),*], value)
            }
        }

        impl ToValue for $type {
            fn to_value(&self) -> std::io::Result<Value> {
                name_of(&[$(($name, Self::$choice)),*], self)
            }
        }
    };
}

mod accuracy;
mod auc;
mod confusion;
mod f_score;
mod iou;
mod r2;
mod regression;
pub(crate) mod spec;

pub use accuracy::{
    BinaryAccuracy, CategoricalAccuracy, SparseCategoricalAccuracy, SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
};
pub use auc::AUC;
pub use confusion::{FalseNegatives, FalsePositives, Precision, Recall, TrueNegatives, TruePositives};
pub use f_score::{Average, F1Score};
pub use iou::MeanIoU;
pub use r2::R2Score;
pub use regression::{MeanAbsoluteError, MeanSquaredError, RootMeanSquaredError};
pub use spec::Named;
use tinsmith_layers::{Masked, Targets};
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

pub use crate::Accuracy;

/// Both as `f32`s of one shape with at least two axes. They may differ by a last axis of size 1 and no more.
fn paired(name: &str, predictions: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
    let shape = match (predictions.shape(), targets.shape()) {
        (&[rows], &[other]) if rows == other => &[rows, 1][..],
        (ours, theirs) if ours == theirs || ours.strip_suffix(&[1]) == Some(theirs) => ours,
        (ours, theirs) if theirs.strip_suffix(&[1]) == Some(ours) => theirs,
        _ => return Err(misfit(name, predictions, targets)),
    };
    Ok((predictions.cast(DType::F32)?.reshape(shape)?, targets.cast(DType::F32)?.reshape(shape)?))
}

fn misfit(name: &str, predictions: &Tensor, targets: &Tensor) -> Error {
    let reason = format!("targets {:?} do not fit predictions {:?}", targets.shape(), predictions.shape());
    Error::new(ErrorKind::Shape, name, reason)
}

/// The sums for the [`mean`] of one value for each step, less the steps that the predictions' mask marks as padding.
pub(crate) fn mean_sums(values: &Tensor, predictions: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
    let values = values.cast(DType::F32)?;
    let (values, counts) = match predictions.mask() {
        Some(mask) => {
            let mask = mask.reshape(values.shape())?;
            (mask.select(&values, 0.0)?, mask.cast(DType::F32)?)
        }
        None if weights.is_some() => (values.clone(), values.ones_like()),
        None => {
            return match values.shape().iter().skip(1).product::<usize>() {
                1 => values.sum(..),
                steps => values.sum(..)? / steps as f32,
            };
        }
    };
    Tensor::stack([weighted(values, weights)?.sum(..)?, weighted(counts, weights)?.sum(..)?], 0)
}

/// The weights, with zeros for the steps that the predictions' mask marks as padding.
fn without_padding(predictions: &Tensor, weights: Option<&Tensor>) -> Result<Option<Tensor>> {
    let Some(mask) = predictions.mask() else { return Ok(weights.cloned()) };
    let mask = mask.cast(DType::F32)?;
    Ok(Some(match weights {
        Some(weights) if weights.rank() > mask.rank() => weighted(weights.clone(), Some(&mask))?,
        _ => weighted(mask, weights)?,
    }))
}

/// The targets of a metric that compares each output with its own.
fn shares(_: &Tensor) -> Targets {
    Targets::Shares
}

/// The targets of a metric that takes a class number for each row of outputs.
fn classes(predictions: &Tensor) -> Targets {
    Targets::Classes { count: predictions.shape().last().copied().unwrap_or(1), ignored: None }
}

pub(crate) fn added(earlier: &[f64], more: &[f64]) -> Vec<f64> {
    earlier.iter().zip(more).map(|(earlier, more)| earlier + more).collect()
}

/// The values times the weights, whose shape is theirs or their first axes.
fn weighted(values: Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
    let Some(weights) = weights else { return Ok(values) };
    let mut shape = weights.shape().to_vec();
    shape.pop_if(|size| *size == 1 && weights.rank() > 1);
    if !values.shape().starts_with(&shape) {
        let reason = format!("weights {:?} do not fit a metric's values {:?}", weights.shape(), values.shape());
        return Err(Error::new(ErrorKind::Shape, "sample_weight", reason));
    }
    shape.resize(values.rank(), 1);
    values * weights.reshape(shape)?
}

pub(crate) fn mean(sums: &[f64], samples: usize) -> f64 {
    match *sums {
        [total, count] => ratio(total, count),
        _ => sums.iter().sum::<f64>() / samples as f64,
    }
}

/// A share of nothing is 0, as in Keras.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { part / whole }
}

/// Each part's sum for each column, as `[columns, parts]`.
fn column_sums<const N: usize>(parts: [Tensor; N], weights: Option<&Tensor>) -> Result<Tensor> {
    let (size, columns) = (parts[0].size(), parts[0].dim(-1)?);
    let sums = parts.into_iter().map(|part| weighted(part, weights)?.reshape([size / columns.max(1), columns])?.sum(0));
    Tensor::stack(sums.collect::<Result<Vec<_>>>()?, 1)
}
