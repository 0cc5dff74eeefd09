//! The leaky ReLU layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{Result, Tensor, impl_module};

use crate::options::require;
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

/// `x` above zero, and `negative_slope × x` below. The default slope is 0.3.
#[derive(Clone, Debug)]
pub struct LeakyReLU {
    negative_slope: f32,
}

impl_module!(LeakyReLU {});

impl LeakyReLU {
    /// A layer with this slope below zero.
    pub fn new(negative_slope: f32) -> Self {
        Self { negative_slope }
    }
}

impl Default for LeakyReLU {
    fn default() -> Self {
        Self::new(0.3)
    }
}

configured! {
    LeakyReLU as "keras.layers.LeakyReLU", from Self::default();
    optional { negative_slope }
}

impl Layer for LeakyReLU {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let slope = self.negative_slope;
        let sound = slope >= 0.0 && slope.is_finite();
        require(sound, "negative_slope", format_args!("must be finite and not negative, not {slope}"))?;
        Ok(x.less(0.0)?.select(x * slope, x)?.with_mask(x.mask()))
    }
}
