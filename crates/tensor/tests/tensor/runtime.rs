//! The queue: threads, plans, bad indices and failed runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread;

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::graph::Graph;
use tinsmith_tensor::{Device, Error, ErrorKind, Gradients, Param, Random, Result, Tensor};

use crate::vector;

/// The CPU, with no memory for new plans while the switch is on.
struct Failing(Cpu, Arc<AtomicBool>);

impl Backend for Failing {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        self.0.upload(data)
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        self.0.download(parts)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        if self.1.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Memory, "test", "out of memory"));
        }
        self.0.compile(graph)
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    fn counters(&self) -> Counters {
        self.0.counters()
    }
}

/// Makes a device of the test's own current, and returns it with its switch.
fn own_device() -> (Device, Arc<AtomicBool>) {
    let switch = Arc::<AtomicBool>::default();
    let device = Device::from_backend(Failing(Cpu::new(&CpuOptions::default()), switch.clone()));
    device.make_current();
    (device, switch)
}

fn failure(tensor: &Tensor) -> Option<ErrorKind> {
    tensor.to_vec::<f32>().err().map(|error| error.kind())
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

const _: () = {
    const fn is_send_and_sync<T: Send + Sync + 'static>() {}
    is_send_and_sync::<(Tensor, Param, Device, Gradients, Random, Error)>();
};

#[test]
fn another_threads_pending_tensor_can_be_read_and_used() -> Result<()> {
    let pending = (vector(&[1.0, 2.0])? * 3.0)?;
    assert_eq!(elsewhere(|| pending.to_vec::<f32>())?, [3.0, 6.0]);
    let pending = (pending + 1.0)?;
    let from_a_thread_that_ended = elsewhere(|| &pending * 2.0)?;
    assert_eq!(from_a_thread_that_ended.to_vec::<f32>()?, [8.0, 14.0]);
    Ok(())
}

#[test]
fn two_threads_can_wait_for_each_others_tensors() {
    let ((to_first, first), (to_second, second)) = (channel(), channel());
    let players = [(to_first, second), (to_second, first)].map(|(send, receive)| {
        thread::spawn(move || -> Result<f32> {
            let mut ours = vector(&[0.0])?;
            for _ in 0..2000 {
                send.send((&ours + 1.0)?).unwrap();
                ours = ((receive.recv().unwrap() + &ours)? * 0.5)?;
            }
            ours.item()
        })
    });
    assert_eq!(players.map(|player| player.join().unwrap().unwrap()), [1000.0; 2]);
}

#[test]
fn new_scalars_and_offsets_reuse_a_plan() -> Result<()> {
    let (device, _) = own_device();
    let data = Tensor::from_vec((0..400).collect(), [100, 4])?;
    for row in 0..100 {
        let sum = (data.index(0, row)? * row)?.sum(..)?;
        assert_eq!(sum.item::<i32>()?, row * (16 * row + 6));
    }
    assert_eq!(device.usage().plans, 1);
    Ok(())
}

#[test]
fn dropped_work_never_runs_and_dropped_tensors_are_freed() -> Result<()> {
    let (device, _) = own_device();
    let x = vector(&[1.0; 100_000])?;
    drop(x.exp()?.gather(&vector(&[-1])?, 0)?);
    device.wait()?;
    assert_eq!(device.usage().dispatches, 0);
    assert!(device.usage().active_bytes >= 400_000);
    drop(x);
    assert!(device.usage().active_bytes < 1000);
    Ok(())
}

#[test]
fn a_bad_index_is_reported_once_and_spoils_only_what_depends_on_it() -> Result<()> {
    let x = vector(&[1.0, 2.0])?;
    let (spoiled, sound) = ((x.gather(&vector(&[2])?, 0)? + 1.0)?, (&x + 1.0)?);
    Device::cpu().flush()?;
    let spoiled_later = (&spoiled * 2.0)?;
    assert_eq!([failure(&sound), failure(&sound)], [Some(ErrorKind::Index), None]);
    assert_eq!([failure(&spoiled), failure(&spoiled_later)], [Some(ErrorKind::Index); 2]);
    assert!(spoiled.exp().is_err());
    assert_eq!(x.gather(&vector(&[1])?, 0)?.item::<f32>()?, 2.0);
    Ok(())
}

#[test]
fn a_bad_index_stays_with_its_own_thread() -> Result<()> {
    let x = vector(&[1.0, 2.0])?;
    let spoiled = x.gather(&vector(&[2])?, 0)?;
    Device::cpu().flush()?;
    elsewhere(|| -> Result<()> {
        let param = Param::new(x.clone())?;
        param.assign(&x.gather(&vector(&[1, 0])?, 0)?)?;
        assert_eq!(param.value().to_vec::<f32>()?, [2.0, 1.0]);
        assert_eq!([failure(&spoiled), failure(&x)], [Some(ErrorKind::Index), None]);
        Ok(())
    })?;
    assert_eq!(Device::cpu().wait().map_err(|error| error.kind()), Err(ErrorKind::Index));
    Ok(())
}

#[test]
fn a_bad_index_stops_later_writes_and_no_earlier_one() -> Result<()> {
    let (x, param) = (vector(&[1.0, 2.0])?, Param::new(vector(&[0.0])?)?);
    for index in [0, 1, 2, 0] {
        param.assign(&(param.value() + x.gather(&vector(&[index])?, 0))?)?;
    }
    param.assign(&vector(&[9.0])?)?;
    assert_eq!(failure(&param.value()), Some(ErrorKind::Index));
    assert_eq!(param.value().item::<f32>()?, 3.0);
    Ok(())
}

#[test]
fn a_failed_run_spoils_its_results_and_leaves_parameters_intact() -> Result<()> {
    let (device, switch) = own_device();
    let param = Param::new(vector(&[1.0, 2.0])?)?;
    let (before, result) = (param.value(), param.value().exp()?);
    for _ in 0..2 {
        param.assign(&(param.value() * 2.0)?)?;
    }
    switch.store(true, Ordering::Relaxed);
    assert_eq!(device.flush().map_err(|error| error.kind()), Err(ErrorKind::Memory));
    switch.store(false, Ordering::Relaxed);
    assert_eq!(failure(&result), Some(ErrorKind::Memory));
    // The parameter now shares a buffer with `before`, which the next update must not overwrite.
    param.assign(&(param.value() + 10.0)?)?;
    assert_eq!([param.value().to_vec::<f32>()?, before.to_vec()?], [[11.0, 12.0], [1.0, 2.0]]);
    Ok(())
}

#[test]
fn a_run_that_fails_on_another_thread_is_reported_to_both() -> Result<()> {
    let (device, switch) = own_device();
    let pending = vector(&[1.0])?.exp()?;
    switch.store(true, Ordering::Relaxed);
    assert_eq!(elsewhere(|| failure(&pending)), Some(ErrorKind::Memory));
    assert_eq!([device.wait().is_err(), device.wait().is_err()], [true, false]);
    Ok(())
}

#[test]
fn a_spoiled_parameter_can_be_given_a_new_value() -> Result<()> {
    let (device, switch) = own_device();
    let param = Param::new(Tensor::ones([2])?)?;
    switch.store(true, Ordering::Relaxed);
    assert!(device.flush().is_err());
    switch.store(false, Ordering::Relaxed);
    assert_eq!(failure(&param.value()), Some(ErrorKind::Memory));
    param.assign(&Tensor::zeros([2])?)?;
    assert_eq!(param.value().to_vec::<f32>()?, [0.0; 2]);
    Ok(())
}

#[test]
fn updating_a_slice_takes_one_plan_and_no_copy() -> Result<()> {
    let device = Device::from_backend(Cpu::new(&CpuOptions::default()));
    device.scope(|| {
        let (mut cache, row) = (Tensor::from_vec(vec![0f32; 4000], [1000, 4])?, Tensor::ones([1, 4])?);
        for position in 0..10 {
            cache = cache.slice_update(0, position, &(&row * position as f32)?)?;
            device.flush()?;
        }
        let usage = device.usage();
        assert_eq!((usage.plans, usage.dispatches), (1, 10));
        assert!(usage.peak_bytes < 2 * 16_000, "{usage:?}");

        let changed = cache.slice_update(0, 3, &row)?;
        assert_eq!(changed.index(1, 0)?.to_vec::<f32>()?[..5], [0.0, 1.0, 2.0, 1.0, 4.0]);
        assert_eq!(cache.index(1, 0)?.to_vec::<f32>()?[..5], [0.0, 1.0, 2.0, 3.0, 4.0]);
        assert_eq!(cache.slice_update(0, 1000, &row).unwrap_err().kind(), ErrorKind::Shape);
        Ok(())
    })
}
