//! Recordings at several sizes, laid side by side as one program.

use std::array::from_fn;
use std::collections::HashSet;

use tinsmith_layers::tensor::{Bytes, DType, Error, ErrorKind, Result, Tensor};

use crate::proto::MAX_BYTES;
use crate::recording::{Id, Op, Operation, Output, Place, Recording};
use crate::sizes::{RECORDINGS, Size, cannot_follow_size};

pub struct Value {
    pub shape: Vec<Size>,
    pub dtype: DType,
    /// Set if it is the same for every input.
    pub constant: Option<Tensor>,
    pub readers: usize,
}

pub struct Instruction {
    pub op: Op,
    pub number: Size,
    pub inputs: Vec<Id>,
    pub results: Vec<Value>,
    /// The path of the first weight that a constant is made from.
    pub weight: Option<String>,
    pub place: Place,
}

pub struct Merged {
    pub instructions: Vec<Instruction>,
    pub outputs: Vec<Id>,
}

impl Merged {
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let first = &recordings[0];
        let mut program = Self { instructions: Vec::new(), outputs: first.outputs.clone() };
        let differs = || cannot_follow_size("the model", "which operations it runs");
        for (at, step) in first.steps.iter().enumerate() {
            let alike = recordings.iter().filter_map(|other| other.steps.get(at).filter(|other| step.is_like(other)));
            let steps = Vec::from_iter(alike).try_into().map_err(|_| step.place.blame(differs()))?;
            program.push(steps).map_err(|error| step.place.blame(error))?;
        }
        if recordings.iter().any(|other| other.outputs != first.outputs) {
            return Err(differs());
        }
        first.outputs.iter().for_each(|&(step, at)| program.instructions[step].results[at].readers += 1);
        Ok(program)
    }

    /// From the shapes alone, before anything is computed or copied.
    pub fn check_size(&self) -> Result<()> {
        let nodes = self.instructions.iter().filter(|step| step.results.iter().any(|value| value.constant.is_none()));
        let read: HashSet<_> = nodes.flat_map(|step| &step.inputs).chain(&self.outputs).collect();
        let stored = read.into_iter().filter_map(|&id| self.value(id).constant.as_ref());
        let bytes: usize = stored.map(|tensor| tensor.size() * if tensor.dtype() == DType::Bool { 1 } else { 4 }).sum();
        if bytes <= MAX_BYTES {
            return Ok(());
        }
        let reason = format!("in f32 they take {}, which is over ONNX's limit of 2 GiB", Bytes(bytes));
        Err(Error::new(ErrorKind::Memory, "the weights", reason))
    }

    pub fn value(&self, (step, at): Id) -> &Value {
        &self.instructions[step].results[at]
    }

    fn push(&mut self, steps: [&Operation; RECORDINGS]) -> Result<()> {
        let Operation { op, inputs, results, place, .. } = steps[0];
        let number = Size(steps.map(|step| step.number as i64));
        let shape = |at: usize| -> Vec<Size> {
            let size = |axis: usize| Size(from_fn(|run| steps[run].results[at].shape[axis] as i64));
            (0..results[at].shape.len()).map(size).collect()
        };
        let is_constant = number.fixed().is_some()
            && inputs.iter().all(|&input| self.value(input).constant.is_some())
            && (0..results.len()).flat_map(shape).all(|size| size.fixed().is_some());
        if *op == Op::Memory && !(is_constant && all_equal(steps.map(|step| &step.results[0]))?) {
            return Err(match is_constant {
                true => Error::new(
                    ErrorKind::Argument,
                    format!("a tensor {:?} that is made on the host or on another thread", results[0].shape),
                    "its values differ from one pass to the next, or with the batch size or another open size",
                ),
                false => cannot_follow_size("a tensor that is made on the host, as by `from_vec`", "its shape"),
            });
        }
        let value = |(at, result): (usize, &Output)| Value {
            shape: shape(at),
            dtype: result.dtype,
            constant: result.tensor.clone().filter(|_| is_constant),
            readers: 0,
        };
        let weight = match op {
            Op::Weight(path) => Some(path.clone()),
            _ => inputs.iter().filter(|_| is_constant).find_map(|input| self.instructions[input.0].weight.clone()),
        };
        let results = results.iter().enumerate().map(value).collect();
        inputs.iter().for_each(|&(step, at)| self.instructions[step].results[at].readers += 1);
        let (op, inputs, place) = (op.clone(), inputs.clone(), place.clone());
        self.instructions.push(Instruction { op, number, inputs, results, weight, place });
        Ok(())
    }
}

impl Operation {
    fn is_like(&self, other: &Self) -> bool {
        let kind = |result: &Output| (result.shape.len(), result.dtype);
        (&self.op, &self.inputs) == (&other.op, &other.inputs)
            && self.results.iter().map(kind).eq(other.results.iter().map(kind))
    }
}

fn all_equal(outcomes: [&Output; RECORDINGS]) -> Result<bool> {
    let tensors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.tensor.as_ref()).collect();
    for pair in tensors.windows(2) {
        if pair[0].id() != pair[1].id() && bytes_of(pair[0])? != bytes_of(pair[1])? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The elements as ONNX stores them.
pub fn bytes_of(tensor: &Tensor) -> Result<Vec<u8>> {
    Ok(match tensor.dtype() {
        dtype if !dtype.is_float() => tensor.to_bytes()?,
        _ => Vec::from_iter(tensor.to_vec()?.into_iter().map(f32::to_le_bytes)).into_flattened(),
    })
}
