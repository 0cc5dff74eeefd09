//! Captured steps.

use std::time::Instant;

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, Device, Program, Tensor};

use crate::add_functions;
use crate::device::here;
use crate::error::{Result, carried};
use crate::tensor::{PyTensor, wrap_all};
use crate::variable::bring;

#[pyclass(name = "Program", module = "tinsmith._native", frozen, eq)]
#[derive(PartialEq)]
struct PyProgram {
    program: Program,
    device: Device,
}

fn moved(tensors: Vec<PyTensor>, device: &Device) -> engine::Result<Vec<Tensor>> {
    tensors.iter().map(|x| x.0.to_device(device)).collect()
}

/// The tensors that a Python function gives, on a device.
fn results(outcome: PyResult<Bound<'_, PyAny>>, device: &Device) -> engine::Result<Vec<Tensor>> {
    moved(outcome.and_then(|list| list.extract()).map_err(carried)?, device)
}

impl PyProgram {
    fn bring_state(&self) -> engine::Result<()> {
        self.program.state().iter().try_for_each(|param| bring(param, &self.device))
    }
}

#[pymethods]
impl PyProgram {
    #[new]
    fn new(inputs: Vec<PyTensor>, step: &Bound<'_, PyAny>) -> Result<Self> {
        let device = here()?;
        // An exception comes before the capture's own error, which it may be the answer to.
        let mut failure = None;
        let step = |inputs: &[Tensor]| {
            let outcome = step.call1((wrap_all(inputs.iter().cloned()),));
            results(outcome, &device).inspect_err(|error| failure = Some(error.clone()))
        };
        let program = device.scope(|| Program::capture(&moved(inputs, &device)?, step));
        let program = failure.map_or(program, Err)?;
        Ok(Self { program, device })
    }

    fn run(&self, py: Python<'_>, inputs: Vec<PyTensor>) -> Result<Vec<PyTensor>> {
        let run = || self.bring_state().and_then(|()| self.program.run(&moved(inputs, &self.device)?));
        Ok(wrap_all(py.detach(run)?))
    }

    fn run_rows(
        &self,
        py: Python<'_>,
        whole: Vec<PyTensor>,
        sliced: Vec<PyTensor>,
        rows: (usize, usize, usize),
        seconds: f64,
        keep_all: bool,
    ) -> Result<(usize, Vec<Vec<PyTensor>>)> {
        let (start, size, steps) = rows;
        let run = || -> engine::Result<_> {
            self.bring_state()?;
            let (mut inputs, sliced) = (moved(whole, &self.device)?, moved(sliced, &self.device)?);
            let (fixed, began, mut outputs, mut done) = (inputs.len(), Instant::now(), Vec::new(), 0);
            while done == 0 || (done < steps && began.elapsed().as_secs_f64() < seconds) {
                let first = start + done * size;
                inputs.truncate(fixed);
                for rows in &sliced {
                    inputs.push(rows.slice(0, first..first + size)?);
                }
                if !keep_all {
                    // An output may be a variable's value, which the next step can then update in place.
                    outputs.clear();
                }
                outputs.push(wrap_all(self.program.run(&inputs)?));
                done += 1;
            }
            Ok((done, outputs))
        };
        Ok(py.detach(run)?)
    }

    fn __str__(&self) -> String {
        self.program.to_string()
    }
}

#[pyfunction]
fn is_capturing() -> bool {
    Program::is_capturing()
}

#[pyfunction]
fn cond(predicate: &PyTensor, if_true: &Bound<'_, PyAny>, if_false: &Bound<'_, PyAny>) -> Result<Vec<PyTensor>> {
    let device = here()?;
    let (if_true, if_false) = (|| results(if_true.call0(), &device), || results(if_false.call0(), &device));
    Ok(wrap_all(engine::cond(&predicate.0.to_device(&device)?, if_true, if_false)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: is_capturing cond);
    module.add_class::<PyProgram>()
}
