//! One forward pass, as the steps that its outputs need.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::rc::Rc;

use tinsmith_layers::tensor::record::{Call, Func, Reducer};
use tinsmith_layers::tensor::trace::{Event, Slide, Source, Tracer, Whole, source, tracing};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result, Tensor};
use tinsmith_layers::{Context, Layer};

/// A step, and one of its results.
pub type Id = (usize, usize);

/// What a step does, less whatever follows the inputs' sizes.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Input(usize),
    Weight(String),
    /// The step's number has its bits.
    Filled,
    /// The stride of each axis.
    Positions(Vec<isize>),
    /// Made on the host, or before the pass.
    Memory,
    Map(Func),
    Broadcast,
    Reshape,
    Permute(Vec<usize>),
    /// It starts at the step's number, as an update does.
    Slice {
        axis: usize,
        step: usize,
    },
    Update(usize),
    Flip(usize),
    Concat(usize),
    Split(usize),
    Reduce(Reducer, Vec<usize>),
    CumSum(usize),
    TakeRows,
    SumIntoRows,
    /// From this axis on.
    LayerNorm {
        axis: usize,
        epsilon: f32,
    },
    Relu,
    Softmax(usize),
    LogSoftmax(usize),
    Whole(Whole),
}

/// Where in the model something happened.
#[derive(Clone)]
pub struct Place {
    /// The path of the layer, if it is in a `Sequential` or a `Functional`.
    pub layer: Rc<str>,
    line: &'static Location<'static>,
}

impl Place {
    pub fn blame(&self, error: Error) -> Error {
        if self.layer.is_empty() { error } else { error.within(&self.layer) }.at(self.line)
    }
}

pub struct Outcome {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Kept if it does not depend on the inputs' values.
    pub tensor: Option<Tensor>,
}

pub struct Step {
    pub op: Op,
    pub number: usize,
    pub inputs: Vec<Id>,
    pub results: Vec<Outcome>,
    pub place: Place,
}

/// Its first steps are the inputs.
pub struct Recording {
    pub steps: Vec<Step>,
    pub outputs: Vec<Id>,
}

impl Recording {
    /// Nothing is computed, and no state is written.
    pub fn of(model: &dyn Layer, inputs: &[Tensor]) -> Result<Self> {
        let here = Location::caller();
        let weights = model.named_params().into_iter().map(|(path, param)| (param.value().id(), path)).collect();
        let mut state = State { weights, ..State::default() };
        for (at, input) in inputs.iter().enumerate() {
            state.push(Op::Input(at), 0, Vec::new(), std::slice::from_ref(input), here);
        }
        let watcher = Rc::new(Watcher(RefCell::new(state)));
        let outputs = Context::inference().atomically(|context| {
            let outputs = tracing(watcher.clone(), || model.forward_all(inputs, context))?;
            if context.is_holding_writes() {
                let reason = "it keeps state from one batch to the next, as a stateful layer does, and ONNX cannot";
                return Err(Error::new(ErrorKind::Argument, "the model", reason));
            }
            Ok(outputs)
        })?;
        let mut state = watcher.0.take();
        // The model may have ignored the error.
        state.refusal.take().map_or(Ok(()), Err)?;
        let outputs = outputs.iter().map(|output| state.find(output, here)).collect();
        Ok(Self { steps: state.steps, outputs }.pruned())
    }

    fn pruned(self) -> Self {
        let mut needed: Vec<_> = self.steps.iter().map(|step| matches!(step.op, Op::Input(_))).collect();
        self.outputs.iter().for_each(|output| needed[output.0] = true);
        for (at, step) in self.steps.iter().enumerate().rev() {
            if needed[at] {
                step.inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }
        let (mut steps, mut moved) = (Vec::new(), Vec::new());
        for (mut step, needed) in self.steps.into_iter().zip(needed) {
            moved.push(steps.len());
            if needed {
                step.inputs.iter_mut().for_each(|input| input.0 = moved[input.0]);
                steps.push(step);
            }
        }
        Self { steps, outputs: self.outputs.iter().map(|&(step, at)| (moved[step], at)).collect() }
    }
}

#[derive(Default)]
struct State {
    steps: Vec<Step>,
    /// The latest step to claim each tensor: a whole operation takes over from its parts.
    ids: HashMap<u64, Id>,
    weights: HashMap<u64, String>,
    layers: Vec<Rc<str>>,
    refusal: Option<Error>,
}

impl State {
    fn place(&self, line: &'static Location<'static>) -> Place {
        Place { layer: self.layers.last().cloned().unwrap_or_default(), line }
    }

    fn find(&mut self, tensor: &Tensor, line: &'static Location<'static>) -> Id {
        if !self.ids.contains_key(&tensor.id()) {
            let (op, number) = match (self.weights.get(&tensor.id()), source(tensor)) {
                (Some(path), _) => (Op::Weight(path.clone()), 0),
                (_, Source::Filled(bits)) => (Op::Filled, bits as usize),
                (_, Source::Positions(strides)) => (Op::Positions(strides.to_vec()), 0),
                (_, Source::Memory) => (Op::Memory, 0),
            };
            self.push(op, number, Vec::new(), std::slice::from_ref(tensor), line);
        }
        self.ids[&tensor.id()]
    }

