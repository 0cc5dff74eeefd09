//! Cropping and augmenting `[batch, height, width, channels]`.
//!
//! The random layers draw for each image apart, except [`RandomCrop`], and outside training leave images as they are.

mod color;
mod crop;
mod warp;

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Random, Result, Tensor, impl_module, watch};

pub use color::{RandomBrightness, RandomContrast};
pub use crop::{CenterCrop, RandomCrop};
pub use warp::{FillMode, RandomRotation, RandomTranslation, RandomZoom};

use crate::options::{require, require_image, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

/// What `change` makes of the images, as `f32`s, in training.
#[track_caller]
fn augment(
    x: &Tensor,
    context: &mut Context,
    change: impl FnOnce(&Tensor, &mut Random) -> Result<Tensor>,
) -> Result<Tensor> {
    require_image(sample_shape(x), 2)?;
    let is_training = context.is_training();
    let y = if is_training { x.device().scope(|| change(&x.cast(DType::F32)?, context.random()))? } else { x.clone() };
    Ok(context.cast(&y)?.with_mask(None))
}

/// A range from which an augmentation draws evenly: `0.1` for `-0.1` to `0.1`, or both ends as `(0.0, 0.1)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor {
    low: f32,
    high: f32,
    /// Keras saves one number as it is, and a contrast's range then starts at 0.
    is_single: bool,
}

impl From<f32> for Factor {
    fn from(limit: f32) -> Self {
        Self { low: -limit.abs(), high: limit.abs(), is_single: true }
    }
}

impl From<(f32, f32)> for Factor {
    fn from((a, b): (f32, f32)) -> Self {
        let (low, high) = if a <= b { (a, b) } else { (b, a) };
        Self { low, high, is_single: false }
    }
}

impl Factor {
    #[track_caller]
    fn check(self, option: &str) -> Result<()> {
        let Self { low, high, .. } = self;
        require(low >= -1.0 && high <= 1.0, option, format_args!("{low} to {high} must lie within -1 to 1"))
    }

    /// One for each image, as `[batch, 1, 1]`.
    fn draw(self, images: &Tensor, random: &mut Random) -> Result<Tensor> {
        (random.uniform([images.dim(0)?, 1, 1], 0.0, 1.0)? * (self.high - self.low))? + self.low
    }
}

impl FromValue for Factor {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        let pair = || <[f32; 2]>::from_value(value).map(|[a, b]| (a, b).into());
        f32::from_value(value).map(Self::from).or_else(|_| pair())
    }
}

impl ToValue for Factor {
    fn to_value(&self) -> std::io::Result<Value> {
        if self.is_single { self.high.to_value() } else { [self.low, self.high].to_value() }
    }
}

/// In training, mirrors half of the images.
#[derive(Clone, Debug)]
pub struct RandomFlip {
    mode: Flips,
}

/// The axes to flip.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Flips(&'static [usize]);

const FLIPS: &[(&str, Flips)] =
    &[("horizontal", Flips(&[2])), ("vertical", Flips(&[1])), ("horizontal_and_vertical", Flips(&[1, 2]))];

impl FromValue for Flips {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        by_name(FLIPS, value)
    }
}

impl ToValue for Flips {
    fn to_value(&self) -> std::io::Result<Value> {
        name_of(FLIPS, self)
    }
}

impl_module!(RandomFlip {});

impl RandomFlip {
    /// A layer that swaps left and right.
    pub fn horizontal() -> Self {
        Self { mode: FLIPS[0].1 }
    }

    /// A layer that swaps top and bottom.
    pub fn vertical() -> Self {
        Self { mode: FLIPS[1].1 }
    }

    /// A layer that does each, by a draw of its own.
    pub fn horizontal_and_vertical() -> Self {
        Self { mode: FLIPS[2].1 }
    }
}

configured! {
    RandomFlip as "keras.layers.RandomFlip", from Self::horizontal_and_vertical();
    optional { mode }
    only { data_format: "channels_last" }
    harmless { seed }
}

impl Layer for RandomFlip {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        augment(x, context, |x, random| {
            let flip = |y: Tensor, &axis: &usize| random.bernoulli([x.dim(0)?, 1, 1, 1], 0.5)?.select(y.flip(axis), &y);
            self.mode.0.iter().try_fold(x.clone(), flip)
        })
    }
}
