//! Convolution layers, channels last. A clone of a built layer shares its weights.

mod separable;
mod spec;

use tinsmith_tensor::{Module, Padding, Param, PerAxis, Result, Sliding, Tensor, Visitor, watch};

pub use separable::{SeparableConv, SeparableConv1D, SeparableConv2D};

use crate::layer::built;
use crate::options::{options, per_axis, require, require_count, require_image, sample_shape};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Activation, Context, Initializer, Layer, Setup};

/// A convolution over `[batch, steps, channels]`.
pub type Conv1D = Conv<1>;
/// A convolution over `[batch, height, width, channels]`.
pub type Conv2D = Conv<2>;
/// A convolution over `[batch, depth, height, width, channels]`.
pub type Conv3D = Conv<3>;
/// A transposed convolution over `[batch, steps, channels]`.
pub type Conv1DTranspose = ConvTranspose<1>;
/// A transposed convolution over `[batch, height, width, channels]`.
pub type Conv2DTranspose = ConvTranspose<2>;
/// A transposed convolution over `[batch, depth, height, width, channels]`.
pub type Conv3DTranspose = ConvTranspose<3>;
/// A depthwise convolution over `[batch, steps, channels]`.
pub type DepthwiseConv1D = DepthwiseConv<1>;
/// A depthwise convolution over `[batch, height, width, channels]`.
pub type DepthwiseConv2D = DepthwiseConv<2>;

/// A convolution over `RANK` spatial axes. Its kernel is `[size.., channels / groups, filters]`.
///
/// ```
/// use tinsmith_layers::tensor::{Padding, Tensor};
/// use tinsmith_layers::{Context, Conv2D, Layer};
///
/// let layer = Conv2D::new(16, 3).strides(2).padding(Padding::Same).build_for([28, 28, 1])?;
/// let y = layer.forward(&Tensor::ones([4, 28, 28, 1])?, &mut Context::inference())?;
/// assert_eq!(y.shape(), [4, 14, 14, 16]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv<const RANK: usize> {
    filters: usize,
    groups: usize,
    common: ConvCore<RANK>,
}

/// The transpose of a convolution, which enlarges an image by its strides. Its kernel is
/// `[size.., filters, channels]`.
#[derive(Clone, Debug)]
pub struct ConvTranspose<const RANK: usize> {
    filters: usize,
    output_padding: Option<PerAxis>,
    common: ConvCore<RANK>,
}

/// A convolution of each channel apart. Its kernel is `[size.., channels, depth_multiplier]`.
#[derive(Clone, Debug)]
pub struct DepthwiseConv<const RANK: usize> {
    depth_multiplier: usize,
    common: ConvCore<RANK>,
}

#[derive(Clone, Debug)]
struct ConvCore<const RANK: usize> {
    kernel_size: PerAxis,
    strides: PerAxis,
    padding: Padding,
    dilation_rate: PerAxis,
    activation: Activation,
    use_bias: bool,
    kernel_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    bias_rules: WeightOptions,
    kernel: Option<Param>,
    bias: Option<Param>,
}

