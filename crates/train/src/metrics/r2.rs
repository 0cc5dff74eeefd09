//! The coefficient of determination.
//!
//! The variance of targets such as 1,000,000 ± 1 is lost in the sum of their squares. So the sums are taken about an
//! origin near the mean too, and are moved to a common origin when they are merged.
//!
//! First come five plain sums for each output: of the squared errors, the squared targets, the weights, the targets,
//! and the samples that have any weight. Then come four rows: each output's origin, the sum of its targets about
//! that, the sum of their squares, and a mark. The mark is 1 unless the sums were simply added or came from a
//! checkpoint without these rows, and then the plain sums serve.

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Result, Tensor};

use super::{added, column_sums, misfit, paired, ratio, without_padding};
use crate::Metric;

const PLAIN: usize = 5;
const CENTRED: usize = 4;

/// The share of the targets' variance that the predictions explain, averaged over the outputs.
#[derive(Clone, Debug)]
pub struct R2Score {
    class_aggregation: Aggregation,
    num_regressors: usize,
}

string_enum!(Aggregation { Uniform: "uniform_average", ByVariance: "variance_weighted_average" });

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
    metric_methods!("r2_score", Max);

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, values) = paired(self.name(), predictions, targets)?;
        if outputs.rank() != 2 {
            return Err(misfit("r2_score, which takes [samples, outputs]", predictions, targets));
        }
        let weights = without_padding(predictions, weights)?;
        let counted = weights.as_ref().map(|weights| weights.not_equal(0.0)?.cast(DType::F32)).transpose()?;
        let counted = column_sums([values.ones_like()], counted.as_ref())?;
        let parts = [(outputs - &values)?.square()?, values.square()?, values.ones_like(), values.clone()];
        let plain = Tensor::concat([column_sums(parts, weights.as_ref())?, counted], 1)?;

        let origin = share(&plain.index(1, 3)?, &plain.index(1, 2)?)?;
        let offsets = (values - &origin)?;
        let moments = column_sums([offsets.clone(), offsets.square()?], weights.as_ref())?.transpose()?;
        let mark = origin.ones_like();
        Tensor::concat([plain.flatten()?, origin, moments.flatten()?, mark], 0)
    }

    fn merge(&self, earlier: &Tensor, more: &Tensor) -> Result<Tensor> {
        let (a, b) = (Part::of(earlier)?, Part::of(more)?);
        let origin = (&a.origin + (&b.origin - &a.origin)? * share(&b.count, &(&a.count + &b.count)?))?;
        let ([sum, squares], [more_sum, more_squares]) = (a.about(&origin)?, b.about(&origin)?);
        let mark = (a.is_centred & b.is_centred)?.cast(DType::F32)?;
        Tensor::concat([(a.plain + b.plain)?, origin, (sum + more_sum)?, (squares + more_squares)?, mark], 0)
    }

    fn merge_on_host(&self, earlier: &[f64], more: &[f64]) -> Vec<f64> {
        let (mut merged, outputs) = (added(earlier, more), earlier.len() / (PLAIN + CENTRED));
        for output in 0..outputs {
            let [a, b] = [earlier, more].map(|sums| column(sums, output));
            let (([_, _, count, ..], [origin, sum, squares, mark]), ([_, _, more_count, ..], more)) = (a, b);
            // In `f64`, the origin of any of the samples is near enough.
            let centred = match more {
                _ if count == 0.0 => more,
                _ if more_count == 0.0 => a.1,
                [more_origin, more_sum, more_squares, more_mark] => {
                    let shift = more_origin - origin;
                    let squares = squares + more_squares + shift * (2.0 * more_sum + more_count * shift);
                    [origin, sum + more_sum + more_count * shift, squares, f64::from(mark == 1.0 && more_mark == 1.0)]
                }
            };
            (0..CENTRED).for_each(|row| merged[(PLAIN + row) * outputs + output] = centred[row]);
        }
        merged
    }

    fn score(&self, sums: &[f64], _: usize) -> f64 {
        let (mut total, mut weights, mut samples, regressors) = (0.0, 0.0, 0.0, self.num_regressors as f64);
        for output in 0..sums.len() / (PLAIN + CENTRED) {
            let ([error, squares, count, sum, counted], centred) = column(sums, output);
            let spread = match centred {
                [_, offsets, squared_offsets, 1.0] => squared_offsets - offsets * offsets / count,
                _ => squares - sum * sum / count,
            };
            let weight = if self.class_aggregation == Aggregation::Uniform { 1.0 } else { spread };
            total += weight * if error == 0.0 { 1.0 } else { ratio(spread - error, spread) };
            (weights, samples) = (weights + weight, counted);
        }
        let adjustment = if regressors < samples - 1.0 { (samples - 1.0) / (samples - regressors - 1.0) } else { 1.0 };
        1.0 - (1.0 - total / weights) * adjustment
    }
}

/// One output's sums.
fn column(sums: &[f64], output: usize) -> ([f64; PLAIN], [f64; CENTRED]) {
    let outputs = sums.len() / (PLAIN + CENTRED);
    (
        std::array::from_fn(|at| sums[PLAIN * output + at]),
        std::array::from_fn(|at| sums[(PLAIN + at) * outputs + output]),
    )
}

fn share(part: &Tensor, whole: &Tensor) -> Result<Tensor> {
    whole.equal(0.0)?.select(0.0, part / whole)
}

/// The sums of some samples. All but the first have a number for each output.
struct Part {
    plain: Tensor,
    count: Tensor,
    origin: Tensor,
    sum: Tensor,
    squares: Tensor,
    is_centred: Tensor,
}

impl Part {
    fn of(sums: &Tensor) -> Result<Self> {
        let outputs = sums.size() / (PLAIN + CENTRED);
        let plain = sums.slice(0, ..PLAIN * outputs)?;
        let count = plain.reshape([outputs, PLAIN])?.index(1, 2)?;
        let row = |at: usize| sums.slice(0, (PLAIN + at) * outputs..(PLAIN + at + 1) * outputs);
        let is_centred = (row(3)?.equal(1.0)? | count.equal(0.0))?;
        Ok(Self { plain, count, origin: row(0)?, sum: row(1)?, squares: row(2)?, is_centred })
    }

    /// The sum of the targets and that of their squares, about another origin.
    fn about(&self, origin: &Tensor) -> Result<[Tensor; 2]> {
        let shift = (&self.origin - origin)?;
        let sum = (&self.sum + &self.count * &shift)?;
        let squares = (&self.squares + (&self.sum + &sum)? * shift)?;
        Ok([sum, squares])
    }
}
