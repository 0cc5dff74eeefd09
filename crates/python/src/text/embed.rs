//! A loaded encoder that gives each text an embedding.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tinsmith::models::{Pretrained, SentenceEncoder, Tokenizer};
use tinsmith::tensor as engine;

use super::{check_signals, choose_device, load, warn, with_precision};
use crate::error::Result;

/// Ctrl-C is noticed after so many texts at most.
const TEXTS_AT_A_TIME: usize = 1024;

#[pyclass(module = "tinsmith", frozen)]
pub struct Embedder {
    tokenizer: Tokenizer,
    model: SentenceEncoder,
}

#[pymethods]
impl Embedder {
    #[new]
    fn new(py: Python<'_>, model: PathBuf, precision: Option<&str>, device: Option<&str>) -> Result<Self> {
        Ok(py.detach(|| -> engine::Result<Self> {
            let (device, source) = (choose_device(device)?, with_precision(Pretrained::open(model)?, precision)?);
            Ok(Self { tokenizer: source.tokenizer()?, model: load(&source, &device)? })
        })?)
    }

    #[getter]
    fn width(&self) -> usize {
        self.model.width()
    }

    fn embed<'py>(&self, py: Python<'py>, texts: Vec<String>) -> Result<Bound<'py, PyByteArray>> {
        Ok(PyByteArray::new(py, &py.detach(|| self.bytes(&texts))?))
    }
}

impl Embedder {
    fn bytes(&self, texts: &[String]) -> engine::Result<Vec<u8>> {
        let (mut bytes, mut cut) = (Vec::new(), 0);
        for texts in texts.chunks(TEXTS_AT_A_TIME) {
            check_signals()?;
            let tokens = texts.iter().map(|text| self.tokenizer.encode(text));
            let tokens = tokens.inspect(|text| cut += usize::from(text.as_ref().is_ok_and(|text| text.truncated)));
            for row in self.tokenizer.predict(&self.model, tokens) {
                let row = row?;
                if !row.iter().all(|value| value.is_finite()) {
                    let reason = "it is not finite: the weights are damaged, or the model overflows in f16";
                    return Err(engine::Error::new(engine::ErrorKind::NotFinite, "an embedding", reason));
                }
                bytes.extend(row.iter().flat_map(|value| value.to_ne_bytes()));
            }
        }
        if cut > 0 {
            warn(&format!("texts that were cut to the model's {} tokens: {cut}", self.tokenizer.max_length()))?;
        }
        Ok(bytes)
    }
}
