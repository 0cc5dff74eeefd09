//! Separable convolution.

use tinsmith_formats::{Config, Configured, Spec};
use tinsmith_tensor::{Module, Padding, Param, PerAxis, Result, Tensor, Visitor};

use super::ConvCore;
use crate::layer::built;
use crate::options::{options, require_count};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Activation, Context, Initializer, Layer, Setup};

/// A separable convolution over `[batch, steps, channels]`.
pub type SeparableConv1D = SeparableConv<1>;
/// A separable convolution over `[batch, height, width, channels]`.
pub type SeparableConv2D = SeparableConv<2>;

/// A [depthwise convolution](super::DepthwiseConv), and then a pointwise one that mixes the channels.
#[derive(Clone, Debug)]
pub struct SeparableConv<const RANK: usize> {
    filters: usize,
    depth_multiplier: usize,
    pointwise_initializer: Initializer,
    pointwise_rules: WeightOptions,
    pointwise_kernel: Option<Param>,
    common: ConvCore<RANK>,
}

impl<const RANK: usize> SeparableConv<RANK> {
    /// A layer with this many output channels, and a window of this size.
    pub fn new(filters: usize, kernel_size: impl Into<PerAxis>) -> Self {
        Self {
            filters,
            depth_multiplier: 1,
            pointwise_initializer: Initializer::GlorotUniform,
            pointwise_rules: WeightOptions::default(),
            pointwise_kernel: None,
            common: ConvCore::new(kernel_size.into()),
        }
    }

    super::conv_options!();
    options! {
        /// The channels between the two convolutions, for each input channel. By default, 1.
        depth_multiplier: usize => depth_multiplier;
        /// How the first kernel starts. By default, [`Initializer::GlorotUniform`].
        depthwise_initializer: Initializer => common.kernel_initializer;
        /// How the second kernel starts. By default, [`Initializer::GlorotUniform`].
        pointwise_initializer: Initializer => pointwise_initializer;
    }
    regularizer_options! {
        "the first kernel": depthwise_regularizer, depthwise_constraint => common.kernel_rules;
        "the second kernel": pointwise_regularizer, pointwise_constraint => pointwise_rules;
    }
}

impl<const RANK: usize> Module for SeparableConv<RANK> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("depthwise_kernel", &self.common.kernel);
        visitor.field("pointwise_kernel", &self.pointwise_kernel);
        visitor.field("bias", &self.common.bias);
    }
}

impl<const RANK: usize> Configured for SeparableConv<RANK> {
    fn to_spec(&self) -> std::io::Result<Spec> {
        (self.common.to_spec(format!("keras.layers.SeparableConv{RANK}D"), "depthwise")?)
            .with("filters", &self.filters)?
            .with("depth_multiplier", &self.depth_multiplier)?
            .with("pointwise_initializer", &self.pointwise_initializer)?
            .with("pointwise_regularizer", &self.pointwise_rules.regularizer)?
            .with("pointwise_constraint", &self.pointwise_rules.constraint)
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let mut layer =
            Self { common: ConvCore::from_config(config, "depthwise")?, ..Self::new(config.take("filters")?, 1) };
        config.update("depth_multiplier", &mut layer.depth_multiplier)?;
        config.update("pointwise_initializer", &mut layer.pointwise_initializer)?;
        config.update("pointwise_regularizer", &mut layer.pointwise_rules.regularizer)?;
        config.update("pointwise_constraint", &mut layer.pointwise_rules.constraint)?;
        Ok(layer)
    }
}

impl<const RANK: usize> Layer for SeparableConv<RANK> {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require_count("filters", self.filters).and(require_count("depth_multiplier", self.depth_multiplier))?;
        let (channels, multiplier) = (setup.features()?, self.depth_multiplier);
        self.common.set_up(setup, [channels, multiplier], self.filters)?;
        if self.pointwise_kernel.is_none() {
            let shape = [&[1; RANK][..], &[channels.saturating_mul(multiplier), self.filters]].concat();
            self.pointwise_kernel = Some(self.pointwise_rules.on(setup.weight(shape, self.pointwise_initializer)?)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (x, kernel) = self.common.operands(x, context)?;
        let mixing = context.weight(built(&self.pointwise_kernel, "pointwise_kernel")?)?;
        let y = x.depthwise_conv(&kernel, &self.common.sliding())?.matmul(&mixing.reshape(&mixing.shape()[RANK..])?)?;
        self.common.finish(y, context)
    }

    fn kind(&self) -> String {
        format!("separable_conv{RANK}d")
    }
}
