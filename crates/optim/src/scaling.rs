//! Dynamic loss scaling, as Keras's `LossScaleOptimizer` does it. Nothing here waits for the device.

use tinsmith_tensor::{
    DType, Error, ErrorKind, Gradients, Module, Param, Program, Result, Setting, Tensor, Visitor, watch,
};

use crate::rule::require;

/// The scale stays within this factor of 1. It could never come back from zero or infinity.
const RANGE: f32 = (1u128 << 64) as f32;

pub(crate) struct Scaling {
    is_on: bool,
    /// The same, for a captured step to check.
    switch: Setting,
    pub initial_scale: f64,
    pub growth_steps: usize,
    pub state: Option<State>,
    /// Whether a loss has been scaled since the last step.
    has_scaled: bool,
}

pub(crate) struct State {
    /// The steps since the scale last changed.
    step_counter: Param,
    dynamic_scale: Param,
}

/// What one step needs to know of its gradients. Both have rank 0.
pub(crate) struct ScaledStep {
    finite: Tensor,
    unscale: Tensor,
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            is_on: false,
            switch: Setting::new("loss scaling", 0.0),
            initial_scale: 32768.0,
            growth_steps: 2000,
            state: None,
            has_scaled: false,
        }
    }
}

impl Scaling {
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn turn(&mut self, on: bool) {
        self.is_on = on;
        self.switch.set(u8::from(on).into());
    }

    pub fn scale(&self) -> Result<f64> {
        match &self.state {
            _ if !self.is_on => Ok(1.0),
            Some(state) => state.dynamic_scale.value().item(),
            None => Ok(self.initial_scale),
        }
    }

    /// The step counter and the scale.
    pub fn variables(&self) -> Result<[Tensor; 2]> {
        match &self.state {
            Some(state) => Ok([state.step_counter.value(), state.dynamic_scale.value()]),
            None => Ok([Tensor::scalar(0)?, Tensor::scalar(self.initial_scale)?]),
        }
    }

    pub fn restore(&mut self, step_counter: &Tensor, dynamic_scale: &Tensor) -> Result<()> {
        let scalar = |value: &Tensor, dtype| Param::state(value.cast(dtype)?.reshape([])?);
        let (step_counter, dynamic_scale) = (scalar(step_counter, DType::I32)?, scalar(dynamic_scale, DType::F32)?);
        self.state = Some(State { step_counter, dynamic_scale });
        Ok(())
    }

    pub fn scale_loss(&mut self, loss: &Tensor) -> Result<Tensor> {
        if !self.is_on {
            return Ok(loss.clone());
        }
        let (scale, steps) = (self.initial_scale, self.growth_steps);
        require("initial_scale", scale, (1.0 / RANGE..=RANGE).contains(&(scale as f32)), "from 2⁻⁶⁴ to 2⁶⁴")?;
        require("dynamic_growth_steps", steps as f64, (1..=i32::MAX as usize).contains(&steps), "from 1 to 2³¹ - 1")?;
        // Uploaded and not constants, so that the first step has the same plan as the rest.
        let first = || {
            let step_counter = Param::state(Tensor::from_vec(vec![0], [])?)?;
            Ok(State { step_counter, dynamic_scale: Param::state(Tensor::from_vec(vec![scale as f32], [])?)? })
        };
        let device = loss.device();
        let state = match &mut self.state {
            Some(state) => state,
            none => none.insert(Program::outside_capture(|| device.scope::<Result<_>>(first))?),
        };
        state.move_to(loss.device())?;
        self.has_scaled = true;
        watch::loss_is_scaled(loss);
        loss.cast(DType::F32)? * state.dynamic_scale.value()
    }

    /// Judges a step's gradients, and sets the scale for the next. `None` with scaling off.
    pub fn judge(&mut self, gradients: &Gradients) -> Result<Option<ScaledStep>> {
        self.switch.freeze();
        if !self.is_on {
            return Ok(None);
        }
        let (Some(State { step_counter, dynamic_scale }), true) = (&self.state, std::mem::take(&mut self.has_scaled))
        else {
            let reason = "loss scaling is on, so the gradients must be those of `scale_loss(&loss)`";
            return Err(Error::new(ErrorKind::Gradient, "step", reason));
        };
        // Stacked and not chained, so that the reductions are independent and can share a dispatch.
        let each = gradients.iter().map(|(_, gradient)| gradient.is_finite()?.all(..));
        let finite = Tensor::stack(each.collect::<Result<Vec<_>>>()?, 0)?.all(..)?;

        let (scale, count) = (dynamic_scale.value(), (step_counter.value() + 1)?);
        let grows = count.greater_equal(self.growth_steps as i32)?;
        let next = finite.select(grows.select(&scale * 2.0, &scale)?, &scale * 0.5)?;
        dynamic_scale.assign(&next.clip(1.0 / RANGE, RANGE)?)?;
        step_counter.assign(&finite.select(grows.select(0, &count)?, 0)?)?;
        Ok(Some(ScaledStep { finite, unscale: (1.0 / scale)? }))
    }
}

impl ScaledStep {
    /// A gradient at its true size. Only the update reads it, so it is never stored.
    pub fn unscaled(scaled: Option<&Self>, gradient: &Tensor) -> Result<Tensor> {
        let gradient = gradient.cast(DType::F32)?;
        if let Some(scaled) = scaled { gradient * &scaled.unscale } else { Ok(gradient) }
    }

    /// Writes a new value, unless the step is skipped.
    pub fn assign(scaled: Option<&Self>, param: &Param, new: &Tensor) -> Result<()> {
        match scaled {
            Some(scaled) => param.assign(&scaled.finite.select(new, param.value())?),
            None => param.assign(new),
        }
    }
}

impl Module for Scaling {
    fn visit(&self, visitor: &mut Visitor) {
        self.state.visit(visitor);
    }
}

tinsmith_tensor::impl_module!(State { step_counter, dynamic_scale });
