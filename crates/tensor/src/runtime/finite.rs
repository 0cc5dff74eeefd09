//! Finds the operation that made a NaN or an infinity.
//!
//! A run's results are checked on the device. Only if one is not finite does the graph run again, from the same
//! inputs, with a check after every node; the blame is then followed from node to node.

use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::backend::{Backend, Buffer, Download, Executable, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value, ValueId};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Reducer, Split};

use crate::watch::{Origin, Phase};
use crate::{DType, Error, Result};

const MAX_CHECKS: usize = 32;

/// A value's worst element. Each is also the argument that stands that far past the graph's own.
const FINITE: i32 = 0;
const INFINITE: i32 = 1;
const NAN: i32 = 2;

/// A device's compiled checks.
#[derive(Default)]
pub(crate) struct Checks(Mutex<FxHashMap<Graph, Arc<dyn Executable>>>);

/// A run that has ended, and has left its inputs as they were.
pub(super) struct Suspect<'a> {
    pub backend: &'a dyn Backend,
    pub checks: &'a Checks,
    pub graph: &'a Graph,
    pub inputs: &'a [Buffer],
    pub args: &'a [u32],
    pub fault: &'a Buffer,
    pub origins: &'a [Option<Origin>],
    /// Whether an input is an overflow that was let pass in an earlier run.
    pub is_excused: &'a dyn Fn(ValueId) -> bool,
    pub name_of: &'a dyn Fn(ValueId) -> Option<Arc<str>>,
    pub caller: &'static Location<'static>,
}

/// Why a value is not finite. Of several reasons the least counts, so a fault wins, and the first of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// The node made it, or was the first to read it from this input.
    Fault { node: usize, input: Option<ValueId> },
    /// A scaled gradient overflowed.
    Overflow,
    /// It is finite, or an infinity that was written as one.
    None,
}

