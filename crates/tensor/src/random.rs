//! Random numbers. Each element's draw is a function of a key and its index, so all devices draw the same.

use std::f32::consts::TAU;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tinsmith_graph::func::Func;

use crate::create::count;
use crate::record::{Call, composite, paused, summarized};
use crate::runtime::Lineage;
use crate::scopes::with_capture;
use crate::{DType, Device, Error, ErrorKind, Result, Tensor};

/// A stream of random draws. A clone replays it. Tensors are drawn on the [current device](Device::current).
///
/// A [`Program`](crate::Program) that was captured drawing from a stream goes on drawing from it at every run.
#[derive(Debug)]
pub struct Random(Stream, Option<Arc<[Tensor; 2]>>);

/// The state of SplitMix64, in a cell that programs can share. It compares by identity.
#[derive(Clone, Debug)]
pub(crate) struct Stream(Arc<AtomicU64>);

/// What each draw adds to the state.
pub(crate) const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// The bits that a state gives.
#[inline]
pub(crate) fn mix(state: u64) -> u64 {
    let bits = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl Stream {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, state: u64) {
        self.0.store(state, Ordering::Relaxed);
    }

    /// Gives the state before.
    pub fn advance(&self, by: u64) -> u64 {
        self.0.fetch_add(by, Ordering::Relaxed)
    }

    pub fn has_other_handles(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// Internal: a stream's state in a register. The stream catches up when this is dropped.
pub struct HostDraws<'a> {
    stream: &'a Stream,
    state: u64,
}

impl HostDraws<'_> {
    /// The next 64 bits.
    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(INCREMENT);
        mix(self.state)
    }
}

impl Drop for HostDraws<'_> {
    fn drop(&mut self) {
        self.stream.set(self.state);
    }
}

impl Clone for Random {
    fn clone(&self) -> Self {
        let copy = Stream(Arc::new(self.0.get().into()));
        if self.1.is_none() {
            with_capture(|capture| capture.copy_stream(&self.0, &copy));
        }
        Self(copy, self.1.clone())
    }
}

impl PartialEq for Random {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for Random {}

impl Random {
    /// The stream that this seed always gives.
    pub fn new(seed: u64) -> Self {
        Self::starting(seed, Lineage::Seeded)
    }

    /// A stream that differs from run to run.
    pub fn unseeded() -> Self {
        Self::starting(RandomState::new().hash_one(0), Lineage::Unseeded)
    }

    fn starting(seed: u64, lineage: Lineage) -> Self {
        // Mixed, so that no two simple seeds give the same stream a few draws apart.
        let stream = Stream(Arc::new(mix(seed.wrapping_add(INCREMENT)).into()));
        with_capture(|capture| capture.add_stream(&stream, lineage));
        Self(stream, None)
    }

    /// Internal: the stream of a seed that lives on the device, as Keras's seeds do. It is two 32-bit integers.
    #[doc(hidden)]
    #[track_caller]
    pub fn keyed(seed: &Tensor) -> Result<Self> {
        let words = seed.cast(DType::I32)?.reshape([2])?;
        // A capture need not know of it, since it starts from the same state every time.
        Ok(Self(Stream(Arc::default()), Some(Arc::new([words.index(0, 0)?, words.index(0, 1)?]))))
    }

    /// Internal: all that a checkpoint must hold of the stream.
    #[doc(hidden)]
    pub fn state(&self) -> u64 {
        self.0.get()
    }

    #[doc(hidden)]
    pub fn set_state(&mut self, state: u64) {
        self.0.set(state);
    }

    /// 64 random bits, such as a seed for another generator. They are drawn on the host, which ends a capture.
    #[track_caller]
    pub fn next_u64(&mut self) -> u64 {
        let caller = Location::caller();
        with_capture(|capture| capture.read_stream(&self.0, caller));
        self.step()
    }

    /// Internal: many draws on the host, which are those of [`Self::next_u64`] at a fraction of its cost.
    #[doc(hidden)]
    #[track_caller]
    pub fn on_host(&mut self) -> HostDraws<'_> {
        let caller = Location::caller();
        with_capture(|capture| capture.read_stream(&self.0, caller));
        HostDraws { state: self.0.get(), stream: &self.0 }
    }

    fn step(&mut self) -> u64 {
        mix(self.0.advance(INCREMENT).wrapping_add(INCREMENT))
    }

    /// The next 64 bits as two `i32`s of rank 0, for a kernel to draw with.
    #[track_caller]
    pub(crate) fn key(&mut self, device: &Device) -> Result<[Tensor; 2]> {
        let caller = Location::caller();
        let from_capture = || with_capture(|capture| capture.draw_key(&self.0, device, caller)).flatten();
        let sources = self.1.is_none().then(from_capture).flatten();
        let key = self.step();
        let halves = [0, 1].map(|half| {
            Tensor::argument(device, (key >> (32 * half)) as u32, DType::I32, sources.map(|ids| ids[half]))
        });
        let Some([first, second]) = self.1.as_deref() else { return Ok(halves) };
        // Seeds are small neighbouring numbers, whose draws would be each other's, shifted. So a key is their hash.
        let hash = |operands| {
            let unit = Tensor::apply("random", Func::Random, operands, DType::F32)?;
            paused(|| (unit * 16_777_216.0)?.cast(DType::I32))
        };
        Ok([hash([&halves[0], first, second])?, hash([&halves[1], second, first])?])
    }

    /// A stream whose first key is this one's next, which this one skips.
    pub(crate) fn split_off_key(&mut self) -> Self {
        let copy = self.clone();
        self.step();
        copy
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
        let ([first, second], counter) = (self.key(device)?, Tensor::positions(device, shape));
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
