//! What all optimizers share: the learning rate, weight decay, and the keeping of state.

use std::borrow::Borrow;
use std::panic::{Location, resume_unwind};
use std::{fmt, thread};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Gradients, Module, Param, Result, Tensor, Visitor};

use crate::rule::require_not_negative;
use crate::scaling::{Scaling, Verdict};
use crate::{Rule, Step};

/// A [`Rule`] with its state. [`Adam`](crate::Adam) and the others are names for this type.
///
/// It is a [`Module`] whose parameters are the loss scale's, if it has one, the iteration count, and then each weight's
/// slots. They are created at a weight's first step, and follow the weights to another device.
pub struct Optimizer<R: ?Sized = dyn Rule> {
    pub(crate) learning_rate: f64,
    pub(crate) weight_decay: f64,
    undecayed: FxHashSet<Param>,
    /// On the device, so that a step which a bad index stops is not counted.
    pub(crate) iterations: Option<Param>,
    pub(crate) slots: Vec<Slots>,
    /// Each weight's place in `slots`.
    pub(crate) places: FxHashMap<Param, usize>,
    pub(crate) scaling: Scaling,
    pub(crate) rule: R,
}

pub(crate) struct Slots(pub Vec<(&'static str, Param)>);

impl<R: Rule> Optimizer<R> {
    /// An optimizer that follows a rule of your own.
    pub fn with_rule(rule: R, learning_rate: f64) -> Self {
        let (undecayed, slots, places, scaling) = Default::default();
        Self { learning_rate, weight_decay: 0.0, undecayed, iterations: None, slots, places, scaling, rule }
    }

    /// Before each update, takes `weight_decay × learning_rate` of each weight away.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Spares these weights, such as biases, from weight decay.
    #[must_use]
    pub fn exclude_from_weight_decay(mut self, weights: impl IntoIterator<Item = Param>) -> Self {
        self.undecayed.extend(weights);
        self
    }

    /// Whether to scale the loss dynamically, which mixed precision needs to keep small gradients. Off by default.
    ///
    /// Differentiate [`scale_loss`](Self::scale_loss) in place of the loss; [`step`](Self::step) divides the gradients
    /// by the scale again. If any is not finite, the step changes no weight, slot or count, and the scale halves.
    /// All this is decided on the device.
    #[doc(alias = "LossScaleOptimizer")]
    #[must_use]
    pub fn loss_scaling(mut self, on: bool) -> Self {
        self.set_loss_scaling(on);
        self
    }

    /// Where the loss's scale starts. By default, 2¹⁵.
    #[must_use]
    pub fn initial_scale(mut self, initial_scale: f64) -> Self {
        self.scaling.initial_scale = initial_scale;
        self
    }

    /// The loss's scale doubles after this many steps in a row with finite gradients. By default, 2,000.
    #[must_use]
    pub fn dynamic_growth_steps(mut self, steps: usize) -> Self {
        self.scaling.growth_steps = steps;
        self
    }
}

impl<R: Rule + ?Sized> Optimizer<R> {
    /// The learning rate.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// Changes the learning rate. Doing so at every step costs nothing.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.learning_rate = learning_rate;
    }

    /// Turns [`loss_scaling`](Self::loss_scaling) on or off.
    pub fn set_loss_scaling(&mut self, on: bool) {
        self.scaling.is_on = on;
    }

    /// The loss times its present scale, or the loss itself without [`loss_scaling`](Self::loss_scaling).
    #[track_caller]
    pub fn scale_loss(&mut self, loss: &Tensor) -> Result<Tensor> {
        let here = Location::caller();
        self.scaling.scale_loss(loss).map_err(|error| error.within("optimizer").at(here))
    }

    /// The loss's present scale. This waits for the device.
    pub fn loss_scale(&self) -> Result<f64> {
        self.scaling.scale()
    }

    /// The number of steps taken. This waits for the device.
    #[track_caller]
    pub fn iterations(&self) -> Result<usize> {
        match &self.iterations {
            Some(iterations) => iterations.value().item(),
            None => Ok(0),
        }
    }

    /// Updates each parameter that has a gradient, and starts the queued work without waiting for it.
    ///
    /// Pass the gradients by value if you have no more use for them: they then need not be stored.
    #[track_caller]
    pub fn step(&mut self, gradients: impl Borrow<Gradients>) -> Result<()> {
        let here = Location::caller();
        let device = self.record_step(gradients.borrow()).map_err(|error| error.within("optimizer").at(here))?;
        drop(gradients);
        device.flush()
    }

    fn record_step(&mut self, gradients: &Gradients) -> Result<Device> {
        require_not_negative("learning_rate", self.learning_rate)?;
        require_not_negative("weight_decay", self.weight_decay)?;
        let device = device_of(gradients)?;
        let iterations = self.state_for(gradients, &device)?;
        let learning_rate = device.scope(|| Tensor::scalar(self.learning_rate))?;
        let mut step = Step { learning_rate, number: (iterations.value() + 1)?, shared: Vec::new() };
        step.shared = self.rule.prepare(&step)?;
        let verdict = self.scaling.judge(gradients)?;
        for (param, gradient) in gradients.iter() {
            self.update(&step, verdict.as_ref(), param, gradient)?;
        }
        Verdict::assign(verdict.as_ref(), &iterations, &step.number)?;
        Ok(device)
    }

    fn update(&self, step: &Step, verdict: Option<&Verdict>, param: &Param, gradient: &Tensor) -> Result<()> {
        let (stored, Slots(slots)) = (param.value(), &self.slots[self.places[param]]);
        let mut weight = stored.cast(DType::F32)?;
        if self.weight_decay != 0.0 && !self.undecayed.contains(param) {
            weight = (&weight - &weight * (&step.learning_rate * self.weight_decay))?;
        }
        let mut values: SmallVec<[_; 3]> = slots.iter().map(|(_, slot)| slot.value()).collect();
        let weight = self.rule.update(step, &weight, &Verdict::unscaled(verdict, gradient)?, &mut values)?;
        Verdict::assign(verdict, param, &weight.cast(stored.dtype())?)?;
        slots.iter().zip(&values).try_for_each(|((_, slot), value)| Verdict::assign(verdict, slot, value))
    }

    /// Creates or moves whatever state these gradients need, and returns the iteration count.
    fn state_for(&mut self, gradients: &Gradients, device: &Device) -> Result<Param> {
        if let Some(iterations) = &self.iterations
            && iterations.value().device() == device
            && gradients.iter().all(|(param, _)| self.places.contains_key(param))
        {
            return Ok(iterations.clone());
        }
        // This thread's queue holds the step so far. Another thread has a queue of its own to flush, so the first
        // step stays whole and has the same plan as the rest.
        thread::scope(|scope| {
            match thread::Builder::new().spawn_scoped(scope, || device.scope(|| self.create_state(gradients, device))) {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(error) => Err(Error::new(ErrorKind::Device, "cannot start a thread", error)),
            }
        })
    }

    pub(crate) fn create_state(&mut self, gradients: &Gradients, device: &Device) -> Result<Param> {
        self.move_to(device)?;
        let mut created = Vec::new();
        for (param, _) in gradients.iter().filter(|(param, _)| !self.places.contains_key(param)) {
            let firsts = self.rule.slots(&param.value())?.into_iter();
            let slots = firsts.map(|(name, first)| Ok((name, Param::state(first)?))).collect::<Result<_>>()?;
            created.push((param.clone(), Slots(slots)));
        }
        let iterations = self.iterations.clone().map_or_else(|| Param::state(Tensor::scalar(0)?), Ok)?;
        // Nothing is kept unless there was room for all of it.
        device.flush()?;
        for (param, slots) in created {
            self.places.insert(param, self.slots.len());
            self.slots.push(slots);
        }
        Ok(self.iterations.insert(iterations).clone())
    }
}

/// Checks everything before anything is written.
fn device_of(gradients: &Gradients) -> Result<Device> {
    let Some((_, first)) = gradients.iter().next() else {
        return Err(Error::new(ErrorKind::Gradient, "step", "there are no gradients: is every weight frozen?"));
    };
    for (param, gradient) in gradients.iter() {
        let weight = param.value();
        if weight.shape() != gradient.shape() {
            let reason = format!("a gradient {:?} does not fit its weight {:?}", gradient.shape(), weight.shape());
            return Err(Error::new(ErrorKind::Shape, "step", reason));
        }
        if let Some(other) = [weight.device(), gradient.device()].into_iter().find(|&other| other != first.device()) {
            let reason = format!("weights and gradients are on both the {} and the {other}", first.device());
            return Err(Error::new(ErrorKind::Device, "step", reason));
        }
    }
    Ok(first.device().clone())
}

impl<R: ?Sized> Module for Optimizer<R> {
    fn visit(&self, visitor: &mut Visitor) {
        self.scaling.visit(visitor);
        visitor.field("iterations", &self.iterations);
        visitor.field("slots", &self.slots);
    }
}

impl Module for Slots {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.iter().for_each(|(name, slot)| visitor.field(name, slot));
    }
}

impl<R: ?Sized> fmt::Debug for Optimizer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Optimizer").field("learning_rate", &self.learning_rate))
            .field("weight_decay", &self.weight_decay)
            .finish_non_exhaustive()
    }
}
