//! Making a program: the closure runs on placeholders, and each flush of the queue becomes a stage.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::panic::Location;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use tinsmith_graph::backend::HostData;
use tinsmith_graph::layout::Layout;

use super::stage::{Argument, Body, Role, Stage};
use super::{Constant, Definition, Output, OutputSource, Slot, State, error, on_another_thread};
use crate::random::{INCREMENT, Stream};
use crate::record::Finally;
use crate::runtime::queue::{Caller, Handle, Recording};
use crate::runtime::{Value, queue_of, run_queues, value};
use crate::tensor::Data;
use crate::{Device, Error, ErrorKind, Param, Result, Setting, Tensor, scopes};

/// What a capture knows an argument by. No other capture knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ArgumentId(std::num::NonZero<u64>);

/// Where a random stream comes from, as a capture sees it.
#[derive(Clone, Copy)]
pub(crate) enum Lineage {
    /// It was there before the capture, or is a copy of this one of those that were.
    Outer(usize),
    /// The closure made it from a seed, and so would make the same one every time.
    Seeded,
    Unseeded,
}

/// The buffer of a value that a run of the program will have.
struct Placeholder(Slot);

/// A parameter that the closure has made, read or assigned.
struct Touched {
    param: Param,
    /// What the closure sees of it. `None` until it is read.
    current: Option<Tensor>,
    /// The slot of its value at the start of a run.
    start: Option<Slot>,
    was_frozen: bool,
    is_transposed: bool,
    /// The line that made it, if the closure did.
    made_at: Option<Caller>,
}

pub(crate) struct Capture {
    device: Device,
    /// All but the state and the outputs. Until the end its writes refer to `params`, and its streams hold their start.
    definition: Definition,
    params: Vec<Touched>,
    /// By address, so that `params` holds the only handle that a capture has.
    param_places: FxHashMap<usize, usize>,
    /// The parameters that have been assigned since the last stage.
    assigned: Vec<usize>,
    /// By the address of their values.
    constant_slots: FxHashMap<usize, Slot>,
    uploads: FxHashMap<usize, (Weak<Value>, u64)>,
    placeholders: Vec<Weak<Value>>,
    /// The streams that the closure has made or copied.
    inner_streams: FxHashMap<Stream, Lineage>,
    arguments: FxHashMap<ArgumentId, Argument>,
    ids: RandomState,
    /// The first thing that a run could not repeat, even if the closure ignored its error.
    failure: Option<Error>,
}

