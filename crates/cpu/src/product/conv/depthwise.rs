//! Convolution of each channel apart, a vector of channels at a time.
//!
//! The sums have a column for each output channel. So with a multiplier, the image's channels are repeated on the way
//! in, and neighbouring columns of its gradient are added up on the way out.

use tinsmith_graph::kernel::View;
use tinsmith_graph::window::{Conv, Direction};

use super::direct::{BLOCK, Block, OverPixels, OverTaps};
use super::{Jobs, Results};
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::product::partials::Partials;
use crate::program::{Epilogue, Tile};
use crate::simd::Simd;
use crate::simd::lanes::LANES;
use crate::sweep::Sweep;
use crate::widened::Widened;

/// The most channels that are worked on at a time.
const MAX_CHANNELS: usize = 256;
/// The multiply-adds that are worth a task.
const TASK_WORK: usize = 1 << 16;
/// The most shares of the pixels for a filter's gradient, and the fewest pixels in one.
const MAX_SHARES: usize = 64;
const SHARE_PIXELS: usize = 256;

/// The response, or the image's gradient.
pub(super) struct Pixels {
    source: Widened,
    filter: Widened,
    /// Each with its taps' numbers in the window, and its number of tasks.
    sweeps: Jobs<(Sweep, Vec<usize>, usize)>,
    /// The output channels, how many make a channel of the result, and how many are taken at a time.
    channels: usize,
    folded: usize,
    width: usize,
    results: Results,
    simd: Simd,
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
        let (channels, multiplier) = (conv.out_channels, conv.out_channels / conv.groups);
        let (repeats, folded) = if backward { (1, multiplier) } else { (multiplier, 1) };
        let source = Widened::new(source, repeats, simd, &mut shared);
        let filter = Widened::new(filter, 1, simd, &mut shared);
        let sweeps = Jobs::new(Sweep::cover(&conv.window, conv.batch, backward, false).into_iter().map(|sweep| {
            let work = (sweep.rows() * channels.max(LANES)).saturating_mul(sweep.taps() + epilogue.cost());
            let (taps, most) = (sweep.window_taps(), sweep.rows().min(16 * engine.threads.count()));
            let tasks = (work / TASK_WORK).clamp(1, most);
            ((sweep, taps, tasks), tasks)
        }));
        let width = channels.min((MAX_CHANNELS / folded).max(1) * folded);
        let results = Results::new(direction, conv, epilogue, &mut shared);
        Self { source, filter, sweeps, channels, folded, width, results, simd, shared }
    }
}

impl Runnable for Pixels {
    fn scratch(&self) -> Scratch {
        let sums = BLOCK.max(self.width.next_multiple_of(LANES));
        Scratch { shared: self.shared, per_thread: self.results.epilogue.words() + sums }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let &Self { channels, folded, simd, .. } = self;
        let tall = (BLOCK / self.width.next_multiple_of(simd.width())).max(1);
        // SAFETY: the frame is the kernel's.
        [&self.source, &self.filter].into_iter().for_each(|operand| unsafe { operand.prepare(frame) });
        // SAFETY: each task has its own rows of the result, and a block fits its scratch memory.
        frame.each_task(self.sweeps.tasks, &|task, scratch| unsafe {
            let ((sweep, taps, tasks), task) = self.sweeps.find(task);
            let (epilogue, sums) =
                (self.results.epilogue.start(frame, scratch), scratch.add(self.results.epilogue.words()).cast());
            let end = (task + 1) * sweep.rows() / tasks;
            for row in (task * sweep.rows() / tasks..end).step_by(tall) {
                for channel in (0..channels).step_by(self.width) {
                    let (rows, width) = (row..end.min(row + tall), self.width.min(channels - channel));
                    let stride = width.next_multiple_of(simd.width());
                    let [source, other] = [&self.source, &self.filter].map(|operand| operand.start(frame).add(channel));
                    let block =
                        Block { sweep, taps: &taps[..], rows: rows.clone(), source, other, channels, stride, sums };
                    simd.pick::<OverTaps>()(&block);
                    if folded > 1 {
                        let sums = std::slice::from_raw_parts_mut(sums, rows.len() * stride);
                        sums.chunks_exact_mut(stride).for_each(|row| fold(&mut row[..width], folded));
                    }
                    let part = [rows, channel / folded..(channel + width) / folded];
                    self.results.take(frame, &epilogue, sweep, part, (sums, stride));
                }
            }
        });
        // SAFETY: the sweeps cover the result.
        unsafe { self.results.end(frame) };
    }
}

/// Puts the total of each `count` neighbours at the front.
fn fold(sums: &mut [f32], count: usize) {
    for total in 0..sums.len() / count {
        let (eights, rest) = sums[total * count..][..count].as_chunks::<8>();
        let lanes = eights.iter().fold([0.0; 8], |lanes, eight| std::array::from_fn(|lane| lanes[lane] + eight[lane]));
        sums[total] = lanes.iter().chain(rest).sum();
    }
}

/// The filter's gradient.
pub(super) struct Filter {
    image: Widened,
    response: Widened,
    sweep: Sweep,
    taps: Vec<usize>,
    channels: usize,
    partials: Partials,
    epilogue: Epilogue,
    simd: Simd,
    shared: usize,
}

impl Filter {
    pub fn new(conv: &Conv, image: &View, response: &View, epilogue: Epilogue, engine: &Engine) -> Self {
        let (sweep, simd, mut shared) = (Sweep::whole(&conv.window, conv.batch), engine.simd, 0);
        let [window_taps, channels] = conv.matrix(Direction::Filter);
        let image = Widened::new(image, channels / conv.groups, simd, &mut shared);
        let response = Widened::new(response, 1, simd, &mut shared);
        let shares = (sweep.rows() / SHARE_PIXELS).clamp(1, MAX_SHARES);
        let partials = Partials::new(shares, sweep.rows(), [window_taps, channels], &mut shared);
        let taps = sweep.window_taps();
        Self { image, response, sweep, taps, channels, partials, epilogue, simd, shared }
    }
}

impl Runnable for Filter {
    fn scratch(&self) -> Scratch {
        let sums = self.taps.len() * self.channels.min(MAX_CHANNELS).next_multiple_of(LANES);
        Scratch { shared: self.shared, per_thread: self.epilogue.words().max(sums) }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let &Self { ref sweep, channels, simd, .. } = self;
        let across = channels.div_ceil(MAX_CHANNELS);
        // SAFETY: the frame is the kernel's, and each task has its own sums and its own scratch memory.
        unsafe {
            [&self.image, &self.response].into_iter().for_each(|operand| operand.prepare(frame));
            frame.each_task(self.partials.shares * across, &|task, scratch| {
                let (share, column) = (task / across, task % across * MAX_CHANNELS);
                let (rows, columns) = (self.partials.terms(share), MAX_CHANNELS.min(channels - column));
                let (sums, stride) = (scratch.cast::<f32>(), columns.next_multiple_of(simd.width()));
                let [source, other] = [&self.image, &self.response].map(|operand| operand.start(frame).add(column));
                sums.write_bytes(0, self.taps.len() * stride);
                let block = Block { sweep, taps: &self.taps[..], rows, source, other, channels, stride, sums };
                simd.pick::<OverPixels>()(&block);
                let tile = Tile { batch: share, row: 0, rows: self.taps.len(), column, columns };
                self.partials.keep(frame, &tile, sums, stride);
            });
            self.partials.finish(frame, &self.epilogue);
        }
    }
}
