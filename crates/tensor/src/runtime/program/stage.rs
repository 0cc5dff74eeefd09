//! What the queue held at one flush, and putting that back into it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Graph, Source};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Op;

use super::{Definition, Slot, State};
use crate::random::mix;
use crate::runtime::Value;
use crate::runtime::queue::{Entry, Handle, Queue};
use crate::runtime::sketch::Sketch;
use crate::tensor::Data;
use crate::watch::{self, Origin};
use crate::{Device, Result, Tensor};

#[derive(Default)]
pub(super) struct Stage {
    pub body: Body,
    /// The same nodes as the body's sketch.
    pub graph: Graph,
    /// For each of the graph's values.
    pub roles: Vec<Role>,
    /// Which of the state take which slots' values, as the stage starts.
    pub writes: Vec<(usize, Slot)>,
    /// The slots that no later stage needs.
    pub last_uses: Vec<Slot>,
    /// Which values depend on a checked index, if no input does.
    pub doubtful: Vec<bool>,
    pub origins: Vec<Option<Origin>>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Body {
    pub sketch: Sketch,
    pub args: Vec<Argument>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// `is_dropped` says that the closure had let go of it, so that the stage may overwrite it.
    Input {
        slot: Slot,
        is_dropped: bool,
    },
    Result(Slot),
    /// A result that only this stage reads.
    Inner,
}

/// Where a run finds one of the numbers that kernels take.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Argument {
    Fixed(u32),
    /// Half of the key that a stream gives when its state has gone this far in the run.
    Key {
        stream: usize,
        distance: u64,
        half: u32,
    },
    Setting(usize),
    /// An offset into an input, from where that starts in its buffer.
    Offset {
        input: Slot,
        from_start: u32,
    },
}

/// What a plan knows of an input that is a part of a larger buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Slice {
    buffer_elements: usize,
    /// Its offset, less the multiple of 4 that is an argument.
    misalignment: usize,
}

impl Slice {
    pub fn of(input: &Tensor) -> Option<Self> {
        let Data::Stored(value) = &input.data else { return None };
        (!input.is_whole()).then_some(Self { buffer_elements: value.elements, misalignment: input.layout.offset % 4 })
    }
}

impl Stage {
    /// The nodes as the closure would have recorded them, had these inputs been slices.
    pub fn for_slices(&self, slices: &[Option<Slice>]) -> Body {
        let slice_of = |id: usize| match self.roles[id] {
            Role::Input { slot, .. } => Some(slot).zip(*slices.get(slot)?),
            Role::Result(_) | Role::Inner => None,
        };
        let (Body { mut sketch, mut args }, given) = (Body::default(), &self.body.args);
        sketch.values.clone_from(&self.graph.values);
        for (id, value) in sketch.values.iter_mut().enumerate() {
            value.elements = slice_of(id).map_or(value.elements, |(_, slice)| slice.buffer_elements);
        }
        for node in &self.graph.nodes {
            sketch.begin_node(&node.shape);
            for operand in self.graph.operands_of(node) {
                let shift = operand.shift.map(|arg| given[arg]);
                match (operand.source, operand.value().and_then(slice_of)) {
                    (Source::Arg(arg), _) => {
                        args.push(given[arg]);
                        sketch.arg(operand.dtype, &operand.layout.shape);
                    }
                    (_, None) => {
                        args.extend(shift);
                        sketch.view(operand.value(), &operand.layout, shift.is_some(), &node.shape);
                    }
                    (_, Some((input, slice))) => {
                        let shift = if let Some(Argument::Fixed(shift)) = shift { shift as usize } else { 0 };
                        let offset = operand.layout.offset + shift + slice.misalignment;
                        args.push(Argument::Offset { input, from_start: (offset - offset % 4) as u32 });
                        sketch.view(operand.value(), &Layout { offset, ..operand.layout.clone() }, true, &node.shape);
                    }
                }
            }
            sketch.end_node_with(node.op.clone(), node.results.clone());
        }
        Body { sketch, args }
    }

