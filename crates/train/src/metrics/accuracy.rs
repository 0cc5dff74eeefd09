//! Accuracies for one kind of target each. Steps that the predictions' mask marks as padding do not count.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Keep, Result, Tensor};

use super::{classes, mean, mean_sums, misfit, paired, shares};
use crate::Metric;

/// The share of outputs that are on their target's side of a threshold.
#[derive(Clone, Debug)]
pub struct BinaryAccuracy {
    threshold: f32,
}

impl BinaryAccuracy {
    /// Outputs above this are positive. By default, 0.5; for logits, use 0.
    #[must_use]
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold }
    }
}

impl Default for BinaryAccuracy {
    fn default() -> Self {
        Self { threshold: 0.5 }
    }
}

configured! {
    BinaryAccuracy as "keras.metrics.BinaryAccuracy", from Self::default();
    optional { threshold }
}

impl Metric for BinaryAccuracy {
    metric_methods!("binary_accuracy", Max, shares);

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, targets) = paired(self.name(), predictions, targets)?;
        mean_sums(&outputs.greater(self.threshold)?.equal(targets)?.cast(DType::F32)?.mean(-1)?, predictions, weights)
    }

    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        mean(sums, samples)
    }
}

macro_rules! accuracies {
    ($($labels:ident, $range:ident, $targets:literal: $plain:ident $name:literal, $top:ident $top_name:literal;)*) => {$(
        #[doc = concat!("The share of samples whose greatest output is their class, for ", $targets, ".")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $plain;

        configured! { $plain as concat!("keras.metrics.", stringify!($plain)), from Self; }

        impl Metric for $plain {
            metric_methods!($name, Max, $range);

            fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
                mean_sums(&predictions.argmax(-1)?.equal($labels($name, predictions, targets)?)?, predictions, weights)
            }

            fn score(&self, sums: &[f64], samples: usize) -> f64 {
                mean(sums, samples)
            }
        }

        #[doc = concat!("The share of samples whose class is among their `k` greatest outputs, for ", $targets, ".")]
        #[derive(Clone, Debug)]
        pub struct $top {
            k: usize,
        }

        impl $top {
            /// With this `k`. The default is 5.
            pub fn new(k: usize) -> Self {
                Self { k }
            }
        }

        impl Default for $top {
            fn default() -> Self {
                Self::new(5)
            }
        }

        configured! {
            $top as concat!("keras.metrics.", stringify!($top)), from Self::default();
            optional { k }
        }

        impl Metric for $top {
            metric_methods!($top_name, Max, $range);

            fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
                mean_sums(&in_top(self.k, predictions, &$labels($top_name, predictions, targets)?)?, predictions, weights)
            }

            fn score(&self, sums: &[f64], samples: usize) -> f64 {
                mean(sums, samples)
            }
        }
    )*};
}

accuracies! {
    of_one_hot, shares, "one-hot targets":
        CategoricalAccuracy "categorical_accuracy", TopKCategoricalAccuracy "top_k_categorical_accuracy";
    of_numbers, classes, "class numbers":
        SparseCategoricalAccuracy "sparse_categorical_accuracy",
        SparseTopKCategoricalAccuracy "sparse_top_k_categorical_accuracy";
}

fn of_one_hot(name: &str, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    if targets.shape() == predictions.shape() { targets.argmax(-1) } else { Err(misfit(name, predictions, targets)) }
}

fn of_numbers(name: &str, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let rows = &predictions.shape()[..predictions.rank().saturating_sub(1)];
    match targets.shape().strip_prefix(rows) {
        Some([] | [1]) => targets.reshape(rows),
        _ => Err(misfit(name, predictions, targets)),
    }
}

/// Whether fewer than `k` outputs beat the label's. A label that names no class, or a NaN, is wrong.
fn in_top(k: usize, predictions: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let is_label = Tensor::arange(predictions.dim(-1)?)?.equal(labels.expand_dims(-1)?)?;
    let own = is_label.select(predictions, 0.0)?.sum(Keep(-1))?;
    let rank = predictions.greater(own)?.cast(DType::F32)?.sum(-1)?;
    rank.less(k as f32)? & (is_label & !predictions.is_nan()?)?.any(-1)
}