impl Suspect<'_> {
    /// Fails if an output shows a fault. Otherwise gives the outputs that are overflows of scaled gradients.
    pub fn examine(&self, outputs: &[Buffer]) -> Result<Vec<ValueId>> {
        let graph = self.graph;
        let floats = graph.outputs().zip(outputs).filter(|&(id, _)| graph.values[id].dtype.is_float());
        let (ids, buffers): (Vec<_>, Vec<_>) = floats.map(|(id, buffer)| (id, buffer.clone())).unzip();
        let values = ids.iter().map(|&id| Value { is_input: true, ..graph.values[id] }).collect();
        let mut probe = Probe::new(Graph { values, ..Graph::default() }, 0);
        (0..ids.len()).for_each(|id| probe.check(id));
        let found = self.run(probe, &buffers, &[])?;
        let bad = ids.iter().zip(found).filter(|&(_, worst)| worst != FINITE);
        let bad: Vec<_> = bad.map(|(&id, worst)| (id, worst)).collect();
        if bad.is_empty() {
            return Ok(Vec::new());
        }

        let mut worst = self.replay()?;
        bad.iter().for_each(|&(id, found)| worst[id] = worst[id].max(found));
        let causes = self.causes(&worst);
        match bad.iter().map(|&(id, _)| causes[id]).min() {
            Some(Cause::Fault { node, input }) => Err(self.blame(node, input, &worst)),
            _ => Ok(bad.into_iter().map(|(id, _)| id).filter(|&id| causes[id] == Cause::Overflow).collect()),
        }
    }

    /// The worst element of every value.
    fn replay(&self) -> Result<Vec<i32>> {
        let graph = self.graph;
        let values = graph.values.iter().map(|&value| Value { held: value.is_input, ..value }).collect();
        let mut probe =
            Probe::new(Graph { values, nodes: Vec::new(), operands: graph.operands.clone() }, self.args.len());
        graph.inputs().for_each(|id| probe.check(id));
        for (node, _) in graph.nodes.iter().zip(graph.needed()).filter(|&(_, needed)| needed) {
            probe.graph.nodes.push(node.clone());
            checked_results(node).for_each(|id| probe.check(id));
        }
        let (checked, mut worst) = (probe.checked.clone(), vec![FINITE; graph.values.len()]);
        checked.into_iter().zip(self.run(probe, self.inputs, self.args)?).for_each(|(id, found)| worst[id] = found);
        Ok(worst)
    }

    fn run(&self, probe: Probe, inputs: &[Buffer], args: &[u32]) -> Result<Vec<i32>> {
        let count = probe.checked.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        let graph = probe.finish();
        let known = self.checks.0.lock().get(&graph).cloned();
        let check = match known {
            Some(check) => check,
            None => {
                let check: Arc<dyn Executable> = self.backend.compile(&graph)?.into();
                let mut checks = self.checks.0.lock();
                if checks.len() >= MAX_CHECKS {
                    checks.clear();
                }
                checks.entry(graph).or_insert(check).clone()
            }
        };
        let found =
            check.run(inputs, &[args, &[FINITE, INFINITE, NAN].map(i32::cast_unsigned)].concat(), self.fault)?;
        match self.backend.download(&[Download { buffer: &found[0], dtype: DType::I32, range: 0..count }])?.pop() {
            Some(HostData::I32(worst)) => Ok(worst),
            _ => unreachable!("integers were asked for"),
        }
    }

    fn causes(&self, worst: &[i32]) -> Vec<Cause> {
        let mut causes = vec![Cause::None; worst.len()];
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let inherited = |id: ValueId| match self.graph.values[id].is_input {
                true if (self.is_excused)(id) => Cause::Overflow,
                true if worst[id] == NAN => Cause::Fault { node: index, input: Some(id) },
                _ => causes[id],
            };
            let operands = self.graph.operands_of(node);
            let inherited = operands.iter().filter_map(Operand::value).map(inherited).min().unwrap_or(Cause::None);
            for id in checked_results(node).filter(|&id| worst[id] != FINITE) {
                causes[id] = match self.origin(index) {
                    _ if inherited != Cause::None => inherited,
                    _ if worst[id] == INFINITE && self.passes_infinity_on(index, worst) => Cause::None,
                    Some(origin) if origin.may_overflow => Cause::Overflow,
                    _ => Cause::Fault { node: index, input: None },
                };
            }
        }
        causes
    }

    fn reads_infinity(&self, node: &Node, worst: &[i32]) -> bool {
        self.graph.operands_of(node).iter().any(|operand| match operand.source {
            Source::Value(id) => worst[id] == INFINITE,
            Source::Arg(arg) => operand.dtype.is_float() && f32::from_bits(self.args[arg]).is_infinite(),
            Source::Position => false,
        })
    }

    /// An infinity may go anywhere but into the update of a weight that did not have it.
    fn passes_infinity_on(&self, index: usize, worst: &[i32]) -> bool {
        let is_update = self.origin(index).is_some_and(|origin| origin.phase == Phase::Update);
        let is_foreign = |(_, input)| (self.name_of)(input).is_none();
        self.reads_infinity(&self.graph.nodes[index], worst)
            && !(is_update && self.infinity_behind(index, worst).is_some_and(is_foreign))
    }

    /// The input that a node's infinite operand goes back to, with the node that read it.
    fn infinity_behind(&self, mut index: usize, worst: &[i32]) -> Option<(usize, ValueId)> {
        let graph = self.graph;
        loop {
            let mut operands = graph.operands_of(&graph.nodes[index]).iter().filter_map(Operand::value);
            let id = operands.find(|&id| worst[id] == INFINITE)?;
            if graph.values[id].is_input {
                return Some((index, id));
            }
            index = graph.nodes[..index].iter().rposition(|node| node.results.contains(&id))?;
        }
    }

    fn origin(&self, node: usize) -> Option<&Origin> {
        self.origins.get(node)?.as_ref()
    }

    fn blame(&self, index: usize, input: Option<ValueId>, worst: &[i32]) -> Error {
        let (node, line) = (&self.graph.nodes[index], |at| self.origin(at).map_or(self.caller, |origin| origin.line));
        if let Some(input) = input {
            return Error::not_finite(self.arrival(index, input, "a NaN"), line(index));
        }
        let (name, result) = (node.op.name(), self.graph.values[node.results.start]);
        let made = if checked_results(node).any(|id| worst[id] == NAN) { "a NaN" } else { "an infinity" };
        let deed =
            format!("`{name}` made {made}{}, in a result of {:?} {}", self.place(index), node.shape, result.dtype);
        match self.infinity_behind(index, worst) {
            Some((reader, input)) if reader != index => {
                let arrival = self.arrival(reader, input, "an infinity");
                Error::not_finite(format!("{arrival}; from that, {deed}"), line(reader))
            }
            _ if self.reads_infinity(node, worst) => {
                Error::not_finite(format!("{deed}, from an operand that was infinite"), line(index))
            }
            _ => Error::not_finite(deed, line(index)),
        }
    }

    /// Says that a node read `what` from an input.
    fn arrival(&self, index: usize, input: ValueId, what: &str) -> String {
        if self.origin(index).is_some_and(Origin::is_data) {
            return format!("the data holds {what}");
        }
        let holder = (self.name_of)(input).map_or("its input".into(), |name| format!("the parameter `{name}`"));
        format!("`{}` read {what}{}: {holder} held one already", self.graph.nodes[index].op.name(), self.place(index))
    }

    fn place(&self, index: usize) -> String {
        self.origin(index).map_or_else(String::new, |origin| format!(" {origin}"))
    }
}

