//! The elementwise primitive, and the checks that all operations share.

use std::borrow::Cow;

use tinsmith_graph::func::Func;
use tinsmith_graph::layout::{Dims, copied, same_shape};

use crate::create::count;
use crate::record::{Call, note};
use crate::runtime::{self, Input};
use crate::tensor::Data;
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// The shape that both broadcast to, by NumPy's rule, or the two sizes that differ.
pub(super) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Dims, (usize, usize)> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = copied(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return Err(if a.len() >= b.len() { (*size, other) } else { (other, *size) });
        }
    }
    Ok(shape)
}

#[track_caller]
pub(super) fn broadcast(name: &str, a: &[usize], b: &[usize]) -> Result<Dims> {
    match broadcast_shapes(a, b) {
        Ok(shape) => count(name, &shape).map(|_| shape),
        Err((one, other)) => {
            let reason = format!("{a:?} and {b:?} do not broadcast: sizes {one} and {other} differ");
            Err(Error::new(ErrorKind::Shape, name, reason))
        }
    }
}

impl Tensor {
    /// Applies a function to operands of the types that it takes, unseen by recorders.
    #[inline]
    #[track_caller]
    pub(crate) fn apply<const N: usize>(name: &str, func: Func, operands: [&Self; N], dtype: DType) -> Result<Self> {
        let first = operands[0];
        let mut shape = first.shape();
        let mut wider;
        for other in &operands[1..] {
            first.same_device(name, other)?;
            if shape.is_empty() {
                shape = other.shape();
            } else if other.rank() > 0 && !same_shape(other.shape(), shape) {
                wider = broadcast(name, shape, other.shape())?;
                shape = &wider;
            }
        }
        if shape.contains(&0) {
            return Ok(first.constant(0, dtype, shape));
        }
        if let Some(word) = fold(func, &operands, dtype) {
            return Ok(first.constant(word, dtype, shape));
        }
        runtime::push_map(func, operands, dtype, shape)
    }

    /// As [`apply`](Self::apply), seen by recorders.
    #[track_caller]
    pub(crate) fn map<const N: usize>(name: &str, func: Func, operands: [&Self; N], dtype: DType) -> Result<Self> {
        // Not unwrapped, which would copy it twice.
        let result = Self::apply(name, func, operands, dtype);
        if let Ok(output) = &result {
            note(Call::Map(func), &operands, std::slice::from_ref(output));
        }
        result
    }

    #[inline]
    #[track_caller]
    pub(crate) fn same_device(&self, name: &str, other: &Self) -> Result<()> {
        if self.device == other.device { Ok(()) } else { Err(self.misplaced(name, other)) }
    }

    #[cold]
    #[track_caller]
    fn misplaced(&self, name: &str, other: &Self) -> Error {
        let reason =
            format!("one operand is on the {} and another on the {}; use to_device", self.device, other.device);
        Error::new(ErrorKind::Device, name, reason)
    }

    /// An error about this tensor's type.
    #[track_caller]
    pub(crate) fn mistyped(&self, name: &str, wanted: &str) -> Error {
        Error::new(ErrorKind::DType, name, format!("needs {wanted}, but {:?} holds {}", self.shape(), self.dtype))
    }

    pub(crate) fn input(&self) -> Input<'_> {
        (self, &self.layout)
    }

    /// Whether it is all of a buffer, in order.
    pub(crate) fn is_whole(&self) -> bool {
        matches!(&self.data, Data::Stored(value) if value.elements == self.size()) && self.layout.is_packed()
    }

    /// Whether it is a matrix that is all of a buffer, column by column. A single row or column counts as in order.
    pub(crate) fn is_whole_transposed(&self) -> bool {
        matches!(&self.data, Data::Stored(value) if value.elements == self.size())
            && matches!((self.shape(), &self.layout.strides[..]), (&[rows, _], &[1, last]) if last == rows as isize)
            && !self.layout.is_packed()
    }

    /// The elements in a new buffer, unseen by recorders.
    #[track_caller]
    pub(crate) fn copied(&self) -> Result<Self> {
        if self.size() == 0 {
            return Ok(self.constant(0, self.dtype, self.shape()));
        }
        runtime::push_map(Func::Copy, [self], self.dtype, self.shape())
    }

    /// A view of memory, as most kernels need.
    #[inline]
    #[track_caller]
    pub(crate) fn stored(&self) -> Result<Cow<'_, Self>> {
        Ok(if matches!(self.data, Data::Stored(_)) { Cow::Borrowed(self) } else { Cow::Owned(self.copied()?) })
    }

    /// A row-major view of memory.
    #[track_caller]
    pub(crate) fn packed(&self) -> Result<Cow<'_, Self>> {
        if self.layout.is_packed() { self.stored() } else { self.copied().map(Cow::Owned) }
    }
}

/// Arithmetic on constants is done here, so that a loss's scale or a gradient's seed costs no kernel.
#[inline]
fn fold(func: Func, operands: &[&Tensor], dtype: DType) -> Option<u32> {
    let mut words = [0; 3];
    for (word, operand) in words.iter_mut().zip(operands) {
        let Data::Constant(bits) = operand.data else { return None };
        *word = bits;
    }
    let word = func.eval(operands[0].dtype.class(), words)?;
    // It is rounded or wrapped as it would be in memory.
    Some(dtype.cast(dtype.class(), word))
}
