//! Operations on each element, and reductions.

use tinsmith_formats::{Config, Configured, Value, by_name, json};
use tinsmith_tensor::{DType, Keep, Result, Tensor};

use super::{Function, axes, unary};
use crate::model::{Argument, BoundArgument, DTYPES};
use crate::{Activation, Context, Layer, ReLU};

pub(super) fn read(class: &str, config: &mut Config<'_>) -> Result<Option<Function>> {
    if let Some(function) = plain(class).map(unary).or_else(|| binary(class)) {
        return Ok(Some(function));
    }
    if let Some(activation) = activation(class, config)? {
        return Ok(Some(unary(move |x| activation.apply(x))));
    }
    Ok(Some(match class {
        "Where" => Box::new(|arguments| {
            let [condition, a, b] = arguments.bind(["condition", "x1", "x2"])?;
            let [a, b] = pair(a, b)?;
            Ok(vec![truth(&condition.tensor()?)?.select(a, b)?])
        }),
        "Clip" => {
            let (low, high): (f32, f32) = (config.take("x_min")?, config.take("x_max")?);
            unary(move |x| if x.dtype().is_float() { x.clip(low, high) } else { x.clip(low as i32, high as i32) })
        }
        "Elu" => {
            let alpha = config.take("alpha")?;
            unary(move |x| x.elu(alpha))
        }
        "ReLU" => {
            let layer = ReLU::from_config(config)?;
            unary(move |x| layer.forward(x, &mut Context::inference()))
        }
        "Round" => {
            let decimals: i32 = config.optional("decimals")?.unwrap_or(0);
            unary(move |x| x.round_to(decimals))
        }
        "Cast" => {
            let dtype = dtype(config)?.unwrap_or(DType::F32);
            unary(move |x| x.cast(dtype))
        }
        "ZerosLike" | "OnesLike" => {
            let (dtype, like) =
                (dtype(config)?, if class == "OnesLike" { Tensor::ones_like } else { Tensor::zeros_like });
            // Older files pass the type to the call.
            Box::new(move |arguments| {
                let [x, given] = arguments.bind(["x", "dtype"])?;
                let (x, given) = (x.tensor()?, given.value::<Value>()?.map(|name| by_name(DTYPES, &name)).transpose()?);
                Ok(vec![like(&x).cast(given.or(dtype).unwrap_or(x.dtype()))?])
            })
        }
        "OneHot" => {
            let (classes, dtype) = (config.take("num_classes")?, dtype(config)?.unwrap_or(DType::F32));
            config.only("axis", json!(-1)).and(config.only("sparse", json!(false)))?;
            unary(move |x| x.cast(DType::I32)?.one_hot(classes)?.cast(dtype))
        }
        "Softmax" | "LogSoftmax" => {
            let axis: isize = config.take("axis")?;
            let function = if class == "Softmax" { Tensor::softmax } else { Tensor::log_softmax };
            unary(move |x| function(x, axis))
        }
        "Normalize" => {
            let (axes, epsilon) = (axes(config)?, config.optional("epsilon")?.unwrap_or(1e-7f32));
            config.only("order", json!(2))?;
            unary(move |x| x * x.square()?.sum(Keep(axes(x)))?.maximum(epsilon * epsilon)?.rsqrt())
        }
        "Cumsum" => {
            let axis: isize = config.take("axis")?;
            config.only("dtype", Value::Null)?;
            unary(move |x| x.cumsum(axis))
        }
        "Argmax" | "Argmin" => {
            let (axis, keep): (isize, _) = (config.take("axis")?, config.optional("keepdims")? == Some(true));
            let function = if class == "Argmax" { Tensor::argmax } else { Tensor::argmin };
            unary(move |x| if keep { function(x, axis)?.expand_dims(axis) } else { function(x, axis) })
        }
        _ => return reduction(class, config),
    }))
}

fn plain(class: &str) -> Option<fn(&Tensor) -> Result<Tensor>> {
    Some(match class {
        "Abs" | "Absolute" => Tensor::abs,
        "Ceil" => Tensor::ceil,
        "Copy" => |x| Ok(x.clone()),
        "Cos" => Tensor::cos,
        "Cosh" => Tensor::cosh,
        "Erf" => Tensor::erf,
        "Exp" => Tensor::exp,
        "Expm1" => Tensor::expm1,
        "Floor" => Tensor::floor,
        "Isfinite" => Tensor::is_finite,
        "Isinf" => Tensor::is_inf,
        "Isnan" => Tensor::is_nan,
        "Log" => Tensor::log,
        "Log10" => Tensor::log10,
        "Log2" => Tensor::log2,
        "Log1p" => Tensor::log1p,
        "LogicalNot" => |x| x.equal(x.zeros_like()),
        "Negative" => |x| -x,
        "Reciprocal" => |x| 1.0 / x,
        "Rsqrt" => Tensor::rsqrt,
        "Sigmoid" => Tensor::sigmoid,
        "Sign" => Tensor::sign,
        "Sin" => Tensor::sin,
        "Sinh" => Tensor::sinh,
        "Sqrt" => Tensor::sqrt,
        "Square" => Tensor::square,
        "StopGradient" => |x| Ok(x.stop_gradient()),
        "Tan" => Tensor::tan,
        "Tanh" => Tensor::tanh,
        _ => return None,
    })
}

