//! Turns a plan into dispatches: WGSL, the buffers to bind and the parameters to pass. Nothing here needs a device.

mod address;
mod attention;
mod binding;
mod conv;
mod cumsum;
mod depthwise;
mod expr;
mod map;
mod matmul;
mod matvec;
mod pool;
mod product;
mod quantized;
mod recurrence;
mod reduce;
mod scatter;
mod scratch;
pub(crate) mod service;
mod shader;
mod sort;
mod tail;
mod target;
mod unroll;
mod window;

use std::ops::Range;

use tinsmith_graph::DType;
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::{Kernel, SlotId};
use tinsmith_graph::op::{Fixed, Product};
use tinsmith_graph::plan::{Plan, Step};

use crate::self_test::{Case, Subject};
pub(crate) use binding::check_bindings;
pub(crate) use depthwise::goes_in_strips;
pub(crate) use recurrence::LARGE_SIDE;
use scratch::{Purpose, Scratch};
use shader::Shader;
use tail::Tail;
pub use target::Form;
pub(crate) use target::Target;

/// The workgroup size of every kernel but the products. All adapters allow it.
const THREADS: usize = 256;

/// All that a pipeline is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    /// The kernels and their variants.
    pub name: String,
    pub wgsl: String,
    /// For each binding, whether it is written.
    pub writes: Vec<bool>,
    /// 0 if the parameters are in a uniform buffer.
    pub immediate_bytes: usize,
}

/// How to run a shader once.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    /// The buffers to bind.
    pub slots: Vec<SlotId>,
    /// For each of them, the windows that get a binding. All but huge buffers have one.
    pub windows: Vec<Range<usize>>,
    /// The parameters. The first is for the dispatch's first workgroup.
    pub words: Vec<u32>,
    /// Words to which a run adds one of its arguments.
    pub patches: Vec<(usize, Arg)>,
    groups: usize,
    groups_at_once: usize,
    /// A rough cost for each workgroup, in floating-point operations.
    pub group_work: usize,
    /// The plan's step that it is a part of.
    pub step: usize,
}

impl Launch {
    /// The workgroups of each dispatch. There are several where one would be too wide or run too long.
    pub fn dispatches(&self) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
        (0..self.groups).step_by(self.groups_at_once).map(|first| first..self.groups.min(first + self.groups_at_once))
    }
}

/// The kernels of earlier steps that a step for one token runs in its own dispatch.
#[derive(Clone, Copy, Default)]
struct Earlier<'p> {
    /// See [`product::prologue::find`].
    row: Option<&'p Kernel>,
    /// See [`matvec::find_twin`].
    twin: Option<&'p Kernel>,
    /// See [`attention::prologue::find`].
    maps: &'p [Kernel],
}

/// A plan in the course of being lowered. Its slots are followed by the fault record and then by scratch buffers.
pub(crate) struct Lowered<'a> {
    target: &'a Target,
    slots: &'a [usize],
    fault: SlotId,
    pub scratch: Scratch,
    tail: Option<Tail<'a>>,
    pub launches: Vec<(Source, Launch)>,
    /// For each step, the self-tests that speak for its kernels.
    pub cases: Vec<Vec<Case>>,
}

impl<'a> Lowered<'a> {
    /// `targets` gives the target of each step. They differ in their form alone.
    pub fn new(plan: &'a Plan, targets: impl Fn(usize) -> &'a Target) -> Self {
        let (target, slots, fault) = (targets(0), &plan.slots, plan.slots.len());
        let (scratch, (tail, launches, cases)) = (Scratch::new(fault + 1), Default::default());
        let mut lowered = Self { target, slots, fault, scratch, tail, launches, cases };
        let mut earlier = Earlier::default();
        for (index, step) in plan.steps.iter().enumerate() {
            lowered.target = targets(index);
            lowered.cases.push(Vec::new());
            lowered.weigh_tail(step);
            let next = plan.steps.get(index + 1).filter(|_| targets(index + 1).form == Form::Fastest);
            let next = next.filter(|_| earlier.twin.is_none());
            if let Some(row) = next.and_then(|next| product::prologue::find(&lowered, step, next)) {
                earlier.row = Some(row);
            } else if let Some(twin) = next.and_then(|next| matvec::find_twin(&lowered, earlier.row, step, next)) {
                earlier.twin = Some(twin);
            } else if let Some(maps) = next.and_then(|next| attention::prologue::find(&lowered, step, next)) {
                earlier.maps = maps;
            } else {
                lowered.step(step, std::mem::take(&mut earlier));
            }
        }
        lowered.run_tail();
        for (source, launch) in &mut lowered.launches {
            lowered.target.sabotage.inspect(|sabotage| sabotage.spoil(source, &lowered.cases[launch.step]));
        }
        lowered
    }