impl<const RANK: usize> ConvCore<RANK> {
    fn new(kernel_size: PerAxis) -> Self {
        Self {
            kernel_size,
            strides: 1.into(),
            padding: Padding::Valid,
            dilation_rate: 1.into(),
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

    /// `matrix` is the kernel's last two sizes.
    fn set_up(&mut self, setup: &mut Setup, matrix: [usize; 2], outputs: usize) -> Result<()> {
        require_image(setup.input_shape(), RANK)?;
        let taps = per_axis("kernel_size", &self.kernel_size, RANK)?;
        let strides = per_axis("strides", &self.strides, RANK)?;
        let dilation = per_axis("dilation_rate", &self.dilation_rate, RANK)?;
        require(strides == [1; RANK] || dilation == [1; RANK], "strides", "must be 1 if dilation_rate is not")?;
        require(RANK == 1 || self.padding != Padding::Causal, "padding", "only a 1-D convolution can be causal")?;
        if self.kernel.is_none() {
            let kernel = setup.weight([&taps[..], &matrix].concat(), self.kernel_initializer)?;
            self.bias = self
                .use_bias
                .then(|| self.bias_rules.on(setup.weight([outputs], self.bias_initializer)?))
                .transpose()?;
            self.kernel = Some(self.kernel_rules.on(kernel)?);
        }
        Ok(())
    }

    fn sliding(&self) -> Sliding {
        let Self { strides, padding, dilation_rate, .. } = self;
        Sliding::new().strides(strides.clone()).padding(padding.clone()).dilation_rate(dilation_rate.clone())
    }

    /// The input and the kernel, in the type to compute in.
    #[track_caller]
    fn operands(&self, x: &Tensor, context: &Context) -> Result<(Tensor, Tensor)> {
        require_image(sample_shape(x), RANK)?;
        Ok((context.cast(x)?, context.weight(built(&self.kernel, "kernel")?)?))
    }

    #[track_caller]
    fn finish(&self, mut y: Tensor, context: &Context) -> Result<Tensor> {
        if let Some(bias) = &self.bias {
            y = (y + context.weight(bias))?;
        }
        self.activation.apply(&y)
    }
}

/// The builder methods that every convolution has.
macro_rules! conv_options {
    () => {
        options! {
            /// How far the window moves from one output to the next. By default, 1.
            strides: impl Into<PerAxis> => common.strides;
            /// The zeros around the input. By default, none.
            padding: Padding => common.padding;
            /// How far apart the window's taps are. By default, 1.
            dilation_rate: impl Into<PerAxis> => common.dilation_rate;
            /// What to apply to the output. By default, nothing.
            activation: Activation => common.activation;
            /// Whether to create a bias. On by default.
            use_bias: bool => common.use_bias;
            /// How the bias starts. By default, as zeros.
            bias_initializer: Initializer => common.bias_initializer;
        }
        regularizer_options!("the bias": bias_regularizer, bias_constraint => common.bias_rules;);
    };
}
use conv_options;

/// The builder methods and `Module` of the convolutions that have one kernel.
macro_rules! impl_single_kernel_convs {
    ($($layer:ident),*) => {$(
        impl<const RANK: usize> $layer<RANK> {
            conv_options!();
        }

        impl<const RANK: usize> Module for $layer<RANK> {
            fn visit(&self, visitor: &mut Visitor) {
                visitor.field("kernel", &self.common.kernel);
                visitor.field("bias", &self.common.bias);
            }
        }
    )*};
}
impl_single_kernel_convs!(Conv, ConvTranspose, DepthwiseConv);

impl<const RANK: usize> Conv<RANK> {
    /// A layer with this many output channels, and a window of this size.
    pub fn new(filters: usize, kernel_size: impl Into<PerAxis>) -> Self {
        Self { filters, groups: 1, common: ConvCore::new(kernel_size.into()) }
    }

    options! {
        /// Splits the channels and the filters into this many groups, each convolved apart. By default, 1.
        groups: usize => groups;
        /// How the kernel starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => common.kernel_initializer;
    }
    regularizer_options! {
        "the kernel": kernel_regularizer, kernel_constraint => common.kernel_rules;
    }
}

impl<const RANK: usize> Layer for Conv<RANK> {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let (channels, filters, groups) = (setup.features()?, self.filters, self.groups);
        require_count("filters", filters)?;
        require_count("groups", groups)?;
        let divides = channels.is_multiple_of(groups) && filters.is_multiple_of(groups);
        require(
            divides,
            "groups",
            format_args!("{groups} must divide both {channels} channels and {filters} filters"),
        )?;
        self.common.set_up(setup, [channels / groups, filters], filters)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (x, kernel) = self.common.operands(x, context)?;
        self.common.finish(x.conv(&kernel, &self.common.sliding().groups(self.groups))?, context)
    }

    fn kind(&self) -> String {
        format!("conv{RANK}d")
    }
}

impl<const RANK: usize> ConvTranspose<RANK> {
    /// A layer with this many output channels, and a window of this size.
    pub fn new(filters: usize, kernel_size: impl Into<PerAxis>) -> Self {
        Self { filters, output_padding: None, common: ConvCore::new(kernel_size.into()) }
    }

    /// What to add after the output along each axis, less than the stride. By default it follows from the padding.
    #[must_use]
    pub fn output_padding(self, widths: impl Into<PerAxis>) -> Self {
        Self { output_padding: Some(widths.into()), ..self }
    }

    options! {
        /// How the kernel starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => common.kernel_initializer;
    }
    regularizer_options! {
        "the kernel": kernel_regularizer, kernel_constraint => common.kernel_rules;
    }
}

impl<const RANK: usize> Layer for ConvTranspose<RANK> {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require_count("filters", self.filters)?;
        let channels = setup.features()?;
        self.common.set_up(setup, [self.filters, channels], self.filters)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (x, kernel) = self.common.operands(x, context)?;
        let sliding = self.output_padding.iter().cloned().fold(self.common.sliding(), Sliding::output_padding);
        self.common.finish(x.conv_transpose(&kernel, &sliding)?, context)
    }

    fn kind(&self) -> String {
        format!("conv{RANK}d_transpose")
    }
}

impl<const RANK: usize> DepthwiseConv<RANK> {
    /// A layer with a window of this size.
    pub fn new(kernel_size: impl Into<PerAxis>) -> Self {
        Self { depth_multiplier: 1, common: ConvCore::new(kernel_size.into()) }
    }

    options! {
        /// The output channels for each input channel. By default, 1.
        depth_multiplier: usize => depth_multiplier;
        /// How the kernel starts. By default, [`Initializer::GlorotUniform`].
        depthwise_initializer: Initializer => common.kernel_initializer;
    }
    regularizer_options! {
        "the kernel": depthwise_regularizer, depthwise_constraint => common.kernel_rules;
    }
}

impl<const RANK: usize> Layer for DepthwiseConv<RANK> {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require_count("depth_multiplier", self.depth_multiplier)?;
        let (channels, multiplier) = (setup.features()?, self.depth_multiplier);
        self.common.set_up(setup, [channels, multiplier], channels.saturating_mul(multiplier))
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (x, kernel) = self.common.operands(x, context)?;
        self.common.finish(x.depthwise_conv(&kernel, &self.common.sliding())?, context)
    }

    fn kind(&self) -> String {
        format!("depthwise_conv{RANK}d")
    }
}
