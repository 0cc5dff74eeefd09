//! Pretrained models on lists of strings. Their work runs with the interpreter's lock released.

mod embed;
mod finetune;
mod generate;

use std::path::Path;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tinsmith::models::{Architecture, ModelKind, Pretrained};
use tinsmith::tensor::{self as engine, DType, Device, Error, ErrorKind};

use crate::device::named;
use crate::error::carried;

/// Such a model is large enough that any real GPU is the faster device.
fn choose_device(name: Option<&str>) -> engine::Result<Device> {
    match name {
        Some(name) => name.parse(),
        None => named()?.map_or_else(Device::auto, Ok),
    }
}

/// As the command's `--precision` takes it.
fn with_precision(source: Pretrained, precision: Option<&str>) -> engine::Result<Pretrained> {
    match precision {
        Some("f32") => source.with_dtype(DType::F32),
        Some("f16") => source.with_dtype(DType::F16),
        Some("bf16") => source.with_dtype(DType::BF16),
        Some(other) => Err(refusal("precision", format!("it must be 'f32', 'f16' or 'bf16', not '{other}'"))),
        None if source.kind() == ModelKind::LanguageModel => Ok(source.with_stored_dtype()),
        None => Ok(source),
    }
}

/// As the command's `--quantize` and `--adapter` take them.
fn with_changes(source: Pretrained, bits: Option<i64>, adapter: Option<&Path>) -> engine::Result<Pretrained> {
    let source = match bits {
        None => source,
        Some(4) => source.with_quantization(DType::Q4_0)?,
        Some(8) => source.with_quantization(DType::Q8_0)?,
        Some(other) => return Err(refusal("quantize", format!("it must be 4 or 8, not {other}"))),
    };
    adapter.into_iter().try_fold(source, Pretrained::with_adapter)
}

fn load<M: Architecture>(source: &Pretrained, device: &Device) -> engine::Result<M> {
    let mut loaded = device.scope(|| source.load())?;
    // The last note is then that another head goes unused, as in most encoders, which is nothing to warn of.
    if !loaded.unused_weights.is_empty() {
        loaded.notes.pop();
    }
    loaded.notes.iter().try_for_each(|note| warn(note)).map(|()| loaded.model)
}

/// PyO3 reports a setting of a wrong type as a field of ours, where the user gave a keyword of that name.
fn by_keyword(py: Python<'_>, error: PyErr) -> PyErr {
    match (error.to_string().rsplit_once("Settings."), error.cause(py)) {
        (Some((_, keyword)), Some(cause)) => PyTypeError::new_err(format!("{keyword}: {}", cause.value(py))),
        _ => error,
    }
}

fn refusal(subject: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Argument, subject, reason)
}

/// It fails if the user has made warnings errors.
fn warn(message: &str) -> engine::Result<()> {
    let warn = |py: Python<'_>| py.import("tinsmith._texts")?.call_method1("warn", (message,)).map(drop);
    Python::attach(warn).map_err(carried)
}

/// Lets Ctrl-C end the work.
pub fn check_signals() -> engine::Result<()> {
    Python::attach(|py| py.check_signals()).map_err(carried)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(finetune::finetune, module)?)?;
    module.add_class::<embed::Embedder>()?;
    module.add_class::<generate::Generator>()
}
