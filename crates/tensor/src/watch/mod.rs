//! Internal: what the profiler and the check for NaN learn of a thread's work. With both off, each hook is one load.

mod origin;
mod whose;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use tinsmith_graph::graph::{Graph, ValueId};
use tinsmith_graph::plan::Outline;
use tinsmith_graph::timing::Timer;

pub use origin::{
    DATA, Origin, Phase, Scope, gradient_origin, layer, loss_is_scaled, name_params, resume, update, update_of,
};
pub(crate) use origin::{composite, of_operation, ran, read_weight, weight_name};

use crate::record::Finally;
use crate::{Device, Result, runtime};

/// The scopes that are open on any thread, and one more if the environment turns the check on.
static WATCHERS: AtomicUsize = AtomicUsize::new(0);

static ALWAYS_CHECKS: LazyLock<bool> = LazyLock::new(|| {
    let is_on = std::env::var_os("TINSMITH_DEBUG_NAN").is_some_and(|value| !value.is_empty() && value != "0");
    WATCHERS.fetch_add(is_on.into(), Ordering::Relaxed);
    is_on
});

thread_local! {
    static CHECKS: Cell<bool> = const { Cell::new(false) };
    static OBSERVER: RefCell<Option<Rc<dyn Observer>>> = const { RefCell::new(None) };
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

/// A plan that is about to run.
pub struct Run<'a> {
    pub device: &'a Device,
    pub graph: &'a Graph,
    pub outline: &'a Arc<Outline>,
    /// For each node, as far as they are known.
    pub origins: &'a [Option<Origin>],
    /// The bytes that it takes beside its inputs.
    pub needs: usize,
    /// The name of an input that is a parameter.
    pub name_of: &'a dyn Fn(ValueId) -> Option<Arc<str>>,
}

/// Hears of one thread's work. It must not run any itself.
pub trait Observer {
    /// `None` if the run is not to be timed.
    fn run(&self, run: &Run<'_>) -> Option<Arc<dyn Timer>>;

    /// An activity that has just ended. Others may have been within it.
    fn span(&self, activity: Activity, start: Instant);

    /// An optimizer has stepped, or the device has been flushed.
    fn step(&self, device: &Device);
}

pub(crate) fn read_environment() {
    LazyLock::force(&ALWAYS_CHECKS);
}

/// Whether this thread is being profiled or checked.
#[inline]
pub(crate) fn is_on() -> bool {
    WATCHERS.load(Ordering::Relaxed) != 0 && is_on_here()
}

#[inline(never)]
fn is_on_here() -> bool {
    checks() || OBSERVER.with_borrow(Option::is_some)
}

pub(crate) fn checks() -> bool {
    CHECKS.get() || *ALWAYS_CHECKS
}

pub(crate) fn observer() -> Option<Rc<dyn Observer>> {
    OBSERVER.with_borrow(Clone::clone)
}

/// Runs `work` and then what it has left queued, with the hooks on.
#[track_caller]
fn watching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    WATCHERS.fetch_add(1, Ordering::Relaxed);
    let _end = Finally(|| {
        WATCHERS.fetch_sub(1, Ordering::Relaxed);
        origin::end_step();
    });
    let value = work()?;
    runtime::run_queues().map(|()| value)
}

/// Tells `observer`, in place of any other, what `work` does on this thread.
#[track_caller]
pub fn observing<T>(observer: Rc<dyn Observer>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut outer = OBSERVER.replace(Some(observer));
    let _restore = Finally(|| OBSERVER.set(outer.take()));
    watching(work)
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
    let outer = CHECKS.replace(true);
    let _restore = Finally(|| CHECKS.set(outer));
    watching(work)
}

/// An activity, which ends when this is dropped.
#[must_use]
pub struct Span(Option<(Activity, Instant)>);

#[inline]
pub fn span(activity: Activity) -> Span {
    Span(is_on().then(|| (activity, Instant::now())))
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn report(activity: Activity, start: Instant) {
            observer().inspect(|observer| observer.span(activity, start));
        }
        self.0.inspect(|&(activity, start)| report(activity, start));
    }
}

#[inline]
pub(crate) fn end_step(device: &Device) {
    if is_on() {
        origin::end_step();
        observer().inspect(|observer| observer.step(device));
    }
}
