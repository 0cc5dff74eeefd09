//! A step as a value: what the queue was given during one call of a closure, kept so that it can be given again.
//!
//! A run puts the same nodes into the queue that the closure would, and the queue does the rest. So it has the same
//! plans and bits as eager code, and a bad index, a lost device or a memory limit does to it what it does to that.

mod capture;
mod print;
mod stage;

use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::layout::{Dims, Layout};

use super::{Value, queue_of};
use crate::random::Stream;
use crate::tensor::Data;
use crate::{DType, Device, Error, ErrorKind, Module, Param, Result, Setting, Tensor, scopes, watch};
pub(crate) use capture::{ArgumentId, Capture, Lineage, outside_capture};
pub(super) use capture::{add_stage, digest};
use stage::{Body, Run, Slice, Stage};

/// The most ways of slicing the inputs for which a program keeps its nodes ready.
const MOST_VARIANTS: usize = 16;

/// A place for one buffer during a run. The inputs have the first.
type Slot = usize;

/// One step of work, captured from a closure, that runs again with none of your code.
///
/// A run gives the same bits as calling the closure would. What may change between runs is the program's inputs, every
/// [`Param`] that it reads or assigns, the [`Random`](crate::Random) streams that it draws from, and an optimizer's
/// learning rate. All else is a constant: your own numbers, tensors and branches stay as they were in the capture.
/// To find out whether they would have changed, capture again and compare the two programs with `==`.
///
/// ```
/// use tinsmith_tensor::{Param, Program, Tensor};
///
/// let total = Param::state(Tensor::scalar(0.0)?)?;
/// let batch = |x: f32| Tensor::from_vec(vec![x, 2.0 * x], [2]);
/// let step = Program::capture(&[batch(0.0)?], |inputs| {
///     total.assign(&(total.value() + inputs[0].sum(..)?)?)?;
///     Ok(vec![(&inputs[0] / total.value())?])
/// })?;
/// step.run(&[batch(1.0)?])?;
/// assert_eq!(step.run(&[batch(3.0)?])?[0].to_vec::<f32>()?, [0.25, 0.5]);
/// assert_eq!(total.value().item::<f32>()?, 12.0);
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
#[doc(alias = "jit", alias = "compile", alias = "function")]
pub struct Program {
    device: Device,
    definition: Definition,
    /// For printing.
    state_names: Vec<Option<String>>,
    /// The stages' nodes, as they are when some inputs are slices of larger tensors.
    variants: Mutex<FxHashMap<InputSlices, Arc<[Body]>>>,
}

/// For each input, where it lies in a larger tensor, if it does.
type InputSlices = Vec<Option<Slice>>;

#[derive(Default, PartialEq, Eq, Hash)]
struct Definition {
    slots: usize,
    inputs: Vec<(Dims, DType)>,
    state: Vec<State>,
    constants: Vec<Constant>,
    /// Each with what a run adds to its state.
    streams: Vec<(Stream, u64)>,
    settings: Vec<Setting>,
    /// Settings that the host acted on, each with its bits at that time.
    frozen: Vec<(Setting, u32)>,
    /// One for each time that the queue would have run.
    stages: Vec<Stage>,
    outputs: Vec<Output>,
}

#[derive(PartialEq, Eq, Hash)]
struct State {
    param: Param,
    /// Where its value at the start of a run goes.
    slot: Slot,
    shape: Dims,
    dtype: DType,
    was_frozen: bool,
    is_transposed: bool,
}

