//! An LSTM whose products are convolutions.

use tinsmith_formats::{Config, Configured, Spec, configured};
use tinsmith_tensor::{Module, Padding, Param, PerAxis, Result, Sliding, Tensor, Visitor, watch};

use super::cells::{Cell, LstmCell};
use crate::layer::built;
use crate::options::{options, per_axis, require, require_count, require_image, sample_shape};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::spec::windows::{sizes, take_padding, take_sizes, update_sizes, with_padding};
use crate::{Activation, Context, Initializer, Layer, Masked, Setup};

/// A convolutional LSTM over `[batch, steps, length, channels]`.
pub type ConvLSTM1D = ConvLSTM<1>;
/// A convolutional LSTM over `[batch, steps, height, width, channels]`.
pub type ConvLSTM2D = ConvLSTM<2>;
/// A convolutional LSTM over `[batch, steps, depth, height, width, channels]`.
pub type ConvLSTM3D = ConvLSTM<3>;

/// An [`LSTM`](super::LSTM) over images of `RANK` spatial axes, whose products are convolutions.
/// A mask must be `[batch, steps]`.
#[derive(Clone, Debug)]
pub struct ConvLSTM<const RANK: usize> {
    kernel_size: PerAxis,
    strides: PerAxis,
    dilation_rate: PerAxis,
    padding: Padding,
    plain: ConvLstmOptions,
    kernel: Option<Param>,
    recurrent_kernel: Option<Param>,
    bias: Option<Param>,
}

/// The options that do not depend on the rank.
#[derive(Clone, Debug)]
struct ConvLstmOptions {
    filters: usize,
    cell: LstmCell,
    activation: Activation,
    use_bias: bool,
    kernel_initializer: Initializer,
    recurrent_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    recurrent_rules: WeightOptions,
    bias_rules: WeightOptions,
    return_sequences: bool,
    return_state: bool,
    go_backwards: bool,
}

impl<const RANK: usize> ConvLSTM<RANK> {
    /// A layer with this many output channels, and a window of this size.
    pub fn new(filters: usize, kernel_size: impl Into<PerAxis>) -> Self {
        let (cell, kernel_rules, recurrent_rules, bias_rules) = Default::default();
        let plain = ConvLstmOptions {
            filters,
            cell,
            activation: Activation::Tanh,
            use_bias: true,
            kernel_initializer: Initializer::GlorotUniform,
            recurrent_initializer: Initializer::Orthogonal { gain: 1.0 },
            bias_initializer: Initializer::Zeros,
            kernel_rules,
            recurrent_rules,
            bias_rules,
            return_sequences: false,
            return_state: false,
            go_backwards: false,
        };
        let (kernel_size, strides, dilation_rate, padding) = (kernel_size.into(), 1.into(), 1.into(), Padding::Valid);
        Self { kernel_size, strides, dilation_rate, padding, plain, kernel: None, recurrent_kernel: None, bias: None }
    }

    options! {
        /// How far the input's window moves from one output to the next. By default, 1.
        strides: impl Into<PerAxis> => strides;
        /// How far apart the taps of the input's window are. By default, 1.
        dilation_rate: impl Into<PerAxis> => dilation_rate;
        /// The zeros around the input. By default, none.
        padding: Padding => padding;
        /// What to apply to the new state. By default, [`Activation::Tanh`].
        activation: Activation => plain.activation;
        /// What to apply to the gates. By default, [`Activation::Sigmoid`].
        recurrent_activation: Activation => plain.cell.recurrent_activation;
        /// Whether to create a bias. On by default.
        use_bias: bool => plain.use_bias;
        /// Whether the forget gate's bias starts at 1. On by default.
        unit_forget_bias: bool => plain.cell.unit_forget_bias;
        /// How the input's kernel starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => plain.kernel_initializer;
        /// How the state's kernel starts. By default, [`Initializer::Orthogonal`].
        recurrent_initializer: Initializer => plain.recurrent_initializer;
        /// How the bias starts. By default, as zeros.
        bias_initializer: Initializer => plain.bias_initializer;
        /// Whether to give every step's output, and not just the last. Off by default.
        return_sequences: bool => plain.return_sequences;
        /// Whether the final output and carry follow the output in [`forward_all`](Layer::forward_all). Off by default.
        return_state: bool => plain.return_state;
        /// Whether to start from the last step. The outputs then come in that order too. Off by default.
        go_backwards: bool => plain.go_backwards;
    }
    regularizer_options! {
        "the input's kernel": kernel_regularizer, kernel_constraint => plain.kernel_rules;
        "the state's kernel": recurrent_regularizer, recurrent_constraint => plain.recurrent_rules;
        "the bias": bias_regularizer, bias_constraint => plain.bias_rules;
    }

