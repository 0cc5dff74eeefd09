//! What can stand beside a tensor in an operation, and the type that the two then share.

use std::borrow::Cow;

use tinsmith_graph::op::Reducer;

use crate::{DType, Result, Tensor};

/// A tensor, a reference to one, a `Result` of one, or a plain `f32`, `f64`, `i32` or `bool`.
pub trait Operand: Sealed {}

impl<T: Sealed> Operand for T {}

pub trait Sealed {
    /// A plain number goes to the device of `like`, and takes its type if that can hold it.
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>>;

    /// The tensor, unless this is a plain number.
    fn tensor(&self) -> Option<&Tensor> {
        None
    }
}

impl Sealed for Tensor {
    #[inline]
    fn beside(&self, _: &Tensor) -> Result<Cow<'_, Tensor>> {
        Ok(Cow::Borrowed(self))
    }

    fn tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl<T: Sealed> Sealed for &T {
    #[inline]
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>> {
        (**self).beside(like)
    }

    fn tensor(&self) -> Option<&Tensor> {
        (**self).tensor()
    }
}

impl Sealed for Result<Tensor> {
    #[inline]
    fn beside(&self, _: &Tensor) -> Result<Cow<'_, Tensor>> {
        self.as_ref().map(Cow::Borrowed).map_err(Clone::clone)
    }

    fn tensor(&self) -> Option<&Tensor> {
        self.as_ref().ok()
    }
}

#[inline]
fn float(value: f32, like: &Tensor) -> Result<Cow<'static, Tensor>> {
    Ok(Cow::Owned(like.constant(value.to_bits(), float_type(like.dtype), &[])))
}

impl Sealed for f32 {
    #[inline]
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>> {
        float(*self, like)
    }
}

impl Sealed for f64 {
    #[inline]
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>> {
        float(*self as f32, like)
    }
}

impl Sealed for i32 {
    #[inline]
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>> {
        if like.dtype.is_float() {
            return float(*self as f32, like);
        }
        let fits = like.dtype.is_integer() && like.dtype.range().contains(&(*self).into());
        Ok(Cow::Owned(like.constant(*self as u32, if fits { like.dtype } else { DType::I32 }, &[])))
    }
}

impl Sealed for bool {
    #[inline]
    fn beside(&self, like: &Tensor) -> Result<Cow<'_, Tensor>> {
        Ok(Cow::Owned(like.constant(u32::from(*self), DType::Bool, &[])))
    }
}

/// The type of a result that keeps its operand's. No operation gives quantized elements.
#[inline]
pub(crate) fn plain_type(dtype: DType) -> DType {
    if dtype.is_quantized() { DType::F32 } else { dtype }
}

/// The more general of two types.
#[inline]
pub(super) fn common_type(a: DType, b: DType) -> DType {
    plain_type(a.promote(b))
}

/// The type in which arithmetic is done: bools count as integers.
#[inline]
pub(super) fn number_type(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I32 } else { plain_type(dtype) }
}

/// The type of a reduction's result. Narrow integers are summed and multiplied in 32 bits, as NumPy widens them too.
#[inline]
pub(super) fn reduced_type(reducer: Reducer, dtype: DType) -> DType {
    if matches!(reducer, Reducer::Sum | Reducer::Prod) && !dtype.is_float() {
        dtype.widened()
    } else {
        number_type(dtype)
    }
}

/// The type in which a function of real numbers is done.
#[inline]
pub(super) fn float_type(dtype: DType) -> DType {
    if dtype.is_float() { plain_type(dtype) } else { DType::F32 }
}

impl Tensor {
    /// Internal: the operand that a plain float becomes beside this tensor.
    #[doc(hidden)]
    pub fn beside_number(&self, number: f32) -> Result<Self> {
        float(number, self).map(Cow::into_owned)
    }

    #[inline]
    #[track_caller]
    pub(super) fn as_type(&self, dtype: DType) -> Result<Cow<'_, Self>> {
        Ok(if self.dtype == dtype { Cow::Borrowed(self) } else { Cow::Owned(self.cast(dtype)?) })
    }

    #[inline]
    #[track_caller]
    pub(super) fn into_type(self, dtype: DType) -> Result<Self> {
        if self.dtype == dtype { Ok(self) } else { self.cast(dtype) }
    }
}
