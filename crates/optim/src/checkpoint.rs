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

    /// Internal: replaces its parameters with those that it would have after steps on these weights, for the caller
    /// to fill.
    #[doc(hidden)]
    pub fn rebuild(&mut self, stepped: &[Param], has_scale: bool) -> Result<Vec<(String, Param)>> {
        drop((mem::take(&mut self.slots), mem::take(&mut self.places), self.iterations.take(), self.carried.take()));
        self.scaling.forget();
        let device = stepped.first().map_or_else(Device::current, |weight| weight.value().device().clone());
        device.scope(|| {
            if has_scale {
                self.scaling.restore(&Tensor::scalar(0)?, &Tensor::scalar(1.0)?)?;
            }
            if !stepped.is_empty() {
                let stand_ins: Gradients = stepped.iter().map(|weight| (weight.clone(), weight.value())).collect();
                self.create_state(&stand_ins, &device)?;
            }
            Ok(self.named_params())
        })
    }
}
