//! An LSTM or a GRU over whole sequences. A task takes a few samples through every step, with their state in the cache.

mod cells;

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use tinsmith_graph::kernel::View;
use tinsmith_graph::recurrence::{Cell, Extras, Recurrence, SAVED_OUTPUT, SUMS};

use self::cells::{Backward, Forward, Rows};
use super::scratch::{Carver, Matrix, multiply};
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::Simd;

/// The most samples in a task: three strips of the product.
const SAMPLES: usize = 18;

pub(crate) struct Sequences {
    op: Recurrence,
    /// `[batch, steps, units]`.
    sizes: [usize; 3],
    tasks: usize,
    inputs: Vec<View>,
    outputs: Vec<View>,
    simd: Simd,
}

/// Each has a row for each sample, but for the weights.
struct Work {
    weights: [Matrix; SUMS],
    state: [Matrix; 2],
    /// A step's sums and then its gates, and backwards their gradients.
    gates: [Matrix; SUMS],
    /// The state before a step, in the backward pass.
    before: [Matrix; 2],
    spare: Matrix,
}

impl Work {
    fn new(units: usize, carver: &mut Carver) -> Self {
        let weights = [(); SUMS].map(|()| carver.matrix(units, units));
        let mut rows = |()| carver.matrix(SAMPLES, units);
        let (state, before) = ([(); 2].map(&mut rows), [(); 2].map(&mut rows));
        Self { weights, state, before, gates: [(); SUMS].map(&mut rows), spare: rows(()) }
    }
}

impl Sequences {
    pub fn new(op: Recurrence, inputs: &[View], outputs: &[View], engine: &Engine) -> Self {
        let sizes = Recurrence::sizes(&inputs[0].layout.shape, &inputs[2].layout.shape);
        let tasks = sizes[0].div_ceil(SAMPLES).next_multiple_of(engine.threads.count()).min(sizes[0]);
        Self { op, sizes, tasks, inputs: inputs.to_vec(), outputs: outputs.to_vec(), simd: engine.simd }
    }
}

impl Runnable for Sequences {
    fn scratch(&self) -> Scratch {
        let mut carver = Carver::new(std::ptr::null_mut());
        Work::new(self.sizes[2], &mut carver);
        Scratch { shared: 0, per_thread: carver.words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let [batch, _, units] = self.sizes;
        frame.each_task(self.tasks, &|task, scratch| {
            let mut carver = Carver::new(scratch);
            let samples = task * batch / self.tasks..(task + 1) * batch / self.tasks;
            let task = Task { kernel: self, frame, work: Work::new(units, &mut carver), samples };
            // SAFETY: the frame is the kernel's, and the scratch memory and these samples' results are this task's.
            unsafe {
                // Whole vectors are computed, so what pads a row must be a number.
                scratch.write_bytes(0, carver.words);
                task.run();
            }
        });
    }
}

struct Task<'a> {
    kernel: &'a Sequences,
    frame: &'a Frame<'a>,
    work: Work,
    samples: Range<usize>,
}

