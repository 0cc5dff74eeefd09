//! The loops for a quantized matrix whose runs are its lines. Each block is decoded in registers.

use std::marker::PhantomData;

use tinsmith_graph::blocks::{BLOCK, Blocks, GROUP, Scales};

use super::{AHEAD, Matrices, Piece};
use crate::frame::Frame;
use crate::memory::LINE;
use crate::simd::quantized::{Format, GroupScales, with_format};
use crate::simd::{Routine, Simd, Target, transfer};

/// Lines that are read side by side.
const STREAMS: usize = 4;
const BLOCKS_IN_GROUP: usize = GROUP / BLOCK;

pub(super) fn pick(simd: Simd, blocks: Blocks, matrix: &Matrices, frame: &Frame<'_>) -> unsafe fn(&Piece) {
    let places = [matrix.at(frame, 0, 0, 0).index as usize, matrix.by_line.unsigned_abs(), matrix.depth];
    match places.iter().all(|place| place.is_multiple_of(BLOCK)) {
        true => with_format!(blocks, F => simd.pick::<Dots<F>>()),
        false => ragged,
    }
}

/// For lines that are whole blocks.
struct Dots<F>(PhantomData<F>);

impl<F: Format> Routine for Dots<F> {
    type Args = Piece;

    #[inline(always)]
    unsafe fn run<T: Target>(piece: &Piece) {
        // Lines that are so far apart start at the same block of their groups.
        let apart = piece.lines / STREAMS / BLOCKS_IN_GROUP * BLOCKS_IN_GROUP;
        let (mut many, mut one) = ([GroupScales::ZERO; STREAMS], [GroupScales::ZERO]);
        // SAFETY: the lines lie in the piece.
        unsafe {
            for line in 0..apart {
                dots::<T, F, STREAMS>(piece, line, apart, &mut many);
            }
            for line in apart * STREAMS..piece.lines {
                dots::<T, F, 1>(piece, line, 0, &mut one);
            }
        }
    }
}

#[inline(always)]
unsafe fn dots<T: Target, F: Format, const N: usize>(
    piece: &Piece,
    first: usize,
    apart: usize,
    scales: &mut [GroupScales; N],
) {
    let bytes = F::BLOCKS.group_bytes();
    let start = (piece.matrix.index as isize + first as isize * piece.stride) as usize;
    let by_stream = apart as isize * piece.stride / GROUP as isize * bytes as isize;
    let (mut group, mut skipped) = (piece.matrix.start.wrapping_add(start / GROUP * bytes), start % GROUP / BLOCK);
    let (mut vector, mut left) = (piece.vector, piece.depth / BLOCK);
    // SAFETY: the caller passes `N` lines of the piece, which are whole groups apart.
    unsafe {
        let mut sums = [T::splat(0.0); N];
        while left > 0 {
            let count = left.min(BLOCKS_IN_GROUP - skipped);
            for (line, scales) in scales.iter_mut().enumerate() {
                let group = group.offset(line as isize * by_stream);
                scales.read::<T, F>(group);
                // Otherwise the line before this one has asked.
                if skipped == 0 {
                    for at in (0..bytes).step_by(LINE) {
                        T::prefetch(group.wrapping_add(AHEAD + at));
                    }
                }
            }
            for block in skipped..skipped + count {
                for (line, (sum, scales)) in sums.iter_mut().zip(&*scales).enumerate() {
                    let group = group.offset(line as isize * by_stream);
                    for at in (0..BLOCK / T::WIDTH).map(|index| index * T::WIDTH) {
                        *sum =
                            T::mul_add(scales.decode::<T, F, false>(group, block, at), T::load(vector.add(at)), *sum);
                    }
                }
                vector = vector.add(BLOCK);
            }
            (group, skipped, left) = (group.wrapping_add(bytes), 0, left - count);
        }
        for (line, sum) in sums.into_iter().enumerate() {
            *piece.out.add(first + line * apart) = T::sum(sum);
        }
    }
}

/// For a view whose lines begin or end within a block, which no model has.
unsafe fn ragged(piece: &Piece) {
    let mut words = [0; GROUP];
    for line in 0..piece.lines {
        let mut total = 0.0;
        for start in (0..piece.depth).step_by(GROUP) {
            let (from, len) = (piece.matrix.offset(line as isize * piece.stride + start as isize), piece.depth - start);
            // SAFETY: the run lies in the piece.
            let vector = unsafe {
                transfer::read(Simd::Portable, from, 1, words.as_mut_ptr(), len.min(GROUP));
                std::slice::from_raw_parts(piece.vector.add(start), len)
            };
            total += words.iter().zip(vector).map(|(&word, factor)| f32::from_bits(word) * factor).sum::<f32>();
        }
        // SAFETY: there is room for each line's result.
        unsafe { *piece.out.add(line) = total };
    }
}
