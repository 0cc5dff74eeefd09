//! How far numbers are from their targets.

use tinsmith_formats::configured;
use tinsmith_tensor::{Result, Tensor};

use super::{mean, mean_sums, paired};
use crate::Metric;

macro_rules! errors {
    ($($(#[$doc:meta])* $type:ident $name:literal: $each:ident, $finish:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $type;

        configured! { $type as concat!("keras.metrics.", stringify!($type)), from Self; }

        impl Metric for $type {
            metric_methods!($name, Min);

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
