//! Inverse trigonometric functions, and hyperbolic functions with their inverses.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use super::composed::{negated_where, odd, polynomial};
use super::operand::Operand;
use crate::{Result, Tensor};

/// Beyond this, `x² ± 1` rounds to `x²`.
const LARGE: f32 = 4096.0;

impl Tensor {
    /// The inverse sine, in `-π/2..=π/2`. It is NaN outside `-1..=1`.
    #[doc(alias = "arcsin")]
    #[track_caller]
    pub fn asin(&self) -> Result<Self> {
        self.in_f32(|x| odd(x, |x| first_quadrant(x, &((1.0 - x)?.sqrt()? * (x + 1.0)?.sqrt())?)))
    }

    /// The inverse cosine, in `0..=π`. It is NaN outside `-1..=1`.
    #[doc(alias = "arccos")]
    #[track_caller]
    pub fn acos(&self) -> Result<Self> {
        self.in_f32(|x| first_quadrant(&(1.0 - x)?.sqrt()?, &(x + 1.0)?.sqrt()?)? * 2.0)
    }

    /// The inverse tangent, in `-π/2..=π/2`.
    #[doc(alias = "arctan")]
    #[track_caller]
    pub fn atan(&self) -> Result<Self> {
        self.in_f32(|x| odd(x, |x| first_quadrant(x, &x.ones_like())))
    }

    /// The angle of the point (`x`, `self`), in `-π..=π`. Signed zeros and infinities count as in NumPy.
    /// The gradient at the origin is 0.
    #[doc(alias = "arctan2")]
    #[track_caller]
    pub fn atan2(&self, x: impl Operand) -> Result<Self> {
        self.both_in_f32("atan2", x, |y, x| {
            let (is_below, is_left) = (y.signbit()?, x.signbit()?);
            let angle = first_quadrant(&negated_where(&is_below, y)?, &negated_where(&is_left, x)?)?;
            negated_where(&is_below, &is_left.select(PI - &angle, &angle)?)
        })
    }

    /// The hyperbolic sine.
    #[track_caller]
    pub fn sinh(&self) -> Result<Self> {
        self.in_f32(|x| {
            let is_small = x.abs()?.less(1.0)?;
            let small = is_small.select(x, 0.0)?;
            is_small.select((small.expm1()? - (-small)?.expm1())? * 0.5, half_exp(x)? - half_exp(&(-x)?))
        })
    }

    /// The hyperbolic cosine.
    #[track_caller]
    pub fn cosh(&self) -> Result<Self> {
        self.in_f32(|x| {
            // Near 0 the gradients of the two exponentials would cancel.
            let is_small = x.abs()?.less(1.0)?;
            let growth = is_small.select(x, 0.0)?.expm1()?;
            let near = (((growth.square()? * 0.5)? / (growth + 1.0))? + 1.0)?;
            is_small.select(near, half_exp(x)? + half_exp(&(-x)?))
        })
    }

    /// The inverse hyperbolic sine.
    #[doc(alias = "arcsinh")]
    #[track_caller]
    pub fn asinh(&self) -> Result<Self> {
        self.in_f32(|x| {
            odd(x, |x| {
                log_of_double_if_large(x, |x| {
                    let square = x.square()?;
                    (x + &square / ((&square + 1.0)?.sqrt()? + 1.0))?.log1p()
                })
            })
        })
    }

    /// The inverse hyperbolic cosine. It is NaN below 1.
    #[doc(alias = "arccosh")]
    #[track_caller]
    pub fn acosh(&self) -> Result<Self> {
        self.in_f32(|x| {
            log_of_double_if_large(x, |x| {
                let excess = (x - 1.0)?;
                (excess.sqrt()? * (x + 1.0)?.sqrt() + excess)?.log1p()
            })
        })
    }

    /// The inverse hyperbolic tangent. It is infinite at -1 and 1, and NaN beyond them.
    #[doc(alias = "arctanh")]
    #[track_caller]
    pub fn atanh(&self) -> Result<Self> {
        self.in_f32(|x| (x.log1p()? - (-x)?.log1p())? * 0.5)
    }
}

/// The angle of a point whose coordinates are not negative.
fn first_quadrant(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    let is_steep = y.greater(x)?;
    let (short, long) = (is_steep.select(x, y)?, is_steep.select(y, x)?);
    // 0 / 0 counts as 0, and inf / inf as 1.
    let is_undefined = (short.equal(&long)? & (long.equal(0.0)? | long.equal(f32::INFINITY)))?;
    let slope = (is_undefined.select(long.sign(), &short)? / is_undefined.select(1.0, &long))?;
    // Turning by π/4 brings every slope within tan(π/8), where ten terms of the series suffice for the gradients too.
    let turns = slope.greater(SQRT_2 - 1.0)?;
    let slope = turns.select((&slope - 1.0)? / (&slope + 1.0), &slope)?;
    let series: [f32; 10] = std::array::from_fn(|k| (-1f32).powi(k as i32) / (2 * k + 1) as f32);
    let angle = (polynomial(&slope.square()?, &series)? * slope)?;
    let angle = turns.select(&angle + FRAC_PI_4, &angle)?;
    is_steep.select(FRAC_PI_2 - &angle, &angle)
}

/// `exp(x) / 2`, which is finite a little beyond where `exp(x)` is.
fn half_exp(x: &Tensor) -> Result<Tensor> {
    let root = (x * 0.5)?.exp()?;
    times_last(&(&root * 0.5)?, &root)
}

/// `product * factor`, where `product` is not negative. A GPU's compiler may reorder a chain of multiplications so that
/// a part of it overflows, but it cannot move one across the minimum.
pub(super) fn times_last(product: &Tensor, factor: &Tensor) -> Result<Tensor> {
    product.minimum(f32::MAX)? * factor
}

/// `log(2x)` where `x` is so large that its square might overflow, and `otherwise(x)` elsewhere.
fn log_of_double_if_large(x: &Tensor, otherwise: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let is_large = x.greater(LARGE)?;
    is_large.select(is_large.select(x, LARGE)?.log()? + LN_2, otherwise(&is_large.select(LARGE, x)?))
}
