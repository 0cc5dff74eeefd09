//! Putting back the state that a checkpoint took from an optimizer's parameters, whatever its rule and options.

use std::mem;

use tinsmith_tensor::{Device, Gradients, Module, Param, Result, Tensor};

use crate::{Optimizer, Rule};

impl<R: Rule + ?Sized> Optimizer<R> {
    /// Internal: the weights that it keeps slots for, in the order of those.
    #[doc(hidden)]
    pub fn stepped(&self) -> impl Iterator<Item = &Param> {
        self.slots.iter().map(|slots| &slots.weight)
    }

    /// Internal: replaces its parameters with those that it would have after steps on these weights, and has `fill`
    /// set their values. After an error it is as it was, but for values that `fill` has set in slots that it had.
    #[doc(hidden)]
    pub fn rebuild(
        &mut self,
        stepped: &[Param],
        has_scale: bool,
        fill: impl FnOnce(&[(String, Param)]) -> Result<()>,
    ) -> Result<()> {
        // Slots for the same weights are filled in place: there may be no room for a second set.
        let is_other = stepped.is_empty() || !self.stepped().eq(stepped);
        let slots = is_other.then(|| (mem::take(&mut self.slots), mem::take(&mut self.places)));
        let before = (self.iterations.take(), self.carried.take(), self.scaling.state.take());
        let device = stepped.first().map_or_else(Device::current, |weight| weight.value().device().clone());
        let outcome = device.scope(|| {
            if has_scale {
                self.scaling.restore(&Tensor::scalar(0)?, &Tensor::scalar(1.0)?)?;
            }
            if !stepped.is_empty() {
                let stand_ins: Gradients = stepped.iter().map(|weight| (weight.clone(), weight.value())).collect();
                self.create_state(&stand_ins, &device)?;
            }
            fill(&self.named_params())
        });
        if outcome.is_err() {
            (self.iterations, self.carried, self.scaling.state) = before;
            if let Some(slots) = slots {
                (self.slots, self.places) = slots;
            }
        }
        outcome
    }
}
