//! A case's inputs: their shape, type and distribution, and how they lie in memory.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tinsmith_graph::backend::HostData;
use tinsmith_tensor::{DType, Result, Tensor};

pub type Generator = Xoshiro256PlusPlus;

#[derive(Clone)]
pub struct Input {
    /// As the case sees it, through the view.
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub view: View,
    /// Whether the harness lets go of it before the work runs, so that a kernel may overwrite it.
    pub dropped: bool,
    distribution: Distribution,
}

#[derive(Clone)]
enum Distribution {
    Normal,
    Uniform(f64, f64),
    /// `offset + step * n`, for whole `n` in a range.
    Steps {
        range: std::ops::Range<i64>,
        step: f64,
        offset: f64,
    },
    /// These, again and again.
    Listed(Vec<f64>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Packed,
    /// The last two axes are stored the other way round.
    Transposed,
    /// Cut from a larger tensor, at an odd offset along every axis.
    Sliced,
    /// Packed, but from the second row of a longer tensor.
    Shifted,
    /// Every other element of the last axis.
    Stepped,
    /// Stored backwards along every axis.
    Flipped,
    /// One element repeated along the first axis.
    Broadcast,
}

impl View {
    pub const STRIDED: [Self; 6] =
        [Self::Transposed, Self::Sliced, Self::Shifted, Self::Stepped, Self::Flipped, Self::Broadcast];
}

fn input(shape: impl AsRef<[usize]>, dtype: DType, distribution: Distribution) -> Input {
    Input { shape: shape.as_ref().to_vec(), dtype, view: View::Packed, dropped: false, distribution }
}

/// Standard normal `f32`s.
pub fn normal(shape: impl AsRef<[usize]>) -> Input {
    input(shape, DType::F32, Distribution::Normal)
}

pub fn uniform(shape: impl AsRef<[usize]>, low: f64, high: f64) -> Input {
    input(shape, DType::F32, Distribution::Uniform(low, high))
}

/// Odd multiples of 1/16 in (-1, 1). Sums of their products are exact in `f32`, so every device finds the same sign
/// at a kink such as ReLU's.
pub fn coarse(shape: impl AsRef<[usize]>) -> Input {
    input(shape, DType::F32, Distribution::Steps { range: -8..8, step: 0.125, offset: 0.0625 })
}

pub fn integers(shape: impl AsRef<[usize]>, range: std::ops::Range<i64>) -> Input {
    input(shape, DType::I32, Distribution::Steps { range, step: 1.0, offset: 0.0 })
}

pub fn indices(shape: impl AsRef<[usize]>, limit: usize) -> Input {
    integers(shape, 0..limit as i64)
}

pub fn bools(shape: impl AsRef<[usize]>) -> Input {
    integers(shape, 0..2).of(DType::Bool)
}

/// These `f32`s, repeated to fill the shape.
pub fn listed(shape: impl AsRef<[usize]>, values: &[f64]) -> Input {
    input(shape, DType::F32, Distribution::Listed(values.to_vec()))
}

impl Input {
    pub fn of(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn seen(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub fn dropped(self) -> Self {
        Self { dropped: true, ..self }
    }

    fn stored_shape(&self) -> Vec<usize> {
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
        match self.view {
            View::Packed | View::Flipped => {}
            View::Transposed => shape.swap(rank - 2, rank - 1),
            View::Sliced => shape.iter_mut().for_each(|size| *size += 2),
            View::Shifted => shape[0] += 2,
            View::Stepped => shape[rank - 1] *= 2,
            View::Broadcast => shape[0] = 1,
        }
        shape
    }

    /// The tensor that the case sees, from the one in memory.
    pub fn view_of(&self, stored: &Tensor) -> Result<Tensor> {
        let mut axes = 0..self.shape.len();
        match self.view {
            View::Packed => Ok(stored.clone()),
            View::Transposed => stored.swap_axes(-1, -2),
            View::Sliced => axes.try_fold(stored.clone(), |x, axis| x.slice(axis, 1..=self.shape[axis])),
            View::Shifted => stored.slice(0, 1..=self.shape[0]),
            View::Stepped => stored.slice_step(-1, 1.., 2),
            View::Flipped => axes.try_fold(stored.clone(), |x, axis| x.flip(axis)),
            View::Broadcast => stored.broadcast_to(&self.shape),
        }
    }

    /// They take no memory until they are written.
    pub fn zeros(&self) -> Sample {
        let shape = self.stored_shape();
        Sample { elements: HostData::zeros(host_type(self.dtype), shape.iter().product()), shape, dtype: self.dtype }
    }

    pub fn sample(&self, seed: u64) -> Sample {
        let (shape, mut generator) = (self.stored_shape(), Generator::seed_from_u64(seed));
        let numbers = (0..shape.iter().product()).map(|index: usize| match &self.distribution {
            Distribution::Normal => generator.sample(StandardNormal),
            Distribution::Uniform(low, high) => generator.random_range(*low..*high),
            Distribution::Steps { range, step, offset } => offset + step * generator.random_range(range.clone()) as f64,
            Distribution::Listed(values) => values[index % values.len()],
        });
        Sample { elements: HostData::from_numbers(host_type(self.dtype), numbers), shape, dtype: self.dtype }
    }
}

/// A tensor on the host.
pub struct Sample {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Bools are bytes.
    pub elements: HostData,
}

fn host_type(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

impl Sample {
    pub fn read(tensor: &Tensor) -> Result<Self> {
        let elements = HostData::from_bytes(host_type(tensor.dtype()), &tensor.to_bytes()?);
        Ok(Self { shape: tensor.shape().to_vec(), dtype: tensor.dtype(), elements })
    }

    /// A copy on the current device.
    pub fn upload(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.elements.bytes(), &self.shape, self.dtype)
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
        self.elements.numbers()
    }
}
