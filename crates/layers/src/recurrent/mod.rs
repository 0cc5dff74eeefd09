//! Recurrent layers: one loop, and a cell for each kind.

mod bidirectional;
mod cells;
mod convolutional;
mod fused;
mod projection;
mod spec;
mod stacked;
mod summary;

use tinsmith_tensor::record::{Call, summary};
use tinsmith_tensor::watch::{self, Level};
use tinsmith_tensor::{DType, Error, ErrorKind, Module, Param, Result, Tensor, Visitor};

pub use bidirectional::{Bidirectional, MergeMode};
use cells::{Cell, Weights};
pub use cells::{GRU, LSTM, SimpleRNN};
pub use convolutional::{ConvLSTM, ConvLSTM1D, ConvLSTM2D, ConvLSTM3D};
use projection::Projection;
pub(crate) use spec::read_bidirectional;
pub(crate) use stacked::read_rnn;
pub use summary::Recurrence;

use crate::layer::built;
use crate::options::{options, require, require_count, require_rate};
use crate::regularizer::{WeightOptions, regularize, regularizer_options};
use crate::{Activation, Context, Initializer, Layer, Masked, Regularizer, Setup, mask};

/// The part of a path that marks what a stateful layer carries from batch to batch.
#[doc(hidden)]
pub const STATES: &str = "rnn_state";

/// A file does not hold that state, so its size is no bound on it.
const MAX_STATE: usize = 1 << 26;

/// Internal: the weights of one pass, as Keras lays them out.
#[derive(Clone)]
pub struct RecurrentWeights {
    /// `[features, gates × units]`.
    pub kernel: Tensor,
    /// `[units, gates × units]`.
    pub recurrent_kernel: Tensor,
    /// `[gates × units]`, or two such rows for a GRU that resets after its product.
    pub bias: Option<Tensor>,
    /// Dropout masks that the caller has drawn, for the input and for the state: none, or one for each gate.
    pub masks: [Vec<Tensor>; 2],
}

/// A layer that walks along `[batch, steps, features]`: [`SimpleRNN`], [`LSTM`] or [`GRU`].
///
/// A step that the input's [mask](crate::Masked::mask) marks as padding leaves the state as it is.
/// A clone of a built layer shares its weights.
///
/// ```
/// use tinsmith_layers::tensor::Tensor;
/// use tinsmith_layers::{Context, LSTM, Layer};
///
/// let lstm = LSTM::new(16).return_sequences(true).build_for([10, 3])?;
/// let (x, mut context) = (Tensor::ones([4, 10, 3])?, Context::inference());
/// assert_eq!(lstm.forward(&x, &mut context)?.shape(), [4, 10, 16]);
///
/// // A long sequence in parts, each starting where the last one ended.
/// let (_, state) = lstm.forward_from(&x, &[], &mut context)?;
/// let (_, state) = lstm.forward_from(&x, &state, &mut context)?;
/// assert_eq!(state.len(), 2);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Recurrent<C> {
    cell: C,
    units: usize,
    activation: Activation,
    use_bias: bool,
    kernel_initializer: Initializer,
    recurrent_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    bias_rules: WeightOptions,
    recurrent_rules: WeightOptions,
    activity_regularizer: Option<Regularizer>,
    dropout: f32,
    recurrent_dropout: f32,
    return_sequences: bool,
    return_state: bool,
    go_backwards: bool,
    zero_output_for_mask: bool,
    stateful: bool,
    /// What the next batch starts from, if it is stateful.
    states: Vec<Param>,
    kernel: Option<Param>,
    recurrent_kernel: Option<Param>,
    bias: Option<Param>,
}

impl<C: Cell> Recurrent<C> {
    /// A layer with this many outputs at each step.
    pub fn new(units: usize) -> Self {
        Self {
            cell: C::default(),
            units,
            activation: Activation::Tanh,
            use_bias: true,
            kernel_initializer: Initializer::GlorotUniform,
            recurrent_initializer: Initializer::Orthogonal { gain: 1.0 },
            bias_initializer: Initializer::Zeros,
            kernel_rules: WeightOptions::default(),
            bias_rules: WeightOptions::default(),
            recurrent_rules: WeightOptions::default(),
            activity_regularizer: None,
            dropout: 0.0,
            recurrent_dropout: 0.0,
            return_sequences: false,
            return_state: false,
            go_backwards: false,
            zero_output_for_mask: false,
            stateful: false,
            states: Vec::new(),
            kernel: None,
            recurrent_kernel: None,
            bias: None,
        }
    }

