//! Random numbers. Each element's draw is a function of a key and its index, so all devices draw the same.

use std::f32::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use tinsmith_graph::func::Func;

use crate::create::count;
use crate::record::{Call, composite, summarized};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor};

/// A stream of random draws. A clone replays it. Tensors are drawn on the [current device](Device::current).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Random {
    state: u64,
}

impl Random {
    /// The stream that this seed always gives.
    pub fn new(seed: u64) -> Self {
        // Mixed, so that no two simple seeds give the same stream a few draws apart.
        Self { state: Self { state: seed }.next_u64() }
    }

    /// A stream that differs from run to run.
    pub fn unseeded() -> Self {
        Self::new(RandomState::new().hash_one(0))
    }

    /// Internal: all that a checkpoint must hold of the stream.
    #[doc(hidden)]
    pub fn state_mut(&mut self) -> &mut u64 {
        &mut self.state
    }

    /// 64 random bits, such as a seed for another generator.
    pub fn next_u64(&mut self) -> u64 {
        // SplitMix64.
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// `f32`s from `low` up to, but not including, `high`.
    #[track_caller]
    pub fn uniform(&mut self, shape: impl AsRef<[usize]>, low: f32, high: f32) -> Result<Tensor> {
        require(
            low < high && (high - low).is_finite(),
            "uniform",
            format_args!("{low}..{high} is not a finite range"),
        )?;
        let scaled = (self.unit(&Device::current(), shape.as_ref())? * (high - low))?;
        // Rounding could otherwise reach `high`.
        (scaled + low)?.minimum(high.next_down().max(low))
    }

    /// Normally distributed `f32`s.
    #[track_caller]
    pub fn normal(&mut self, shape: impl AsRef<[usize]>, mean: f32, stddev: f32) -> Result<Tensor> {
        let sound = mean.is_finite() && stddev.is_finite() && stddev >= 0.0;
        require(sound, "normal", format_args!("mean {mean} and stddev {stddev} describe no distribution"))?;
        // Box and Muller's method. 1 - u is never 0, and the angle stays where a fast cosine is accurate.
        let (device, shape) = (Device::current(), shape.as_ref());
        let radius = ((1.0 - self.unit(&device, shape)?)?.log()? * -2.0)?.abs()?.sqrt()?;
        let angle = ((self.unit(&device, shape)? - 0.5)? * TAU)?;
        ((radius * angle.cos())? * stddev)? + mean
    }

    /// Bools, each true with the given probability.
    #[track_caller]
    pub fn bernoulli(&mut self, shape: impl AsRef<[usize]>, probability: f32) -> Result<Tensor> {
        require((0.0..=1.0).contains(&probability), "bernoulli", format_args!("{probability} is not a probability"))?;
        self.unit(&Device::current(), shape.as_ref())?.less(probability)
    }

    /// Draws in [0, 1).
    #[track_caller]
    fn unit(&mut self, device: &Device, shape: &[usize]) -> Result<Tensor> {
        count("random", shape)?;
        let (key, counter) = (self.next_u64(), Tensor::positions(device, shape));
        let [first, second] = [key, key >> 32].map(|half| counter.constant(half as u32, DType::I32, &[]));
        let draws = Tensor::apply("random", Func::Random, [&counter, &first, &second], DType::F32)?;
        Ok(summarized(Call::Draw, &[], draws))
    }
}

#[track_caller]
fn require(sound: bool, operation: &str, reason: std::fmt::Arguments<'_>) -> Result<()> {
    if sound { Ok(()) } else { Err(Error::new(ErrorKind::Argument, operation, reason)) }
}

impl Tensor {
    /// Zeroes each element with probability `rate`, and scales the rest by `1 / (1 - rate)`.
    #[track_caller]
    pub fn dropout(&self, rate: f32, random: &mut Random) -> Result<Self> {
        self.dropout_shared(rate, self.shape(), random)
    }

    /// As [`dropout`](Self::dropout), with one draw for each element of `noise_shape`, broadcast.
    #[doc(hidden)]
    #[track_caller]
    pub fn dropout_shared(&self, rate: f32, noise_shape: &[usize], random: &mut Random) -> Result<Self> {
        require((0.0..1.0).contains(&rate), "dropout", format_args!("the rate must be in [0, 1), not {rate}"))?;
        if rate == 0.0 {
            return Ok(self.clone());
        }
        let before = random.clone();
        composite(Call::Dropout { rate, noise_shape, random: &before }, &[self], || {
            let dropped = random.unit(&self.device, noise_shape)?.broadcast_to(self.shape())?.less(rate)?;
            dropped.select(0.0, self * (1.0 / (1.0 - rate)))
        })
    }
}
