//! Functions of each element.

use tinsmith_layers::tensor::record::{Func, WindowOp};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::Emitted;
use crate::builder::{Builder, Form, Name};
use crate::merged::Instruction;
use crate::proto::{int, type_of};
use crate::recording::{Id, Op};

impl Builder<'_> {
    pub(super) fn map(&mut self, instruction: &Instruction, func: Func) -> Result<Emitted> {
        let (inputs, rank) = (&instruction.inputs, instruction.results[0].shape.len());
        if func == Func::Add
            && let Some(sum) = self.with_bias(inputs[0], inputs[1])?
        {
            return Ok(sum);
        }
        let form = self.shared_form(inputs, rank);
        let operand = |&id: &Id| match self.shape_of(id).len() {
            0 => self.plain(id),
            own if own < rank && form == Form::ChannelsFirst => self.permuted(id, &form.order(rank)),
            _ => self.get(id, form),
        };
        let names = inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let dtype = self.program.value(inputs[inputs.len() - 1]).dtype;
        Ok((form, self.apply(func, &Vec::from_iter(names.iter().map(String::as_str)), dtype)?))
    }

    /// Makes a constant vector the bias of the product that nothing else reads, if `product` is one.
    fn with_bias(&mut self, product: Id, bias: Id) -> Result<Option<Emitted>> {
        let (source, shape) = (&self.program.instructions[product.0], self.shape_of(product));
        let is_matrix = source.op == Op::Matmul && shape.len() == 2;
        let is_conv = matches!(source.op, Op::Windowed(WindowOp::Conv { .. } | WindowOp::ConvTranspose { .. }, ..));
        let fits = (is_matrix || is_conv)
            && self.program.value(product).readers == 1
            && self.constant(product).is_none()
            && self.constant(bias).is_some()
            && *self.shape_of(bias) == shape[shape.len() - 1..];
        if !fits {
            return Ok(None);
        }
        let form = self.form_of(product);
        let (name, bias) = (self.get(product, form)?, self.plain(bias)?);
        let Some(node) = self.graph.nodes.iter_mut().rfind(|node| node.name == name) else { return Ok(None) };
        node.inputs.push(bias);
        if is_matrix {
            node.operator = "Gemm".into();
        }
        Ok(Some((form, name)))
    }

    /// `dtype` is that of the last operand.
    fn apply(&mut self, func: Func, x: &[&str], dtype: DType) -> Result<Name> {
        let operator = match func {
            Func::Cast(to) if type_of(to) != type_of(dtype) => return Ok(self.cast(x[0], type_of(to))),
            Func::Copy | Func::Cast(_) => return Ok(x[0].into()),
            Func::Div | Func::Rem if !dtype.is_float() => return Ok(self.divide_integers(func, x[0], x[1])),
            Func::Rem => return Ok(self.remainder(x[0], x[1])),
            Func::Rsqrt => {
                let root = self.op("Sqrt", x);
                return Ok(self.op("Reciprocal", &[&root]));
            }
            Func::Expm1 => {
                let power = self.op("Exp", x);
                let plain = self.with_float("Sub", &power, 1.0);
                return Ok(self.series_near_zero(x[0], &plain, [0.5, 1.0 / 6.0]));
            }
            Func::Log1p => {
                let sum = self.with_float("Add", x[0], 1.0);
                let plain = self.op("Log", &[&sum]);
                return Ok(self.series_near_zero(x[0], &plain, [-0.5, 1.0 / 3.0]));
            }
            Func::IsFinite => {
                let size = self.op("Abs", x);
                return Ok(self.with_float("Less", &size, f32::INFINITY));
            }
            Func::Ne => {
                let equal = self.op("Equal", x);
                return Ok(self.op("Not", &[&equal]));
            }
            // ONNX Runtime has no `Where` of bools.
            Func::Select if dtype == DType::Bool => {
                let not = self.op("Not", &x[..1]);
                let (yes, no) = (self.op("And", &x[..2]), self.op("And", &[&not, x[2]]));
                return Ok(self.op("Or", &[&yes, &no]));
            }
            Func::Xor if dtype == DType::Bool => "Xor",
            Func::And | Func::Or if dtype != DType::Bool => {
                return Err(Error::new(ErrorKind::Argument, func.name(), "it cannot be exported for integers"));
            }
            Func::Xor | Func::ShiftLeft | Func::ShiftRight | Func::Random | Func::Check | Func::Commit => {
                return Err(Error::new(ErrorKind::Argument, func.name(), "it cannot be exported"));
            }
            Func::Neg => "Neg",
            Func::Abs => "Abs",
            Func::Sign => "Sign",
            Func::Add => "Add",
            Func::Sub => "Sub",
            Func::Mul => "Mul",
            Func::Div => "Div",
            Func::Min => "Min",
            Func::Max => "Max",
            Func::Floor => "Floor",
            Func::Ceil => "Ceil",
            Func::Round => "Round",
            Func::Sqrt => "Sqrt",
            Func::Exp => "Exp",
            Func::Log => "Log",
            Func::Sin => "Sin",
            Func::Cos => "Cos",
            Func::Tanh => "Tanh",
            Func::Sigmoid => "Sigmoid",
            Func::Erf => "Erf",
            Func::Pow => "Pow",
            Func::IsNan => "IsNaN",
            Func::Eq => "Equal",
            Func::Lt => "Less",
            Func::Le => "LessOrEqual",
            Func::Not => "Not",
            Func::And => "And",
            Func::Or => "Or",
            Func::Select => "Where",
        };
        Ok(self.op(operator, x))
    }

    /// `x + second x² + third x³` near zero, where the `plain` formula has lost its digits to a 1.
    fn series_near_zero(&mut self, x: &str, plain: &str, [second, third]: [f32; 2]) -> Name {
        let mut series = self.with_float("Mul", x, third);
        for coefficient in [second, 1.0] {
            let sum = self.with_float("Add", &series, coefficient);
            series = self.op("Mul", &[&sum, x]);
        }
        let size = self.op("Abs", &[x]);
        let is_small = self.with_float("Less", &size, 0.02);
        self.op("Where", &[&is_small, &series, plain])
    }

    /// ONNX's `Div` rounds towards zero, and a divisor of 0 is an error there.
    fn divide_integers(&mut self, func: Func, a: &str, b: &str) -> Name {
        let [zero, one] = [0.0, 1.0].map(|value| self.scalar(value, DType::I32));
        let is_zero = self.op("Equal", &[b, &zero]);
        let b = self.op("Where", &[&is_zero, &one, b]);
        let rest = self.op("Mod", &[a, &b]);
        if func == Func::Rem {
            return rest;
        }
        let multiple = self.op("Sub", &[a, &rest]);
        let quotient = self.op("Div", &[&multiple, &b]);
        self.op("Where", &[&is_zero, &zero, &quotient])
    }

    /// Of floats, `Mod` has the dividend's sign and not the divisor's.
    fn remainder(&mut self, a: &str, b: &str) -> Name {
        let (rest, sign) = (self.node("Mod", &[a, b], [int("fmod", 1)]), self.op("Sign", &[b]));
        let agreement = self.op("Mul", &[&rest, &sign]);
        let (is_opposite, moved) = (self.with_float("Less", &agreement, 0.0), self.op("Add", &[&rest, b]));
        self.op("Where", &[&is_opposite, &moved, &rest])
    }
}
