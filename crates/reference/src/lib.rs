//! Tinsmith's reference back end: the oracle that the fast back ends are checked against.
//!
//! **Every item here is internal**, and may change in any release.
//!
//! It runs one operation at a time, naively, and keeps every value as an `f64`, between runs too, so that finite
//! differences are exact enough to check gradients. It shares neither the planner nor any kernel with them.
//!
//! ```
//! use tinsmith_graph::backend::Backend;
//!
//! let reference = tinsmith_reference::Reference::default();
//! assert_eq!(reference.description().name, "reference");
//! ```

mod attention;
mod func;
mod ops;
mod recurrence;
mod window;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ndarray::ArrayD;
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::graph::{Graph, Operand, Source};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::{Error, ErrorKind, Result};

/// The reference back end.
pub struct Reference {
    description: Description,
}

impl Default for Reference {
    fn default() -> Self {
        let (name, api) = ("reference".into(), "ndarray, f64".into());
        Self { description: Description { is_gpu: false, is_software: false, name, api } }
    }
}

fn buffer(numbers: Vec<f64>) -> Buffer {
    Arc::new(Mutex::new(numbers))
}

fn numbers(buffer: &Buffer) -> MutexGuard<'_, Vec<f64>> {
    let cell = buffer.downcast_ref::<Mutex<Vec<f64>>>().expect("a buffer of the reference back end");
    cell.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backend for Reference {
    fn description(&self) -> &Description {
        &self.description
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        Ok(buffer(data.numbers().collect()))
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        if let Some(part) = parts.iter().find(|part| part.dtype.is_quantized()) {
            return Err(Error::new(ErrorKind::DType, "reference", format!("it keeps no blocks of {}", part.dtype)));
        }
        let fetch = |part: &Download<'_>| {
            HostData::from_numbers(part.dtype, numbers(part.buffer)[part.range.clone()].iter().copied())
        };
        Ok(parts.iter().map(fetch).collect())
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Interpreter(graph.clone())))
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }
}

struct Interpreter(Graph);

impl Executable for Interpreter {
    fn run(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer) -> Result<Vec<Buffer>> {
        let graph = &self.0;
        let mut values = vec![Vec::new(); graph.values.len()];
        for (id, input) in graph.inputs().zip(inputs) {
            values[id] = numbers(input).clone();
        }
        let mut fault = numbers(fault);
        for (node, _) in graph.nodes.iter().zip(graph.needed()).filter(|&(_, needed)| needed) {
            let results = ops::run(node, graph.operands_of(node), &Memory { values: &values, args }, &mut fault);
            for (id, result) in node.results.clone().zip(results) {
                values[id] = result.iter().copied().collect();
            }
        }
        Ok(graph.outputs().map(|id| buffer(std::mem::take(&mut values[id]))).collect())
    }
}

/// What a run's operands can view.
struct Memory<'a> {
    values: &'a [Vec<f64>],
    args: &'a [u32],
}

impl Memory<'_> {
    /// The operand's elements. The `n`th is taken from `beyond(n)` past its own address.
    fn read_beyond(&self, operand: &Operand, beyond: impl Fn(usize) -> isize) -> ArrayD<f64> {
        let Layout { shape, strides, offset } = &operand.layout;
        let mut addresses = vec![(offset + operand.shift.map_or(0, |arg| self.args[arg] as usize)) as isize];
        for (&size, &stride) in shape.iter().zip(strides).filter(|&(&size, _)| size != 1) {
            let mut along = Vec::with_capacity(addresses.len() * size);
            addresses.iter().for_each(|start| along.extend((0..size as isize).map(|index| start + index * stride)));
            addresses = along;
        }
        let elements = addresses.into_iter().enumerate().map(|(n, address)| match operand.source {
            Source::Value(id) => self.values[id][(address + beyond(n)) as usize],
            Source::Position => address as f64,
            Source::Arg(arg) => operand.dtype.class().number(self.args[arg]),
        });
        ArrayD::from_shape_vec(&shape[..], elements.collect()).expect("one address for each element")
    }

    fn read(&self, operand: &Operand) -> ArrayD<f64> {
        self.read_beyond(operand, |_| 0)
    }
}
