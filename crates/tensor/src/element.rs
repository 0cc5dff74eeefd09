//! Rust's number types, and how they become a tensor's elements.

use std::any::Any;

use half::vec::HalfFloatVecExt;
pub use half::{bf16, f16};
use tinsmith_graph::backend::HostData;

use crate::{DType, Device, Error, ErrorKind, Result};

/// A Rust type that tensors are made from and read as.
///
/// Unless a constructor is [given a type](crate::Tensor::from_vec_as), `f32`, [`half::f16`], `i32` and `bool` are held
/// as they are, the other floats as `f32`, and the other integers as `i32`. An integer that does not fit, either way,
/// is an error.
pub trait Element: sealed::Element {}

impl<T: sealed::Element> Element for T {}

mod sealed {
    pub trait Element: Copy + std::fmt::Display + 'static {
        /// The type that holds it by default.
        const DTYPE: crate::DType;

        /// Exact for every value that a tensor can hold.
        fn to_number(self) -> f64;

        /// `None` for an integer that does not fit.
        fn from_number(number: f64) -> Option<Self>;
    }
}

macro_rules! elements {
    ($($($rust:ty),* => $dtype:ident, |$value:ident| $to:expr, |$number:ident| $from:expr;)*) => {$($(
        impl sealed::Element for $rust {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_number(self) -> f64 {
                let $value = self;
                $to
            }

            #[inline]
            fn from_number($number: f64) -> Option<Self> {
                $from
            }
        }
    )*)*};
}

elements! {
    f32, f64 => F32, |x| x as _, |x| Some(x as _);
    bf16 => F32, |x| x.into(), |x| Some(Self::from_f32(x as f32));
    f16 => F16, |x| x.into(), |x| Some(Self::from_f32(x as f32));
    i8, u8, i16, u16, i32, u32, usize => I32, |x| x as f64, |x| (x as i64).try_into().ok();
    i64 => I32, |x| x as f64, |x| Some(x as i64);
    bool => Bool, |x| x.into(), |x| Some(x != 0.0);
}

/// The values, if they are of type `U`.
fn take<U: 'static>(values: &mut dyn Any) -> Option<Vec<U>> {
    values.downcast_mut().map(std::mem::take)
}

/// Floats are rounded; anything else must hold the value exactly.
#[inline]
#[track_caller]
fn check<T: Element>(operation: &str, value: T, dtype: DType) -> Result<()> {
    let number = value.to_number();
    if dtype.is_float() || (dtype.range().contains(&number) && number as i64 as f64 == number) {
        return Ok(());
    }
    let article = if dtype.numpy_name().starts_with('i') { "an" } else { "a" };
    Err(Error::new(ErrorKind::DType, operation, format!("{value} does not fit in {article} {dtype}")))
}

#[track_caller]
pub(crate) fn pack<T: Element>(operation: &str, mut values: Vec<T>, dtype: DType) -> Result<HostData> {
    let as_they_are = match dtype {
        DType::F32 => take(&mut values).map(HostData::F32),
        DType::I32 => take(&mut values).map(HostData::I32),
        DType::U8 => take(&mut values).map(|bytes| HostData::Bits8(dtype, bytes)),
        DType::F16 => take::<f16>(&mut values).map(|halves| HostData::Bits16(dtype, halves.reinterpret_into())),
        DType::BF16 => take::<bf16>(&mut values).map(|floats| HostData::Bits16(dtype, floats.reinterpret_into())),
        _ => None,
    };
    if let Some(data) = as_they_are {
        return Ok(data);
    }
    for &value in &values {
        check(operation, value, dtype)?;
    }
    Ok(HostData::from_numbers(dtype, values.into_iter().map(T::to_number)))
}

/// The error is a number that does not fit.
pub(crate) fn unpack<T: Element>(mut data: HostData) -> Result<Vec<T>, f64> {
    let as_they_are = match &mut data {
        HostData::F32(values) => take(values),
        HostData::I32(values) => take(values),
        _ => None,
    };
    as_they_are.map_or_else(|| data.numbers().map(|number| T::from_number(number).ok_or(number)).collect(), Ok)
}

/// A value's bits, as a kernel's argument.
#[inline]
#[track_caller]
pub(crate) fn word<T: Element>(operation: &str, value: T) -> Result<u32> {
    check(operation, value, T::DTYPE)?;
    Ok(T::DTYPE.word(value.to_number()))
}

impl Device {
    /// Whether `f16` takes 16 bits here. If not, it is rounded just the same but kept in 32, and saves no memory.
    pub fn has_native_f16(&self) -> bool {
        self.bytes_of(DType::F16, 1) == 2
    }

    /// The memory that so many elements take here.
    #[doc(hidden)]
    pub fn bytes_of(&self, dtype: DType, elements: usize) -> usize {
        self.0.backend.planner().map_or(dtype, |planner| planner.stored(dtype)).bytes(elements)
    }
}
