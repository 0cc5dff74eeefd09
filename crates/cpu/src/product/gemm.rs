//! The blocked matrix product.
//!
//! A task owns a rectangle of results. For each block of the depth it packs the right factor's part, which then stays
//! in the second-level cache while a few rows of the left factor at a time pass over it. Each result is summed in an
//! order that depends only on the depth, so the rectangles may suit the number of threads.

use super::factor::{Factor, Left, MAX_DEPTH, Part, Strided};
use super::micro::{Multiply, ROWS, Strip};
use crate::frame::Frame;
use crate::program::{Started, Tile};
use crate::simd::Simd;
use crate::simd::lanes::LANES;

/// The largest rectangle.
const MAX_ROWS: usize = 86 * ROWS;
const MAX_COLUMNS: usize = 128;
/// Rows may be twice as long if they are then whole, which an epilogue reads and writes with no copy, and if a packed
/// block of the right factor has at most so many floats.
const MAX_PACKED: usize = 1 << 16;
/// Each band of rows packs the right factor again, which this many rows repay.
const MIN_BAND_ROWS: usize = 40 * ROWS;
const BANDS_PER_THREAD: usize = 4;
/// The rows of the left factor that are packed at a time: whole cache lines, if it is transposed.
const PACKED_ROWS: usize = 8 * ROWS;
/// The multiply-adds that are worth a task: about five microseconds.
const TASK_WORK: usize = 200_000;

/// What takes the results: an epilogue, or a function of what [`Started::finish`] is given.
pub(super) trait Sink {
    /// As [`Started::destination`].
    fn destination(&self, _: &Tile) -> Option<(*mut f32, usize)> {
        None
    }

    /// # Safety
    /// As for [`Started::finish`].
    unsafe fn finish(&self, part: &Tile, results: *const f32, stride: usize);
}

impl Sink for Started<'_> {
    fn destination(&self, part: &Tile) -> Option<(*mut f32, usize)> {
        Started::destination(self, part)
    }

    unsafe fn finish(&self, part: &Tile, results: *const f32, stride: usize) {
        // SAFETY: as the caller promises.
        unsafe { Started::finish(self, part, results, stride) }
    }
}

impl<F: Fn(&Tile, *const f32, usize)> Sink for F {
    unsafe fn finish(&self, part: &Tile, results: *const f32, stride: usize) {
        self(part, results, stride);
    }
}

pub(super) struct Gemm {
    simd: Simd,
    /// The batches, rows and columns of the result.
    grid: [usize; 3],
    depth: usize,
    /// The size of a rectangle, and of a block of the depth.
    rows: usize,
    columns: usize,
    block: usize,
    /// The number of rectangles, and of the tasks that share them.
    rectangles: usize,
    tasks: usize,
}

impl Gemm {
    /// `finish_cost` is the time to finish one result, in additions.
    pub fn new(
        grid @ [batches, m, n]: [usize; 3],
        depth: usize,
        finish_cost: usize,
        simd: Simd,
        threads: usize,
    ) -> Self {
        let panel = 2 * simd.width();
        let work = (batches * m * n.next_multiple_of(simd.width())).saturating_mul(depth + 2 * finish_cost);
        let worth = (work / TASK_WORK).max(1);
        let wanted = worth.min(threads);
        // Whole rows stay in one core's cache from layer to layer, and with several bands each, a slow thread is helped.
        let bands = if wanted > 1 { (m / MIN_BAND_ROWS / wanted).min(BANDS_PER_THREAD) * wanted } else { 1 };
        let block = depth.div_ceil(depth.div_ceil(MAX_DEPTH));
        let rows_are_whole = (bands > 1 || wanted == 1) && n <= 2 * MAX_COLUMNS && n * block <= MAX_PACKED;
        let mut across = if rows_are_whole { 1 } else { n.div_ceil(MAX_COLUMNS) };
        let mut down = m.div_ceil(MAX_ROWS).max(bands);
        loop {
            let (rows, columns) = (m.div_ceil(down).next_multiple_of(ROWS), n.div_ceil(across).next_multiple_of(panel));
            let rectangles = batches * m.div_ceil(rows) * n.div_ceil(columns);
            // Threads should finish together: at most an eighth of their time may go to waiting.
            let is_even = 8 * rectangles >= 7 * rectangles.next_multiple_of(wanted);
            if is_even || (rows == ROWS && columns == panel) {
                let tasks = rectangles.min(worth).min(64 * threads);
                return Self { simd, grid, depth, rows, columns, block, rectangles, tasks };
            }
            if columns == panel || rows > columns { down += 1 } else { across += 1 }
        }
    }

    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// The scratch memory that a task needs.
    pub fn words(&self) -> usize {
        self.sizes().iter().sum()
    }