pub(super) fn binary(class: &str) -> Option<Function> {
    let function: fn(&Tensor, &Tensor) -> Result<Tensor> = match class {
        "Add" => |a, b| a + b,
        "Subtract" => |a, b| a - b,
        "Multiply" => |a, b| a * b,
        "Divide" | "TrueDivide" => |a, b| if a.dtype().is_float() { a / b } else { a.cast(DType::F32)? / b },
        "DivideNoNan" => |a, b| a.divide_no_nan(b),
        "Logaddexp" => |a, b| a.logaddexp(b),
        "FloorDivide" => |a, b| a.floor_divide(b),
        "Mod" => |a, b| a % b,
        "Power" => |a, b| a.pow(b),
        "Maximum" => |a, b| a.maximum(b),
        "Minimum" => |a, b| a.minimum(b),
        "Matmul" => Tensor::matmul,
        "Equal" => |a, b| a.equal(b),
        "NotEqual" => |a, b| a.not_equal(b),
        "Less" => |a, b| a.less(b),
        "LessEqual" => |a, b| a.less_equal(b),
        "Greater" => |a, b| a.greater(b),
        "GreaterEqual" => |a, b| a.greater_equal(b),
        "LogicalAnd" => |a, b| truth(a)? & truth(b),
        "LogicalOr" => |a, b| truth(a)? | truth(b),
        "LogicalXor" => |a, b| truth(a)?.not_equal(truth(b)),
        _ => return None,
    };
    Some(Box::new(move |arguments| {
        let [a, b] = arguments.bind(["x1", "x2"])?;
        let [a, b] = pair(a, b)?;
        Ok(vec![function(&a, &b)?])
    }))
}

/// Two operands. A constant takes the other's type if that is a float, so that it does not widen an `f16`.
fn pair(a: BoundArgument<'_>, b: BoundArgument<'_>) -> Result<[Tensor; 2]> {
    let (x, y) = (a.tensor()?, b.tensor()?);
    match (a.argument, b.argument) {
        (Some(Argument::Value(_)), _) if y.dtype().is_float() => Ok([x.cast(y.dtype())?, y]),
        (_, Some(Argument::Value(_))) if x.dtype().is_float() => Ok([x.clone(), y.cast(x.dtype())?]),
        _ => Ok([x, y]),
    }
}

fn truth(x: &Tensor) -> Result<Tensor> {
    x.cast(DType::Bool)
}

fn dtype(config: &mut Config<'_>) -> Result<Option<DType>> {
    let name = config.optional::<Value>("dtype")?;
    Ok(name.map(|name| by_name(DTYPES, &name).map_err(|error| config.error("dtype", error))).transpose()?)
}

fn activation(class: &str, config: &mut Config<'_>) -> Result<Option<Activation>> {
    Ok(Some(match class {
        "Relu" => Activation::Relu,
        "Relu6" => Activation::Relu6,
        "Selu" => Activation::Selu,
        "Silu" => Activation::Silu,
        "HardSilu" => Activation::HardSilu,
        "HardSigmoid" => Activation::HardSigmoid,
        "LogSigmoid" => Activation::LogSigmoid,
        "Softplus" => Activation::Softplus,
        "Softsign" => Activation::Softsign,
        "LeakyRelu" => Activation::Leaky { negative_slope: config.take("negative_slope")? },
        "Gelu" if config.take("approximate")? => Activation::GeluTanh,
        "Gelu" => Activation::Gelu,
        "HardTanh" => Activation::HardTanh,
        "TanhShrink" => Activation::TanhShrink,
        "SparsePlus" => Activation::SparsePlus,
        "SparseSigmoid" => Activation::SparseSigmoid,
        "Threshold" => {
            Activation::Threshold { threshold: config.take("threshold")?, default: config.take("default_value")? }
        }
        "Celu" => config.only("alpha", json!(1)).map(|()| Activation::Celu)?,
        "Glu" => config.only("axis", json!(-1)).map(|()| Activation::Glu)?,
        "Sparsemax" => config.only("axis", json!(-1)).map(|()| Activation::Sparsemax)?,
        "Squareplus" => config.only("b", json!(4)).map(|()| Activation::Squareplus)?,
        "HardShrink" => config.only("threshold", json!(0.5)).map(|()| Activation::HardShrink)?,
        "SoftShrink" => config.only("threshold", json!(0.5)).map(|()| Activation::SoftShrink)?,
        _ => return Ok(None),
    }))
}

fn reduction(class: &str, config: &mut Config<'_>) -> Result<Option<Function>> {
    let function: fn(&Tensor, Keep<&[isize]>) -> Result<Tensor> = match class {
        "Sum" => |x, axes| x.sum(axes),
        "Prod" => |x, axes| x.prod(axes),
        "Mean" => |x, axes| x.mean(axes),
        "Var" => |x, axes| x.var(axes),
        "Std" => |x, axes| x.std(axes),
        "Max" | "Amax" => |x, axes| x.max(axes),
        "Min" | "Amin" => |x, axes| x.min(axes),
        "Any" => |x, axes| truth(x)?.any(axes),
        "All" => |x, axes| truth(x)?.all(axes),
        "Logsumexp" => |x, axes| x.logsumexp(axes),
        "Norm" => |x, axes| x.square()?.sum(axes)?.sqrt(),
        _ => return Ok(None),
    };
    let (axes, keep) = (axes(config)?, config.optional("keepdims")? == Some(true));
    ["initial", "dtype", "ord"].into_iter().try_for_each(|option| config.only(option, Value::Null))?;
    Ok(Some(unary(move |x| {
        let axes = axes(x);
        let y = function(x, Keep(&axes))?;
        let stays =
            |axis: usize| keep || !axes.iter().any(|other| other.rem_euclid(x.rank() as isize) == axis as isize);
        y.reshape((0..x.rank()).filter(|&axis| stays(axis)).map(|axis| y.shape()[axis]).collect::<Vec<_>>())
    })))
}
