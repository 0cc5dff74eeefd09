//! From recorded operations to values: the queues, their plans, and faults found on the device.

mod fault;
mod finite;
mod formula;
mod plans;
mod program;
mod queue;
mod room;
mod sketch;
mod value;
mod writer;

use std::cell::RefCell;
use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tinsmith_graph::backend::{Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Op, Product};

pub(crate) use fault::site;
pub(crate) use finite::NanCheck;
pub use formula::{Term, formula};
pub(crate) use plans::Plans;
pub use program::Program;
pub(crate) use program::{ArgumentId, Capture, Lineage, outside_capture};
use queue::{Caller, Queue};
pub(crate) use value::Value;

use crate::device::Shared;
use crate::tensor::Data;
use crate::watch::{self, Activity};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, scopes};

thread_local!(static QUEUES: RefCell<Vec<Owned>> = const { RefCell::new(Vec::new()) });

/// This thread's queue for a device.
struct Owned {
    device: Weak<Shared>,
    queue: Arc<Queue>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.queue.abandon();
    }
}

/// Lends this thread's queue, which spares counting a reference to it.
#[inline(always)]
fn with_queue<T>(device: &Device, work: impl FnOnce(&Arc<Queue>) -> T) -> T {
    QUEUES.with(|queues| {
        loop {
            if let Some(owned) = queues.borrow().iter().find(|owned| owned.device.as_ptr() == Arc::as_ptr(&device.0)) {
                return work(&owned.queue);
            }
            add_queue(&mut queues.borrow_mut(), device);
        }
    })
}

#[cold]
fn add_queue(queues: &mut Vec<Owned>, device: &Device) {
    queues.retain(|owned| owned.device.strong_count() > 0);
    queues.push(Owned { device: Arc::downgrade(&device.0), queue: Arc::default() });
}

fn queue_of(device: &Device) -> Arc<Queue> {
    with_queue(device, Arc::clone)
}

/// A tensor's data under the layout in which a node reads it.
pub(crate) type Input<'a> = (&'a Tensor, &'a Layout);

/// Queues a function of operands that broadcast to `shape`. They are on one device, and the shape is not empty.
#[inline(always)]
#[track_caller]
pub(crate) fn push_map<const N: usize>(
    func: Func,
    operands: [&Tensor; N],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let value = record_map(func, &operands, dtype, shape, Location::caller())?;
    Ok(Tensor::new(Data::Stored(value), Layout::packed(shape), dtype, operands[0].device.clone()))
}

fn record_map(func: Func, operands: &[&Tensor], dtype: DType, shape: &[usize], caller: Caller) -> Result<Arc<Value>> {
    let device = &operands[0].device;
    if dtype.is_quantized() {
        return Err(only_for_reading(func.name(), dtype).at(caller));
    }
    with_queue(device, |queue| {
        let mut ids = [0; 3];
        let mut writer = queue.open(device, operands, &mut ids)?;
        let (mut node, op) = (writer.begin(shape), Op::Map(func));
        for (tensor, &id) in operands.iter().zip(&ids) {
            writer.operand(&mut node, tensor, &tensor.layout, id);
        }
        let value = writer.result(&node, &op, dtype, shape.iter().product());
        writer.end(node, op, caller);
        writer.close(device, caller).map(|()| value)
    })
}