/// All of these need the kernel's frame, and scratch memory that no other task uses.
impl Task<'_> {
    unsafe fn run(&self) {
        let (Sequences { op, sizes: [batch, steps, units], inputs, outputs, .. }, work) = (self.kernel, &self.work);
        let (width, states) = (units.next_multiple_of(4), &work.state[..op.cell.states()]);
        // SAFETY: the views have the primitive's shapes, and each matrix has room for its rows.
        unsafe {
            for (gate, weights) in work.weights.iter().enumerate().take(op.cell.gates()) {
                let from = self.floats(&inputs[1], gate * width * width);
                (0..*units).for_each(|row| weights.at(row, 0).copy_from_nonoverlapping(from.add(row * width), *units));
            }
            self.each_row(states, |part, sample, row| {
                row.copy_from_nonoverlapping(self.floats(&inputs[2], (part * batch + sample) * units), *units);
            });
            for step in op.order(*steps) {
                if op.is_backward { self.backward(step) } else { self.forward(step) }
            }
            self.each_row(states, |part, sample, row| {
                row.copy_to_nonoverlapping(self.floats(&outputs[1], (part * batch + sample) * units), *units);
            });
        }
    }

    unsafe fn forward(&self, step: usize) {
        let (Sequences { op, sizes: [.., units], inputs, outputs, simd, .. }, work) = (self.kernel, &self.work);
        let (sizes, has_dropout) = ([self.samples.len(), *units, *units], op.has_dropout);
        // SAFETY: as in `run`.
        unsafe {
            self.read(&inputs[0], step, 0, &work.gates);
            for gate in 0..op.cell.gates() {
                self.each_kept(gate, work.spare, work.state[0], |to, kept, output| *to = kept * output);
                let last = if has_dropout { work.spare } else { work.state[0] };
                multiply(*simd, last.plain(), work.weights[gate], work.gates[gate], sizes, true);
            }
            self.write(&outputs[2], step, SAVED_OUTPUT, &work.state[..op.cell.states()]);
            self.cells(step, simd.pick::<Forward>());
            self.write(&outputs[2], step, 0, &work.gates);
            self.write(&outputs[0], step, 0, &work.state[..1]);
        }
    }

    unsafe fn backward(&self, step: usize) {
        let (Sequences { op, sizes: [.., units], inputs, outputs, simd, .. }, work) = (self.kernel, &self.work);
        let (sizes, gradient) = ([self.samples.len(), *units, *units], &inputs[3]);
        let [by_sample, by_step, by_unit] = [0, 1, 2].map(|axis| gradient.layout.strides[axis]);
        // SAFETY: as in `run`.
        unsafe {
            self.each_row(&work.state[..1], |_, sample, row| {
                let from = self.floats(gradient, 0).offset(sample as isize * by_sample + step as isize * by_step);
                let slopes = from_raw_parts_mut(row, *units).iter_mut().enumerate();
                slopes.for_each(|(unit, slope)| *slope += *from.offset(unit as isize * by_unit));
            });
            self.read(&inputs[0], step, 0, &work.gates);
            self.read(&inputs[0], step, SAVED_OUTPUT, &work.before[..op.cell.states()]);
            self.cells(step, simd.pick::<Backward>());
            self.write(&outputs[0], step, 0, &work.gates);
            for gate in 0..op.cell.gates() {
                let sums = if op.has_dropout { work.spare } else { work.state[0] };
                multiply(*simd, work.gates[gate].plain(), work.weights[gate], sums, sizes, !op.has_dropout);
                self.each_kept(gate, work.state[0], work.spare, |slope, kept, product| *slope += kept * product);
            }
        }
    }

    unsafe fn cells(&self, step: usize, cell: unsafe fn(&Rows)) {
        let (Sequences { op, sizes: [_, steps, units], inputs, .. }, work) = (self.kernel, &self.work);
        let Extras { mask, .. } = op.extras(inputs);
        for (row, sample) in self.samples.clone().enumerate() {
            let at = |matrix: Matrix| matrix.at(row, 0);
            let (gates, state, before) = (work.gates.map(at), work.state.map(at), work.before.map(at));
            // SAFETY: as in `run`. A bool is a word.
            unsafe {
                let is_live = mask.is_none_or(|mask| *self.floats(mask, sample * steps + step).cast::<u32>() != 0);
                cell(&Rows { is_lstm: op.cell == Cell::Lstm, is_live, units: *units, gates, state, before });
            }
        }
    }

    /// Calls `apply` with each element of `to`, this gate's factor of dropout and the element of `from`, if it has dropout.
    unsafe fn each_kept(&self, gate: usize, to: Matrix, from: Matrix, apply: impl Fn(&mut f32, f32, f32)) {
        let Sequences { op, sizes: [.., units], inputs, .. } = self.kernel;
        let Some(dropout) = op.extras(inputs).dropout else { return };
        for (row, sample) in self.samples.clone().enumerate() {
            let kept = self.floats(dropout, (sample * op.cell.gates() + gate) * units);
            // SAFETY: as in `run`, and the two matrices differ.
            let (to, [kept, from]) = unsafe {
                (
                    from_raw_parts_mut(to.at(row, 0), *units),
                    [kept, from.at(row, 0)].map(|at| from_raw_parts(at, *units)),
                )
            };
            to.iter_mut().zip(kept).zip(from).for_each(|((to, &kept), &from)| apply(to, kept, from));
        }
    }

    /// Reads one step of a sequence, from its block `first` on.
    unsafe fn read(&self, view: &View, step: usize, first: usize, blocks: &[Matrix]) {
        // SAFETY: as in `run`.
        self.each_row(blocks, |block, sample, row| unsafe {
            row.copy_from_nonoverlapping(self.block(view, [sample, step, first + block]), self.kernel.sizes[2]);
        });
    }

    unsafe fn write(&self, view: &View, step: usize, first: usize, blocks: &[Matrix]) {
        // SAFETY: as in `run`.
        self.each_row(blocks, |block, sample, row| unsafe {
            row.copy_to_nonoverlapping(self.block(view, [sample, step, first + block]), self.kernel.sizes[2]);
        });
    }

    /// Gives `visit` the number of a matrix, a sample, and that sample's row.
    fn each_row(&self, matrices: &[Matrix], visit: impl Fn(usize, usize, *mut f32)) {
        for (row, sample) in self.samples.clone().enumerate() {
            matrices.iter().enumerate().for_each(|(number, matrix)| visit(number, sample, matrix.at(row, 0)));
        }
    }

    fn block(&self, sequence: &View, [sample, step, block]: [usize; 3]) -> *mut f32 {
        let [batch, steps, units] = self.kernel.sizes;
        let width = sequence.layout.elements() / (batch * steps);
        self.floats(sequence, (sample * steps + step) * width + block * units)
    }

    fn floats(&self, view: &View, at: usize) -> *mut f32 {
        self.frame.view(view).start.cast::<f32>().wrapping_add(at)
    }
}
