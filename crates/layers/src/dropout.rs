//! Layers that drop elements or add noise in training, and otherwise do nothing.

use tinsmith_formats::configured;
use tinsmith_tensor::{Module, Random, Result, Tensor, Visitor, impl_module, watch};

use crate::options::{known_sizes, require, require_image, require_not_negative, require_rate, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked, Setup};

/// Drops whole channels of `[batch, steps, channels]`.
pub type SpatialDropout1D = SpatialDropout<1>;
/// Drops whole channels of `[batch, height, width, channels]`.
pub type SpatialDropout2D = SpatialDropout<2>;
/// Drops whole channels of `[batch, depth, height, width, channels]`.
pub type SpatialDropout3D = SpatialDropout<3>;

/// What `change` makes of `x` in training, drawing on its device.
fn in_training(
    x: &Tensor,
    context: &mut Context,
    change: impl FnOnce(&mut Random) -> Result<Tensor>,
) -> Result<Tensor> {
    if !context.is_training() {
        return Ok(x.clone());
    }
    Ok(x.device().scope(|| change(context.random()))?.with_mask(x.mask()))
}

/// A layer with a rate and a noise shape, from the function that drops elements.
macro_rules! define_dropouts {
    ($($(#[$doc:meta])* $layer:ident: $drop:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer {
            rate: f32,
            noise_shape: Option<Vec<Option<usize>>>,
        }

        impl_module!($layer {});

        impl $layer {
            /// A layer that drops each element with this probability, which must be in `[0, 1)`.
            pub fn new(rate: f32) -> Self {
                Self { rate, noise_shape: None }
            }

            /// The shape of the draws, batch axis included: 1 where elements are dropped together, and
            /// [`ANY`](crate::ANY) for the input's size. By default, the input's.
            #[must_use]
            pub fn noise_shape(self, shape: impl AsRef<[usize]>) -> Self {
                Self { noise_shape: Some(known_sizes(shape.as_ref())), ..self }
            }
        }

        configured! {
            $layer as concat!("keras.layers.", stringify!($layer)), from Self::new(0.0);
            required { rate }
            optional { noise_shape }
            harmless { seed }
        }

        impl Layer for $layer {
            impl_spec!();

            fn set_up(&mut self, _: &mut Setup) -> Result<()> {
                require_rate("rate", self.rate)
            }

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                let _line = watch::at_caller();
                let shape = self.noise_shape.as_deref().map(|sizes| noise_shape(sizes, x)).transpose()?;
                if !context.is_training() {
                    return Ok(x.clone());
                }
                Ok($drop(x, self.rate, shape.as_deref().unwrap_or(x.shape()), context.random())?.with_mask(x.mask()))
            }
        }
    )*};
}

define_dropouts! {
    /// In training, zeroes a share of the elements and scales up the rest.
    Dropout: Tensor::dropout_shared;
    /// Dropout for [SELU](crate::Activation::Selu) networks, which keeps a mean of 0 and a variance of 1.
    AlphaDropout: alpha_dropout;
}

#[track_caller]
fn noise_shape(sizes: &[Option<usize>], x: &Tensor) -> Result<Vec<usize>> {
    let own = |at: usize| (at + x.rank()).checked_sub(sizes.len()).map_or(1, |axis| x.shape()[axis]);
    let shape: Vec<_> = sizes.iter().enumerate().map(|(at, size)| size.unwrap_or(own(at))).collect();
    // A model is built with one sample, so the batch axis is left to the draw.
    let fits = sizes.len() <= x.rank() && (0..shape.len()).all(|at| at == 0 || [1, own(at)].contains(&shape[at]));
    require(fits, "noise_shape", format_args!("{shape:?} does not fit the input {:?}", x.shape()))?;
    Ok(shape)
}

#[track_caller]
fn alpha_dropout(x: &Tensor, rate: f32, noise_shape: &[usize], random: &mut Random) -> Result<Tensor> {
    /// What SELU tends to below zero.
    const FLOOR: f32 = -1.758_099_3;
    require_rate("rate", rate)?;
    let scale = ((1.0 - rate) * (1.0 + rate * FLOOR * FLOOR)).sqrt().recip();
    let dropped = x.device().scope(|| random.bernoulli(noise_shape, rate))?.broadcast_to(x.shape())?;
    (dropped.select(FLOOR, x)? - FLOOR * rate)? * scale
}

/// In training, zeroes a share of each sample's channels, along all `RANK` spatial axes, and scales up the rest.
#[derive(Clone, Debug)]
pub struct SpatialDropout<const RANK: usize> {
    rate: f32,
}

impl<const RANK: usize> SpatialDropout<RANK> {
    /// A layer that drops each channel with this probability, which must be in `[0, 1)`.
    pub fn new(rate: f32) -> Self {
        Self { rate }
    }
}

impl<const RANK: usize> Module for SpatialDropout<RANK> {
    fn visit(&self, _: &mut Visitor) {}
}

configured! {
    impl[const RANK: usize] SpatialDropout<RANK> as format!("keras.layers.SpatialDropout{RANK}D"), from Self::new(0.0);
    required { rate }
    only { data_format: "channels_last" }
    harmless { seed }
}

impl<const RANK: usize> Layer for SpatialDropout<RANK> {
    impl_spec!();

    fn set_up(&mut self, _: &mut Setup) -> Result<()> {
        require_rate("rate", self.rate)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        require_image(sample_shape(x), RANK)?;
        let mut shape = x.shape().to_vec();
        shape[1..=RANK].fill(1);
        in_training(x, context, |random| x.dropout_shared(self.rate, &shape, random))
    }

    fn kind(&self) -> String {
        format!("spatial_dropout{RANK}d")
    }
}

/// In training, multiplies by normal noise with a mean of 1 and the variance of a dropout.
#[derive(Clone, Debug)]
pub struct GaussianDropout {
    rate: f32,
}

impl_module!(GaussianDropout {});

impl GaussianDropout {
    /// A layer whose noise has the variance `rate / (1 - rate)`.
    pub fn new(rate: f32) -> Self {
        Self { rate }
    }
}

configured! {
    GaussianDropout as "keras.layers.GaussianDropout", from Self::new(0.0);
    required { rate }
    harmless { seed }
}

impl Layer for GaussianDropout {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        require_rate("rate", self.rate)?;
        let stddev = (self.rate / (1.0 - self.rate)).sqrt();
        let y = in_training(x, context, |random| x * random.normal(x.shape(), 1.0, stddev))?;
        Ok(context.cast(&y)?.with_mask(x.mask()))
    }
}

/// In training, adds normal noise with a mean of 0.
#[derive(Clone, Debug)]
pub struct GaussianNoise {
    stddev: f32,
}

impl_module!(GaussianNoise {});

impl GaussianNoise {
    /// A layer whose noise has this standard deviation.
    pub fn new(stddev: f32) -> Self {
        Self { stddev }
    }
}

configured! {
    GaussianNoise as "keras.layers.GaussianNoise", from Self::new(0.0);
    required { stddev }
    harmless { seed }
}

impl Layer for GaussianNoise {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        require_not_negative("stddev", self.stddev)?;
        let y = in_training(x, context, |random| x + random.normal(x.shape(), 0.0, self.stddev))?;
        Ok(context.cast(&y)?.with_mask(x.mask()))
    }
}
