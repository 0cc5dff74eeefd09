//! What a plan does, in terms of the graph that it came from: for profiles, and for errors about memory.

use super::{Options, Step, arrange};
use crate::attention::Sizes;
use crate::func::Func;
use crate::graph::{Graph, Node, ValueId};
use crate::kernel::{Access, Expr, Kernel, Program, View};
use crate::op::{Fixed, Op, Product};

/// The most elementwise functions that a kernel's name lists.
const NAMED_FUNCTIONS: usize = 4;

/// It is made only on request, by planning the graph again.
#[derive(Clone, Debug)]
pub struct Outline {
    /// One for each of the plan's steps.
    pub steps: Vec<Effort>,
    /// The results that are in memory when they take the most of it, the largest first.
    pub fullest: Vec<Stored>,
}

/// What one step does.
#[derive(Clone, Debug)]
pub struct Effort {
    /// Such as `matmul 32×784×128 + add, max`.
    pub name: String,
    /// The node that does the most of its work.
    pub node: usize,
    /// Arithmetic operations. A multiplication and an addition are two, and any elementwise function is one.
    pub operations: f64,
    /// The least that it must read and write.
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub value: ValueId,
    pub node: usize,
    pub bytes: usize,
}

impl Outline {
    pub fn new(graph: &Graph, options: &Options) -> Self {
        let mut efforts = Vec::new();
        let (homes, steps) = arrange(graph, options, |nodes, kernel| {
            efforts.push(effort(graph, &nodes.collect::<Vec<_>>(), traffic(kernel, options)));
        });
        let together = |(_, members): &(Step, Vec<usize>)| {
            let members = || members.iter().map(|&index| &efforts[index]);
            let chief = members().max_by(|a, b| a.bytes.total_cmp(&b.bytes)).expect("a step has a kernel");
            let name = match members().len() {
                1 => chief.name.clone(),
                count => format!("{} (and {} more)", chief.name, count - 1),
            };
            let (operations, bytes) = (members().map(|it| it.operations).sum(), members().map(|it| it.bytes).sum());
            Effort { name, node: chief.node, operations, bytes }
        };
        Self { steps: steps.iter().map(together).collect(), fullest: fullest(graph, &homes, &steps, options) }
    }
}

fn effort(graph: &Graph, nodes: &[usize], bytes: f64) -> Effort {
    let cost = |index: usize| operations(graph, &graph.nodes[index]);
    let is_plain = |index: usize| matches!(graph.nodes[index].op, Op::Map(_));
    let weight = |&index: &usize| (!is_plain(index), cost(index) as u64, index);
    let chief = nodes.iter().copied().max_by_key(weight).expect("a kernel has a node");
    let mut names = Vec::new();
    for op in nodes.iter().filter(|&&index| is_plain(chief) || index != chief).map(|&index| &graph.nodes[index].op) {
        if !matches!(op, Op::Map(Func::Copy | Func::Commit)) && !names.contains(&op.name()) {
            names.push(op.name());
        }
    }
    if names.len() > NAMED_FUNCTIONS {
        names.splice(NAMED_FUNCTIONS - 1.., ["…"]);
    }
    let (node, names) = (&graph.nodes[chief], names.join(", "));
    let head = format!("{} {}", if is_plain(chief) { "map" } else { node.op.name() }, dimensions(graph, node));
    let name = if names.is_empty() { head } else { format!("{head} + {names}") };
    Effort { name, node: chief, operations: nodes.iter().map(|&index| cost(index)).sum(), bytes }
}

/// A matrix product's are `[batch ×] m × k × n`.
fn dimensions(graph: &Graph, node: &Node) -> String {
    let first = || graph.operands_of(node)[0].layout.shape.to_vec();
    let sizes = match &node.op {
        Op::Product(Product::Matmul) => [&first()[..], &node.shape[node.shape.len() - 1..]].concat(),
        Op::Reduce { .. } => first(),
        _ => node.shape.to_vec(),
    };
    if sizes.is_empty() { "1".into() } else { Vec::from_iter(sizes.iter().map(usize::to_string)).join("×") }
}

