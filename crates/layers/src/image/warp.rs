//! Random shifts, turns and zooms: each pixel is read from another place.

use std::f32::consts::TAU;

use tinsmith_formats::{FromValue, ToValue, Value, by_name, configured, name_of};
use tinsmith_tensor::{DType, Interpolation, Random, Result, Tensor, impl_module, watch};

use super::{Factor, augment};
use crate::options::options;
use crate::spec::impl_spec;
use crate::spec::windows::INTERPOLATIONS;
use crate::{Context, Layer};

/// What lies beyond an image's edges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FillMode {
    /// Its mirror image: `c b a | a b c | c b a`.
    #[default]
    Reflect,
    /// Itself again: `a b c | a b c | a b c`.
    Wrap,
    /// The nearest pixel: `a a a | a b c | c c c`.
    Nearest,
    /// The layer's `fill_value`.
    Constant,
}

const FILL_MODES: &[(&str, FillMode)] = &[
    ("reflect", FillMode::Reflect),
    ("wrap", FillMode::Wrap),
    ("nearest", FillMode::Nearest),
    ("constant", FillMode::Constant),
];

impl FromValue for FillMode {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        by_name(FILL_MODES, value)
    }
}

impl ToValue for FillMode {
    fn to_value(&self) -> std::io::Result<Value> {
        name_of(FILL_MODES, self)
    }
}

/// An [`Interpolation`] that is read and written by Keras's name for it.
#[derive(Clone, Copy, Debug)]
struct NamedInterpolation(Interpolation);

impl FromValue for NamedInterpolation {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        by_name(INTERPOLATIONS, value).map(Self)
    }
}

impl ToValue for NamedInterpolation {
    fn to_value(&self) -> std::io::Result<Value> {
        name_of(INTERPOLATIONS, &self.0)
    }
}

impl From<Interpolation> for NamedInterpolation {
    fn from(interpolation: Interpolation) -> Self {
        Self(interpolation)
    }
}

#[derive(Clone, Debug)]
struct Sampler {
    fill_mode: FillMode,
    fill_value: f32,
    interpolation: NamedInterpolation,
}

const SAMPLER: Sampler = Sampler {
    fill_mode: FillMode::Reflect,
    fill_value: 0.0,
    interpolation: NamedInterpolation(Interpolation::Bilinear),
};

impl Sampler {
    /// Reads each pixel from where `source` says, given its row and column. All count from the image's centre.
    fn warp(&self, x: &Tensor, source: impl FnOnce([Tensor; 2]) -> Result<[Tensor; 2]>) -> Result<Tensor> {
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| x.shape()[axis]);
        let centre = |size: usize| (size as f32 - 1.0) / 2.0;
        let places = |size: usize| Tensor::arange(size)?.cast(DType::F32)? - centre(size);
        let [rows, columns] = source([places(height)?.expand_dims(1)?, places(width)?])?;
        let (rows, columns) =
            (self.taps((rows + centre(height))?, height)?, self.taps((columns + centre(width))?, width)?);

        let pixels = x.reshape([batch * height * width, channels])?;
        let first_rows = (Tensor::arange(batch)? * height as i32)?.reshape([batch, 1, 1])?;
        // What the taps leave of the whole weight goes to the fill value.
        let fill = if self.fill_mode == FillMode::Constant { self.fill_value } else { 0.0 };
        let mut y = (x.zeros_like() + fill)?;
        for (row, row_weight) in &rows {
            for (column, column_weight) in &columns {
                let index = (((&first_rows + row)? * width as i32)? + column)?.broadcast_to([batch, height, width])?;
                y = (y + (pixels.gather(&index, 0)? - fill)? * (row_weight * column_weight)?.expand_dims(-1))?;
            }
        }
        Ok(y)
    }

    /// The pixels along one axis that each place is mixed from, and their weights.
    fn taps(&self, places: Tensor, size: usize) -> Result<Vec<(Tensor, Tensor)>> {
        let taps = if self.interpolation.0 == Interpolation::Nearest {
            vec![((places.sign()? * (places.abs()? + 0.5)?.floor())?, places.ones_like())]
        } else {
            let below = places.floor()?;
            let past = (places - &below)?;
            vec![(below.clone(), (1.0 - &past)?), ((below + 1.0)?, past)]
        };
        let size = size as i32;
        let wrap = |index: &Tensor, period: i32| index - index.floor_divide(period)? * period;
        let inside = |(index, weight): (Tensor, Tensor)| {
            let index = index.cast(DType::I32)?;
            Ok(match self.fill_mode {
                FillMode::Wrap => (wrap(&index, size)?, weight),
                FillMode::Nearest => (index.clip(0, size - 1)?, weight),
                FillMode::Reflect => {
                    let index = wrap(&index, 2 * size)?;
                    (index.minimum((-&index)? + (2 * size - 1))?, weight)
                }
                FillMode::Constant => {
                    let nearest = index.clip(0, size - 1)?;
                    (nearest.clone(), nearest.equal(index)?.select(weight, 0.0)?)
                }
            })
        };
        taps.into_iter().map(inside).collect()
    }
}

