//! The inner loop of the matrix product: a few rows by two vectors of results, held in registers.

use super::factor::Strided;
use crate::simd::{MAX_WIDTH, Routine, Target};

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
    pub out: *mut f32,
    pub out_by_row: usize,
    /// Whether each row of `out` has room for whole vectors.
    pub is_padded: bool,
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
    let (mut b, mut out, mut left) = (strip.b, strip.out, strip.columns);
    if strip.is_padded {
        left = left.next_multiple_of(T::WIDTH);
    }
    // SAFETY: the caller passes a strip of `R` rows, and these are its panels.
    unsafe {
        // Where there are registers for two panels, each element of the left factor is loaded half as often.
        while T::WIDTH == MAX_WIDTH && left >= 4 * T::WIDTH {
            tile::<T, R, 4>(strip, b, out, left);
            (b, out, left) =
                (b.wrapping_add(2 * strip.b_by_panel), out.wrapping_add(4 * T::WIDTH), left - 4 * T::WIDTH);
        }
        while left > T::WIDTH {
            tile::<T, R, 2>(strip, b, out, left);
            (b, out) = (b.wrapping_add(strip.b_by_panel), out.wrapping_add(2 * T::WIDTH));
            left = left.saturating_sub(2 * T::WIDTH);
        }
        if left > 0 {
            tile::<T, R, 1>(strip, b, out, left);
        }
    }
}

/// `room` is the columns from `out` on that may be written, which is all of them for more than one panel.
#[inline(always)]
unsafe fn tile<T: Target, const R: usize, const V: usize>(
    strip: &Strip,
    mut b: *const f32,
    out: *mut f32,
    room: usize,
) {
    let Strided { start: mut a, by_line, by_depth } = strip.a;
    // SAFETY: the caller passes `R` rows, and `V` vectors of the panel and of the results.
    unsafe {
        let mut sums = [[T::splat(0.0); V]; R];
        for _ in 0..strip.depth {
            let mut right = [T::splat(0.0); V];
            for (vector, right) in right.iter_mut().enumerate() {
                *right = T::load(b.add(vector / 2 * strip.b_by_panel + vector % 2 * T::WIDTH));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let left = T::splat(*a.offset(row as isize * by_line));
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = T::mul_add(left, right, *sum);
                }
            }
            (a, b) = (a.wrapping_offset(by_depth), b.wrapping_offset(strip.b_by_depth));
        }
        if V <= 2 && room < V * T::WIDTH {
            let mut spill = [[0.0; 2 * MAX_WIDTH]; R];
            for (spill, sums) in spill.iter_mut().zip(sums) {
                for (vector, sum) in sums.into_iter().enumerate() {
                    T::store(spill.as_mut_ptr().add(vector * T::WIDTH), sum);
                }
            }
            return write_edge(strip, &spill, out, room);
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let out = out.add(row * strip.out_by_row + vector * T::WIDTH);
                T::store(out, if strip.accumulate { T::add(T::load(out), sum) } else { sum });
            }
        }
    }
}

/// Writes the first `columns` of each row of sums, where whole vectors would reach past the result's edge.
#[inline(never)]
unsafe fn write_edge(strip: &Strip, sums: &[[f32; 2 * MAX_WIDTH]], out: *mut f32, columns: usize) {
    for (row, sums) in sums.iter().enumerate() {
        // SAFETY: the caller passes these columns of the strip's results.
        let out = unsafe { std::slice::from_raw_parts_mut(out.add(row * strip.out_by_row), columns) };
        match strip.accumulate {
            true => out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum),
            false => out.copy_from_slice(&sums[..columns]),
        }
    }
}
