//! What a Keras variable keeps its value in.

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, Device, Param, Program};

use crate::device::{PyDevice, named};
use crate::error::Result;
use crate::tensor::PyTensor;

#[pyclass(module = "tinsmith._native", frozen, from_py_object)]
#[derive(Clone)]
pub struct Cell(pub Param);

/// Moves a parameter for good, even during a capture.
pub fn bring(param: &Param, device: &Device) -> engine::Result<()> {
    if param.device() == *device { Ok(()) } else { Program::outside_capture(|| param.lend_to(device)) }
}

#[pymethods]
impl Cell {
    #[new]
    fn new(value: &PyTensor) -> Result<Self> {
        Ok(Self(Param::state(value.0.clone())?))
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    fn read(&self) -> Result<PyTensor> {
        // A variable goes to the device that has been named as soon as it is used.
        named()?.iter().try_for_each(|device| bring(&self.0, device))?;
        Ok(PyTensor(self.0.value()))
    }

    fn assign(&self, value: &PyTensor) -> Result<()> {
        match named()? {
            Some(device) => bring(&self.0, &device)?,
            // An optimizer's state goes where the gradients are, or each step would carry it there and back.
            None if value.0.device().is_gpu() && !self.0.device().is_gpu() => bring(&self.0, value.0.device())?,
            None => {}
        }
        // An assignment is no part of any gradient.
        Ok(engine::record::paused(|| self.0.assign(&value.0.to_device(&self.0.device())?))?)
    }
}
