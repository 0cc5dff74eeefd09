//! Max pooling.

use std::ops::Range;

use tinsmith_graph::kernel::View;
use tinsmith_graph::window::Pool;

use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::lanes::LANES;
use crate::simd::{Routine, Simd, Target, transfer};
use crate::sweep::Sweep;
use crate::widened::Widened;

/// The results that are worked on at a time, and the most channels among them.
const BLOCK: usize = 2048;
const MAX_CHANNELS: usize = 512;
/// The comparisons that are worth a task.
const TASK_WORK: usize = 1 << 16;

pub(crate) struct MaxPool {
    image: Widened,
    /// The values and their places.
    outputs: [View; 2],
    sweep: Sweep,
    /// The pixels in one image of the input.
    pixels: usize,
    channels: usize,
    simd: Simd,
    shared: usize,
    tasks: usize,
}

impl MaxPool {
    pub fn new(pool: &Pool, image: &View, outputs: &[View], engine: &Engine) -> Self {
        let (sweep, mut shared) = (Sweep::whole(&pool.window, pool.batch), 0);
        let work = (sweep.rows() * pool.channels.next_multiple_of(LANES)).saturating_mul(sweep.taps());
        Self {
            image: Widened::new(image, 1, engine.simd, &mut shared),
            outputs: [0, 1].map(|index| outputs[index].clone()),
            pixels: pool.window.inputs(),
            channels: pool.channels,
            simd: engine.simd,
            shared,
            tasks: (work / TASK_WORK).clamp(1, sweep.rows().min(16 * engine.threads.count())),
            sweep,
        }
    }
}

impl Runnable for MaxPool {
    fn scratch(&self) -> Scratch {
        Scratch { shared: self.shared, per_thread: 2 * BLOCK }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let (rows, channels) = (self.sweep.rows(), self.channels);
        let tall = BLOCK / channels.min(MAX_CHANNELS).next_multiple_of(LANES);
        // SAFETY: the frame is the kernel's.
        unsafe { self.image.prepare(frame) };
        // SAFETY: each task has its own rows of the outputs, and a block fits its scratch memory.
        frame.each_task(self.tasks, &|task, scratch| unsafe {
            let end = (task + 1) * rows / self.tasks;
            for row in (task * rows / self.tasks..end).step_by(tall) {
                for channel in (0..channels).step_by(MAX_CHANNELS) {
                    let (rows, width) = (row..end.min(row + tall), MAX_CHANNELS.min(channels - channel));
                    let (image, stride) = (self.image.start(frame).add(channel), width.next_multiple_of(LANES));
                    self.simd.pick::<Choose>()(&Block { pool: self, image, rows: rows.clone(), stride, out: scratch });
                    let joined = if stride == channels { rows.len() } else { 1 };
                    for (output, block) in self.outputs.iter().zip([scratch, scratch.add(BLOCK)]) {
                        for at in (0..rows.len()).step_by(joined) {
                            let to = frame.view(output).offset(((row + at) * channels + channel) as isize);
                            transfer::write(self.simd, block.add(at * stride), to, 1, joined * width);
                        }
                    }
                }
            }
        });
    }
}

/// Some rows by `stride` channels, the last few of which may be unwanted. `out` takes the values, and their places
/// [`BLOCK`] words further on.
struct Block {
    pool: *const MaxPool,
    image: *const f32,
    rows: Range<usize>,
    stride: usize,
    out: *mut u32,
}

struct Choose;

impl Routine for Choose {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<T: Target>(&Block { pool, image, ref rows, stride, out }: &Block) {
        // SAFETY: the runs lie in the image, whose padding covers a group of lanes, and the block fits `out`.
        unsafe {
            let MaxPool { sweep, pixels, channels, .. } = &*pool;
            out.add(BLOCK).write_bytes(0xff, rows.len() * stride);
            // If the compiler saw that it stores where it loaded, it would use masked stores, which are slow on AMD.
            let same_out = std::hint::black_box(out);
            sweep.each_run(
                rows.clone(),
                0..sweep.taps(),
                #[inline(always)]
                |run| {
                    let first_place = run.source % pixels;
                    for (index, row) in run.inside.enumerate() {
                        let moved = index * sweep.source_step();
                        let (pixel, place) = (image.add((run.source + moved) * channels), (first_place + moved) as i32);
                        for channel in (0..stride / LANES).map(|group| group * LANES) {
                            let (from, to) = (out.add(row * stride + channel), same_out.add(row * stride + channel));
                            let best = (*from.cast(), *from.add(BLOCK).cast());
                            (*to.cast(), *to.add(BLOCK).cast()) = challenge(best, *pixel.add(channel).cast(), place);
                        }
                    }
                },
            );
        }
    }
}

/// Values and their places. A negative place marks a result that has met no tap yet.
type Best = ([f32; LANES], [i32; LANES]);

#[inline(always)]
fn challenge((mut values, mut places): Best, new: [f32; LANES], place: i32) -> Best {
    for lane in 0..LANES {
        let wins = (places[lane] < 0) | (new[lane] > values[lane]) | (new[lane].is_nan() & !values[lane].is_nan());
        let mask = -i32::from(wins);
        values[lane] = f32::from_bits(new[lane].to_bits() & mask as u32 | values[lane].to_bits() & !mask as u32);
        places[lane] = place & mask | places[lane] & !mask;
    }
    (values, places)
}
