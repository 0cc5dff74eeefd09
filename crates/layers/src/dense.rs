//! The fully connected layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{Error, ErrorKind, Param, Result, Tensor, impl_module};

use crate::layer::built;
use crate::options::options;
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Activation, Context, Initializer, Layer, Masked, Setup};

/// `activation(x · kernel + bias)`, along the last axis. A clone of a built layer shares its weights.
#[derive(Clone, Debug)]
pub struct Dense {
    units: usize,
    activation: Activation,
    use_bias: bool,
    kernel_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    bias_rules: WeightOptions,
    kernel: Option<Param>,
    bias: Option<Param>,
}

impl_module!(Dense { kernel, bias });

impl Dense {
    /// A layer with this many outputs.
    pub fn new(units: usize) -> Self {
        Self {
            units,
            activation: Activation::Linear,
            use_bias: true,
            kernel_initializer: Initializer::GlorotUniform,
            bias_initializer: Initializer::Zeros,
            kernel_rules: WeightOptions::default(),
            bias_rules: WeightOptions::default(),
            kernel: None,
            bias: None,
        }
    }

    options! {
        /// What to apply to the output. By default, nothing.
        activation: Activation => activation;
        /// Whether to create a bias. On by default.
        use_bias: bool => use_bias;
        /// How the kernel, `[inputs, units]`, starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => kernel_initializer;
        /// How the bias starts. By default, as zeros.
        bias_initializer: Initializer => bias_initializer;
    }
    regularizer_options! {
        "the kernel": kernel_regularizer, kernel_constraint => kernel_rules;
        "the bias": bias_regularizer, bias_constraint => bias_rules;
    }
}

configured! {
    Dense as "keras.layers.Dense", from Self::new(0);
    required { units }
    optional {
        activation, use_bias, kernel_initializer, bias_initializer,
        kernel_regularizer: kernel_rules.regularizer, kernel_constraint: kernel_rules.constraint,
        bias_regularizer: bias_rules.regularizer, bias_constraint: bias_rules.constraint,
    }
    only { quantization_config: null }
}

impl Layer for Dense {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        if self.units == 0 {
            return Err(Error::new(ErrorKind::Argument, "units", "must be at least 1"));
        }
        if self.kernel.is_none() {
            let kernel = setup.weight([setup.features()?, self.units], self.kernel_initializer)?;
            self.bias = self
                .use_bias
                .then(|| self.bias_rules.on(setup.weight([self.units], self.bias_initializer)?))
                .transpose()?;
            self.kernel = Some(self.kernel_rules.on(kernel)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut y = context.cast(x)?.matmul(&context.kernel(built(&self.kernel, "kernel")?)?)?;
        if let Some(bias) = &self.bias {
            y = (y + context.weight(bias))?;
        }
        Ok(self.activation.apply(&y)?.with_mask(x.mask()))
    }
}
