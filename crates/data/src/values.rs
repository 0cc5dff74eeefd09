//! Elements on the host, in the three types that they are kept as.

use tinsmith_tensor::{DType, Result, Tensor};

#[derive(Debug)]
pub enum Values {
    U8(Vec<u8>),
    I32(Vec<i32>),
    F32(Vec<f32>),
}

/// Samples that are fetched when they are wanted, and never all held.
pub(crate) trait Stream: Send + Sync {
    /// The elements of these samples, in this order.
    fn read(&self, rows: &[usize]) -> Result<Values>;

    /// If the samples are padded sequences, how much of this one is its own.
    fn length(&self, _row: usize) -> Option<usize> {
        None
    }
}

impl Values {
    /// Copies these rows, each of `width` elements.
    pub(crate) fn pick(&self, rows: &[usize], width: usize) -> Self {
        fn pick<T: Copy>(values: &[T], rows: &[usize], width: usize) -> Vec<T> {
            let mut picked = Vec::with_capacity(rows.len() * width);
            rows.iter().for_each(|row| picked.extend_from_slice(&values[row * width..][..width]));
            picked
        }
        match self {
            Self::U8(values) => Self::U8(pick(values, rows, width)),
            Self::I32(values) => Self::I32(pick(values, rows, width)),
            Self::F32(values) => Self::F32(pick(values, rows, width)),
        }
    }

    /// The elements as a batch has them: floats if there is a divisor.
    pub(crate) fn widen(self, divisor: Option<f32>) -> Self {
        match (self, divisor) {
            (Self::U8(values), None) => Self::I32(values.into_iter().map(i32::from).collect()),
            (values, None) => values,
            (Self::U8(values), Some(by)) => Self::F32(values.into_iter().map(|x| f32::from(x) / by).collect()),
            (Self::I32(values), Some(by)) => Self::F32(values.into_iter().map(|x| x as f32 / by).collect()),
            (Self::F32(values), Some(by)) => Self::F32(values.into_iter().map(|x| x / by).collect()),
        }
    }

    pub(crate) fn into_f64(self) -> Vec<f64> {
        match self {
            Self::U8(values) => values.into_iter().map(f64::from).collect(),
            Self::I32(values) => values.into_iter().map(f64::from).collect(),
            Self::F32(values) => values.into_iter().map(f64::from).collect(),
        }
    }

    /// Copies the elements to the current device.
    #[track_caller]
    pub(crate) fn upload(self, shape: &[usize]) -> Result<Tensor> {
        match self {
            Self::U8(values) => Tensor::from_vec_as(values, shape, DType::U8),
            Self::I32(values) => Tensor::from_vec(values, shape),
            Self::F32(values) => Tensor::from_vec(values, shape),
        }
    }
}
