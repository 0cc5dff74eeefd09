//! Internal: the one way to watch a thread's operations. The gradient tape, the exporter, the profiler and the check
//! for NaN are each a [`Watcher`] at one [`Level`]. While nobody watches, a hook only reads a thread-local number.

mod origin;
mod run;

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tinsmith_graph::backend::Buffer;
use tinsmith_graph::timing::Timer;

pub use origin::{
    DATA, FixedLine, Origin, Phase, Scope, at, at_caller, gradient_origin, layer, line, loss_is_scaled, name_params,
    origin, resume, update, update_of, user_code,
};
pub(crate) use origin::{of_operation, read_weight};
pub use run::{Activity, Run, Span, span};
pub(crate) use run::{after_run, before_run, end_step};

use crate::record::{Call, Finally};
use crate::runtime::{self, NanCheck};
use crate::{Device, Result, Tensor};

/// A line of source code.
pub type Line = &'static Location<'static>;

/// What a watcher is shown. Watchers of [`Calls`](Self::Calls) nest, which gives higher derivatives. At the other
/// levels, the innermost takes the place of those outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Each [`Call`], but not the parts of a composite, nor what is [`paused`]. The gradient tape watches here.
    Calls,
    /// Each [`Call`], where a composite comes after its parts, and each read of a value. The exporter watches here.
    Parts,
    /// Each plan before it runs, and what the thread waits for. The profiler watches here.
    Runs,
    /// Each plan after it has run, with its inputs intact. The check for NaN watches here.
    Results,
}

/// Hears of one thread's work, through the methods of its [`Level`]. It must not run any operation itself.
pub trait Watcher {
    /// `Calls` and `Parts`: an operation has succeeded.
    fn call(&self, _call: Call<'_>, _inputs: &[&Tensor], _outputs: &[Tensor], _line: Line) {}

    /// `Parts`: a value is about to be read on the host. An error refuses the read.
    fn read(&self, _line: Line) -> Result<()> {
        Ok(())
    }

    /// `Runs`: a plan is about to run. If a timer is returned, it is told how long each kernel takes.
    fn before_run(&self, _run: &Run<'_>) -> Option<Arc<dyn Timer>> {
        None
    }

    /// `Runs`: an activity has just ended. Others may have been within it.
    fn span(&self, _activity: Activity, _start: Instant) {}

    /// `Runs`: an optimizer has stepped, or the device has been flushed.
    fn step(&self, _device: &Device) {}

    /// `Results`: a plan has run. An error fails the run, and parameters keep their old values.
    fn after_run(&self, _run: &Run<'_>, _outputs: &[Buffer]) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Thread {
    /// For each level, how many of its innermost watchers are listening.
    listening: [Cell<u16>; 4],
    /// The outermost comes first.
    watchers: RefCell<Vec<(Level, Rc<dyn Watcher>)>>,
    origins: RefCell<origin::State>,
}

thread_local!(static THREAD: Thread = Thread::new());

impl Thread {
    #[cold]
    fn new() -> Self {
        let thread = Self::default();
        if std::env::var_os("TINSMITH_DEBUG_NAN").is_some_and(|value| !value.is_empty() && value != "0") {
            thread.push(Level::Results, Rc::new(NanCheck));
        }
        thread
    }

    /// Returns how many were listening before.
    fn push(&self, level: Level, watcher: Rc<dyn Watcher>) -> u16 {
        self.watchers.borrow_mut().push((level, watcher));
        let listening = &self.listening[level as usize];
        listening.replace(if level == Level::Calls { listening.get() + 1 } else { 1 })
    }
}

/// A watcher that is shown this thread's work until this is dropped. It serves a host language's `with` block.
#[must_use]
pub struct Watching {
    level: Level,
    watcher: Rc<dyn Watcher>,
    listening_before: u16,
}

impl Watching {
    pub fn start(level: Level, watcher: Rc<dyn Watcher>) -> Self {
        let listening_before = THREAD.with(|thread| thread.push(level, watcher.clone()));
        Self { level, watcher, listening_before }
    }

    /// Runs what is still queued, so that a watcher of runs or results misses none.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        runtime::run_queues(Location::caller())
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        _ = THREAD.try_with(|thread| {
            let (listening, mut watchers) = (&thread.listening[self.level as usize], thread.watchers.borrow_mut());
            watchers.retain(|(_, watcher)| !Rc::ptr_eq(watcher, &self.watcher));
            // Blocks in coroutines may end out of order, so those that listened before may have gone.
            let left = watchers.iter().filter(|(level, _)| *level == self.level).count() as u16;
            listening.set(self.listening_before.max(listening.get().saturating_sub(1)).min(left));
        });
        if matches!(self.level, Level::Runs | Level::Results) {
            origin::end_step();
        }
    }
}

/// Shows `watcher` what `work` does on this thread.
pub fn watching<T>(level: Level, watcher: Rc<dyn Watcher>, work: impl FnOnce() -> T) -> T {
    let _watching = Watching::start(level, watcher);
    work()
}

/// As [`watching`], and then [finishes](Watching::finish).
#[track_caller]
pub fn watching_to_the_end<T>(level: Level, watcher: Rc<dyn Watcher>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let watching = Watching::start(level, watcher);
    let value = work()?;
    watching.finish().map(|()| value)
}

/// Hides what `work` does from the present watchers of [`Level::Calls`], so no gradient flows through it.
#[inline]
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    let before = THREAD.with(|thread| thread.listening[Level::Calls as usize].replace(0));
    let _resume = Finally(|| THREAD.with(|thread| thread.listening[Level::Calls as usize].set(before)));
    work()
}

