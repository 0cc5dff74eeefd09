//! Internal: lets another crate watch the operations that a closure runs. Nothing here knows of derivatives.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::Location;
use std::rc::Rc;

pub use tinsmith_graph::func::Func;
pub use tinsmith_graph::op::Reducer;
pub use tinsmith_graph::window::{Conv, Direction, Pool};

pub use crate::snapshot::Snapshot;
use crate::trace::{self, Event};
use crate::{Random, Result, Tensor, watch};

/// A function of tensors that gives the same results whenever it is called.
pub type Pure = Rc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

/// An operation as a recorder sees it. Every public operation is one of these, or is made of them.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    /// The operands broadcast to the result's shape.
    Map(Func),
    /// The same values, broadcast or not, under a new id.
    Identity,
    /// The same values under a new id, with no gradient.
    Detach,
    Transfer,
    /// See [`crate::ranks::mean`].
    MeanOverRanks,
    Reshape,
    Permute(&'a [usize]),
    Slice {
        axis: usize,
        start: usize,
        step: usize,
    },
    Flip(usize),
    Concat(usize),
    Split(usize),
    /// See [`Tensor::slice_update`].
    Update {
        axis: usize,
        start: usize,
    },
    /// Along neighbouring axes, which the result keeps with size 1.
    Reduce(Reducer, &'a Range<usize>),
    CumSum(usize),
    /// Both operands have the same batch shape.
    Matmul,
    /// See [`Tensor::take_rows`].
    TakeRows,
    /// See [`Tensor::sum_into_rows`].
    SumIntoRows,
    /// See [`Tensor::convolve`].
    Conv(Direction, &'a Conv),
    /// To the maxima and their places.
    MaxPool(&'a Pool),
    /// See [`Tensor::unpool`].
    Unpool,
    /// See [`Tensor::normalized`].
    Norm {
        axes: &'a [usize],
        epsilon: f32,
        centered: bool,
    },
    /// `(query, key, value)` to the result and its statistics. Only the tiled form is one call.
    Attention(&'a crate::AttentionOptions),
    Relu,
    Softmax(usize),
    LogSoftmax(usize),
    /// Along one axis, which the result keeps with size 1.
    LogSumExp(usize),
    /// `(logits, labels)`.
    SparseCrossEntropy,
    /// `random` is the stream as it was before the draw.
    Dropout {
        rate: f32,
        noise_shape: &'a [usize],
        random: &'a Random,
    },
    /// A function that is cheaper to run again than its intermediate values are to keep.
    Recomputed(&'a Pure),
    /// An operation that only its recorder understands.
    Custom(&'a dyn Any),
}

impl Call<'_> {
    /// What errors call it, if it has a name that a user would know.
    pub(crate) fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Map(func) => func.name(),
            Self::Reduce(reducer, _) => reducer.name(),
            Self::Matmul => "matmul",
            Self::Conv(..) => "conv",
            Self::Norm { .. } => "norm",
            Self::Attention(_) => "attention",
            Self::Softmax(_) => "softmax",
            Self::LogSoftmax(_) => "log_softmax",
            Self::LogSumExp(_) => "logsumexp",
            Self::SparseCrossEntropy => "cross-entropy",
            Self::Custom(_) => "custom_gradient",
            _ => return None,
        })
    }
}

/// Sees operations after they succeed. It must not run any itself.
pub trait Recorder {
    fn record(&self, call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]);
}

thread_local! {
    static RECORDERS: RefCell<Vec<Rc<dyn Recorder>>> = const { RefCell::new(Vec::new()) };
    /// How many of the innermost recorders are not paused.
    static ACTIVE: Cell<usize> = const { Cell::new(0) };
}

/// Whether any recorder sees what this thread does.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    ACTIVE.get() > 0
}

/// Runs its function when dropped, so that a panic in the user's closure leaves the thread as it was.
pub(crate) struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Shows `recorder` what `work` does on this thread. Recorders outside it see that too.
pub fn recording<T>(recorder: Rc<dyn Recorder>, work: impl FnOnce() -> T) -> T {
    RECORDERS.with_borrow_mut(|recorders| recorders.push(recorder));
    let outer = ACTIVE.replace(ACTIVE.get() + 1);
    let _pop = Finally(|| {
        ACTIVE.set(outer);
        drop(RECORDERS.with_borrow_mut(Vec::pop));
    });
    work()
}

/// Hides what `work` does from the present recorders.
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    let active = ACTIVE.replace(0);
    let _resume = Finally(|| ACTIVE.set(active));
    work()
}

/// Shows the recorders an operation whose outputs have new ids.
#[inline(always)]
#[track_caller]
pub fn note(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]) {
    if is_on() || trace::is_on() {
        show(call, inputs, outputs);
    }
}

#[track_caller]
fn show(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]) {
    trace::show(|| Event::Call(call), inputs, outputs);
    RECORDERS.with_borrow(|recorders| {
        recorders[recorders.len() - ACTIVE.get()..].iter().for_each(|recorder| recorder.record(call, inputs, outputs));
    });
}

#[inline(always)]
#[track_caller]
pub(crate) fn noted(call: Call<'_>, inputs: &[&Tensor], output: Tensor) -> Tensor {
    note(call, inputs, std::slice::from_ref(&output));
    output
}

/// Runs `work`, which recorders see as the one operation `call`.
#[track_caller]
pub fn composite(call: Call<'_>, inputs: &[&Tensor], work: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let here = Location::caller();
    watch::composite(here);
    let mut output = paused(work).map_err(|error| error.at(here))?;
    renew(&mut output);
    Ok(noted(call, inputs, output))
}

/// As [`composite`], for several outputs. Errors keep their lines, since `work` may be the user's.
#[track_caller]
pub fn composite_many(
    call: Call<'_>,
    inputs: &[&Tensor],
    work: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    watch::composite(Location::caller());
    let mut outputs = paused(work)?;
    outputs.iter_mut().for_each(renew);
    note(call, inputs, &outputs);
    Ok(outputs)
}

/// Gives a composite's result an id that recorders have not seen.
#[inline]
fn renew(output: &mut Tensor) {
    if trace::is_on() {
        *output = trace::same(output, output.view(output.layout.clone()));
    } else {
        output.make_new();
    }
}

/// Runs `function`, and has a backward pass run it again rather than keep what it computed on the way.
/// Gradients reach `inputs` only, not what the function captures.
#[track_caller]
pub fn recomputed(inputs: &[&Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor> + 'static) -> Result<Tensor> {
    let owned: Vec<Tensor> = inputs.iter().copied().cloned().collect();
    let pure: Pure = Rc::new(move |inputs| Ok(vec![function(inputs)?]));
    composite(Call::Recomputed(&pure), inputs, || Ok(pure(&owned)?.swap_remove(0)))
}
