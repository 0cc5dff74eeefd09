//! Special functions: the relatives of the error function, the gamma function's, and a Bessel function.
//!
//! `tests/tensor/fit_polynomials.py` makes the tables of coefficients.

use std::f32::consts::{PI, TAU};

use super::composed::{negated_where, polynomial};
use super::operand::Operand;
use super::trigonometry::times_last;
use crate::{Result, Tensor};

/// `erfc(x) exp(x²) / t` in powers of `t - 0.4`, where `t = 2 / (x + 2)`, for `x` from 1 to 11.
const ERFC_TAIL: [f32; 9] =
    [0.44750288, 0.58037597, 0.5060601, 0.20248222, -0.107879184, -0.1467669, 0.04041188, 0.097105324, -0.03941492];
/// `erfinv(x) / x` in powers of `sqrt(4 - log(1 - x²)) - 3.25`, for every `f32` between -1 and 1.
const ERFINV_RATIO: [f32; 16] = [
    2.3967156,
    1.2512629,
    -0.069311775,
    -0.0055174027,
    0.03277235,
    -0.028892696,
    0.011342484,
    0.0032252662,
    -0.007791071,
    0.003921668,
    0.0014172244,
    -0.0021246492,
    9.913706e-05,
    0.00048103597,
    -5.1888335e-05,
    -4.4033783e-05,
];
/// `lgamma(x) / ((x - 1) (x - 2))` in powers of `x - 2`, for `x` from 1 to 3.
const LGAMMA_RATIO: [f32; 14] = [
    0.42278433,
    -0.1003173,
    0.03296495,
    -0.012384168,
    0.0049994495,
    -0.002108514,
    0.00091063994,
    -0.0004034612,
    0.00019553961,
    -8.925202e-05,
    2.0481892e-05,
    -9.279908e-06,
    1.9230825e-05,
    -9.059814e-06,
];

/// From here on, [`stirling_remainder`] is as exact as an `f32`.
const STIRLING_FROM: f32 = 3.0;

impl Tensor {
    /// `1 - erf(x)`, accurate where that is tiny.
    #[track_caller]
    pub fn erfc(&self) -> Result<Self> {
        self.in_f32(|x| {
            let far = x.clip(1.0, 11.0)?;
            let t = (2.0 / (&far + 2.0)?)?;
            let tail = (polynomial(&(&t - 0.4)?, &ERFC_TAIL)? * t * (-far.square()?)?.exp()?)?;
            x.greater(1.0)?.select(tail, 1.0 - x.erf()?)
        })
    }

    /// The inverse of the error function. It is infinite at -1 and 1, and NaN beyond them.
    #[track_caller]
    pub fn erfinv(&self) -> Result<Self> {
        self.in_f32(|x| {
            let is_end = x.abs()?.equal(1.0)?;
            let inner = is_end.select(0.0, x)?;
            let t = ((4.0 - (inner.log1p()? + (-&inner)?.log1p())?)?.sqrt()? - 3.25)?;
            x * is_end.select(f32::INFINITY, polynomial(&t, &ERFINV_RATIO))
        })
    }

    /// The logarithm of the absolute value of the gamma function. It is infinite at 0 and at negative whole numbers.
    #[doc(alias = "gammaln")]
    #[track_caller]
    pub fn lgamma(&self) -> Result<Self> {
        self.in_f32(|x| {
            let is_negative = x.less(0.0)?;
            let mirrored = lgamma_of_positive(&negated_where(&is_negative, x)?)?;
            // Γ(x) Γ(-x) = -π / (x sin πx). The whole turns go first, since their product with π would round.
            let negative = is_negative.select(x, -0.5)?;
            let nearest = negative.round()?;
            let sine = ((&negative - &nearest)? * PI)?.sin()?.abs()?;
            let reflected = (PI.ln() - (-&negative)?.log()? - sine.log()? - &mirrored)?;
            is_negative.select(negative.equal(&nearest)?.select(f32::INFINITY, reflected), mirrored)
        })
    }

    /// The regularized lower incomplete gamma function `P(self, x)`: the probability that a gamma draw of shape `self`
    /// is below `x`. It is NaN if either is negative.
    #[track_caller]
    pub fn gammainc(&self, x: impl Operand) -> Result<Self> {
        self.both_in_f32("gammainc", x, |a, x| {
            let is_usual = |value: &Self| value.greater(0.0)? & value.is_finite();
            let usual = (is_usual(a)? & is_usual(x))?;
            // With a zero or an infinity it is 0 or 1, unless the two arguments pull against each other.
            let limit = x.greater(a)?.cast(a.dtype)?;
            let has_limit = (a.greater_equal(0.0)? & x.greater_equal(0.0) & a.not_equal(x)?)?;
            usual.select(
                incomplete_gamma(&usual.select(a, 1.0)?, &usual.select(x, 1.0)?),
                has_limit.select(limit, f32::NAN),
            )
        })
    }

