//! A plan made ready to run: its kernels, and where each of its slots lives.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use smallvec::SmallVec;
use tinsmith_graph::Result;
use tinsmith_graph::backend::{Buffer, Executable, FAULT_WORDS};
use tinsmith_graph::kernel::{Kernel, SlotId};
use tinsmith_graph::plan::Plan;
use tinsmith_graph::timing::{Clock, Lap, Timer};

use crate::backend::Engine;
use crate::bounds::{Bounds, misfit};
use crate::denormals::FlushDenormals;
use crate::frame::{Fault, Frame, Runnable};
use crate::memory::{LINE, Memory, footprint};
use crate::{fixed, product, program};

pub(crate) struct Compiled {
    engine: Arc<Engine>,
    kernels: Vec<Box<dyn Runnable>>,
    bounds: Bounds,
    slots: Vec<usize>,
    inputs: usize,
    outputs: Vec<SlotId>,
    /// One allocation holds the scratch memory and every slot that does not outlive the run.
    arena: Arena,
    /// Byte offsets into the arena.
    temporaries: Vec<(SlotId, usize)>,
    shared_scratch: usize,
    thread_scratch: usize,
    thread_stride: usize,
    /// What the arena and the new outputs take from the pool.
    needs: usize,
}

#[derive(Default)]
struct Arena {
    bytes: usize,
    gaps: Vec<Range<usize>>,
}

impl Arena {
    /// Makes room, with padding after it, and returns its offset.
    fn place(&mut self, bytes: usize) -> usize {
        let start = self.bytes;
        self.bytes = (start + bytes).next_multiple_of(LINE) + LINE;
        self.gaps.push(start + bytes..self.bytes);
        start
    }
}

