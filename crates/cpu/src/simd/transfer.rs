//! Moving runs of elements between buffers and blocks of 32-bit words.

use half::f16;

use super::{Routine, Simd, Target};
use crate::frame::Elements;

/// Reads `len` elements that lie `stride` apart.
///
/// # Safety
/// They exist, and `out` has room for them elsewhere.
#[inline]
pub(crate) unsafe fn read(simd: Simd, from: Elements, stride: isize, out: *mut u32, len: usize) {
    let (words, halves) = (from.start.cast::<u32>(), from.start.cast::<f16>());
    // SAFETY: as the caller promises.
    unsafe {
        match (from.is_half, stride) {
            (false, 1) => out.copy_from_nonoverlapping(words, len),
            (false, _) => (0..len).for_each(|i| *out.add(i) = *words.offset(i as isize * stride)),
            (true, 1) => simd.pick::<Widen>()(&(halves, out.cast(), len)),
            (true, _) => (0..len).for_each(|i| *out.add(i) = (*halves.offset(i as isize * stride)).to_f32().to_bits()),
        }
    }
}

/// Writes `len` elements `stride` apart.
///
/// # Safety
/// Both sides have them, and do not overlap.
#[inline]
pub(crate) unsafe fn write(simd: Simd, from: *const u32, to: Elements, stride: isize, len: usize) {
    let (words, halves, floats) = (to.start.cast::<u32>(), to.start.cast::<f16>(), from.cast::<f32>());
    // SAFETY: as the caller promises.
    unsafe {
        match (to.is_half, stride) {
            (false, 1) => words.copy_from_nonoverlapping(from, len),
            (false, _) => (0..len).for_each(|i| *words.offset(i as isize * stride) = *from.add(i)),
            (true, 1) => simd.pick::<Narrow>()(&(floats, halves, len)),
            (true, _) => (0..len).for_each(|i| *halves.offset(i as isize * stride) = f16::from_f32(*floats.add(i))),
        }
    }
}

/// Reads a tile of at least 8 by 8 words, whose columns are packed and lie `stride` apart, row by row.
///
/// # Safety
/// It exists, and `out` has room for it elsewhere.
pub(crate) unsafe fn transpose(simd: Simd, from: *const u32, stride: isize, out: *mut u32, shape: [usize; 2]) {
    // SAFETY: as the caller promises.
    unsafe { simd.pick::<Transpose>()(&(from.cast(), stride, out.cast(), shape)) }
}

struct Transpose;

impl Routine for Transpose {
    type Args = (*const f32, isize, *mut f32, [usize; 2]);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, stride, out, [rows, columns]): &Self::Args) {
        // The last square along each axis overlaps the one before it.
        for column in (0..columns).step_by(8).map(|column| column.min(columns - 8)) {
            for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
                // SAFETY: the square lies in the tile.
                unsafe {
                    let from = from.offset(column as isize * stride + row as isize);
                    T::transpose(from, stride, out.add(row * columns + column), columns as isize);
                }
            }
        }
    }
}

struct Widen;

impl Routine for Widen {
    type Args = (*const f16, *mut f32, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, to, len): &Self::Args) {
        let whole = len / T::WIDTH * T::WIDTH;
        // SAFETY: both sides have `len` elements.
        unsafe {
            for at in (0..whole).step_by(T::WIDTH) {
                T::store(to.add(at), T::load_halves(from.add(at)));
            }
            for at in whole..len {
                *to.add(at) = (*from.add(at)).to_f32();
            }
        }
    }
}

struct Narrow;

impl Routine for Narrow {
    type Args = (*const f32, *mut f16, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, to, len): &Self::Args) {
        let whole = len / T::WIDTH * T::WIDTH;
        // SAFETY: both sides have `len` elements.
        unsafe {
            for at in (0..whole).step_by(T::WIDTH) {
                T::store_halves(to.add(at), T::load(from.add(at)));
            }
            for at in whole..len {
                *to.add(at) = f16::from_f32(*from.add(at));
            }
        }
    }
}