    fn push(&mut self, op: Op, number: usize, inputs: Vec<Id>, outputs: &[Tensor], line: &'static Location<'static>) {
        let is_constant = !matches!(op, Op::Input(_) | Op::Whole(Whole::Opaque(_)))
            && inputs.iter().all(|&(step, at)| self.steps[step].results[at].tensor.is_some());
        let outcome = |y: &Tensor| Outcome {
            shape: y.shape().to_vec(),
            dtype: y.dtype(),
            tensor: is_constant.then(|| y.clone()),
        };
        self.ids.extend(outputs.iter().enumerate().map(|(at, y)| (y.id(), (self.steps.len(), at))));
        let (results, place) = (outputs.iter().map(outcome).collect(), self.place(line));
        self.steps.push(Step { op, number, inputs, results, place });
    }
}

struct Watcher(RefCell<State>);

impl Tracer for Watcher {
    fn event(&self, event: Event<'_>, inputs: &[&Tensor], outputs: &[Tensor], line: &'static Location<'static>) {
        let Some((op, number)) = describe(event, inputs) else { return };
        let (mut inputs, mut outputs) = (inputs.to_vec(), outputs);
        match op {
            Op::Concat(_) if outputs[0].size() > 0 => inputs.retain(|part| part.size() > 0),
            Op::LayerNorm { .. } => {
                inputs.retain(|input| input.rank() > 0);
                outputs = &outputs[..1];
            }
            _ => {}
        }
        let state = &mut *self.0.borrow_mut();
        let ids: Vec<_> = inputs.iter().map(|input| state.find(input, line)).collect();
        if op == Op::Broadcast && inputs[0].shape() == outputs[0].shape() {
            state.ids.insert(outputs[0].id(), ids[0]);
        } else {
            state.push(op, number, ids, outputs, line);
        }
    }

    fn layer(&self, name: Option<&str>) {
        let layers = &mut self.0.borrow_mut().layers;
        match (name, layers.last()) {
            (Some(name), Some(outer)) => layers.push(format!("{outer}/{name}").into()),
            (Some(name), None) => layers.push(name.into()),
            (None, _) => drop(layers.pop()),
        }
    }

    fn read(&self, line: &'static Location<'static>) -> Result<()> {
        let reason = "the model reads a tensor's value while it runs, as `item` and `to_vec` do, and a file could not \
                      follow what it does with it; use tensor operations, such as `select`";
        let (error, state) = (Error::new(ErrorKind::Argument, "read", reason).at(line), &mut *self.0.borrow_mut());
        state.refusal = Some(state.place(line).blame(error.clone()));
        Err(error)
    }
}

/// The step's operation and number, or `None` if its parts, which came before, are to stand for it.
fn describe(event: Event<'_>, inputs: &[&Tensor]) -> Option<(Op, usize)> {
    let op = match event {
        Event::Whole(Whole::Recurrent(options)) if options.activations.contains(&None) => return None,
        Event::Whole(Whole::Slide(slide, mut window, padding)) => {
            (window.input, window.output) = ([0; 3], [0; 3]);
            if !matches!(slide, Slide::ConvTranspose { .. }) {
                window.before = [0; 3];
            }
            Op::Whole(Whole::Slide(slide, window, padding))
        }
        Event::Whole(whole) => Op::Whole(whole),
        Event::Call(call) => match call {
            Call::Slice { axis, start, step } => return Some((Op::Slice { axis, step }, start)),
            Call::Update { axis, start } => return Some((Op::Update(axis), start)),
            Call::Map(func) => Op::Map(func),
            Call::Identity | Call::Detach | Call::Transfer => Op::Broadcast,
            Call::Reshape => Op::Reshape,
            Call::Permute(axes) => Op::Permute(axes.to_vec()),
            Call::Flip(axis) => Op::Flip(axis),
            Call::Concat(axis) => Op::Concat(axis),
            Call::Split(axis) => Op::Split(axis),
            Call::Reduce(reducer, axes) => Op::Reduce(reducer, axes.clone().collect()),
            Call::CumSum(axis) => Op::CumSum(axis),
            Call::Matmul => Op::Whole(Whole::Matmul),
            Call::TakeRows => Op::TakeRows,
            Call::SumIntoRows => Op::SumIntoRows,
            Call::Relu if inputs[0].dtype().is_float() => Op::Relu,
            Call::Softmax(axis) => Op::Softmax(axis),
            Call::LogSoftmax(axis) => Op::LogSoftmax(axis),
            Call::Norm { axes, epsilon, centered: true } if is_layer_norm(axes, inputs) => {
                Op::LayerNorm { axis: axes[0], epsilon }
            }
            // In a forward pass, a whole operation follows each of these.
            Call::Conv(..) => Op::Whole(Whole::Opaque("the gradient of a convolution")),
            Call::MaxPool(_) | Call::Unpool => Op::Whole(Whole::Opaque("the gradient of max pooling")),
            Call::Attention(_) => Op::Whole(Whole::Opaque("the gradient of attention")),
            Call::MeanOverRanks => Op::Whole(Whole::Opaque("a mean over ranks")),
            Call::Relu
            | Call::Norm { .. }
            | Call::LogSumExp(_)
            | Call::SparseCrossEntropy
            | Call::Dropout { .. }
            | Call::Recomputed(_)
            | Call::Custom(_) => return None,
        },
    };
    Some((op, 0))
}

/// Whether the axes are the last, with a scale for each of their elements, and a shift for each or none.
fn is_layer_norm(axes: &[usize], inputs: &[&Tensor]) -> bool {
    let (&[x, scale, shift], Some(&first)) = (inputs, axes.first()) else { return false };
    let has_no_shift = shift.rank() == 0 && matches!(source(shift), Source::Filled(0));
    axes.iter().copied().eq(first..x.rank())
        && scale.shape() == &x.shape()[first..]
        && (shift.shape() == scale.shape() || has_no_shift)
}
