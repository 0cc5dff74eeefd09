//! Internal: the structure of a flushed queue, which is the key of its plan.
//!
//! Scalar values and buffer identities are not here. They arrive with each run, as *arguments* and *inputs*.

use std::ops::Range;

use crate::DType;
use crate::layout::{Dims, Layout};
use crate::op::Op;

/// An index into [`Graph::values`].
pub type ValueId = usize;
/// An index into a run's arguments: 32-bit words that hold a scalar as a register would.
pub type Arg = usize;

/// Nodes in the order in which they were recorded, so each comes after those that it reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub operands: Vec<Operand>,
}

/// A flat buffer: an input of the run, or a node's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub dtype: DType,
    pub elements: usize,
    pub is_input: bool,
    /// Whether a tensor still refers to it. A held result is an output. An input that is not held may be overwritten.
    pub held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    /// Indices into [`Graph::operands`].
    pub operands: Range<usize>,
    /// The values that it makes. Only a fixed kernel makes more than one.
    pub results: Range<ValueId>,
    /// The shape of the first result.
    pub shape: Dims,
}

/// A view of something, as a node reads it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub source: Source,
    pub dtype: DType,
    pub layout: Layout,
    /// An argument to add to the layout's offset, always a multiple of 4. With it, one plan serves every slice.
    pub shift: Option<Arg>,
}

/// Only maps, concatenations, updates and a gather's index take any source. A fixed kernel takes values and arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Value(ValueId),
    /// The same scalar at every element.
    Arg(Arg),
    /// Each element's address, as an `i32`: a view of 0, 1, 2, … that takes no memory.
    Position,
}

impl Graph {
    pub fn operands_of(&self, node: &Node) -> &[Operand] {
        &self.operands[node.operands.clone()]
    }

    /// The inputs, in the order in which a run receives their buffers.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> + '_ {
        (0..self.values.len()).filter(|&id| self.values[id].is_input)
    }

    /// The held results, in the order in which a run returns their buffers.
    pub fn outputs(&self) -> impl Iterator<Item = ValueId> + '_ {
        (0..self.values.len()).filter(|&id| self.values[id].held && !self.values[id].is_input)
    }

    /// For each node, whether an output depends on it. The others must not run: their checks report nothing.
    pub fn needed(&self) -> Vec<bool> {
        let mut wanted: Vec<bool> = self.values.iter().map(|value| value.held).collect();
        let mut needed = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            needed[index] = node.results.clone().any(|id| wanted[id]);
            if needed[index] {
                self.operands_of(node).iter().filter_map(Operand::value).for_each(|id| wanted[id] = true);
            }
        }
        needed
    }
}

impl Operand {
    /// The value that it views, if it views one.
    pub fn value(&self) -> Option<ValueId> {
        match self.source {
            Source::Value(id) => Some(id),
            Source::Arg(_) | Source::Position => None,
        }
    }

    /// The argument that it repeats, if it is one.
    pub fn arg(&self) -> Option<Arg> {
        match self.source {
            Source::Arg(arg) => Some(arg),
            Source::Value(_) | Source::Position => None,
        }
    }
}
