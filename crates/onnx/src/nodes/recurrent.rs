//! Recurrent layers, as ONNX's `RNN`, `GRU` and `LSTM`.

use tinsmith_layers::Recurrence;
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result, Tensor};

use crate::builder::{Builder, Name};
use crate::merged::Instruction;
use crate::proto::{BOOL, FLOAT, INT32, int, texts};
use crate::recording::Id;

impl Builder<'_> {
    /// The output, and then the last states.
    ///
    /// ONNX's nodes know only of padding at the end. So under a mask each sample's real steps are moved to the front,
    /// and afterwards each step takes the output of the last real one up to it.
    pub(super) fn recurrent(&mut self, instruction: &Instruction, options: &Recurrence) -> Result<Vec<Name>> {
        let inputs = &instruction.inputs;
        let (first_states, rest) = inputs[3..].split_at(instruction.results.len() - 1);
        let (bias, mask) = rest.split_at(options.has_bias.into());
        let (x, mask) = (self.plain(inputs[0])?, mask.first().map(|&mask| self.plain(mask)).transpose()?);
        let (mut x, mut live) = (self.floats(inputs[0], &x), mask.map(|mask| self.cast(&mask, INT32)));
        if options.go_backwards {
            (x, live) = (self.flip(&x, 1), live.map(|live| self.flip(&live, 1)));
        }
        let first = first_states.iter().map(|&state| self.plain(state)).collect::<Result<Vec<_>>>()?;
        let weights = self.recurrent_weights([inputs[1], inputs[2]], bias.first().copied(), options)?;
        let units = instruction.results[1].shape[1].0[0] as usize;
        let Some(live) = live else {
            let mut results = self.recurrent_node(&x, &weights, "", &first, units, options);
            if !options.return_sequences {
                results[0] = results[1].clone();
            }
            return Ok(results);
        };

        let keys = self.cast(&live, FLOAT);
        let order = self.order(&keys, self.shape_of(inputs[0])[1], true)?;
        let (packed, counts) = (self.rows(&x, &order), self.with_ints("ReduceSum", &live, &[1]));
        // A sample with no real step is walked for one, and then keeps its first state.
        let (one, lengths) = (self.scalar(1.0, DType::I32), self.with_ints("Squeeze", &counts, &[1]));
        let (lengths, has_steps) = (self.op("Max", &[&lengths, &one]), self.cast(&counts, BOOL));
        let mut results = self.recurrent_node(&packed, &weights, &lengths, &first, units, options);
        for (last, first) in results[1..].iter_mut().zip(&first) {
            *last = self.op("Where", &[&has_steps, last, first]);
        }
        let (mut y, mut shown) = if options.return_sequences {
            let start = self.with_ints("Unsqueeze", &first[0], &[1]);
            let (all, so_far) = (self.concat(&[start, results[0].clone()], 1), self.cumsum(&live, 1));
            (self.rows(&all, &so_far), self.with_ints("Unsqueeze", &live, &[2]))
        } else {
            (results[1].clone(), self.slice_by(&live, [-1, i64::MAX, 1, 1]))
        };
        if options.zero_output_for_mask {
            shown = self.cast(&shown, BOOL);
            let zero = self.scalar(0.0, DType::F32);
            y = self.op("Where", &[&shown, &y, &zero]);
        }
        results[0] = y;
        Ok(results)
    }

    /// The node itself, which has the steps first and an axis for the direction: every output, then the last states.
    fn recurrent_node(
        &mut self,
        x: &str,
        weights: &[Name; 3],
        lengths: &str,
        first: &[Name],
        units: usize,
        options: &Recurrence,
    ) -> Vec<Name> {
        let [gate, state] = options.activations.map(|name| match name {
            Some("sigmoid") => "Sigmoid",
            Some("relu") => "Relu",
            _ => "Tanh",
        });
        let (operator, activations) = match options.gates {
            4 => ("LSTM", vec![gate, state, state]),
            3 => ("GRU", vec![gate, state]),
            _ => ("RNN", vec![state]),
        };
        let mut attributes = vec![int("hidden_size", units), texts("activations", &activations)];
        attributes.extend(options.reset_after.then(|| int("linear_before_reset", 1)));
        let x = self.transpose(x, &[1, 0, 2]);
        let first: Vec<_> = first.iter().map(|state| self.with_ints("Unsqueeze", state, &[0])).collect();
        let mut inputs = vec![&*x, &weights[0], &weights[1], &weights[2], lengths];
        inputs.extend(first.iter().map(String::as_str));
        let outputs = self.many(operator, &inputs, attributes, first.len() + 1);
        let all = self.with_ints("Squeeze", &outputs[0], &[1]);
        let mut results = vec![self.transpose(&all, &[1, 0, 2])];
        results.extend(outputs[1..].iter().map(|state| self.with_ints("Squeeze", state, &[0])));
        results
    }

    /// ONNX has a gate's weights in rows, an LSTM's output gate second, and always two biases.
    fn recurrent_weights(&mut self, kernels: [Id; 2], bias: Option<Id>, options: &Recurrence) -> Result<[Name; 3]> {
        let in_order = |builder: &Self, id: Id| {
            let refusal = || Error::new(ErrorKind::Argument, "a recurrent layer", "its weights must be constants");
            let weight = builder.constant(id).ok_or_else(refusal)?;
            if options.gates != 4 {
                return Ok(weight.clone());
            }
            let gates = weight.split(4, -1)?;
            Tensor::concat([0, 3, 1, 2].map(|gate| &gates[gate]), -1)
        };
        let mut names = [const { Name::new() }; 3];
        for (name, id) in names.iter_mut().zip(kernels) {
            *name = self.initializer(id, &in_order(self, id)?.transpose()?.expand_dims(0)?)?;
        }
        if let Some(id) = bias {
            let bias = in_order(self, id)?;
            let both = if bias.rank() == 2 { bias.flatten()? } else { Tensor::concat([&bias, &bias.zeros_like()], 0)? };
            names[2] = self.initializer(id, &both.expand_dims(0)?)?;
        }
        Ok(names)
    }
}
