//! A matrix times a vector. Each element of the matrix is used once, so it is streamed in the order in which it lies.

use std::marker::PhantomData;

use tinsmith_graph::Encoding;

use super::factor::Matrices;
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::program::{Epilogue, Tile};
use crate::simd::{MAX_WIDTH, Routine, Simd, Target, transfer};

/// The most lines in a piece of work, and the most of the depth in one partial sum. Both fit the first-level cache.
const MAX_LINES: usize = 2048;
const MAX_DEPTH: usize = 1024;
/// The elements of the matrix that are worth a task.
const TASK_ELEMENTS: usize = 1 << 16;
/// Runs of memory that are read side by side.
const STREAMS: usize = 8;

pub(super) struct Gemv {
    matrix: Matrices,
    vector: Matrices,
    /// Whether the results are a column, rather than a row.
    matrix_is_left: bool,
    epilogue: Epilogue,
    simd: Simd,
    /// The lines in a piece, and the number of pieces and tasks.
    lines: usize,
    pieces: usize,
    tasks: usize,
}

impl Gemv {
    pub fn suits(a: &Matrices, b: &Matrices) -> bool {
        let matrix = if b.lines == 1 { a } else { b };
        (a.lines == 1 || b.lines == 1) && (matrix.by_depth == 1 || matrix.by_line == 1)
    }

    pub fn new(a: Matrices, b: Matrices, batches: usize, epilogue: Epilogue, engine: &Engine) -> Self {
        let (matrix_is_left, threads) = (b.lines == 1, engine.threads.count());
        let (matrix, vector) = if matrix_is_left { (a, b) } else { (b, a) };
        let worth = ((batches * matrix.lines).saturating_mul(matrix.depth) / TASK_ELEMENTS).max(1);
        let cuts = matrix.lines.div_ceil(MAX_LINES).next_multiple_of(worth.min(threads).div_ceil(batches));
        // Whole vectors, so that the same lines fall in a loop's tail however they are cut.
        let lines = matrix.lines.div_ceil(cuts).next_multiple_of(MAX_WIDTH);
        let pieces = batches * matrix.lines.div_ceil(lines);
        let tasks = pieces.min(worth).min(16 * threads);
        Self { matrix, vector, matrix_is_left, epilogue, simd: engine.simd, lines, pieces, tasks }
    }
}

impl Runnable for Gemv {
    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.epilogue.words() + MAX_DEPTH + 2 * self.lines }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let Self { matrix, simd, .. } = self;
        let across = matrix.lines.div_ceil(self.lines);
        let along_depth = matrix.by_depth == 1 && (matrix.by_line != 1 || matrix.lines == 1);
        let multiply = match matrix.at(frame, 0, 0, 0).encoding {
            Encoding::Half => pick::<Short<true>>(*simd, along_depth),
            Encoding::BFloat => pick::<Short<false>>(*simd, along_depth),
            _ => pick::<f32>(*simd, along_depth),
        };
        let stride = if along_depth { matrix.by_line } else { matrix.by_depth };
        // SAFETY: the frame is the kernel's, each piece belongs to one task, and the scratch memory is as asked for.
        frame.each_task(self.tasks, &|task, scratch| unsafe {
            let epilogue = self.epilogue.start(frame, scratch);
            let vector = scratch.add(self.epilogue.words()).cast::<f32>();
            let (sums, partial) = (vector.add(MAX_DEPTH), vector.add(MAX_DEPTH + self.lines));
            for piece in task * self.pieces / self.tasks..(task + 1) * self.pieces / self.tasks {
                let (batch, line) = (piece / across, piece % across * self.lines);
                let lines = self.lines.min(matrix.lines - line);
                for start in (0..matrix.depth).step_by(MAX_DEPTH) {
                    let depth = MAX_DEPTH.min(matrix.depth - start);
                    transfer::read(
                        *simd,
                        self.vector.at(frame, batch, 0, start),
                        self.vector.by_depth,
                        vector.cast(),
                        depth,
                    );
                    let out = if start == 0 { sums } else { partial };
                    multiply(&Piece {
                        matrix: matrix.at(frame, batch, line, start).start,
                        stride,
                        vector,
                        lines,
                        depth,
                        out,
                    });
                    if start > 0 {
                        (0..lines).for_each(|line| *sums.add(line) += *partial.add(line));
                    }
                }
                let tile = if self.matrix_is_left {
                    Tile { batch, row: line, rows: lines, column: 0, columns: 1 }
                } else {
                    Tile { batch, row: 0, rows: 1, column: line, columns: lines }
                };
                epilogue.finish(&tile, sums, tile.columns);
            }
        });
    }
}

/// `lines × depth` elements, in runs that lie `stride` apart; `depth` floats to multiply by; room for `lines` results.
struct Piece {
    matrix: *const u8,
    stride: isize,
    vector: *const f32,
    lines: usize,
    depth: usize,
    out: *mut f32,
}

fn pick<E: Element>(simd: Simd, along_depth: bool) -> unsafe fn(&Piece) {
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
    let run = |line: usize| piece.matrix.cast::<E>().wrapping_offset((first + line * apart) as isize * piece.stride);
    let whole = piece.depth / T::WIDTH * T::WIDTH;
    // SAFETY: the caller passes `N` lines of the piece.
    unsafe {
        let mut sums = [T::splat(0.0); N];
        for step in (0..whole).step_by(T::WIDTH) {
            let factor = T::load(piece.vector.add(step));
            for (line, sum) in sums.iter_mut().enumerate() {
                *sum = T::mul_add(E::load::<T>(run(line).add(step)), factor, *sum);
            }
        }
        for (line, sum) in sums.into_iter().enumerate() {
            let mut lanes = [0.0; MAX_WIDTH];
            T::store(lanes.as_mut_ptr(), sum);
            let mut total: f32 = lanes[..T::WIDTH].iter().sum();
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
    let run = |step: usize| matrix.cast::<E>().wrapping_offset((first + step) as isize * stride);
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
