//! The flattening layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{Result, Tensor, impl_module};

use crate::spec::impl_spec;
use crate::{Context, Layer};

/// Makes each sample a vector.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Flatten;

impl_module!(Flatten {});

impl Flatten {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

configured! {
    Flatten as "keras.layers.Flatten", from Self;
    only { data_format: "channels_last" }
}

impl Layer for Flatten {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        x.reshape([x.dim(0)?, x.shape()[1..].iter().product()])
    }
}
