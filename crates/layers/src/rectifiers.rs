//! Activation layers with options or weights.

use tinsmith_formats::configured;
use tinsmith_tensor::{Param, Result, Tensor, impl_module, watch};

use crate::layer::built;
use crate::norm::resolve;
use crate::options::{options, require_not_negative};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Activation, Context, Initializer, Layer, Masked, Setup};

/// `x` above a threshold, up to a maximum, and `negative_slope × (x - threshold)` below.
#[derive(Clone, Debug, Default)]
pub struct ReLU {
    max_value: Option<f32>,
    negative_slope: f32,
    threshold: f32,
}

impl_module!(ReLU {});

impl ReLU {
    /// `max(x, 0)`.
    pub fn new() -> Self {
        Self::default()
    }

    options! {
        /// The greatest output. By default there is none.
        max_value: f32 => max_value;
        /// The slope below the threshold. By default, 0.
        negative_slope: f32 => negative_slope;
        /// Where the input starts to pass. By default, 0.
        threshold: f32 => threshold;
    }
}

configured! {
    ReLU as "keras.layers.ReLU", from Self::new();
    optional { max_value, negative_slope, threshold }
}

impl Layer for ReLU {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let Self { max_value, negative_slope, threshold } = *self;
        require_not_negative("negative_slope", negative_slope).and(require_not_negative("threshold", threshold))?;
        let mut y = match (negative_slope, threshold, max_value) {
            (0.0, 0.0, _) => x.relu()?,
            (_, 0.0, None) => Activation::Leaky { negative_slope }.apply(x)?,
            _ => x.greater(threshold)?.select(x, (threshold - x)?.relu()? * -negative_slope)?,
        };
        if let Some(max) = max_value.filter(|&max| max != f32::INFINITY) {
            require_not_negative("max_value", max)?;
            y = y.greater_equal(max)?.select(max, &y)?;
        }
        Ok(y.with_mask(x.mask()))
    }
}

/// `x` above zero, and `alpha × (exp(x) - 1)` below. The default `alpha` is 1.
#[derive(Clone, Debug)]
pub struct ELU {
    alpha: f32,
}

impl_module!(ELU {});

impl ELU {
    /// A layer that tends to `-alpha` below zero.
    pub fn new(alpha: f32) -> Self {
        Self { alpha }
    }
}

impl Default for ELU {
    fn default() -> Self {
        Self::new(1.0)
    }
}

configured! {
    ELU as "keras.layers.ELU", from Self::default();
    optional { alpha }
}

impl Layer for ELU {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(x.elu(self.alpha)?.with_mask(x.mask()))
    }
}

/// `x` above zero, and `alpha × x` below, with a learned `alpha` for each element of a sample.
#[derive(Clone, Debug)]
pub struct PReLU {
    shared_axes: Option<Vec<isize>>,
    alpha_initializer: Initializer,
    alpha_rules: WeightOptions,
    alpha: Option<Param>,
}

impl_module!(PReLU { alpha });

impl Default for PReLU {
    fn default() -> Self {
        Self {
            shared_axes: None,
            alpha_initializer: Initializer::Zeros,
            alpha_rules: WeightOptions::default(),
            alpha: None,
        }
    }
}

impl PReLU {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axes along which all elements have one slope, where the batch axis is 0. By default, none.
    #[must_use]
    pub fn shared_axes(self, axes: impl Into<Vec<isize>>) -> Self {
        Self { shared_axes: Some(axes.into()), ..self }
    }

    options! {
        /// How the slopes start. By default, as zeros.
        alpha_initializer: Initializer => alpha_initializer;
    }
    regularizer_options!("`alpha`": alpha_regularizer, alpha_constraint => alpha_rules;);
}

configured! {
    PReLU as "keras.layers.PReLU", from Self::new();
    optional {
        shared_axes, alpha_initializer,
        alpha_regularizer: alpha_rules.regularizer, alpha_constraint: alpha_rules.constraint,
    }
}

impl Layer for PReLU {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let mut shape = setup.input_shape().to_vec();
        if let Some(axes @ [_, ..]) = self.shared_axes.as_deref() {
            resolve(axes, shape.len() + 1)?.into_iter().for_each(|axis| shape[axis - 1] = 1);
        }
        if self.alpha.is_none() {
            self.alpha = Some(self.alpha_rules.on(setup.weight(shape, self.alpha_initializer)?)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (y, alpha) = (context.cast(x)?, context.weight(built(&self.alpha, "alpha")?)?);
        Ok((y.relu()? - (-&y)?.relu()? * alpha)?.with_mask(x.mask()))
    }
}