/// Queues an operation with one result. The operands are on one device, and neither they nor the result are empty.
#[inline]
#[track_caller]
pub(crate) fn push(op: Op, inputs: &[Input<'_>], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut value = None;
    record(op, inputs, &[(dtype, shape)], &mut |result| value = Some(result))?;
    let data = Data::Stored(value.expect("there is one result"));
    Ok(Tensor::new(data, Layout::packed(shape), dtype, inputs[0].0.device.clone()))
}

/// Queues an operation with several results.
#[track_caller]
pub(crate) fn push_many(op: Op, inputs: &[Input<'_>], results: &[(DType, &[usize])]) -> Result<Vec<Tensor>> {
    let mut values = Vec::new();
    record(op, inputs, results, &mut |result| values.push(result))?;
    let tensor = |(value, &(dtype, shape))| {
        Tensor::new(Data::Stored(value), Layout::packed(shape), dtype, inputs[0].0.device.clone())
    };
    Ok(values.into_iter().zip(results).map(tensor).collect())
}

#[track_caller]
fn record(op: Op, inputs: &[Input<'_>], results: &[(DType, &[usize])], take: &mut dyn FnMut(Arc<Value>)) -> Result<()> {
    let (device, caller) = (&inputs[0].0.device, Location::caller());
    let (mut operands, mut ids) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
    for &(tensor, _) in inputs {
        if tensor.dtype.is_quantized() && !matches!(op, Op::Gather { .. } | Op::Product(Product::Matmul)) {
            return Err(only_for_reading(op.name(), tensor.dtype).at(caller));
        }
        operands.push(tensor);
        ids.push(0);
    }
    with_queue(device, |queue| {
        let mut writer = queue.open(device, &operands, &mut ids)?;
        let mut node = writer.begin(results[0].1);
        for (&(tensor, layout), &id) in inputs.iter().zip(&ids) {
            writer.operand(&mut node, tensor, layout, id);
        }
        for &(dtype, shape) in results {
            take(writer.result(&node, &op, dtype, shape.iter().product()));
        }
        writer.end(node, op, caller);
        writer.close(device, caller)
    })
}

#[cold]
pub(crate) fn only_for_reading(operation: &str, dtype: DType) -> Error {
    let reason = format!("it cannot make a new tensor of {dtype}: cast to f32 first");
    Error::new(ErrorKind::DType, operation, reason)
}

#[track_caller]
pub(crate) fn flush(device: &Device) -> Result<()> {
    let outcome = queue_of(device).flush(device, Location::caller());
    watch::end_step(device);
    outcome
}

/// Runs this thread's queue on each device.
pub(crate) fn run_queues(here: Caller) -> Result<()> {
    let devices: Vec<_> = QUEUES.with_borrow(|queues| queues.iter().filter_map(|it| it.device.upgrade()).collect());
    devices.into_iter().map(Device).try_for_each(|device| queue_of(&device).flush(&device, here))
}

#[track_caller]
pub(crate) fn upload(device: &Device, data: HostData, elements: usize) -> Result<Arc<Value>> {
    let here = Location::caller();
    device.check_process()?;
    queue_of(device).count_upload(device, elements, here)?;
    let _span = watch::span(Activity::Launch);
    let digest = scopes::with_capture(|_| program::digest(&data));
    let value = Value::ready(room::upload(device, data).map_err(|error| error.at(here))?, elements);
    digest.inspect(|&digest| _ = scopes::with_capture(|capture| capture.add_upload(&value, digest)));
    Ok(value)
}

/// Fails this thread's queued work as if the device had refused it.
pub(crate) fn refuse(device: &Device, error: &Error) {
    queue_of(device).refuse(error);
}

/// Runs this thread's queue, reports any bad index found so far, and brings a part of a value to the host.
#[track_caller]
pub(crate) fn read(device: &Device, part: Option<(&Value, DType, Range<usize>)>) -> Result<Option<HostData>> {
    let here = Location::caller();
    let queue = queue_of(device);
    device.check_process()?;
    let is_captured = scopes::with_capture(|capture| capture.read(device, part.as_ref().map(|part| part.0), here));
    // Within a capture, only what was there before it can be read, so the step need not be cut in two for that.
    if !(is_captured.transpose()? == Some(true) && part.is_some()) {
        queue.flush(device, here)?;
    }
    let mut buffer = None;
    if let Some((value, ..)) = &part {
        value.settle(&queue, device)?;
        buffer = Some(value.buffer()?);
    }
    let download = buffer.as_ref().zip(part).map(|(buffer, (_, dtype, range))| Download { buffer, dtype, range });
    let _span = watch::span(Activity::Read);
    queue.download(device, download, here)
}

/// Whether a write of this value could be spoiled by work that is queued, or that has run but not been checked.
pub(crate) fn is_in_doubt(device: &Device, value: &Value) -> bool {
    !value.is_certain() || queue_of(device).may_fault()
}