/// In training, shifts each image down and to the right by random shares of its height and width.
#[derive(Clone, Debug)]
pub struct RandomTranslation {
    height_factor: Factor,
    width_factor: Factor,
    sampler: Sampler,
}

impl RandomTranslation {
    /// A layer that draws the shares from these ranges.
    pub fn new(height_factor: impl Into<Factor>, width_factor: impl Into<Factor>) -> Self {
        Self { height_factor: height_factor.into(), width_factor: width_factor.into(), sampler: SAMPLER }
    }

    fn check(&self) -> Result<()> {
        self.height_factor.check("height_factor").and(self.width_factor.check("width_factor"))
    }

    fn source(&self, x: &Tensor, [rows, columns]: [Tensor; 2], random: &mut Random) -> Result<[Tensor; 2]> {
        let down = (self.height_factor.draw(x, random)? * x.dim(1)? as f32)?;
        Ok([(rows - down)?, (columns - self.width_factor.draw(x, random)? * x.dim(2)? as f32)?])
    }
}

/// In training, turns each image counter-clockwise by a random share of a full turn.
#[derive(Clone, Debug)]
pub struct RandomRotation {
    factor: Factor,
    sampler: Sampler,
}

impl RandomRotation {
    /// A layer that draws the share from this range.
    pub fn new(factor: impl Into<Factor>) -> Self {
        Self { factor: factor.into(), sampler: SAMPLER }
    }

    fn check(&self) -> Result<()> {
        self.factor.check("factor")
    }

    fn source(&self, x: &Tensor, [rows, columns]: [Tensor; 2], random: &mut Random) -> Result<[Tensor; 2]> {
        // Within half a turn, where a fast sine is accurate.
        let turns = self.factor.draw(x, random)?;
        let angle = ((&turns - turns.round())? * TAU)?;
        let (sin, cos) = (angle.sin()?, angle.cos()?);
        Ok([((&columns * &sin)? + &rows * &cos)?, ((&columns * &cos)? - &rows * &sin)?])
    }
}

/// In training, zooms each image out by a random share, or in if that is negative.
#[derive(Clone, Debug)]
pub struct RandomZoom {
    height_factor: Factor,
    width_factor: Option<Factor>,
    sampler: Sampler,
}

impl RandomZoom {
    /// A layer that draws the share from this range.
    pub fn new(factor: impl Into<Factor>) -> Self {
        Self { height_factor: factor.into(), width_factor: None, sampler: SAMPLER }
    }

    /// A range for a share of the width's own. By default it follows the height's.
    #[must_use]
    pub fn width_factor(self, factor: impl Into<Factor>) -> Self {
        Self { width_factor: Some(factor.into()), ..self }
    }

    fn check(&self) -> Result<()> {
        self.height_factor.check("height_factor")?;
        self.width_factor.map_or(Ok(()), |factor| factor.check("width_factor"))
    }

    fn source(&self, x: &Tensor, [rows, columns]: [Tensor; 2], random: &mut Random) -> Result<[Tensor; 2]> {
        let tall = self.height_factor.draw(x, random)?;
        let wide = self.width_factor.map_or(Ok(tall.clone()), |factor| factor.draw(x, random))?;
        Ok([(rows * (tall + 1.0))?, (columns * (wide + 1.0))?])
    }
}

macro_rules! impl_warp_layers {
    ($($layer:ident from $start:expr, $($factor:ident),*;)*) => {$(
        impl_module!($layer {});

        impl $layer {
            options! {
                /// What lies beyond the edges. By default, the image's reflection.
                fill_mode: FillMode => sampler.fill_mode;
                /// The value for [`FillMode::Constant`]. By default, 0.
                fill_value: f32 => sampler.fill_value;
                /// How to fill in between pixels. By default, [`Interpolation::Bilinear`].
                interpolation: Interpolation => sampler.interpolation;
            }
        }

        configured! {
            $layer as concat!("keras.layers.", stringify!($layer)), from $start;
            required { $($factor),* }
            optional { fill_mode: sampler.fill_mode, fill_value: sampler.fill_value, interpolation: sampler.interpolation }
            only { data_format: "channels_last" }
            harmless { seed }
        }

        impl Layer for $layer {
            impl_spec!();

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                let _line = watch::at_caller();
                self.check()?;
                augment(x, context, |x, random| self.sampler.warp(x, |places| self.source(x, places, random)))
            }
        }
    )*};
}

impl_warp_layers! {
    RandomTranslation from Self::new(0.0, 0.0), height_factor, width_factor;
    RandomRotation from Self::new(0.0), factor;
    RandomZoom from Self::new(0.0), height_factor, width_factor;
}
