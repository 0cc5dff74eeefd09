//! Kernels that fuse with nothing: running sums and scatter-add.

use tinsmith_graph::Class;
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Fixed;

use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::max_pool::MaxPool;
use crate::product::attention;
use crate::product::recurrence::Sequences;
use crate::simd::{Simd, transfer};
use crate::sort::ArgSort;

/// The most elements that are read at a time.
const BLOCK: usize = 256;
/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 1 << 15;

pub(crate) fn prepare(
    op: &Fixed,
    inputs: &[View],
    args: &[Arg],
    outputs: &[View],
    engine: &Engine,
) -> Box<dyn Runnable> {
    let (input, output, simd) = (inputs[0].clone(), outputs[0].clone(), engine.simd);
    let columns = |more_rows| Columns::new([0, 1, 2].map(|axis| inputs[0].layout.shape[axis]), more_rows, engine);
    match *op {
        Fixed::MaxPool(ref pool) => Box::new(MaxPool::new(pool, &input, outputs, engine)),
        Fixed::Unpool(ref pool) => {
            let cube = Layout::packed(&[pool.batch, pool.window.outputs(), pool.channels]);
            let flat = |view: &View| View { layout: Layout { offset: view.layout.offset, ..cube.clone() }, ..*view };
            prepare(
                &Fixed::ScatterAdd { rows: pool.window.inputs() },
                &[flat(&input), flat(&inputs[1])],
                args,
                outputs,
                engine,
            )
        }
        Fixed::ArgSort { descending } => Box::new(ArgSort::new(&input, &output, descending, engine)),
        Fixed::CumSum => Box::new(CumSum { columns: columns(0), input, output, simd }),
        Fixed::Recurrence(op) => Box::new(Sequences::new(op, inputs, outputs, engine)),
        Fixed::Attention { .. } => attention::forward(inputs, args, outputs, engine),
        Fixed::AttentionGradients { .. } => attention::backward(inputs, args, outputs, engine),
        Fixed::ScatterAdd { rows } => {
            let (columns, indices) = (columns(rows), inputs[1].clone());
            Box::new(ScatterAdd { columns, updates: input, indices, output, rows, simd })
        }
    }
}

/// `[outer, extent, inner]`, cut into strips along the middle axis, and the strips grouped into tasks.
struct Columns {
    shape: [usize; 3],
    strips: usize,
    tasks: usize,
}

impl Columns {
    /// Each strip also writes `more_rows`.
    fn new(shape @ [outer, extent, inner]: [usize; 3], more_rows: usize, engine: &Engine) -> Self {
        let strips = outer * inner.div_ceil(BLOCK);
        let tasks = (outer * (extent + more_rows) * inner / TASK_ELEMENTS).clamp(1, 8 * engine.threads.count());
        Self { shape, strips, tasks: tasks.min(strips) }
    }

    /// Calls `work` with each strip's outer index, first column and width, and with scratch memory.
    fn each_strip(&self, frame: &Frame<'_>, work: &(dyn Fn(usize, usize, usize, *mut u32) + Sync)) {
        let (inner, across) = (self.shape[2], self.shape[2].div_ceil(BLOCK));
        frame.each_task(self.tasks, &|task, scratch| {
            for strip in task * self.strips / self.tasks..(task + 1) * self.strips / self.tasks {
                let column = strip % across * BLOCK;
                work(strip / across, column, BLOCK.min(inner - column), scratch);
            }
        });
    }

    /// How many rows of a strip to read at a time. Narrow rows follow each other in memory.
    fn rows_at_once(&self) -> usize {
        (BLOCK / self.shape[2]).max(1)
    }
}

struct CumSum {
    columns: Columns,
    input: View,
    output: View,
    simd: Simd,
}

impl Runnable for CumSum {
    fn scratch(&self) -> Scratch {
        Scratch::default()
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let [_, extent, inner] = self.columns.shape;
        let (tall, is_float) = (self.columns.rows_at_once(), self.input.dtype.is_float());
        self.columns.each_strip(frame, &|outer, column, width, _| {
            // Floats are summed in 64 bits, or a long sum would stop growing.
            let (mut floats, mut ints, mut block) = ([0f64; BLOCK], [0u32; BLOCK], [0u32; BLOCK]);
            for row in (0..extent).step_by(tall) {
                let (at, len) = (((outer * extent + row) * inner + column) as isize, tall.min(extent - row) * width);
                // SAFETY: the elements lie in the input, and fit the block.
                unsafe { transfer::read(self.simd, frame.view(&self.input).offset(at), 1, block.as_mut_ptr(), len) };
                if is_float {
                    run_down(
                        &mut block[..len],
                        &mut floats[..width],
                        |sum, word| sum + f64::from(f32::from_bits(word)),
                        |sum| (sum as f32).to_bits(),
                    );
                } else {
                    run_down(&mut block[..len], &mut ints[..width], u32::wrapping_add, |sum| sum);
                }
                // SAFETY: the output has the input's shape, and this strip of it is this task's.
                unsafe { transfer::write(self.simd, block.as_ptr(), frame.view(&self.output).offset(at), 1, len) };
            }
        });
    }
}

