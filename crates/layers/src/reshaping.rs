//! Layers that change a sample's shape.

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value, json, name_of};
use tinsmith_tensor::{Error, ErrorKind, INFER, Interpolation, Module, PerAxis, Result, Tensor, Visitor, impl_module};

use crate::options::{options, per_axis, require_image, sample_shape};
use crate::spec::impl_spec;
use crate::spec::windows::{INTERPOLATIONS, channels_last, sizes, take_choice, take_sizes};
use crate::{Context, Layer, Masked};

/// Enlarges `[batch, steps, channels]`.
pub type UpSampling1D = UpSampling<1>;
/// Enlarges `[batch, height, width, channels]`.
pub type UpSampling2D = UpSampling<2>;
/// Enlarges `[batch, depth, height, width, channels]`.
pub type UpSampling3D = UpSampling<3>;
/// Puts zeros around `[batch, steps, channels]`.
pub type ZeroPadding1D = ZeroPadding<1>;
/// Puts zeros around `[batch, height, width, channels]`.
pub type ZeroPadding2D = ZeroPadding<2>;
/// Puts zeros around `[batch, depth, height, width, channels]`.
pub type ZeroPadding3D = ZeroPadding<3>;

/// Gives each sample another shape.
#[derive(Clone, Debug)]
pub struct Reshape {
    target_shape: Vec<usize>,
}

impl_module!(Reshape {});

impl Reshape {
    /// A layer that gives samples this shape: no batch axis. One size may be [`INFER`].
    pub fn new(target_shape: impl AsRef<[usize]>) -> Self {
        Self { target_shape: target_shape.as_ref().to_vec() }
    }
}

impl Configured for Reshape {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let sizes = self.target_shape.iter().map(|&size| if size == INFER { json!(-1) } else { json!(size) });
        Spec::new("keras.layers.Reshape").with("target_shape", &sizes.collect::<Value>())
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let sizes: Vec<isize> = config.take("target_shape")?;
        Ok(Self { target_shape: sizes.into_iter().map(|size| size.try_into().unwrap_or(INFER)).collect() })
    }
}

impl Layer for Reshape {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let mut shape = self.target_shape.clone();
        if shape.contains(&INFER) {
            // From one sample, since an empty batch would fit any size.
            shape = Tensor::zeros(sample_shape(x))?.reshape(shape)?.shape().to_vec();
        }
        shape.insert(0, x.dim(0)?);
        Ok(x.reshape(shape)?.with_mask(None))
    }
}

/// Enlarges `RANK` spatial axes by whole factors.
#[derive(Clone, Debug)]
pub struct UpSampling<const RANK: usize> {
    size: PerAxis,
    interpolation: Interpolation,
}

impl<const RANK: usize> UpSampling<RANK> {
    /// A layer that enlarges by this factor.
    pub fn new(size: impl Into<PerAxis>) -> Self {
        Self { size: size.into(), interpolation: Interpolation::Nearest }
    }
}

impl UpSampling2D {
    options! {
        /// How to fill in between pixels. By default they are repeated.
        interpolation: Interpolation => interpolation;
    }
}

impl<const RANK: usize> Module for UpSampling<RANK> {
    fn visit(&self, _: &mut Visitor) {}
}

impl<const RANK: usize> Configured for UpSampling<RANK> {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let (spec, size) = (Spec::new(format!("keras.layers.UpSampling{RANK}D")), sizes(&self.size, RANK)?);
        match RANK {
            1 => spec.with("size", &size[0]),
            2 => spec.with("size", &size)?.with("interpolation", &name_of(INTERPOLATIONS, &self.interpolation)?),
            _ => spec.with("size", &size),
        }
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let mut layer = Self::new(take_sizes(config, "size")?);
        if RANK == 2 {
            layer.interpolation = take_choice(config, "interpolation", INTERPOLATIONS)?;
        }
        channels_last(config).map(|()| layer)
    }
}

impl<const RANK: usize> Layer for UpSampling<RANK> {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), RANK)?;
        let mut sizes = per_axis("size", &self.size, RANK)?;
        sizes.iter_mut().zip(sample_shape(x)).for_each(|(factor, &size)| *factor = factor.saturating_mul(size));
        Ok(context.cast(x)?.resize(sizes, self.interpolation)?.with_mask(None))
    }

    fn kind(&self) -> String {
        format!("up_sampling{RANK}d")
    }
}

/// Resizes `[batch, height, width, channels]`.
#[derive(Clone, Debug)]
pub struct Resizing {
    size: [usize; 2],
    interpolation: Interpolation,
}

