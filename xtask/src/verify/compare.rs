//! The tolerances, and the comparison of one result with the reference's.

use tinsmith_graph::Encoding;
use tinsmith_tensor::DType;

use super::input::Sample;

/// An `f32` rounds by 6e-8. A sum of 4,000 terms gathers about a hundred times that, and so does a GPU's `exp(80)`,
/// whose argument is rounded before it is used. One term missing from a sum of a million is still ten times more.
const F32_LIMIT: f64 = 2e-5;
/// A half rounds by 5e-4. The reference never rounds between operations, and unfused kernels do it after each.
const HALF_LIMIT: f64 = 4e-3;

/// The limit for a float type. A narrow one's is in proportion to its rounding.
pub fn limit_of(dtype: DType) -> f64 {
    if dtype.is_narrow_float() { HALF_LIMIT * 1024.0 * dtype.epsilon() } else { F32_LIMIT }
}

/// What each element's error is divided by. No average is taken, so one wrong element is enough to fail.
#[derive(Clone, Copy)]
pub enum Measure {
    /// Any error fails, as it always does for integers and bools.
    Exact,
    /// The element's own size, however small.
    Relative,
    /// The element's size plus the tensor's median size, since terms that cancel leave their rounding errors behind.
    /// Where a whole result may cancel, the number is the size of its terms.
    Typical(f64),
}

/// The worst error, or what is wrong. `coarsest` is the case's least precise float, whose rounding spreads.
pub fn compare(got: &Sample, want: &Sample, measure: Measure, coarsest: DType) -> Result<f64, String> {
    if (&got.shape, got.dtype) != (&want.shape, want.dtype) {
        return Err(format!("{}{:?} should be {}{:?}", got.dtype, got.shape, want.dtype, want.shape));
    }
    let measure = if want.dtype.is_float() { measure } else { Measure::Exact };
    let limit = limit_of(coarsest).max(limit_of(want.dtype));
    // Below this, halves have no more digits and `f32`s may be flushed to zero.
    let tiny = if want.dtype.encoding() == Encoding::Half { 2f64.powi(-24) } else { f32::MIN_POSITIVE.into() };
    let (limit, floor) = match measure {
        Measure::Exact => (0.0, 0.0),
        Measure::Relative => (limit, tiny / limit),
        Measure::Typical(least) => (limit, median_size(want).max(least).max(tiny / limit)),
    };
    let (mut worst, mut wrong, mut example) = (0.0, 0, None);
    for (index, (got, want)) in got.numbers().zip(want.numbers()).enumerate() {
        let error = if got == want || (got.is_nan() && want.is_nan()) {
            0.0
        } else if got.is_finite() && want.is_finite() {
            (got - want).abs() / (want.abs() + floor)
        } else {
            f64::INFINITY
        };
        wrong += usize::from(error > limit);
        if error > worst {
            (worst, example) = (error, Some((index, got, want)));
        }
    }
    match example {
        Some((index, got, expected)) if wrong > 0 => Err(format!(
            "{wrong} wrong in {:?}; element {index} is {got:e} and should be {expected:e} (error {worst:.1e}, limit {limit:e})",
            want.shape
        )),
        _ => Ok(worst),
    }
}

/// Of the elements that are neither zero nor special. Unlike a mean, it is not swayed by a few huge ones.
fn median_size(sample: &Sample) -> f64 {
    let mut sizes: Vec<_> = sample.numbers().filter(|x| x.is_normal()).map(f64::abs).take(1 << 16).collect();
    let middle = sizes.len().saturating_sub(1) / 2;
    if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

#[cfg(test)]
mod tests {
    use tinsmith_graph::backend::HostData;

    use super::super::input::{integers, normal};
    use super::*;

    fn accepts(got: f32, want: f32, measure: Measure) -> bool {
        let with = |value| {
            let mut sample = normal([100_000]).sample(0);
            let HostData::F32(values) = &mut sample.elements else { unreachable!() };
            values[77_777] = value;
            sample
        };
        compare(&with(got), &with(want), measure, DType::F32).is_ok()
    }

    #[test]
    fn one_wrong_element_fails() {
        assert!(accepts(1.000_001, 1.0, Measure::Typical(0.0)));
        assert!(!accepts(1.000_1, 1.0, Measure::Typical(0.0)));
        assert!(!accepts(1.000_001, 1.0, Measure::Exact));
        assert!(!accepts(0.0, 1e-30, Measure::Relative));
        let [a, b] = [0, 1].map(|extra| integers([1], 1_000_000_000 + extra..1_000_000_001 + extra).sample(0));
        assert!(compare(&a, &b, Measure::Typical(0.0), DType::F32).is_err());
    }

    #[test]
    fn special_values_match_only_themselves() {
        let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 0.0];
        for (i, got) in values.into_iter().enumerate() {
            for (j, want) in values.into_iter().enumerate() {
                assert_eq!(accepts(got, want, Measure::Typical(0.0)), i == j, "{got} for {want}");
            }
        }
    }
}
