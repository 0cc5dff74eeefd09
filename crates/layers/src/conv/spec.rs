//! Convolution layers as Keras's specs.

use tinsmith_formats::{Config, Configured, Result, Spec, json};

use super::{Conv, ConvCore, ConvTranspose, DepthwiseConv};
use crate::spec::windows::{channels_last, sizes, take_padding, take_sizes, update_sizes, with_padding};

impl<const RANK: usize> ConvCore<RANK> {
    /// `kernel` is how Keras's options for the kernel begin.
    pub(super) fn to_spec(&self, class: String, kernel: &str) -> Result<Spec> {
        with_padding(Spec::new(class), &self.padding)?
            .with("kernel_size", &sizes(&self.kernel_size, RANK)?)?
            .with("strides", &sizes(&self.strides, RANK)?)?
            .with("dilation_rate", &sizes(&self.dilation_rate, RANK)?)?
            .with("activation", &self.activation)?
            .with("use_bias", &self.use_bias)?
            .with(&format!("{kernel}_initializer"), &self.kernel_initializer)?
            .with(&format!("{kernel}_regularizer"), &self.kernel_rules.regularizer)?
            .with(&format!("{kernel}_constraint"), &self.kernel_rules.constraint)?
            .with("bias_regularizer", &self.bias_rules.regularizer)?
            .with("bias_constraint", &self.bias_rules.constraint)?
            .with("bias_initializer", &self.bias_initializer)
    }

    pub(super) fn from_config(config: &mut Config<'_>, kernel: &str) -> Result<Self> {
        let mut common = Self { padding: take_padding(config)?, ..Self::new(take_sizes(config, "kernel_size")?) };
        update_sizes(config, "strides", &mut common.strides)?;
        update_sizes(config, "dilation_rate", &mut common.dilation_rate)?;
        config.update("activation", &mut common.activation)?;
        config.update("use_bias", &mut common.use_bias)?;
        config.update(&format!("{kernel}_initializer"), &mut common.kernel_initializer)?;
        for (weight, rules) in [(kernel, &mut common.kernel_rules), ("bias", &mut common.bias_rules)] {
            config.update(&format!("{weight}_regularizer"), &mut rules.regularizer)?;
            config.update(&format!("{weight}_constraint"), &mut rules.constraint)?;
        }
        config.update("bias_initializer", &mut common.bias_initializer)?;
        channels_last(config)?;
        Ok(common)
    }
}

impl<const RANK: usize> Configured for Conv<RANK> {
    fn to_spec(&self) -> Result<Spec> {
        let spec = self.common.to_spec(format!("keras.layers.Conv{RANK}D"), "kernel")?;
        spec.with("filters", &self.filters)?.with("groups", &self.groups)
    }

    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        let (filters, groups) = (config.take("filters")?, config.optional("groups")?.unwrap_or(1));
        Ok(Self { filters, groups, common: ConvCore::from_config(config, "kernel")? })
    }
}

impl<const RANK: usize> Configured for ConvTranspose<RANK> {
    fn to_spec(&self) -> Result<Spec> {
        let spec = self.common.to_spec(format!("keras.layers.Conv{RANK}DTranspose"), "kernel")?;
        let output_padding = self.output_padding.as_ref().map(|widths| sizes(widths, RANK)).transpose()?;
        spec.with("filters", &self.filters)?.with("output_padding", &output_padding)
    }

    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        config.only("groups", json!(1))?;
        let output_padding = config.optional::<Vec<usize>>("output_padding")?.map(|widths| widths[..].into());
        let common = ConvCore::from_config(config, "kernel")?;
        Ok(Self { filters: config.take("filters")?, output_padding, common })
    }
}

impl<const RANK: usize> Configured for DepthwiseConv<RANK> {
    fn to_spec(&self) -> Result<Spec> {
        let spec = self.common.to_spec(format!("keras.layers.DepthwiseConv{RANK}D"), "depthwise")?;
        spec.with("depth_multiplier", &self.depth_multiplier)
    }

    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        let common = ConvCore::from_config(config, "depthwise")?;
        Ok(Self { depth_multiplier: config.take("depth_multiplier")?, common })
    }
}
