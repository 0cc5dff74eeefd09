//! Operations whose arguments are sizes, any of which may be open.

use tinsmith_layers::tensor::{DType, Result};

use super::Emitted;
use crate::builder::{Builder, Name};
use crate::merged::Instruction;
use crate::proto::{INT32, int, type_of};
use crate::recording::Id;
use crate::sizes::{Size, cannot_follow_size};

impl Builder<'_> {
    pub(super) fn expand(&mut self, x: &str, from: &[Size], to: &[Size]) -> Result<Name> {
        if from == to {
            return Ok(x.into());
        }
        let mut sizes = to.to_vec();
        for (size, old) in sizes.iter_mut().rev().zip(from.iter().rev()) {
            *size = if size == old { Size::ONE } else { *size };
        }
        let shape = self.shape(&sizes)?;
        Ok(self.op("Expand", &[x, &shape]))
    }

    /// One number everywhere. It may be a size, as the divisor of a mean is.
    pub(super) fn filled(&mut self, bits: Size, shape: &[Size], dtype: DType) -> Result<Name> {
        let scalar = if let Some(bits) = bits.fixed() {
            self.word(bits as u32, dtype)
        } else {
            let number = |bits: i64| match dtype.is_float() {
                true => f64::from(f32::from_bits(bits as u32)),
                false => f64::from(bits as i32),
            };
            let numbers = bits.0.map(number);
            let refusal = || cannot_follow_size(format!("a constant that was {numbers:?} in turn"), "it");
            if dtype == DType::Bool || numbers.iter().any(|number| number.fract() != 0.0 || number.abs() > 1e15) {
                return Err(refusal());
            }
            let count = self.count(Size(numbers.map(|number| number as i64))).map_err(|_| refusal())?;
            self.cast(&count, type_of(dtype))
        };
        self.expand(&scalar, &[], shape)
    }

    pub(super) fn positions(&mut self, strides: &[isize], shape: &[Size]) -> Result<Name> {
        let moving: Vec<_> = (0..shape.len()).filter(|&axis| strides[axis] != 0 && shape[axis] != Size::ONE).collect();
        let axis = match moving[..] {
            [] => return self.filled(Size::of(0), shape, DType::I32),
            [axis] if strides[axis] == 1 => axis,
            _ => return Err(cannot_follow_size("a tensor of positions", "its order")),
        };
        let mut line = vec![Size::ONE; shape.len() - axis];
        line[0] = shape[axis];
        let range = self.range(shape[axis])?;
        let mut range = self.cast(&range, INT32);
        if line.len() > 1 {
            range = self.with_ints("Unsqueeze", &range, &Vec::from_iter(1..line.len() as i64));
        }
        self.expand(&range, &line, shape)
    }

    /// An open size is copied, as 0, or inferred, as -1, where it can be.
    pub(super) fn reshape(&mut self, input: Id, shape: &[Size]) -> Result<Name> {
        let (x, old) = (self.plain(input)?, self.shape_of(input));
        let (mut sizes, is_empty) = (shape.to_vec(), shape.iter().any(|size| size.0.contains(&0)));
        if !is_empty {
            for (size, _) in sizes.iter_mut().zip(old).filter(|(size, old)| size.fixed().is_none() && **size == **old) {
                *size = Size::of(0);
            }
            let is_known = |size: &Size| self.known.iter().any(|known| known.0 == *size);
            if let Some(size) = sizes.iter_mut().filter(|size| size.fixed().is_none()).min_by_key(|size| is_known(size))
            {
                *size = Size::of(-1);
            }
        }
        let sizes = self.shape(&sizes)?;
        Ok(self.node("Reshape", &[&x, &sizes], Vec::from_iter(is_empty.then(|| int("allowzero", 1)))))
    }

    pub(super) fn slice(&mut self, input: Id, axis: usize, [start, count]: [Size; 2], step: usize) -> Result<Emitted> {
        let (length, step) = (self.shape_of(input)[axis], step as i64);
        // A slice with a step always runs to the end. A fixed distance from either end needs no arithmetic.
        let last = start.with(count, |start, count| start + count);
        let end = match length.with(last, |length, last| length - last).fixed() {
            _ if step > 1 => Size::of(i64::MAX),
            _ if last.fixed().is_some() => last,
            Some(0) => Size::of(i64::MAX),
            Some(gap) => Size::of(-gap),
            None => last,
        };
        let from_end = start.with(length, |start, length| start - length);
        let is_from_end = start.fixed().is_none() && from_end.fixed().is_some_and(|offset| offset < 0);
        let (x, axis) = self.any_form(input, axis)?;
        let (start, end) = (self.size(if is_from_end { from_end } else { start })?, self.size(end)?);
        let (axis, step) = (self.ints(&[axis as i64]), self.ints(&[step]));
        Ok((self.form_of(input), self.op("Slice", &[&x, &start, &end, &axis, &step])))
    }

    /// ONNX's bounds stop at the ends too, but differ from Python's when the step is negative.
    pub(super) fn clamped(
        &mut self,
        input: Id,
        axis: usize,
        bounds: [Option<isize>; 2],
        step: isize,
    ) -> Result<Emitted> {
        let (mut x, axis) = self.any_form(input, axis)?;
        if step < 0 {
            x = self.flip(&x, axis);
        }
        let [start, end] = bounds.map(|bound| bound.map(|bound| if step < 0 { -1 - bound } else { bound } as i64));
        if (start, end, step.unsigned_abs()) != (None, None, 1) {
            let step = step.unsigned_abs().min(i32::MAX as usize) as i64;
            x = self.slice_by(&x, [start.unwrap_or(0), end.unwrap_or(i64::MAX), axis as i64, step]);
        }
        Ok((self.form_of(input), x))
    }

    /// `[start, end, axis, step]`.
    pub(super) fn slice_by(&mut self, x: &str, numbers: [i64; 4]) -> Name {
        let [start, end, axis, step] = numbers.map(|number| self.ints(&[number]));
        self.op("Slice", &[x, &start, &end, &axis, &step])
    }

    pub(super) fn flip(&mut self, x: &str, axis: usize) -> Name {
        self.slice_by(x, [-1, i64::MIN, axis as i64, -1])
    }

    pub(super) fn split(&mut self, instruction: &Instruction, axis: usize) -> Result<Vec<Emitted>> {
        let (input, sizes) = (instruction.inputs[0], Vec::from_iter(instruction.results.iter().map(|y| y.shape[axis])));
        let ((x, axis), lengths) = (self.any_form(input, axis)?, self.shape(&sizes)?);
        let parts = self.many("Split", &[&x, &lengths], vec![int("axis", axis)], sizes.len());
        Ok(parts.into_iter().map(|part| (self.form_of(input), part)).collect())
    }

    pub(super) fn update(&mut self, inputs: &[Id], axis: usize, start: Size) -> Result<Name> {
        let (base, part) = (self.plain(inputs[0])?, self.plain(inputs[1])?);
        let end = self.size(start.with(self.shape_of(inputs[1])[axis], |start, count| start + count))?;
        let (start, [zero, most, axes]) = (self.size(start)?, [0, i64::MAX, axis as i64].map(|n| self.ints(&[n])));
        let (before, after) =
            (self.op("Slice", &[&base, &zero, &start, &axes]), self.op("Slice", &[&base, &end, &most, &axes]));
        Ok(self.concat(&[before, part, after], axis))
    }
}