    /// Marks what follows from the entries that are in doubt. A commit keeps the old value after a bad index.
    fn spread_doubt(&self, entries: &mut [Entry]) {
        for node in self.graph.nodes.iter().filter(|node| node.op != Op::Map(Func::Commit)) {
            if self.graph.operands_of(node).iter().filter_map(|it| it.value()).any(|id| entries[id].doubtful) {
                entries[node.results.clone()].iter_mut().for_each(|entry| entry.doubtful = true);
            }
        }
    }
}

impl PartialEq for Stage {
    fn eq(&self, other: &Self) -> bool {
        (&self.body, &self.roles, &self.writes) == (&other.body, &other.roles, &other.writes)
    }
}

impl Eq for Stage {}

impl Hash for Stage {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.body, &self.roles, &self.writes).hash(state);
    }
}

/// A program that is running.
pub(super) struct Run<'a> {
    pub definition: &'a Definition,
    pub device: &'a Device,
    pub queue: &'a Arc<Queue>,
    pub inputs: &'a [Tensor],
    /// Each stream's state as the run began.
    pub streams: Vec<u64>,
    pub slots: Vec<Option<Arc<Value>>>,
}

impl Run<'_> {
    /// Fills the empty queue with a stage, and gives the parameters their pending values.
    pub fn load(&mut self, stage: &Stage, body: &Body) -> Result<()> {
        let (queue, slots) = (self.queue, &mut self.slots);
        // Before the queue is locked, since this may run another thread's.
        for role in &stage.roles {
            if let Role::Input { slot, .. } = *role
                && let Some(value) = slots[slot].as_ref().filter(|value| value.is_doubtful_to(queue).is_none())
            {
                value.settle(queue, self.device)?;
            }
        }
        let mut recording = queue.0.lock();
        let mut has_doubtful_input = false;
        for (id, (role, &doubtful)) in stage.roles.iter().zip(&stage.doubtful).enumerate() {
            let entry = match *role {
                Role::Input { slot, is_dropped } => {
                    let value = if is_dropped { slots[slot].take() } else { slots[slot].clone() };
                    let value = value.expect("a slot is filled before it is read");
                    let doubtful = value.is_doubtful_to(queue) == Some(true);
                    has_doubtful_input |= doubtful;
                    Entry { handle: Handle::Input(value), doubtful }
                }
                Role::Result(slot) => {
                    let value = Value::pending(queue, id, stage.graph.values[id].elements, None);
                    Entry { handle: Handle::Result(slots[slot].insert(value).clone()), doubtful }
                }
                Role::Inner => Entry { handle: Handle::Inner, doubtful },
            };
            recording.entries.push(entry);
        }
        if has_doubtful_input {
            stage.spread_doubt(&mut recording.entries);
        }
        recording.sketch.copy(&body.sketch);
        recording.args.extend(body.args.iter().map(|&argument| self.word(argument)));
        recording.checking |= stage.doubtful.contains(&true);
        if watch::watches_runs() {
            recording.origins.clone_from(&stage.origins);
        }
        drop(recording);

        for &(state, slot) in &stage.writes {
            let State { param, shape, dtype, .. } = &self.definition.state[state];
            let data = Data::Stored(self.slots[slot].clone().expect("a slot is filled before it is read"));
            param.revert_to(Tensor::new(data, Layout::packed(shape), *dtype, self.device.clone()));
        }
        Ok(())
    }

    fn word(&self, argument: Argument) -> u32 {
        match argument {
            Argument::Fixed(word) => word,
            Argument::Key { stream, distance, half } => {
                (mix(self.streams[stream].wrapping_add(distance)) >> (32 * half)) as u32
            }
            Argument::Setting(setting) => self.definition.settings[setting].bits(),
            Argument::Offset { input, from_start } => (self.inputs[input].layout.offset / 4 * 4) as u32 + from_start,
        }
    }
}
