//! What all optimizers share: the learning rate, weight decay, and the keeping of state.

use std::borrow::Borrow;
use std::panic::{Location, resume_unwind};
use std::{fmt, thread};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tinsmith_ranks::Buckets;
use tinsmith_tensor::{
    DType, Device, Error, ErrorKind, Gradients, Module, Param, Result, Setting, Tensor, Visitor, formula, watch,
};

use crate::options::{Options, is_multiple};
use crate::rule::require_not_negative;
use crate::scaling::{ScaledStep, Scaling};
use crate::slots::Slots;
use crate::{Rule, Step};

/// A [`Rule`] with its state. [`Adam`](crate::Adam) and the others are names for this type.
///
/// It is a [`Module`] whose parameters are the loss scale's, if it has one, the iteration count, and then each weight's
/// slots. They are created at a weight's first step, and follow the weights to another device.
pub struct Optimizer<R: ?Sized = dyn Rule> {
    learning_rate: f64,
    /// The same as kernels get it, so that a captured step follows [`set_learning_rate`](Self::set_learning_rate).
    rate: Setting,
    pub(crate) weight_decay: f64,
    undecayed: FxHashSet<Param>,
    /// On the device, so that a step which a bad index stops is not counted.
    pub(crate) iterations: Option<Param>,
    /// See [`Rule::first_carried`].
    pub(crate) carried: Option<Param>,
    pub(crate) slots: Vec<Slots>,
    /// Each weight's place in `slots`.
    pub(crate) places: FxHashMap<Param, usize>,
    pub(crate) scaling: Scaling,
    pub(crate) options: Options,
    pub(crate) rule: R,
}

/// What holds for every weight in one step. Each is `None` if its option is off.
struct Conditions {
    scaled: Option<ScaledStep>,
    /// Whether this step ends an accumulation.
    is_due: Option<Tensor>,
    global_factor: Option<Tensor>,
    /// The share of each weight that decay takes.
    decay: Option<Tensor>,
}

impl Conditions {
    /// The new value if the step updates, and the old if it only accumulates.
    fn if_due(&self, new: Tensor, old: &Param) -> Result<Tensor> {
        if let Some(is_due) = &self.is_due { is_due.select(new, old.value()) } else { Ok(new) }
    }

    fn assign(&self, param: &Param, new: &Tensor) -> Result<()> {
        ScaledStep::assign(self.scaled.as_ref(), param, new)
    }
}

impl<R: Rule> Optimizer<R> {
    /// An optimizer that follows a rule of your own.
    pub fn with_rule(rule: R, learning_rate: f64) -> Self {
        let (undecayed, iterations, carried, slots, places, scaling, options) = Default::default();
        let rate = Setting::new("the learning rate", usable(learning_rate));
        Self {
            learning_rate,
            rate,
            weight_decay: 0.0,
            undecayed,
            iterations,
            carried,
            slots,
            places,
            scaling,
            options,
            rule,
        }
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
    /// The learning rate, or where its [`schedule`](Self::schedule) starts.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// The learning rate of the next step. With a [`schedule`](Self::schedule), this waits for the device.
    pub fn current_learning_rate(&self) -> Result<f64> {
        let Some(schedule) = &self.options.schedule else { return Ok(self.learning_rate) };
        schedule.rate(self.learning_rate, &Tensor::scalar(self.iterations()? as f32)?)?.item()
    }

    /// Changes the learning rate. Doing so at every step costs nothing.
    #[track_caller]
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.learning_rate = learning_rate;
        self.rate.set(usable(learning_rate));
    }

    /// Turns [`loss_scaling`](Self::loss_scaling) on or off.
    pub fn set_loss_scaling(&mut self, on: bool) {
        self.scaling.turn(on);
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

    /// The number of steps taken, with those that only accumulated gradients. This waits for the device.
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
        match Buckets::pack(gradients.borrow())? {
            Some(buckets) => {
                drop(gradients);
                self.step_alone(buckets.mean().map_err(|error| error.at(here))?)
            }
            None => self.step_alone(gradients),
        }
    }

    #[track_caller]
    fn step_alone(&mut self, gradients: impl Borrow<Gradients>) -> Result<()> {
        let here = Location::caller();
        let scope = watch::update(here);
        let recorded = self.record_step(gradients.borrow()).map_err(|error| error.within("optimizer").at(here));
        drop(scope);
        // With no room for the state, the rest of the step must not run later: it would move a norm's statistics.
        if let (Err(error), Some((_, first))) = (&recorded, gradients.borrow().iter().next())
            && error.kind() == ErrorKind::Memory
        {
            first.device().refuse_queued(error);
        }
        let device = recorded?;
        drop(gradients);
        device.flush()
    }

    /// Replaces each trainable weight with its moving average, if [`ema`](Self::ema) is on. Call it when training ends.
    pub fn finalize(&self) -> Result<()> {
        let Some(iterations) = &self.iterations else { return Ok(()) };
        for Slots { weight, average, .. } in self.slots.iter().filter(|slots| slots.weight.is_trainable()) {
            let (Some(average), now) = (average, weight.value()) else { continue };
            let averaged = iterations.value().greater(0)?.select(average.value(), &now)?;
            weight.assign(&averaged.cast(now.dtype())?.to_device(now.device())?)?;
        }
        Ok(())
    }

