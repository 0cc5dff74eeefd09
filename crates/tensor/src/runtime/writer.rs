//! Adding nodes to a queue. A training step does this a hundred times or more, and a small one does little else.

use std::sync::Arc;

use parking_lot::MutexGuard;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{self, ValueId};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Op;

use super::queue::{Caller, Entry, Handle, Queue, Recording};
use super::value::Value;
use crate::tensor::Data;
use crate::{DType, Device, Result, Tensor, watch};

/// A queue runs by itself at this length, which a whole training step of a large transformer stays under.
const MAX_NODES: usize = 1 << 15;

/// A locked queue. A node is written as its beginning, its operands, its results and its end.
pub(super) struct Writer<'a> {
    pub queue: &'a Arc<Queue>,
    pub recording: MutexGuard<'a, Recording>,
}

/// The node that is being written.
pub(super) struct Node<'a> {
    shape: &'a [usize],
    first_result: ValueId,
    /// Whether it depends on a checked index.
    doubtful: bool,
}

impl Writer<'_> {
    /// `shape` is that of the first result.
    #[inline(always)]
    pub fn begin<'a>(&mut self, shape: &'a [usize]) -> Node<'a> {
        self.recording.sketch.begin_node(shape);
        Node { shape, first_result: self.recording.entries.len(), doubtful: false }
    }

    /// A tensor's data under a layout. `id` is what [`Queue::open`] found for it.
    pub fn operand(&mut self, node: &mut Node<'_>, tensor: &Tensor, layout: &Layout, id: ValueId) {
        let recording = &mut *self.recording;
        // Successive slices of a data set differ only in their offsets, which therefore stay out of the plan's key.
        // The remainder stays in, to tell the back end whether vector loads are aligned.
        let (id, shifted) = match &tensor.data {
            &Data::Constant(word) => return self.number(word, tensor.dtype, &layout.shape),
            &Data::Argument(word, source) => {
                recording.live_args.extend(source.map(|source| (recording.args.len(), source)));
                return self.number(word, tensor.dtype, &layout.shape);
            }
            Data::Position => (None, layout.offset != 0),
            Data::Stored(value) => {
                let axes = layout.shape.iter().zip(&layout.strides);
                let distinct = axes.filter(|&(_, &stride)| stride != 0).map(|(size, _)| size);
                let is_slice = || layout.offset != 0 || distinct.product::<usize>() < value.elements;
                node.doubtful |= recording.entries[id].doubtful;
                (Some(id), recording.sketch.values[id].is_input && is_slice())
            }
        };
        if shifted {
            recording.args.push((layout.offset - layout.offset % 4) as u32);
        }
        recording.sketch.view(id, layout, shifted, node.shape);
    }

    /// An operand that is one number everywhere.
    #[inline(always)]
    pub fn number(&mut self, word: u32, dtype: DType, shape: &[usize]) {
        self.recording.args.push(word);
        self.recording.sketch.arg(dtype, shape);
    }

    /// An operand that is all of an earlier result, which has the node's shape or else has rank 0.
    #[inline(always)]
    pub fn earlier(&mut self, node: &mut Node<'_>, id: ValueId, rank: usize) {
        node.doubtful |= self.recording.entries[id].doubtful;
        match rank == node.shape.len() {
            true => self.recording.sketch.whole(id),
            false => self.recording.sketch.view(Some(id), &Layout::default(), false, node.shape),
        }
    }

    /// A result for a tensor to hold.
    #[inline(always)]
    pub fn result(&mut self, node: &Node<'_>, op: &Op, dtype: DType, elements: usize) -> Arc<Value> {
        let recording = &mut *self.recording;
        let doubtful = match op {
            Op::Map(Func::Check) => {
                recording.checking = true;
                true
            }
            // A commit keeps the old value after a fault, so it is sound either way.
            Op::Map(Func::Commit) => false,
            _ => node.doubtful,
        };
        let value = Value::pending(self.queue, recording.entries.len(), elements, recording.spares.pop());
        self.add(Entry { handle: Handle::Result(value.clone()), doubtful }, dtype, elements);
        value
    }

    /// A result that only later nodes of this writer read.
    #[inline(always)]
    pub fn inner_result(&mut self, node: &Node<'_>, dtype: DType, elements: usize) {
        self.add(Entry { handle: Handle::Inner, doubtful: node.doubtful }, dtype, elements);
    }

    #[inline(always)]
    fn add(&mut self, entry: Entry, dtype: DType, elements: usize) {
        self.recording.sketch.values.push(graph::Value { dtype, elements, is_input: false, held: false });
        self.recording.entries.push(entry);
    }

    /// Returns the id of the node's first result.
    #[inline(always)]
    pub fn end(&mut self, node: Node<'_>, op: Op, caller: Caller) -> ValueId {
        if watch::watches_runs() {
            self.note_origin(caller);
        }
        self.recording.sketch.end_node(op, node.first_result);
        node.first_result
    }

    #[cold]
    fn note_origin(&mut self, caller: Caller) {
        let recording = &mut *self.recording;
        recording.origins.resize(recording.sketch.ops.len(), None);
        recording.origins.push(Some(watch::of_operation(caller)));
    }

    /// Unlocks the queue, and first runs it if it is full.
    #[inline(always)]
    pub fn close(mut self, device: &Device, caller: Caller) -> Result<()> {
        if self.recording.sketch.ops.len() >= MAX_NODES {
            self.recording.run(self.queue, device, caller)
        } else {
            Ok(())
        }
    }
}
