//! Pooling layers, channels last.

use tinsmith_formats::{Config, Configured, Spec, configured};
use tinsmith_tensor::{DType, Keep, Module, Padding, PerAxis, Result, Tensor, Visitor};

use crate::mask::along_features;
use crate::options::{options, require_image, sample_shape};
use crate::spec::impl_spec;
use crate::spec::windows::{channels_last, sizes, take_padding, take_sizes, update_sizes, with_padding};
use crate::{Context, Layer, Masked};

/// Max pooling over `[batch, steps, channels]`.
pub type MaxPooling1D = MaxPooling<1>;
/// Max pooling over `[batch, height, width, channels]`.
pub type MaxPooling2D = MaxPooling<2>;
/// Max pooling over `[batch, depth, height, width, channels]`.
pub type MaxPooling3D = MaxPooling<3>;
/// Average pooling over `[batch, steps, channels]`.
pub type AveragePooling1D = AveragePooling<1>;
/// Average pooling over `[batch, height, width, channels]`.
pub type AveragePooling2D = AveragePooling<2>;
/// Average pooling over `[batch, depth, height, width, channels]`.
pub type AveragePooling3D = AveragePooling<3>;
/// Each channel's maximum in `[batch, steps, channels]`.
pub type GlobalMaxPooling1D = GlobalMaxPooling<1>;
/// Each channel's maximum in `[batch, height, width, channels]`.
pub type GlobalMaxPooling2D = GlobalMaxPooling<2>;
/// Each channel's maximum in `[batch, depth, height, width, channels]`.
pub type GlobalMaxPooling3D = GlobalMaxPooling<3>;
/// Each channel's mean in `[batch, steps, channels]`.
pub type GlobalAveragePooling1D = GlobalAveragePooling<1>;
/// Each channel's mean in `[batch, height, width, channels]`.
pub type GlobalAveragePooling2D = GlobalAveragePooling<2>;
/// Each channel's mean in `[batch, depth, height, width, channels]`.
pub type GlobalAveragePooling3D = GlobalAveragePooling<3>;

/// A layer of any rank, from the method of `Tensor` that it calls.
macro_rules! define_window_poolings {
    ($($(#[$doc:meta])* $layer:ident: $pool:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer<const RANK: usize> {
            pool_size: PerAxis,
            strides: PerAxis,
            padding: Padding,
        }

        impl<const RANK: usize> $layer<RANK> {
            /// A layer with a window of this size.
            pub fn new(pool_size: impl Into<PerAxis>) -> Self {
                let pool_size = pool_size.into();
                Self { strides: pool_size.clone(), pool_size, padding: Padding::Valid }
            }

            options! {
                /// How far the window moves from one output to the next. By default, its own size.
                strides: impl Into<PerAxis> => strides;
                /// How far the window may pass the edges. By default, not at all.
                padding: Padding => padding;
            }
        }

        impl<const RANK: usize> Module for $layer<RANK> {
            fn visit(&self, _: &mut Visitor) {}
        }

        impl<const RANK: usize> Configured for $layer<RANK> {
            fn to_spec(&self) -> std::io::Result<Spec> {
                with_padding(Spec::new(format!("keras.layers.{}{RANK}D", stringify!($layer))), &self.padding)?
                    .with("pool_size", &sizes(&self.pool_size, RANK)?)?
                    .with("strides", &sizes(&self.strides, RANK)?)
            }

            fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
                let mut layer = Self::new(take_sizes(config, "pool_size")?).padding(take_padding(config)?);
                update_sizes(config, "strides", &mut layer.strides).and(channels_last(config))?;
                Ok(layer)
            }
        }

        impl<const RANK: usize> Layer for $layer<RANK> {
            impl_spec!();

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                require_image(sample_shape(x), RANK)?;
                context.cast(x)?.$pool(self.pool_size.clone(), self.strides.clone(), self.padding.clone())
            }

            fn kind(&self) -> String {
                format!("{}ing{RANK}d", stringify!($pool))
            }
        }
    )*};
}

define_window_poolings! {
    /// The greatest element of each window over `RANK` spatial axes.
    MaxPooling: max_pool;
    /// The mean of each window over `RANK` spatial axes. Padding does not count towards it.
    AveragePooling: average_pool;
}

/// A layer of any rank, from the function that reduces its spatial axes.
macro_rules! define_global_poolings {
    ($($(#[$doc:meta])* $layer:ident: $pool:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $layer<const RANK: usize> {
            keepdims: bool,
        }

        impl<const RANK: usize> $layer<RANK> {
            /// The layer.
            pub fn new() -> Self {
                Self::default()
            }

            options! {
                /// Whether the spatial axes stay, with size 1. Off by default.
                keepdims: bool => keepdims;
            }
        }

        impl<const RANK: usize> Module for $layer<RANK> {
            fn visit(&self, _: &mut Visitor) {}
        }

        configured! {
            impl[const RANK: usize] $layer<RANK> as format!("keras.layers.{}{RANK}D", stringify!($layer)),
            from Self::new();
            optional { keepdims }
            only { data_format: "channels_last" }
        }

        impl<const RANK: usize> Layer for $layer<RANK> {
            impl_spec!();

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                require_image(sample_shape(x), RANK)?;
                let spatial: [usize; RANK] = std::array::from_fn(|axis| axis + 1);
                let y = $pool(&context.cast(x)?.with_mask(x.mask()), &spatial)?;
                if self.keepdims { Ok(y) } else { y.reshape([x.dim(0)?, x.dim(-1)?]) }
            }

            fn kind(&self) -> String {
                format!("global_{}_pooling{RANK}d", stringify!($pool))
            }
        }
    )*};
}

define_global_poolings! {
    /// Each channel's greatest element over `RANK` spatial axes. As in Keras, it pays no heed to a mask.
    GlobalMaxPooling: max;
    /// Each channel's mean over `RANK` spatial axes. Over one axis, masked steps do not count, and a sequence that is
    /// all padding gives zeros.
    GlobalAveragePooling: average;
}

#[track_caller]
fn max(x: &Tensor, spatial: &[usize]) -> Result<Tensor> {
    x.max(Keep(spatial))
}

#[track_caller]
fn average(x: &Tensor, spatial: &[usize]) -> Result<Tensor> {
    let (Some(mask), [_]) = (along_features(x)?, spatial) else { return x.mean(Keep(spatial)) };
    let total = mask.select(x.cast(DType::F32)?, 0.0)?.sum(Keep(1))?;
    (total / mask.sum(Keep(1))?.maximum(1))?.cast(x.dtype())
}
