//! The needed nodes of a graph as tasks, and the edges that order them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Options;
use crate::func::Func;
use crate::graph::{Arg, Graph, Node, Operand, ValueId};
use crate::layout::Layout;
use crate::op::{Fixed, Op};

pub(super) type TaskId = usize;

pub(super) enum Work<'g> {
    /// A whole node, other than a concatenation or an update.
    Node(&'g Node),
    /// Copies one operand of a concatenation or an update to its place in `value`.
    Part { value: ValueId, place: Layout, shift: Option<Arg> },
    /// No work: a point that other tasks come before or after.
    Join,
}

pub(super) struct Task<'g> {
    pub work: Work<'g>,
    pub operands: &'g [Operand],
    /// The values that are whole once it has run.
    pub results: Range<ValueId>,
    /// Where it stands among the recorded nodes.
    pub position: usize,
    /// The node that it is, or is a part of.
    pub node: usize,
    pub consumers: Vec<Edge>,
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub to: TaskId,
    pub link: Link,
}

/// How a consumer reads what a producer made, which decides whether one kernel can do both.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    /// Element for element.
    Same,
    /// Each of `rows` elements, `extent` times in a row.
    Spread { rows: usize, extent: usize },
    /// Through memory.
    Apart,
}

/// Tasks in an order in which they could run.
pub(super) struct Tasks<'g> {
    pub graph: &'g Graph,
    pub list: Vec<Task<'g>>,
    pub producers: Vec<Option<TaskId>>,
    /// Results of fixed kernels that go straight to their place in a concatenation, which is another value.
    pub placed: FxHashMap<ValueId, (ValueId, Layout)>,
}

impl<'g> Task<'g> {
    pub fn op(&self) -> Option<&'g Op> {
        match self.work {
            Work::Node(node) => Some(&node.op),
            Work::Part { .. } | Work::Join => None,
        }
    }

    /// The value that it stores to, or the first of them.
    pub fn written(&self) -> ValueId {
        if let Work::Part { value, .. } = self.work { value } else { self.results.start }
    }

    pub fn uses_fault(&self) -> bool {
        matches!(self.op(), Some(Op::Map(func)) if func.uses_fault())
    }

    /// Whether operand `index` is read one element at a time, so that it could come from a register.
    pub fn streams(&self, index: usize) -> bool {
        match self.op() {
            None | Some(Op::Map(_) | Op::Reduce { .. } | Op::Concat { .. } | Op::Update { .. }) => true,
            Some(Op::Gather { .. }) => index == 1,
            Some(Op::Product(_) | Op::Fixed(_)) => false,
        }
    }
}

impl<'g> Tasks<'g> {
    pub fn new(graph: &'g Graph, options: &Options) -> Self {
        let (list, placed) = Default::default();
        let mut tasks = Self { graph, list, producers: vec![None; graph.values.len()], placed };
        let mut faults = FaultOrder::default();
        let needed = graph.needed();
        let mut reads = Vec::from_iter(graph.values.iter().map(|value| usize::from(value.held)));
        let operands =
            graph.nodes.iter().zip(&needed).filter(|(_, is)| **is).flat_map(|(node, _)| graph.operands_of(node));
        operands.filter_map(Operand::value).for_each(|value| reads[value] += 1);
        for (position, node) in graph.nodes.iter().enumerate().filter(|&(position, _)| needed[position]) {
            match node.op {
                Op::Concat { axis } => {
                    let is_one_binding = options.bindings_of(&graph.values[node.results.start]) == 1;
                    let may_place = options.fuse && options.places_gradients && is_one_binding;
                    tasks.push_concat(node, axis, position, |value| may_place && reads[value] == 1);
                }
                Op::Update { offset } => tasks.push_update(node, offset, position),
                Op::Map(func) if func.uses_fault() => faults.push(&mut tasks, node, func, position),
                _ => _ = tasks.push_node(node, position),
            }
        }
        tasks
    }

    fn push_node(&mut self, node: &'g Node, position: usize) -> TaskId {
        self.push(Work::Node(node), self.graph.operands_of(node), node.results.clone(), position)
    }

    fn push(&mut self, work: Work<'g>, operands: &'g [Operand], results: Range<ValueId>, position: usize) -> TaskId {
        let id = self.list.len();
        let task = Task { work, operands, results, position, node: position, consumers: Vec::new() };
        for (index, operand) in operands.iter().enumerate() {
            let Some((value, producer)) = operand.value().and_then(|value| Some((value, self.producers[value]?)))
            else {
                continue;
            };
            let link = if task.streams(index) { link(operand, self.graph.values[value].elements) } else { Link::Apart };
            self.list[producer].consumers.push(Edge { to: id, link });
        }
        self.producers[task.results.clone()].fill(Some(id));
        self.list.push(task);
        id
    }

