//! One thread's operations on one device, recorded and not yet run.

use std::panic::Location;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tinsmith_graph::backend::{Buffer, Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{self, ValueId};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Op;

use super::fault::Watch;
use super::finite::Suspect;
use super::room;
use super::sketch::Sketch;
use super::value::{State, Value};
use crate::tensor::Data;
use crate::watch::{self, Activity, Origin, Run};
use crate::{DType, Device, Error, Result, Tensor};

/// A queue runs by itself at this length, which a whole training step of a large transformer stays under.
const MAX_NODES: usize = 1 << 14;
/// It also runs once this many elements have been uploaded, since it keeps them alive until it does.
const MAX_UPLOADED: usize = 1 << 26;
/// However small, an upload holds a buffer and its bookkeeping, so it counts as this many.
const LEAST_UPLOAD: usize = MAX_UPLOADED / 1024;

type Caller = &'static Location<'static>;

/// Only its own thread adds to it, but any thread that needs one of its results may run it.
#[derive(Default)]
pub(super) struct Queue(Mutex<Recording>);

#[derive(Default)]
struct Recording {
    sketch: Sketch,
    args: Vec<u32>,
    /// For each node, as far as the last that was recorded under a profile or the check for NaN.
    origins: Vec<Option<Origin>>,
    /// For each of the graph's values.
    entries: Vec<Entry>,
    /// The graph's inputs, by the address of their `Value`.
    input_ids: FxHashMap<usize, ValueId>,
    /// Results that nothing needed, to use again.
    spares: Vec<Arc<Value>>,
    uploaded: usize,
    watch: Option<Arc<Watch>>,
    /// Whether an index check has been recorded since the watch began.
    checking: bool,
    /// The failure of a run that another thread started.
    unreported: Option<Error>,
}

struct Entry {
    handle: Handle,
    /// Whether it depends on a checked index.
    doubtful: bool,
}

enum Handle {
    Input(Arc<Value>),
    Result(Arc<Value>),
    /// A result whose thread has ended. It holds the queue, so the queue must not hold it.
    Orphan(Weak<Value>),
}

impl Queue {
    pub fn push(
        self: &Arc<Self>,
        device: &Device,
        op: Op,
        inputs: &[(&Tensor, &Layout)],
        results: &[(DType, &[usize])],
        caller: Caller,
    ) -> Result<SmallVec<[Arc<Value>; 1]>> {
        let recording = &mut *self.0.lock();
        let (mark, args, shape) = (recording.sketch.mark(), recording.args.len(), results[0].1);
        let checks = matches!(op, Op::Map(Func::Check));
        let mut doubtful = checks;
        recording.sketch.begin_node(shape);
        for (tensor, layout) in inputs {
            doubtful |= recording.operand(self, tensor, layout, shape).inspect_err(|_| {
                recording.sketch.abandon(mark);
                recording.args.truncate(args);
            })?;
        }
        recording.checking |= checks;
        // A commit keeps the old value after a fault, so it is sound either way.
        doubtful &= !matches!(op, Op::Map(Func::Commit));

        let first_result = recording.entries.len();
        let mut values = SmallVec::new();
        for &(dtype, shape) in results {
            let (id, elements) = (recording.entries.len(), shape.iter().product());
            let value = Value::pending(self, id, elements, recording.spares.pop());
            recording.sketch.values.push(graph::Value { dtype, elements, is_input: false, held: false });
            recording.entries.push(Entry { handle: Handle::Result(value.clone()), doubtful });
            values.push(value);
        }
        if watch::is_on() {
            recording.note_origin(caller);
        }
        recording.sketch.end_node(op, first_result);
        if recording.sketch.ops.len() >= MAX_NODES {
            recording.run(self, device, caller)?;
        }
        Ok(values)
    }

    pub fn flush(self: &Arc<Self>, device: &Device, caller: Caller) -> Result<()> {
        let mut recording = self.0.lock();
        let outcome = recording.run(self, device, caller);
        recording.unreported.take().map_or(outcome, Err)
    }

    #[track_caller]
    pub fn flush_for_another_thread(self: &Arc<Self>, device: &Device) {
        let mut recording = self.0.lock();
        if let Err(error) = recording.run(self, device, Location::caller()) {
            recording.unreported.get_or_insert(error);
        }
    }

    pub fn refuse(&self, error: &Error) {
        let mut recording = self.0.lock();
        recording.mark_held();
        recording.fail(error);
        recording.clear();
    }

    pub fn count_upload(self: &Arc<Self>, device: &Device, elements: usize, caller: Caller) -> Result<()> {
        let mut recording = self.0.lock();
        if recording.uploaded > MAX_UPLOADED {
            recording.run(self, device, caller)?;
        }
        recording.uploaded += elements.max(LEAST_UPLOAD);
        Ok(())
    }

    /// Its thread will record no more. It lives on only as long as a tensor is waiting for it.
    pub fn abandon(&self) {
        let mut recording = self.0.lock();
        recording.spares.clear();
        for entry in &mut recording.entries {
            if let Handle::Result(value) = &entry.handle {
                entry.handle = Handle::Orphan(Arc::downgrade(value));
            }
        }
    }

    pub fn may_fault(&self) -> bool {
        self.0.lock().checking
    }

    /// Fetches `part`, and in the same trip the verdict on the indices checked so far. The queue must be empty.
    pub fn download(&self, device: &Device, part: Option<Download<'_>>, caller: Caller) -> Result<Option<HostData>> {
        let mut recording = self.0.lock();
        let watch = recording.watch.clone().filter(|_| recording.checking);
        let parts: SmallVec<[_; 2]> = part.into_iter().chain(watch.as_deref().map(Watch::download)).collect();
        if parts.is_empty() {
            return Ok(None);
        }
        let mut fetched = device.0.backend.download(&parts).map_err(|error| error.at(caller))?;
        if let Some(watch) = &watch {
            (recording.watch, recording.checking) = (None, false);
            recording.watch = Some(watch.close(fetched.pop())?);
        }
        Ok(fetched.pop())
    }
}

impl Recording {
    #[cold]
    fn note_origin(&mut self, caller: Caller) {
        self.origins.resize(self.sketch.ops.len(), None);
        self.origins.push(Some(watch::of_operation(caller)));
    }

    /// Adds an operand to the node that is being recorded, and says whether it is doubtful.
    #[inline]
    fn operand(&mut self, queue: &Queue, tensor: &Tensor, layout: &Layout, node_shape: &[usize]) -> Result<bool> {
        // Successive slices of a data set differ only in their offsets, which therefore stay out of the plan's key.
        // The remainder stays in, to tell the back end whether vector loads are aligned.
        let (id, shifted) = match &tensor.data {
            &Data::Constant(word) => {
                self.args.push(word);
                self.sketch.arg(tensor.dtype, &layout.shape);
                return Ok(false);
            }
            Data::Position => (None, layout.offset != 0),
            Data::Stored(value) => {
                let id = value.id_in(queue).map_or_else(|| self.input_id(value, tensor.dtype), Ok)?;
                let axes = layout.shape.iter().zip(&layout.strides);
                let distinct = axes.filter(|&(_, &stride)| stride != 0).map(|(size, _)| size);
                let is_slice = || layout.offset != 0 || distinct.product::<usize>() < value.elements;
                (Some(id), self.sketch.values[id].is_input && is_slice())
            }
        };
        if shifted {
            self.args.push((layout.offset - layout.offset % 4) as u32);
        }
        self.sketch.view(id, layout, shifted, node_shape);
        Ok(id.is_some_and(|id| self.entries[id].doubtful))
    }

    fn input_id(&mut self, value: &Arc<Value>, dtype: DType) -> Result<ValueId> {
        let doubtful = match &*value.state.lock() {
            State::Pending(_) => unreachable!("another queue's results are settled first"),
            State::Ready { watch, .. } => watch.is_some(),
            State::Failed(error) => return Err(error.clone()),
        };
        Ok(*self.input_ids.entry(Arc::as_ptr(value) as usize).or_insert_with(|| {
            self.sketch.values.push(graph::Value { dtype, elements: value.elements, is_input: true, held: true });
            self.entries.push(Entry { handle: Handle::Input(value.clone()), doubtful });
            self.entries.len() - 1
        }))
    }

    /// Runs what is recorded and starts afresh. A failure attaches to the results as well as being returned.
    fn run(&mut self, queue: &Arc<Queue>, device: &Device, caller: Caller) -> Result<()> {
        self.mark_held();
        let outcome = self.execute(queue, device, caller).map_err(|error| error.at(caller));
        if let Err(error) = &outcome {
            self.fail(error);
        }
        self.clear();
        outcome
    }

    fn mark_held(&mut self) {
        for (value, entry) in self.sketch.values.iter_mut().zip(&self.entries) {
            value.held = match &entry.handle {
                Handle::Result(result) => Arc::strong_count(result) > 1,
                Handle::Orphan(result) => result.strong_count() > 0,
                Handle::Input(input) => Arc::strong_count(input) > 1 || input.shares_its_buffer(),
            };
        }
    }

    fn clear(&mut self) {
        for (entry, value) in self.entries.drain(..).zip(&self.sketch.values) {
            if let (Handle::Result(dead), false) = (entry.handle, value.held) {
                self.spares.push(dead);
            }
        }
        self.sketch.clear();
        self.args.clear();
        self.origins.clear();
        self.input_ids.clear();
        self.uploaded = 0;
    }

    fn execute(&mut self, queue: &Arc<Queue>, device: &Device, caller: Caller) -> Result<()> {
        if self.sketch.outputs().next().is_none() {
            return Ok(());
        }
        let is_watched = watch::is_on();
        if is_watched && watch::checks() {
            // The check may need to run it again, and the parameters to stay as they were.
            self.sketch.values.iter_mut().for_each(|value| value.held |= value.is_input);
        }
        if self.watch.is_none() {
            self.watch = Some(Watch::new(queue, device)?);
        }
        let watch = self.watch.as_ref().expect("there is one now");
        let inputs = self.entries.iter().filter_map(|entry| match &entry.handle {
            Handle::Input(value) => Some(value.buffer()),
            Handle::Result(_) | Handle::Orphan(_) => None,
        });
        let inputs: Vec<Buffer> = inputs.collect::<Result<_>>()?;
        let run = || match is_watched {
            true => self.run_watched(device, &inputs, &watch.record, caller),
            false => {
                device.0.plans.get(&self.sketch, &*device.0.backend)?.executable.run(&inputs, &self.args, &watch.record)
            }
        };
        let outputs = room::run(device, &self.sketch, run)?;
        for (id, buffer) in self.sketch.outputs().zip(outputs) {
            let entry = &self.entries[id];
            if let Some(value) = entry.value() {
                value.resolve(State::Ready { buffer, watch: entry.doubtful.then(|| watch.clone()), aliased: false });
            }
        }
        Ok(())
    }

    #[cold]
    fn run_watched(&self, device: &Device, inputs: &[Buffer], fault: &Buffer, caller: Caller) -> Result<Vec<Buffer>> {
        let (backend, plans, args, origins) = (&*device.0.backend, &device.0.plans, &self.args, &self.origins);
        let plan = plans.get(&self.sketch, backend)?;
        let (graph, needs) = (plan.graph(&self.sketch), plan.executable.needs());
        let name_of = &|id: ValueId| watch::weight_name(&self.entries[id].value()?);
        let timer = watch::observer().and_then(|observer| {
            observer.run(&Run { device, graph, outline: plan.outline(&self.sketch, backend)?, origins, needs, name_of })
        });
        let span = watch::span(Activity::Launch);
        let outputs = match timer {
            Some(timer) => plan.executable.run_timed(inputs, args, fault, timer)?,
            None => plan.executable.run(inputs, args, fault)?,
        };
        drop(span);
        if watch::checks() {
            let is_excused =
                &|id: ValueId| self.entries[id].value().is_some_and(|it| it.is_excused.load(Ordering::Relaxed));
            let checks = &plans.checks;
            let suspect = Suspect { backend, checks, graph, inputs, args, fault, origins, is_excused, name_of, caller };
            for id in suspect.examine(&outputs)? {
                self.entries[id].value().inspect(|value| value.is_excused.store(true, Ordering::Relaxed));
            }
        }
        watch::ran();
        Ok(outputs)
    }

    /// Spoils the results, except that parameters keep the values they had, so the model is still usable.
    fn fail(&self, error: &Error) {
        let mut fallbacks: Vec<ValueId> = (0..self.entries.len()).collect();
        let graph = self.sketch.to_graph();
        for node in &graph.nodes {
            if let (Op::Map(Func::Commit), [_, old]) = (&node.op, graph.operands_of(node))
                && let Some(old) = old.value()
            {
                fallbacks[node.results.start] = fallbacks[old];
            }
        }
        for id in self.sketch.outputs() {
            let mut state = State::Failed(error.clone());
            if let Handle::Input(old) = &self.entries[fallbacks[id]].handle {
                let mut old = old.state.lock();
                if let State::Ready { aliased, .. } = &mut *old {
                    *aliased = true;
                }
                state = old.clone();
            }
            if let Some(value) = self.entries[id].value() {
                value.resolve(state);
            }
        }
    }
}

impl Entry {
    fn value(&self) -> Option<Arc<Value>> {
        match &self.handle {
            Handle::Input(value) | Handle::Result(value) => Some(value.clone()),
            Handle::Orphan(value) => value.upgrade(),
        }
    }
}
