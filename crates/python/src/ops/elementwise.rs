//! Functions of each element.

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, Tensor};

use super::functions;
use super::shared::once;
use crate::add_functions;
use crate::device::together;
use crate::error::Result;
use crate::tensor::{Operand, PyDType, PyTensor, wrap};

fn pair(a: &Operand, b: &Operand) -> engine::Result<[Tensor; 2]> {
    together([&a.beside(b.tensor())?, &b.beside(a.tensor())?])
}

macro_rules! unary {
    ($($name:ident)*) => {
        functions!(register_unary: $($name(x) = once(stringify!($name), &[x], || x.$name());)*);
    };
}

macro_rules! binary {
    ($($name:ident $(= $function:expr)?,)*) => {
        $(#[pyfunction]
        fn $name(a: Operand, b: Operand) -> Result<PyTensor> {
            let [a, b] = pair(&a, &b)?;
            wrap(once(stringify!($name), &[&a, &b], || binary!(@apply $name $($function)?)(&a, &b)))
        })*

        fn register_binary(module: &Bound<'_, PyModule>) -> PyResult<()> {
            add_functions!(module: $($name)*);
            Ok(())
        }
    };
    (@apply $name:ident) => { Tensor::$name };
    (@apply $name:ident $function:expr) => { $function };
}

unary! {
    abs sign floor ceil round square sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfc erfinv lgamma i0 is_nan is_finite is_inf signbit bitwise_invert
    sigmoid relu relu6 gelu gelu_tanh silu hard_sigmoid hard_silu softplus
}

binary! {
    add = std::ops::Add::add, subtract = std::ops::Sub::sub, multiply = std::ops::Mul::mul,
    divide = std::ops::Div::div, remainder = std::ops::Rem::rem,
    logical_and = std::ops::BitAnd::bitand, logical_or = std::ops::BitOr::bitor,
    floor_divide, divide_no_nan, pow, maximum, minimum, logaddexp, atan2, gammainc,
    equal, not_equal, less, less_equal, greater, greater_equal,
    bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift,
}

functions! { register_others:
    negative(x) = once("negative", &[x], || -x);
    logical_not(x) = !x;
    cast(x, dtype: PyDType) = once(dtype.0.numpy_name(), &[x], || x.cast(dtype.0));
    round_to(x, decimals: i32) = x.round_to(decimals);
    elu(x, alpha: f32) = x.elu(alpha);
    squareplus(x, b: f32) = x.squareplus(b);
    stop_gradient(x) = Ok(x.stop_gradient());
    alias(x) = Ok(x.alias());
}

#[pyfunction]
fn select(condition: &PyTensor, if_true: Operand, if_false: Operand) -> Result<PyTensor> {
    let [if_true, if_false] = pair(&if_true, &if_false)?;
    let [condition, if_true, if_false] = together([&condition.0, &if_true, &if_false])?;
    wrap(condition.select(if_true, if_false))
}

#[pyfunction]
fn clip(x: &PyTensor, low: Operand, high: Operand) -> Result<PyTensor> {
    let [x, low, high] = together([&x.0, &low.beside(Some(&x.0))?, &high.beside(Some(&x.0))?])?;
    wrap(x.clip(low, high))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: select clip);
    register_unary(module)?;
    register_binary(module)?;
    register_others(module)
}
