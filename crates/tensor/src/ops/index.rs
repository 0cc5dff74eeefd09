//! Operations that take indices.
//!
//! Indices are checked on the device. One outside `0..size` is an error at the next read, and until then no
//! parameter is written.

use tinsmith_graph::func::Func;
use tinsmith_graph::layout::{Dims, copied};
use tinsmith_graph::op::{Fixed, Op, Split};

use super::operand::{common_type, number_type, plain_type};
use crate::create::count;
use crate::record::{Call, noted, paused, same, summarized};
use crate::{DType, Error, ErrorKind, Index, Result, Tensor, if_branch_is_taken, runtime};

/// `shape`, with `sizes` in place of one axis.
fn spliced(shape: &[usize], axis: usize, sizes: &[usize]) -> Dims {
    let mut joined = copied(&shape[..axis]);
    sizes.iter().chain(&shape[axis + 1..]).for_each(|&size| joined.push(size));
    joined
}

/// `[outer, size, inner]` around one axis.
fn cube(shape: &[usize], axis: usize, size: usize) -> [usize; 3] {
    let Split { outer, inner, .. } = Split::around(shape, axis..axis + 1);
    [outer, size, inner]
}

impl Tensor {
    /// The slices along `axis` that `indices` name, as NumPy's `take`: the indices' shape replaces that axis.
    ///
    /// An index outside `0..size` is an error at the next read, and no parameter is written until then.
    #[doc(alias = "take")]
    #[track_caller]
    pub fn gather(&self, indices: &Self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("gather", axis)?;
        indices.usable_as_indices("gather", self.shape()[axis])?;
        let table = self.reshape(cube(self.shape(), axis, self.shape()[axis]))?;
        let taken = table.take_rows("gather", &indices.reshape([1, indices.size(), 1])?)?;
        Ok(summarized(
            Call::Gather(axis),
            &[self, indices],
            taken.reshape(spliced(self.shape(), axis, indices.shape()))?,
        ))
    }

