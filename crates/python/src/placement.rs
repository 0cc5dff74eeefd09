//! The choice of a device for one job, as the Rust `fit` makes it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};
use tinsmith::train::placement::{self, Cost, Job};

use crate::device::PyDevice;
use crate::error::Result;
use crate::variable::Cell;

#[pyclass(module = "tinsmith._native", frozen)]
pub struct Placement(Mutex<placement::Placement>);

impl Placement {
    fn lock(&self) -> MutexGuard<'_, placement::Placement> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Placement {
    #[new]
    fn new(
        py: Python<'_>,
        weights: Vec<Cell>,
        forward: [f64; 4],
        steps: usize,
        trains: bool,
        may_move: bool,
    ) -> Result<Self> {
        let model = Vec::from_iter(weights.into_iter().map(|cell| cell.0));
        let [operations, flops, elements, weights] = forward;
        let forward = Cost { operations, flops, elements, weights, writes_state: false };
        let cost = if trains { forward.of_training() } else { forward };
        let choose =
            || placement::Placement::choose(&Job { model: &model, steps, stays: trains, may_move, cost: &|| cost });
        Ok(Self(Mutex::new(py.detach(choose)?)))
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.lock().device().clone())
    }

    #[getter]
    fn is_settled(&self) -> bool {
        self.lock().is_settled()
    }

    fn start_clock(&self, steps: usize) {
        self.lock().start_clock(steps);
    }

    fn after_step(&self, py: Python<'_>, ends_pass: bool) -> Result<bool> {
        Ok(py.detach(|| self.lock().after_step(ends_pass))?.is_some())
    }

    fn gives_up(&self, py: Python<'_>, reason: &str) -> bool {
        let failure = Err(Error::new(ErrorKind::Device, "its first step failed", reason));
        py.detach(|| self.lock().recover_from_step(failure).is_ok())
    }

    fn take_report(&self) -> Option<String> {
        self.lock().take_report()
    }

    fn finish(&self) -> Option<String> {
        self.lock().finish()
    }
}
