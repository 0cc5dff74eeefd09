//! Keras's initializers. They sample on the host, so a seed gives the same weights on every device.

use std::convert::Infallible;

use rand::{RngExt, TryRng};
use rand_distr::StandardNormal;
use tinsmith_tensor::record::HostDraws;
use tinsmith_tensor::{Error, ErrorKind, Random, Result, Tensor};

use crate::seed::{blank_elements, set_blank_elements};

/// The standard deviation of a standard normal distribution that is cut off at ±2.
const TRUNCATED_STDDEV: f32 = 0.879_625_7;

/// How a weight starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Initializer {
    /// 0 everywhere.
    Zeros,
    /// 1 everywhere.
    Ones,
    /// One value everywhere.
    Constant(f32),
    /// A matrix that is zero off its diagonal.
    Identity {
        /// The value on the diagonal.
        gain: f32,
    },
    /// A uniform distribution.
    RandomUniform {
        /// The lower bound.
        minval: f32,
        /// The upper bound.
        maxval: f32,
    },
    /// A normal distribution.
    RandomNormal {
        /// The mean.
        mean: f32,
        /// The standard deviation.
        stddev: f32,
    },
    /// A normal distribution, with values beyond two standard deviations drawn again.
    TruncatedNormal {
        /// The mean.
        mean: f32,
        /// The standard deviation before truncation.
        stddev: f32,
    },
    /// A mean of 0 and a variance of `scale / fan`.
    VarianceScaling {
        /// The variance for a fan of 1.
        scale: f32,
        /// What to divide by.
        mode: Fan,
        /// What to draw from.
        distribution: Distribution,
    },
    /// Uniform, with a variance of `2 / (fan_in + fan_out)`.
    GlorotUniform,
    /// Truncated normal, with a variance of `2 / (fan_in + fan_out)`.
    GlorotNormal,
    /// Uniform, with a variance of `2 / fan_in`.
    HeUniform,
    /// Truncated normal, with a variance of `2 / fan_in`.
    HeNormal,
    /// Uniform, with a variance of `1 / fan_in`.
    LecunUniform,
    /// Truncated normal, with a variance of `1 / fan_in`.
    LecunNormal,
    /// A random matrix whose rows or columns, whichever are fewer, are orthogonal. All axes but the last are rows.
    Orthogonal {
        /// The length of each.
        gain: f32,
    },
}

/// The count by which [`Initializer::VarianceScaling`] divides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// The inputs that reach one output.
    In,
    /// The outputs that one input reaches.
    Out,
    /// The mean of the two.
    Average,
}

/// What [`Initializer::VarianceScaling`] draws from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// A uniform distribution.
    Uniform,
    /// A normal distribution, cut off at two standard deviations.
    TruncatedNormal,
    /// A normal distribution.
    UntruncatedNormal,
}

impl Initializer {
    /// An `f32` tensor on the current device.
    #[track_caller]
    pub fn sample(self, shape: impl AsRef<[usize]>, random: &mut Random) -> Result<Tensor> {
        let shape = shape.as_ref();
        let size = Tensor::zeros(shape)?.size();
        if let Err(rule) = self.check(shape) {
            return Err(Error::new(ErrorKind::Argument, format!("{self:?} for {shape:?}"), rule));
        }
        if let Some(allowance) = blank_elements() {
            let reason = "the model needs more weights than the file holds";
            let left = allowance.checked_sub(size);
            set_blank_elements(Some(left.ok_or_else(|| Error::new(ErrorKind::Data, format!("{shape:?}"), reason))?));
            return Tensor::zeros(shape);
        }
        let scaling = |scale, mode, distribution| Self::VarianceScaling { scale, mode, distribution };
        let simpler = match self {
            Self::Zeros => Self::Constant(0.0),
            Self::Ones => Self::Constant(1.0),
            Self::GlorotUniform => scaling(1.0, Fan::Average, Distribution::Uniform),
            Self::GlorotNormal => scaling(1.0, Fan::Average, Distribution::TruncatedNormal),
            Self::HeUniform => scaling(2.0, Fan::In, Distribution::Uniform),
            Self::HeNormal => scaling(2.0, Fan::In, Distribution::TruncatedNormal),
            Self::LecunUniform => scaling(1.0, Fan::In, Distribution::Uniform),
            Self::LecunNormal => scaling(1.0, Fan::In, Distribution::TruncatedNormal),
            Self::VarianceScaling { scale, mode, distribution } => {
                distribution.with_stddev((scale / mode.of(shape).max(1.0)).sqrt())
            }
            Self::Constant(value) => return Tensor::full(shape, value),
            Self::Identity { gain } => {
                let on_diagonal = |at| at / shape[1] == at % shape[1];
                return Tensor::from_vec((0..size).map(|at| if on_diagonal(at) { gain } else { 0.0 }).collect(), shape);
            }
            Self::RandomUniform { minval: min, maxval: max } => {
                return draw(shape, random, |source| min + (max - min) * source.random::<f32>());
            }
            Self::RandomNormal { mean, stddev } => {
                return draw(shape, random, |source| mean + stddev * source.normal());
            }
            Self::TruncatedNormal { mean, stddev } => {
                return draw(shape, random, |source| mean + stddev * source.truncated_normal());
            }
            Self::Orthogonal { gain } => {
                let columns = shape[shape.len() - 1];
                return Tensor::from_vec(
                    orthogonal(size / columns.max(1), columns, gain, &mut Source(random.on_host())),
                    shape,
                );
            }
        };
        simpler.sample(shape, random)
    }

