//! Functions whose plain formulas overflow or cancel where NumPy's do not.

use tinsmith_tensor::{Result, Tensor};

/// `exp(x) / 2`, which is finite a little beyond where `exp(x)` is.
pub(super) fn half_exp(x: &Tensor) -> Result<Tensor> {
    let root = (x * 0.5)?.exp()?;
    (&root * 0.5)? * root
}

pub(super) fn sinh(x: &Tensor) -> Result<Tensor> {
    // The branch that is not taken must not overflow, or its gradient would be 0 × inf.
    let is_small = x.abs()?.less(1.0)?;
    let small = is_small.select(x, 0.0)?;
    is_small.select((small.expm1()? - (-small)?.expm1())? * 0.5, half_exp(x)? - half_exp(&(-x)?))
}

pub(super) fn logaddexp(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_first = a.greater(b)?;
    let (high, low) = (is_first.select(a, b)?, is_first.select(b, a)?);
    // An infinity must not be subtracted from itself.
    let has_gap = (high.is_finite()? | low.not_equal(&high))?;
    let gap = has_gap.select(low - &high, 0.0)?;
    high + gap.softplus()
}

/// It goes by the remainder, which is exact: `1 / 0.1` rounds up to 10, though 0.1 as a float goes into 1 only 9 times.
pub(super) fn floor_divide(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if !a.dtype().is_float() && !b.dtype().is_float() {
        return a.floor_divide(b);
    }
    let (a, b) = (a.stop_gradient(), b.stop_gradient());
    let rest = (&a % &b)?;
    let quotient = rest.abs()?.equal(f32::INFINITY)?.select(-1.0, ((&a - &rest)? / &b)?.round())?;
    b.equal(0.0)?.select(&a / &b, quotient)
}

pub(super) fn round(x: &Tensor, decimals: i32) -> Result<Tensor> {
    let scale = 10f32.powi(decimals.saturating_abs());
    match decimals {
        0.. if !x.dtype().is_float() => Ok(x.clone()),
        // A number that overflows when it is scaled has no decimals.
        0.. => {
            let scaled = (x * scale)?;
            scaled.is_finite()?.select(scaled.round()? / scale, x.round())
        }
        _ => (x / scale)?.round()? * scale,
    }
}
