//! The area under a curve, from a histogram of the outputs.

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use super::{paired, ratio, shares, weighted, without_padding};
use crate::Metric;

/// The most thresholds, times the labels if each has its own curve. An `f32` can number twice as many bins.
const MOST_THRESHOLDS: usize = 1 << 22;

/// The area under the ROC curve or the precision-recall curve, at Keras's evenly spaced thresholds.
#[derive(Clone, Debug)]
pub struct AUC {
    num_thresholds: usize,
    curve: Curve,
    summation_method: Summation,
    multi_label: bool,
    from_logits: bool,
}

string_enum!(Curve { Roc: "ROC", PrecisionRecall: "PR" });
string_enum!(Summation { Interpolation: "interpolation", Minoring: "minoring", Majoring: "majoring" });

impl Default for AUC {
    /// For the ROC curve.
    fn default() -> Self {
        let (curve, summation_method) = (Curve::Roc, Summation::Interpolation);
        Self { num_thresholds: 200, curve, summation_method, multi_label: false, from_logits: false }
    }
}

impl AUC {
    /// For outputs that are logits. The default is for probabilities.
    pub fn from_logits() -> Self {
        Self { from_logits: true, ..Self::default() }
    }

    /// Takes the precision-recall curve, which says more than the ROC curve when positives are rare.
    #[must_use]
    pub fn precision_recall(self) -> Self {
        Self { curve: Curve::PrecisionRecall, ..self }
    }

    /// The number of points on the curve. By default, 200.
    #[must_use]
    pub fn num_thresholds(self, num_thresholds: usize) -> Self {
        Self { num_thresholds, ..self }
    }

    /// Whether to take the mean of each output's own area. By default, all outputs share one curve.
    #[must_use]
    pub fn multi_label(self, multi_label: bool) -> Self {
        Self { multi_label, ..self }
    }

    /// From each bin's negatives and positives.
    fn area(&self, bins: &[[f64; 2]]) -> f64 {
        let [negatives, positives] = bins.iter().fold([0.0; 2], |[a, b], bin| [a + bin[0], b + bin[1]]);
        let point = |alarms: f64, hits: f64| match self.curve {
            Curve::Roc => (ratio(alarms, negatives), ratio(hits, positives)),
            Curve::PrecisionRecall => (ratio(hits, positives), ratio(hits, hits + alarms)),
        };
        let (mut area, mut alarms, mut hits) = (0.0, 0.0, 0.0);
        for [more_alarms, more_hits] in bins.iter().rev() {
            let ((x0, y0), (x1, y1)) = (point(alarms, hits), point(alarms + more_alarms, hits + more_hits));
            area += match (self.summation_method, self.curve) {
                (Summation::Minoring, _) => (x1 - x0) * y0.min(y1),
                (Summation::Majoring, _) => (x1 - x0) * y0.max(y1),
                (_, Curve::Roc) => (x1 - x0) * (y0 + y1) / 2.0,
                // Precision is not linear between two points, but the counts are (Davis and Goadrich, 2006).
                (_, Curve::PrecisionRecall) => {
                    let (said, more) = (alarms + hits, more_alarms + more_hits);
                    let slope = ratio(*more_hits, more);
                    ratio(slope * (more_hits + (hits - slope * said) * ratio(more, said).ln_1p()), positives)
                }
            };
            (alarms, hits) = (alarms + more_alarms, hits + more_hits);
        }
        area
    }
}

configured! {
    AUC as "keras.metrics.AUC", from Self::default();
    optional { num_thresholds, curve, summation_method, multi_label, from_logits }
    only { thresholds: null, label_weights: null }
    harmless { num_labels }
}

impl Metric for AUC {
    metric_methods!("auc", Max, shares);

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, targets) = paired("auc", predictions, targets)?;
        let weights = without_padding(predictions, weights)?;
        let curves = if self.multi_label { outputs.dim(-1)?.max(1) } else { 1 };
        let (count, most) = (self.num_thresholds, MOST_THRESHOLDS / curves);
        if !(2..=most).contains(&count) {
            let reason = format!("num_thresholds must be from 2 to {most}, not {count}");
            return Err(Error::new(ErrorKind::Argument, "auc", reason));
        }
        let chances = if self.from_logits { outputs.sigmoid()? } else { outputs };
        let bins = count - 1;
        let bin = ((chances * bins as f32)?.ceil()? - 1.0)?;
        // A NaN goes to the first bin.
        let mut bin = bin.greater(0.0)?.select(bin.minimum((bins - 1) as f32)?, 0.0)?;
        if curves > 1 {
            bin = (bin + Tensor::arange(curves)? * bins as f32)?;
        }
        let places = ((bin * 2.0)? + targets.not_equal(0.0)?)?.cast(DType::I32)?.flatten()?;
        Tensor::zeros([curves * bins * 2])?.scatter_add(
            &places,
            &weighted(Tensor::ones(targets.shape())?, weights.as_ref())?.flatten()?,
            0,
        )
    }

    fn score(&self, sums: &[f64], _: usize) -> f64 {
        let curves = sums.as_chunks().0.chunks(self.num_thresholds.max(2) - 1);
        let count = curves.len() as f64;
        curves.map(|bins| self.area(bins)).sum::<f64>() / count
    }
}
