//! The dropout layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{Result, Tensor, impl_module};

use crate::options::require_rate;
use crate::spec::stock;
use crate::{Context, Layer, Setup};

/// In training, zeroes a share of the elements and scales up the rest. Otherwise it does nothing.
#[derive(Clone, Debug)]
pub struct Dropout {
    rate: f32,
}

impl_module!(Dropout {});

impl Dropout {
    /// A layer that drops each element with this probability, which must be in `[0, 1)`.
    pub fn new(rate: f32) -> Self {
        Self { rate }
    }
}

configured! {
    Dropout as "keras.layers.Dropout", from Self::new(0.0);
    required { rate }
    only { noise_shape: null }
    harmless { seed }
}

impl Layer for Dropout {
    stock!();

    fn set_up(&mut self, _: &mut Setup) -> Result<()> {
        require_rate("rate", self.rate)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        if !context.is_training() {
            return Ok(x.clone());
        }
        Ok(x.dropout(self.rate, context.random())?.with_mask(x.mask()))
    }
}
