//! Moving elements between the host and devices.

use std::any::type_name;

use half::f16;
use ndarray::{ArrayBase, ArrayD, Dimension};
use tinsmith_graph::backend::HostData;
use tinsmith_graph::layout::Layout;

use crate::create::count;
use crate::record::{Call, noted, paused};
use crate::tensor::Data;
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, runtime};

/// A Rust type that tensors are made from and read as.
///
/// `f32`, [`half::f16`], `i32` and `bool` are held as they are. `f64` is held as `f32` and [`half::bf16`] widens to it.
/// `u8`, `u32`, `i64` and `usize` are held as `i32`; a value that does not fit, either way, is an error.
pub trait Element: sealed::Element {}

impl<T: sealed::Element> Element for T {}

pub(crate) mod sealed {
    use super::{DType, HostData};

    pub trait Element: Copy + std::fmt::Display + 'static {
        const DTYPE: DType;
        /// The error is a value that does not fit.
        fn pack(values: Vec<Self>) -> Result<HostData, Self>;
        fn unpack(data: HostData) -> Result<Vec<Self>, i32>;
    }
}

/// The elements as `f32`s; halves widen exactly.
fn floats(data: HostData) -> Vec<f32> {
    match data {
        HostData::F32(values) => values,
        HostData::F16(values) => values.into_iter().map(f32::from).collect(),
        HostData::I32(values) => values.into_iter().map(|value| value as f32).collect(),
    }
}

fn integers(data: HostData) -> Vec<i32> {
    match data {
        HostData::I32(values) => values,
        other => floats(other).into_iter().map(|value| value as i32).collect(),
    }
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident, $variant:ident, $unpack:ident, $pack_one:expr, $unpack_one:expr;)*) => {$(
        impl sealed::Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn pack(values: Vec<Self>) -> Result<HostData, Self> {
                values.into_iter().map($pack_one).collect::<Result<_, _>>().map(HostData::$variant)
            }

            fn unpack(data: HostData) -> Result<Vec<Self>, i32> {
                $unpack(data).into_iter().map($unpack_one).collect()
            }
        }
    )*};
}

fn fit<A: Copy + TryInto<B>, B>(value: A) -> Result<B, A> {
    value.try_into().map_err(|_| value)
}

elements! {
    f32: F32, F32, floats, Ok, Ok;
    f64: F32, F32, floats, |x| Ok(x as f32), |x| Ok(x.into());
    half::bf16: F32, F32, floats, |x| Ok(x.into()), |x| Ok(Self::from_f32(x));
    f16: F16, F16, floats, Ok, |x| Ok(Self::from_f32(x));
    i32: I32, I32, integers, Ok, Ok;
    u8: I32, I32, integers, fit, fit;
    u32: I32, I32, integers, fit, fit;
    i64: I32, I32, integers, fit, fit;
    usize: I32, I32, integers, fit, fit;
    bool: Bool, I32, integers, |x| Ok(x.into()), |x| Ok(x != 0);
}

#[track_caller]
fn pack<T: Element>(operation: &str, values: Vec<T>) -> Result<HostData> {
    match T::pack(values) {
        Ok(data) => Ok(data),
        Err(value) => Err(Error::new(ErrorKind::DType, operation, format!("{value} does not fit in an i32"))),
    }
}

/// A value's bits, as a kernel's argument.
#[track_caller]
pub(crate) fn word<T: Element>(operation: &str, value: T) -> Result<u32> {
    Ok(match pack(operation, vec![value])? {
        HostData::I32(values) => values[0] as u32,
        other => floats(other)[0].to_bits(),
    })
}

impl Tensor {
    /// A tensor of these elements in row-major order, on the [current device](Device::current).
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let elements = count("from_vec", shape)?;
        if elements != values.len() {
            let reason = format!("{shape:?} has {elements} elements, but {} were given", values.len());
            return Err(Error::new(ErrorKind::Shape, "from_vec", reason));
        }
        Self::upload(&Device::current(), pack("from_vec", values)?, T::DTYPE, shape)
    }

    /// A copy of an `ndarray` array or view, on the [current device](Device::current).
    #[track_caller]
    pub fn from_array<S, D>(array: &ArrayBase<S, D>) -> Result<Self>
    where
        S: ndarray::Data<Elem: Element>,
        D: Dimension,
    {
        count("from_array", array.shape())?;
        Self::from_vec(array.as_slice().map_or_else(|| array.iter().copied().collect(), <[_]>::to_vec), array.shape())
    }

    /// The elements in row-major order. Floats read as any float type and integers as any integer type;
    /// for anything else, [`cast`](Self::cast) first.
    ///
    /// This runs the queued work and waits for it, so on a GPU do not do it at every step.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let refuse = |what: String| format!("{what} cannot be read as {}", type_name::<T>());
        if T::DTYPE.class() != self.dtype.class() {
            return Err(Error::new(ErrorKind::DType, "read", refuse(format!("a tensor of {}", self.dtype))));
        }
        crate::watch::read()?;
        match T::unpack(self.download()?) {
            Ok(values) => Ok(values),
            Err(value) => Err(Error::new(ErrorKind::DType, "read", refuse(value.to_string()))),
        }
    }

    /// The elements as an `ndarray` array; see [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        match ArrayD::from_shape_vec(self.shape(), self.to_vec()?) {
            Ok(array) => Ok(array),
            Err(error) => Err(self.misfit("to_array", error)),
        }
    }

    /// The only element; see [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.size() != 1 {
            return Err(self.misfit("item", "it must have exactly one element"));
        }
        Ok(self.to_vec()?[0])
    }

    /// The same elements on another device. Gradients flow back across the move.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if *device == self.device {
            return Ok(self.clone());
        }
        let moved = match self.data {
            Data::Stored(_) => Self::upload(device, self.download()?, self.dtype, self.shape())?,
            _ => Self::new(self.data.clone(), self.layout.clone(), self.dtype, device.clone()),
        };
        Ok(noted(Call::Transfer, &[self], moved))
    }

    #[track_caller]
    fn upload(device: &Device, data: HostData, dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(match shape.iter().product() {
            0 => Self::new(Data::Constant(0), Layout::repeated(shape), dtype, device.clone()),
            elements => {
                let value = runtime::upload(device, data, elements)?;
                Self::new(Data::Stored(value), Layout::packed(shape), dtype, device.clone())
            }
        })
    }

    #[track_caller]
    fn download(&self) -> Result<HostData> {
        let packed = paused(|| self.packed())?;
        let part = match &packed.data {
            Data::Stored(value) if self.size() > 0 => {
                Some((&**value, self.dtype, packed.layout.offset..packed.layout.offset + self.size()))
            }
            _ => None,
        };
        Ok(runtime::read(&self.device, part)?.unwrap_or(HostData::I32(Vec::new())))
    }
}
