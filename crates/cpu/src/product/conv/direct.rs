//! The inner loops of depthwise convolution.

use std::ops::Range;

use smallvec::SmallVec;

use crate::simd::{Routine, Target};
use crate::sweep::Sweep;

/// The sums that are worked on at a time. They stay in the first-level cache.
pub(super) const BLOCK: usize = 2048;

/// Some rows of a sweep by `stride` channels: whole vectors, the last of which may pass the channels that are wanted.
pub(super) struct Block {
    pub sweep: *const Sweep,
    pub taps: *const [usize],
    pub rows: Range<usize>,
    /// The operands at the block's first channel. Each has `channels` to a pixel or a tap.
    pub source: *const f32,
    pub other: *const f32,
    pub channels: usize,
    pub stride: usize,
    pub sums: *mut f32,
}

/// The vectors of sums that are held in registers.
const HELD: usize = 4;

/// With the filter as the other operand, makes a row of sums for each row of the block.
pub(super) struct OverTaps;

impl Routine for OverTaps {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<T: Target>(&Block { sweep, taps, ref rows, source, other, channels, stride, sums }: &Block) {
        // SAFETY: the runs lie in the operands, whose padding covers a vector, and the block fits `sums`.
        unsafe {
            let (sweep, taps) = (&*sweep, &*taps);
            let (by_pixel, whole) = (sweep.source_step() * channels, stride - stride % (HELD * T::WIDTH));
            if taps.is_empty() {
                sums.write_bytes(0, rows.len() * stride);
            }
            let mut terms = SmallVec::<[Term; 32]>::new();
            sweep.each_run(
                rows.clone(),
                0..taps.len(),
                #[inline(always)]
                |run| {
                    let pixels = source.add(run.source * channels).wrapping_sub(run.inside.start * by_pixel);
                    terms.push(Term { rows: run.inside, pixels, weights: other.add(taps[run.tap] * channels) });
                    if terms.len() < taps.len() {
                        return;
                    }
                    for row in run.rows {
                        let (terms, sums) = (&terms[..], sums.add(row * stride));
                        for channel in (0..whole).step_by(HELD * T::WIDTH) {
                            sum_terms::<T, HELD>(terms, row, by_pixel, channel, sums);
                        }
                        for channel in (whole..stride).step_by(T::WIDTH) {
                            sum_terms::<T, 1>(terms, row, by_pixel, channel, sums);
                        }
                    }
                    terms.clear();
                },
            );
        }
    }
}

/// One tap along a line: the rows that it counts for, where its pixel would be at row 0, and its weights.
struct Term {
    rows: Range<usize>,
    pixels: *const f32,
    weights: *const f32,
}

#[inline(always)]
unsafe fn sum_terms<T: Target, const V: usize>(
    terms: &[Term],
    row: usize,
    by_pixel: usize,
    channel: usize,
    out: *mut f32,
) {
    // SAFETY: the caller passes `V` vectors of channels.
    unsafe {
        let mut sums = [T::splat(0.0); V];
        for term in terms {
            if term.rows.contains(&row) {
                multiply_add::<T, V>(
                    &mut sums,
                    term.pixels.wrapping_add(row * by_pixel + channel),
                    term.weights.add(channel),
                );
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            T::store(out.add(channel + vector * T::WIDTH), sum);
        }
    }
}

#[inline(always)]
unsafe fn multiply_add<T: Target, const V: usize>(sums: &mut [T::Vector; V], a: *const f32, b: *const f32) {
    for (vector, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller passes `V` vectors on each side.
        *sum = unsafe { T::mul_add(T::load(a.add(vector * T::WIDTH)), T::load(b.add(vector * T::WIDTH)), *sum) };
    }
}

/// With the response as the other operand, adds to a row of sums for each tap of the window.
pub(super) struct OverPixels;

impl Routine for OverPixels {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<T: Target>(&Block { sweep, taps, ref rows, source, other, channels, stride, sums }: &Block) {
        // SAFETY: the runs lie in the operands, whose padding covers a vector, and the taps fit `sums`.
        unsafe {
            let (sweep, taps) = (&*sweep, &*taps);
            let (by_pixel, whole) = (sweep.source_step() * channels, stride - stride % (HELD * T::WIDTH));
            // A few rows at a time, so that every tap finds them in the cache.
            let tall = (BLOCK / stride).max(1);
            for first in rows.clone().step_by(tall) {
                sweep.each_run(
                    first..rows.end.min(first + tall),
                    0..taps.len(),
                    #[inline(always)]
                    |run| {
                        let image = (source.add(run.source * channels), by_pixel);
                        let response = (other.add((first + run.inside.start) * channels), channels);
                        let sums = sums.add(taps[run.tap] * stride);
                        for channel in (0..whole).step_by(HELD * T::WIDTH) {
                            sum_pixels::<T, HELD>([image, response], run.inside.len(), channel, sums);
                        }
                        for channel in (whole..stride).step_by(T::WIDTH) {
                            sum_pixels::<T, 1>([image, response], run.inside.len(), channel, sums);
                        }
                    },
                );
            }
        }
    }
}

/// Each operand comes with the floats from one of its pixels to the next.
#[inline(always)]
unsafe fn sum_pixels<T: Target, const V: usize>(
    [a, b]: [(*const f32, usize); 2],
    pixels: usize,
    channel: usize,
    out: *mut f32,
) {
    // SAFETY: the caller passes this many pixels, with `V` vectors of channels.
    unsafe {
        let mut sums = [T::splat(0.0); V];
        for pixel in 0..pixels {
            multiply_add::<T, V>(&mut sums, a.0.add(pixel * a.1 + channel), b.0.add(pixel * b.1 + channel));
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            let total = out.add(channel + vector * T::WIDTH);
            T::store(total, T::add(T::load(total), sum));
        }
    }
}
