//! Layers that pass their input's values on.

use tinsmith_formats::configured;
use tinsmith_tensor::{Keep, Result, Tensor, impl_module};

use crate::regularizer::regularize;
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked, Regularizer};

/// Gives its inputs as they are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Identity;

impl_module!(Identity {});

impl Identity {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

configured! {
    Identity as "keras.layers.Identity", from Self;
}

impl Layer for Identity {
    impl_spec!();

    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn forward_all(&self, inputs: &[Tensor], _: &mut Context) -> Result<Vec<Tensor>> {
        Ok(inputs.to_vec())
    }
}

/// [Masks](crate::Masked::mask) and zeroes each step whose features all have one value, by default 0.
#[derive(Clone, Debug, Default)]
pub struct Masking {
    mask_value: f32,
}

impl_module!(Masking {});

impl Masking {
    /// A layer for steps that are padded with this value.
    pub fn new(mask_value: f32) -> Self {
        Self { mask_value }
    }
}

configured! {
    Masking as "keras.layers.Masking", from Self::default();
    optional { mask_value }
}

impl Layer for Masking {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let live = x.not_equal(self.mask_value)?.any(Keep(-1))?;
        Ok(context.cast(&live.select(x, 0)?)?.with_mask(Some(&live.squeeze(-1)?)))
    }
}

/// Adds [`Regularizer::l1_l2`] of its input, for each sample, to the loss.
#[derive(Clone, Debug)]
pub struct ActivityRegularization {
    l1: f32,
    l2: f32,
}

impl_module!(ActivityRegularization {});

impl ActivityRegularization {
    /// A layer with these factors.
    pub fn new(l1: f32, l2: f32) -> Self {
        Self { l1, l2 }
    }
}

configured! {
    ActivityRegularization as "keras.layers.ActivityRegularization", from Self::new(0.0, 0.0);
    optional { l1, l2 }
}

impl Layer for ActivityRegularization {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        regularize(Some(Regularizer::l1_l2(self.l1, self.l2)), [x], context).map(|()| x.clone())
    }
}
