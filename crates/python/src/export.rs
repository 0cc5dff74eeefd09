//! A Python function as a model for the ONNX exporter.

use std::path::PathBuf;

use pyo3::prelude::*;
use tinsmith::layers::{Context, Layer};
use tinsmith::onnx::Export;
use tinsmith::tensor::{self as engine, ANY, Module, Param, Tensor, Visitor};

use crate::add_functions;
use crate::device::here;
use crate::error::{Result, carried};
use crate::tensor::{PyDType, PyTensor, unwrap_all, wrap_all};
use crate::variable::{Cell, bring};

struct Model {
    name: String,
    call: Py<PyAny>,
    weights: Vec<(String, Param)>,
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor) {
        self.weights.iter().for_each(|(path, param)| visitor.field(path, param));
    }
}

impl Layer for Model {
    fn forward(&self, x: &Tensor, context: &mut Context) -> engine::Result<Tensor> {
        Ok(self.forward_all(std::slice::from_ref(x), context)?.swap_remove(0))
    }

    fn forward_all(&self, inputs: &[Tensor], _: &mut Context) -> engine::Result<Vec<Tensor>> {
        let call =
            |py: Python<'_>| self.call.call1(py, (wrap_all(inputs.iter().cloned()),))?.extract::<Vec<PyTensor>>(py);
        Python::attach(call).map(unwrap_all).map_err(carried)
    }

    fn kind(&self) -> String {
        self.name.clone()
    }
}

#[pyfunction]
fn export_onnx(
    path: PathBuf,
    name: String,
    call: Py<PyAny>,
    weights: Vec<(String, Cell)>,
    inputs: Vec<(String, Vec<Option<usize>>, PyDType)>,
    output_names: Option<Vec<String>>,
    batch_size: Option<usize>,
) -> Result<()> {
    let (weights, device) = (Vec::from_iter(weights.into_iter().map(|(path, cell)| (path, cell.0))), here()?);
    weights.iter().try_for_each(|(_, param)| bring(param, &device))?;
    let model = Model { name, call, weights };
    let mut export = Export::new(&model);
    for (name, shape, dtype) in inputs {
        export = export.input(name, Vec::from_iter(shape.into_iter().map(|size| size.unwrap_or(ANY))), dtype.0);
    }
    export = output_names.into_iter().fold(export, Export::output_names);
    export = batch_size.into_iter().fold(export, Export::batch_size);
    Ok(device.scope(|| export.write(path))?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: export_onnx);
    Ok(())
}
