//! Attention as primitives of its own, which never store the scores.

use tinsmith_graph::attention::{Scalars, Sizes};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op};

use super::{AttentionOptions, NAME};
use crate::create::count;
use crate::record::{Call, composite_many, noted};
use crate::tensor::Data;
use crate::{DType, Keep, Result, Tensor, runtime};

impl AttentionOptions {
    /// Attention of checked operands, none of them empty.
    #[track_caller]
    pub(super) fn tiled(&self, operands: [&Tensor; 3]) -> Result<Tensor> {
        let (Some(bias), [query, key, value]) = (&self.bias, operands) else { return self.fused(operands) };
        // The kernels take a mask or a bias, not both, and add the bias before they scale.
        let mut bias = bias.cast(DType::F32)?;
        if let Some(mask) = &self.mask {
            bias = mask.select(&bias, f32::NEG_INFINITY)?;
        }
        let mut options = self.clone().bias(&bias).scale(1.0);
        options.mask = None;
        options.fused([&(query * self.scale_for(query.shape()[3]))?, key, value])
    }

    #[track_caller]
    fn fused(&self, operands: [&Tensor; 3]) -> Result<Tensor> {
        let sizes = Sizes::of(operands.map(Tensor::shape));
        count(NAME, &[sizes.batch, sizes.queries, sizes.heads, 3])?;
        // Copies are made in the tape's sight, so that the backward pass uses them too.
        let [query, key, value] = [in_lines(operands[0])?, in_lines(operands[1])?, in_lines(operands[2])?];
        let operands = [&query, &key, &value];
        let statistics = [sizes.batch, sizes.queries, sizes.heads, 2];
        let results = [(query.dtype, &sizes.result()[..]), (DType::F32, &statistics)];
        let op = Fixed::Attention { dropout: self.rate > 0.0 };
        let inputs = Vec::from_iter(operands.into_iter().chain(&self.bias));
        Ok(composite_many(Call::Attention(self), &inputs, || self.push(op, &operands, &results))?.swap_remove(0))
    }

    /// The gradients for the first three inputs of [`Call::Attention`], from its outputs and its result's gradient.
    /// The tape must be paused.
    #[doc(hidden)]
    pub fn gradients(&self, operands: [&Tensor; 3], outputs: [&Tensor; 2], gradient: &Tensor) -> Result<Vec<Tensor>> {
        let ([query, key, value], [result, statistics]) = (operands, outputs);
        let gradient = in_lines(&gradient.cast(result.dtype)?)?;
        let mean = (gradient.cast(DType::F32)? * result.cast(DType::F32)?)?.sum(Keep(3))?;
        let statistics = Tensor::concat([statistics, &mean], 3)?;
        let op = Fixed::AttentionGradients { dropout: self.rate > 0.0 };
        self.push(op, &[query, key, value, &gradient, &statistics], &operands.map(|x| (x.dtype, x.shape())))
    }

    /// Queues a primitive, with the mask or the bias and the scalars after `operands`.
    fn push(&self, op: Fixed, operands: &[&Tensor], results: &[(DType, &[usize])]) -> Result<Vec<Tensor>> {
        let sizes = Sizes::of([0, 1, 2].map(|index| operands[index].shape()));
        let scalars = Scalars {
            scale: self.scale_for(sizes.depth),
            offset: if self.causal { self.offset.min(sizes.keys) } else { sizes.keys },
            rate: self.rate,
            random_keys: [0; 2],
        };
        let words = scalars.to_words().into_iter().zip(Scalars::TYPES);
        let mut scalars: Vec<_> = words.map(|(word, dtype)| operands[0].constant(word, dtype, &[])).collect();
        let keys = self.random_keys(operands[0])?;
        let are_stored = keys.iter().any(|key| matches!(key.data, Data::Stored(_)));
        let stored_keys = are_stored.then(|| Tensor::stack(&keys, 0)).transpose()?;
        if !are_stored {
            // They come last, and are no constants to a program.
            scalars.splice(scalars.len() - 2.., keys);
        }
        let mask = self.mask.as_ref().or(self.bias.as_ref()).map(without_repeats);
        let mask = mask.as_ref().map(Tensor::stored).transpose()?;
        let mask = mask.as_deref().map(|mask| (mask, mask.layout.stretched(&sizes.scores())));
        let inputs = (operands.iter().map(|operand| operand.input()))
            .chain(mask.iter().map(|(mask, layout)| (*mask, layout)))
            .chain(stored_keys.iter().chain(&scalars).map(Tensor::input));
        runtime::push_many(Op::Fixed(op), &Vec::from_iter(inputs), results)
    }
}

/// In memory, with neighbours along the last axis next to each other.
#[track_caller]
fn in_lines(tensor: &Tensor) -> Result<Tensor> {
    if matches!(tensor.data, Data::Stored(_)) && (tensor.layout.strides[3] == 1 || tensor.shape()[3] == 1) {
        return Ok(tensor.clone());
    }
    Ok(noted(Call::Identity, &[tensor], tensor.copied()?))
}

/// With size 1 along each axis that only repeats.
fn without_repeats(tensor: &Tensor) -> Tensor {
    let axes = tensor.shape().iter().zip(&tensor.layout.strides);
    let shape = axes.map(|(&size, &stride)| if stride == 0 { 1 } else { size }).collect();
    tensor.view(Layout { shape, ..tensor.layout.clone() })
}