/// Attention's statistics may be infinite for a query that sees no key.
fn checked_results(node: &Node) -> std::iter::Take<std::ops::Range<ValueId>> {
    node.results.clone().take(if matches!(node.op, Op::Fixed(Fixed::Attention { .. })) { 1 } else { usize::MAX })
}

/// A graph whose one output is the worst element of each value that was checked.
struct Probe {
    graph: Graph,
    first_arg: usize,
    checked: Vec<ValueId>,
    verdicts: Vec<Operand>,
}

impl Probe {
    fn new(graph: Graph, first_arg: usize) -> Self {
        Self { graph, first_arg, checked: Vec::new(), verdicts: Vec::new() }
    }

    fn check(&mut self, id: ValueId) {
        let Value { dtype, elements, .. } = self.graph.values[id];
        if !dtype.is_float() {
            return;
        }
        let mut x = Operand { source: Source::Value(id), dtype, layout: Layout::packed(&[elements]), shift: None };
        let [finite, infinite, nan] = [FINITE, INFINITE, NAN].map(|code| Operand {
            source: Source::Arg(self.first_arg + code as usize),
            dtype: DType::I32,
            layout: Layout::repeated(&[elements]),
            shift: None,
        });
        let mut map = |func, operands: &[&Operand], dtype| {
            self.push(Op::Map(func), operands.iter().copied().cloned(), dtype, elements)
        };
        // In a register, a half may be larger than it could be in memory.
        if dtype == DType::F16 {
            x = map(Func::Cast(dtype), &[&x], dtype);
        }
        let (is_nan, is_finite) = (map(Func::IsNan, &[&x], DType::Bool), map(Func::IsFinite, &[&x], DType::Bool));
        let which = map(Func::Select, &[&is_nan, &nan, &infinite], DType::I32);
        let mut verdict = map(Func::Select, &[&is_finite, &finite, &which], DType::I32);
        if elements > 1 {
            let op = Op::Reduce { reducer: Reducer::Max, split: Split { outer: 1, extent: elements, inner: 1 } };
            verdict = self.push(op, [verdict], DType::I32, 1);
        }
        self.checked.push(id);
        self.verdicts.push(verdict);
    }

    fn push(&mut self, op: Op, operands: impl IntoIterator<Item = Operand>, dtype: DType, elements: usize) -> Operand {
        let (graph, layout) = (&mut self.graph, Layout::packed(&[elements]));
        let (first, id) = (graph.operands.len(), graph.values.len());
        graph.operands.extend(operands);
        graph.values.push(Value { dtype, elements, is_input: false, held: false });
        let (operands, shape) = (first..graph.operands.len(), layout.shape.clone());
        graph.nodes.push(Node { op, operands, results: id..id + 1, shape });
        Operand { source: Source::Value(id), dtype, layout, shift: None }
    }

    fn finish(mut self) -> Graph {
        let verdicts = std::mem::take(&mut self.verdicts);
        self.push(Op::Concat { axis: 0 }, verdicts, DType::I32, self.checked.len());
        self.graph.values.last_mut().expect("one was just made").held = true;
        self.graph
    }
}
