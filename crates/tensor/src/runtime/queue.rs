//! One thread's operations on one device, recorded and not yet run.

use std::borrow::Cow;
use std::collections::hash_map;
use std::panic::Location;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tinsmith_graph::backend::{Buffer, Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{self, ValueId};
use tinsmith_graph::op::Op;

use super::fault::IndexChecks;
use super::program::{self, ArgumentId};
use super::room;
use super::sketch::Sketch;
use super::value::{State, Value};
use super::writer::Writer;
use crate::tensor::Data;
use crate::watch::{self, Activity, Origin, Run};
use crate::{DType, Device, Error, Result, Tensor};

/// A queue runs by itself once this many elements have been uploaded, since it keeps them alive until it does.
const MAX_UPLOADED: usize = 1 << 26;
/// However small, an upload holds a buffer and its bookkeeping, so it counts as this many.
const LEAST_UPLOAD: usize = MAX_UPLOADED / 1024;

pub(super) type Caller = &'static Location<'static>;

/// Only its own thread adds to it, but any thread that needs one of its results may run it.
#[derive(Default)]
pub(super) struct Queue(pub Mutex<Recording>);

#[derive(Default)]
pub(super) struct Recording {
    pub sketch: Sketch,
    pub args: Vec<u32>,
    /// Whether a capture takes what is recorded, and nothing runs.
    pub is_captured: bool,
    /// For that capture: which of `args` may differ from run to run.
    pub live_args: Vec<(usize, ArgumentId)>,
    /// For each node, as far as the last that was recorded under a profile or the check for NaN.
    pub origins: Vec<Option<Origin>>,
    /// For each of the graph's values.
    pub entries: Vec<Entry>,
    /// The graph's inputs, by the address of their `Value`.
    input_ids: FxHashMap<usize, ValueId>,
    /// Results that nothing needed, to use again.
    pub spares: Vec<Arc<Value>>,
    uploaded: usize,
    checks: Option<Arc<IndexChecks>>,
    /// Whether an index check has been recorded since the last read.
    pub checking: bool,
    /// The failure of a run that another thread started.
    unreported: Option<Error>,
}

pub(super) struct Entry {
    pub handle: Handle,
    /// Whether it depends on a checked index.
    pub doubtful: bool,
}

pub(super) enum Handle {
    Input(Arc<Value>),
    Result(Arc<Value>),
    /// A result whose thread has ended. It holds the queue, so the queue must not hold it.
    Orphan(Weak<Value>),
    /// A result within a formula or a program, which no tensor ever holds.
    Inner,
}

impl Queue {
    /// Locks the queue to record what reads `operands`, and finds the id of each that is stored.
    #[inline(always)]
    pub fn open<'a>(
        self: &'a Arc<Self>,
        device: &Device,
        operands: &[&Tensor],
        ids: &mut [ValueId],
    ) -> Result<Writer<'a>> {
        loop {
            let mut recording = self.0.lock();
            let mut is_settled = true;
            for (tensor, id) in operands.iter().zip(&mut *ids) {
                let Data::Stored(value) = &tensor.data else { continue };
                let Some(found) = value.id_in(self).or_else(|| recording.input_id(self, value, tensor.dtype)) else {
                    is_settled = false;
                    break;
                };
                *id = found;
            }
            if is_settled {
                return Ok(Writer { queue: self, recording });
            }
            // Unlocked, so that two threads that read each other's tensors cannot deadlock.
            drop(recording);
            self.settle(device, operands)?;
        }
    }

    #[cold]
    fn settle(self: &Arc<Self>, device: &Device, operands: &[&Tensor]) -> Result<()> {
        operands.iter().try_for_each(|tensor| match &tensor.data {
            Data::Stored(value) => value.settle(self, device),
            Data::Constant(_) | Data::Argument(..) | Data::Position => Ok(()),
        })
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
        let checks = recording.checks.clone().filter(|_| recording.checking);
        let parts: SmallVec<[_; 2]> = part.into_iter().chain(checks.as_deref().map(IndexChecks::download)).collect();
        if parts.is_empty() {
            return Ok(None);
        }
        let mut fetched = device.0.backend.download(&parts).map_err(|error| error.at(caller))?;
        if let Some(checks) = &checks {
            (recording.checks, recording.checking) = (None, false);
            recording.checks = Some(checks.close(fetched.pop())?);
        }
        Ok(fetched.pop())
    }
}