/// A tensor that the closure had from elsewhere, or uploaded.
struct Constant {
    slot: Slot,
    value: Arc<Value>,
    /// Of the elements, if the closure uploaded them. Then another capture's upload of the same ones is equal.
    digest: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
struct Output {
    source: OutputSource,
    layout: Layout,
    dtype: DType,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OutputSource {
    Slot(Slot),
    Number(u32),
    Positions,
}

impl Program {
    /// Calls `step` once, on stand-ins for `inputs`, and keeps what it does. Nothing is computed, and no parameter or
    /// random stream changes. Its work must be on the inputs' device, or on the current one if there are no inputs.
    ///
    /// It is an error, which gives the line, if `step` reads on the host anything that may differ from run to run.
    /// A tensor that `step` makes has no value outside the program: return it, or assign it to a [`Param`].
    #[track_caller]
    pub fn capture(inputs: &[Tensor], step: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Self> {
        require_plain_code("capture")?;
        let device = inputs.first().map_or_else(Device::current, |input| input.device.clone());
        inputs.iter().try_for_each(|input| inputs[0].same_device("capture", input))?;
        let definition = capture::capture(&device, inputs, step)?;
        let state_names = vec![None; definition.state.len()];
        Ok(Self { device, definition, state_names, variants: Mutex::default() })
    }

    /// Starts one step, and gives its outputs without waiting for them. No later run changes those.
    ///
    /// The inputs must have the shapes and types of the capture's. Rows of a larger tensor are read where they lie.
    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (definition, device, caller) = (&self.definition, &self.device, Location::caller());
        self.check(inputs)?;
        let inputs = inputs.iter().map(|input| Ok(input.packed()?.into_owned())).collect::<Result<Vec<_>>>()?;
        let queue = queue_of(device);
        queue.flush(device, caller)?;

        let mut slots = vec![None; definition.slots];
        let value_of =
            |tensor: &Tensor| if let Data::Stored(value) = &tensor.data { Some(value.clone()) } else { None };
        slots.iter_mut().zip(&inputs).for_each(|(slot, input)| *slot = value_of(input));
        definition.constants.iter().for_each(|constant| slots[constant.slot] = Some(constant.value.clone()));
        for state in &definition.state {
            let value = state.param.value();
            self.check_state(state, &value)?;
            slots[state.slot] = value_of(&value);
        }
        let slices: Vec<_> = inputs.iter().map(Slice::of).collect();
        let variant = slices.iter().any(Option::is_some).then(|| self.variant(slices));
        let streams = definition.streams.iter().map(|(stream, by)| stream.advance(*by)).collect();
        let mut run = Run { definition, device, queue: &queue, inputs: &inputs, streams, slots };
        for (at, stage) in definition.stages.iter().enumerate() {
            run.load(stage, variant.as_ref().map_or(&stage.body, |bodies| &bodies[at]))?;
            let outcome = queue.flush(device, caller);
            watch::end_step(device);
            outcome?;
            stage.last_uses.iter().for_each(|&slot| run.slots[slot] = None);
        }
        let output = |Output { source, layout, dtype }: &Output| {
            let (data, offset) = match *source {
                OutputSource::Slot(slot) => (
                    Data::Stored(run.slots[slot].clone().expect("an output's slot is kept")),
                    inputs.get(slot).map_or(0, |input| input.layout.offset),
                ),
                OutputSource::Number(word) => (Data::Constant(word), 0),
                OutputSource::Positions => (Data::Position, 0),
            };
            Tensor::new(data, Layout { offset: layout.offset + offset, ..layout.clone() }, *dtype, device.clone())
        };
        Ok(definition.outputs.iter().map(output).collect())
    }

    /// Runs one step for each set of inputs, and gives the outputs of them all.
    ///
    /// Those take memory until they are dropped, so for very many steps sum what you need into a [`Param`].
    #[track_caller]
    pub fn run_each(&self, batches: impl IntoIterator<Item = impl AsRef<[Tensor]>>) -> Result<Vec<Vec<Tensor>>> {
        let mut outputs = Vec::new();
        for inputs in batches {
            outputs.push(self.run(inputs.as_ref())?);
        }
        Ok(outputs)
    }

    /// Has it print the parameters of `module` by their paths, after `prefix`.
    #[must_use]
    pub fn name_state(mut self, prefix: &str, module: &(impl Module + ?Sized)) -> Self {
        let paths: FxHashMap<_, _> = module.named_params().into_iter().map(|(path, param)| (param, path)).collect();
        for (name, state) in self.state_names.iter_mut().zip(&self.definition.state) {
            let path = paths.get(&state.param).map(|path| format!("{prefix}.{path}").trim_matches('.').to_owned());
            *name = path.or(name.take());
        }
        self
    }

    /// Whether this thread is inside [`capture`](Self::capture).
    pub fn is_capturing() -> bool {
        scopes::with_capture(|_| ()).is_some()
    }