    fn step(&mut self, step: &Step, earlier: Earlier<'_>) {
        self.release_scratch();
        let threads = match &step.kernels[..] {
            [Kernel::Reduce(program)] => reduce::threads_alone(self.target, program),
            _ => THREADS,
        };
        let takes_tail = threads == THREADS && matches!(step.kernels[0], Kernel::Map(_) | Kernel::Reduce(_));
        let mut shader = if takes_tail { self.shader_with_tail() } else { self.shader() };
        shader.threads = threads;
        let mut splits = reduce::Splits::new(self.shader());
        for kernel in &step.kernels {
            if let Some((subject, dtype)) = Subject::of(kernel) {
                self.relies_on(subject, dtype);
            }
            Subject::types_to_test(kernel).for_each(|dtype| self.relies_on(Subject::Type, dtype));
            match kernel {
                Kernel::Map(program) => map::lower(&mut shader, program),
                Kernel::Reduce(program) => reduce::lower(self, &mut shader, &mut splits, program),
                Kernel::Product { op: Product::Matmul, a, b, program } => match matvec::Matvec::of(self.target, kernel)
                {
                    Some(product) => matvec::lower(self, product, earlier),
                    None => matmul::lower(self, a, b, program, earlier.row),
                },
                Kernel::Product { op: Product::Conv(direction, conv), a, b, program }
                    if conv.groups == conv.in_channels =>
                {
                    depthwise::lower(self, *direction, conv, [a, b], program);
                }
                Kernel::Product { op: Product::Conv(direction, conv), a, b, program } => {
                    conv::lower(self, *direction, conv, [a, b], program);
                }
                Kernel::Fixed { op: Fixed::MaxPool(pool), inputs, outputs, .. } => {
                    pool::max_pool(self, pool, &inputs[0], outputs);
                }
                Kernel::Fixed { op: Fixed::Unpool(pool), inputs, outputs, .. } => {
                    pool::unpool(self, pool, inputs, &outputs[0]);
                }
                Kernel::Fixed { op: Fixed::ArgSort { descending }, inputs, outputs, .. } => {
                    sort::lower(self, &inputs[0], &outputs[0], *descending);
                }
                Kernel::Fixed { op: Fixed::CumSum, inputs, outputs, .. } => {
                    cumsum::lower(self, &inputs[0], &outputs[0])
                }
                Kernel::Fixed { op: Fixed::ScatterAdd { rows }, inputs, outputs, .. } => {
                    scatter::lower(self, &inputs[0], &inputs[1], &outputs[0], *rows);
                }
                // They are lowered together, below.
                Kernel::Fixed { op: Fixed::Recurrence(_), .. } => {}
                Kernel::Fixed { op: Fixed::Attention { dropout }, inputs, args, outputs } => {
                    attention::forward(self, inputs, args, outputs, *dropout, earlier.maps);
                }
                Kernel::Fixed { op: Fixed::AttentionGradients { dropout }, inputs, args, outputs } => {
                    attention::backward(self, inputs, args, outputs, *dropout);
                }
            }
        }
        recurrence::lower(self, &step.kernels);
        self.push(shader);
        self.end_reductions(splits.finals);
    }

    /// Notes that this step must not run unless a self-test of `subject` has passed.
    fn relies_on(&mut self, subject: Subject, dtype: DType) {
        let case = Case { subject, dtype, form: self.target.form };
        self.cases.last_mut().expect("a step has begun").push(case);
    }

    fn shader(&self) -> Shader<'a> {
        Shader::new(self.target, self.fault)
    }

    /// Runs `shader` after those pushed before it.
    fn push(&mut self, shader: Shader<'_>) {
        self.push_for(self.cases.len() - 1, shader);
    }

    fn push_for(&mut self, step: usize, shader: Shader<'_>) {
        let finished = shader.finish(|slot| self.bytes(slot));
        self.launches.extend(finished.map(|(source, launch)| (source, Launch { step, ..launch })));
    }

    fn bytes(&self, slot: SlotId) -> usize {
        match slot.checked_sub(self.fault) {
            None => self.slots[slot],
            Some(0) => 0,
            Some(_) => self.scratch.bytes_in_use(slot),
        }
    }

    /// A buffer of 32-bit words for the rest of this step.
    fn scratch(&mut self, words: usize) -> SlotId {
        // Otherwise there would be two large ones.
        self.run_tail_of_product();
        let slot = self.scratch.take(Purpose::Other);
        self.scratch.grow(slot, words);
        slot
    }
}
