//! The ONNX nodes for each operation.

mod attention;
mod elementwise;
mod recurrent;
mod shaping;
mod windows;

use tinsmith_layers::tensor::record::Reducer;
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use crate::builder::{Builder, Form, Name};
use crate::merged::Instruction;
use crate::proto::{FLOAT, INT32, INT64, float, int, signed, text};
use crate::recording::{Id, Op};
use crate::sizes::Size;

/// A result, and the form that it has.
type Emitted = (Form, Name);

impl Builder<'_> {
    /// Adds the nodes for an instruction that is not constant.
    pub fn emit(&mut self, at: usize) -> Result<()> {
        let instruction = &self.program.instructions[at];
        let results = match &instruction.op {
            &Op::Split(axis) => self.split(instruction, axis)?,
            Op::Recurrent(options) => {
                self.recurrent(instruction, options)?.into_iter().map(|name| (Form::Plain, name)).collect()
            }
            _ => vec![self.single(instruction)?],
        };
        results.into_iter().enumerate().for_each(|(index, (form, name))| self.define((at, index), form, name));
        Ok(())
    }

    /// The operations that can leave the channels first.
    fn single(&mut self, instruction: &Instruction) -> Result<Emitted> {
        let Instruction { op, inputs, number, .. } = instruction;
        let shape = &instruction.results[0].shape;
        match op {
            &Op::Map(func) => self.map(instruction, func),
            Op::Relu => self.unary(inputs[0], |builder, x| builder.op("Relu", &[x])),
            &Op::Gelu { tanh } => self.unary(inputs[0], |builder, x| {
                builder.node("Gelu", &[x], [text("approximate", if tanh { "tanh" } else { "none" })])
            }),
            &Op::Slice { axis, step } => self.slice(inputs[0], axis, [*number, shape[axis]], step),
            &Op::ClampedSlice { axis, bounds, step } => self.clamped(inputs[0], axis, bounds, step),
            Op::BilinearResize => Ok((Form::ChannelsFirst, self.bilinear(inputs[0], shape)?)),
            &Op::Flip(axis) => {
                let (x, axis) = self.any_form(inputs[0], axis)?;
                Ok((self.form_of(inputs[0]), self.flip(&x, axis)))
            }
            &Op::Concat(axis) => {
                let form = self.shared_form(inputs, shape.len());
                let parts = inputs.iter().map(|&part| self.get(part, form)).collect::<Result<Vec<_>>>()?;
                Ok((form, self.concat(&parts, form.axis(axis, shape.len()))))
            }
            Op::Reduce(reducer, axes) => {
                let operator = match reducer {
                    Reducer::Sum => "ReduceSum",
                    Reducer::Prod => "ReduceProd",
                    Reducer::Max => "ReduceMax",
                    Reducer::Min => "ReduceMin",
                };
                self.reduce(operator, inputs[0], axes, true)
            }
            Op::Mean { axes, keep } => self.reduce("ReduceMean", inputs[0], axes, *keep),
            Op::Windowed(op, window, padding) => {
                Ok((Form::ChannelsFirst, self.windowed(instruction, *op, window, padding)?))
            }
            &Op::BatchNorm { axis, epsilon } => self.batch_norm(inputs, axis, epsilon),
            _ => Ok((Form::Plain, self.in_plain_form(instruction)?)),
        }
    }

    fn in_plain_form(&mut self, instruction: &Instruction) -> Result<Name> {
        let Instruction { op, inputs, number, .. } = instruction;
        let (shape, dtype) = (&instruction.results[0].shape[..], instruction.results[0].dtype);
        match op {
            Op::Filled => return self.filled(*number, shape, dtype),
            Op::Positions(strides) => return self.positions(strides, shape),
            Op::Reshape => return self.reshape(inputs[0], shape),
            &Op::Update(axis) => return self.update(inputs, axis, *number),
            &Op::Attention { offset, scale } => return self.attention(inputs, offset, scale),
            Op::Unsupported(name) => {
                return Err(Error::new(ErrorKind::Argument, name, "it cannot be exported"));
            }
            _ => {}
        }
        let names = inputs.iter().map(|&input| self.plain(input)).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        Ok(match op {
            Op::Broadcast => self.expand(names[0], self.shape_of(inputs[0]), shape)?,
            Op::Permute(order) if order.is_sorted() => names[0].into(),
            Op::Permute(order) => self.transpose(names[0], order),
            &Op::CumSum(axis) => self.cumsum(names[0], axis),
            &Op::Softmax(axis) | &Op::LogSoftmax(axis) => {
                let x = self.floats(inputs[0], names[0]);
                self.node(
                    if matches!(op, Op::Softmax(_)) { "Softmax" } else { "LogSoftmax" },
                    &[&x],
                    [int("axis", axis)],
                )
            }
            &Op::LayerNorm { axis, epsilon } => {
                self.node("LayerNormalization", &names, [int("axis", axis), float("epsilon", epsilon)])
            }
            Op::TakeRows => {
                let indices = self.expand(names[1], self.shape_of(inputs[1]), shape)?;
                self.node("GatherElements", &[names[0], &indices], [int("axis", 1)])
            }
            Op::SumIntoRows => {
                let indices = self.expand(names[1], self.shape_of(inputs[1]), self.shape_of(inputs[0]))?;
                let zeros = self.filled(Size::of(0), shape, dtype)?;
                self.node("ScatterElements", &[&zeros, &indices, names[0]], [int("axis", 1), text("reduction", "add")])
            }
            Op::Matmul => self.op("MatMul", &names),
            &Op::Gather(axis) => self.node("Gather", &names, [int("axis", axis)]),
            &Op::ArgSort { descending } => {
                let order = self.order(names[0], shape[shape.len() - 1], descending)?;
                self.cast(&order, INT32)
            }
            _ => return Err(Error::new(ErrorKind::Argument, format!("{op:?}"), "it cannot be exported")),
        })
    }

    /// Channels first, if any input of the result's rank has them so.
    fn shared_form(&self, inputs: &[Id], rank: usize) -> Form {
        let is_first = |&id: &Id| self.form_of(id) == Form::ChannelsFirst && self.shape_of(id).len() == rank;
        if inputs.iter().any(is_first) { Form::ChannelsFirst } else { Form::Plain }
    }

    /// The value `id`, which has this name, as floats.
    fn floats(&mut self, id: Id, name: &str) -> Name {
        if self.program.value(id).dtype.is_float() { name.into() } else { self.cast(name, FLOAT) }
    }

    fn unary(&mut self, input: Id, node: impl FnOnce(&mut Self, &str) -> Name) -> Result<Emitted> {
        let form = self.form_of(input);
        let x = self.get(input, form)?;
        let x = self.floats(input, &x);
        Ok((form, node(self, &x)))
    }

    fn reduce(&mut self, operator: &str, input: Id, axes: &[usize], keep: bool) -> Result<Emitted> {
        let rank = self.shape_of(input).len();
        let is_global = axes.len() + 2 == rank && (1..rank - 1).all(|axis| axes.contains(&axis));
        let form = if keep || is_global { self.form_of(input) } else { Form::Plain };
        let mut x = self.get(input, form)?;
        if operator == "ReduceMean" {
            x = self.floats(input, &x);
        }
        let axes = signed(&Vec::from_iter(axes.iter().map(|&axis| form.axis(axis, rank))));
        let y = if axes.is_empty() {
            x
        } else if is_global && form == Form::ChannelsFirst && operator == "ReduceMean" {
            let pooled = self.op("GlobalAveragePool", &[&x]);
            if keep { pooled } else { self.op("Flatten", &[&pooled]) }
        } else {
            let axes = self.ints(&axes);
            self.node(operator, &[&x, &axes], [int("keepdims", keep.into())])
        };
        Ok((if keep { form } else { Form::Plain }, y))
    }

    fn cumsum(&mut self, x: &str, axis: usize) -> Name {
        let axis = self.scalar(axis as f32, DType::I32);
        self.op("CumSum", &[x, &axis])
    }

    /// The `i64`s that sort the last axis. Of equals, the first leads.
    fn order(&mut self, x: &str, length: Size, descending: bool) -> Result<Name> {
        let length = self.size(length)?;
        Ok(self.many("TopK", &[x, &length], vec![int("largest", descending.into())], 2).remove(1))
    }

    /// For `[batch, rows, width]` and indices `[batch, count]`, each sample's rows: `[batch, count, width]`.
    fn rows(&mut self, x: &str, indices: &str) -> Name {
        let indices = self.cast(indices, INT64);
        let indices = self.with_ints("Unsqueeze", &indices, &[2]);
        self.node("GatherND", &[x, &indices], [int("batch_dims", 1)])
    }
}