    /// Internal: does `work` for good, even within a capture. It is for state that is made at its first use.
    #[doc(hidden)]
    pub fn outside_capture<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if Self::is_capturing() { on_another_thread(work) } else { work() }
    }

    /// The parameters that it reads or assigns.
    pub fn state(&self) -> Vec<Param> {
        self.definition.state.iter().map(|state| state.param.clone()).collect()
    }

    #[track_caller]
    fn check(&self, inputs: &[Tensor]) -> Result<()> {
        require_plain_code("run")?;
        let Definition { inputs: wanted, settings, frozen, .. } = &self.definition;
        if inputs.len() != wanted.len() {
            return Err(error(ErrorKind::Argument, format!("it takes {} inputs, not {}", wanted.len(), inputs.len())));
        }
        for (at, (input, (shape, dtype))) in inputs.iter().zip(wanted).enumerate() {
            if input.device != self.device {
                return Err(error(
                    ErrorKind::Device,
                    format!("input {at} is on the {}, not the {}", input.device, self.device),
                ));
            }
            if (input.shape(), input.dtype) != (shape, *dtype) {
                let kind = if input.dtype == *dtype { ErrorKind::Shape } else { ErrorKind::DType };
                let given = format!("{:?} {}", input.shape(), input.dtype);
                return Err(error(kind, format!("input {at} is {given}, but it was captured for {shape:?} {dtype}")));
            }
        }
        if let Some(setting) = settings.iter().find(|setting| !f32::from_bits(setting.bits()).is_finite()) {
            return Err(error(ErrorKind::Argument, format!("{} has no valid value", setting.name())));
        }
        match frozen.iter().find(|(setting, bits)| setting.bits() != *bits) {
            Some((setting, _)) => Err(outdated(format_args!("{} has changed", setting.name()))),
            None => Ok(()),
        }
    }

    #[track_caller]
    fn check_state(&self, state: &State, value: &Tensor) -> Result<()> {
        let change = match () {
            () if state.param.is_frozen() != state.was_frozen => "has been frozen or thawed",
            () if value.device != self.device => "has moved to another device",
            () if (value.shape(), value.dtype) != (&state.shape, state.dtype) => "has another shape or type",
            () if value.is_whole_transposed() != state.is_transposed => "has another order in memory",
            () => return Ok(()),
        };
        Err(outdated(format_args!("a parameter of {:?} {change}", state.shape)))
    }

    fn variant(&self, slices: Vec<Option<Slice>>) -> Arc<[Body]> {
        let mut variants = self.variants.lock();
        if variants.len() >= MOST_VARIANTS && !variants.contains_key(&slices) {
            variants.clear();
        }
        let bodies = |slices: &Vec<_>| self.definition.stages.iter().map(|stage| stage.for_slices(slices)).collect();
        variants.entry(slices).or_insert_with_key(bodies).clone()
    }
}

/// That thread has a queue of its own, and no capture.
fn on_another_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| match std::thread::Builder::new().spawn_scoped(scope, work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(reason) => Err(Error::new(ErrorKind::Device, "cannot start a thread", reason)),
    })
}

#[track_caller]
fn error(kind: ErrorKind, reason: impl std::fmt::Display) -> Error {
    Error::new(kind, "Program", reason)
}

#[track_caller]
fn outdated(change: std::fmt::Arguments<'_>) -> Error {
    error(ErrorKind::Argument, format!("{change} since the capture: capture it again"))
}

/// A gradient or an export would not see a program's operations, and a capture or a branch would not get its writes.
#[track_caller]
fn require_plain_code(verb: &str) -> Result<()> {
    match watch::watches_calls() || scopes::with(|scopes| scopes.defers_assignments()) {
        true => Err(error(
            ErrorKind::Argument,
            format!("cannot {verb} one within a gradient, an export, a capture or a `cond`"),
        )),
        false => Ok(()),
    }
}

impl Constant {
    fn identity(&self) -> (Slot, Result<u64, usize>) {
        (self.slot, self.digest.ok_or(Arc::as_ptr(&self.value) as usize))
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Equal programs do the same operations, with the same constants, on the same parameters and streams.
impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device && self.definition == other.definition
    }
}

impl Eq for Program {}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.definition.hash(state);
    }
}
