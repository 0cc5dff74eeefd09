//! The inner loop of the matrix product: a few rows by two vectors of results, held in registers.

use super::factor::Strided;
use crate::simd::{Routine, Target};

/// The rows in a register tile. With two vectors to a row, the sums and their operands fill 15 of AVX2's 16 registers.
pub(super) const ROWS: usize = 6;

/// Up to [`ROWS`] rows of the left factor, times panels of the right one.
pub(super) struct Strip {
    pub a: Strided,
    pub rows: usize,
    pub depth: usize,
    /// The first panel. Each is two vectors wide, and can be read up to the vector that holds the last column.
    pub b: *const f32,
    pub b_by_depth: isize,
    pub b_by_panel: usize,
    pub columns: usize,
    /// Each row has room for whole vectors.
    pub out: *mut f32,
    pub out_by_row: usize,
    /// Adds to what `out` holds.
    pub accumulate: bool,
}

pub(super) struct Multiply;

impl Routine for Multiply {
    type Args = Strip;

    #[inline(always)]
    unsafe fn run<T: Target>(strip: &Strip) {
        // SAFETY: the strip has this many rows.
        unsafe {
            match strip.rows {
                1 => panels::<T, 1>(strip),
                2 => panels::<T, 2>(strip),
                3 => panels::<T, 3>(strip),
                4 => panels::<T, 4>(strip),
                5 => panels::<T, 5>(strip),
                _ => panels::<T, ROWS>(strip),
            }
        }
    }
}

#[inline(always)]
unsafe fn panels<T: Target, const R: usize>(strip: &Strip) {
    let vectors = strip.columns.div_ceil(T::WIDTH);
    let (mut b, mut out) = (strip.b, strip.out);
    // SAFETY: the caller passes a strip of `R` rows, and these are its panels.
    unsafe {
        for _ in 0..vectors / 2 {
            tile::<T, R, 2>(strip, b, out);
            (b, out) = (b.wrapping_add(strip.b_by_panel), out.wrapping_add(2 * T::WIDTH));
        }
        if vectors % 2 == 1 {
            tile::<T, R, 1>(strip, b, out);
        }
    }
}

#[inline(always)]
unsafe fn tile<T: Target, const R: usize, const V: usize>(strip: &Strip, mut b: *const f32, out: *mut f32) {
    let Strided { start: mut a, by_line, by_depth } = strip.a;
    // SAFETY: the caller passes `R` rows, and `V` vectors of the panel and of the results.
    unsafe {
        let mut sums = [[T::splat(0.0); V]; R];
        for _ in 0..strip.depth {
            let mut right = [T::splat(0.0); V];
            for (vector, right) in right.iter_mut().enumerate() {
                *right = T::load(b.add(vector * T::WIDTH));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let left = T::splat(*a.offset(row as isize * by_line));
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = T::mul_add(left, right, *sum);
                }
            }
            (a, b) = (a.wrapping_offset(by_depth), b.wrapping_offset(strip.b_by_depth));
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let out = out.add(row * strip.out_by_row + vector * T::WIDTH);
                T::store(out, if strip.accumulate { T::add(T::load(out), sum) } else { sum });
            }
        }
    }
}
