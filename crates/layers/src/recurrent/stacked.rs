//! Keras's `RNN` layer around stock cells, as a file holds it. In Rust, `LSTM` and the others are stacked as layers.

use tinsmith_formats::{Config, FromValue, Spec, ToValue, Value, json};
use tinsmith_tensor::{Module, Param, Result, Tensor, Visitor};

use super::spec::{bind, signature};
use super::{GRU, LSTM, SimpleRNN};
use crate::model::{Arguments, Signature};
use crate::options::{require, sample_shape};
use crate::spec::read_inner;
use crate::{Context, Layer, Masked, Setup};

/// Running stacked cells step by step gives what running each along the whole sequence does.
struct Rnn {
    layers: Vec<Box<dyn Layer>>,
    is_stack: bool,
    go_backwards: bool,
    cell: Spec,
}

/// The cell's spec without the options that it inherits from the layer.
fn without_inherited_options(cell: &Spec) -> std::io::Result<Spec> {
    let mut options = cell.config().iter().filter(|(option, _)| !matches!(option.as_str(), "trainable" | "dtype"));
    options.try_fold(Spec::new(format!("keras.layers.{}", cell.class_name())), |spec, (option, value)| {
        if option != "cells" {
            return spec.with(option, value);
        }
        spec.with(
            option,
            &Vec::<Spec>::from_value(value)?.iter().map(without_inherited_options).collect::<Result<Vec<_>, _>>()?,
        )
    })
}

pub(crate) fn read_rnn(config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
    let cell: Spec = config.take("cell")?;
    let is_stack = cell.class_name() == "StackedRNNCells";
    let take_cells = |config: &mut Config<'_>| {
        ["name", "trainable", "dtype"].into_iter().for_each(|option| config.harmless(option));
        config.take::<Vec<Spec>>("cells")
    };
    let cells = if is_stack { cell.read(take_cells)? } else { vec![cell.clone()] };
    let mut flag = |option| config.optional(option).map(|flag| flag == Some(true));
    let (sequences, state) = (flag("return_sequences")?, flag("return_state")?);
    let (go_backwards, zeros) = (flag("go_backwards")?, flag("zero_output_for_mask")?);
    config.harmless("unroll");
    config.only("stateful", json!(false))?;
    require(!cells.is_empty(), "cell", "there is none")?;
    require(!(is_stack && state), "return_state", "it is not supported with stacked cells")?;

    let is_trainable = config.peek("trainable").is_none_or(|trainable| trainable != false);
    let mut layers: Vec<Box<dyn Layer>> = Vec::new();
    for (at, cell) in cells.iter().enumerate() {
        let spec = cell.clone().with("return_sequences", &(sequences || at + 1 < cells.len()))?;
        let spec = spec.with("return_state", &state)?.with("zero_output_for_mask", &zeros)?;
        layers.push(match cell.class_name() {
            "SimpleRNNCell" => Box::new(read_inner::<SimpleRNN>(&spec, is_trainable)?),
            "LSTMCell" => Box::new(read_inner::<LSTM>(&spec, is_trainable)?),
            "GRUCell" => Box::new(read_inner::<GRU>(&spec, is_trainable)?),
            _ => return Err(config.error("cell", cell.unsupported("cell")).into()),
        });
    }
    Ok(Box::new(Rnn { layers, is_stack, go_backwards, cell: without_inherited_options(&cell)? }))
}

impl Module for Rnn {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("cells", &self.layers);
    }
}

impl Layer for Rnn {
    /// The other options are saved as they were loaded.
    fn spec(&self) -> Result<Spec> {
        Ok(Spec::new("keras.layers.RNN").with("cell", &self.cell.to_value()?)?)
    }

    fn variables(&self) -> Vec<(String, Param)> {
        let (mut kinds, mut variables) = (Vec::new(), Vec::new());
        for layer in &self.layers {
            let kind = layer.kind();
            let group = match kinds.iter().filter(|other| **other == kind).count() {
                _ if !self.is_stack => "cell".into(),
                0 => format!("cell/cells/{kind}_cell"),
                count => format!("cell/cells/{kind}_cell_{count}"),
            };
            variables.extend(layer.params().into_iter().map(|param| (group.clone(), param)));
            kinds.push(kind);
        }
        variables
    }

    fn signature(&self, inputs: usize) -> Signature {
        signature(inputs)
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let mut shape = setup.input_shape().to_vec();
        for layer in &mut self.layers {
            layer.set_up(&mut Setup::new(&shape))?;
            shape[1] = usize::from_value(layer.spec()?.config().get("units").unwrap_or(&Value::Null))?;
        }
        Ok(())
    }

    fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
        self.set_up(&mut Setup::new(sample_shape(&bind(arguments)?.0)))
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let arguments = Arguments { signature: &signature(1), tensors: std::slice::from_ref(x) };
        Ok(self.call(arguments, context)?.swap_remove(0))
    }

    fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        let (y, state) = super::spec::call(arguments, |x, state| {
            require(state.is_empty() || !self.is_stack, "initial_state", "it is not supported with stacked cells")?;
            let mut tensors = vec![x.clone()];
            if self.go_backwards {
                tensors[0] = x.flip(1)?.with_mask(x.mask().map(|mask| mask.flip(1)).transpose()?.as_ref());
            }
            tensors.extend_from_slice(state);
            let mut outputs =
                self.layers.iter().try_fold(tensors, |tensors, layer| layer.forward_all(&tensors, context))?;
            if outputs[0].mask().is_some() {
                outputs[0] = outputs[0].clone().with_mask(x.mask());
            }
            Ok((outputs.remove(0), outputs))
        })?;
        Ok([vec![y], state].concat())
    }

    fn kind(&self) -> String {
        "rnn".into()
    }
}
