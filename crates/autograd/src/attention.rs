//! The gradient of tiled attention.

use std::rc::Rc;

use tinsmith_tensor::record::{Call, Pure, composite_many};
use tinsmith_tensor::{AttentionOptions, Tensor};

use crate::rules::Rule;
use crate::tape::Tape;

/// The gradients come from kernels of their own. An outer tape sees them as the same function written through the
/// unfused form, and differentiates that, so only higher orders store the scores.
pub(crate) fn rule(options: &AttentionOptions, inputs: &[&Tensor], outputs: &[Tensor]) -> Rule {
    let [query, key, value, result, statistics] =
        [inputs[0], inputs[1], inputs[2], &outputs[0], &outputs[1]].map(Tensor::clone);
    let (options, unfused) = (options.clone(), unfused_gradients(options.clone()));
    Rule::all(move |gradient| {
        composite_many(Call::Recomputed(&unfused), &[&query, &key, &value, gradient], || {
            options.gradients([&query, &key, &value], [&result, &statistics], gradient)
        })
    })
}

/// From the query, the key, the value and the result's gradient to the first three's gradients.
fn unfused_gradients(options: AttentionOptions) -> Pure {
    Rc::new(move |inputs| {
        // New ids, since one tensor may play several parts.
        let operands = [0, 1, 2].map(|index| inputs[index].alias());
        let (result, tape) = Tape::record(&operands, || options.unfused(operands.each_ref()))?;
        let mut by_id = tape.backward([(result.id(), inputs[3].clone())])?;
        Ok(operands.iter().map(|x| by_id.remove(&x.id()).unwrap_or_else(|| x.zeros_like())).collect())
    })
}