    /// The floats for the packed left factor, the packed right factor and the results.
    fn sizes(&self) -> [usize; 3] {
        let result_rows = if self.block < self.depth { self.rows } else { PACKED_ROWS };
        [PACKED_ROWS * self.block, self.columns * self.block, result_rows * self.columns]
            .map(|floats| floats.next_multiple_of(LANES) + LANES)
    }

    /// # Safety
    /// The frame is the kernel's, the factors have the product's sizes, and `scratch` has [`Self::words`] words.
    pub unsafe fn run(
        &self,
        task: usize,
        frame: &Frame<'_>,
        factors: (&dyn Left, &dyn Factor),
        scratch: *mut f32,
        epilogue: &dyn Sink,
    ) {
        let [_, m, n] = self.grid;
        let (down, across) = (m.div_ceil(self.rows), n.div_ceil(self.columns));
        for index in task * self.rectangles / self.tasks..(task + 1) * self.rectangles / self.tasks {
            let (row, column) = (index / across % down * self.rows, index % across * self.columns);
            let (rows, columns) = (self.rows.min(m - row), self.columns.min(n - column));
            let area = Tile { batch: index / across / down, row, rows, column, columns };
            // SAFETY: the rectangle lies in the result.
            unsafe { self.rectangle(&area, frame, factors, scratch, epilogue) };
        }
    }

    unsafe fn rectangle(
        &self,
        area: &Tile,
        frame: &Frame<'_>,
        (a, b): (&dyn Left, &dyn Factor),
        scratch: *mut f32,
        epilogue: &dyn Sink,
    ) {
        let (multiply, width) = (self.simd.pick::<Multiply>(), self.simd.width());
        let [a_size, b_size, _] = self.sizes();
        let [packed_a, packed_b, results] = [0, a_size, a_size + b_size].map(|offset| scratch.wrapping_add(offset));
        let (batch, columns, is_ragged) = (area.batch, area.columns, !area.columns.is_multiple_of(width));
        let direct = epilogue.destination(area);
        let (results, out_by_row) = direct.unwrap_or((results, columns.next_multiple_of(width)));
        // Sums that are finished after one block of the depth need not be kept, so they reuse one hot place.
        let keeps_all = direct.is_some() || self.block < self.depth;
        // Narrow results are finished many rows at a time, since each call has a fixed cost.
        let finish_rows = if columns >= MAX_COLUMNS / 2 { 2 * ROWS } else { PACKED_ROWS };

        for start in (0..self.depth).step_by(self.block) {
            let steps = start..self.depth.min(start + self.block);
            let (depth, is_last) = (steps.len(), steps.end == self.depth);
            let part = Part { batch, lines: area.column..area.column + columns, depth: steps.clone() };
            // Packing pays only if the panels are read more than once, or many times if they lie as close already.
            let most_rows = |b: &Strided| if b.by_depth.unsigned_abs() <= MAX_COLUMNS { PACKED_ROWS } else { ROWS };
            let usable = |b: &Strided| area.rows <= most_rows(b) && b.by_line == 1 && !is_ragged;
            let (b, b_by_depth, b_by_panel) = match b.in_place(frame, &part).filter(usable) {
                Some(b) => (b.start, b.by_depth, 2 * width),
                None => {
                    // SAFETY: the part lies in the factor, and fits its scratch memory.
                    unsafe { b.pack(frame, &part, 2 * width, packed_b) };
                    (packed_b.cast_const(), 2 * width as isize, 2 * width * depth)
                }
            };

            for first in (0..area.rows).step_by(PACKED_ROWS) {
                let count = PACKED_ROWS.min(area.rows - first);
                let part = Part { batch, lines: area.row + first..area.row + first + count, depth: steps.clone() };
                // SAFETY: the part lies in the factor, and fits its scratch memory.
                let (left, by_strip) = unsafe { a.strips(frame, &part, columns <= 2 * width, packed_a) };
                for group in (0..count).step_by(finish_rows) {
                    let rows = finish_rows.min(count - group);
                    let sums = results.wrapping_add(if keeps_all { (first + group) * out_by_row } else { 0 });
                    for row in (0..rows).step_by(ROWS) {
                        let strip = Strip {
                            a: Strided { start: left.start.wrapping_offset((group + row) as isize * by_strip), ..left },
                            rows: ROWS.min(rows - row),
                            depth,
                            b,
                            b_by_depth,
                            b_by_panel,
                            columns,
                            out: sums.wrapping_add(row * out_by_row),
                            out_by_row,
                            is_padded: direct.is_none(),
                            accumulate: start > 0,
                        };
                        // SAFETY: the strip lies in the parts above, and its results in their scratch memory.
                        unsafe { multiply(&strip) };
                    }
                    if is_last && direct.is_none() {
                        let done = Tile { row: area.row + first + group, rows, ..*area };
                        // SAFETY: these rows of the rectangle are complete.
                        unsafe { epilogue.finish(&done, sums, out_by_row) };
                    }
                }
            }
        }
    }
}
