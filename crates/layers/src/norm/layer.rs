//! Layer and RMS normalization.

use tinsmith_formats::configured;
use tinsmith_tensor::{Module, Result, Tensor, Visitor, watch};

use super::{Affine, affine_options, resolve};
use crate::layer::built;
use crate::options::options;
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked, Setup};

/// Gives each sample a mean of 0 and a variance of 1 along some axes, and then scales and shifts it.
#[derive(Clone, Debug)]
pub struct LayerNormalization {
    axes: Vec<isize>,
    affine: Affine,
}

/// Divides each sample by its root mean square along some axes, and then scales it.
/// As in Keras, it does not pass a mask on.
#[derive(Clone, Debug)]
pub struct RMSNormalization {
    axes: Vec<isize>,
    affine: Affine,
}

impl Default for LayerNormalization {
    fn default() -> Self {
        Self { axes: vec![-1], affine: Affine::default() }
    }
}

impl LayerNormalization {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axis to normalize along, where the batch axis is 0. By default, the last.
    #[must_use]
    pub fn axis(self, axis: isize) -> Self {
        self.axes([axis])
    }

    options! {
        /// Several axes to normalize along together.
        axes: impl Into<Vec<isize>> => axes;
    }
    affine_options!();
}

impl Module for LayerNormalization {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

configured! {
    LayerNormalization as "keras.layers.LayerNormalization", from Self::new();
    optional {
        axis: axes, epsilon: affine.epsilon, center: affine.center, scale: affine.scale,
        beta_initializer: affine.beta_initializer, gamma_initializer: affine.gamma_initializer,
        beta_regularizer: affine.beta_rules.regularizer, beta_constraint: affine.beta_rules.constraint,
        gamma_regularizer: affine.gamma_rules.regularizer, gamma_constraint: affine.gamma_rules.constraint,
    }
    only { rms_scaling: false }
}

impl Layer for LayerNormalization {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.affine.set_up(setup, &self.axes)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(context.cast(&normalize(x, &self.axes, &self.affine, true)?)?.with_mask(x.mask()))
    }
}

impl Default for RMSNormalization {
    fn default() -> Self {
        Self { axes: vec![-1], affine: Affine { epsilon: 1e-6, center: false, ..Affine::default() } }
    }
}

impl RMSNormalization {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axis to normalize along, where the batch axis is 0. By default, the last.
    #[must_use]
    pub fn axis(self, axis: isize) -> Self {
        self.axes([axis])
    }

    options! {
        /// Several axes to normalize along together.
        axes: impl Into<Vec<isize>> => axes;
        /// What is added to the mean square. By default, 1e-6.
        epsilon: f32 => affine.epsilon;
    }
}

impl Module for RMSNormalization {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("scale", &self.affine.gamma);
    }
}

configured! {
    RMSNormalization as "keras.layers.RMSNormalization", from Self::new();
    optional { axis: axes, epsilon: affine.epsilon }
}

impl Layer for RMSNormalization {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.affine.set_up(setup, &self.axes)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        built(&self.affine.gamma, "scale")?;
        context.cast(&normalize(x, &self.axes, &self.affine, false)?)
    }
}

#[track_caller]
fn normalize(x: &Tensor, axes: &[isize], affine: &Affine, centered: bool) -> Result<Tensor> {
    let axes = resolve(axes, x.rank())?;
    let [gamma, beta] = affine.factors(x, &axes)?;
    let [y, ..] = x.normalized(&axes[..], &gamma, &beta, affine.epsilon, centered)?;
    Ok(y)
}
