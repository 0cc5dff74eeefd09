//! Pooling to a given size, channels last.

use tinsmith_formats::{Config, Configured, Spec};
use tinsmith_tensor::{Module, PerAxis, Result, Tensor, Visitor};

use crate::options::{per_axis, require_image, sample_shape};
use crate::spec::impl_spec;
use crate::spec::windows::{channels_last, sizes, take_sizes};
use crate::{Context, Layer};

/// A layer of any rank with its aliases, from the method of `Tensor` that it calls.
macro_rules! define_adaptive_poolings {
    ($($(#[$doc:meta])* $layer:ident [$($alias:ident $rank:literal),*]: $name:literal, $pool:ident;)*) => {$(
        $(
            #[doc = concat!("Adaptive ", $name, " pooling in ", $rank, "D.")]
            pub type $alias = $layer<$rank>;
        )*

        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer<const RANK: usize> {
            output_size: PerAxis,
        }

        impl<const RANK: usize> $layer<RANK> {
            /// A layer that gives this size, whatever the input's is.
            pub fn new(output_size: impl Into<PerAxis>) -> Self {
                Self { output_size: output_size.into() }
            }
        }

        impl<const RANK: usize> Module for $layer<RANK> {
            fn visit(&self, _: &mut Visitor) {}
        }

        impl<const RANK: usize> Configured for $layer<RANK> {
            fn to_spec(&self) -> std::io::Result<Spec> {
                let spec = Spec::new(format!("keras.layers.{}{RANK}D", stringify!($layer)));
                spec.with("output_size", &sizes(&self.output_size, RANK)?)
            }

            fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
                channels_last(config).and(take_sizes(config, "output_size")).map(Self::new)
            }
        }

        impl<const RANK: usize> Layer for $layer<RANK> {
            impl_spec!();

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                require_image(sample_shape(x), RANK)?;
                context.cast(x)?.$pool(per_axis("output_size", &self.output_size, RANK)?)
            }

            fn kind(&self) -> String {
                format!("adaptive_{}_pooling{RANK}d", $name)
            }
        }
    )*};
}

define_adaptive_poolings! {
    /// The means of windows that split `RANK` spatial axes as evenly as they can, and overlap where they must.
    AdaptiveAveragePooling [AdaptiveAveragePooling1D 1, AdaptiveAveragePooling2D 2, AdaptiveAveragePooling3D 3]:
        "average", adaptive_average_pool;
    /// The maxima of windows that split `RANK` spatial axes as evenly as they can, and overlap where they must.
    AdaptiveMaxPooling [AdaptiveMaxPooling1D 1, AdaptiveMaxPooling2D 2, AdaptiveMaxPooling3D 3]: "max", adaptive_max_pool;
}
