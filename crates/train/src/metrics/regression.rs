//! How far numbers are from their targets.

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Result, Tensor};

use super::{column_sums, mean, mean_sums, misfit, paired, ratio};
use crate::Metric;

macro_rules! errors {
    ($($(#[$doc:meta])* $type:ident $name:literal: $each:ident, $finish:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $type;

        configured! { $type as concat!("keras.metrics.", stringify!($type)), from Self; }

        impl Metric for $type {
            stock!($name, Min);

            fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
                let (outputs, targets) = paired($name, predictions, targets)?;
                mean_sums(&(outputs - targets)?.$each()?.mean(-1)?, predictions, weights)
            }

            fn score(&self, sums: &[f64], samples: usize) -> f64 {
                $finish(mean(sums, samples))
            }
        }
    )*};
}

errors! {
    /// The mean size of the differences.
    MeanAbsoluteError "mean_absolute_error": abs, std::convert::identity;
    /// The mean of the squared differences.
    MeanSquaredError "mean_squared_error": square, std::convert::identity;
    /// The root of the mean of the squared differences.
    RootMeanSquaredError "root_mean_squared_error": square, f64::sqrt;
}

/// The share of the targets' variance that the predictions explain, averaged over the outputs.
#[derive(Clone, Debug)]
pub struct R2Score {
    class_aggregation: Aggregation,
    num_regressors: usize,
}

choices!(Aggregation { Uniform: "uniform_average", ByVariance: "variance_weighted_average" });

impl Default for R2Score {
    fn default() -> Self {
        Self { class_aggregation: Aggregation::Uniform, num_regressors: 0 }
    }
}

impl R2Score {
    /// Weights each output's score by its targets' variance.
    #[must_use]
    pub fn variance_weighted(self) -> Self {
        Self { class_aggregation: Aggregation::ByVariance, ..self }
    }

    /// Adjusts the score for this many regressors, if there are at least two more samples than that.
    #[must_use]
    pub fn num_regressors(self, num_regressors: usize) -> Self {
        Self { num_regressors, ..self }
    }
}

configured! {
    R2Score as "keras.metrics.R2Score", from Self::default();
    optional { class_aggregation, num_regressors }
}

impl Metric for R2Score {
    stock!("r2_score", Max);

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, values) = paired(self.name(), predictions, targets)?;
        if outputs.rank() != 2 {
            return Err(misfit("r2_score, which takes [samples, outputs]", predictions, targets));
        }
        // The last sum is of the samples that have any weight.
        let counted = weights.map(|weights| weights.not_equal(0.0)?.cast(DType::F32)).transpose()?;
        let counted = column_sums([values.ones_like()], counted.as_ref())?;
        let parts = [(outputs - &values)?.square()?, values.square()?, values.ones_like(), values];
        Tensor::concat([column_sums(parts, weights)?, counted], 1)
    }

    fn score(&self, sums: &[f64], _: usize) -> f64 {
        let (samples, regressors) = (sums.last().copied().unwrap_or(0.0), self.num_regressors as f64);
        let (mut total, mut weights) = (0.0, 0.0);
        for &[error, squares, count, sum, _] in sums.as_chunks().0 {
            let spread = squares - sum * sum / count;
            let weight = if self.class_aggregation == Aggregation::Uniform { 1.0 } else { spread };
            total += weight * if error == 0.0 { 1.0 } else { ratio(spread - error, spread) };
            weights += weight;
        }
        let adjustment = if regressors < samples - 1.0 { (samples - 1.0) / (samples - regressors - 1.0) } else { 1.0 };
        1.0 - (1.0 - total / weights) * adjustment
    }
}
