//! Convolution as matrix products.

use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::window::{Conv, Direction};

use super::factors::{Patches, Weights};
use super::{Jobs, Results};
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::product::factor::Matrices;
use crate::product::gemm::Gemm;
use crate::product::partials::Partials;
use crate::program::{Epilogue, Tile};
use crate::sweep::Sweep;
use crate::widened::Widened;

/// Borders get products of their own where the batch makes even a corner worth packing the filter for, and where a
/// tap that is left out saves this many multiply-adds for a pixel.
const BORDER_BATCH: usize = 16;
const BORDER_TAP_WORK: usize = 1024;
/// A filter's gradient is cut into about this many parts, of which each has this many results or pixels at least.
const PARTS: usize = 32;
const PART_RESULTS: usize = 1 << 15;
const PART_PIXELS: usize = 1024;

/// The response, or the image's gradient: a product for each sweep.
pub(super) struct Pixels {
    source: Widened,
    /// A sweep that no tap reaches has no product.
    sweeps: Jobs<(Patches, Option<(Weights, Gemm)>)>,
    /// The result's channels, and those in a group.
    channels: usize,
    group: usize,
    results: Results,
    shared: usize,
}

impl Pixels {
    pub fn new(
        direction: Direction,
        conv: &Conv,
        source: &View,
        filter: &View,
        epilogue: Epilogue,
        engine: &Engine,
    ) -> Self {
        let (backward, simd, mut shared) = (direction == Direction::Image, engine.simd, 0);
        let (from, to) =
            if backward { (conv.out_channels, conv.in_channels) } else { (conv.in_channels, conv.out_channels) };
        let (depth, group) = (from / conv.groups, to / conv.groups);
        let source = Widened::new(source, 1, simd, &mut shared);
        let borders = conv.batch >= BORDER_BATCH && depth * group >= BORDER_TAP_WORK;
        let sweeps = Jobs::new(Sweep::cover(&conv.window, conv.batch, backward, borders).into_iter().map(|sweep| {
            let product = (sweep.taps() > 0).then(|| {
                let grid = [conv.groups, sweep.rows(), group];
                let gemm = Gemm::new(grid, sweep.taps() * depth, epilogue.cost(), simd, engine.threads.count());
                (Weights::new(conv, filter, &sweep, backward, simd), gemm)
            });
            let tasks = product.as_ref().map_or(1, |(_, gemm)| gemm.tasks());
            let patches =
                Patches { source: source.clone(), sweep, channels: from, group: depth, summed_from: None, simd };
            ((patches, product), tasks)
        }));
        let results = Results::new(direction, conv, epilogue, &mut shared);
        Self { source, sweeps, channels: to, group, results, shared }
    }
}

impl Runnable for Pixels {
    fn scratch(&self) -> Scratch {
        let words = self.sweeps.iter().map(|(_, product)| product.as_ref().map_or(self.channels, |(_, g)| g.words()));
        Scratch { shared: self.shared, per_thread: self.results.epilogue.words() + words.max().unwrap_or(0) }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        // SAFETY: the frame is the kernel's.
        unsafe { self.source.prepare(frame) };
        // SAFETY: each task has its own part of the result, and its own scratch memory.
        frame.each_task(self.sweeps.tasks, &|task, scratch| unsafe {
            let ((patches, product), task) = self.sweeps.find(task);
            let (epilogue, sweep) = (self.results.epilogue.start(frame, scratch), &patches.sweep);
            let scratch = scratch.add(self.results.epilogue.words()).cast::<f32>();
            let Some((weights, gemm)) = product else {
                scratch.write_bytes(0, self.channels);
                return self.results.take(frame, &epilogue, sweep, [0..sweep.rows(), 0..self.channels], (scratch, 0));
            };
            gemm.run(task, frame, (patches, weights), scratch, &|tile: &Tile, sums: *const f32, stride: usize| {
                let column = tile.batch * self.group + tile.column;
                let part = [tile.row..tile.row + tile.rows, column..column + tile.columns];
                self.results.take(frame, &epilogue, sweep, part, (sums, stride));
            });
        });
        // SAFETY: the sweeps cover the result.
        unsafe { self.results.end(frame) };
    }
}

/// The filter's gradient: a product for each share of the pixels.
pub(super) struct Filter {
    image: Widened,
    shares: Jobs<(usize, Patches, Matrices, Gemm)>,
    /// Unless there is one share.
    partials: Option<Partials>,
    /// The output channels in a group.
    group: usize,
    epilogue: Epilogue,
    shared: usize,
}

impl Filter {
    pub fn new(conv: &Conv, image: &View, response: &View, epilogue: Epilogue, engine: &Engine) -> Self {
        let (sweep, simd, mut shared) = (Sweep::whole(&conv.window, conv.batch), engine.simd, 0);
        let image = Widened::new(image, 1, simd, &mut shared);
        let [rows, columns] = conv.matrix(Direction::Filter);
        let (pixels, group) = (sweep.rows(), columns / conv.groups);
        let count = (PARTS / (rows * columns).div_ceil(PART_RESULTS)).min(pixels / PART_PIXELS).max(1);
        let partials = (count > 1).then(|| Partials::new(count, pixels, [rows, columns], &mut shared));
        let shares = Jobs::new((0..count).map(|share| {
            let pixels = partials.as_ref().map_or(0..pixels, |partials| partials.terms(share));
            let layout = Layout {
                shape: [conv.groups, pixels.len(), group][..].into(),
                strides: [group as isize, columns as isize, 1][..].into(),
                offset: response.layout.offset + pixels.start * columns,
            };
            let patches = Patches {
                source: image.clone(),
                sweep: sweep.clone(),
                channels: conv.in_channels,
                group: conv.in_channels / conv.groups,
                summed_from: Some(pixels.start),
                simd,
            };
            let threads = engine.threads.count().div_ceil(count);
            let gemm = Gemm::new([conv.groups, rows, group], pixels.len(), epilogue.cost(), simd, threads);
            let tasks = gemm.tasks();
            ((share, patches, Matrices::right(&View { layout, ..response.clone() }, simd), gemm), tasks)
        }));
        Self { image, shares, partials, group, epilogue, shared }
    }
}

impl Runnable for Filter {
    fn scratch(&self) -> Scratch {
        let words = self.shares.iter().map(|(.., gemm)| gemm.words()).max().unwrap_or(0);
        Scratch { shared: self.shared, per_thread: self.epilogue.words() + words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        // SAFETY: the frame is the kernel's, and each task has its own sums and its own scratch memory.
        unsafe {
            self.image.prepare(frame);
            frame.each_task(self.shares.tasks, &|task, scratch| {
                let ((share, patches, response, gemm), task) = self.shares.find(task);
                let epilogue = self.epilogue.start(frame, scratch);
                let scratch = scratch.add(self.epilogue.words()).cast();
                gemm.run(task, frame, (patches, response), scratch, &|tile: &Tile, sums: *const f32, stride: usize| {
                    let tile = Tile { batch: *share, column: tile.batch * self.group + tile.column, ..*tile };
                    match &self.partials {
                        Some(partials) => partials.keep(frame, &tile, sums, stride),
                        None => epilogue.finish(&tile, sums, stride),
                    }
                });
            });
            if let Some(partials) = &self.partials {
                partials.finish(frame, &self.epilogue);
            }
        }
    }
}
