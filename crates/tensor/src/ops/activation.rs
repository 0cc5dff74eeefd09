//! Activation functions that are more than one primitive.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::record::{Call, composite, recomputed, summarized};
use crate::{Result, Tensor};

impl Tensor {
    /// `max(x, 0)`. The gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Result<Self> {
        composite(Call::Relu, &[self], || self.maximum(0))
    }

    /// `x Φ(x)`, with the exact normal distribution.
    #[track_caller]
    pub fn gelu(&self) -> Result<Self> {
        let y = recomputed(&[self], |x| ((&x[0] * FRAC_1_SQRT_2)?.erf()? + 1.0)? * (&x[0] * 0.5))?;
        Ok(summarized(Call::Gelu { tanh: false }, &[self], y))
    }

    /// GELU by its approximation with `tanh`, as GPT-2 has it.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Result<Self> {
        const SCALE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let y = recomputed(&[self], |x| {
            // (1 + tanh(y)) / 2 is sigmoid(2y), which is cheaper. It is 0 or 1 well inside these bounds, and beyond
            // them the cube would overflow a half.
            let near = x[0].clip(-16.0, 16.0)?;
            let inner = (((near.square()? * (SCALE * 0.044715))? + SCALE) * &near)?;
            inner.sigmoid()? * &x[0]
        })?;
        Ok(summarized(Call::Gelu { tanh: true }, &[self], y))
    }

    /// `x sigmoid(x)`, also called swish.
    #[track_caller]
    pub fn silu(&self) -> Result<Self> {
        recomputed(&[self], |x| &x[0] * x[0].sigmoid())
    }

    /// `log(1 + exp(x))`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Result<Self> {
        recomputed(&[self], |x| {
            // One branch on both sides of the sum, so that the gradient at 0 is right too.
            let positive = x[0].greater(0.0)?;
            positive.select(&x[0], 0.0)? + positive.select(-&x[0], &x[0])?.exp()?.log1p()
        })
    }
}
