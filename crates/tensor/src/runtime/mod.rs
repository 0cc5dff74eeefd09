//! From recorded operations to values: the queues, their plans, and faults found on the device.

mod fault;
mod finite;
mod plans;
mod queue;
mod room;
mod sketch;
mod value;

use std::borrow::Borrow;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tinsmith_graph::backend::{Download, HostData};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Op;

pub(crate) use fault::site;
pub(crate) use plans::Plans;
use queue::Queue;
pub(crate) use value::Value;

use crate::device::Shared;
use crate::tensor::Data;
use crate::watch::{self, Activity};
use crate::{DType, Device, Error, Result, Tensor};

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

fn queue_of(device: &Device) -> Arc<Queue> {
    QUEUES.with_borrow_mut(|queues| {
        if let Some(owned) = queues.iter().find(|owned| owned.device.as_ptr() == Arc::as_ptr(&device.0)) {
            return owned.queue.clone();
        }
        queues.retain(|owned| owned.device.strong_count() > 0);
        let queue = Arc::<Queue>::default();
        queues.push(Owned { device: Arc::downgrade(&device.0), queue: queue.clone() });
        queue
    })
}

/// A tensor's data under the layout in which a node reads it. A map's operands broadcast to its shape.
pub(crate) type Input<'a> = (&'a Tensor, Layout);

/// Queues an operation with one result. The operands are on one device, and neither they nor the result are empty.
#[inline]
#[track_caller]
pub(crate) fn push<'a>(
    op: Op,
    inputs: impl IntoIterator<Item = (&'a Tensor, impl Borrow<Layout>)>,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let inputs: SmallVec<[_; 3]> = inputs.into_iter().collect();
    let value = record(op, &borrowed(&inputs), &[(dtype, shape)])?.swap_remove(0);
    Ok(Tensor::new(Data::Stored(value), Layout::packed(shape), dtype, inputs[0].0.device.clone()))
}

/// Queues an operation with several results.
#[track_caller]
pub(crate) fn push_many<'a>(
    op: Op,
    inputs: impl IntoIterator<Item = Input<'a>>,
    results: &[(DType, &[usize])],
) -> Result<SmallVec<[Tensor; 1]>> {
    let inputs: Vec<_> = inputs.into_iter().collect();
    let values = record(op, &borrowed(&inputs), results)?.into_iter().zip(results);
    let tensor = |(value, &(dtype, shape))| {
        Tensor::new(Data::Stored(value), Layout::packed(shape), dtype, inputs[0].0.device.clone())
    };
    Ok(values.map(tensor).collect())
}

#[inline]
fn borrowed<'a>(inputs: &'a [(&Tensor, impl Borrow<Layout>)]) -> SmallVec<[(&'a Tensor, &'a Layout); 3]> {
    inputs.iter().map(|(tensor, layout)| (*tensor, layout.borrow())).collect()
}

#[track_caller]
fn record(op: Op, inputs: &[(&Tensor, &Layout)], results: &[(DType, &[usize])]) -> Result<SmallVec<[Arc<Value>; 1]>> {
    let device = &inputs[0].0.device;
    let queue = queue_of(device);
    // Before our own queue is locked, so that two threads that read each other's tensors cannot deadlock.
    for (tensor, _) in inputs {
        if let Data::Stored(value) = &tensor.data
            && value.id_in(&queue).is_none()
        {
            value.settle(&queue, device)?;
        }
    }
    queue.push(device, op, inputs, results, Location::caller())
}

#[track_caller]
pub(crate) fn flush(device: &Device) -> Result<()> {
    let outcome = queue_of(device).flush(device, Location::caller());
    watch::end_step(device);
    outcome
}

/// Runs this thread's queue on each device.
#[track_caller]
pub(crate) fn run_queues() -> Result<()> {
    let here = Location::caller();
    let devices: Vec<_> = QUEUES.with_borrow(|queues| queues.iter().filter_map(|it| it.device.upgrade()).collect());
    devices.into_iter().map(Device).try_for_each(|device| queue_of(&device).flush(&device, here))
}

#[track_caller]
pub(crate) fn upload(device: &Device, data: HostData, elements: usize) -> Result<Arc<Value>> {
    let here = Location::caller();
    queue_of(device).count_upload(device, elements, here)?;
    let _span = watch::span(Activity::Launch);
    Ok(Value::ready(room::upload(device, data).map_err(|error| error.at(here))?, elements))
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
    queue.flush(device, here)?;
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
