//! The buffers in which a step's dispatches leave results for each other. Later steps use them again.

use tinsmith_graph::kernel::SlotId;

/// A reduction's partial results are few and may be kept while later steps run, so they never take a large buffer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Partials,
    Other,
}

struct Buffer {
    purpose: Purpose,
    /// The most that any step needs.
    bytes: usize,
    /// What the step that is using it needs.
    in_use: Option<usize>,
}

pub(crate) struct Scratch {
    first: SlotId,
    buffers: Vec<Buffer>,
}

impl Scratch {
    pub(super) fn new(first: SlotId) -> Self {
        Self { first, buffers: Vec::new() }
    }

    /// The bytes of each buffer.
    pub fn sizes(&self) -> Vec<usize> {
        self.buffers.iter().map(|buffer| buffer.bytes).collect()
    }

    /// A buffer that is not in use, of no size yet.
    pub(super) fn take(&mut self, purpose: Purpose) -> SlotId {
        let free = self.buffers.iter().position(|buffer| buffer.purpose == purpose && buffer.in_use.is_none());
        let index = free.unwrap_or_else(|| {
            self.buffers.push(Buffer { purpose, bytes: 0, in_use: None });
            self.buffers.len() - 1
        });
        self.buffers[index].in_use = Some(0);
        self.first + index
    }

    /// To at least this many 32-bit words.
    pub(super) fn grow(&mut self, slot: SlotId, words: usize) {
        let buffer = &mut self.buffers[slot - self.first];
        buffer.in_use = buffer.in_use.max(Some(4 * words));
        buffer.bytes = buffer.bytes.max(4 * words);
    }

    pub(super) fn bytes_in_use(&self, slot: SlotId) -> usize {
        self.buffers[slot - self.first].in_use.unwrap_or(0)
    }

    pub(super) fn release(&mut self, is_done_with: impl Fn(SlotId) -> bool) {
        let each = (self.first..).zip(&mut self.buffers);
        each.filter(|&(slot, _)| is_done_with(slot)).for_each(|(_, buffer)| buffer.in_use = None);
    }
}
