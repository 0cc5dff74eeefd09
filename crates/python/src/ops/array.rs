//! Views, joins, reductions, indices, sorting, products and Fourier transforms.

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, INFER, Keep, QuantileMethod, Side, Tensor};

use super::functions;
use crate::add_functions;
use crate::device::{gather_all, together};
use crate::error::{Result, invalid};
use crate::tensor::{Operand, PyTensor, unwrap_all, wrap, wrap_all};

type Pair = (PyTensor, PyTensor);

fn wrap_pair(result: engine::Result<(Tensor, Tensor)>) -> Result<Pair> {
    Ok(result.map(|(a, b)| (PyTensor(a), PyTensor(b)))?)
}

macro_rules! reductions {
    ($($name:ident)*) => {
        functions! { register_reductions:
            $($name(x, axes: Vec<isize>, keep: bool) = if keep { x.$name(Keep(axes)) } else { x.$name(axes) };)*
        }
    };
}

reductions!(sum prod max min mean var norm any all logsumexp);

fn sizes(shape: Vec<isize>) -> Vec<usize> {
    shape.into_iter().map(|size| if size == -1 { INFER } else { size as usize }).collect()
}

functions! { register_of_one:
    reshape(x, shape: Vec<isize>) = x.reshape(sizes(shape));
    expand_dims(x, axis: isize) = x.expand_dims(axis);
    squeeze(x, axis: isize) = x.squeeze(axis);
    permute(x, axes: Vec<isize>) = x.permute(axes);
    swap_axes(x, a: isize, b: isize) = x.swap_axes(a, b);
    move_axis(x, source: isize, destination: isize) = x.move_axis(source, destination);
    broadcast_to(x, shape: Vec<usize>) = x.broadcast_to(shape);
    slice(x, axis: isize, start: usize, stop: usize, step: usize) = x.slice_step(axis, start..stop, step);
    index(x, axis: isize, position: isize) = x.index(axis, position);
    flip(x, axis: isize) = x.flip(axis);
    repeat(x, times: usize, axis: isize) = x.repeat(times, axis);
    tile(x, times: Vec<usize>) = x.tile(times);
    roll(x, shift: isize, axis: isize) = x.roll(shift, axis);
    tril(x, offset: i32) = x.tril(offset);
    triu(x, offset: i32) = x.triu(offset);
    diagonal(x, offset: i32, rows: isize, columns: isize) = x.diagonal(offset, rows, columns);
    argmax(x, axis: isize) = x.argmax(axis);
    argmin(x, axis: isize) = x.argmin(axis);
    cumsum(x, axis: isize) = x.cumsum(axis);
    cumprod(x, axis: isize) = x.cumprod(axis);
    cummax(x, axis: isize) = x.cummax(axis);
    cummin(x, axis: isize) = x.cummin(axis);
    sort(x, axis: isize) = x.sort(axis);
    argsort(x, axis: isize) = x.argsort(axis);
}

/// Runs an operation on operands that have been brought to one device.
pub fn joint<const N: usize>(
    x: &Tensor,
    others: [&PyTensor; N],
    work: impl FnOnce(&[Tensor]) -> engine::Result<Tensor>,
) -> engine::Result<Tensor> {
    let mut operands = Vec::from_iter([x].into_iter().chain(others.map(|other| &other.0)).cloned());
    gather_all(&mut operands)?;
    work(&operands)
}

functions! { register_of_several:
    matmul(x, other: &PyTensor) = joint(x, [other], |it| it[0].matmul(&it[1]));
    tensordot(x, other: &PyTensor, axes: Vec<isize>, other_axes: Vec<isize>) =
        joint(x, [other], |it| it[0].tensordot(&it[1], axes, other_axes));
    gather(x, indices: &PyTensor, axis: isize) = joint(x, [indices], |it| it[0].gather(&it[1], axis));
    take_along_axis(x, indices: &PyTensor, axis: isize) = joint(x, [indices], |it| it[0].take_along_axis(&it[1], axis));
    slice_update(x, axis: isize, start: usize, part: &PyTensor) =
        joint(x, [part], |it| it[0].slice_update(axis, start, &it[1]));
    slice_at(x, axis: isize, start: &PyTensor, size: usize) = joint(x, [start], |it| it[0].slice_at(axis, &it[1], size));
    slice_update_at(x, axis: isize, start: &PyTensor, part: &PyTensor) =
        joint(x, [start, part], |it| it[0].slice_update_at(axis, &it[1], &it[2]));
    searchsorted(x, values: &PyTensor, right: bool) =
        joint(x, [values], |it| it[0].searchsorted(&it[1], if right { Side::Right } else { Side::Left }));
    irfft(x, imaginary: &PyTensor, length: Option<usize>) =
        joint(x, [imaginary], |it| Tensor::irfft((&it[0], &it[1]), length));
}