fn operations(graph: &Graph, node: &Node) -> f64 {
    let product = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
    let shape = |operand: usize| &graph.operands_of(node)[operand].layout.shape[..];
    // As if every query saw every key.
    let attention = |depths: usize, value_depths: usize| {
        let sizes = Sizes::of([0, 1, 2].map(shape));
        2.0 * product(&sizes.scores()) * (depths * sizes.depth + value_depths * sizes.value_depth) as f64
    };
    match &node.op {
        Op::Map(Func::Copy | Func::Commit | Func::Cast(_)) => 0.0,
        Op::Gather { .. } | Op::Concat { .. } | Op::Update { .. } => 0.0,
        Op::Map(_) => product(&node.shape),
        Op::Product(Product::Matmul) => 2.0 * product(&node.shape) * product(&shape(0)[shape(0).len() - 1..]),
        Op::Product(Product::Conv(_, conv)) => {
            let (window, depth) = (&conv.window, conv.in_channels / conv.groups);
            2.0 * product(&[conv.batch, window.outputs(), window.tap_count(), depth, conv.out_channels])
        }
        Op::Fixed(Fixed::Attention { .. }) => attention(1, 1),
        Op::Fixed(Fixed::AttentionGradients { .. }) => attention(3, 2),
        Op::Fixed(Fixed::Recurrence(_)) => 2.0 * product(&shape(0)[..2]) * product(shape(1)),
        Op::Reduce { .. } | Op::Fixed(_) => product(shape(0)),
    }
}

fn traffic(kernel: &Kernel, options: &Options) -> f64 {
    let distinct = |axes: &mut dyn Iterator<Item = (&usize, &isize)>| -> usize {
        axes.filter(|&(_, &stride)| stride != 0).map(|(size, _)| size).product()
    };
    let viewed = |view: &View| {
        options.bytes(view.dtype, distinct(&mut view.layout.shape.iter().zip(&view.layout.strides))) as f64
    };
    let streamed = |program: &Program| {
        let walked = |access: &Access| {
            let mut axes = program.domain.iter().flatten().zip(access.walk.strides.iter().flatten());
            options.bytes(access.dtype, distinct(&mut axes)) as f64
        };
        let loads = program.instrs.iter().map(|instr| match &instr.expr {
            Expr::Load(access) => walked(access),
            Expr::Gather { table, .. } => options.bytes(table.dtype, program.sizes().iter().product()) as f64,
            _ => 0.0,
        });
        loads.chain(program.stores.iter().map(|store| walked(&store.to))).sum::<f64>()
    };
    match kernel {
        Kernel::Map(program) | Kernel::Reduce(program) => streamed(program),
        Kernel::Product { a, b, program, .. } => viewed(a) + viewed(b) + streamed(program),
        Kernel::Fixed { inputs, outputs, .. } => inputs.iter().chain(outputs).map(viewed).sum(),
    }
}

fn fullest(graph: &Graph, homes: &[ValueId], steps: &[(Step, Vec<usize>)], options: &Options) -> Vec<Stored> {
    let lives = super::memory::lives(graph, homes, steps.iter().map(|(step, _)| step));
    let (mut stored, mut changes) = (Vec::new(), vec![0isize; steps.len() + 1]);
    for (node, values) in graph.nodes.iter().map(|node| node.results.clone()).enumerate() {
        for (value, (first, last)) in values.filter_map(|value| Some((value, lives[value]?))) {
            let bytes = options.bytes(graph.values[value].dtype, graph.values[value].elements);
            changes[first] += bytes as isize;
            changes[last.saturating_add(1).min(steps.len())] -= bytes as isize;
            stored.push((first..=last, Stored { value, node, bytes }));
        }
    }
    let totals = changes.iter().scan(0, |total, change| {
        *total += change;
        Some(*total)
    });
    let peak = totals.enumerate().max_by_key(|&(_, total)| total).map_or(0, |(step, _)| step);
    let mut alive: Vec<_> = stored.into_iter().filter(|(life, _)| life.contains(&peak)).map(|(_, it)| it).collect();
    alive.sort_by_key(|stored| std::cmp::Reverse(stored.bytes));
    alive
}
