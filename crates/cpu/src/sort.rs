//! The order of each row of a matrix.

use tinsmith_graph::Class;
use tinsmith_graph::kernel::View;

use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::{Simd, transfer};

/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 1 << 11;
const SIGN: u32 = 1 << 31;

pub(crate) struct ArgSort {
    input: View,
    output: View,
    descending: bool,
    simd: Simd,
    tasks: usize,
}

impl ArgSort {
    pub fn new(input: &View, output: &View, descending: bool, engine: &Engine) -> Self {
        let most = input.layout.shape[0].min(16 * engine.threads.count());
        let tasks = (input.layout.elements() / TASK_ELEMENTS).clamp(1, most);
        Self { input: input.clone(), output: output.clone(), descending, simd: engine.simd, tasks }
    }

    /// A number that rises in the order that is wanted.
    fn key(&self, word: u32) -> u32 {
        let rising = match word & !SIGN {
            _ if self.input.dtype.class() == Class::Uint => word,
            _ if !self.input.dtype.is_float() => word ^ SIGN,
            magnitude if magnitude > f32::INFINITY.to_bits() => u32::MAX,
            magnitude if word & SIGN == 0 => SIGN + magnitude,
            magnitude => SIGN - magnitude,
        };
        if self.descending { !rising } else { rising }
    }
}

impl Runnable for ArgSort {
    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: 2 * self.input.layout.shape[1] }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let [rows, extent] = [0, 1].map(|axis| self.input.layout.shape[axis]);
        frame.each_task(self.tasks, &|task, scratch| {
            for row in task * rows / self.tasks..(task + 1) * rows / self.tasks {
                let [input, output] =
                    [&self.input, &self.output].map(|view| frame.view(view).offset((row * extent) as isize));
                // SAFETY: this row of the output is this task's, and the scratch memory is aligned and long enough.
                let (words, pairs) = unsafe {
                    transfer::read(self.simd, input, 1, output.start.cast(), extent);
                    let words = std::slice::from_raw_parts_mut(output.start.cast::<u32>(), extent);
                    (words, std::slice::from_raw_parts_mut(scratch.cast::<u64>(), extent))
                };
                // With its index below each key no two are equal, so the order is stable.
                for (index, (pair, &word)) in pairs.iter_mut().zip(&*words).enumerate() {
                    *pair = u64::from(self.key(word)) << 32 | index as u64;
                }
                pairs.sort_unstable();
                words.iter_mut().zip(pairs).for_each(|(word, pair)| *word = *pair as u32);
            }
        });
    }
}
