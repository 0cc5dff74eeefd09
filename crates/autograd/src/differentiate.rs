//! Gradients of a closure, for a model's parameters or for inputs.

use std::collections::BTreeSet;
use std::io::{Write, stderr};
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use tinsmith_tensor::{Error, ErrorKind, Gradients, Module, Param, Result, Tensor, watch};

use crate::tape::{GradientsById, Tape};

/// Runs `loss`, which gives one number, and finds its gradient for each trainable parameter of `model`.
///
/// As in Keras, parameters that the loss does not depend on are left out and named in a warning, once;
/// if that is all of them, it is an error.
#[track_caller]
pub fn value_and_grad<M: Module + ?Sized>(
    model: &M,
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<(Tensor, Gradients)> {
    let (loss, (), gradients) = value_and_grad_with(model, || Ok((loss()?, ())))?;
    Ok((loss, gradients))
}

/// As [`value_and_grad`], for a closure that returns something beside the loss, such as the predictions.
#[track_caller]
pub fn value_and_grad_with<M: Module + ?Sized, T>(
    model: &M,
    loss: impl FnOnce() -> Result<(Tensor, T)>,
) -> Result<(Tensor, T, Gradients)> {
    watch::name_params(model);
    let mut params = model.params();
    params.retain(Param::is_trainable);
    // In a scope of their own, these reads start no layer in a profile.
    let scope = watch::layer("", None);
    let sources: Vec<_> = params.iter().map(Param::value).collect();
    drop(scope);
    let (loss, extra, mut by_id) = differentiate("value_and_grad", &sources, loss)?;
    let found = params.iter().zip(&sources).filter_map(|(param, x)| Some((param.clone(), by_id.remove(&x.id())?)));
    let gradients: Gradients = found.collect();
    if gradients.iter().len() < params.len() {
        report_missing(model, &gradients)?;
    }
    Ok((loss, extra, gradients))
}

/// Runs `function`, which gives one number, and finds its gradient for each of `inputs`.
/// That is zero for an input that it does not depend on.
#[track_caller]
pub fn value_and_grad_of<const N: usize>(
    inputs: [&Tensor; N],
    function: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
) -> Result<(Tensor, [Tensor; N])> {
    if let Some(input) = inputs.iter().find(|input| !input.dtype().is_float() || input.dtype().is_quantized()) {
        let reason =
            format!("only plain floats have gradients, but the input {:?} holds {}", input.shape(), input.dtype());
        return Err(Error::new(ErrorKind::Gradient, "grad", reason));
    }
    // Under new ids, so that the same tensor captured by the closure, or given twice, is not taken for the input.
    let sources = inputs.map(|x| x.alias().with_attachment_of(x));
    let (value, (), mut by_id) = differentiate("grad", &sources, || Ok((function(sources.each_ref())?, ())))?;
    Ok((value, sources.map(|x| by_id.remove(&x.id()).unwrap_or_else(|| x.zeros_like()))))
}

/// The gradient at `input` of a function that gives one number.
#[track_caller]
pub fn grad(input: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (_, [gradient]) = value_and_grad_of([input], |[x]| function(x))?;
    Ok(gradient)
}

#[track_caller]
fn differentiate<T>(
    name: &str,
    sources: &[Tensor],
    function: impl FnOnce() -> Result<(Tensor, T)>,
) -> Result<(Tensor, T, GradientsById)> {
    let ((value, extra), tape) = Tape::record(sources, function)?;
    if value.size() != 1 || !value.dtype().is_float() {
        let (shape, dtype) = (value.shape(), value.dtype());
        let reason = format!("the closure must give one float, such as a mean, not {shape:?} {dtype}");
        return Err(Error::new(ErrorKind::Gradient, name, reason));
    }
    let by_id = tape.backward([(value.id(), value.ones_like())])?;
    Ok((value, extra, by_id))
}

#[cold]
#[track_caller]
fn report_missing<M: Module + ?Sized>(model: &M, gradients: &Gradients) -> Result<()> {
    static WARNED: Mutex<BTreeSet<(&Location<'_>, String)>> = Mutex::new(BTreeSet::new());

    let reached: rustc_hash::FxHashSet<_> = gradients.iter().map(|(param, _)| param).collect();
    let mut missing = model.named_params();
    missing.retain(|(_, param)| param.is_trainable() && !reached.contains(param));
    let list =
        |params: &[(String, Param)]| Vec::from_iter(params.iter().map(|(path, _)| format!("`{path}`"))).join(", ");
    if reached.is_empty() {
        let reason = format!("the loss depends on none of the trainable parameters: {}", list(&missing));
        return Err(Error::new(ErrorKind::Gradient, "value_and_grad", reason));
    }
    let here = Location::caller();
    let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
    missing.retain(|(path, _)| warned.insert((here, path.clone())));
    if !missing.is_empty() {
        _ = writeln!(
            stderr(),
            "warning: the loss does not depend on {}; freeze what is not to be trained ({here})",
            list(&missing)
        );
    }
    Ok(())
}
