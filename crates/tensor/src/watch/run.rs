//! What the queue tells the watchers of its runs.

use std::sync::Arc;
use std::time::Instant;

use tinsmith_graph::backend::Buffer;
use tinsmith_graph::graph::{Graph, ValueId};
use tinsmith_graph::plan::Outline;
use tinsmith_graph::timing::Timer;

use super::{Level, Line, Origin, ask, is_watching, notify, origin, watches_runs};
use crate::runtime::Value;
use crate::{Device, Result};

/// One run of a plan.
pub struct Run<'a> {
    pub device: &'a Device,
    pub graph: &'a Graph,
    /// What the plan's kernels are made of, if the back end has a planner. The first call for a plan has to plan again.
    pub outline: &'a dyn Fn() -> Option<Arc<Outline>>,
    /// For each node, as far as they are known.
    pub origins: &'a [Option<Origin>],
    /// The bytes that it takes beside its inputs.
    pub needs: usize,
    pub(crate) inputs: &'a [Buffer],
    pub(crate) args: &'a [u32],
    pub(crate) fault: &'a Buffer,
    /// What tensors hold of each of the graph's values.
    pub(crate) value_of: &'a dyn Fn(ValueId) -> Option<Arc<Value>>,
    /// The line that made the queue run.
    pub(crate) caller: Line,
}

impl Run<'_> {
    /// The name of an input that is a parameter.
    pub fn name_of(&self, id: ValueId) -> Option<Arc<str>> {
        origin::weight_name(&(self.value_of)(id)?)
    }

    pub fn origin(&self, node: usize) -> Option<&Origin> {
        self.origins.get(node)?.as_ref()
    }
}

pub(crate) fn before_run(run: &Run<'_>) -> Option<Arc<dyn Timer>> {
    ask(Level::Runs, |watcher| watcher.before_run(run))?
}

pub(crate) fn after_run(run: &Run<'_>, outputs: &[Buffer]) -> Result<()> {
    ask(Level::Results, |watcher| watcher.after_run(run, outputs)).transpose()?;
    origin::forget_weights();
    Ok(())
}

#[inline]
pub(crate) fn end_step(device: &Device) {
    if watches_runs() {
        origin::end_step();
        notify(Level::Runs, |watcher| watcher.step(device));
    }
}

/// What a thread can be doing, other than running its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Getting a batch.
    Input,
    /// Making a plan and its shaders.
    Compile,
    /// Handing work or data to a device, or waiting for it to take more.
    Launch,
    /// Waiting for a device, and for values from it.
    Read,
}

/// An activity, which ends when this is dropped.
#[must_use]
pub struct Span(Option<(Activity, Instant)>);

#[inline]
pub fn span(activity: Activity) -> Span {
    Span(is_watching(Level::Runs).then(|| (activity, Instant::now())))
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn report(activity: Activity, start: Instant) {
            notify(Level::Runs, |watcher| watcher.span(activity, start));
        }
        self.0.inspect(|&(activity, start)| report(activity, start));
    }
}
