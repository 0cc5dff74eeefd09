//! Finds the operation that made a NaN or an infinity.
//!
//! A run's results are checked on the device. Only if one is not finite does the graph run again, from the same
//! inputs, with a check after every node; the blame is then followed from node to node.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::backend::{Buffer, Download, Executable, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value, ValueId};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Reducer, Split};

use crate::watch::{Origin, Phase, Run, Watcher};
use crate::{DType, Error, Result};

const MAX_CHECKS: usize = 32;

/// A value's worst element. Each is also the argument that stands that far past the graph's own.
const FINITE: i32 = 0;
const INFINITE: i32 = 1;
const NAN: i32 = 2;

/// A device's compiled checks.
#[derive(Default)]
pub(crate) struct Checks(Mutex<FxHashMap<Graph, Arc<dyn Executable>>>);

/// The watcher that fails a run which has made a NaN or an infinity.
pub(crate) struct NanCheck;

impl Watcher for NanCheck {
    fn after_run(&self, run: &Run<'_>, outputs: &[Buffer]) -> Result<()> {
        let overflows = run.check_finite(outputs)?.into_iter().filter_map(run.value_of);
        overflows.for_each(|value| value.is_scaled_overflow.store(true, Ordering::Relaxed));
        Ok(())
    }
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

impl Run<'_> {
    /// Fails if an output shows a fault. Otherwise gives the outputs that are overflows of scaled gradients.
    fn check_finite(&self, outputs: &[Buffer]) -> Result<Vec<ValueId>> {
        let graph = self.graph;
        let floats = graph.outputs().zip(outputs).filter(|&(id, _)| graph.values[id].dtype.is_float());
        let (ids, buffers): (Vec<_>, Vec<_>) = floats.map(|(id, buffer)| (id, buffer.clone())).unzip();
        let values = ids.iter().map(|&id| Value { is_input: true, ..graph.values[id] }).collect();
        let mut probe = Probe::new(Graph { values, ..Graph::default() }, 0);
        (0..ids.len()).for_each(|id| probe.check(id));
        let found = self.run_probe(probe, &buffers, &[])?;
        let bad = ids.iter().zip(found).filter(|&(_, worst)| worst != FINITE);
        let bad: Vec<_> = bad.map(|(&id, worst)| (id, worst)).collect();
        if bad.is_empty() {
            return Ok(Vec::new());
        }

        let mut worst = self.worst_elements()?;
        bad.iter().for_each(|&(id, found)| worst[id] = worst[id].max(found));
        let causes = self.causes(&worst);
        match bad.iter().map(|&(id, _)| causes[id]).min() {
            Some(Cause::Fault { node, input }) => Err(self.blame(node, input, &worst)),
            _ => Ok(bad.into_iter().map(|(id, _)| id).filter(|&id| causes[id] == Cause::Overflow).collect()),
        }
    }

    /// Runs the graph again, to find the worst element of every value.
    fn worst_elements(&self) -> Result<Vec<i32>> {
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
        checked
            .into_iter()
            .zip(self.run_probe(probe, self.inputs, self.args)?)
            .for_each(|(id, found)| worst[id] = found);
        Ok(worst)
    }

    fn run_probe(&self, probe: Probe, inputs: &[Buffer], args: &[u32]) -> Result<Vec<i32>> {
        let count = probe.checked.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        let (graph, backend, checks) = (probe.finish(), &self.device.0.backend, &self.device.0.plans.checks.0);
        let known = checks.lock().get(&graph).cloned();
        let check = match known {
            Some(check) => check,
            None => {
                let check: Arc<dyn Executable> = backend.compile(&graph)?.into();
                let mut checks = checks.lock();
                if checks.len() >= MAX_CHECKS {
                    checks.clear();
                }
                checks.entry(graph).or_insert(check).clone()
            }
        };
        let found =
            check.run(inputs, &[args, &[FINITE, INFINITE, NAN].map(i32::cast_unsigned)].concat(), self.fault)?;
        match backend.download(&[Download { buffer: &found[0], dtype: DType::I32, range: 0..count }])?.pop() {
            Some(HostData::I32(worst)) => Ok(worst),
            _ => unreachable!("integers were asked for"),
        }
    }

    fn causes(&self, worst: &[i32]) -> Vec<Cause> {
        let mut causes = vec![Cause::None; worst.len()];
        // An overflow that an earlier run let pass, since the optimizer will skip its step.
        let is_scaled_overflow =
            |id| (self.value_of)(id).is_some_and(|value| value.is_scaled_overflow.load(Ordering::Relaxed));
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let inherited = |id: ValueId| match self.graph.values[id].is_input {
                true if is_scaled_overflow(id) => Cause::Overflow,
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
        let is_foreign = |(_, input)| self.name_of(input).is_none();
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

    fn blame(&self, index: usize, input: Option<ValueId>, worst: &[i32]) -> Error {
        let (node, line) = (&self.graph.nodes[index], |at| self.origin(at).map_or(self.caller, |origin| origin.line));
        if let Some(input) = input {
            return Error::not_finite(self.arrival(index, input, "a NaN"), line(index));
        }
        let (name, result) = (node.op.name(), self.graph.values[node.results.start]);
        let made = if checked_results(node).any(|id| worst[id] == NAN) { "a NaN" } else { "an infinity" };
        let event =
            format!("`{name}` made {made}{}, in a result of {:?} {}", self.place(index), node.shape, result.dtype);
        match self.infinity_behind(index, worst) {
            Some((reader, input)) if reader != index => {
                let arrival = self.arrival(reader, input, "an infinity");
                Error::not_finite(format!("{arrival}; from that, {event}"), line(reader))
            }
            _ if self.reads_infinity(node, worst) => {
                Error::not_finite(format!("{event}, from an operand that was infinite"), line(index))
            }
            _ => Error::not_finite(event, line(index)),
        }
    }

    /// Says that a node read `what` from an input.
    fn arrival(&self, index: usize, input: ValueId, what: &str) -> String {
        if self.origin(index).is_some_and(Origin::is_data) {
            return format!("the data holds {what}");
        }
        let holder = self.name_of(input).map_or("its input".into(), |name| format!("the parameter `{name}`"));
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
        if dtype.is_narrow() && !dtype.is_quantized() {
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
