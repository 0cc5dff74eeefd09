//! The loops for a matrix of floats, of 32 bits or of 16.

use std::marker::PhantomData;

use tinsmith_graph::Encoding;

use super::{AHEAD, Piece};
use crate::memory::LINE;
use crate::simd::{Routine, Simd, Target, transfer};

/// Runs of memory that are read side by side.
const STREAMS: usize = 8;

pub(super) fn pick(simd: Simd, encoding: Encoding, along_depth: bool) -> unsafe fn(&Piece) {
    match encoding {
        Encoding::Half => pick_for::<Short<true>>(simd, along_depth),
        Encoding::BFloat => pick_for::<Short<false>>(simd, along_depth),
        _ => pick_for::<f32>(simd, along_depth),
    }
}

fn pick_for<E: Element>(simd: Simd, along_depth: bool) -> unsafe fn(&Piece) {
    if along_depth { simd.pick::<Dots<E>>() } else { simd.pick::<Sweeps<E>>() }
}

trait Element: Copy + Into<f32> {
    const ENCODING: Encoding;

    #[inline(always)]
    unsafe fn load<T: Target>(from: *const Self) -> T::Vector {
        // SAFETY: the caller passes a whole vector.
        unsafe { transfer::load::<T>(Self::ENCODING, from.cast()) }
    }
}

impl Element for f32 {
    const ENCODING: Encoding = Encoding::Word;
}

/// A float of 16 bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Short<const IS_HALF: bool>(u16);

impl<const IS_HALF: bool> Element for Short<IS_HALF> {
    const ENCODING: Encoding = if IS_HALF { Encoding::Half } else { Encoding::BFloat };
}

impl<const IS_HALF: bool> From<Short<IS_HALF>> for f32 {
    #[inline(always)]
    fn from(short: Short<IS_HALF>) -> Self {
        Self::from_bits(Short::<IS_HALF>::ENCODING.decode(short.0.into()))
    }
}

/// For a matrix whose runs are its lines: a dot product for each.
struct Dots<E>(PhantomData<E>);

impl<E: Element> Routine for Dots<E> {
    type Args = Piece;

    #[inline(always)]
    unsafe fn run<T: Target>(piece: &Piece) {
        // Each stream goes through neighbouring lines, so that it is one long run for the prefetcher.
        let apart = piece.lines / STREAMS;
        // SAFETY: the lines lie in the piece.
        unsafe {
            for line in 0..apart {
                dots::<T, E, STREAMS>(piece, line, apart);
            }
            for line in apart * STREAMS..piece.lines {
                dots::<T, E, 1>(piece, line, 0);
            }
        }
    }
}

#[inline(always)]
unsafe fn dots<T: Target, E: Element, const N: usize>(piece: &Piece, first: usize, apart: usize) {
    let run =
        |line: usize| piece.matrix.start.cast::<E>().wrapping_offset((first + line * apart) as isize * piece.stride);
    let whole = piece.depth / T::WIDTH * T::WIDTH;
    // SAFETY: the caller passes `N` lines of the piece.
    unsafe {
        let mut sums = [T::splat(0.0); N];
        for step in (0..whole).step_by(T::WIDTH) {
            if (step * size_of::<E>()).is_multiple_of(LINE) {
                for line in 0..N {
                    T::prefetch(run(line).add(step).cast::<u8>().wrapping_add(AHEAD));
                }
            }
            let factor = T::load(piece.vector.add(step));
            for (line, sum) in sums.iter_mut().enumerate() {
                *sum = T::mul_add(E::load::<T>(run(line).add(step)), factor, *sum);
            }
        }
        for (line, sum) in sums.into_iter().enumerate() {
            let mut total = T::sum(sum);
            for step in whole..piece.depth {
                total += (*run(line).add(step)).into() * *piece.vector.add(step);
            }
            *piece.out.add(first + line * apart) = total;
        }
    }
}

/// For a matrix whose runs cross its lines: each run, scaled, is added to all the results.
struct Sweeps<E>(PhantomData<E>);

impl<E: Element> Routine for Sweeps<E> {
    type Args = Piece;

    #[inline(always)]
    unsafe fn run<T: Target>(piece: &Piece) {
        let whole = piece.depth / STREAMS * STREAMS;
        // SAFETY: the runs lie in the piece.
        unsafe {
            piece.out.write_bytes(0, piece.lines);
            for step in (0..whole).step_by(STREAMS) {
                sweep::<T, E, STREAMS>(piece, step);
            }
            for step in whole..piece.depth {
                sweep::<T, E, 1>(piece, step);
            }
        }
    }
}

#[inline(always)]
unsafe fn sweep<T: Target, E: Element, const N: usize>(
    &Piece { matrix, stride, vector, lines, out, .. }: &Piece,
    first: usize,
) {
    let run = |step: usize| matrix.start.cast::<E>().wrapping_offset((first + step) as isize * stride);
    let whole = lines / T::WIDTH * T::WIDTH;
    // SAFETY: the caller passes `N` runs of the piece.
    unsafe {
        let factors: [f32; N] = *vector.add(first).cast();
        for line in (0..whole).step_by(T::WIDTH) {
            let mut sum = T::load(out.add(line));
            for (step, &factor) in factors.iter().enumerate() {
                sum = T::mul_add(E::load::<T>(run(step).add(line)), T::splat(factor), sum);
            }
            T::store(out.add(line), sum);
        }
        for line in whole..lines {
            for (step, factor) in factors.iter().enumerate() {
                *out.add(line) += (*run(step).add(line)).into() * factor;
            }
        }
    }
}