    /// As [`Recurrent::forward_from`](super::Recurrent::forward_from).
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: &[Tensor], context: &mut Context) -> Result<(Tensor, Vec<Tensor>)> {
        let _line = watch::at_caller();
        let (image, batch, steps) = (image_shape::<RANK>(sample_shape(x))?, x.dim(0)?, x.dim(1)?);
        require(x.mask().is_none_or(|mask| mask.shape() == [batch, steps]), "mask", "it must be [batch, steps]")?;
        let kernel = context.weight(built(&self.kernel, "kernel")?)?;
        let recurrent_kernel = context.weight(built(&self.recurrent_kernel, "recurrent_kernel")?)?;
        let Self { strides, padding, dilation_rate, .. } = self;
        let sliding =
            Sliding::new().strides(strides.clone()).padding(padding.clone()).dilation_rate(dilation_rate.clone());
        let inputs = context.cast(x)?.reshape([&[batch * steps], image].concat())?.conv(&kernel, &sliding)?;
        let inputs = self.bias.iter().try_fold(inputs, |sum, bias| sum + context.weight(bias))?;
        let inputs = inputs.reshape([&[batch, steps], sample_shape(&inputs)].concat())?.unstack(1)?;

        let zeros = inputs[0].slice(-1, ..self.plain.filters)?.zeros_like();
        let mut state = state.iter().map(|part| context.cast(part)).collect::<Result<Vec<_>>>()?;
        if state.is_empty() {
            state = vec![zeros.clone(); 2];
        }
        let fits = state.len() == 2 && state.iter().all(|part| part.shape() == zeros.shape());
        require(fits, "state", format_args!("it must be 2 of {:?}", zeros.shape()))?;
        let (same, mut outputs) = (Sliding::new().padding(Padding::Same), Vec::new());
        for turn in 0..steps {
            let step = if self.plain.go_backwards { steps - 1 - turn } else { turn };
            let sums = (state[0].conv(&recurrent_kernel, &same)? + &inputs[step])?;
            let mut next = self.plain.cell.apply_gates(&sums, &state[1], self.plain.activation)?;
            if let Some(mask) = x.mask() {
                let live = mask.index(1, step)?.reshape([&[batch], &[1; RANK][..], &[1]].concat())?;
                next = next.iter().zip(&state).map(|(new, old)| live.select(new, old)).collect::<Result<_>>()?;
            }
            outputs.extend(self.plain.return_sequences.then(|| next[0].clone()));
            state = next;
        }
        Ok((if outputs.is_empty() { state[0].clone() } else { Tensor::stack(outputs, 1)?.with_mask(x.mask()) }, state))
    }

    fn outputs(&self, (y, state): (Tensor, Vec<Tensor>)) -> Vec<Tensor> {
        [y].into_iter().chain(state.into_iter().filter(|_| self.plain.return_state)).collect()
    }
}

#[track_caller]
fn image_shape<const RANK: usize>(sample: &[usize]) -> Result<&[usize]> {
    require(sample.first().is_some_and(|&steps| steps > 0), "input", "a sample needs a step or more")?;
    require_image(&sample[1..], RANK).map_err(|error| error.within("each step"))?;
    Ok(&sample[1..])
}

impl<const RANK: usize> Module for ConvLSTM<RANK> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("kernel", &self.kernel);
        visitor.field("recurrent_kernel", &self.recurrent_kernel);
        visitor.field("bias", &self.bias);
    }
}

configured! {
    ConvLstmOptions as "keras.layers.ConvLSTM", from ConvLSTM1D::new(0, 1).plain;
    required { filters }
    optional {
        activation, use_bias, kernel_initializer, recurrent_initializer, bias_initializer,
        return_sequences, return_state, go_backwards,
        recurrent_activation: cell.recurrent_activation, unit_forget_bias: cell.unit_forget_bias,
        kernel_regularizer: kernel_rules.regularizer, kernel_constraint: kernel_rules.constraint,
        recurrent_regularizer: recurrent_rules.regularizer, recurrent_constraint: recurrent_rules.constraint,
        bias_regularizer: bias_rules.regularizer, bias_constraint: bias_rules.constraint,
    }
    only { data_format: "channels_last", stateful: false, zero_output_for_mask: false, dropout: 0, recurrent_dropout: 0 }
    harmless { unroll, seed }
}

impl<const RANK: usize> Configured for ConvLSTM<RANK> {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let spec = with_padding(Spec::new(format!("keras.layers.ConvLSTM{RANK}D")), &self.padding)?
            .with("kernel_size", &sizes(&self.kernel_size, RANK)?)?
            .with("strides", &sizes(&self.strides, RANK)?)?
            .with("dilation_rate", &sizes(&self.dilation_rate, RANK)?)?;
        self.plain.to_spec()?.config().iter().try_fold(spec, |spec, (option, value)| spec.with(option, value))
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let mut layer = Self::new(0, take_sizes(config, "kernel_size")?).padding(take_padding(config)?);
        update_sizes(config, "strides", &mut layer.strides)?;
        update_sizes(config, "dilation_rate", &mut layer.dilation_rate)?;
        Ok(Self { plain: ConvLstmOptions::from_config(config)?, ..layer })
    }
}

impl<const RANK: usize> Layer for ConvLSTM<RANK> {
    impl_spec!();
    super::spec::impl_initial_state!();

    fn variables(&self) -> Vec<(String, Param)> {
        self.params().into_iter().map(|param| ("cell".into(), param)).collect()
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let (plain, taps) = (&self.plain, per_axis("kernel_size", &self.kernel_size, RANK)?);
        require_count("filters", plain.filters)?;
        image_shape::<RANK>(setup.input_shape())?;
        if self.kernel.is_none() {
            let shape = |channels: usize| [&taps[..], &[channels, 4 * plain.filters]].concat();
            let kernel = plain.kernel_rules.on(setup.weight(shape(setup.features()?), plain.kernel_initializer)?)?;
            let recurrent_kernel = setup.weight(shape(plain.filters), plain.recurrent_initializer)?;
            self.recurrent_kernel = Some(plain.recurrent_rules.on(recurrent_kernel)?);
            let bias = || plain.bias_rules.on(plain.cell.bias(setup, plain.filters, plain.bias_initializer)?);
            self.bias = plain.use_bias.then(bias).transpose()?;
            self.kernel = Some(kernel);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(self.forward_from(x, &[], context)?.0)
    }

    fn kind(&self) -> String {
        format!("conv_lstm{RANK}d")
    }
}
