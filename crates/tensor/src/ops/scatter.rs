//! Scatters that do not add. The updates are sorted by index, so that each slice of the result finds its own by
//! bisection: no two threads write one place, and the result never varies.

use super::operand::{common_type, number_type};
use super::scan::Combine;
use crate::{DType, Index, Result, Side, Tensor};

impl Tensor {
    /// Replaces each slice along `axis` that an index names by its slice of `updates`. Of repeats, the last wins.
    /// The shapes are those of [`scatter_add`](Self::scatter_add).
    #[doc(alias = "scatter_update")]
    #[track_caller]
    pub fn scatter_set(&self, indices: &Self, updates: &Self, axis: impl Index) -> Result<Self> {
        self.scatter("scatter_set", indices, updates, axis, None)
    }

    /// As [`scatter_add`](Self::scatter_add), but each element becomes the greatest of itself and its updates.
    #[track_caller]
    pub fn scatter_max(&self, indices: &Self, updates: &Self, axis: impl Index) -> Result<Self> {
        self.scatter("scatter_max", indices, updates, axis, Some(|a, b| a.maximum(b)))
    }

    /// As [`scatter_add`](Self::scatter_add), but each element becomes the least of itself and its updates.
    #[track_caller]
    pub fn scatter_min(&self, indices: &Self, updates: &Self, axis: impl Index) -> Result<Self> {
        self.scatter("scatter_min", indices, updates, axis, Some(|a, b| a.minimum(b)))
    }

    /// As [`scatter_add`](Self::scatter_add), but each element is multiplied by its updates.
    #[track_caller]
    pub fn scatter_prod(&self, indices: &Self, updates: &Self, axis: impl Index) -> Result<Self> {
        self.scatter("scatter_prod", indices, updates, axis, Some(|a, b| a * b))
    }

    #[track_caller]
    fn scatter(
        &self,
        name: &'static str,
        indices: &Self,
        updates: &Self,
        axis: impl Index,
        combine: Option<Combine>,
    ) -> Result<Self> {
        let axis = self.axis(name, axis)?;
        let dtype = common_type(self.dtype, updates.dtype);
        let updates = self.updates_as_rows(name, indices, updates, axis)?;
        if updates.size() == 0 {
            return self.cast(dtype);
        }
        let (rows, count) = (self.shape()[axis], indices.size());
        let base = self.reshape([updates.shape()[0], rows, updates.shape()[2]])?;
        let indices = indices.flatten()?.in_range(name, "index", rows)?;
        let order = indices.argsort(0)?;
        let sorted = indices.gather(&order, 0)?;

        let targets = Self::positions(&self.device, &[rows]);
        let last = (sorted.searchsorted(&targets, Side::Right)? - 1)?.maximum(0)?;
        let is_named = sorted.gather(&last, 0)?.equal(&targets)?.reshape([rows, 1])?;
        let scattered = match combine {
            None => is_named.select(updates.gather(&order.gather(&last, 0)?, 1), &base)?,
            Some(combine) => {
                let wide =
                    updates.gather(&order, 1)?.cast(if dtype.is_float() { DType::F32 } else { number_type(dtype) })?;
                let totals = wide.scan(1, Some(&sorted.reshape([1, count, 1])?), combine)?;
                base.combined_where(&is_named, &totals.gather(&last, 1)?, combine)?
            }
        };
        scattered.cast(dtype)?.reshape(self.shape())
    }
}
