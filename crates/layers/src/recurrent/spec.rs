//! Recurrent layers as Keras configures and calls them.

use tinsmith_formats::{Config, Spec, configured};
use tinsmith_tensor::{Module, Param, Result, Tensor};

use super::{Cell, GRU, LSTM, Recurrent, SimpleRNN};
use crate::Masked;
use crate::model::{Argument, Arguments, Signature};

/// The options that Keras saves for every recurrent layer, and then those of its cell.
macro_rules! configure_recurrent_layers {
    ($($layer:ident { $($own:ident),* })*) => {$(
        configured! {
            $layer as concat!("keras.layers.", stringify!($layer)), from Self::new(0);
            required { units }
            optional {
                activation, use_bias, kernel_initializer, recurrent_initializer, bias_initializer, dropout,
                recurrent_dropout, return_sequences, return_state, go_backwards, zero_output_for_mask,
                kernel_regularizer: kernel_rules.regularizer, kernel_constraint: kernel_rules.constraint,
                recurrent_regularizer: recurrent_rules.regularizer, recurrent_constraint: recurrent_rules.constraint,
                bias_regularizer: bias_rules.regularizer, bias_constraint: bias_rules.constraint,
                activity_regularizer, stateful, $($own: cell.$own),*
            }
            harmless { unroll, seed, use_cudnn }
        }
    )*};
}

configure_recurrent_layers! {
    SimpleRNN {}
    LSTM { recurrent_activation, unit_forget_bias }
    GRU { recurrent_activation, reset_after }
}

pub(crate) fn read_bidirectional(config: &mut Config<'_>) -> Result<Box<dyn crate::Layer>> {
    let layer: Spec = config.take("layer")?;
    match layer.class_name() {
        "SimpleRNN" => super::bidirectional::read::<super::cells::SimpleCell>(&layer, config),
        "LSTM" => super::bidirectional::read::<super::cells::LstmCell>(&layer, config),
        "GRU" => super::bidirectional::read::<super::cells::GruCell>(&layer, config),
        _ => Err(config.error("layer", layer.unsupported("layer")).into()),
    }
}

/// The inputs are the sequences and then the first state.
pub(super) fn signature(inputs: usize) -> Signature {
    let signature = Signature::positional((0..inputs.min(1)).map(Argument::Tensor));
    let state: Vec<_> = (1..inputs).map(Argument::Tensor).collect();
    if state.is_empty() { signature } else { signature.keyword("initial_state", Argument::List(state)) }
}

pub(super) fn bind(arguments: Arguments<'_>) -> Result<(Tensor, Vec<Tensor>)> {
    let [sequences, state] = arguments.bind(["sequences", "initial_state"])?;
    Ok((sequences.tensor()?, state.tensors()?))
}

/// Runs a graph's call. With a first state, Keras hands the layer no mask unless the call names one, but passes the
/// input's on.
pub(super) fn call(
    arguments: Arguments<'_>,
    forward: impl FnOnce(&Tensor, &[Tensor]) -> Result<(Tensor, Vec<Tensor>)>,
) -> Result<(Tensor, Vec<Tensor>)> {
    let (x, state) = bind(arguments)?;
    let names_mask = |mask: &Argument| mask.leaves().first().is_some_and(Option::is_some);
    if state.is_empty() || arguments.signature.keywords.get("mask").is_some_and(names_mask) {
        return forward(&x, &state);
    }
    let (y, state) = forward(&x.clone().with_mask(None), &state)?;
    Ok((if y.rank() == x.rank() { y.with_mask(x.mask()) } else { y }, state))
}

impl<C: Cell> Recurrent<C> {
    /// Keras does not save a stateful layer's state.
    pub(super) fn variables_in(&self, group: &str) -> Vec<(String, Param)> {
        let weights = self.params().into_iter().filter(|param| !self.states.contains(param));
        weights.map(|param| (group.to_owned(), param)).collect()
    }

    pub(super) fn outputs(&self, (y, state): (Tensor, Vec<Tensor>)) -> Vec<Tensor> {
        [y].into_iter().chain(state.into_iter().filter(|_| self.return_state)).collect()
    }
}

/// The parts of `Layer` that take a first state. `$outputs` is the layer that says whether to return the last.
macro_rules! impl_initial_state {
    ($($outputs:ident)?) => {
        fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
            let arguments = crate::model::Arguments { signature: &self.signature(inputs.len()), tensors: inputs };
            let (x, state) = crate::recurrent::spec::bind(arguments)?;
            Ok(self$(.$outputs)?.outputs(self.forward_from(&x, &state, context)?))
        }

        fn signature(&self, inputs: usize) -> crate::model::Signature {
            crate::recurrent::spec::signature(inputs)
        }

        fn set_up_for(&mut self, arguments: crate::model::Arguments<'_>) -> Result<()> {
            let (x, _) = crate::recurrent::spec::bind(arguments)?;
            self.set_up(&mut Setup::for_batch(&x))
        }

        fn call(&self, arguments: crate::model::Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
            let results = crate::recurrent::spec::call(arguments, |x, state| self.forward_from(x, state, context))?;
            Ok(self$(.$outputs)?.outputs(results))
        }
    };
}
pub(super) use impl_initial_state;
