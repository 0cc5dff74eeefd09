//! Joining tensors and taking them apart.

use std::borrow::Borrow;

use tinsmith_graph::layout::Dims;
use tinsmith_graph::op::Op;

use super::operand::{Operand, common_type};
use crate::create::count;
use crate::record::{Call, note, noted};
use crate::{DType, Error, ErrorKind, Index, Result, Tensor, runtime};

/// Each part is a tensor on the host, and a tensor that takes no memory can have billions of them.
const MAX_PARTS: usize = 1 << 20;

impl Tensor {
    /// Joins tensors along an axis that they have. Their other sizes must agree.
    #[doc(alias = "concatenate")]
    #[track_caller]
    pub fn concat(parts: impl IntoIterator<Item = impl Borrow<Self>>, axis: impl Index) -> Result<Self> {
        Self::join("concat", parts.into_iter().map(|part| part.borrow().clone()).collect(), axis)
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(parts: impl IntoIterator<Item = impl Borrow<Self>>, axis: impl Index) -> Result<Self> {
        let parts: Vec<_> = parts.into_iter().collect();
        let mut expanded = Vec::new();
        for part in &parts {
            let (first, part): (&Self, &Self) = (parts[0].borrow(), part.borrow());
            if part.shape() != first.shape() {
                return Err(first.misfit("stack", format!("{:?} differs from it", part.shape())));
            }
            expanded.push(part.expand_dims(axis)?);
        }
        Self::join("stack", expanded, axis)
    }

    #[track_caller]
    fn join(name: &str, mut parts: Vec<Self>, axis: impl Index) -> Result<Self> {
        let Some(first) = parts.first().cloned() else {
            return Err(Error::new(ErrorKind::Shape, name, "there are no tensors to join"));
        };
        let axis = first.axis(name, axis)?;
        let dtype = parts.iter().fold(first.dtype, |dtype, part| common_type(dtype, part.dtype));
        let mut shape = Dims::from_slice(first.shape());
        shape[axis] = 0;
        for part in &mut parts {
            first.agrees_outside(name, axis, part)?;
            shape[axis] += part.shape()[axis];
            *part = part.cast(dtype)?;
        }
        let filled: Vec<_> = parts.iter().filter(|part| part.size() > 0).collect();
        count(name, &shape)?;
        let joined = match filled[..] {
            [] => first.constant(0, dtype, &shape),
            [only] => only.view(only.layout.clone()),
            _ => {
                runtime::push(Op::Concat { axis }, &Vec::from_iter(filled.into_iter().map(Self::input)), dtype, &shape)?
            }
        };
        Ok(noted(Call::Concat(axis), &parts.iter().collect::<Vec<_>>(), joined))
    }

    /// This tensor with `part` in place of the slice along `axis` that begins at `start`. Their other sizes must agree.
    ///
    /// If nothing else holds this tensor when the queue runs, only the part is written. A new `start` costs no new
    /// plan, so this is how to fill a key-value cache: `cache = cache.slice_update(1, position, &key)?`.
    #[track_caller]
    pub fn slice_update(&self, axis: impl Index, start: usize, part: &Self) -> Result<Self> {
        let name = "slice_update";
        let axis = self.axis(name, axis)?;
        self.agrees_outside(name, axis, part)?;
        if start.saturating_add(part.shape()[axis]) > self.shape()[axis] {
            return Err(self.misfit(name, format!("{:?} at {start} passes the end of axis {axis}", part.shape())));
        }
        let dtype = common_type(self.dtype, part.dtype);
        let (base, part) = (self.cast(dtype)?, part.cast(dtype)?);
        let updated = if part.size() == 0 {
            base.view(base.layout.clone())
        } else {
            let before = start * self.shape()[axis + 1..].iter().product::<usize>();
            let shift = self.constant((before - before % 4) as u32, DType::I32, &[]);
            let inputs = [&base, &part, &shift].map(Self::input);
            runtime::push(Op::Update { offset: before % 4 }, &inputs, dtype, self.shape())?
        };
        Ok(noted(Call::Update { axis, start }, &[&base, &part], updated))
    }

    /// Checks that `part` is on the same device, and has the same sizes but for that of `axis`.
    #[track_caller]
    pub(super) fn agrees_outside(&self, name: &str, axis: usize, part: &Self) -> Result<()> {
        self.same_device(name, part)?;
        let agrees = |other: usize| other == axis || part.shape()[other] == self.shape()[other];
        if part.rank() != self.rank() || !(0..part.rank()).all(agrees) {
            return Err(self.misfit(name, format!("{:?} differs from it outside axis {axis}", part.shape())));
        }
        Ok(())
    }

    /// Cuts an axis into `count` equal parts.
    #[track_caller]
    pub fn split(&self, count: usize, axis: impl Index) -> Result<Vec<Self>> {
        let axis = self.axis("split", axis)?;
        let size = self.shape()[axis];
        if count == 0 || count > size.max(1) || !size.is_multiple_of(count) {
            return Err(self.misfit("split", format!("axis {axis} does not divide into {count} equal parts")));
        }
        self.equal_parts("split", axis, count, size / count)
    }

    /// Cuts an axis into parts of the given sizes, which must add up to its own.
    #[track_caller]
    pub fn split_sizes(&self, sizes: impl AsRef<[usize]>, axis: impl Index) -> Result<Vec<Self>> {
        let (sizes, axis) = (sizes.as_ref(), self.axis("split", axis)?);
        if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(self.shape()[axis]) {
            return Err(self.misfit("split", format!("the sizes {sizes:?} do not add up to that of axis {axis}")));
        }
        let mut start = 0;
        let mut parts = Vec::with_capacity(sizes.len());
        for &size in sizes {
            parts.push(self.view(self.narrowed(axis, start, size)));
            start += size;
        }
        note(Call::Split(axis), &[self], &parts);
        Ok(parts)
    }

    /// The tensors along an axis, each without that axis.
    #[track_caller]
    pub fn unstack(&self, axis: impl Index) -> Result<Vec<Self>> {
        let axis = self.axis("unstack", axis)?;
        self.equal_parts("unstack", axis, self.shape()[axis], 1)?.iter().map(|part| part.squeeze(axis)).collect()
    }

    #[track_caller]
    fn equal_parts(&self, name: &str, axis: usize, count: usize, size: usize) -> Result<Vec<Self>> {
        if count > MAX_PARTS {
            return Err(self.misfit(name, format!("{count} parts are more than the {MAX_PARTS} allowed")));
        }
        self.split_sizes(vec![size; count], axis)
    }

    /// Surrounds it with a value: `widths` gives `(before, after)` for each axis.
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: impl Operand) -> Result<Self> {
        let (widths, value) = (widths.as_ref(), value.beside(self)?);
        if widths.len() != self.rank() {
            return Err(self.misfit("pad", format!("{widths:?} must give one pair of widths for each axis")));
        }
        let mut padded = self.clone();
        for (axis, &(before, after)) in widths.iter().enumerate().filter(|&(_, &widths)| widths != (0, 0)) {
            let mut shape = Dims::from_slice(padded.shape());
            shape[axis] = before;
            let before = value.broadcast_to(&shape)?;
            shape[axis] = after;
            padded = Self::join("pad", vec![before, padded, value.broadcast_to(&shape)?], axis)?;
        }
        Ok(padded)
    }
}