impl_module!(Resizing {});

impl Resizing {
    /// A layer that gives images of this size.
    pub fn new(height: usize, width: usize) -> Self {
        Self { size: [height, width], interpolation: Interpolation::Bilinear }
    }

    options! {
        /// How to fill in between pixels. By default, [`Interpolation::Bilinear`].
        interpolation: Interpolation => interpolation;
    }
}

impl Configured for Resizing {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let spec = Spec::new("keras.layers.Resizing").with("height", &self.size[0])?.with("width", &self.size[1])?;
        spec.with("interpolation", &name_of(INTERPOLATIONS, &self.interpolation)?)
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        for option in ["crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias"] {
            config.only(option, json!(false))?;
        }
        // They are for `pad_to_aspect_ratio`.
        ["fill_mode", "fill_value"].into_iter().for_each(|option| config.harmless(option));
        channels_last(config)?;
        let interpolation = take_choice(config, "interpolation", INTERPOLATIONS)?;
        Ok(Self { size: [config.take("height")?, config.take("width")?], interpolation })
    }
}

impl Layer for Resizing {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), 2)?;
        let y = x.resize(self.size, self.interpolation)?;
        // As in Keras, pixels that were whole numbers stay so.
        Ok(context.cast(&if y.dtype() == x.dtype() { y } else { y.round()? })?.with_mask(None))
    }
}

/// Puts zeros before and after each of `RANK` spatial axes.
#[derive(Clone, Debug)]
pub struct ZeroPadding<const RANK: usize>(Margins<RANK>);

impl<const RANK: usize> ZeroPadding<RANK> {
    /// A layer that puts this many zeros on both sides.
    pub fn new(padding: impl Into<PerAxis>) -> Self {
        Self(Margins::even(padding.into()))
    }

    /// A layer that puts `(before, after)` zeros around each axis.
    pub fn uneven(padding: [(usize, usize); RANK]) -> Self {
        Self(Margins::uneven(padding))
    }
}

impl<const RANK: usize> Module for ZeroPadding<RANK> {
    fn visit(&self, _: &mut Visitor) {}
}

impl<const RANK: usize> Configured for ZeroPadding<RANK> {
    fn to_spec(&self) -> std::io::Result<Spec> {
        self.0.to_spec("ZeroPadding", "padding")
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        Margins::from_config(config, "padding").map(Self)
    }
}

impl<const RANK: usize> Layer for ZeroPadding<RANK> {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), RANK)?;
        let widths = [vec![(0, 0)], self.0.pairs("padding")?, vec![(0, 0)]].concat();
        Ok(context.cast(x)?.pad(widths, 0.0)?.with_mask(None))
    }

    fn kind(&self) -> String {
        format!("zero_padding{RANK}d")
    }
}

/// A count for both ends of each spatial axis.
#[derive(Clone, Debug)]
pub(crate) struct Margins<const RANK: usize> {
    before: PerAxis,
    after: PerAxis,
}

impl<const RANK: usize> Margins<RANK> {
    pub fn even(counts: PerAxis) -> Self {
        Self { before: counts.clone(), after: counts }
    }

    pub fn uneven(pairs: [(usize, usize); RANK]) -> Self {
        Self { before: pairs.map(|pair| pair.0).into(), after: pairs.map(|pair| pair.1).into() }
    }

    #[track_caller]
    pub fn pairs(&self, option: &str) -> Result<Vec<(usize, usize)>> {
        match (self.before.resolve("the value", RANK, 0), self.after.resolve("the value", RANK, 0)) {
            (Ok(before), Ok(after)) => Ok(before.into_iter().zip(after).collect()),
            (Err(rule), _) | (_, Err(rule)) => Err(Error::new(ErrorKind::Argument, option, rule)),
        }
    }

    pub fn to_spec(&self, class: &str, option: &str) -> std::io::Result<Spec> {
        let pairs: Vec<_> = sizes(&self.before, RANK)?.into_iter().zip(sizes(&self.after, RANK)?).collect();
        let value = if RANK == 1 { json!(pairs[0]) } else { json!(pairs) };
        Spec::new(format!("keras.layers.{class}{RANK}D")).with(option, &value)
    }

    pub fn from_config(config: &mut Config<'_>, option: &str) -> std::io::Result<Self> {
        channels_last(config)?;
        let value: Value = config.take(option)?;
        let pairs = <[[usize; 2]; RANK]>::from_value(&if RANK == 1 { json!([value]) } else { value });
        Ok(Self::uneven(pairs.map_err(|error| config.error(option, error))?.map(<(_, _)>::from)))
    }
}
