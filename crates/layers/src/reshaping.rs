//! Layers that change a sample's shape.

use tinsmith_tensor::{Error, ErrorKind, INFER, Interpolation, Module, PerAxis, Result, Tensor, Visitor, impl_module};

use crate::options::{options, per_axis, require_image, sample_shape};
use crate::{Context, Layer};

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

impl Layer for Reshape {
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

impl<const RANK: usize> Layer for UpSampling<RANK> {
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

impl Layer for Resizing {
    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), 2)?;
        Ok(context.cast(&x.resize(self.size, self.interpolation)?)?.with_mask(None))
    }
}

/// Puts zeros before and after each of `RANK` spatial axes.
#[derive(Clone, Debug)]
pub struct ZeroPadding<const RANK: usize> {
    before: PerAxis,
    after: PerAxis,
}

impl<const RANK: usize> ZeroPadding<RANK> {
    /// A layer that puts this many zeros on both sides.
    pub fn new(padding: impl Into<PerAxis>) -> Self {
        let padding = padding.into();
        Self { before: padding.clone(), after: padding }
    }

    /// A layer that puts `(before, after)` zeros around each axis.
    pub fn uneven(padding: [(usize, usize); RANK]) -> Self {
        Self { before: padding.map(|pair| pair.0).into(), after: padding.map(|pair| pair.1).into() }
    }
}

impl<const RANK: usize> Module for ZeroPadding<RANK> {
    fn visit(&self, _: &mut Visitor) {}
}

impl<const RANK: usize> Layer for ZeroPadding<RANK> {
    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), RANK)?;
        let mut widths = vec![(0, 0)];
        match (self.before.resolve("the value", RANK, 0), self.after.resolve("the value", RANK, 0)) {
            (Ok(before), Ok(after)) => widths.extend(before.into_iter().zip(after).chain([(0, 0)])),
            (Err(rule), _) | (_, Err(rule)) => return Err(Error::new(ErrorKind::Argument, "padding", rule)),
        }
        Ok(context.cast(x)?.pad(widths, 0.0)?.with_mask(None))
    }

    fn kind(&self) -> String {
        format!("zero_padding{RANK}d")
    }
}
