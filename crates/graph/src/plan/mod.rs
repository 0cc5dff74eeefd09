//! Internal: the planner, which turns a graph into fused kernels and the buffers that they share.
//!
//! `tasks` drops dead nodes and links the rest, `fuse` groups them, `lower` writes a kernel for each group,
//! `memory` lets kernels work in place, `steps` puts small ones side by side, and `memory` shares the buffers.

mod fuse;
mod group;
mod lower;
mod memory;
mod outline;
mod steps;
mod tasks;

pub use outline::{Effort, Outline, Stored};

use crate::graph::{Graph, Value, ValueId};
use crate::kernel::{Kernel, SlotId};
use crate::{DType, Encoding};

/// What a back end allows.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// With this off, every node is a kernel of its own.
    pub fuse: bool,
    /// The most slots that one step may touch, with the fault record counted as one. At least 6.
    pub max_bindings: usize,
    /// The most small, independent map and reduce kernels to put side by side in one step.
    pub max_side_by_side: usize,
    /// Whether attention's gradients can be written as parts of a concatenation: see [`Kernel::Fixed`].
    pub places_gradients: bool,
    /// The bytes that a half takes in memory: 2, or 4 where they are not supported.
    pub half_bytes: usize,
    /// A larger slot counts against `max_bindings` once for each window of this many bytes.
    pub binding_bytes: usize,
}

impl Options {
    /// The type whose encoding `dtype` has in this device's memory.
    pub fn stored(&self, dtype: DType) -> DType {
        if dtype.encoding() == Encoding::Half && self.half_bytes == 4 { DType::F32 } else { dtype }
    }

    pub fn bytes(&self, dtype: DType, elements: usize) -> usize {
        self.stored(dtype).bytes(elements)
    }

    /// The bindings that a slot of `bytes` takes.
    pub fn bindings(&self, bytes: usize) -> usize {
        if bytes <= self.binding_bytes { 1 } else { bytes.div_ceil(self.binding_bytes) }
    }

    fn bindings_of(&self, value: &Value) -> usize {
        self.bindings(self.bytes(value.dtype, value.elements))
    }
}

/// Steps to run in order, over a set of buffers that is fixed for the whole run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The bytes that each slot needs. The first `inputs` slots are the run's inputs, in order; the back end
    /// allocates the rest, with any contents. A slot may hold different types in different steps, but not in one.
    pub slots: Vec<usize>,
    pub inputs: usize,
    pub steps: Vec<Step>,
    /// The slot of each of [`Graph::outputs`], all different. One may be an input that was taken over.
    pub outputs: Vec<SlotId>,
}

/// Kernels that may run at the same time: none writes an element that another reads or writes.
/// Where there are several, all are maps or reductions, or they are two recurrences of one shape.
#[derive(Clone, Debug)]
pub struct Step {
    pub kernels: Vec<Kernel>,
}

impl Plan {
    pub fn new(graph: &Graph, options: &Options) -> Self {
        let (homes, steps) = arrange(graph, options, |_, _| {});
        memory::assign_slots(graph, &homes, steps.into_iter().map(|(step, _)| step).collect(), options)
    }
}

/// Each value's home, and the steps, whose slots are still the graph's value ids. `made` is shown each kernel with
/// its nodes, and each step comes with the places of its kernels in that order.
fn arrange(
    graph: &Graph,
    options: &Options,
    mut made: impl FnMut(&mut dyn Iterator<Item = usize>, &Kernel),
) -> (Vec<ValueId>, Vec<(Step, Vec<usize>)>) {
    let tasks = tasks::Tasks::new(graph, options);
    let mut kernels = Vec::new();
    for group in &fuse::fuse(&tasks, options) {
        if let Some(kernel) = lower::lower(&tasks, group) {
            made(&mut group.tasks.iter().map(|&task| tasks.list[task].node), &kernel);
            kernels.push(kernel);
        }
    }
    let homes = memory::work_in_place(graph, &mut kernels);
    (homes, steps::pack(graph, kernels, options))
}
