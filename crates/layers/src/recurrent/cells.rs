//! One step of each recurrent layer: a product that also adds the input's part, and then one fused map.

use tinsmith_formats::{Configured, Spec};
use tinsmith_tensor::{Param, Result, Tensor};

use super::{Projection, Recurrent};
use crate::options::options;
use crate::{Activation, Initializer, Setup};

/// `activation(x · kernel + bias + state · recurrent_kernel)` at each step.
pub type SimpleRNN = Recurrent<SimpleCell>;
/// Long short-term memory. Along the weights' last axis the gates are input, forget, candidate and output.
pub type LSTM = Recurrent<LstmCell>;
/// A gated recurrent unit. Along the weights' last axis the gates are update, reset and candidate.
pub type GRU = Recurrent<GruCell>;

/// What every step of one pass uses.
pub struct Weights {
    pub products: Vec<Projection>,
    pub recurrent_bias: Option<Tensor>,
    pub activation: Activation,
}

pub trait Cell: Clone + Default + Send + Sync {
    const KIND: &str;
    const GATES: usize;
    const STATES: usize;

    fn to_spec(layer: &Recurrent<Self>) -> std::io::Result<Spec>;

    /// The next state, whose first tensor is the output, from the input's [`input_widths`](Self::input_widths).
    fn step(&self, input: &[Tensor], state: &[Tensor], weights: &Weights) -> Result<Vec<Tensor>>;

    /// The gates' activation, and whether a reset gate acts after the state's product.
    fn gate_options(&self) -> (Activation, bool) {
        (Activation::Sigmoid, false)
    }

    /// The widths into which the input's projection is split for a step.
    fn input_widths(&self, units: usize) -> Vec<usize> {
        vec![Self::GATES * units]
    }

    /// The recurrent kernel, cut into the products that a step makes.
    fn products(&self, whole: Projection, _units: usize) -> Result<Vec<Projection>> {
        Ok(vec![whole])
    }

    fn bias(&self, setup: &mut Setup, units: usize, initializer: Initializer) -> Result<Param> {
        setup.weight([Self::GATES * units], initializer)
    }
}

#[derive(Clone, Debug, Default)]
pub struct SimpleCell;

impl Cell for SimpleCell {
    const KIND: &str = "simple_rnn";
    const GATES: usize = 1;
    const STATES: usize = 1;

    fn to_spec(layer: &Recurrent<Self>) -> std::io::Result<Spec> {
        layer.to_spec()
    }

    fn step(&self, input: &[Tensor], state: &[Tensor], weights: &Weights) -> Result<Vec<Tensor>> {
        let sum = (weights.products[0].apply(&state[0])? + &input[0])?;
        Ok(vec![activate(weights.activation, &sum)?])
    }
}

#[derive(Clone, Debug)]
pub struct LstmCell {
    pub(super) recurrent_activation: Activation,
    pub(super) unit_forget_bias: bool,
}

impl Default for LstmCell {
    fn default() -> Self {
        Self { recurrent_activation: Activation::Sigmoid, unit_forget_bias: true }
    }
}

impl LstmCell {
    /// The next output and cell state, from the four gates' pre-activations side by side.
    pub(super) fn apply_gates(&self, sums: &Tensor, carry: &Tensor, activation: Activation) -> Result<Vec<Tensor>> {
        let sums = sums.split(4, -1)?;
        let gate = |index: usize| activate(self.recurrent_activation, &sums[index]);
        let carry = (gate(1)? * carry + (gate(0)? * activate(activation, &sums[2]))?)?;
        Ok(vec![(gate(3)? * activate(activation, &carry))?, carry])
    }
}

impl LSTM {
    options! {
        /// What to apply to the gates. By default, [`Activation::Sigmoid`].
        recurrent_activation: Activation => cell.recurrent_activation;
        /// Whether the forget gate's bias starts at 1. On by default.
        unit_forget_bias: bool => cell.unit_forget_bias;
    }
}

impl Cell for LstmCell {
    const KIND: &str = "lstm";
    const GATES: usize = 4;
    const STATES: usize = 2;

    fn to_spec(layer: &Recurrent<Self>) -> std::io::Result<Spec> {
        layer.to_spec()
    }

    fn step(&self, input: &[Tensor], state: &[Tensor], weights: &Weights) -> Result<Vec<Tensor>> {
        self.apply_gates(&(weights.products[0].apply(&state[0])? + &input[0])?, &state[1], weights.activation)
    }

    fn gate_options(&self) -> (Activation, bool) {
        (self.recurrent_activation, false)
    }

    fn bias(&self, setup: &mut Setup, units: usize, initializer: Initializer) -> Result<Param> {
        let bias = setup.weight([4 * units], initializer)?;
        if !self.unit_forget_bias {
            return Ok(bias);
        }
        let gates = bias.value().split(4, 0)?;
        Param::new(Tensor::concat([&gates[0], &gates[1].ones_like(), &gates[2], &gates[3]], 0)?)
    }
}

#[derive(Clone, Debug)]
pub struct GruCell {
    pub(super) recurrent_activation: Activation,
    pub(super) reset_after: bool,
}

impl Default for GruCell {
    fn default() -> Self {
        Self { recurrent_activation: Activation::Sigmoid, reset_after: true }
    }
}

impl GRU {
    options! {
        /// What to apply to the gates. By default, [`Activation::Sigmoid`].
        recurrent_activation: Activation => cell.recurrent_activation;
        /// Whether the reset gate acts after the state's product, which then has a bias of its own: the bias is
        /// `[2, 3 × units]`. On by default. Off, a step takes two products.
        reset_after: bool => cell.reset_after;
    }
}

impl Cell for GruCell {
    const KIND: &str = "gru";
    const GATES: usize = 3;
    const STATES: usize = 1;

    fn to_spec(layer: &Recurrent<Self>) -> std::io::Result<Spec> {
        layer.to_spec()
    }

    fn step(&self, input: &[Tensor], state: &[Tensor], weights: &Weights) -> Result<Vec<Tensor>> {
        let (old, Weights { products, recurrent_bias, activation }) = (&state[0], weights);
        let sums = recurrent_bias.iter().try_fold(products[0].apply(old)?, |sum, bias| sum + bias)?;
        let sums = sums.split(if self.reset_after { 3 } else { 2 }, 1)?;
        let gate = |index: usize| activate(self.recurrent_activation, &(&sums[index] + &input[index])?);
        let (update, reset) = (gate(0)?, gate(1)?);
        let recalled = if self.reset_after { reset * &sums[2] } else { products[1].apply(&(reset * old)?) };
        let candidate = activate(*activation, &(recalled + &input[2])?)?;
        Ok(vec![(update * (old - &candidate) + &candidate)?])
    }

    fn gate_options(&self) -> (Activation, bool) {
        (self.recurrent_activation, self.reset_after)
    }

    fn input_widths(&self, units: usize) -> Vec<usize> {
        vec![units; 3]
    }

    fn products(&self, whole: Projection, units: usize) -> Result<Vec<Projection>> {
        if self.reset_after { Ok(vec![whole]) } else { whole.split_last_gate(3, units) }
    }

    fn bias(&self, setup: &mut Setup, units: usize, initializer: Initializer) -> Result<Param> {
        setup.weight(&[2, 3 * units][usize::from(!self.reset_after)..], initializer)
    }
}

/// An activation within a cell, which keeps the type that it is given and no logits for a loss.
fn activate(activation: Activation, x: &Tensor) -> Result<Tensor> {
    match activation {
        Activation::Sigmoid => x.sigmoid(),
        Activation::Softmax => x.softmax(-1),
        _ => activation.apply(x),
    }
}
