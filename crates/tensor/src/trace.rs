//! Internal: shows an exporter all that a closure does.
//!
//! A tracer differs from a [recorder](crate::record) in that no pause hides anything from it. It sees an operation's
//! parts first and then the whole, with the same outputs, and keeps whichever it can use.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::rc::Rc;

pub use tinsmith_graph::window::Window;

use crate::record::{Call, Finally};
use crate::tensor::Data;
use crate::{Padding, Result, Tensor};

/// An operation that recorders see only in parts, or not at all.
#[derive(Clone, Debug, PartialEq)]
pub enum Whole {
    Gelu {
        tanh: bool,
    },
    Mean {
        axes: Vec<usize>,
        keep: bool,
    },
    /// Of two axes or more each, whose batches broadcast.
    Matmul,
    /// `(table, indices)`, along an axis.
    Gather(usize),
    /// Along the last axis.
    ArgSort {
        descending: bool,
    },
    /// As in Python: a negative bound counts from the end, and one beyond the axis stops there.
    Clamped {
        axis: usize,
        bounds: [Option<isize>; 2],
        step: isize,
    },
    /// Resizing an image of two spatial axes.
    Bilinear,
    /// The image, and for a convolution the kernel.
    Slide(Slide, Box<Window>, Padding),
    /// `(query, key, value)` and perhaps a mask. If it is causal, it has an offset.
    Attention {
        offset: Option<usize>,
        scale: f32,
    },
    /// `(x, scale, shift, mean, variance)`.
    BatchNorm {
        axis: usize,
        epsilon: f32,
    },
    /// `(x, kernel, recurrent kernel, first states.., bias?, mask?)` to the output and the last states.
    Recurrent(Recurrence),
    /// Something that has no meaning outside this process, by name.
    Opaque(&'static str),
}

/// What a window does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slide {
    Conv { groups: usize },
    ConvTranspose { groups: usize },
    MaxPool,
    AveragePool,
}

/// The options of a recurrent layer.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    /// 1 for a simple cell, 3 for a GRU and 4 for an LSTM.
    pub gates: usize,
    /// Those of the gates and of the new state, by Keras's names. `None` is one that few runtimes have.
    pub activations: [Option<&'static str>; 2],
    pub reset_after: bool,
    pub has_bias: bool,
    pub return_sequences: bool,
    pub go_backwards: bool,
    pub zero_output_for_mask: bool,
}

/// What a tracer sees.
pub enum Event<'a> {
    Call(Call<'a>),
    Whole(Whole),
}

/// Sees operations after they succeed. It must not run any itself.
pub trait Tracer {
    fn event(&self, event: Event<'_>, inputs: &[&Tensor], outputs: &[Tensor], line: &'static Location<'static>);

    /// A layer of this name starts, or the last to start ends.
    fn layer(&self, name: Option<&str>);

    /// Whether a value may be read.
    fn read(&self, line: &'static Location<'static>) -> Result<()>;
}

thread_local! {
    static TRACER: RefCell<Option<Rc<dyn Tracer>>> = const { RefCell::new(None) };
    /// Apart from the tracer, since a value with no destructor is cheaper to reach.
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

/// Shows `tracer` what `work` does on this thread.
pub fn tracing<T>(tracer: Rc<dyn Tracer>, work: impl FnOnce() -> T) -> T {
    let (mut before, was_on) = (TRACER.replace(Some(tracer)), IS_ON.replace(true));
    let _restore = Finally(|| {
        TRACER.set(before.take());
        IS_ON.set(was_on);
    });
    work()
}

/// Whether anything is tracing this thread.
#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

#[inline]
fn tracer() -> Option<Rc<dyn Tracer>> {
    if is_on() { TRACER.with_borrow(Clone::clone) } else { None }
}

/// Shows the tracer, if there is one, an event.
#[inline]
#[track_caller]
pub fn show<'a>(event: impl FnOnce() -> Event<'a>, inputs: &[&Tensor], outputs: &[Tensor]) {
    if let Some(tracer) = tracer() {
        tracer.event(event(), inputs, outputs, Location::caller());
    }
}

/// Passes on the result of a whole operation.
#[inline]
#[track_caller]
pub fn shown(whole: impl FnOnce() -> Whole, inputs: &[&Tensor], output: Tensor) -> Tensor {
    show(|| Event::Whole(whole()), inputs, std::slice::from_ref(&output));
    output
}

/// Passes on `new`, which holds what `old` does.
#[inline]
#[track_caller]
pub(crate) fn same(old: &Tensor, new: Tensor) -> Tensor {
    show(|| Event::Call(Call::Identity), &[old], std::slice::from_ref(&new));
    new
}

/// Runs `work` as the layer of this name.
#[inline]
pub fn in_layer<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let Some(tracer) = tracer() else { return work() };
    tracer.layer(Some(name));
    let _leave = Finally(|| tracer.layer(None));
    work()
}

#[track_caller]
pub(crate) fn read() -> Result<()> {
    let here = Location::caller();
    tracer().map_or(Ok(()), |tracer| tracer.read(here))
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
        Data::Constant(word) => Source::Filled(word),
        Data::Position if tensor.layout.offset == 0 => Source::Positions(&tensor.layout.strides),
        _ => Source::Memory,
    }
}
