//! Contractions, and operations that pick elements by their places or their order.

use tinsmith_formats::{Config, FromValue, Value};
use tinsmith_tensor::{DType, Keep, Result, Tensor};

use super::{Function, unary};
use crate::model::{Argument, Arguments, Signature};

pub(super) fn read(class: &str, config: &mut Config<'_>) -> Result<Option<Function>> {
    Ok(Some(match class {
        "Einsum" => {
            let equation: String = config.take("subscripts")?;
            Box::new(move |arguments| {
                let all = Argument::List(arguments.signature.positional.clone());
                let signature = Signature { positional: vec![all], ..arguments.signature.clone() };
                let operands = Arguments { signature: &signature, ..arguments }.bind(["operands"])?;
                Ok(vec![Tensor::einsum(&equation, operands[0].tensors()?)?])
            })
        }
        "Dot" => two(|a, b| {
            if a.rank() == 0 || b.rank() == 0 {
                return a * b;
            }
            a.tensordot(b, -1, if b.rank() == 1 { -1 } else { -2 })
        }),
        "Tensordot" => {
            let axes: Value = config.take("axes")?;
            let [ours, theirs]: [Vec<isize>; 2] = match u8::try_from(axes.as_u64().unwrap_or(u64::MAX)) {
                Ok(count) => [(-isize::from(count)..0).collect(), (0..count.into()).collect()],
                Err(_) => FromValue::from_value(&axes).map_err(|error| config.error("axes", error))?,
            };
            two(move |a, b| a.tensordot(b, &ours[..], &theirs[..]))
        }
        "TakeAlongAxis" => {
            let axis: isize = config.take("axis")?;
            Box::new(move |arguments| {
                let [x, indices] = arguments.bind(["x", "indices"])?;
                let (x, indices) = (x.tensor()?, indices.tensor()?.cast(DType::I32)?);
                let indices = indices.less(0)?.select(&indices + x.dim(axis)? as i32, &indices)?;
                Ok(vec![x.take_along_axis(&indices, axis)?])
            })
        }
        "Sort" | "Argsort" => {
            let (axis, sorts): (isize, _) = (config.take("axis")?, class == "Sort");
            unary(move |x| if sorts { x.sort(axis) } else { x.argsort(axis) })
        }
        "TopK" => {
            let k: usize = config.take("k")?;
            ["sorted", "is_stable"].into_iter().for_each(|option| config.harmless(option));
            Box::new(move |arguments| Ok(<[_; 2]>::from(arguments.bind(["x"])?[0].tensor()?.top_k(k)?).to_vec()))
        }
        "Tril" | "Triu" => {
            let (k, is_lower): (i32, _) = (config.take("k")?, class == "Tril");
            unary(move |x| if is_lower { x.tril(k) } else { x.triu(k) })
        }
        "Roll" => {
            let (shifts, axes): (Vec<isize>, Vec<isize>) = (config.take("shift")?, config.take("axis")?);
            if shifts.len() != axes.len() && shifts.len() != 1 {
                return Err(config.error("shift", "there must be one, or one for each axis").into());
            }
            unary(move |x| {
                axes.iter().zip(shifts.iter().cycle()).try_fold(x.clone(), |x, (&axis, &shift)| x.roll(shift, axis))
            })
        }
        "Moveaxis" => {
            let (from, to): (isize, isize) = (config.take("source")?, config.take("destination")?);
            unary(move |x| x.move_axis(from, to))
        }
        "Unstack" => {
            let axis: isize = config.take("axis")?;
            config.harmless("num");
            Box::new(move |arguments| arguments.bind(["x"])?[0].tensor()?.unstack(axis))
        }
        "Moments" => {
            let (axes, keep): (Vec<isize>, _) = (config.take("axes")?, config.optional("keepdims")? == Some(true));
            config.harmless("synchronized");
            Box::new(move |arguments| {
                let (x, axes) = (arguments.bind(["x"])?[0].tensor()?, &axes[..]);
                Ok(if keep { vec![x.mean(Keep(axes))?, x.var(Keep(axes))?] } else { vec![x.mean(axes)?, x.var(axes)?] })
            })
        }
        _ => return Ok(None),
    }))
}

fn two(function: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Function {
    Box::new(move |arguments| {
        let [a, b] = arguments.bind(["x1", "x2"])?;
        Ok(vec![function(&a.tensor()?, &b.tensor()?)?])
    })
}
