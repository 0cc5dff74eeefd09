//! Rotary positions (Su and others, 2021), in which element `i` of a head pairs with element `i + depth / 2`.

use std::f32::consts::TAU;
use std::fmt;

use tinsmith_layers::tensor::{Result, Tensor};

/// How fast each pair of a head's elements turns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rotary {
    pub base: f32,
    /// How many of a head's first elements turn, if not all do.
    pub rotated: Option<usize>,
    pub scaling: Option<Scaling>,
}

/// How the frequencies are lowered, for a longer context than the `original_length` of the first training.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scaling {
    /// All by one factor.
    Linear { factor: f32 },
    /// By the factor for a pair that makes under `low` turns in the original length, and not at all above `high`.
    Llama3 { factor: f32, low: f32, high: f32, original_length: usize },
    /// By a factor for each pair, from `long` if the whole sequence is longer than the original.
    LongRope { short: Vec<f32>, long: Vec<f32>, original_length: usize, amplitude: f32 },
}

impl Default for Rotary {
    fn default() -> Self {
        Self { base: 10_000.0, rotated: None, scaling: None }
    }
}

impl Rotary {
    /// The length beyond which every position of a sequence turns in another way, if there is one.
    pub fn switches_after(&self) -> Option<usize> {
        match self.scaling {
            Some(Scaling::LongRope { original_length, .. }) => Some(original_length),
            _ => None,
        }
    }

    /// Each pair's angle for one position, in a sequence of this length.
    pub fn frequencies(&self, depth: usize, length: usize) -> Vec<f32> {
        let pairs = self.rotated.unwrap_or(depth) / 2;
        let frequency = |pair: usize| {
            let plain = 1.0 / self.base.powf(pair as f32 / pairs as f32);
            match &self.scaling {
                None => plain,
                Some(Scaling::Linear { factor }) => plain / factor,
                Some(Scaling::Llama3 { factor, low, high, original_length }) => {
                    let kept = ((*original_length as f32 * plain / TAU - low) / (high - low)).clamp(0.0, 1.0);
                    kept * plain + (1.0 - kept) * plain / factor
                }
                Some(Scaling::LongRope { short, long, original_length, .. }) => {
                    plain / if length > *original_length { long[pair] } else { short[pair] }
                }
            }
        };
        (0..pairs).map(frequency).collect()
    }
}

/// Checkpoints of a fine-tuning hold this text and the next, so neither may change.
impl fmt::Display for Rotary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "base {}", self.base)?;
        self.scaling.iter().try_for_each(|scaling| write!(f, ", {scaling}"))
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linear { factor } => write!(f, "linear by {factor}"),
            Self::Llama3 { factor, low, high, original_length } => {
                write!(f, "llama3 by {factor}, from {low} to {high} turns in {original_length}")
            }
            Self::LongRope { short, long, original_length, amplitude } => {
                write!(f, "longrope by {short:?}, or {long:?} beyond {original_length}, times {amplitude}")
            }
        }
    }
}

/// The cosines and sines for a run of positions, each `[positions, 1, 2, pairs]`.
#[derive(Clone, Debug)]
pub(crate) struct Rotation {
    cosines: Tensor,
    /// Negated for the first half of a head.
    sines: Tensor,
}

impl Rotation {
    /// For the first `count` positions, as a sequence of `length` tokens turns them. Made on the host, since a GPU's
    /// sine of a large angle is coarse.
    pub fn new(rotary: &Rotary, depth: usize, count: usize, length: usize) -> Result<Self> {
        let frequencies = rotary.frequencies(depth, length);
        let amplitude = if let Some(Scaling::LongRope { amplitude, .. }) = rotary.scaling { amplitude } else { 1.0 };
        let (mut cosines, mut sines) = (Vec::new(), Vec::new());
        for position in 0..count {
            for sign in [-1.0, 1.0] {
                for frequency in &frequencies {
                    let (sine, cosine) = (position as f32 * frequency).sin_cos();
                    cosines.push(amplitude * cosine);
                    sines.push(amplitude * sign * sine);
                }
            }
        }
        let shape = [count, 1, 2, frequencies.len()];
        Ok(Self { cosines: Tensor::from_vec(cosines, shape)?, sines: Tensor::from_vec(sines, shape)? })
    }

    pub fn part(&self, start: usize, count: usize) -> Result<Self> {
        let part = |all: &Tensor| all.slice(0, start..start + count);
        Ok(Self { cosines: part(&self.cosines)?, sines: part(&self.sines)? })
    }

    /// Turns `[batch, positions, heads, depth]`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let pairs = self.cosines.dim(3)?;
        if 2 * pairs < x.dim(3)? {
            return Tensor::concat([self.apply(&x.slice(3, ..2 * pairs)?)?, x.slice(3, 2 * pairs..)?], 3);
        }
        let halves = x.reshape([x.dim(0)?, x.dim(1)?, x.dim(2)?, 2, pairs])?;
        ((&halves * &self.cosines)? + halves.flip(3)? * &self.sines)?.cast(x.dtype())?.reshape(x.shape())
    }
}