    fn record_step(&mut self, gradients: &Gradients) -> Result<Device> {
        require_not_negative("learning_rate", self.learning_rate)?;
        require_not_negative("weight_decay", self.weight_decay)?;
        self.options.check()?;
        let device = device_of(gradients)?;
        let iterations = self.state_for(gradients, &device)?;
        // Slots made after a change of settings would be right, so it is the oldest that tell.
        self.slots[0].check(&self.rule, &self.options)?;
        let learning_rate = device.scope(|| match &self.options.schedule {
            Some(schedule) => {
                self.rate.freeze();
                schedule.rate(self.learning_rate, &iterations.value().cast(DType::F32)?)
            }
            None => Ok(self.rate.tensor(&device)),
        })?;
        let count = (iterations.value() + 1)?;
        let (number, is_due) = match self.options.gradient_accumulation_steps {
            Some(steps) => ((iterations.value().floor_divide(steps as i32)? + 1)?, Some(is_multiple(&count, steps)?)),
            None => (count.clone(), None),
        };
        let carried = self.carried.as_ref().map(Param::value);
        let decay = (self.weight_decay != 0.0).then(|| &learning_rate * self.weight_decay).transpose()?;
        let mut step = Step { learning_rate, number, shared: Vec::new(), carried };
        step.shared = self.rule.prepare(&step)?;
        let mut conditions = Conditions { scaled: self.scaling.judge(gradients)?, is_due, global_factor: None, decay };
        let means = gradients.iter().map(|(param, gradient)| self.mean(self.total(&conditions, param, gradient)?));
        conditions.global_factor = self.options.global_factor(means)?;
        for (param, gradient) in gradients.iter() {
            self.update(&step, &conditions, param, gradient)?;
        }
        if let (Some(carried), Some(next)) = (&self.carried, step.shared.first()) {
            conditions.assign(carried, &conditions.if_due(next.clone(), carried)?)?;
        }
        conditions.assign(&iterations, &count)?;
        Ok(device)
    }

    /// A gradient at its true size, with those accumulated before it.
    fn total(&self, conditions: &Conditions, param: &Param, gradient: &Tensor) -> Result<Tensor> {
        let gradient = ScaledStep::unscaled(conditions.scaled.as_ref(), gradient)?;
        if let Some(sum) = &self.slots[self.places[param]].accumulator { gradient + sum.value() } else { Ok(gradient) }
    }

    fn mean(&self, total: Tensor) -> Result<Tensor> {
        if let Some(steps) = self.options.gradient_accumulation_steps { total / steps as f32 } else { Ok(total) }
    }

    fn update(&self, step: &Step, conditions: &Conditions, param: &Param, gradient: &Tensor) -> Result<()> {
        let _scope = watch::update_of(param);
        let (mut weight, slots) = (param.value(), &self.slots[self.places[param]]);
        let dtype = weight.dtype();
        if dtype != DType::F32 {
            weight = weight.cast(DType::F32)?;
        }
        if let Some(share) = conditions.decay.as_ref().filter(|_| !self.undecayed.contains(param)) {
            [weight] = formula([&weight, share], |[weight, share]| [weight - weight * share])?;
        }
        let total = self.total(conditions, param, gradient)?;
        let gradient = self.options.clipped(self.mean(total.clone())?, conditions.global_factor.as_ref())?;
        let mut values = SmallVec::<[_; 3]>::new();
        slots.own.iter().for_each(|(_, slot)| values.push(slot.value()));
        weight = self.rule.update(step, &weight, &gradient, &mut values)?;
        if let Some(slow) = &slots.slow {
            let next;
            (next, weight) = self.options.looked_ahead(&step.number, slow.value(), weight)?;
            conditions.assign(slow, &conditions.if_due(next, slow)?)?;
        }
        weight = conditions.if_due(weight, param)?;
        if let Some(average) = &slots.average {
            let next;
            (next, weight) = self.options.averaged(&step.number, average.value(), weight)?;
            conditions.assign(average, &next)?;
        }
        if let (Some(sum), Some(is_due)) = (&slots.accumulator, &conditions.is_due) {
            conditions.assign(sum, &is_due.select(0.0, total)?)?;
        }
        if let Some(constraint) = param.hook("constraint") {
            weight = constraint(&weight)?;
        }
        if weight.dtype() != dtype {
            weight = weight.cast(dtype)?;
        }
        conditions.assign(param, &weight)?;
        slots.own.iter().zip(&values).try_for_each(|((_, slot), new)| match conditions.is_due {
            Some(_) => conditions.assign(slot, &conditions.if_due(new.clone(), slot)?),
            None => conditions.assign(slot, new),
        })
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

    pub(crate) fn carried_or_first(&self) -> Result<Option<Param>> {
        let first = || self.rule.first_carried().map(|first| Param::state(Tensor::scalar(first)?));
        self.carried.clone().map(Ok).or_else(first).transpose()
    }

    pub(crate) fn create_state(&mut self, gradients: &Gradients, device: &Device) -> Result<Param> {
        self.move_to(device)?;
        let mut created = Vec::new();
        for (param, _) in gradients.iter().filter(|(param, _)| !self.places.contains_key(param)) {
            created.push(Slots::new(&self.rule, &self.options, param)?);
        }
        let iterations = self.iterations.clone().map_or_else(|| Param::state(Tensor::scalar(0)?), Ok)?;
        let carried = self.carried_or_first()?;
        // Nothing is kept unless there was room for all of it.
        device.flush()?;
        self.carried = carried;
        for slots in created {
            self.places.insert(slots.weight.clone(), self.slots.len());
            self.slots.push(slots);
        }
        Ok(self.iterations.insert(iterations).clone())
    }
}

/// NaN stands for any rate that a step would refuse.
fn usable(learning_rate: f64) -> f32 {
    if learning_rate >= 0.0 { learning_rate as f32 } else { f32::NAN }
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
        visitor.field("carried", &self.carried);
        visitor.field("slots", &self.slots);
    }
}

impl<R: ?Sized> fmt::Debug for Optimizer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Optimizer").field("learning_rate", &self.learning_rate))
            .field("weight_decay", &self.weight_decay)
            .finish_non_exhaustive()
    }
}