    fn push_join(&mut self, before: &[TaskId], results: Range<ValueId>, position: usize) -> TaskId {
        let join = self.push(Work::Join, &[], results, position);
        before.iter().for_each(|&task| self.order(task, join));
        join
    }

    fn order(&mut self, first: TaskId, second: TaskId) {
        self.list[first].consumers.push(Edge { to: second, link: Link::Apart });
    }

    /// The value that an operand views, if it has each element once and in order.
    pub fn whole_value(&self, operand: &Operand) -> Option<ValueId> {
        operand.value().filter(|&value| link(operand, self.graph.values[value].elements) == Link::Same)
    }

    pub fn is_concatenated(&self, task: &Task<'_>) -> bool {
        matches!((&task.work, &self.graph.nodes[task.node].op), (Work::Part { .. }, Op::Concat { .. }))
    }

    /// Each part is a task of its own, so that whatever computes it can write it straight to its place.
    /// `may_place` says whether a value may exist only there.
    fn push_concat(&mut self, node: &'g Node, axis: usize, position: usize, may_place: impl Fn(ValueId) -> bool) {
        let mut place = Layout::packed(&node.shape);
        let mut parts = Vec::new();
        for operand in self.graph.operands_of(node) {
            place.shape[axis] = operand.layout.shape[axis];
            let producer = operand.value().and_then(|value| self.producers[value]);
            if let (Some(value), Some(producer)) = (self.whole_value(operand), producer)
                && may_place(value)
                && self.can_write(producer, value, &place.collapsed())
            {
                self.placed.insert(value, (node.results.start, place.collapsed()));
                parts.push(producer);
            } else {
                let early = producer.map_or(position, |producer| self.list[producer].position);
                let work = Work::Part { value: node.results.start, place: place.clone(), shift: None };
                let part = self.push(work, std::slice::from_ref(operand), 0..0, early);
                self.list[part].node = position;
                parts.push(part);
            }
            place.offset += place.shape[axis] * place.strides[axis] as usize;
        }
        self.push_join(&parts, node.results.clone(), position);
    }

    /// Whether `value` is one of attention's gradients, and `place` has a row for each token, aligned for vectors.
    /// That is so where one product made the queries, the keys and the values.
    fn can_write(&self, producer: TaskId, value: ValueId, place: &Layout) -> bool {
        let task = &self.list[producer];
        let (Some(Op::Fixed(Fixed::AttentionGradients { .. })), &[_, width], &[pitch, 1]) =
            (task.op(), &place.shape[..], &place.strides[..])
        else {
            return false;
        };
        let of_token: usize = task.operands[value - task.results.start].layout.shape[2..].iter().product();
        width == of_token && (place.offset | pitch as usize).is_multiple_of(4)
    }

    /// A copy of the base, and then the part over it. The copy vanishes if it can take the base's buffer.
    fn push_update(&mut self, node: &'g Node, offset: usize, position: usize) {
        let (operands, value, whole) = (self.graph.operands_of(node), node.results.start, Layout::packed(&node.shape));
        let place = Layout { shape: operands[1].layout.shape.clone(), offset, ..whole.clone() };
        let copy = self.push(Work::Part { value, place: whole, shift: None }, &operands[..1], 0..0, position);
        let part = self.push(Work::Part { value, place, shift: operands[2].arg() }, &operands[1..2], 0..0, position);
        self.order(copy, part);
        self.push_join(&[part], node.results.clone(), position);
    }
}

/// Keeps index checks and commits in their recorded order, so that a bad index stops every later write and no other.
#[derive(Default)]
struct FaultOrder {
    func: Option<Func>,
    /// The tasks since the last change between checking and committing.
    run: Vec<TaskId>,
    barrier: Option<TaskId>,
}

impl FaultOrder {
    fn push<'g>(&mut self, tasks: &mut Tasks<'g>, node: &'g Node, func: Func, position: usize) {
        if self.func.replace(func).is_some_and(|previous| previous != func) {
            self.barrier = Some(tasks.push_join(&std::mem::take(&mut self.run), 0..0, position));
        }
        let task = tasks.push_node(node, position);
        if let Some(barrier) = self.barrier {
            tasks.order(barrier, task);
        }
        self.run.push(task);
    }
}

fn link(operand: &Operand, elements: usize) -> Link {
    let layout = operand.layout.collapsed();
    if layout.offset != 0 || operand.shift.is_some() {
        return Link::Apart;
    }
    match (&layout.shape[..], &layout.strides[..]) {
        ([], []) if elements == 1 => Link::Same,
        (&[size], [1]) if size == elements => Link::Same,
        (&[extent], [0]) if elements == 1 => Link::Spread { rows: 1, extent },
        (&[rows, extent], [1, 0]) if rows == elements => Link::Spread { rows, extent },
        _ => Link::Apart,
    }
}
