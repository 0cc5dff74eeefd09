//! A queue's structure in a few words a node. It is written, hashed and compared at every step, and spelled out as a
//! graph only when no plan matches it.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value, ValueId};
use tinsmith_graph::layout::{Dims, Layout, same_shape};
use tinsmith_graph::op::Op;

use crate::DType;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Sketch {
    pub values: Vec<Value>,
    pub ops: Vec<Op>,
    /// For each node: its shape, its operands, `END`, and its range of results. Every size and stride fits a word.
    words: Vec<u32>,
}

/// The words alone tell most sketches apart, and are hashed many at a time.
impl Hash for Sketch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

// What an operand starts with. Arguments are numbered in the order in which they appear.
const END: u32 = 0;
/// Plus the type's index, times `TYPE`. Followed by the layout's shape.
const ARG: u32 = 1;
const POSITION: u32 = 2;
/// Followed by the value's id.
const VALUE: u32 = 3;
const SOURCE: u32 = 3;
/// The layout is packed, in the node's shape, and is left out.
const PLAIN: u32 = 4;
const SHIFTED: u32 = 8;
const TYPE: u32 = 16;

impl Sketch {
    /// As `clone_from`, in the memory that it has.
    pub fn copy(&mut self, other: &Self) {
        self.values.clone_from(&other.values);
        self.ops.clone_from(&other.ops);
        self.words.clone_from(&other.words);
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.ops.clear();
        self.words.clear();
    }

    #[inline(always)]
    pub fn begin_node(&mut self, shape: &[usize]) {
        self.shape(shape);
    }

    #[inline(always)]
    pub fn arg(&mut self, dtype: DType, shape: &[usize]) {
        self.words.push(ARG + dtype as u32 * TYPE);
        self.shape(shape);
    }

    /// A view of a value, or of the positions if there is none. If `shifted`, the offset's multiple of 4 is an argument.
    #[inline(always)]
    pub fn view(&mut self, value: Option<ValueId>, layout: &Layout, shifted: bool, node_shape: &[usize]) {
        let offset = if shifted { layout.offset % 4 } else { layout.offset };
        let plain = offset == 0 && same_shape(&layout.shape, node_shape) && layout.is_packed();
        let flags = u32::from(plain) * PLAIN + u32::from(shifted) * SHIFTED;
        match value {
            Some(id) => self.words.extend_from_slice(&[VALUE + flags, id as u32]),
            None => self.words.push(POSITION + flags),
        }
        if !plain {
            self.shape(&layout.shape);
            // An axis of size 1 may have any stride, and it must not matter.
            for (&stride, &size) in layout.strides.iter().zip(&layout.shape) {
                self.words.push(if size == 1 { 0 } else { stride as u32 });
            }
            self.words.push(offset as u32);
        }
    }

    /// All of a value that has the node's shape.
    #[inline(always)]
    pub fn whole(&mut self, id: ValueId) {
        self.words.extend_from_slice(&[VALUE + PLAIN, id as u32]);
    }

    /// The node's results are the values from `first_result` on.
    #[inline(always)]
    pub fn end_node(&mut self, op: Op, first_result: ValueId) {
        self.end_node_with(op, first_result..self.values.len());
    }

    #[inline(always)]
    pub fn end_node_with(&mut self, op: Op, results: Range<ValueId>) {
        self.words.extend_from_slice(&[END, results.start as u32, results.end as u32]);
        self.ops.push(op);
    }

    #[inline(always)]
    fn shape(&mut self, shape: &[usize]) {
        self.words.push(shape.len() as u32);
        for &size in shape {
            self.words.push(size as u32);
        }
    }

    /// The held results, in the order of [`Graph::outputs`].
    pub fn outputs(&self) -> impl Iterator<Item = ValueId> + '_ {
        (0..self.values.len()).filter(|&id| self.values[id].held && !self.values[id].is_input)
    }

    pub fn to_graph(&self) -> Graph {
        let mut graph = Graph { values: self.values.clone(), ..Graph::default() };
        let mut reader = Reader { words: &self.words, args: 0 };
        for op in &self.ops {
            let (shape, first) = (reader.shape(), graph.operands.len());
            while let Some(mut operand) = reader.operand(&self.values, &shape) {
                // A map's operands are recorded as they are, and broadcast only now.
                if matches!(op, Op::Map(_)) {
                    operand.layout = operand.layout.stretched(&shape);
                }
                graph.operands.push(operand);
            }
            let results = reader.number()..reader.number();
            graph.nodes.push(Node { op: op.clone(), operands: first..graph.operands.len(), results, shape });
        }
        graph
    }
}

struct Reader<'a> {
    words: &'a [u32],
    args: usize,
}

impl Reader<'_> {
    fn word(&mut self) -> u32 {
        *self.words.split_off_first().expect("a sketch holds whole nodes")
    }

    fn number(&mut self) -> usize {
        self.word() as usize
    }

    fn shape(&mut self) -> Dims {
        (0..self.word()).map(|_| self.number()).collect()
    }

    fn arg(&mut self) -> usize {
        self.args += 1;
        self.args - 1
    }

    fn operand(&mut self, values: &[Value], node_shape: &[usize]) -> Option<Operand> {
        let head = self.word();
        let (source, dtype) = match head & SOURCE {
            END => return None,
            ARG => {
                let (source, dtype) = (Source::Arg(self.arg()), DType::from_index((head / TYPE) as usize));
                return Some(Operand { source, dtype, layout: Layout::repeated(&self.shape()), shift: None });
            }
            POSITION => (Source::Position, DType::I32),
            _ => {
                let id = self.number();
                (Source::Value(id), values[id].dtype)
            }
        };
        let layout = if head & PLAIN != 0 {
            Layout::packed(node_shape)
        } else {
            let shape = self.shape();
            let strides = shape.iter().map(|_| self.word() as i32 as isize).collect();
            Layout { shape, strides, offset: self.number() }
        };
        Some(Operand { source, dtype, layout, shift: (head & SHIFTED != 0).then(|| self.arg()) })
    }
}