    options! {
        /// What to apply to the new state. By default, [`Activation::Tanh`].
        activation: Activation => activation;
        /// Whether to create a bias. On by default.
        use_bias: bool => use_bias;
        /// How the input's kernel starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => kernel_initializer;
        /// How the state's kernel starts. By default, [`Initializer::Orthogonal`].
        recurrent_initializer: Initializer => recurrent_initializer;
        /// How the bias starts. By default, as zeros.
        bias_initializer: Initializer => bias_initializer;
        /// The share of the input's features to drop in training, the same at every step. By default, none.
        dropout: f32 => dropout;
        /// The share of the state to drop in training, the same at every step. By default, none.
        /// With any, each gate has dropout masks of its own, as in Keras, and so a product of its own.
        recurrent_dropout: f32 => recurrent_dropout;
        /// Whether to give every step's output, `[batch, steps, units]`, and not just the last. Off by default.
        return_sequences: bool => return_sequences;
        /// Whether the final state follows the output in [`forward_all`](Layer::forward_all), and so in a graph model.
        /// Off by default.
        return_state: bool => return_state;
        /// Whether to start from the last step. The outputs then come in that order too. Off by default.
        go_backwards: bool => go_backwards;
        /// Whether a masked step gives zeros. By default it repeats the output before it.
        zero_output_for_mask: bool => zero_output_for_mask;
        /// Whether each sample starts from the state in which that of the last batch ended, until
        /// [`reset_states`](Layer::reset_states). The model needs a [`batch_size`](crate::Sequential::batch_size).
        /// Off by default.
        stateful: bool => stateful;
        /// What the output adds to the loss for each sample, and the state if that is returned. By default, nothing.
        activity_regularizer: Regularizer => activity_regularizer;
    }
    regularizer_options! {
        "the input's kernel": kernel_regularizer, kernel_constraint => kernel_rules;
        "the state's kernel": recurrent_regularizer, recurrent_constraint => recurrent_rules;
        "the bias": bias_regularizer, bias_constraint => bias_rules;
    }

