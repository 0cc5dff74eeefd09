//! Resizing images, one spatial axis after another.

use tinsmith_graph::layout::checked_elements;

use super::operand::float_type;
use crate::record::{Call, composite, summarized};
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
                Interpolation::Bilinear => composite(Call::Interpolate(axis), &[&image], || image.linear(axis, new))?,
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

    /// Half the width of a new pixel and of an old one, in whole steps so that positions are exact.
    #[track_caller]
    fn half_widths(&self, old: usize, new: usize) -> Result<[i32; 2]> {
        let (mut common, mut rest) = (old, new);
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        if checked_elements(&[2, new, old / common]).is_none() {
            return Err(self.misfit("resize", format!("the ratio of {new} to {old} is too fine for 32-bit positions")));
        }
        Ok([old, new].map(|size| (size / common) as i32))
    }

    #[track_caller]
    fn nearest(&self, axis: usize, new: usize) -> Result<Self> {
        let old = self.shape()[axis];
        if !new.is_multiple_of(old) {
            let [of_new, of_old] = self.half_widths(old, new)?;
            let centres = centres(&Self::positions(&self.device, &[new]), of_new)?;
            return self.gather(&centres.floor_divide(2 * of_old)?, axis);
        }
        // Whole repeats are a view, whose gradient is a plain sum.
        self.repeat(new / old, axis)
    }

    #[track_caller]
    fn linear(&self, axis: usize, new: usize) -> Result<Self> {
        let (old, pixels) = (self.shape()[axis], Self::positions(&self.device, &[new]));
        let [left, right, weight] = neighbours(&pixels, self.half_widths(old, new)?, old)?;
        let weight = weight.reshape([&[new], &vec![1; self.rank() - axis - 1][..]].concat())?;
        let (left, right) = (self.gather(&left, axis)?.cast(DType::F32)?, self.gather(&right, axis)?);
        (right - &left) * weight + &left
    }

    /// Internal: from the gradient of a linear resizing along `axis` to that of its `old` pixels. Each gathers from the
    /// few new pixels that lie within one of it, which is far quicker than a scatter.
    #[doc(hidden)]
    #[track_caller]
    pub fn linear_transposed(&self, axis: usize, old: usize) -> Result<Self> {
        let new = self.shape()[axis];
        if self.size() == 0 {
            return Ok(self.constant(
                0,
                DType::F32,
                &[&self.shape()[..axis], &[old], &self.shape()[axis + 1..]].concat(),
            ));
        }
        let halves @ [of_new, of_old] = self.half_widths(old, new)?;
        let reach = (2 * new).div_ceil(old).min(new);
        let own = Self::positions(&self.device, &[old, 1]).broadcast_to([old, reach])?;
        let first = ((((&own * 2)? - 1)? * of_old)? + of_new)?.floor_divide(2 * of_new)?.maximum(0)?;
        let pixels = (first.minimum((new - reach) as i32)? + Self::positions(&self.device, &[reach]))?;
        let [left, right, weight] = neighbours(&pixels, halves, old)?;
        let weight = (left.equal(&own)?.select(1.0 - &weight, 0.0)? + right.equal(&own)?.select(&weight, 0.0))?;
        let weight = weight.reshape([&[old, reach], &vec![1; self.rank() - axis - 1][..]].concat())?;
        // An infinite gradient must not reach a pixel that has no share in it.
        weight.equal(0.0)?.select(0.0, self.gather(&pixels, axis)? * &weight)?.sum(axis + 1)
    }
}

/// Where the centres of these new pixels lie, in steps.
#[track_caller]
fn centres(pixels: &Tensor, half_width: i32) -> Result<Tensor> {
    ((pixels * 2)? + 1)? * half_width
}

/// For each of these new pixels, the old ones on its left and on its right, and the weight of the second.
#[track_caller]
fn neighbours(pixels: &Tensor, [of_new, of_old]: [i32; 2], old: usize) -> Result<[Tensor; 3]> {
    let (position, whole) = ((centres(pixels, of_new)? - of_old)?.maximum(0)?, 2 * of_old);
    let left = position.floor_divide(whole)?;
    let right = (&left + 1)?.minimum(old as i32 - 1)?;
    Ok([left, right, ((position % whole)? / whole)?])
}
