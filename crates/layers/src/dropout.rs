//! The dropout layer.

use tinsmith_tensor::{Error, ErrorKind, Result, Tensor, impl_module};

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

impl Layer for Dropout {
    fn set_up(&mut self, _: &mut Setup) -> Result<()> {
        if !(0.0..1.0).contains(&self.rate) {
            return Err(Error::new(ErrorKind::Argument, "rate", format!("must be in [0, 1), not {}", self.rate)));
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        if context.is_training() { x.dropout(self.rate, context.random()) } else { Ok(x.clone()) }
    }
}
