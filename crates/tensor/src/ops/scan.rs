//! Running products and extremes. Each takes `log₂ n` passes, in which every element absorbs the one that lies 1, 2,
//! 4, … places before it.

use super::operand::{number_type, plain_type};
use crate::{DType, Index, Result, Tensor, watch};

/// Joins each element with an earlier one.
pub(super) type Combine = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// Running products along an axis. The gradient is right at zeros too.
    ///
    /// Neighbours are multiplied in pairs, so the product of any stretch of the axis must not overflow.
    #[track_caller]
    pub fn cumprod(&self, axis: impl Index) -> Result<Self> {
        let dtype = number_type(self.dtype);
        let wide = self.cast(if dtype.is_float() { DType::F32 } else { dtype })?;
        wide.scan(self.axis("cumprod", axis)?, None, |a, b| a * b)?.cast(dtype)
    }

    /// The greatest element so far along an axis, or NaN from the first NaN on. Ties share the gradient.
    #[track_caller]
    pub fn cummax(&self, axis: impl Index) -> Result<Self> {
        self.scan(self.axis("cummax", axis)?, None, |a, b| a.maximum(b))?.cast(plain_type(self.dtype))
    }

    /// The least element so far along an axis, or NaN from the first NaN on. Ties share the gradient.
    #[track_caller]
    pub fn cummin(&self, axis: impl Index) -> Result<Self> {
        self.scan(self.axis("cummin", axis)?, None, |a, b| a.minimum(b))?.cast(plain_type(self.dtype))
    }

    /// With `segments`, sorted labels that broadcast to this shape, it starts afresh wherever the label changes.
    #[track_caller]
    pub(super) fn scan(&self, axis: usize, segments: Option<&Self>, combine: Combine) -> Result<Self> {
        let _line = watch::at_caller();
        let (size, mut running, mut reach) = (self.shape()[axis], self.clone(), 1);
        while reach < size {
            let (later, earlier) = (running.slice(axis, reach..)?, running.slice(axis, ..size - reach)?);
            let joined = match segments {
                Some(labels) => {
                    let together = labels.slice(axis, reach..)?.equal(labels.slice(axis, ..size - reach))?;
                    later.combined_where(&together, &earlier, combine)?
                }
                None => combine(&later, &earlier)?,
            };
            running = Self::concat([running.slice(axis, ..reach)?, joined], axis)?;
            reach *= 2;
        }
        Ok(running)
    }

    /// Joined with `other` where `chosen` is true. Elsewhere `other` is hidden first, so that an infinity in it cannot
    /// reach the gradient.
    #[track_caller]
    pub(super) fn combined_where(&self, chosen: &Self, other: &Self, combine: Combine) -> Result<Self> {
        let _line = watch::at_caller();
        chosen.select(combine(self, &chosen.select(other, other.ones_like())?), self)
    }
}