#[pyfunction]
fn scatter(x: &PyTensor, indices: &PyTensor, updates: &PyTensor, axis: isize, reduction: &str) -> Result<PyTensor> {
    let [x, indices, updates] = together([&x.0, &indices.0, &updates.0])?;
    wrap(match reduction {
        "set" => x.scatter_set(&indices, &updates, axis),
        "add" => x.scatter_add(&indices, &updates, axis),
        "max" => x.scatter_max(&indices, &updates, axis),
        "min" => x.scatter_min(&indices, &updates, axis),
        "mul" => x.scatter_prod(&indices, &updates, axis),
        _ => {
            return Err(invalid(format!(
                "the reduction must be None, 'add', 'max', 'min' or 'mul', not {reduction:?}"
            )));
        }
    })
}

fn gathered(parts: Vec<PyTensor>) -> engine::Result<Vec<Tensor>> {
    let mut parts = unwrap_all(parts);
    gather_all(&mut parts).map(|()| parts)
}

#[pyfunction]
fn concat(parts: Vec<PyTensor>, axis: isize) -> Result<PyTensor> {
    wrap(Tensor::concat(gathered(parts)?, axis))
}

#[pyfunction]
fn stack(parts: Vec<PyTensor>, axis: isize) -> Result<PyTensor> {
    wrap(Tensor::stack(gathered(parts)?, axis))
}

#[pyfunction]
fn einsum(equation: &str, operands: Vec<PyTensor>) -> Result<PyTensor> {
    wrap(Tensor::einsum(equation, gathered(operands)?))
}

#[pyfunction]
fn split_sizes(x: &PyTensor, sizes: Vec<usize>, axis: isize) -> Result<Vec<PyTensor>> {
    Ok(wrap_all(x.0.split_sizes(sizes, axis)?))
}

#[pyfunction]
fn unstack(x: &PyTensor, axis: isize) -> Result<Vec<PyTensor>> {
    Ok(wrap_all(x.0.unstack(axis)?))
}

#[pyfunction]
fn pad(x: &PyTensor, widths: Vec<[usize; 2]>, value: Operand) -> Result<PyTensor> {
    let [x, value] = together([&x.0, &value.beside(Some(&x.0))?])?;
    wrap(x.pad(Vec::from_iter(widths.into_iter().map(Into::into)), value))
}

#[pyfunction]
fn top_k(x: &PyTensor, k: usize) -> Result<Pair> {
    wrap_pair(x.0.top_k(k))
}

#[pyfunction]
fn quantile(x: &PyTensor, fractions: &PyTensor, axis: isize, method: &str) -> Result<PyTensor> {
    let method = match method {
        "linear" => QuantileMethod::Linear,
        "lower" => QuantileMethod::Lower,
        "higher" => QuantileMethod::Higher,
        "midpoint" => QuantileMethod::Midpoint,
        "nearest" => QuantileMethod::Nearest,
        _ => {
            return Err(invalid(format!(
                "the method must be linear, lower, higher, midpoint or nearest, not {method:?}"
            )));
        }
    };
    wrap(joint(&x.0, [fractions], |it| it[0].quantile(&it[1], axis, method)))
}

#[pyfunction]
fn slogdet(x: &PyTensor) -> Result<Pair> {
    wrap_pair(x.0.slogdet())
}

#[pyfunction]
fn fft(real: &PyTensor, imaginary: &PyTensor, two_axes: bool, inverse: bool) -> Result<Pair> {
    let [real, imaginary] = together([&real.0, &imaginary.0])?;
    wrap_pair(match (two_axes, inverse) {
        (false, false) => Tensor::fft((&real, &imaginary)),
        (false, true) => Tensor::ifft((&real, &imaginary)),
        (true, false) => Tensor::fft2((&real, &imaginary)),
        (true, true) => Tensor::ifft2((&real, &imaginary)),
    })
}

#[pyfunction]
fn rfft(x: &PyTensor, length: Option<usize>) -> Result<Pair> {
    wrap_pair(x.0.rfft(length))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: scatter concat stack einsum split_sizes unstack pad top_k quantile slogdet fft rfft);
    register_reductions(module)?;
    register_of_one(module)?;
    register_of_several(module)
}