    /// The modified Bessel function of the first kind and order 0.
    #[track_caller]
    pub fn i0(&self) -> Result<Self> {
        self.in_f32(|x| {
            let size = x.abs()?;
            let is_far = size.greater(10.0)?;
            let series = running_products::<18>(|k| 1.0 / (k * k));
            let near = polynomial(&(is_far.select(0.0, x)?.square()? * 0.25)?, &series)?;
            // It has overflowed by 100, and an infinite argument would give inf × 0.
            let far = size.clip(10.0, 100.0)?;
            let asymptotic = running_products::<10>(|k| (2.0 * k - 1.0).powi(2) / (8.0 * k));
            let root = (&far * 0.5)?.exp()?;
            let factor = (polynomial(&(1.0 / &far)?, &asymptotic)? * (far * TAU)?.rsqrt())?;
            is_far.select(times_last(&(factor * &root)?, &root), near)
        })
    }
}

/// The coefficients of a series that starts at 1, from the ratio of each to the one before.
fn running_products<const N: usize>(ratio: fn(f64) -> f64) -> [f32; N] {
    std::array::from_fn(|last| (1..=last).map(|k| ratio(k as f64)).product::<f64>() as f32)
}

/// What `lgamma(x)` has beyond `(x - 1/2) log x - x + log(2π) / 2`.
#[track_caller]
pub(crate) fn stirling_remainder(x: &Tensor) -> Result<Tensor> {
    let inverse = (1.0 / x)?;
    polynomial(&inverse.square()?, &[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0])? * inverse
}

fn lgamma_of_positive(x: &Tensor) -> Result<Tensor> {
    let is_large = x.greater(STIRLING_FROM)?;
    let large = is_large.select(x, STIRLING_FROM)?;
    let leading = (((&large - 0.5)? * (large.log()? - 1.0))? + (TAU.ln() - 1.0) / 2.0)?;
    is_large.select(leading + stirling_remainder(&large), lgamma_of_small(&is_large.select(STIRLING_FROM, x)?))
}

/// From 0 to [`STIRLING_FROM`]. The zeros at 1 and 2 are factors, so it is accurate near them.
fn lgamma_of_small(x: &Tensor) -> Result<Tensor> {
    // Below 1, Γ(x) = Γ(x + 1) / x.
    let shifts = x.less(1.0)?;
    let (past_one, past_two) = (shifts.select(x, x - 1.0)?, shifts.select(x - 1.0, x - 2.0)?);
    polynomial(&past_two, &LGAMMA_RATIO)? * past_one * past_two - shifts.select(x, 1.0)?.log()?
}

/// `exp(x) - 1 - x`, accurate near 0.
fn exp_excess(x: &Tensor) -> Result<Tensor> {
    let is_small = x.abs()?.less(0.5)?;
    let small = is_small.select(x, 0.0)?;
    let series = (polynomial(&small, &running_products::<8>(|k| 1.0 / (k + 2.0)))? * (small.square()? * 0.5))?;
    is_small.select(series, x.expm1()? - x)
}

/// `P(a, x)` for positive, finite arguments, at a cost that does not depend on them.
///
/// With `t = x exp(u)`, the integral on either side of `x` is `xᵃ exp(-x) / Γ(a)` times that of
/// `exp((a - x) u - x (exp(u) - 1 - u))`. The side that falls away from `u = 0` is integrated by the
/// double-exponential rule.
fn incomplete_gamma(a: &Tensor, x: &Tensor) -> Result<Tensor> {
    const NODES: usize = 48;
    const SPACING: f32 = 0.15;
    let gap = (a - x)?;
    let is_upper = gap.less(-1.0)?;
    // The reciprocal of the distance over which the integrand falls, signed by the side.
    let steepness = is_upper.select(x.sqrt()? - &gap, (-gap.relu()?)? - a.minimum(a.sqrt()))?.stop_gradient();

    let nodes = ((Tensor::positions(&a.device, &[NODES]) * SPACING)? - 3.2)?;
    let squeeze = (-&nodes)?.exp()?;
    let distances = (&nodes - &squeeze)?.exp()?;
    let weights = (((squeeze + 1.0)? * SPACING)? * &distances)?;
    let u = (distances / steepness.expand_dims(-1))?;
    // Far down, the two terms of the exponent would cancel, so there it is written with their difference.
    let [gaps, shapes, points] = [&gap, a, x].map(|value| value.expand_dims(-1));
    let (gaps, shapes, points) = (gaps?, shapes?, points?);
    let exponent =
        u.less(-1.0)?.select(shapes * &u - (&points * u.expm1())?, gaps * &u - (&points * exp_excess(&u))?)?;
    let integral = ((exponent.exp()? * weights)?.sum(-1)? / steepness.abs())?;

    let side = (log_gamma_density(a, x)?.exp()? * integral)?;
    is_upper.select(1.0 - &side, &side)?.clip(0.0, 1.0)
}

/// `log(xᵃ exp(-x) / Γ(a))`. For a large `a` its terms cancel, so Stirling's formula cancels them beforehand.
fn log_gamma_density(a: &Tensor, x: &Tensor) -> Result<Tensor> {
    let is_large = a.greater(STIRLING_FROM)?;
    let (large, small) = (is_large.select(a, STIRLING_FROM)?, is_large.select(STIRLING_FROM, a)?);
    let direct = (&small * x.log() - x - lgamma_of_small(&small)?)?;
    let excess = ((x - &large)? / &large)?;
    let is_near = excess.greater(-0.5)?;
    let log_ratio = is_near.select(is_near.select(&excess, 0.0)?.log1p(), x.log()? - large.log())?;
    let scale = (((&large / TAU)?.log()? * 0.5)? - stirling_remainder(&large))?;
    is_large.select(scale - &large * exp_excess(&log_ratio), direct)
}