/// Whether anyone is watching this thread at this level.
#[inline(always)]
pub fn is_watching(level: Level) -> bool {
    is_watching_any(&[level])
}

#[inline(always)]
fn is_watching_any(levels: &[Level]) -> bool {
    let count = |thread: &Thread| levels.iter().fold(0, |any, &level| any | thread.listening[level as usize].get());
    THREAD.try_with(count).is_ok_and(|any| any != 0)
}

/// Whether a tape or an exporter is watching, which must be shown every operation.
#[inline(always)]
pub(crate) fn watches_calls() -> bool {
    is_watching_any(&[Level::Calls, Level::Parts])
}

/// Whether this thread is being profiled or checked, so that its queued operations need origins.
#[inline(always)]
pub(crate) fn watches_runs() -> bool {
    is_watching_any(&[Level::Runs, Level::Results])
}

/// Whether a run must leave its inputs as they were, for the check for NaN.
#[inline(always)]
pub(crate) fn checks_results() -> bool {
    is_watching(Level::Results)
}

/// Tells each watcher that is listening at a level.
#[inline]
pub(crate) fn notify(level: Level, mut tell: impl FnMut(&dyn Watcher)) {
    THREAD.with(|thread| {
        let (watchers, listening) = (thread.watchers.borrow(), thread.listening[level as usize].get());
        let at_level = watchers.iter().rev().filter(|(other, _)| *other == level);
        at_level.take(listening.into()).for_each(|(_, watcher)| tell(&**watcher));
    });
}

/// The answer of the one watcher at a level other than `Calls`, if there is one.
fn ask<T>(level: Level, question: impl Fn(&dyn Watcher) -> T) -> Option<T> {
    let mut answer = None;
    notify(level, |watcher| answer = Some(question(watcher)));
    answer
}

/// Asks whether a value may be read on the host.
#[track_caller]
pub(crate) fn read() -> Result<()> {
    let here = Location::caller();
    ask(Level::Parts, |watcher| watcher.read(here)).unwrap_or(Ok(()))
}

/// Runs `work`, and fails at the first NaN or infinity that its operations make on this thread.
/// `TINSMITH_DEBUG_NAN=1` does the same for a whole program.
///
/// The error, of kind [`NotFinite`](crate::ErrorKind::NotFinite), names the operation, its layer, its source line,
/// and whether it was in the forward pass, the backward pass or the update. Parameters keep the values that they had
/// before the step. Steps take longer, and parameters twice their memory.
///
/// A value counts once it reaches a tensor that is kept or a parameter, so one that a `select` discards does not.
/// Nor does an overflow that loss scaling will skip. An infinity that was given as one, in a mask or in the data,
/// counts once it makes a NaN or reaches a weight.
///
/// ```
/// use tinsmith_tensor::{Tensor, debug_nan};
///
/// let x = Tensor::from_vec(vec![4.0, -1.0], [2])?;
/// let error = debug_nan(|| (x.sqrt()? + 1.0)?.sum(..)).unwrap_err();
/// assert!(error.message().starts_with("`sqrt` made a NaN"));
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
#[doc(alias = "check_numerics", alias = "detect_anomaly")]
#[track_caller]
pub fn debug_nan<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let check = start_debug_nan()?;
    let value = work()?;
    check.finish().map(|()| value)
}

/// [`debug_nan`], until the result is finished or dropped.
#[track_caller]
pub fn start_debug_nan() -> Result<Watching> {
    // Earlier work, such as a new model's weights, must not share a run that fails.
    runtime::run_queues(Location::caller())?;
    Ok(Watching::start(Level::Results, Rc::new(NanCheck)))
}
