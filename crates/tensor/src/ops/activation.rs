//! Activation functions that are more than one primitive.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::operand::float_type;
use crate::record::{Call, activation, composite, recomputed, summarized};
use crate::{DType, Result, Tensor};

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
        activation(self, |x| x * x.sigmoid())
    }

    /// `x`, limited to `0..=6`. The gradient is 0 at both corners.
    #[track_caller]
    pub fn relu6(&self) -> Result<Self> {
        activation(self, |x| x.greater_equal(6.0)?.select(6.0, x.relu()))
    }

    /// `x / 6 + 0.5`, limited to `0..=1`.
    #[track_caller]
    pub fn hard_sigmoid(&self) -> Result<Self> {
        (self + 3.0)?.relu6()? / 6.0
    }

    /// Internal: `x hard_sigmoid(x)`, also called hard swish.
    #[doc(hidden)]
    #[track_caller]
    pub fn hard_silu(&self) -> Result<Self> {
        activation(self, |x| x * ((x + 3.0)?.relu6()? * (1.0 / 6.0)))
    }

    /// `x` above zero, and `alpha (exp(x) - 1)` below.
    #[track_caller]
    pub fn elu(&self, alpha: f32) -> Result<Self> {
        recomputed(&[self], move |x| {
            // The branch that is not taken must not overflow, or its gradient would be 0 × inf.
            let positive = x[0].greater(0.0)?;
            positive.select(&x[0], positive.select(0.0, &x[0])?.expm1()? * alpha)
        })
    }

    /// `(x + sqrt(x² + b)) / 2`, a smooth ReLU. Keras's `b` is 4.
    #[track_caller]
    pub fn squareplus(&self, b: f32) -> Result<Self> {
        if b == 0.0 {
            return self.cast(float_type(self.dtype))?.relu();
        }
        recomputed(&[self], move |x| {
            // This form neither cancels nor overflows. One branch on both sides makes the gradient at 0 right too.
            let wide = x[0].cast(DType::F32)?;
            let positive = wide.greater(0.0)?;
            let size = positive.select(&wide, -&wide)?;
            let root = size.greater(1e18)?.select(&size, (size.minimum(2e18)?.square()? + b)?.sqrt())?;
            (positive.select(&wide, 0.0)? + (b / 2.0) / (root + size)?)?.cast(float_type(x[0].dtype))
        })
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
