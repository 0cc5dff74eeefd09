//! Random brightness and contrast.

use tinsmith_formats::configured;
use tinsmith_tensor::{Keep, Result, Tensor, impl_module, watch};

use super::{Factor, augment};
use crate::options::require;
use crate::spec::impl_spec;
use crate::{Context, Layer};

/// A layer with a factor, from the function that changes the pixels.
macro_rules! define_color_augmentations {
    ($($(#[$doc:meta])* $layer:ident: $change:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer {
            factor: Factor,
            value_range: [f32; 2],
        }

        impl_module!($layer {});

        impl $layer {
            /// A layer with this factor.
            pub fn new(factor: impl Into<Factor>) -> Self {
                Self { factor: factor.into(), value_range: [0.0, 255.0] }
            }

            /// The least and the greatest value of a pixel, to which the result is limited. By default, 0 and 255.
            #[must_use]
            pub fn value_range(self, low: f32, high: f32) -> Self {
                Self { value_range: [low, high], ..self }
            }
        }

        configured! {
            $layer as concat!("keras.layers.", stringify!($layer)), from Self::new(0.0);
            required { factor }
            optional { value_range }
            only { data_format: "channels_last" }
            harmless { seed }
        }

        impl Layer for $layer {
            impl_spec!();

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                let _line = watch::at_caller();
                let [low, high] = self.value_range;
                self.factor.check("factor").and(require(low < high, "value_range", "it must rise"))?;
                augment(x, context, |x, random| {
                    $change(x, self.factor, high - low, |range| range.draw(x, random)?.expand_dims(-1))?.clip(low, high)
                })
            }
        }
    )*};
}

define_color_augmentations! {
    /// In training, adds a random share of the pixels' range to each image.
    RandomBrightness: brighten;
    /// In training, scales each channel's distances from its mean. For the factor `(a, b)` the scale is from `1 - a` to
    /// `1 + b`. As in Keras 3.16, one number stands for `(0, b)`.
    RandomContrast: stretch;
}

fn brighten(x: &Tensor, factor: Factor, span: f32, draw: impl FnOnce(Factor) -> Result<Tensor>) -> Result<Tensor> {
    x + draw(factor)? * span
}

fn stretch(x: &Tensor, factor: Factor, _: f32, draw: impl FnOnce(Factor) -> Result<Tensor>) -> Result<Tensor> {
    let (less, mean) = (if factor.is_single { 0.0 } else { factor.low }, x.mean(Keep([1, 2]))?);
    (x - &mean) * draw((1.0 - less, 1.0 + factor.high).into())? + mean
}
