//! What the elementwise functions that are composed of many primitives share.
//!
//! A function that is defined by cases computes every case and selects one. Each case is given a harmless argument
//! wherever it is not selected, since its zero gradient would otherwise meet an infinity and become NaN.

use super::operand::{Operand, common_type, float_type};
use crate::record::recomputed;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Computes `function` in `f32` and rounds once. The backward pass keeps only the argument.
    #[track_caller]
    pub(super) fn in_f32(&self, function: fn(&Self) -> Result<Self>) -> Result<Self> {
        recomputed(&[self], move |x| function(&x[0].cast(DType::F32)?)?.cast(float_type(x[0].dtype)))
    }

    /// As [`in_f32`](Self::in_f32), for two arguments, which `function` receives in one shape.
    #[track_caller]
    pub(super) fn both_in_f32(
        &self,
        name: &str,
        other: impl Operand,
        function: fn(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let other = other.beside(self)?;
        let (shape, dtype) = (self.joint_shape(name, &other)?, float_type(common_type(self.dtype, other.dtype)));
        recomputed(&[self, &other], move |x| {
            let [a, b] = [&x[0], &x[1]].map(|x| x.cast(DType::F32)?.broadcast_to(&shape));
            function(&a?, &b?)?.cast(dtype)
        })
    }

    /// The shape that two operands broadcast to, if they do and are on one device.
    #[track_caller]
    fn joint_shape(&self, name: &str, other: &Self) -> Result<Vec<usize>> {
        self.same_device(name, other)?;
        Ok(super::apply::broadcast(name, self.shape(), other.shape())?.to_vec())
    }
}

/// The polynomial with these coefficients, lowest power first, by Horner's rule.
#[track_caller]
pub(super) fn polynomial(x: &Tensor, coefficients: &[f32]) -> Result<Tensor> {
    let mut sum = x.constant(coefficients[coefficients.len() - 1].to_bits(), x.dtype, &[]);
    for coefficient in coefficients.iter().rev().skip(1) {
        sum = ((sum * x)? + coefficient)?;
    }
    Ok(sum)
}

/// `-x` where `flips` is true. With `x < 0` that is `|x|`, but with a gradient of 1 at zero.
#[track_caller]
pub(super) fn negated_where(flips: &Tensor, x: &Tensor) -> Result<Tensor> {
    flips.select(-x, x)
}

/// The odd function that `half` gives for arguments that are not negative.
#[track_caller]
pub(super) fn odd(x: &Tensor, half: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let is_negative = x.less(0.0)?;
    negated_where(&is_negative, &half(&negated_where(&is_negative, x)?)?)
}
