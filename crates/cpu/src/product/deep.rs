//! A few rows times a tall matrix, as in a dense layer on a small batch.
//!
//! Threads share out the depth. Each then reads one stretch of the weights: the one that it makes the gradient for
//! and updates, which so never leaves its cache for another core's.
//!
//! The gradient of a small matrix for a large batch is halved in the same way. Its depth is the batch, so each half of
//! the threads reads the samples that it has made itself.

use super::factor::Matrices;
use super::gemm::{Gemm, Sink};
use super::partials::Partials;
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::program::{Epilogue, Tile};

/// A share is at least this deep, and as many times as deep as the result is tall: adding up must cost little.
const MIN_DEPTH: usize = 192;
const DEPTH_TO_ROWS: usize = 4;
const MAX_SHARES: usize = 8;
const MAX_RESULTS: usize = 1 << 15;
const MAX_GRADIENT_RESULTS: usize = 1 << 16;
/// The multiply-adds that are worth a share.
const MIN_WORK: usize = 1 << 20;

pub(super) struct Deep {
    shares: Vec<(Matrices, Matrices, Gemm)>,
    /// For each share.
    tasks: usize,
    partials: Partials,
    shared: usize,
    epilogue: Epilogue,
}

impl Deep {
    /// The number of shares, if there should be several. A power of two divides evenly among the usual threads.
    pub fn shares(a: &Matrices, b: &Matrices, [batches, m, n]: [usize; 3]) -> Option<usize> {
        let most = (b.depth / MIN_DEPTH).min((m * n).saturating_mul(b.depth) / MIN_WORK);
        let for_few_rows = if m * n <= MAX_RESULTS { b.depth / (DEPTH_TO_ROWS * m) } else { 1 };
        let for_gradient = if a.by_line == 1 && m * n <= MAX_GRADIENT_RESULTS { 2 } else { 1 };
        let most = most.min(for_few_rows.max(for_gradient));
        (batches == 1 && b.by_line == 1 && most > 1).then(|| 1 << most.min(MAX_SHARES).ilog2())
    }

    pub fn new(a: &Matrices, b: &Matrices, shares: usize, epilogue: Epilogue, engine: &Engine) -> Self {
        let (mut shared, threads) = (0, engine.threads.count().div_ceil(shares));
        let partials = Partials::new(shares, a.depth, [a.lines, b.lines], &mut shared);
        let share = |share| {
            let depth = partials.terms(share);
            let gemm = Gemm::new([1, a.lines, b.lines], depth.len(), 0, engine.simd, threads);
            (a.narrowed(depth.clone()), b.narrowed(depth), gemm)
        };
        let shares: Vec<_> = (0..shares).map(share).collect();
        let tasks = shares.iter().map(|(.., gemm)| gemm.tasks()).max().unwrap_or(0);
        Self { shares, tasks, partials, shared, epilogue }
    }
}

impl Runnable for Deep {
    fn scratch(&self) -> Scratch {
        let words = self.shares.iter().map(|(.., gemm)| gemm.words());
        Scratch { shared: self.shared, per_thread: words.fold(self.epilogue.words(), usize::max) }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        frame.each_task(self.shares.len() * self.tasks, &|task, scratch| {
            let (share, task) = (task / self.tasks, task % self.tasks);
            let (a, b, gemm) = &self.shares[share];
            if task < gemm.tasks() {
                let sink = Share { partials: &self.partials, frame, share, columns: b.lines };
                // SAFETY: the frame is the kernel's, and each task has its own part of a share's sums.
                unsafe { gemm.run(task, frame, (a, b), scratch.cast(), &sink) };
            }
        });
        // SAFETY: every sum has been kept.
        unsafe { self.partials.finish(frame, &self.epilogue) };
    }
}

/// Where one share's sums go.
struct Share<'a> {
    partials: &'a Partials,
    frame: &'a Frame<'a>,
    share: usize,
    columns: usize,
}

impl Sink for Share<'_> {
    fn destination(&self, part: &Tile) -> Option<(*mut f32, usize)> {
        Some((self.partials.at(self.frame, self.share, part.row, part.column), self.columns))
    }

    unsafe fn finish(&self, part: &Tile, results: *const f32, stride: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.partials.keep(self.frame, &Tile { batch: self.share, ..*part }, results, stride) };
    }
}
