//! What arrays can be made from.

use tinsmith_tensor::ndarray::{ArrayBase, Data, Dimension};
use tinsmith_tensor::{DType, Result, Tensor};

use crate::Array;
use crate::values::Values;

/// A type that an [`Array`] can be made of: `f32`, `f64`, `bool`, or an integer whose values fit in an `i32`.
pub trait Number: Sealed {}

impl<T: Sealed> Number for T {}

pub trait Sealed: Copy + std::fmt::Display {
    /// The error is a value that does not fit.
    fn pack(values: Vec<Self>) -> Result<Values, Self>;
}

macro_rules! numbers {
    ($($($number:ty),* => $variant:ident, $convert:expr;)*) => {$($(
        impl Sealed for $number {
            fn pack(values: Vec<Self>) -> Result<Values, Self> {
                values.into_iter().map($convert).collect::<Result<_, _>>().map(Values::$variant)
            }
        }
    )*)*};
}

numbers! {
    f32 => F32, Ok;
    f64 => F32, |x| Ok(x as f32);
    u8 => U8, Ok;
    bool => U8, |x| Ok(x.into());
    i32 => I32, Ok;
    i8, i16, u16 => I32, |x| Ok(x.into());
    u32, i64, u64, usize => I32, |x| x.try_into().map_err(|_| x);
}

/// Samples in any form: an [`Array`], an `ndarray` array, a [`Tensor`], or a reference to one; or a `Vec` with one
/// number for each sample.
pub trait IntoArray {
    /// The samples, on the host.
    #[track_caller]
    fn into_array(self) -> Result<Array>;
}

impl IntoArray for &Array {
    fn into_array(self) -> Result<Array> {
        Ok(self.clone())
    }
}

impl IntoArray for Array {
    fn into_array(self) -> Result<Array> {
        Ok(self)
    }
}

impl<T: Number> IntoArray for Vec<T> {
    fn into_array(self) -> Result<Array> {
        let samples = self.len();
        Array::from_vec(self, [samples])
    }
}

impl<S: Data<Elem: Number>, D: Dimension> IntoArray for &ArrayBase<S, D> {
    fn into_array(self) -> Result<Array> {
        Array::from_vec(self.as_slice().map_or_else(|| self.iter().copied().collect(), <[_]>::to_vec), self.shape())
    }
}

impl<S: Data<Elem: Number>, D: Dimension> IntoArray for ArrayBase<S, D> {
    fn into_array(self) -> Result<Array> {
        (&self).into_array()
    }
}

impl IntoArray for &Tensor {
    fn into_array(self) -> Result<Array> {
        if self.dtype().is_float() {
            Array::from_vec(self.to_vec::<f32>()?, self.shape())
        } else {
            Array::from_vec(self.cast(DType::I32)?.to_vec::<i32>()?, self.shape())
        }
    }
}

impl IntoArray for Tensor {
    fn into_array(self) -> Result<Array> {
        (&self).into_array()
    }
}
