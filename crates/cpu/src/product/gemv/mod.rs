//! A matrix times a vector. Each element of the matrix is used once, so it is streamed in the order in which it lies.

mod floats;
mod quantized;

use tinsmith_graph::Encoding;

use super::factor::Matrices;
use crate::backend::Engine;
use crate::frame::{Elements, Frame, Runnable, Scratch};
use crate::program::{Epilogue, Tile};
use crate::simd::{Simd, transfer};

/// The most lines in a piece of work, and the most of the depth in one partial sum. Both fit the first-level cache.
const MAX_LINES: usize = 2048;
const MAX_DEPTH: usize = 1024;
/// Lines that lie along the depth are cut less often, since each cut leaves a gap in what is streamed.
const MAX_DOT_DEPTH: usize = 8192;
/// A piece has a multiple of this many lines: whole vectors, so that the same lines fall in a loop's tail however they
/// are cut, and a whole number for each stream of quantized lines.
const LINE_UNIT: usize = 32;
/// How far ahead of each line its memory is asked for, in bytes. A model's matrices never stay in the cache.
const AHEAD: usize = 2048;
/// The elements of the matrix that are worth a task.
const TASK_ELEMENTS: usize = 1 << 16;

pub(super) struct Gemv {
    matrix: Matrices,
    vector: Matrices,
    /// Whether the results are a column, rather than a row.
    matrix_is_left: bool,
    /// Whether the matrix's runs of memory are its lines.
    along_depth: bool,
    epilogue: Epilogue,
    simd: Simd,
    /// The depth of a partial sum.
    depth: usize,
    /// The lines in a piece, and the number of pieces and tasks.
    lines: usize,
    pieces: usize,
    tasks: usize,
}

impl Gemv {
    pub fn suits(a: &Matrices, b: &Matrices) -> bool {
        let matrix = if b.lines == 1 { a } else { b };
        let is_streamed = match matrix.dtype().is_quantized() {
            true => matrix.by_depth == 1,
            false => matrix.by_depth == 1 || matrix.by_line == 1,
        };
        (a.lines == 1 || b.lines == 1) && is_streamed
    }

    pub fn new(a: Matrices, b: Matrices, batches: usize, epilogue: Epilogue, engine: &Engine) -> Self {
        let (matrix_is_left, threads) = (b.lines == 1, engine.threads.count());
        let (matrix, vector) = if matrix_is_left { (a, b) } else { (b, a) };
        let worth = ((batches * matrix.lines).saturating_mul(matrix.depth) / TASK_ELEMENTS).max(1);
        let cuts = matrix.lines.div_ceil(MAX_LINES).next_multiple_of(worth.min(threads).div_ceil(batches));
        let lines = matrix.lines.div_ceil(cuts).next_multiple_of(LINE_UNIT);
        let pieces = batches * matrix.lines.div_ceil(lines);
        let tasks = pieces.min(worth).min(16 * threads);
        let along_depth =
            matrix.by_depth == 1 && (matrix.by_line != 1 || matrix.lines == 1 || matrix.dtype().is_quantized());
        let depth = matrix.depth.next_multiple_of(LINE_UNIT).min(if along_depth { MAX_DOT_DEPTH } else { MAX_DEPTH });
        Self { matrix, vector, matrix_is_left, along_depth, epilogue, simd: engine.simd, depth, lines, pieces, tasks }
    }
}

impl Runnable for Gemv {
    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.epilogue.words() + self.depth + 2 * self.lines }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let Self { matrix, simd, .. } = self;
        let across = matrix.lines.div_ceil(self.lines);
        let multiply = match matrix.dtype().encoding() {
            Encoding::Blocks(blocks) => quantized::pick(*simd, blocks, matrix, frame),
            encoding => floats::pick(*simd, encoding, self.along_depth),
        };
        let stride = if self.along_depth { matrix.by_line } else { matrix.by_depth };
        // SAFETY: the frame is the kernel's, each piece belongs to one task, and the scratch memory is as asked for.
        frame.each_task(self.tasks, &|task, scratch| unsafe {
            let epilogue = self.epilogue.start(frame, scratch);
            let vector = scratch.add(self.epilogue.words()).cast::<f32>();
            let (sums, partial) = (vector.add(self.depth), vector.add(self.depth + self.lines));
            for piece in task * self.pieces / self.tasks..(task + 1) * self.pieces / self.tasks {
                let (batch, line) = (piece / across, piece % across * self.lines);
                let lines = self.lines.min(matrix.lines - line);
                for start in (0..matrix.depth).step_by(self.depth) {
                    let depth = self.depth.min(matrix.depth - start);
                    transfer::read(
                        *simd,
                        self.vector.at(frame, batch, 0, start),
                        self.vector.by_depth,
                        vector.cast(),
                        depth,
                    );
                    let out = if start == 0 { sums } else { partial };
                    multiply(&Piece {
                        matrix: matrix.at(frame, batch, line, start),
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
    matrix: Elements,
    stride: isize,
    vector: *const f32,
    lines: usize,
    depth: usize,
    out: *mut f32,
}
