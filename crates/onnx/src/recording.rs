//! One forward pass, as the steps that its outputs need.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use tinsmith_layers::tensor::record::{Call, Func, Reducer, Source, Window, WindowOp, source};
use tinsmith_layers::tensor::watch::{self, Level, Line, Watcher, watching};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Padding, Result, Tensor};
use tinsmith_layers::{Context, Layer, Recurrence};

/// A step, and one of its results.
pub type Id = (usize, usize);

/// What the file will do for a step: a [`Call`] that ONNX has, less whatever follows the inputs' sizes, or a source of
/// values.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Input(usize),
    Weight(String),
    /// The step's number has its bits.
    Filled,
    /// The stride of each axis.
    Positions(Vec<isize>),
    /// Emitted on the host, or before the pass.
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
    Gelu {
        tanh: bool,
    },
    Mean {
        axes: Vec<usize>,
        keep: bool,
    },
    Matmul,
    Gather(usize),
    ArgSort {
        descending: bool,
    },
    ClampedSlice {
        axis: usize,
        bounds: [Option<isize>; 2],
        step: isize,
    },
    BilinearResize,
    Windowed(WindowOp, Box<Window>, Padding),
    Attention {
        offset: Option<usize>,
        scale: f32,
    },
    BatchNorm {
        axis: usize,
        epsilon: f32,
    },
    Recurrent(Recurrence),
    /// Something that ONNX cannot do, by name. It is an error only if an output needs it.
    Unsupported(&'static str),
}

/// Where in the model something happened.
#[derive(Clone)]
pub struct Place {
    /// The path of the layer, if it is in a `Sequential` or a `Functional`.
    pub layer: Arc<str>,
    line: Line,
}

impl Place {
    fn of(caller: Line) -> Self {
        let origin = watch::origin(caller);
        Self { layer: origin.scope, line: origin.line }
    }

    pub fn blame(&self, error: Error) -> Error {
        if self.layer.is_empty() { error } else { error.within(&self.layer) }.at(self.line)
    }
}

pub struct Output {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Kept if it does not depend on the inputs' values.
    pub tensor: Option<Tensor>,
}

pub struct Operation {
    pub op: Op,
    pub number: usize,
    pub inputs: Vec<Id>,
    pub results: Vec<Output>,
    pub place: Place,
}

/// Its first steps are the inputs.
pub struct Recording {
    pub steps: Vec<Operation>,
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
        let recorder = Rc::new(Recorder(RefCell::new(state)));
        let outputs = Context::inference().atomically(|context| {
            let outputs = watching(Level::Parts, recorder.clone(), || model.forward_all(inputs, context))?;
            if context.is_holding_writes() {
                let reason = "it keeps state from one batch to the next, as a stateful layer does, and ONNX cannot";
                return Err(Error::new(ErrorKind::Argument, "the model", reason));
            }
            Ok(outputs)
        })?;
        let mut state = recorder.0.take();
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
    steps: Vec<Operation>,
    /// The latest step to claim each tensor: a composite takes over from its parts.
    ids: HashMap<u64, Id>,
    weights: HashMap<u64, String>,
    refusal: Option<Error>,
}

impl State {
    fn find(&mut self, tensor: &Tensor, line: Line) -> Id {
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

    fn push(&mut self, op: Op, number: usize, inputs: Vec<Id>, outputs: &[Tensor], line: Line) {
        let is_constant = !matches!(op, Op::Input(_) | Op::Unsupported(_))
            && inputs.iter().all(|&(step, at)| self.steps[step].results[at].tensor.is_some());
        let outcome =
            |y: &Tensor| Output { shape: y.shape().to_vec(), dtype: y.dtype(), tensor: is_constant.then(|| y.clone()) };
        self.ids.extend(outputs.iter().enumerate().map(|(at, y)| (y.id(), (self.steps.len(), at))));
        let (results, place) = (outputs.iter().map(outcome).collect(), Place::of(line));
        self.steps.push(Operation { op, number, inputs, results, place });
    }
}

struct Recorder(RefCell<State>);

impl Watcher for Recorder {
    fn call(&self, call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor], line: Line) {
        let Some((op, number)) = describe(call, inputs) else { return };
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

    fn read(&self, line: Line) -> Result<()> {
        let reason = "the model reads a tensor's value while it runs, as `item` and `to_vec` do, and a file could not \
                      follow what it does with it; use tensor operations, such as `select`";
        let (error, state) = (Error::new(ErrorKind::Argument, "read", reason).at(line), &mut *self.0.borrow_mut());
        state.refusal = Some(Place::of(line).blame(error.clone()));
        Err(error)
    }
}

/// The step's operation and number, or `None` if its parts, which came before, are to stand for it.
fn describe(call: Call<'_>, inputs: &[&Tensor]) -> Option<(Op, usize)> {
    let op = match call {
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
        Call::Matmul => Op::Matmul,
        Call::TakeRows => Op::TakeRows,
        Call::SumIntoRows => Op::SumIntoRows,
        Call::Relu if inputs[0].dtype().is_float() => Op::Relu,
        Call::Softmax(axis) => Op::Softmax(axis),
        Call::LogSoftmax(axis) => Op::LogSoftmax(axis),
        Call::Norm { axes, epsilon, centered: true } if is_layer_norm(axes, inputs) => {
            Op::LayerNorm { axis: axes[0], epsilon }
        }
        Call::Gelu { tanh } => Op::Gelu { tanh },
        Call::Mean { axes, keep } => Op::Mean { axes: axes.to_vec(), keep },
        Call::Gather(axis) => Op::Gather(axis),
        Call::ArgSort { descending } => Op::ArgSort { descending },
        Call::ClampedSlice { axis, bounds, step } => Op::ClampedSlice { axis, bounds: *bounds, step },
        Call::BilinearResize => Op::BilinearResize,
        Call::Windowed(op, window, padding) => {
            let before = if matches!(op, WindowOp::ConvTranspose { .. }) { window.before } else { [0; 3] };
            let window = Window { input: [0; 3], output: [0; 3], before, ..window.clone() };
            Op::Windowed(op, Box::new(window), padding.clone())
        }
        Call::DotProductAttention { has_dropout: true, .. } => Op::Unsupported("dropout"),
        Call::DotProductAttention { offset, scale, .. } => Op::Attention { offset, scale },
        Call::BatchNorm { axis, epsilon } => Op::BatchNorm { axis, epsilon },
        Call::Custom(custom) => {
            let options = custom.downcast_ref::<Recurrence>();
            Op::Recurrent(options.filter(|options| !options.activations.contains(&None))?.clone())
        }
        Call::Draw => Op::Unsupported("a random draw"),
        // In a forward pass, a summary follows each of these.
        Call::Conv(..) => Op::Unsupported("the gradient of a convolution"),
        Call::MaxPool(_) | Call::Unpool => Op::Unsupported("the gradient of max pooling"),
        Call::Attention(_) => Op::Unsupported("the gradient of attention"),
        Call::Recurrence(_) => Op::Unsupported("a recurrent layer in training"),
        Call::Relu
        | Call::Norm { .. }
        | Call::LogSumExp(_)
        | Call::SparseCrossEntropy
        | Call::Dropout { .. }
        | Call::Interpolate(_)
        | Call::Activation(_)
        | Call::Recomputed(_) => return None,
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
