//! Keras's metrics, with its defaults and under its names.
//!
//! ```
//! use tinsmith_train::layers::BinaryCrossentropy;
//! use tinsmith_train::metrics::{Auc, Recall};
//! use tinsmith_train::optim::Adam;
//! use tinsmith_train::{Metric, Trainer};
//!
//! let trainer = Trainer::new(Adam::default(), BinaryCrossentropy::default())
//!     .metric(Auc::default())
//!     .metric(Auc::precision_recall().named("prc"))
//!     .metric(Recall::default().threshold(0.3));
//! ```

/// The `name` and `spec` methods of a metric that is `Configured`.
macro_rules! stock {
    ($name:expr) => {
        fn name(&self) -> &str {
            $name
        }

        fn spec(&self) -> tinsmith_tensor::Result<tinsmith_formats::Value> {
            let spec = tinsmith_formats::Configured::to_spec(self)?.with("name", self.name())?;
            Ok(tinsmith_formats::ToValue::to_value(&spec)?)
        }
    };
}

/// A private enum for an option that is one of some strings.
macro_rules! choices {
    ($type:ident { $($choice:ident: $name:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum $type {
            $($choice),*
        }
        choices!(impl $type { $($choice: $name),* });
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
mod regression;
pub(crate) mod spec;

pub use accuracy::{
    BinaryAccuracy, CategoricalAccuracy, SparseCategoricalAccuracy, SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
};
pub use auc::Auc;
pub use confusion::{FalseNegatives, FalsePositives, Precision, Recall, TrueNegatives, TruePositives};
pub use f_score::{Average, F1Score};
pub use regression::{MeanAbsoluteError, MeanSquaredError, R2Score, RootMeanSquaredError};
pub use spec::Named;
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
fn mean_sums(values: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    let values = values.cast(DType::F32)?;
    match predictions.mask() {
        Some(mask) => {
            let total = mask.reshape(values.shape())?.select(&values, 0.0)?.sum(..)?;
            Tensor::stack([total, mask.cast(DType::F32)?.sum(..)?], 0)
        }
        None => values.sum(..)? / values.shape().iter().skip(1).product::<usize>() as f32,
    }
}

fn mean(sums: &[f64], samples: usize) -> f64 {
    match *sums {
        [total, unmasked] => ratio(total, unmasked),
        _ => sums.iter().sum::<f64>() / samples as f64,
    }
}

/// A share of nothing is 0, as in Keras.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { part / whole }
}

/// Three sums for each column, as `[columns, 3]`.
fn column_sums(parts: [Tensor; 3]) -> Result<Tensor> {
    let columns = parts[0].dim(-1)?;
    let sums = parts.iter().map(|part| part.reshape([part.size() / columns.max(1), columns])?.sum(0));
    Tensor::stack(sums.collect::<Result<Vec<_>>>()?, 1)
}