    fn check(self, shape: &[usize]) -> Result<(), &'static str> {
        match self {
            Self::Identity { .. } if shape.len() != 2 => Err("it needs two axes"),
            Self::Orthogonal { .. } if shape.len() < 2 => Err("it needs at least two axes"),
            Self::Identity { gain } | Self::Orthogonal { gain } if !gain.is_finite() => Err("the gain must be finite"),
            Self::RandomUniform { minval: min, maxval: max } if !(min <= max && (max - min).is_finite()) => {
                Err("the bounds must be finite and in order")
            }
            Self::RandomNormal { mean, stddev } | Self::TruncatedNormal { mean, stddev }
                if !(mean.is_finite() && stddev.is_finite() && stddev >= 0.0) =>
            {
                Err("both must be finite, and the standard deviation not negative")
            }
            Self::VarianceScaling { scale, .. } if !(scale > 0.0 && scale.is_finite()) => {
                Err("the scale must be finite and positive")
            }
            _ => Ok(()),
        }
    }
}

impl Fan {
    /// Axes before the last two are a convolution's window.
    fn of(self, shape: &[usize]) -> f32 {
        let (window, inputs, outputs) = match *shape {
            [] => (1.0, 1, 1),
            [size] => (1.0, size, size),
            [ref window @ .., inputs, outputs] => (window.iter().map(|&size| size as f32).product(), inputs, outputs),
        };
        match self {
            Self::In => window * inputs as f32,
            Self::Out => window * outputs as f32,
            Self::Average => window * (inputs as f32 + outputs as f32) / 2.0,
        }
    }
}

impl Distribution {
    fn with_stddev(self, stddev: f32) -> Initializer {
        let limit = 3f32.sqrt() * stddev;
        match self {
            Self::Uniform => Initializer::RandomUniform { minval: -limit, maxval: limit },
            Self::TruncatedNormal => Initializer::TruncatedNormal { mean: 0.0, stddev: stddev / TRUNCATED_STDDEV },
            Self::UntruncatedNormal => Initializer::RandomNormal { mean: 0.0, stddev },
        }
    }
}

#[track_caller]
fn draw(shape: &[usize], random: &mut Random, one: impl Fn(&mut Source<'_>) -> f32) -> Result<Tensor> {
    let mut source = Source(random.on_host());
    Tensor::from_vec((0..shape.iter().product()).map(|_: usize| one(&mut source)).collect(), shape)
}

/// Gram–Schmidt on normal vectors, which is the QR decomposition with the signs that make it uniform.
fn orthogonal(rows: usize, columns: usize, gain: f32, source: &mut Source<'_>) -> Vec<f32> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut basis: Vec<Vec<f64>> = Vec::new();
    for _ in 0..rows.min(columns) {
        let mut vector: Vec<f64> = (0..rows.max(columns)).map(|_| source.sample(StandardNormal)).collect();
        for earlier in &basis {
            let shared = dot(&vector, earlier);
            vector.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= shared * earlier);
        }
        let length = dot(&vector, &vector).sqrt();
        basis.push(vector.iter().map(|value| value / length).collect());
    }
    let element = |row: usize, column: usize| if rows < columns { basis[row][column] } else { basis[column][row] };
    (0..rows * columns).map(|at| gain * element(at / columns, at % columns) as f32).collect()
}

/// Feeds `rand_distr` from our own stream, which unlike `rand`'s standard generators never changes.
struct Source<'a>(HostDraws<'a>);

impl Source<'_> {
    fn normal(&mut self) -> f32 {
        self.sample(StandardNormal)
    }

    fn truncated_normal(&mut self) -> f32 {
        loop {
            let value = self.normal();
            if value.abs() <= 2.0 {
                return value;
            }
        }
    }
}

impl TryRng for Source<'_> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok((self.0.next_u64() >> 32) as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.next_u64())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| self.0.next_u64() as u8);
        Ok(())
    }
}
