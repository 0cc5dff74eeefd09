//! Operations that repeat, rotate or pick out elements by their places.

use crate::axes::signed;
use crate::watch::{self, Level};
use crate::{Index, Result, Tensor};

impl Tensor {
    /// Moves one axis to another place, and keeps the order of the rest.
    #[doc(alias = "moveaxis")]
    #[track_caller]
    pub fn move_axis(&self, from: impl Index, to: impl Index) -> Result<Self> {
        let (from, to) = (self.axis("move_axis", from)?, self.axis("move_axis", to)?);
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(order)
    }

    /// Repeats each element `times` times along an axis, so `[1, 2]` becomes `[1, 1, 2, 2]`.
    #[track_caller]
    pub fn repeat(&self, times: usize, axis: impl Index) -> Result<Self> {
        let axis = self.axis("repeat", axis)?;
        self.copies(axis, axis + 1, times)
    }

    /// Repeats the whole tensor along its last axes, so `[1, 2]` becomes `[1, 2, 1, 2]`.
    /// More counts than axes add axes in front.
    #[track_caller]
    pub fn tile(&self, times: impl AsRef<[usize]>) -> Result<Self> {
        let times = times.as_ref();
        let mut tiled = self.reshape([&vec![1; times.len().saturating_sub(self.rank())], self.shape()].concat())?;
        for (axis, &times) in (0..tiled.rank()).rev().zip(times.iter().rev()) {
            tiled = tiled.copies(axis, axis, times)?;
        }
        Ok(tiled)
    }

    /// Broadcasts along a new axis at `place`, and merges that into `axis`.
    #[track_caller]
    fn copies(&self, axis: usize, place: usize, times: usize) -> Result<Self> {
        let (mut wide, mut merged) = (self.shape().to_vec(), self.shape().to_vec());
        wide.insert(place, times);
        merged[axis] = merged[axis].saturating_mul(times);
        self.expand_dims(place)?.broadcast_to(wide)?.reshape(merged)
    }

    /// Moves the elements `shift` places along an axis. Those that leave at one end come back at the other.
    #[track_caller]
    pub fn roll(&self, shift: impl Index, axis: impl Index) -> Result<Self> {
        let (shift, axis) = (signed(shift), self.axis("roll", axis)?);
        let size = self.shape()[axis];
        // An exported axis may turn out shorter than the shift.
        if watch::is_watching(Level::Parts)
            && let Ok(shift) = i32::try_from(shift)
        {
            return self.gather(&((Self::positions(&self.device, &[size]) - shift)? % size as i32)?, axis);
        }
        let cut = size - shift.rem_euclid(size.max(1) as i128) as usize;
        Self::concat([self.slice(axis, cut..)?, self.slice(axis, ..cut)?], axis)
    }

    /// Zeroes what lies above a diagonal of the last two axes: the main one for an `offset` of 0, and one above it
    /// for a positive `offset`.
    #[track_caller]
    pub fn tril(&self, offset: i32) -> Result<Self> {
        self.diagonal_offsets("tril")?.less_equal(offset)?.select(self, self.zeros_like())
    }

    /// Zeroes what lies below a diagonal of the last two axes, which is counted as for [`tril`](Self::tril).
    #[track_caller]
    pub fn triu(&self, offset: i32) -> Result<Self> {
        self.diagonal_offsets("triu")?.greater_equal(offset)?.select(self, self.zeros_like())
    }

    /// Each element's column less its row.
    #[track_caller]
    fn diagonal_offsets(&self, name: &str) -> Result<Self> {
        let &[.., rows, columns] = self.shape() else { return Err(self.misfit(name, "it needs at least two axes")) };
        Self::positions(&self.device, &[columns]) - Self::positions(&self.device, &[rows]).expand_dims(1)
    }

    /// The elements whose index along `columns` is that along `rows` plus `offset`.
    /// A last axis takes the place of those two.
    #[track_caller]
    pub fn diagonal(&self, offset: i32, rows: impl Index, columns: impl Index) -> Result<Self> {
        let (rows, columns) = (self.axis("diagonal", rows)?, self.axis("diagonal", columns)?);
        if rows == columns {
            return Err(self.misfit("diagonal", format!("axis {rows} is given twice")));
        }
        let (height, width) = (self.shape()[rows], self.shape()[columns]);
        let skipped = offset.unsigned_abs() as usize;
        let (top, left) = if offset < 0 { (skipped.min(height), 0) } else { (0, skipped.min(width)) };
        let size = (height - top).min(width - left);
        let square = self.slice(rows, top..top + size)?.slice(columns, left..left + size)?;
        let others: Vec<_> = (0..self.rank()).filter(|&axis| axis != rows && axis != columns).collect();
        let flat: Vec<_> = others.iter().map(|&axis| self.shape()[axis]).chain([size * size]).collect();
        square.permute([others, vec![rows, columns]].concat())?.reshape(flat)?.slice_step(-1, 0.., size + 1)
    }
}
