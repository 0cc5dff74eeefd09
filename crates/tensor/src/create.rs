//! Tensors made from nothing. They are on the [current device](Device::current), and take no memory until used.

use tinsmith_graph::layout::{Layout, MAX_ELEMENTS, checked_elements};

use crate::ops::plain_type;
use crate::runtime::ArgumentId;
use crate::tensor::Data;
use crate::{DType, Device, Element, Error, ErrorKind, Result, Tensor, element};

/// The number of elements in `shape`, if a tensor may have that many.
#[inline]
#[track_caller]
pub(crate) fn count(operation: &str, shape: &[usize]) -> Result<usize> {
    match checked_elements(shape) {
        Some(elements) => Ok(elements),
        None => {
            let reason = format!("{shape:?} is too large: a tensor has at most {MAX_ELEMENTS} elements");
            Err(Error::new(ErrorKind::Shape, operation, reason))
        }
    }
}

impl Tensor {
    /// A tensor of rank 0.
    #[track_caller]
    pub fn scalar<T: Element>(value: T) -> Result<Self> {
        Self::full([], value)
    }

    /// One value everywhere.
    #[track_caller]
    pub fn full<T: Element>(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        count("full", shape.as_ref())?;
        let data = Data::Constant(element::word("full", value)?);
        Ok(Self::new(data, Layout::repeated(shape.as_ref()), T::DTYPE, Device::current()))
    }

    /// `f32` zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::full(shape, 0f32)
    }

    /// `f32` ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::full(shape, 1f32)
    }

    /// Zeros of this tensor's shape and type, on its device. For a quantized type they are `f32`.
    pub fn zeros_like(&self) -> Self {
        self.constant(0, plain_type(self.dtype), self.shape())
    }

    /// As [`zeros_like`](Self::zeros_like), with ones.
    pub fn ones_like(&self) -> Self {
        self.constant(if self.dtype.is_float() { 1f32.to_bits() } else { 1 }, plain_type(self.dtype), self.shape())
    }

    /// The `i32`s from 0 to `end - 1`.
    #[track_caller]
    pub fn arange(end: usize) -> Result<Self> {
        count("arange", &[end])?;
        Ok(Self::positions(&Device::current(), &[end]))
    }

    /// `count` evenly spaced `f32`s from `start` to `stop`, both included.
    #[track_caller]
    pub fn linspace(start: f32, stop: f32, count: usize) -> Result<Self> {
        let fraction = (Self::arange(count)? / (count.max(2) - 1) as f32)?;
        (1.0 - &fraction)? * start + (&fraction * stop)?
    }

    /// The `f32` identity matrix.
    #[track_caller]
    pub fn eye(size: usize) -> Result<Self> {
        let positions = Self::arange(size)?;
        positions.expand_dims(1)?.equal(&positions)?.cast(DType::F32)
    }

    /// A constant on this tensor's device, from its bits.
    #[inline]
    pub(crate) fn constant(&self, word: u32, dtype: DType, shape: &[usize]) -> Self {
        Self::new(Data::Constant(word), Layout::repeated(shape), dtype, self.device.clone())
    }

    /// A number of rank 0 that a capture knows as `source`.
    pub(crate) fn argument(device: &Device, word: u32, dtype: DType, source: Option<ArgumentId>) -> Self {
        Self::new(Data::Argument(word, source), Layout::default(), dtype, device.clone())
    }

    /// Each element's row-major index.
    pub(crate) fn positions(device: &Device, shape: &[usize]) -> Self {
        Self::new(Data::Position, Layout::packed(shape), DType::I32, device.clone())
    }

    /// Each element's index along `axis`, in this tensor's shape.
    pub(crate) fn positions_along(&self, axis: usize) -> Self {
        let mut layout = Layout::repeated(self.shape());
        layout.strides[axis] = 1;
        Self::new(Data::Position, layout, DType::I32, self.device.clone())
    }
}