/// Replaces each word with the running sum of its column.
fn run_down<S: Copy>(words: &mut [u32], sums: &mut [S], add: impl Fn(S, u32) -> S, to_word: impl Fn(S) -> u32) {
    let step = |sum: S, word: &mut u32| {
        let sum = add(sum, *word);
        *word = to_word(sum);
        sum
    };
    if let [sum] = sums {
        *sum = words.iter_mut().fold(*sum, step);
        return;
    }
    for row in words.chunks_exact_mut(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, word)| *sum = step(*sum, word));
    }
}

/// The sums that a task sets to zero.
const CLEARED: usize = 1 << 16;

struct ScatterAdd {
    columns: Columns,
    updates: View,
    indices: View,
    output: View,
    rows: usize,
    simd: Simd,
}

impl Runnable for ScatterAdd {
    /// Narrow types are summed in 32 bits, and narrowed at the end.
    fn scratch(&self) -> Scratch {
        let [outer, _, inner] = self.columns.shape;
        Scratch { shared: if self.output.dtype.is_narrow() { outer * self.rows * inner } else { 0 }, per_thread: 0 }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let [outers, count, inner] = self.columns.shape;
        // All threads clear the sums, which for a table of embeddings is most of the work, and may be one strip.
        let all = outers * self.rows * inner;
        // SAFETY: each task has its own part of the sums.
        frame.each_task(all.div_ceil(CLEARED), &|task, _| unsafe {
            let output = frame.view(&self.output);
            let sums = if output.is_narrow() { frame.shared } else { output.start.cast() };
            sums.add(task * CLEARED).write_bytes(0, CLEARED.min(all - task * CLEARED));
        });
        let (tall, class) = (self.columns.rows_at_once(), self.updates.dtype.class());
        let [by_outer, by_update, by_column] = [0, 1, 2].map(|axis| self.indices.layout.strides[axis]);
        // SAFETY: the views have the kernel's shapes, the indices are in range, and each strip belongs to one task.
        self.columns.each_strip(frame, &|outer, column, width, _| unsafe {
            let first = outer * self.rows * inner + column;
            let output = frame.view(&self.output).offset(first as isize);
            let sums = if output.is_narrow() { frame.shared.add(first) } else { output.start.cast() };
            let indices = frame.view(&self.indices).offset(outer as isize * by_outer + column as isize * by_column);
            let mut block = [0u32; BLOCK];
            for start in (0..count).step_by(tall) {
                let (at, len) = ((outer * count + start) * inner + column, tall.min(count - start) * width);
                transfer::read(self.simd, frame.view(&self.updates).offset(at as isize), 1, block.as_mut_ptr(), len);
                let last = self.rows - 1;
                for (update, words) in (start..).zip(block[..len].chunks_exact(width)) {
                    let indices = indices.offset(update as isize * by_update).start.cast::<u32>();
                    let row =
                        |at: usize| sums.add((*indices.offset(at as isize * by_column) as usize).min(last) * inner);
                    match (by_column, class) {
                        // Where the index is the same along a row, the whole row is added at once.
                        (0, _) => add(class, std::slice::from_raw_parts_mut(row(0), width), words),
                        (_, Class::Float) => {
                            for (at, &word) in words.iter().enumerate() {
                                *row(at).add(at).cast::<f32>() += f32::from_bits(word);
                            }
                        }
                        _ => {
                            for (at, &word) in words.iter().enumerate() {
                                let sum = row(at).add(at);
                                *sum = (*sum).wrapping_add(word);
                            }
                        }
                    }
                }
            }
            if output.is_narrow() {
                let (lines, line) = if width == inner { (1, self.rows * inner) } else { (self.rows, width) };
                for at in (0..lines).map(|row| row * inner) {
                    transfer::write(self.simd, sums.add(at), output.offset(at as isize), 1, line);
                }
            }
        });
    }
}

#[inline]
fn add(class: Class, sums: &mut [u32], words: &[u32]) {
    let pairs = sums.iter_mut().zip(words);
    if class == Class::Float {
        pairs.for_each(|(sum, &word)| *sum = (f32::from_bits(*sum) + f32::from_bits(word)).to_bits());
    } else {
        pairs.for_each(|(sum, &word)| *sum = sum.wrapping_add(word));
    }
}
