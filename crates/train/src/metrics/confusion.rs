//! Scores that follow from the right and wrong answers at one threshold.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use super::{paired, ratio, shares, weighted, without_padding};
use crate::Metric;

/// Which outputs count, and which of them are positive.
#[derive(Clone, Debug, Default)]
struct Choice {
    /// Keras takes a list too, and then gives a list of scores.
    thresholds: Option<f32>,
    top_k: Option<usize>,
    class_id: Option<usize>,
}

impl Choice {
    /// The true and false positives, and then the false and true negatives.
    fn counts(&self, name: &str, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        if let Some(threshold) = self.thresholds.filter(|threshold| !(0.0..=1.0).contains(threshold)) {
            return Err(Error::new(ErrorKind::Argument, name, format!("the threshold {threshold} is not in [0, 1]")));
        }
        let (outputs, targets) = paired(name, predictions, targets)?;
        let weights = without_padding(predictions, weights)?;
        let mut said = outputs.greater(self.thresholds.unwrap_or(0.5))?;
        if let Some(k) = self.top_k {
            let in_top = outputs.top_k(k)?.1.one_hot(outputs.dim(-1)?)?.sum(-2)?.greater(0.0)?;
            said = if self.thresholds.is_some() { (said & in_top)? } else { in_top };
        }
        let mut is = targets.not_equal(0.0)?;
        if let Some(class) = self.class_id {
            (said, is) = (said.index(-1, class)?, is.index(-1, class)?);
        }
        let (denied, is_not) = ((!&said)?, (!&is)?);
        let cells = [&said & &is, &said & &is_not, &denied & &is, &denied & &is_not];
        let counts = cells.into_iter().map(|cell| weighted(cell?.cast(DType::F32)?, weights.as_ref())?.sum(..));
        Tensor::stack(counts.collect::<Result<Vec<_>>>()?, 0)
    }
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $type:ident $name:literal $mode:ident {$($option:ident),*}: |$counts:pat_param| $score:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $type(Choice);

        impl $type {
            /// Outputs above this are positive. By default, 0.5; for logits, use 0.
            #[must_use]
            pub fn threshold(self, threshold: f32) -> Self {
                Self(Choice { thresholds: Some(threshold), ..self.0 })
            }

            $(metrics!(@builder $option);)*
        }

        configured! {
            $type as concat!("keras.metrics.", stringify!($type)), from Self::default();
            optional { thresholds: 0 .thresholds $(, $option: 0 .$option)* }
        }

        impl Metric for $type {
            metric_methods!($name, $mode, shares);

            fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
                self.0.counts($name, predictions, targets, weights)
            }

            fn score(&self, sums: &[f64], _: usize) -> f64 {
                <[f64; 4]>::try_from(sums).map_or(f64::NAN, |$counts| $score)
            }
        }
    )*};
    (@builder top_k) => {
        /// Only a sample's `k` greatest outputs can be positive. Without a threshold, they all are.
        #[must_use]
        pub fn top_k(self, k: usize) -> Self {
            Self(Choice { top_k: Some(k), ..self.0 })
        }
    };
    (@builder class_id) => {
        /// Counts this output alone.
        #[must_use]
        pub fn class_id(self, class: usize) -> Self {
            Self(Choice { class_id: Some(class), ..self.0 })
        }
    };
}

metrics! {
    /// The share of positive outputs whose target is not 0.
    Precision "precision" Max {top_k, class_id}: |[hits, alarms, ..]| ratio(hits, hits + alarms);
    /// The share of targets other than 0 whose output is positive.
    Recall "recall" Max {top_k, class_id}: |[hits, _, misses, _]| ratio(hits, hits + misses);
    /// The number of positive outputs whose target is not 0.
    TruePositives "true_positives" Max {}: |[count, ..]| count;
    /// The number of positive outputs whose target is 0.
    FalsePositives "false_positives" Min {}: |[_, count, ..]| count;
    /// The number of negative outputs whose target is not 0.
    FalseNegatives "false_negatives" Min {}: |[.., count, _]| count;
    /// The number of negative outputs whose target is 0.
    TrueNegatives "true_negatives" Max {}: |[.., count]| count;
}