impl Recording {
    /// `None` if the value must be [settled](Value::settle) first.
    fn input_id(&mut self, queue: &Queue, value: &Arc<Value>, dtype: DType) -> Option<ValueId> {
        let place = match self.input_ids.entry(Arc::as_ptr(value) as usize) {
            hash_map::Entry::Occupied(known) => return Some(*known.get()),
            hash_map::Entry::Vacant(place) => place,
        };
        let doubtful = value.is_doubtful_to(queue)?;
        self.sketch.values.push(graph::Value { dtype, elements: value.elements, is_input: true, held: true });
        self.entries.push(Entry { handle: Handle::Input(value.clone()), doubtful });
        Some(*place.insert(self.entries.len() - 1))
    }

    /// Runs what is recorded and starts afresh. A failure attaches to the results as well as being returned.
    pub fn run(&mut self, queue: &Arc<Queue>, device: &Device, caller: Caller) -> Result<()> {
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
                Handle::Inner => false,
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
        self.live_args.clear();
        self.origins.clear();
        self.input_ids.clear();
        self.uploaded = 0;
    }

    fn execute(&mut self, queue: &Arc<Queue>, device: &Device, caller: Caller) -> Result<()> {
        if self.sketch.outputs().next().is_none() {
            return Ok(());
        }
        if self.is_captured {
            return program::add_stage(self);
        }
        device.check_process()?;
        let is_watched = watch::watches_runs();
        if watch::checks_results() {
            // The check may need to run it again, and the parameters to stay as they were.
            self.sketch.values.iter_mut().for_each(|value| value.held |= value.is_input);
        }
        if self.checks.is_none() {
            self.checks = Some(IndexChecks::new(queue, device)?);
        }
        let checks = self.checks.as_ref().expect("there is one now");
        let mut inputs = Vec::with_capacity(self.input_ids.len());
        for entry in &self.entries {
            if let Handle::Input(value) = &entry.handle {
                inputs.push(value.buffer()?);
            }
        }
        let run = || match is_watched {
            true => self.run_watched(device, &inputs, &checks.record, caller),
            false => device.0.plans.get(&self.sketch, &*device.0.backend)?.executable.run(
                &inputs,
                &self.args,
                &checks.record,
            ),
        };
        let outputs = room::run(device, &self.sketch, run)?;
        for (id, buffer) in self.sketch.outputs().zip(outputs) {
            let entry = &self.entries[id];
            let state = State::Ready { buffer, checks: entry.doubtful.then(|| checks.clone()), aliased: false };
            if let Some(value) = entry.value() {
                value.resolve(state);
            }
        }
        Ok(())
    }

    #[cold]
    fn run_watched(&self, device: &Device, inputs: &[Buffer], fault: &Buffer, caller: Caller) -> Result<Vec<Buffer>> {
        let (backend, args, origins) = (&*device.0.backend, &self.args, &self.origins);
        let plan = device.0.plans.get(&self.sketch, backend)?;
        let (graph, needs) = (plan.graph(&self.sketch), plan.executable.needs());
        let outline = &|| plan.outline(&self.sketch, backend).cloned();
        let value_of = &|id: ValueId| self.entries[id].value().map(Cow::into_owned);
        let run = Run { device, graph, outline, origins, needs, inputs, args, fault, value_of, caller };
        let timer = watch::before_run(&run);
        let span = watch::span(Activity::Launch);
        let outputs = match timer {
            Some(timer) => plan.executable.run_timed(inputs, args, fault, timer)?,
            None => plan.executable.run(inputs, args, fault)?,
        };
        drop(span);
        watch::after_run(&run, &outputs)?;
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
    pub fn value(&self) -> Option<Cow<'_, Arc<Value>>> {
        match &self.handle {
            Handle::Input(value) | Handle::Result(value) => Some(Cow::Borrowed(value)),
            Handle::Orphan(value) => value.upgrade().map(Cow::Owned),
            Handle::Inner => None,
        }
    }
}
