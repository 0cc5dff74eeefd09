//! Computes each scalar expression of a step once.
//!
//! A Keras optimizer works out its bias corrections again for every weight. Left so, a step would have a chain of tiny
//! kernels for each.

use std::cell::RefCell;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use tinsmith::tensor::watch::{Level, is_watching};
use tinsmith::tensor::{DType, Result, Tensor};

use crate::add_functions;
use crate::tensor::constant;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Number(u64, DType),
    Tensor(u64),
}

#[derive(Default)]
struct Known {
    results: FxHashMap<(&'static str, Vec<Identity>), Tensor>,
    /// For each repeat of a result, the first one's id.
    firsts: FxHashMap<u64, u64>,
}

thread_local!(static KNOWN: RefCell<Option<Known>> = const { RefCell::new(None) });

/// The result of `work`, which is the function `name` of `operands`.
pub fn once(name: &'static str, operands: &[&Tensor], work: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    // A tape must see every operation.
    if operands.iter().any(|x| x.rank() > 0) || is_watching(Level::Calls) || KNOWN.with_borrow(Option::is_none) {
        return work();
    }
    let mut known = KNOWN.take().unwrap_or_default();
    let identity = |x: &&Tensor| match constant(x) {
        Some(number) => Identity::Number(number.to_bits(), x.dtype()),
        None => Identity::Tensor(known.firsts.get(&x.id()).copied().unwrap_or(x.id())),
    };
    let key = (name, operands.iter().map(identity).collect());
    let result = match known.results.get(&key) {
        // Under an id of its own, since a later tape may watch the one and not the other.
        Some(first) => Ok(first.alias()).inspect(|repeat| _ = known.firsts.insert(repeat.id(), first.id())),
        None => work().inspect(|first| _ = known.results.insert(key, first.clone())),
    };
    KNOWN.set(Some(known));
    result
}

#[pyfunction]
fn share_scalars(is_on: bool) {
    KNOWN.set(is_on.then(Known::default));
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: share_scalars);
    Ok(())
}
