//! Gradients.

use pyo3::prelude::*;
use tinsmith::autograd::{GradientTape, with_gradient_rule};
use tinsmith::tensor::watch::Watching;

use crate::add_functions;
use crate::error::{Result, carried};
use crate::tensor::{PyTensor, unwrap_all, wrap_all};

#[pyclass(module = "tinsmith._native", unsendable)]
#[derive(Default)]
struct Tape {
    tape: GradientTape,
    watching: std::cell::Cell<Option<Watching>>,
}

#[pymethods]
impl Tape {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn start(&self) {
        self.watching.set(Some(self.tape.start()));
    }

    fn stop(&self) {
        self.watching.take();
    }

    fn set_paused(&self, is_paused: bool) {
        self.tape.set_paused(is_paused);
    }

    fn watch(&self, id: u64) {
        self.tape.watch(id);
    }

    fn tracks(&self, id: u64) -> bool {
        self.tape.tracks(id)
    }

    fn position(&self) -> usize {
        self.tape.position()
    }

    fn gradients(
        &self,
        seeds: Vec<(u64, PyTensor)>,
        sources: Vec<u64>,
        persistent: bool,
    ) -> Result<Vec<Option<PyTensor>>> {
        let seeds = seeds.into_iter().map(|(id, gradient)| (id, gradient.0)).collect();
        Ok(self.tape.gradients(seeds, &sources, persistent)?.into_iter().map(|found| found.map(PyTensor)).collect())
    }

    fn recompute_from(&self, position: usize, again: Py<PyAny>) {
        self.tape.recompute_from(position, move || Python::attach(|py| again.call0(py).map(drop).map_err(carried)));
    }
}

#[pyfunction]
fn attach_gradient(inputs: Vec<PyTensor>, outputs: Vec<PyTensor>, backward: Py<PyAny>) -> Result<Vec<PyTensor>> {
    let outputs = with_gradient_rule(&unwrap_all(inputs), unwrap_all(outputs), move |gradients| {
        let call = |py: Python<'_>| backward.call1(py, (wrap_all(gradients.iter().cloned()),))?.extract(py);
        let found: Vec<Option<PyTensor>> = Python::attach(call).map_err(carried)?;
        Ok(found.into_iter().map(|gradient| gradient.map(|x| x.0)).collect())
    });
    Ok(wrap_all(outputs?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: attach_gradient);
    module.add_class::<Tape>()
}