#[track_caller]
pub(super) fn capture(
    device: &Device,
    inputs: &[Tensor],
    mut step: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Definition> {
    let (queue, caller) = (queue_of(device), Location::caller());
    run_queues(caller)?;
    let mut capture = Capture::new(device);
    capture.definition.inputs = inputs.iter().map(|input| (input.layout.shape.clone(), input.dtype)).collect();
    let stand_ins: Vec<_> = inputs.iter().map(|input| capture.stand_in(input).1).collect();

    scopes::with(|scopes| scopes.capture = Some(Box::new(capture)));
    queue.0.lock().is_captured = true;
    let mut ended = None;
    let outputs = {
        let _end = Finally(|| {
            // After an error or a panic, the queue may hold nodes that must never run.
            queue.refuse(&leaked(caller));
            queue.0.lock().is_captured = false;
            ended = scopes::with(|scopes| scopes.capture.take());
        });
        device.scope(|| step(&stand_ins)).and_then(|outputs| {
            let here = |output: &Tensor| match output.data {
                Data::Argument(..) => output.copied(),
                _ => Ok(output.clone()),
            };
            let outputs = outputs.iter().map(here).collect::<Result<Vec<_>>>()?;
            queue.flush(device, caller).map(|()| outputs)
        })
    };
    // The closure is still alive, and with it whatever it owns.
    ended.expect("the capture was this thread's").finish(outputs)
}

/// Turns what is recorded into a stage, in place of running it.
pub(in crate::runtime) fn add_stage(recording: &Recording) -> Result<()> {
    let elsewhere = || Err(error(ErrorKind::Argument, "a tensor that is being captured was used on another thread"));
    scopes::with_capture(|capture| capture.add_stage(recording)).unwrap_or_else(elsewhere)
}

/// Applies `work` to a tensor for good, even within a capture, unless only a run will have that tensor.
#[track_caller]
pub(crate) fn outside_capture(tensor: &Tensor, work: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if scopes::with_capture(|capture| tensor.is_whole() || capture.owns(tensor)).unwrap_or(true) {
        return work(tensor);
    }
    on_another_thread(|| work(tensor).and_then(|result| result.device.flush().map(|()| result)))
}

pub(in crate::runtime) fn digest(data: &HostData) -> u64 {
    let mut hasher = DefaultHasher::new();
    data.bytes().hash(&mut hasher);
    hasher.finish()
}

fn leaked(caller: Caller) -> Error {
    let reason = "this tensor was made during a capture, and has no value outside the program: \
        return it from the closure, or assign it to a `Param`";
    error(ErrorKind::Argument, reason).at(caller)
}

fn placeholder_slot(value: &Value) -> Option<Slot> {
    Some(value.buffer().ok()?.downcast_ref::<Placeholder>()?.0)
}

impl Capture {
    fn new(device: &Device) -> Self {
        let (definition, params, param_places, assigned, constant_slots, uploads) = Default::default();
        let (placeholders, inner_streams, arguments, ids, failure) = Default::default();
        Self {
            device: device.clone(),
            definition,
            params,
            param_places,
            assigned,
            constant_slots,
            uploads,
            placeholders,
            inner_streams,
            arguments,
            ids,
            failure,
        }
    }

    pub fn fail(&mut self, reason: impl std::fmt::Display, caller: Caller) -> Error {
        self.failure.get_or_insert_with(|| error(ErrorKind::Argument, reason).at(caller)).clone()
    }

    fn new_slot(&mut self) -> Slot {
        self.definition.slots += 1;
        self.definition.slots - 1
    }

    /// A tensor like this one, whose elements a run will put in a new slot.
    fn stand_in(&mut self, like: &Tensor) -> (Slot, Tensor) {
        let slot = self.new_slot();
        if like.size() == 0 {
            return (slot, like.constant(0, like.dtype, like.shape()));
        }
        let value = Value::ready(Arc::new(Placeholder(slot)), like.size());
        self.placeholders.push(Arc::downgrade(&value));
        (slot, Tensor::new(Data::Stored(value), Layout::packed(like.shape()), like.dtype, like.device.clone()))
    }

    /// Whether only a run will have the tensor's elements.
    fn owns(&self, tensor: &Tensor) -> bool {
        match &tensor.data {
            Data::Stored(value) => self.owns_value(&tensor.device, value),
            Data::Argument(_, source) => source.is_some_and(|source| self.arguments.contains_key(&source)),
            Data::Constant(_) | Data::Position => false,
        }
    }

    fn owns_value(&self, device: &Device, value: &Value) -> bool {
        *device == self.device && (value.is_pending() || placeholder_slot(value).is_some())
    }

    fn slot_of(&mut self, value: &Arc<Value>) -> Slot {
        let address = Arc::as_ptr(value) as usize;
        placeholder_slot(value).or_else(|| self.constant_slots.get(&address).copied()).unwrap_or_else(|| {
            let slot = self.new_slot();
            self.add_constant(slot, value);
            self.constant_slots.insert(address, slot);
            slot
        })
    }

    fn add_constant(&mut self, slot: Slot, value: &Arc<Value>) {
        let digest = self.uploads.get(&(Arc::as_ptr(value) as usize)).map(|&(_, digest)| digest);
        self.definition.constants.push(Constant { slot, value: value.clone(), digest });
    }

    pub(in crate::runtime) fn add_upload(&mut self, value: &Arc<Value>, digest: u64) {
        // The weak handle keeps another value from taking its address.
        self.uploads.insert(Arc::as_ptr(value) as usize, (Arc::downgrade(value), digest));
    }

    /// Refuses a read of what only a run will have. Otherwise says whether the read is on the capture's device.
    pub(in crate::runtime) fn read(&mut self, device: &Device, value: Option<&Value>, caller: Caller) -> Result<bool> {
        if value.is_some_and(|value| self.owns_value(device, value)) {
            let reason = "a tensor is read on the host during a capture, which a run could not repeat: \
                return it as an output, or branch on it with `cond` or `select`";
            return Err(self.fail(reason, caller));
        }
        Ok(*device == self.device)
    }

    fn add_stage(&mut self, recording: &Recording) -> Result<()> {
        let mut roles = Vec::new();
        for (value, entry) in recording.sketch.values.iter().zip(&recording.entries) {
            roles.push(match (&entry.handle, entry.value().filter(|_| value.held)) {
                (Handle::Input(input), _) => Role::Input { slot: self.slot_of(input), is_dropped: !value.held },
                (_, Some(result)) => {
                    let slot = self.new_slot();
                    result.resolve(value::State::Ready {
                        buffer: Arc::new(Placeholder(slot)),
                        checks: None,
                        aliased: false,
                    });
                    self.placeholders.push(Arc::downgrade(&result));
                    Role::Result(slot)
                }
                (_, None) => Role::Inner,
            });
        }
        let mut args: Vec<_> = recording.args.iter().copied().map(Argument::Fixed).collect();
        for (at, id) in &recording.live_args {
            args[*at] = self.arguments.get(id).copied().unwrap_or(args[*at]);
        }
        let stage = Stage {
            body: Body { sketch: recording.sketch.clone(), args },
            graph: recording.sketch.to_graph(),
            roles,
            writes: self.take_writes(),
            last_uses: Vec::new(),
            doubtful: recording.entries.iter().map(|entry| entry.doubtful).collect(),
            origins: recording.origins.clone(),
        };
        self.definition.stages.push(stage);
        Ok(())
    }

    fn take_writes(&mut self) -> Vec<(usize, Slot)> {
        let mut seen = FxHashSet::default();
        let slot = |place: usize| match &self.params[place].current.as_ref()?.data {
            Data::Stored(value) => Some((place, placeholder_slot(value)?)),
            _ => None,
        };
        std::mem::take(&mut self.assigned).into_iter().filter(|&place| seen.insert(place)).filter_map(slot).collect()
    }

    /// Also notes whether it is frozen, which is why freezing one calls this first.
    pub fn place_of(&mut self, param: &Param) -> usize {
        *self.param_places.entry(param.address()).or_insert_with(|| {
            self.params.push(Touched {
                param: param.clone(),
                current: None,
                start: None,
                was_frozen: param.is_frozen(),
                is_transposed: false,
                made_at: None,
            });
            self.params.len() - 1
        })
    }

    pub fn add_param(&mut self, param: &Param, caller: Caller) {
        let place = self.place_of(param);
        self.params[place].made_at = Some(caller);
    }

    /// Replaces what a parameter holds with what stands for it.
    pub fn read_param(&mut self, param: &Param, value: &mut Tensor, caller: Caller) {
        if value.device != self.device {
            self.fail(
                format!("it is captured on the {}, but reads a parameter on the {}", self.device, value.device),
                caller,
            );
            return;
        }
        let place = self.place_of(param);
        if self.params[place].current.is_none() {
            if value.size() > 0 && !self.owns(value) {
                let (slot, mut stand_in) = self.stand_in(value);
                stand_in.layout.clone_from(&value.layout);
                self.params[place].is_transposed = value.is_whole_transposed();
                (self.params[place].start, *value) = (Some(slot), stand_in);
            }
            self.params[place].current = Some(value.clone());
        }
        self.params[place].current.iter().for_each(|current| *value = current.clone());
    }

    pub fn write_param(&mut self, param: &Param, new: Tensor) {
        let place = self.place_of(param);
        self.params[place].current = Some(new);
        self.assigned.push(place);
    }

    fn add_argument(&mut self, argument: Argument) -> ArgumentId {
        let id = ArgumentId(std::num::NonZero::<u64>::MIN | self.ids.hash_one(self.arguments.len()));
        self.arguments.insert(id, argument);
        id
    }

    pub fn read_setting(&mut self, setting: &Setting) -> ArgumentId {
        self.definition.settings.push(setting.clone());
        self.add_argument(Argument::Setting(self.definition.settings.len() - 1))
    }

    pub fn freeze_setting(&mut self, setting: &Setting) {
        self.definition.frozen.push((setting.clone(), setting.bits()));
    }

    fn lineage(&mut self, stream: &Stream) -> Lineage {
        let outer = &mut self.definition.streams;
        self.inner_streams.get(stream).copied().unwrap_or_else(|| {
            Lineage::Outer(outer.iter().position(|(known, _)| known == stream).unwrap_or_else(|| {
                outer.push((stream.clone(), stream.get()));
                outer.len() - 1
            }))
        })
    }

    pub fn add_stream(&mut self, stream: &Stream, lineage: Lineage) {
        self.inner_streams.insert(stream.clone(), lineage);
    }

    pub fn copy_stream(&mut self, stream: &Stream, copy: &Stream) {
        let lineage = self.lineage(stream);
        self.add_stream(copy, lineage);
    }

    pub fn read_stream(&mut self, stream: &Stream, caller: Caller) {
        if !matches!(self.lineage(stream), Lineage::Seeded) {
            self.fail(
                "a random number is drawn on the host during a capture, so every run would get the same one",
                caller,
            );
        }
    }

    /// The arguments for the halves of the stream's next key, unless that is the same in every run.
    pub fn draw_key(&mut self, stream: &Stream, device: &Device, caller: Caller) -> Option<[ArgumentId; 2]> {
        let reason = match self.lineage(stream) {
            Lineage::Seeded => return None,
            Lineage::Unseeded => {
                "it draws from a stream that it makes with no seed: make the stream before the capture"
            }
            Lineage::Outer(_) if *device != self.device => "it draws random numbers on another device than its own",
            Lineage::Outer(outer) => {
                let distance = stream.get().wrapping_add(INCREMENT).wrapping_sub(self.definition.streams[outer].1);
                return Some([0, 1].map(|half| self.add_argument(Argument::Key { stream: outer, distance, half })));
            }
        };
        self.fail(reason, caller);
        None
    }

    /// Leaves the streams as they were, whether or not there is a program.
    #[track_caller]
    fn finish(mut self, outputs: Result<Vec<Tensor>>) -> Result<Definition> {
        let outcome = match outputs {
            Ok(outputs) => self.complete(&outputs),
            Err(error) => Err(error),
        };
        for (stream, start_then_distance) in &mut self.definition.streams {
            let end = stream.get();
            stream.set(*start_then_distance);
            *start_then_distance = end.wrapping_sub(*start_then_distance);
        }
        let leaked = leaked(Location::caller());
        self.placeholders
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|it| it.resolve(value::State::Failed(leaked.clone())));
        self.failure.map_or(outcome, Err).map(|()| self.definition)
    }

    #[track_caller]
    fn complete(&mut self, outputs: &[Tensor]) -> Result<()> {
        let writes = self.take_writes();
        if !writes.is_empty() {
            self.definition.stages.push(Stage { writes, ..Stage::default() });
        }
        for output in outputs {
            if output.device != self.device {
                return Err(error(
                    ErrorKind::Device,
                    format!("it is captured on the {}, but an output is not", self.device),
                ));
            }
            let source = match &output.data {
                Data::Stored(value) => OutputSource::Slot(self.slot_of(value)),
                Data::Constant(word) | Data::Argument(word, _) => OutputSource::Number(*word),
                Data::Position => OutputSource::Positions,
            };
            self.definition.outputs.push(Output { source, layout: output.layout.clone(), dtype: output.dtype });
        }
        let is_replaced = self.definition.streams.iter().any(|(stream, _)| !stream.has_other_handles());
        if is_replaced || self.inner_streams.keys().any(Stream::has_other_handles) {
            let reason =
                "the closure replaces a random stream, or makes one that outlives it: make it before the capture";
            return Err(error(ErrorKind::Argument, reason));
        }
        self.settle_state()?;
        self.find_last_uses();
        Ok(())
    }

    /// A parameter that the closure made and dropped is no state: the next call would make it anew.
    #[track_caller]
    fn settle_state(&mut self) -> Result<()> {
        let mut numbers = Vec::new();
        for Touched { param, start, was_frozen, is_transposed, made_at, .. } in std::mem::take(&mut self.params) {
            let value = param.stored();
            numbers.push((start.is_some() && made_at.is_none()).then_some(self.definition.state.len()));
            match (made_at, start, &value.data) {
                // One call cannot tell a parameter that is made at its first use from one that is replaced each time.
                (Some(line), ..) if param.has_other_handles() => {
                    let reason =
                        "the closure makes a parameter and keeps it: make it before the capture, and `assign` to it";
                    return Err(error(ErrorKind::Argument, reason).at(line));
                }
                (Some(_), Some(slot), Data::Stored(first)) => self.add_constant(slot, first),
                (None, ..) if param.is_frozen() != was_frozen => {
                    let reason =
                        "the closure freezes or thaws a parameter, and does not undo that: do it before the capture";
                    return Err(error(ErrorKind::Argument, reason));
                }
                (None, Some(slot), _) => {
                    let (shape, dtype) = (value.layout.shape.clone(), value.dtype);
                    self.definition.state.push(State { param, slot, shape, dtype, was_frozen, is_transposed });
                }
                _ => {}
            }
        }
        for stage in &mut self.definition.stages {
            stage.writes = stage.writes.iter().filter_map(|&(place, slot)| Some((numbers[place]?, slot))).collect();
        }
        Ok(())
    }

    fn find_last_uses(&mut self) {
        let Definition { stages, outputs, .. } = &mut self.definition;
        let mut needed: FxHashSet<_> = outputs.iter().map(|output| output.source).collect();
        for stage in stages.iter_mut().rev() {
            let of_roles = stage.roles.iter().filter_map(|role| match *role {
                Role::Input { slot, .. } | Role::Result(slot) => Some(slot),
                Role::Inner => None,
            });
            let used = of_roles.chain(stage.writes.iter().map(|&(_, slot)| slot));
            stage.last_uses = used.filter(|&slot| needed.insert(OutputSource::Slot(slot))).collect();
        }
    }
}
