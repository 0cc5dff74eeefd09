//! The gradient of tiled attention.

use std::ops::Range;
use std::rc::Rc;

use tinsmith_tensor::record::{Call, Pure, composite_many};
use tinsmith_tensor::{AttentionOptions, Tensor};

use crate::rules::Rule;
use crate::tape::Tape;

/// The gradients come from kernels of their own. An outer tape sees them as the same function written through the
/// unfused form, and differentiates that, so only higher orders store the scores. So does the gradient of a bias, the
/// fourth input, which comes from the unfused form at once.
pub(crate) fn rule(options: &AttentionOptions, inputs: &[&Tensor], outputs: &[Tensor]) -> Rule {
    let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
    let [result, statistics] = [&outputs[0], &outputs[1]].map(Tensor::clone);
    let (options, unfused) = (options.clone(), unfused_gradients(options.clone(), 0..3));
    Rule::Joint(Box::new(move |g, wanted| {
        let Some(gradient) = &g[0] else { return Ok(vec![None; wanted.len()]) };
        let all = Vec::from_iter(inputs.iter().chain([gradient]));
        let mut gradients = composite_many(Call::Recomputed(&unfused), &all, || {
            options.gradients([all[0], all[1], all[2]], [&result, &statistics], gradient)
        })?;
        if wanted.get(3) == Some(&true) {
            gradients.extend(unfused_gradients(options.clone(), 3..4)(&Vec::from_iter(all.into_iter().cloned()))?);
        }
        Ok((0..wanted.len()).map(|index| gradients.get(index).cloned()).collect())
    }))
}

/// From the query, the key, the value, any bias and the result's gradient, to the gradients of those in `wanted`.
fn unfused_gradients(options: AttentionOptions, wanted: Range<usize>) -> Pure {
    Rc::new(move |inputs| {
        let last = inputs.len() - 1;
        // New ids, since one tensor may play several parts.
        let operands = Vec::from_iter(inputs[..last].iter().map(Tensor::alias));
        let options = operands.get(3).into_iter().fold(options.clone(), AttentionOptions::bias);
        let sources = &operands[wanted.clone()];
        let (result, tape) = Tape::record(sources, || options.unfused([&operands[0], &operands[1], &operands[2]]))?;
        let mut by_id = tape.backward([(result.id(), inputs[last].clone())])?;
        Ok(sources.iter().map(|x| by_id.remove(&x.id()).unwrap_or_else(|| x.zeros_like())).collect())
    })
}
