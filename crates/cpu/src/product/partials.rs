//! Where a result is small and its sums are long, as a filter's gradient is, threads share out the terms, and add up
//! afterwards.
//!
//! The shares depend only on the shapes, so the bits do not depend on the number of threads.

use std::ops::Range;

use crate::frame::Frame;
use crate::program::{Epilogue, Tile};

/// The results that are added up at a time.
const BLOCK: usize = 4096;

/// A matrix of sums for each share, in shared scratch memory.
pub(super) struct Partials {
    pub shares: usize,
    terms: usize,
    rows: usize,
    columns: usize,
    start: usize,
}

impl Partials {
    /// Adds what it needs to `shared`, a count of scratch words.
    pub fn new(shares: usize, terms: usize, [rows, columns]: [usize; 2], shared: &mut usize) -> Self {
        let start = *shared;
        *shared += shares * rows * columns;
        Self { shares, terms, rows, columns, start }
    }

    pub fn terms(&self, share: usize) -> Range<usize> {
        share * self.terms / self.shares..(share + 1) * self.terms / self.shares
    }

    pub fn at(&self, frame: &Frame<'_>, share: usize, row: usize, column: usize) -> *mut f32 {
        frame.shared.wrapping_add(self.start + (share * self.rows + row) * self.columns + column).cast()
    }

    /// Keeps a part of the sums of the share `tile.batch`, whose rows lie `stride` apart.
    ///
    /// # Safety
    /// The frame is the kernel's, the tile lies in the matrix and is this thread's alone, and `sums` holds it.
    pub unsafe fn keep(&self, frame: &Frame<'_>, tile: &Tile, sums: *const f32, stride: usize) {
        for row in 0..tile.rows {
            let to = self.at(frame, tile.batch, tile.row + row, tile.column);
            // SAFETY: as the caller promises.
            unsafe { to.copy_from_nonoverlapping(sums.add(row * stride), tile.columns) };
        }
    }

    /// Adds the shares in order, and finishes the totals.
    ///
    /// # Safety
    /// The frame is the kernel's, and every sum has been kept.
    pub unsafe fn finish(&self, frame: &Frame<'_>, epilogue: &Epilogue) {
        let tall = (BLOCK / self.columns).max(1);
        // SAFETY: each task has its own rows of every share and of the result.
        frame.each_task(self.rows.div_ceil(tall), &|task, scratch| unsafe {
            let (row, columns) = (task * tall, self.columns);
            let rows = tall.min(self.rows - row);
            let totals = std::slice::from_raw_parts_mut(self.at(frame, 0, row, 0), rows * columns);
            for share in 1..self.shares {
                let sums = std::slice::from_raw_parts(self.at(frame, share, row, 0), rows * columns);
                totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
            let tile = Tile { batch: 0, row, rows, column: 0, columns };
            epilogue.start(frame, scratch).finish(&tile, totals.as_ptr(), columns);
        });
    }
}