impl Compiled {
    pub fn new(plan: &Plan, engine: &Arc<Engine>) -> Result<Self> {
        let bounds = Bounds::new(plan)?;
        let prepare = |kernel: &Kernel| match kernel {
            Kernel::Map(program) => program::map(program, engine),
            Kernel::Reduce(program) => program::reduce(program, engine),
            Kernel::Product { op, a, b, program } => product::prepare(op, a, b, program, engine),
            Kernel::Fixed { op, inputs, args, outputs } => fixed::prepare(op, inputs, args, outputs, engine),
        };
        let kernels: Vec<_> = plan.steps.iter().flat_map(|step| &step.kernels).map(prepare).collect();

        let mut arena = Arena::default();
        let shared = kernels.iter().map(|kernel| kernel.scratch().shared).max().unwrap_or(0);
        let per_thread = kernels.iter().map(|kernel| kernel.scratch().per_thread).max().unwrap_or(0);
        let shared_scratch = arena.place(4 * shared);
        let thread_scratch = arena.place(4 * per_thread);
        let thread_stride = arena.bytes - thread_scratch;
        for _ in 1..engine.threads.count() {
            arena.place(4 * per_thread);
        }
        let mut is_output = vec![false; plan.slots.len()];
        plan.outputs.iter().for_each(|&slot| is_output[slot] = true);
        let temporaries = (plan.inputs..plan.slots.len()).filter(|&slot| !is_output[slot]);
        let temporaries = temporaries.map(|slot| (slot, arena.place(plan.slots[slot]))).collect();
        let fresh = plan.outputs.iter().filter(|&&slot| slot >= plan.inputs).map(|&slot| plan.slots[slot]);
        Ok(Self {
            needs: fresh.chain([arena.bytes]).map(footprint).fold(0, usize::saturating_add),
            engine: engine.clone(),
            kernels,
            bounds,
            slots: plan.slots.clone(),
            inputs: plan.inputs,
            outputs: plan.outputs.clone(),
            arena,
            temporaries,
            shared_scratch,
            thread_scratch,
            thread_stride,
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let memory = self.engine.pool.take(bytes)?;
        if self.engine.options.poison {
            // SAFETY: nobody else has it yet.
            unsafe { memory.poison() };
        }
        Ok(memory)
    }

    fn check_padding(&self, arena: &Memory, outputs: &[Buffer]) -> Result<()> {
        let mut padding: Vec<_> = self.arena.gaps.iter().map(|gap| (arena, gap.clone())).collect();
        for output in outputs {
            let memory = Memory::of(output)?;
            padding.push((memory, memory.padding()));
        }
        // SAFETY: each range is padding of its memory, and the run has ended.
        let intact = padding.into_iter().all(|(memory, range)| unsafe { memory.is_poisoned(range) });
        if intact { Ok(()) } else { Err(misfit("a kernel wrote past the end of a buffer")) }
    }

    fn execute(
        &self,
        inputs: &[Buffer],
        args: &[u32],
        fault: &Buffer,
        timer: Option<&dyn Timer>,
    ) -> Result<Vec<Buffer>> {
        self.bounds.check(args)?;
        let fault = Memory::of(fault)?;
        if inputs.len() != self.inputs || fault.bytes() < 4 * FAULT_WORDS {
            return Err(misfit("the buffers do not fit the plan"));
        }
        let mut slots: SmallVec<[*mut u8; 64]> = SmallVec::from_elem(std::ptr::null_mut(), self.slots.len());
        for (slot, input) in inputs.iter().enumerate() {
            let memory = Memory::of(input)?;
            if memory.bytes() < self.slots[slot] {
                return Err(misfit(format!("input {slot} has {} bytes, not {}", memory.bytes(), self.slots[slot])));
            }
            slots[slot] = memory.start();
        }
        // Everything is allocated before anything is written, so that running out of memory spoils no input.
        self.engine.pool.admit(self.needs)?;
        let arena = self.allocate(self.arena.bytes)?;
        let at = |offset: usize| arena.start().wrapping_add(offset);
        self.temporaries.iter().for_each(|&(slot, offset)| slots[slot] = at(offset));
        let mut outputs: Vec<Buffer> = Vec::with_capacity(self.outputs.len());
        for &slot in &self.outputs {
            outputs.push(if slot < self.inputs {
                inputs[slot].clone()
            } else {
                let memory = self.allocate(self.slots[slot])?;
                slots[slot] = memory.start();
                Arc::new(memory)
            });
        }

        // SAFETY: the record is aligned and long enough, and runs reach it only through atomics.
        let record = unsafe { &*fault.start().cast() };
        let flush = FlushDenormals::new();
        for (step, kernel) in self.kernels.iter().enumerate() {
            let timed = timer.map(|timer| (timer, Instant::now()));
            let frame = Frame {
                slots: &slots,
                args,
                fault: Fault::new(record),
                threads: &self.engine.threads,
                shared: at(self.shared_scratch).cast(),
                per_thread: (at(self.thread_scratch).cast(), self.thread_stride / 4),
            };
            // SAFETY: the bounds hold, the scratch memory is the most that any kernel asked for, and a plan writes
            // only to its own slots and to inputs that no tensor holds.
            unsafe { kernel.run(&frame) };
            if let Some((timer, start)) = timed {
                timer.lap(Lap { step, variant: kernel.variant(), start, length: start.elapsed(), clock: Clock::Host });
            }
        }
        drop(flush);
        self.engine.dispatches.fetch_add(self.kernels.len() as u64, Ordering::Relaxed);
        if self.engine.options.poison {
            self.check_padding(&arena, &outputs)?;
        }
        Ok(outputs)
    }
}

impl Executable for Compiled {
    fn run(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer) -> Result<Vec<Buffer>> {
        self.execute(inputs, args, fault, None)
    }

    fn run_timed(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer, timer: Arc<dyn Timer>) -> Result<Vec<Buffer>> {
        self.execute(inputs, args, fault, Some(&*timer))
    }

    fn needs(&self) -> usize {
        self.needs
    }
}
