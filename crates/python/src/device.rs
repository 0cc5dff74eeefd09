//! Devices. Unlike the Rust API, Python moves operands by itself, as TensorFlow does.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, Bytes, Device, DeviceChoice, Tensor};

use crate::add_functions;
use crate::error::{Result, invalid};
use crate::text::check_signals;

#[pyclass(name = "Device", module = "tinsmith", frozen, eq, from_py_object)]
#[derive(Clone, PartialEq)]
pub struct PyDevice(pub Device);

#[pyclass(module = "tinsmith._native", frozen)]
pub struct TuningKept {
    _kept: engine::TuningKept,
}

// The device of the innermost `keras.device` block or job.
thread_local!(static SCOPED: RefCell<Option<Device>> = const { RefCell::new(None) });

/// What `set_device` chose, if it has been called.
static DEFAULT: Mutex<Option<Option<Device>>> = Mutex::new(None);

/// The device that has been asked for, if any.
pub fn named() -> engine::Result<Option<Device>> {
    static FROM_ENV: OnceLock<engine::Result<Option<Device>>> = OnceLock::new();
    if let Some(device) = SCOPED.with_borrow(Clone::clone) {
        return Ok(Some(device));
    }
    let chosen = DEFAULT.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let from_env = || (DeviceChoice::from_env()? != DeviceChoice::Auto).then(Device::auto).transpose();
    chosen.map_or_else(|| FROM_ENV.get_or_init(from_env).clone(), Ok)
}

/// Where new tensors go.
pub fn here() -> engine::Result<Device> {
    Ok(named()?.unwrap_or_else(Device::cpu))
}

/// Brings operands to one device: the one that is named, or else the first GPU among theirs.
pub fn gather_all(operands: &mut [Tensor]) -> engine::Result<()> {
    if operands.iter().all(|x| x.device() == operands[0].device()) {
        return Ok(());
    }
    let gpu = operands.iter().map(Tensor::device).find(|device| device.is_gpu());
    let device = named()?.or(gpu.cloned()).unwrap_or_else(Device::cpu);
    operands.iter_mut().try_for_each(|x| x.to_device(&device).map(|moved| *x = moved))
}

/// As [`gather_all`].
pub fn together<const N: usize>(operands: [&Tensor; N]) -> engine::Result<[Tensor; N]> {
    let mut operands = operands.map(Tensor::clone);
    gather_all(&mut operands).map(|()| operands)
}

#[pymethods]
impl PyDevice {
    #[new]
    fn new(py: Python<'_>, name: &str) -> Result<Self> {
        Ok(Self(py.detach(|| name.parse())?))
    }

    #[getter]
    fn is_gpu(&self) -> bool {
        self.0.is_gpu()
    }

    fn flush(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.flush())?)
    }

    fn wait(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.wait())?)
    }

    fn memory(&self) -> [usize; 4] {
        let usage = self.0.usage();
        [usage.active_bytes, usage.cached_bytes, usage.peak_bytes, self.0.memory_limit().0]
    }

    fn keep_tuning(&self) -> TuningKept {
        TuningKept { _kept: self.0.keep_tuning() }
    }

    fn __hash__(&self) -> isize {
        self.0.is_gpu().into()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

#[pyfunction]
fn named_device() -> Result<Option<PyDevice>> {
    Ok(named()?.map(PyDevice))
}

#[pyfunction]
fn swap_scoped_device(device: Option<PyDevice>) -> Option<PyDevice> {
    SCOPED.replace(device.map(|device| device.0)).map(PyDevice)
}

#[pyfunction]
fn set_default_device(device: Option<PyDevice>) {
    *DEFAULT.lock().unwrap_or_else(PoisonError::into_inner) = Some(device.map(|device| device.0));
}

#[pyfunction]
fn set_memory_limit(limit: Option<&str>) -> Result<()> {
    let bytes =
        |text: &str| text.parse::<Bytes>().map_err(|_| invalid(format!("{text:?} is not a size such as '8GiB'")));
    engine::set_memory_limit(limit.map(bytes).transpose()?);
    Ok(())
}

/// The file, or else why there is none.
#[pyfunction]
fn tune(py: Python<'_>, device: &str, seconds: f64, verbose: bool) -> Result<(Option<PathBuf>, String)> {
    let limit = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
    let limit = limit.ok_or_else(|| invalid(format!("the time limit must be a positive number, not {seconds}")))?;
    let work = || {
        let gpu = match (device.parse()?, named()?) {
            (DeviceChoice::Auto, Some(named)) if named.is_gpu() => named,
            (choice, _) => tinsmith_cli::tune::gpu(choice)?,
        };
        tinsmith_cli::tune::tune(&gpu, limit, verbose, &check_signals)
    };
    Ok(match py.detach(work)? {
        Ok(path) => (Some(path), String::new()),
        Err(error) => (None, error.message().to_owned()),
    })
}

#[pyfunction]
fn share_machine(process: usize, threads: usize) {
    engine::share_machine(process, threads);
}

/// For Python's `atexit`. The interpreter drops tensors after that, so the GPUs close later still, in C's own handlers.
#[pyfunction]
#[allow(unsafe_code)]
fn close_gpus_at_exit() {
    extern "C" fn close() {
        engine::close_gpus(Duration::from_secs(10));
    }
    // SAFETY: an extension module is never unloaded.
    unsafe { libc::atexit(close) };
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    engine::leave_exit_to_host();
    add_functions!(module: named_device swap_scoped_device set_default_device set_memory_limit share_machine);
    add_functions!(module: close_gpus_at_exit tune);
    module.add_class::<TuningKept>()?;
    module.add_class::<PyDevice>()
}