    /// The output and the final state, starting from `state`, or from zeros if that is empty.
    ///
    /// A state is one `[batch, units]` tensor, or for an LSTM two: the output and the carry.
    #[doc(alias = "initial_state")]
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: &[Tensor], context: &mut Context) -> Result<(Tensor, Vec<Tensor>)> {
        let _line = watch::at_caller();
        batch_and_steps(x.shape())?;
        let mask = mask::of_steps(x)?;
        let weights = RecurrentWeights {
            kernel: context.weight(built(&self.kernel, "kernel")?)?,
            recurrent_kernel: context.weight(built(&self.recurrent_kernel, "recurrent_kernel")?)?,
            bias: self.bias.as_ref().map(|bias| context.weight(bias)).transpose()?,
            masks: Default::default(),
        };
        let state = self.first_state(x, state, context)?;
        let (y, state) = self.unroll(&context.cast(x)?.with_mask(mask), &weights, state, context)?;
        for (kept, last) in self.states.iter().zip(&state) {
            context.update_state(kept, |_| last.stop_gradient().cast(DType::F32))?;
        }
        regularize(self.activity_regularizer, state.iter().filter(|_| self.return_state).chain([&y]), context)?;
        Ok((y, state))
    }

    /// Internal: the loop alone, with weights and a state of the input's type. The layer need not be built.
    #[doc(hidden)]
    #[track_caller]
    pub fn unroll(
        &self,
        x: &Tensor,
        given: &RecurrentWeights,
        mut state: Vec<Tensor>,
        context: &mut Context,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let [batch, steps] = batch_and_steps(x.shape())?;
        let mask = mask::of_steps(x)?;
        let has_dropout = context.is_training() || given.masks.iter().any(|masks| !masks.is_empty());
        let first_state = (watch::is_watching(Level::Parts) && !has_dropout).then(|| state.clone());
        let (projected, weights) = self.project(x, given, &state[0], context)?;
        if let Some(cell) = self.fused_cell(&projected) {
            let (y, state) = self.fused_pass(cell, [&projected, &given.recurrent_kernel], &weights, &state, mask)?;
            return Ok((y.with_mask(mask.filter(|_| self.return_sequences)), state));
        }

        // With the steps side by side in each row, every piece is a view, and so are the outputs when joined.
        let widths = self.cell.input_widths(self.units);
        let pieces = projected.reshape([batch, steps * C::GATES * self.units])?.split_sizes(widths.repeat(steps), 1)?;
        let live = mask.map(|mask| mask.split_sizes(vec![1; steps], 1)).transpose()?;
        let mut outputs = Vec::with_capacity(steps);
        for turn in 0..steps {
            let step = if self.go_backwards { steps - 1 - turn } else { turn };
            let mut next = self.cell.step(&pieces[step * widths.len()..][..widths.len()], &state, &weights)?;
            let mut output = next[0].clone();
            if let Some(live) = &live {
                for (new, old) in next.iter_mut().zip(&state) {
                    *new = live[step].select(&*new, old)?;
                }
                output = if self.zero_output_for_mask { live[step].select(&output, 0.0)? } else { next[0].clone() };
            }
            if self.return_sequences || turn + 1 == steps {
                outputs.push(output);
            }
            state = next;
        }
        let y = if self.return_sequences {
            Tensor::concat(outputs, 1)?.reshape([batch, steps, self.units])?.with_mask(mask)
        } else {
            outputs.swap_remove(0)
        };
        let y = match first_state {
            Some(first_state) => self.summarize([x, &y], [&first_state, &state], given),
            None => y,
        };
        Ok((y, state))
    }

    /// Shows an exporter the whole loop. The output may be one of the states, so it gets an id of its own.
    #[track_caller]
    fn summarize(
        &self,
        [x, y]: [&Tensor; 2],
        [first_state, last_state]: [&[Tensor]; 2],
        RecurrentWeights { kernel, recurrent_kernel, bias, .. }: &RecurrentWeights,
    ) -> Tensor {
        let (gate_activation, reset_after) = self.cell.gate_options();
        let name = |activation| match activation {
            Activation::Sigmoid => Some("sigmoid"),
            Activation::Tanh => Some("tanh"),
            Activation::Relu => Some("relu"),
            _ => None,
        };
        let options = Recurrence {
            gates: C::GATES,
            activations: [gate_activation, self.activation].map(name),
            reset_after,
            has_bias: bias.is_some(),
            return_sequences: self.return_sequences,
            go_backwards: self.go_backwards,
            zero_output_for_mask: self.zero_output_for_mask,
        };
        let y = y.alias().with_mask(y.mask());
        let inputs: Vec<_> =
            [x, kernel, recurrent_kernel].into_iter().chain(first_state).chain(bias).chain(x.mask()).collect();
        let outputs = [std::slice::from_ref(&y), last_state].concat();
        summary(Call::Custom(&options), &inputs, &outputs);
        y
    }

    #[track_caller]
    fn first_state(&self, x: &Tensor, given: &[Tensor], context: &Context) -> Result<Vec<Tensor>> {
        let shape = [x.dim(0)?, self.units];
        if let Some(kept) = self.states.first().map(Param::value).filter(|kept| kept.shape() != shape) {
            let reason = format!("a stateful layer takes batches of {}, not {}", kept.dim(0)?, shape[0]);
            return Err(Error::new(ErrorKind::Shape, "input", reason));
        }
        if given.is_empty() && self.stateful {
            return self.states.iter().map(|kept| context.weight(kept)).collect();
        }
        if given.is_empty() {
            return Ok(vec![context.cast(&x.device().scope(|| Tensor::zeros(shape))?)?; C::STATES]);
        }
        if given.len() != C::STATES || given.iter().any(|part| part.shape() != shape) {
            let shapes: Vec<_> = given.iter().map(Tensor::shape).collect();
            let reason = format!("it must be {} of {shape:?}, not {shapes:?}", C::STATES);
            return Err(Error::new(ErrorKind::Shape, "state", reason));
        }
        given.iter().map(|part| context.cast(part)).collect()
    }

    /// What the input adds to the gates, for all steps in one product, and what each step needs besides.
    #[track_caller]
    fn project(
        &self,
        x: &Tensor,
        weights: &RecurrentWeights,
        state: &Tensor,
        context: &mut Context,
    ) -> Result<(Tensor, Weights)> {
        let RecurrentWeights { kernel, recurrent_kernel, bias, masks: [of_input, of_state] } = weights.clone();
        let [bias, recurrent_bias] = match bias {
            Some(both) if both.rank() == 2 => [Some(both.index(0, 0)?), Some(both.index(0, 1)?)],
            bias => [bias, None],
        };
        let rates = if context.is_training() { [self.dropout, self.recurrent_dropout] } else { [0.0; 2] };
        let apart = if rates[1] > 0.0 { C::GATES } else { 1 };
        let input = Projection::new(kernel, rates[0], apart, &x.slice(1, ..1)?, context)?.behind(of_input)?;
        let projected = bias.iter().try_fold(input.apply(x)?, |sum, bias| sum + bias)?;
        let recurrent = Projection::new(recurrent_kernel, rates[1], apart, state, context)?.behind(of_state)?;
        let products = self.cell.products(recurrent, self.units)?;
        Ok((projected, Weights { products, recurrent_bias, activation: self.activation }))
    }
}

