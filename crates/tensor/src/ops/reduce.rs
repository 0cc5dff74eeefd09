//! Reductions and running sums.

use std::borrow::Cow;
use std::ops::Range;

use tinsmith_graph::layout::{Dims, Layout, copied, same_shape};
use tinsmith_graph::op::{Fixed, Op, Reducer, Split};

use super::operand::{float_type, plain_type, reduced_type};
use crate::record::{Call, noted, summarized};
use crate::{Axes, DType, Index, Keep, Result, Tensor, runtime};

impl Tensor {
    /// The sum along some [`Axes`]: `sum(..)`, `sum(-1)`, `sum([0, 2])`, `sum(Keep(1))`. Bools are counted.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Result<Self> {
        self.reduce("sum", Reducer::Sum, axes)
    }

    /// The product along some axes.
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Result<Self> {
        self.reduce("prod", Reducer::Prod, axes)
    }

    /// The greatest element along some axes, or NaN if any is. Ties share the gradient.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Result<Self> {
        self.reduce("max", Reducer::Max, axes)?.into_type(plain_type(self.dtype))
    }

    /// The least element along some axes, or NaN if any is. Ties share the gradient.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Result<Self> {
        self.reduce("min", Reducer::Min, axes)?.into_type(plain_type(self.dtype))
    }

    /// The mean along some axes.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Result<Self> {
        let (axes, keep) = self.axes("mean", axes)?;
        let extent: usize = axes.iter().map(|&axis| self.shape()[axis]).product();
        let sum = self.as_type(DType::F32)?.reduce_resolved("mean", Reducer::Sum, axes.clone(), keep)?;
        let mean = (sum / extent as f32)?.into_type(float_type(self.dtype))?;
        Ok(summarized(Call::Mean { axes: &axes, keep }, &[self], mean))
    }

    /// The variance along some axes, dividing by the count.
    #[track_caller]
    pub fn var(&self, axes: impl Axes) -> Result<Self> {
        let (axes, keep) = self.axes("var", axes)?;
        let wide = self.cast(DType::F32)?;
        let squares = (&wide - wide.mean(Keep(&axes[..])))?.square()?;
        if keep { squares.mean(Keep(&axes[..])) } else { squares.mean(&axes[..]) }?.cast(float_type(self.dtype))
    }

    /// The standard deviation along some axes, dividing by the count.
    #[track_caller]
    pub fn std(&self, axes: impl Axes) -> Result<Self> {
        self.var(axes)?.sqrt()
    }

    /// The Euclidean length along some axes. Where that is 0 its gradient is 0, and not the NaN that a plain root gives.
    #[track_caller]
    pub fn norm(&self, axes: impl Axes) -> Result<Self> {
        // In `f32`, since the squares of halves overflow long before their root does.
        let squares = self.cast(DType::F32)?.square()?.reduce("norm", Reducer::Sum, axes)?;
        let is_zero = squares.equal(0.0)?;
        is_zero.select(0.0, is_zero.select(1.0, &squares)?.sqrt())?.cast(float_type(self.dtype))
    }

    /// Whether any element along some axes is true, or not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Result<Self> {
        self.cast(DType::Bool)?.reduce("any", Reducer::Sum, axes)?.not_equal(0)
    }

    /// Whether every element along some axes is true, or not zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Result<Self> {
        self.cast(DType::Bool)?.reduce("all", Reducer::Prod, axes)?.not_equal(0)
    }

    /// The index of the first greatest element along an axis. NaN counts as greatest.
    #[track_caller]
    pub fn argmax(&self, axis: impl Index) -> Result<Self> {
        self.arg_extreme("argmax", Reducer::Max, axis)
    }

    /// The index of the first least element along an axis. NaN counts as least.
    #[track_caller]
    pub fn argmin(&self, axis: impl Index) -> Result<Self> {
        self.arg_extreme("argmin", Reducer::Min, axis)
    }

    /// Running sums along an axis.
    #[track_caller]
    pub fn cumsum(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("cumsum", axis)?;
        let numbers = self.cast(reduced_type(Reducer::Sum, self.dtype))?;
        if self.size() == 0 {
            return Ok(numbers);
        }
        let Split { outer, extent, inner } = Split::around(self.shape(), axis..axis + 1);
        let (packed, cube) = (numbers.packed()?, [outer, extent, inner]);
        let layout = Layout { offset: packed.layout.offset, ..Layout::packed(&cube) };
        let sums = runtime::push(Op::Fixed(Fixed::CumSum), &[(&packed, &layout)], packed.dtype, &cube)?;
        Ok(noted(Call::CumSum(axis), &[&numbers], sums.view(Layout::packed(self.shape()))))
    }

    /// Sums away what broadcasting from `shape` would have added.
    #[doc(hidden)]
    #[track_caller]
    pub fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        if same_shape(self.shape(), shape) {
            return Ok(self.clone());
        }
        let added = self.rank().saturating_sub(shape.len());
        let axes = (0..self.rank()).filter(|&axis| axis < added || shape[axis - added] == 1).collect();
        self.reduce_resolved("sum", Reducer::Sum, axes, true)?.reshape(shape)
    }

    #[track_caller]
    fn arg_extreme(&self, name: &str, reducer: Reducer, axis: impl Index) -> Result<Self> {
        let (values, axis) = (self.stop_gradient(), self.axis(name, axis)?);
        let mut found = values.equal(values.reduce(name, reducer, Keep(axis)))?;
        if self.dtype.is_float() {
            found = (found | values.is_nan())?;
        }
        found.select(self.positions_along(axis), i32::MAX)?.reduce(name, Reducer::Min, axis)
    }

    #[track_caller]
    fn reduce(&self, name: &str, reducer: Reducer, axes: impl Axes) -> Result<Self> {
        let (axes, keep) = self.axes(name, axes)?;
        self.reduce_resolved(name, reducer, axes, keep)
    }

    /// One primitive for each run of neighbouring axes.
    #[track_caller]
    fn reduce_resolved(&self, name: &str, reducer: Reducer, mut axes: Dims, keep: bool) -> Result<Self> {
        axes.sort_unstable();
        let (dtype, runs) = (reduced_type(reducer, self.dtype), axes.chunk_by(|a, b| a + 1 == *b));
        // Partial sums of halves would round, and could overflow.
        let mut reduced =
            self.as_type(if dtype.is_narrow_float() && runs.clone().count() > 1 { DType::F32 } else { dtype })?;
        for run in runs.rev() {
            reduced = Cow::Owned(reduced.reduce_run(name, reducer, run[0]..run[0] + run.len())?);
        }
        let reduced = reduced.into_owned().into_type(dtype)?;
        if keep {
            return Ok(reduced);
        }
        let mut kept = Dims::new();
        (0..self.rank()).filter(|axis| !axes.contains(axis)).for_each(|axis| kept.push(self.shape()[axis]));
        reduced.reshape(kept)
    }

    #[track_caller]
    fn reduce_run(&self, name: &str, reducer: Reducer, axes: Range<usize>) -> Result<Self> {
        let split = Split::around(self.shape(), axes.clone());
        let mut shape = copied(self.shape());
        shape[axes.clone()].fill(1);
        let reduced = match (split.extent, reducer) {
            (1, _) => return Ok(self.clone()),
            (0, Reducer::Max | Reducer::Min) => return Err(self.misfit(name, "an empty axis has no extreme")),
            (0, Reducer::Prod) => self.constant(0, self.dtype, &shape).ones_like(),
            _ if self.size() == 0 => self.constant(0, self.dtype, &shape),
            _ => runtime::push(Op::Reduce { reducer, split }, &[self.stored()?.input()], self.dtype, &shape)?,
        };
        Ok(noted(Call::Reduce(reducer, &axes), &[self], reduced))
    }
}
