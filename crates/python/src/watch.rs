//! The profiler and the check for NaN.

use std::collections::HashMap;
use std::panic::Location;
use std::path::PathBuf;

use pyo3::prelude::*;
use tinsmith::profile::{Profile, Profiling};
use tinsmith::tensor::watch::{self, Activity, Level, Watching};

use crate::add_functions;
use crate::error::{Result, invalid};
use crate::tensor::PyTensor;

#[pyclass(module = "tinsmith._native", unsendable)]
struct Profiler(Option<Profiling>);

#[pymethods]
impl Profiler {
    #[new]
    fn new() -> Self {
        Self(Some(Profiling::start()))
    }

    fn finish(&mut self, sources: HashMap<String, String>) -> Result<Report> {
        let mut profile = self.0.take().ok_or_else(|| invalid("the profile has ended".into()))?.finish()?;
        // The engine knows only this crate's lines.
        for kernel in &mut profile.kernels {
            kernel.source = sources.get(&kernel.layer).cloned().unwrap_or_default();
        }
        Ok(Report(profile))
    }
}

#[pyclass(module = "tinsmith._native", frozen)]
struct Report(Profile);

#[pymethods]
impl Report {
    fn html(&self) -> String {
        self.0.to_html()
    }

    fn json(&self) -> Result<String> {
        serde_json::to_string(&self.0).map_err(|error| invalid(error.to_string()))
    }

    fn write(&self, folder: PathBuf) -> Result<()> {
        Ok(self.0.write(folder)?)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(module = "tinsmith._native", unsendable)]
struct NanCheck(Option<Watching>);

#[pymethods]
impl NanCheck {
    #[new]
    fn new() -> Result<Self> {
        Ok(Self(Some(watch::start_debug_nan()?)))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.0.take().map_or(Ok(()), Watching::finish)?)
    }
}

/// What the work belongs to, until it is closed.
#[pyclass(module = "tinsmith._native", unsendable)]
struct Scope(Option<Box<dyn std::any::Any>>);

#[pymethods]
impl Scope {
    #[staticmethod]
    fn layer(name: &str) -> Self {
        Self(Some(Box::new(watch::layer(name, None))))
    }

    #[staticmethod]
    fn update() -> Self {
        Self(Some(Box::new(watch::update(Location::caller()))))
    }

    #[staticmethod]
    fn input() -> Self {
        Self(Some(Box::new(watch::span(Activity::Input))))
    }

    fn close(&mut self) {
        self.0 = None;
    }
}

#[pyfunction]
fn is_watched() -> bool {
    [Level::Parts, Level::Runs, Level::Results].into_iter().any(watch::is_watching)
}

#[pyfunction]
fn is_exporting() -> bool {
    watch::is_watching(Level::Parts)
}

#[pyfunction]
fn loss_is_scaled(loss: &PyTensor) {
    watch::loss_is_scaled(&loss.0);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: is_watched is_exporting loss_is_scaled);
    module.add_class::<NanCheck>()?;
    module.add_class::<Profiler>()?;
    module.add_class::<Report>()?;
    module.add_class::<Scope>()
}
