//! Internal: the list of operations that [watchers](crate::watch) know, and how an operation reports itself to them.
//!
//! An operation that is made of others reports itself in one of two ways. A [`composite`] hides its parts from the
//! gradient tape, and has a gradient rule of its own. A [`summary`] is differentiated through its parts, and only an
//! exporter sees it. An exporter sees the parts of both, and keeps the largest operation that its format has.

use std::any::Any;
use std::ops::Range;
use std::panic::Location;
use std::rc::Rc;

pub use tinsmith_graph::func::Func;
pub use tinsmith_graph::op::Reducer;
pub use tinsmith_graph::recurrence::Cell as GatedCell;
pub use tinsmith_graph::window::{Conv, Direction, Pool, Window};

pub use crate::ops::RecurrentPass;
pub use crate::random::HostDraws;
pub use crate::scopes::Snapshot;
use crate::tensor::Data;
pub use crate::watch::paused;
use crate::watch::{self, Level};
use crate::{Padding, Random, Result, Tensor};

/// A function of tensors that gives the same results whenever it is called.
pub type Pure = Rc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

/// An operation as a watcher sees it. Every public operation is one of these, or is made of them.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    /// The operands broadcast to the result's shape.
    Map(Func),
    /// The same values, broadcast or not, under a new id.
    Identity,
    /// The same values under a new id, with no gradient.
    Detach,
    Transfer,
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
    /// Both operands have the same batch shape, except in a summary, where their batches broadcast.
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
    /// Linear resizing along one axis.
    Interpolate(usize),
    /// See [`Tensor::normalized`].
    Norm {
        axes: &'a [usize],
        epsilon: f32,
        centered: bool,
    },
    /// `(query, key, value)` to the result and its statistics. Only the tiled form is one call.
    Attention(&'a crate::AttentionOptions),
    /// To the outputs, the last state and what the backward pass needs.
    Recurrence(&'a RecurrentPass),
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
    /// Such a function of one tensor, which takes only a few operations on each element.
    Activation(&'a Pure),
    /// An operation of another crate, such as a custom gradient or a recurrent layer, which a watcher may downcast.
    Custom(&'a dyn Any),

    // The rest are only ever summaries, and so need no gradient rule.
    Gelu {
        tanh: bool,
    },
    Mean {
        axes: &'a [usize],
        keep: bool,
    },
    /// `(table, indices)`, along an axis.
    Gather(usize),
    /// Along the last axis.
    ArgSort {
        descending: bool,
    },
    /// A slice as in Python: a negative bound counts from the end, and one beyond the axis stops there.
    ClampedSlice {
        axis: usize,
        bounds: &'a [Option<isize>; 2],
        step: isize,
    },
    /// Of an image with two spatial axes.
    BilinearResize,
    /// The image, and for a convolution the kernel.
    Windowed(WindowOp, &'a Window, &'a Padding),
    /// `(query, key, value)` and perhaps a mask, in either of its forms. If it is causal, it has an offset.
    DotProductAttention {
        offset: Option<usize>,
        scale: f32,
        has_dropout: bool,
    },
    /// `(x, scale, shift, mean, variance)`.
    BatchNorm {
        axis: usize,
        epsilon: f32,
    },
    /// Random numbers.
    Draw,
}

/// What is computed from each place of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowOp {
    Conv { groups: usize },
    ConvTranspose { groups: usize },
    MaxPool,
    AveragePool,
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
            Self::Recurrence(pass) => pass.cell.name(),
            Self::Softmax(_) => "softmax",
            Self::LogSoftmax(_) => "log_softmax",
            Self::LogSumExp(_) => "logsumexp",
            Self::SparseCrossEntropy => "cross-entropy",
            Self::Custom(_) => "custom_gradient",
            _ => return None,
        })
    }
}

/// Runs its function when dropped, so that a panic in the user's closure leaves the thread as it was.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Reports an operation whose outputs have new ids.
#[inline(always)]
#[track_caller]
pub fn note(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]) {
    #[inline(never)]
    fn report(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor], line: watch::Line) {
        if watch::is_watching(Level::Parts) {
            watch::notify(Level::Parts, |watcher| watcher.call(call, inputs, outputs, line));
        }
        watch::notify(Level::Calls, |watcher| watcher.call(call, inputs, outputs, line));
    }
    if watch::watches_calls() {
        report(call, inputs, outputs, Location::caller());
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn noted(call: Call<'_>, inputs: &[&Tensor], output: Tensor) -> Tensor {
    note(call, inputs, std::slice::from_ref(&output));
    output
}

/// Runs `work`, which the gradient tape sees as the one operation `call`.
#[track_caller]
pub fn composite(call: Call<'_>, inputs: &[&Tensor], work: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let here = Location::caller();
    let _line = watch::at(here);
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
    let _line = watch::at_caller();
    let mut outputs = paused(work)?;
    outputs.iter_mut().for_each(renew);
    note(call, inputs, &outputs);
    Ok(outputs)
}

/// Gives a composite's result an id that watchers have not seen.
#[inline]
fn renew(output: &mut Tensor) {
    if watch::is_watching(Level::Parts) {
        *output = same(output, output.view(output.layout.clone()));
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

/// As [`recomputed`], for a function of each element that is cheap enough to run again more than once.
#[track_caller]
pub(crate) fn activation(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor> + 'static) -> Result<Tensor> {
    let pure: Pure = Rc::new(move |inputs| Ok(vec![function(&inputs[0])?]));
    composite(Call::Activation(&pure), &[x], || Ok(pure(std::slice::from_ref(x))?.swap_remove(0)))
}

/// Tells an exporter that `outputs`, whose parts have been reported, are the results of `call`.
#[inline]
#[track_caller]
pub fn summary(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]) {
    if watch::is_watching(Level::Parts) {
        let line = Location::caller();
        watch::notify(Level::Parts, |watcher| watcher.call(call, inputs, outputs, line));
    }
}

/// As [`summary`], for one output, which it passes on.
#[inline]
#[track_caller]
pub fn summarized(call: Call<'_>, inputs: &[&Tensor], output: Tensor) -> Tensor {
    summary(call, inputs, std::slice::from_ref(&output));
    output
}

/// Tells an exporter that `new` holds what `old` does, and passes it on.
#[inline]
#[track_caller]
pub(crate) fn same(old: &Tensor, new: Tensor) -> Tensor {
    summarized(Call::Identity, &[old], new)
}

/// Where a tensor's elements come from.
pub enum Source<'a> {
    Memory,
    /// One number everywhere, by its bits.
    Filled(u32),
    /// The sum of each index times its stride.
    Positions(&'a [isize]),
}

/// Where the elements of a tensor that no operation made come from.
pub fn source(tensor: &Tensor) -> Source<'_> {
    match tensor.data {
        Data::Constant(word) | Data::Argument(word, _) => Source::Filled(word),
        Data::Position if tensor.layout.offset == 0 => Source::Positions(&tensor.layout.strides),
        _ => Source::Memory,
    }
}