    /// For each element of `indices`, the element that it names along `axis`. The other axes must agree.
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Self, axis: impl Index) -> Result<Self> {
        let name = "take_along_axis";
        let axis = self.axis(name, axis)?;
        indices.usable_as_indices(name, self.shape()[axis])?;
        let Some(&taken) =
            indices.shape().get(axis).filter(|&&size| spliced(self.shape(), axis, &[size])[..] == *indices.shape())
        else {
            return Err(
                self.misfit(name, format!("the indices {:?} differ from it outside axis {axis}", indices.shape()))
            );
        };
        let table = self.reshape(cube(self.shape(), axis, self.shape()[axis]))?;
        table.take_rows(name, &indices.reshape(cube(self.shape(), axis, taken))?)?.reshape(indices.shape())
    }

    /// Adds each slice of `updates` to the slice along `axis` that its index names: the reverse of
    /// [`gather`](Self::gather), whose result's shape `updates` must have. Repeats add up, in a fixed order.
    #[track_caller]
    pub fn scatter_add(&self, indices: &Self, updates: &Self, axis: impl Index) -> Result<Self> {
        let name = "scatter_add";
        let axis = self.axis(name, axis)?;
        let updates = self.updates_as_rows(name, indices, updates, axis)?;
        let updates = updates.cast(number_type(common_type(self.dtype, updates.dtype)))?;
        let sums = updates.sum_into_rows(name, &indices.reshape([1, indices.size(), 1])?, self.shape()[axis])?;
        self + sums.reshape(self.shape())
    }

    /// A scatter's updates as `[outer, count, inner]`, if they and the indices fit this tensor.
    #[track_caller]
    pub(super) fn updates_as_rows(&self, name: &str, indices: &Self, updates: &Self, axis: usize) -> Result<Self> {
        self.same_device(name, updates)?;
        self.same_device(name, indices)?;
        indices.usable_as_indices(name, self.shape()[axis])?;
        let wanted = spliced(self.shape(), axis, indices.shape());
        if updates.shape() != &wanted[..] {
            let (indices, updates) = (indices.shape(), updates.shape());
            return Err(self.misfit(name, format!("indices {indices:?} need updates {wanted:?}, not {updates:?}")));
        }
        updates.reshape(cube(self.shape(), axis, indices.size()))
    }

    /// `size` slices along `axis`, from a `start` that is a tensor of one integer and so can change on the device.
    ///
    /// A start from which they do not fit, or a negative one, is an error at the next read.
    #[doc(alias = "dynamic_slice")]
    #[track_caller]
    pub fn slice_at(&self, axis: impl Index, start: &Self, size: usize) -> Result<Self> {
        let axis = self.axis("slice_at", axis)?;
        let start = self.start_of_slice("slice_at", axis, start, size)?;
        self.gather(&(Self::positions(&self.device, &[size]) + start)?, axis)
    }

    /// As [`slice_update`](Self::slice_update), from a `start` that is given as for [`slice_at`](Self::slice_at).
    /// It passes over the whole tensor, however small the part is.
    #[doc(alias = "dynamic_update_slice")]
    #[track_caller]
    pub fn slice_update_at(&self, axis: impl Index, start: &Self, part: &Self) -> Result<Self> {
        let name = "slice_update_at";
        let axis = self.axis(name, axis)?;
        self.agrees_outside(name, axis, part)?;
        let (whole, size) = (self.shape()[axis], part.shape()[axis]);
        let start = self.start_of_slice(name, axis, start, size)?;
        if part.size() == 0 {
            return self.cast(common_type(self.dtype, part.dtype));
        }
        let places = (Self::positions(&self.device, &[whole]) - start)?;
        let nearest = places.clip(0, size as i32 - 1)?;
        let is_inside = nearest.equal(places)?.reshape(spliced(&vec![1; self.rank()], axis, &[whole]))?;
        is_inside.select(part.gather(&nearest, axis), self)
    }

    /// The start as a scalar, checked on the device.
    #[track_caller]
    fn start_of_slice(&self, name: &'static str, axis: usize, start: &Self, size: usize) -> Result<Self> {
        self.same_device(name, start)?;
        if start.size() != 1 {
            return Err(self.misfit(name, format!("the start must be one integer, not {:?}", start.shape())));
        }
        let Some(room) = self.shape()[axis].checked_sub(size) else {
            return Err(self.misfit(name, format!("axis {axis} is shorter than {size}")));
        };
        start.reshape([])?.in_range(name, "start", room + 1)
    }

    /// For each of these indices, `depth` `f32`s along a new last axis: 1 at the index, and 0 elsewhere.
    #[track_caller]
    pub fn one_hot(&self, depth: usize) -> Result<Self> {
        self.marks("one_hot", "index", depth)?.cast(DType::F32)
    }

    /// As [`one_hot`](Self::one_hot), as bools.
    #[track_caller]
    pub(super) fn marks(&self, name: &'static str, noun: &'static str, depth: usize) -> Result<Self> {
        let mut shape = copied(self.shape());
        shape.push(depth);
        self.usable_as_indices(name, depth)?;
        let indices = self.expand_dims(-1)?.broadcast_to(shape)?.in_range(name, noun, depth)?;
        indices.equal(indices.positions_along(self.rank()))
    }

    /// These integers. One outside `0..limit` becomes 0, and an error at the next read that calls it a `noun`.
    #[track_caller]
    pub(crate) fn in_range(&self, name: &'static str, noun: &'static str, limit: usize) -> Result<Self> {
        self.usable_as_indices(name, limit)?;
        Ok(same(self, self.checked(name, noun, limit)?))
    }

    /// From `[outer, rows, inner]` to `[outer, count, inner]`, by indices that broadcast to that.
    #[doc(hidden)]
    #[track_caller]
    pub fn take_rows(&self, name: &'static str, indices: &Self) -> Result<Self> {
        self.same_device(name, indices)?;
        let (rows, shape) = (self.shape()[1], spliced(self.shape(), 1, &indices.shape()[1..2]));
        indices.usable_as_indices(name, rows)?;
        let dtype = plain_type(self.dtype);
        let taken = if count(name, &shape)? == 0 {
            self.constant(0, dtype, &shape)
        } else {
            // Checked after broadcasting, so that the check is part of the gather's kernel.
            let checked = indices.view(indices.layout.stretched(&shape)).checked(name, "index", rows)?;
            let table = self.stored()?;
            let first_row = table.narrowed(1, 0, 1).stretched(&shape);
            let op = Op::Gather { stride: table.layout.strides[1] };
            runtime::push(op, &[(&table, &first_row), checked.input()], dtype, &shape)?
        };
        Ok(noted(Call::TakeRows, &[self, indices], taken))
    }

    /// From `[outer, count, inner]` to `[outer, rows, inner]`: the reverse of [`take_rows`](Self::take_rows).
    #[doc(hidden)]
    #[track_caller]
    pub fn sum_into_rows(&self, name: &'static str, indices: &Self, rows: usize) -> Result<Self> {
        self.same_device(name, indices)?;
        indices.usable_as_indices(name, rows)?;
        let shape = spliced(self.shape(), 1, &[rows]);
        let sums = if self.size() == 0 {
            self.constant(0, self.dtype, &shape)
        } else {
            let (updates, checked) = (self.packed()?, indices.checked(name, "index", rows)?);
            let inputs = [updates.input(), (&checked, &checked.layout.stretched(self.shape()))];
            runtime::push(Op::Fixed(Fixed::ScatterAdd { rows }), &inputs, self.dtype, &shape)?
        };
        Ok(noted(Call::SumIntoRows, &[self, indices], sums))
    }

    #[track_caller]
    fn usable_as_indices(&self, name: &str, limit: usize) -> Result<()> {
        if self.dtype != DType::I32 {
            return Err(self.mistyped(name, "i32 indices"));
        }
        if limit == 0 && self.size() > 0 {
            return Err(Error::new(ErrorKind::Index, name, "every index is outside the range 0..0"));
        }
        Ok(())
    }

    #[track_caller]
    fn checked(&self, name: &'static str, noun: &'static str, limit: usize) -> Result<Self> {
        let [limit, site] = [limit as u32, runtime::site(name, noun)].map(|word| self.constant(word, DType::I32, &[]));
        let indices = paused(|| if_branch_is_taken(self.clone(), &self.zeros_like()))?;
        Self::apply(name, Func::Check, [&indices, &limit, &site], DType::I32)
    }
}
