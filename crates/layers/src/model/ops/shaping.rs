//! Operations that rearrange elements.

use tinsmith_formats::{Config, Value, json};
use tinsmith_tensor::{DType, INFER, Result, Tensor};

use super::{Function, axes, index, unary};

pub(super) fn read(class: &str, config: &mut Config<'_>) -> Result<Option<Function>> {
    Ok(Some(match class {
        "GetItem" => Box::new(|arguments| {
            let [x, key] = arguments.bind(["x", "key"])?;
            Ok(vec![index::get_item(&x.tensor()?, &key.value()?.unwrap_or(Value::Null))?])
        }),
        "Reshape" => {
            let sizes: Vec<isize> = config.take("newshape")?;
            let shape: Vec<_> = sizes.into_iter().map(|size| size.try_into().unwrap_or(INFER)).collect();
            unary(move |x| x.reshape(&shape))
        }
        "BroadcastTo" => {
            let shape: Vec<Option<usize>> = config.take("shape")?;
            // Keras's masks leave the sizes that it does not know to the tensor.
            unary(move |x| {
                let own = |at: usize| (at + x.rank()).checked_sub(shape.len()).map_or(1, |axis| x.shape()[axis]);
                x.broadcast_to(shape.iter().enumerate().map(|(at, size)| size.unwrap_or(own(at))).collect::<Vec<_>>())
            })
        }
        "ExpandDims" => {
            let axes: Vec<isize> = config.take("axis")?;
            unary(move |x| {
                let rank = (x.rank() + axes.len()) as isize;
                let mut places: Vec<_> = axes.iter().map(|&axis| if axis < 0 { axis + rank } else { axis }).collect();
                places.sort_unstable();
                places.into_iter().try_fold(x.clone(), |x, axis| x.expand_dims(axis as usize))
            })
        }
        "Squeeze" => match config.optional::<isize>("axis")? {
            Some(axis) => unary(move |x| x.squeeze(axis)),
            // The batch axis stays, since a last batch may have one sample.
            None => unary(|x| {
                let sizes = x.shape().iter().enumerate().filter(|&(axis, &size)| axis == 0 || size != 1);
                x.reshape(sizes.map(|(_, &size)| size).collect::<Vec<_>>())
            }),
        },
        "Transpose" => {
            let axes: Option<Vec<isize>> = config.optional("axes")?;
            unary(move |x| x.permute(axes.clone().unwrap_or_else(|| (0..x.rank() as isize).rev().collect())))
        }
        "Swapaxes" => {
            let (a, b): (isize, isize) = (config.take("axis1")?, config.take("axis2")?);
            unary(move |x| x.swap_axes(a, b))
        }
        "Flip" => {
            let axes = axes(config)?;
            unary(move |x| axes(x).into_iter().try_fold(x.clone(), |x, axis| x.flip(axis)))
        }
        "Concatenate" | "Stack" => {
            let (axis, stacks): (isize, _) = (config.take("axis")?, class == "Stack");
            Box::new(move |arguments| {
                let parts = arguments.bind(["xs"]).or_else(|_| arguments.bind(["x"]))?[0].tensors()?;
                Ok(vec![if stacks { Tensor::stack(parts, axis)? } else { Tensor::concat(parts, axis)? }])
            })
        }
        "Split" => {
            let (cuts, axis): (Value, isize) = (config.take("indices_or_sections")?, config.take("axis")?);
            Box::new(move |arguments| index::split(&arguments.bind(["x"])?[0].tensor()?, &cuts, axis))
        }
        "Repeat" => {
            let (times, axis): (usize, isize) = (config.take("repeats")?, config.take("axis")?);
            unary(move |x| x.repeat(times, axis))
        }
        "Tile" => {
            let times: Vec<usize> = config.take("repeats")?;
            unary(move |x| x.tile(&times))
        }
        "Pad" => {
            let widths: Vec<[usize; 2]> = config.take("pad_width")?;
            config.only("mode", json!("constant"))?;
            Box::new(move |arguments| {
                let [x, value] = arguments.bind(["x", "constant_values"])?;
                let (x, widths) = (x.tensor()?, Vec::from_iter(widths.iter().map(|&[before, after]| (before, after))));
                Ok(vec![match value.optional()? {
                    Some(value) => x.pad(widths, value.cast(x.dtype())?)?,
                    None => x.pad(widths, 0)?,
                }])
            })
        }
        "Take" => {
            let axis: isize = config.take("axis")?;
            Box::new(move |arguments| {
                let [x, indices] = arguments.bind(["x", "indices"])?;
                let (x, indices) = (x.tensor()?, indices.tensor()?.cast(DType::I32)?);
                let indices = indices.less(0)?.select(&indices + x.dim(axis)? as i32, &indices)?;
                Ok(vec![x.gather(&indices, axis)?])
            })
        }
        _ => return Ok(None),
    }))
}
