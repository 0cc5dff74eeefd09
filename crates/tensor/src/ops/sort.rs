//! Sorting, searching and quantiles. Sorting is stable, and NaN counts as greater than any number.

use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op};

use super::operand::{Operand, float_type, number_type};
use crate::record::{Call, summarized};
use crate::{DType, Index, Result, Tensor, runtime};

/// Which end of a run of equal elements [`Tensor::searchsorted`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// The place of the first of them.
    #[default]
    Left,
    /// The place after the last of them.
    Right,
}

/// What [`Tensor::quantile`] gives where a quantile falls between two elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileMethod {
    /// The point at that place on the line between them.
    #[default]
    Linear,
    /// The lesser.
    Lower,
    /// The greater.
    Higher,
    /// Their mean.
    Midpoint,
    /// The nearer, or from halfway the one at an even place.
    Nearest,
}

impl Tensor {
    /// The elements in rising order along an axis, NaN last.
    #[track_caller]
    pub fn sort(&self, axis: impl Index) -> Result<Self> {
        self.take_along_axis(&self.order("sort", axis, false)?, axis)
    }

    /// The indices that would sort it along an axis. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: impl Index) -> Result<Self> {
        self.order("argsort", axis, false)
    }

    /// The `k` greatest elements along the last axis, greatest first, and their indices. Of equals, the first leads.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> Result<(Self, Self)> {
        if k > self.shape()[self.axis("top_k", -1)?] {
            return Err(self.misfit("top_k", format!("its last axis has fewer than {k} elements")));
        }
        let indices = self.order("top_k", -1, true)?.slice(-1, ..k)?;
        Ok((self.take_along_axis(&indices, -1)?, indices))
    }

    /// For each of `values`, the `i32` place at which it would go into this tensor's sorted last axis.
    ///
    /// A vector serves values of any shape. With more axes, each row serves the same row of `values`.
    #[track_caller]
    pub fn searchsorted(&self, values: &Self, side: Side) -> Result<Self> {
        let name = "searchsorted";
        let axis = self.axis(name, -1)?;
        self.same_device(name, values)?;
        let (size, rows) = (self.shape()[axis], self.shape()[..axis].iter().product());
        if axis > 0 {
            self.agrees_outside(name, axis, values)?;
        }
        if size == 0 || values.size() == 0 {
            return Ok(self.constant(0, DType::I32, values.shape()));
        }
        let sorted = self.stop_gradient().reshape([rows, size, 1])?;
        let wanted = values.stop_gradient().reshape([rows, values.size() / rows, 1])?;
        // Bisection, which settles the bits of each place from the highest down.
        let mut places = self.constant(0, DType::I32, wanted.shape());
        for bit in (0..=size.ilog2()).rev() {
            let further = (&places + (1 << bit))?.minimum(size as i32)?;
            let passed = sorted.take_rows(name, &(&further - 1)?)?;
            places = match side {
                Side::Left => passed.sorts_before(&wanted)?.select(further, places)?,
                Side::Right => wanted.sorts_before(&passed)?.select(places, further)?,
            };
        }
        places.reshape(values.shape())
    }

    #[track_caller]
    fn sorts_before(&self, other: &Self) -> Result<Self> {
        if other.dtype.is_float() { self.less(other)? | (other.is_nan()? & self.equal(self)) } else { self.less(other) }
    }

    /// The quantiles along an axis at `fractions`, a number or a tensor of numbers from 0 to 1: the median is at 0.5.
    /// The result has the axes of `fractions`, and then the other axes of this tensor. Any NaN gives NaN.
    ///
    /// A fraction outside that range is an error at the next read.
    #[doc(alias = "median", alias = "percentile")]
    #[track_caller]
    pub fn quantile(&self, fractions: impl Operand, axis: impl Index, method: QuantileMethod) -> Result<Self> {
        let name = "quantile";
        let axis = self.axis(name, axis)?;
        let Some(last) = self.shape()[axis].checked_sub(1) else {
            return Err(self.misfit(name, "an empty axis has no quantiles"));
        };
        let sorted = self.move_axis(axis, 0)?.sort(0)?.cast(DType::F32)?;
        let fractions = fractions.beside(&sorted)?.cast(DType::F32)?;
        self.same_device(name, &fractions)?;
        let is_valid = (fractions.greater_equal(0.0)? & fractions.less_equal(1.0))?;
        let place = (fractions * last as f32)?;
        let (below, above) = match method {
            QuantileMethod::Linear | QuantileMethod::Midpoint => (place.floor()?, place.ceil()?),
            QuantileMethod::Lower => (place.floor()?, place.floor()?),
            QuantileMethod::Higher => (place.ceil()?, place.ceil()?),
            QuantileMethod::Nearest => (place.round()?, place.round()?),
        };
        let weight = if method == QuantileMethod::Linear { place - &below } else { below.ones_like() * 0.5 }?;
        let weight = weight.reshape([weight.shape(), &vec![1; self.rank() - 1]].concat())?;
        let noun = "a fraction is not from 0 to 1, so place";
        let below =
            is_valid.select(below.cast(DType::I32)?.minimum(last as i32), -1)?.in_range(name, noun, last + 1)?;
        let low = sorted.gather(&below, 0)?;
        let high = sorted.gather(&above.cast(DType::I32)?.clip(0, last as i32)?, 0)?;
        // An infinity must not be subtracted from itself.
        let gap = (low.equal(&high)? & low.is_inf())?.select(0.0, high - &low)?;
        sorted.index(0, -1)?.is_nan()?.select(f32::NAN, low + gap * weight)?.cast(float_type(self.dtype))
    }

    #[track_caller]
    fn order(&self, name: &str, axis: impl Index, descending: bool) -> Result<Self> {
        let axis = self.axis(name, axis)?;
        if self.size() == 0 {
            return Ok(self.constant(0, DType::I32, self.shape()));
        }
        let rows = self.stop_gradient().cast(number_type(self.dtype))?.swap_axes(axis, -1)?;
        let packed = rows.packed()?;
        let matrix = [self.size() / self.shape()[axis], self.shape()[axis]];
        let layout = Layout { offset: packed.layout.offset, ..Layout::packed(&matrix) };
        let order =
            runtime::push(Op::Fixed(Fixed::ArgSort { descending }), &[(&packed, &layout)], DType::I32, &matrix)?;
        summarized(Call::ArgSort { descending }, &[&rows], order.reshape(rows.shape())?).swap_axes(axis, -1)
    }
}
