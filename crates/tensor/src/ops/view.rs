//! Operations that only change how the elements are seen, and so copy nothing.

use std::ops::{Bound, RangeBounds};

use tinsmith_graph::layout::{Dims, Layout, checked_elements, copied, same_shape};

use super::apply::broadcast_shapes;
use crate::axes::{from_start, signed};
use crate::create::count;
use crate::record::{Call, noted};
use crate::watch::{self, Level};
use crate::{Axes, Index, Result, Tensor};

/// In [`Tensor::reshape`], the one size that follows from the others, as -1 does in NumPy.
pub const INFER: usize = usize::MAX;

/// In the shape of a model's input, a size that may differ from one batch to the next: Keras's `None`.
pub const ANY: usize = usize::MAX;

impl Tensor {
    /// The same elements in the same order under another shape. One size may be [`INFER`].
    #[track_caller]
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.reshape_to(shape.as_ref())
    }

    #[track_caller]
    fn reshape_to(&self, shape: &[usize]) -> Result<Self> {
        let mut shape = copied(shape);
        if let Some(axis) = shape.iter().position(|&size| size == INFER) {
            shape[axis] = 1;
            match checked_elements(&shape) {
                Some(rest) if rest > 0 && self.size().is_multiple_of(rest) => shape[axis] = self.size() / rest,
                _ => {
                    shape.remove(axis);
                    return Err(self.misfit("reshape", format!("no one size fits its elements beside {shape:?}")));
                }
            }
        }
        let elements = count("reshape", &shape)?;
        if elements != self.size() {
            return Err(
                self.misfit("reshape", format!("{} elements cannot become {shape:?}, of {elements}", self.size()))
            );
        }
        if same_shape(self.shape(), &shape) {
            return Ok(self.clone());
        }
        let reshaped = match self.layout.reshaped(&shape) {
            Some(layout) => self.view(layout),
            None => self.copied()?.view(Layout::packed(&shape)),
        };
        Ok(noted(Call::Reshape, &[self], reshaped))
    }

    /// All the elements along one axis.
    #[track_caller]
    pub fn flatten(&self) -> Result<Self> {
        self.reshape([self.size()])
    }

    /// Adds an axis of size 1, which is `axis` of the result.
    #[doc(alias = "unsqueeze")]
    #[track_caller]
    pub fn expand_dims(&self, axis: impl Index) -> Result<Self> {
        let mut shape = copied(self.shape());
        shape.insert(self.axis_among("expand_dims", signed(axis), self.rank() + 1)?, 1);
        self.reshape(shape)
    }

    /// Removes an axis of size 1.
    #[track_caller]
    pub fn squeeze(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("squeeze", axis)?;
        let mut shape = copied(self.shape());
        if shape.remove(axis) != 1 {
            return Err(self.misfit("squeeze", format!("axis {axis} is not of size 1")));
        }
        self.reshape(shape)
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, axes: impl Axes) -> Result<Self> {
        let (axes, _) = self.axes("permute", axes)?;
        if axes.len() != self.rank() {
            return Err(self.misfit("permute", format!("{axes:?} must name every axis")));
        }
        Ok(self.permuted(&axes))
    }

    #[track_caller]
    fn permuted(&self, axes: &[usize]) -> Self {
        let mut layout = self.layout.clone();
        for (to, &from) in axes.iter().enumerate() {
            (layout.shape[to], layout.strides[to]) = (self.layout.shape[from], self.layout.strides[from]);
        }
        noted(Call::Permute(axes), &[self], self.view(layout))
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swap_axes(&self, a: impl Index, b: impl Index) -> Result<Self> {
        let mut axes: Dims = (0..self.rank()).collect();
        axes.swap(self.axis("swap_axes", a)?, self.axis("swap_axes", b)?);
        Ok(self.permuted(&axes))
    }

    /// Reverses the order of the axes, as NumPy's `.T` does.
    #[track_caller]
    pub fn transpose(&self) -> Result<Self> {
        Ok(self.permuted(&(0..self.rank()).rev().collect::<Dims>()))
    }

    /// Repeats the elements to a shape, by NumPy's rule.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        if same_shape(shape, self.shape()) {
            return Ok(self.clone());
        }
        count("broadcast_to", shape)?;
        if !broadcast_shapes(self.shape(), shape).is_ok_and(|wide| same_shape(&wide, shape)) {
            return Err(self.misfit("broadcast_to", format!("it does not broadcast to {shape:?}")));
        }
        Ok(noted(Call::Identity, &[self], self.view(self.layout.stretched(shape))))
    }

    /// A range along one axis, such as `2..5` or `-3..`. A range that passes the end is an error.
    #[track_caller]
    pub fn slice<I: Index>(&self, axis: impl Index, range: impl RangeBounds<I>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`-th element of a range along one axis.
    #[track_caller]
    pub fn slice_step<I: Index>(&self, axis: impl Index, range: impl RangeBounds<I>, step: usize) -> Result<Self> {
        let axis = self.axis("slice", axis)?;
        let size = self.shape()[axis];
        let bounds = [range.start_bound(), range.end_bound()].map(|bound| bound.map(|&index| signed(index)));
        let after = |index| from_start(index, size).map(|index| index + 1);
        let start = match bounds[0] {
            Bound::Included(index) => from_start(index, size),
            Bound::Excluded(index) => after(index),
            Bound::Unbounded => Some(0),
        };
        let end = match bounds[1] {
            Bound::Included(index) => after(index),
            Bound::Excluded(index) => from_start(index, size),
            Bound::Unbounded => Some(size),
        };
        let Some((start, end)) = start.zip(end).filter(|&(start, end)| start <= end && end <= size) else {
            let [start, end] = bounds.map(|bound| match bound {
                Bound::Included(index) | Bound::Excluded(index) => index.to_string(),
                Bound::Unbounded => String::new(),
            });
            let dots = if matches!(bounds[1], Bound::Included(_)) { "..=" } else { ".." };
            return Err(self.misfit("slice", format!("{start}{dots}{end} is not within axis {axis}, of size {size}")));
        };
        if step == 0 {
            return Err(self.misfit("slice", "the step must be at least 1"));
        }
        // An exporter could not tell the end from the number of elements.
        if step > 1 && watch::is_watching(Level::Parts) && (start > 0 || bounds[1] != Bound::Unbounded) {
            return self.slice(axis, start..end)?.slice_step(axis, 0.., step);
        }
        let step = step.min(size.max(1));
        let mut layout = self.narrowed(axis, start, (end - start).div_ceil(step));
        layout.strides[axis] *= step as isize;
        Ok(noted(Call::Slice { axis, start, step }, &[self], self.view(layout)))
    }

    /// The elements at one position along an axis, without that axis.
    #[track_caller]
    pub fn index(&self, axis: impl Index, position: impl Index) -> Result<Self> {
        let axis = self.axis("index", axis)?;
        let (position, size) = (signed(position), self.shape()[axis]);
        match from_start(position, size) {
            Some(start) if start < size => self.slice(axis, start..=start)?.squeeze(axis),
            _ => Err(self.misfit("index", format!("{position} is not within axis {axis}, of size {size}"))),
        }
    }

    /// Reverses the elements along an axis.
    #[track_caller]
    pub fn flip(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("flip", axis)?;
        let size = self.shape()[axis];
        let mut layout = self.narrowed(axis, size.saturating_sub(1), size);
        layout.strides[axis] *= -1;
        Ok(noted(Call::Flip(axis), &[self], self.view(layout)))
    }

    /// The same values under a new id, through which gradients flow.
    #[doc(hidden)]
    pub fn alias(&self) -> Self {
        noted(Call::Identity, &[self], self.view(self.layout.clone()))
    }

    pub(super) fn narrowed(&self, axis: usize, start: usize, size: usize) -> Layout {
        let mut layout = self.layout.clone();
        layout.shape[axis] = size;
        if layout.elements() > 0 {
            layout.offset = layout.offset.wrapping_add_signed(start as isize * layout.strides[axis]);
        }
        layout
    }
}
