//! Resizing images, one spatial axis after another.

use tinsmith_graph::layout::checked_elements;

use super::operand::float_type;
use crate::record::{Call, summarized};
use crate::watch::{self, Level};
use crate::{DType, Result, Tensor};

/// How [`Tensor::resize`] fills in between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest pixel.
    #[default]
    Nearest,
    /// Linear along each axis.
    Bilinear,
}

impl Tensor {
    /// Resizes the spatial axes of `[batch, size.., channels]`. As in Keras, pixels' centres are at the halves,
    /// and nothing is blurred before it shrinks.
    #[track_caller]
    pub fn resize(&self, sizes: impl AsRef<[usize]>, interpolation: Interpolation) -> Result<Self> {
        let sizes = sizes.as_ref();
        self.has_spatial_axes("resize", sizes)?;
        let mut image = self.clone();
        for (axis, &new) in (1..).zip(sizes).filter(|&(axis, &new)| new != self.shape()[axis]) {
            image = match interpolation {
                Interpolation::Nearest => image.nearest(axis, new)?,
                Interpolation::Bilinear => image.linear(axis, new)?,
            };
        }
        if interpolation == Interpolation::Nearest {
            return Ok(image);
        }
        let image = image.cast(float_type(self.dtype))?;
        let is_exported = watch::is_watching(Level::Parts) && sizes.len() == 2;
        Ok(if is_exported { summarized(Call::BilinearResize, &[self], image.alias()) } else { image })
    }

    /// Checks that this is `[batch, size.., channels]` with an axis for each of `sizes`.
    #[track_caller]
    pub(super) fn has_spatial_axes(&self, name: &str, sizes: &[usize]) -> Result<()> {
        if sizes.len() + 2 != self.rank() || sizes.contains(&0) || self.shape()[1..=sizes.len()].contains(&0) {
            return Err(self.misfit(name, format!("{sizes:?} must give each spatial axis a size, and none may be 0")));
        }
        Ok(())
    }

    /// Where each new pixel's centre lies among the old, in whole steps so that it is exact, and the even number of
    /// steps in an old pixel.
    #[track_caller]
    fn centres(&self, axis: usize, new: usize) -> Result<(Self, i32)> {
        let old = self.shape()[axis];
        let (mut common, mut rest) = (old, new);
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        if checked_elements(&[2, new, old / common]).is_none() {
            return Err(self.misfit("resize", format!("the ratio of {new} to {old} is too fine for 32-bit positions")));
        }
        let centres = (((Self::positions(&self.device, &[new]) * 2)? + 1)? * (old / common) as i32)?;
        Ok((centres, 2 * (new / common) as i32))
    }

    #[track_caller]
    fn nearest(&self, axis: usize, new: usize) -> Result<Self> {
        let old = self.shape()[axis];
        if !new.is_multiple_of(old) {
            let (centres, whole) = self.centres(axis, new)?;
            return self.gather(&centres.floor_divide(whole)?, axis);
        }
        // Whole repeats are a view, whose gradient is a plain sum.
        self.repeat(new / old, axis)
    }

    #[track_caller]
    fn linear(&self, axis: usize, new: usize) -> Result<Self> {
        let (centres, whole) = self.centres(axis, new)?;
        let (position, last) = ((centres - whole / 2)?.maximum(0)?, self.shape()[axis] as i32 - 1);
        let left = position.floor_divide(whole)?;
        let right = (&left + 1)?.minimum(last)?;
        let mut shape = vec![1; self.rank() - axis];
        shape[0] = new;
        let weight = ((position % whole)? / whole)?.reshape(shape)?;
        let (left, right) = (self.gather(&left, axis)?.cast(DType::F32)?, self.gather(&right, axis)?);
        (right - &left) * weight + &left
    }
}