#[track_caller]
fn batch_and_steps(shape: &[usize]) -> Result<[usize; 2]> {
    if let &[batch, steps @ (1..), _] = shape {
        return Ok([batch, steps]);
    }
    let reason =
        format!("a sample must be [steps, features], with a step or more, not {:?}", &shape[shape.len().min(1)..]);
    Err(Error::new(ErrorKind::Shape, "input", reason))
}

impl<C> Module for Recurrent<C> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("kernel", &self.kernel);
        visitor.field("recurrent_kernel", &self.recurrent_kernel);
        visitor.field("bias", &self.bias);
        visitor.field(STATES, &self.states);
    }
}

impl<C: Cell> Layer for Recurrent<C> {
    spec::impl_initial_state!();

    fn spec(&self) -> Result<tinsmith_formats::Spec> {
        Ok(C::to_spec(self)?)
    }

    fn variables(&self) -> Vec<(String, Param)> {
        self.variables_in("cell")
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require_count("units", self.units)?;
        require_rate("dropout", self.dropout)?;
        require_rate("recurrent_dropout", self.recurrent_dropout)?;
        batch_and_steps(&[&[1], setup.input_shape()].concat())?;
        if self.kernel.is_none() {
            let width = C::GATES * self.units;
            let kernel = setup.weight([setup.features()?, width], self.kernel_initializer)?;
            let recurrent_kernel = setup.weight([self.units, width], self.recurrent_initializer)?;
            self.recurrent_kernel = Some(self.recurrent_rules.on(recurrent_kernel)?);
            let bias = || self.bias_rules.on(self.cell.bias(setup, self.units, self.bias_initializer)?);
            self.bias = self.use_bias.then(bias).transpose()?;
            self.kernel = Some(self.kernel_rules.on(kernel)?);
        }
        if self.stateful && self.states.is_empty() {
            let shape = [setup.batch_size, self.units];
            let fits = setup.batch_size.saturating_mul(self.units) <= MAX_STATE;
            require(fits, "stateful", format_args!("a state of {shape:?} is above the limit of {MAX_STATE} numbers"))?;
            self.states = (0..C::STATES).map(|_| Param::state(Tensor::zeros(shape)?)).collect::<Result<_>>()?;
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(self.forward_from(x, &[], context)?.0)
    }

    fn kind(&self) -> String {
        C::KIND.into()
    }
}
