//! Small matrices in a thread's scratch memory, for kernels that make many products of their own.

use std::ops::Range;

use super::factor::Strided;
use super::micro::{Multiply, ROWS, Strip};
use crate::simd::Simd;
use crate::simd::lanes::LANES;

/// Floats in scratch memory. Each row has room for whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *mut f32,
    pub stride: usize,
}

/// Hands out a thread's scratch memory, or from a null pointer only counts it.
pub(super) struct Carver {
    start: *mut f32,
    pub words: usize,
}

impl Carver {
    pub fn new(start: *mut u32) -> Self {
        Self { start: start.cast(), words: 0 }
    }

    pub fn matrix(&mut self, rows: usize, columns: usize) -> Matrix {
        let matrix = Matrix { start: self.start.wrapping_add(self.words), stride: columns.next_multiple_of(LANES) };
        self.words += rows * matrix.stride;
        matrix
    }
}

impl Matrix {
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + column)
    }

    pub fn rows_from(self, row: usize) -> Self {
        Self { start: self.at(row, 0), ..self }
    }

    pub fn plain(self) -> Strided {
        Strided { start: self.start, by_line: self.stride as isize, by_depth: 1 }
    }

    pub fn transposed(self) -> Strided {
        Strided { start: self.start, by_line: 1, by_depth: self.stride as isize }
    }

    /// # Safety
    /// It has this many rows.
    pub unsafe fn clear(self, rows: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.start.write_bytes(0, rows * self.stride) };
    }

    /// Writes the transpose of its first `[rows, columns]` to `to`.
    ///
    /// # Safety
    /// Both are large enough, and do not overlap.
    pub unsafe fn transpose_to(self, to: Self, [rows, columns]: [usize; 2]) {
        for row in 0..rows {
            // SAFETY: as the caller promises.
            (0..columns).for_each(|column| unsafe { *to.at(column, row) = *self.at(row, column) });
        }
    }
}

pub(super) fn blocks(end: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..end).step_by(size).map(move |first| first..end.min(first + size))
}

/// `out = a × b` or `out += a × b`, for `[rows, depth] × [depth, columns]`.
///
/// # Safety
/// The three have those sizes, and `out` overlaps neither factor.
pub(super) unsafe fn multiply(
    simd: Simd,
    a: Strided,
    b: Matrix,
    out: Matrix,
    [rows, depth, columns]: [usize; 3],
    accumulate: bool,
) {
    let multiply = simd.pick::<Multiply>();
    for strip in blocks(rows, ROWS) {
        let strip = Strip {
            a: Strided { start: a.start.wrapping_offset(strip.start as isize * a.by_line), ..a },
            rows: strip.len(),
            depth,
            b: b.start,
            b_by_depth: b.stride as isize,
            b_by_panel: 2 * simd.width(),
            columns,
            out: out.at(strip.start, 0),
            out_by_row: out.stride,
            is_padded: true,
            accumulate,
        };
        // SAFETY: as the caller promises, and a matrix's rows have room for whole vectors.
        unsafe { multiply(&strip) };
    }
}
