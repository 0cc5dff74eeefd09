//! The gradient of a recurrence.

use std::rc::Rc;

use tinsmith_tensor::record::{Call, GatedCell, Pure, RecurrentPass, composite_many};
use tinsmith_tensor::{Result, Tensor};

use crate::rules::{Rule, or_zeros};
use crate::tape::Tape;

/// The gradients come from a kernel of their own. An outer tape sees them as those of the same loop written in plain
/// operations, and differentiates that.
pub(crate) fn rule(pass: &RecurrentPass, inputs: &[&Tensor], outputs: &[Tensor]) -> Rule {
    let (pass, inputs, saved) = (pass.clone(), Vec::from_iter(inputs.iter().copied().cloned()), outputs[2].clone());
    let (zeros, unrolled) = ([0, 1].map(|result| outputs[result].zeros_like()), unrolled_gradients(pass.clone()));
    Rule::Joint(Box::new(move |g, _| {
        let all = Vec::from_iter(inputs.iter().chain(or_zeros(g, &zeros)));
        let fused = || pass.gradients(all[1], &saved, [all[3], all[4]]);
        Ok(composite_many(Call::Recomputed(&unrolled), &all, fused)?.into_iter().map(Some).collect())
    }))
}

/// From the three operands and the gradients of the two results, to the gradients of the operands.
fn unrolled_gradients(pass: RecurrentPass) -> Pure {
    Rc::new(move |inputs| {
        let operands = [0, 1, 2].map(|index| inputs[index].alias());
        let (results, tape) = Tape::record(&operands, || unrolled(&pass, &operands))?;
        let mut by_id = tape.backward(results.iter().map(Tensor::id).zip(inputs[3..].iter().cloned()))?;
        Ok(operands.iter().map(|x| by_id.remove(&x.id()).unwrap_or_else(|| x.zeros_like())).collect())
    })
}

fn unrolled(pass: &RecurrentPass, [sums, kernel, first]: &[Tensor; 3]) -> Result<[Tensor; 2]> {
    let (steps, weights, mut state) = (sums.unstack(1)?, kernel.split(pass.cell.gates(), 1)?, first.clone());
    let mut outputs = steps.clone();
    for turn in 0..steps.len() {
        let step = if pass.reverse { steps.len() - 1 - turn } else { turn };
        let (mut sums, old) = (steps[step].split(4, 1)?, state.unstack(0)?);
        for (gate, (sum, weights)) in sums.iter_mut().zip(&weights).enumerate() {
            let kept = pass.dropout.iter().try_fold(old[0].clone(), |output, all| output * all.index(1, gate)?)?;
            *sum = (kept.matmul(weights)? + &*sum)?;
        }
        let next = if pass.cell == GatedCell::Lstm {
            let carry = (sums[1].sigmoid()? * &old[1] + (sums[0].sigmoid()? * sums[2].tanh()?)?)?;
            Tensor::stack([(sums[3].sigmoid()? * carry.tanh()?)?, carry], 0)?
        } else {
            let candidate = (sums[1].sigmoid()? * &sums[2] + &sums[3])?.tanh()?;
            (sums[0].sigmoid()? * (&old[0] - &candidate)? + &candidate)?.expand_dims(0)?
        };
        state = match &pass.mask {
            Some(mask) => mask.slice(1, step..=step)?.select(&next, &state)?,
            None => next,
        };
        outputs[step] = state.index(0, 0)?;
    }
    Ok([Tensor::stack(outputs, 1)?, state])
}
