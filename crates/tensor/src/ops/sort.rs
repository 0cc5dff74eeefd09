//! Sorting. It is stable, and NaN counts as greater than any number.

use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op};

use super::operand::number_type;
use crate::record::{Call, summarized};
use crate::{DType, Index, Result, Tensor, runtime};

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
