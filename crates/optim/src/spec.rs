//! Optimizers as Keras's specs and variables, and back.
//!
//! A stock rule lists its options in `configured!` beside its type, returns them from [`Rule::spec`], and has a line
//! in the table here.

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value};
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Gradients, Param, Result, Tensor};

use crate::adagrad::AdagradRule;
use crate::adam::AdamRule;
use crate::moments::{AdamaxRule, LambRule, LionRule, NadamRule};
use crate::sgd::SgdRule;
use crate::slots::Slots;
use crate::squares::{AdadeltaRule, AdafactorRule, FtrlRule, RmsPropRule};
use crate::{Optimizer, Rule, schedules};

type Reader = fn(&mut Config<'_>) -> Result<Box<Optimizer>>;

const OPTIMIZERS: &[(&str, Reader)] = &[
    ("Adam", read::<AdamRule<false>>),
    ("AdamW", read::<AdamRule<true>>),
    ("Adagrad", read::<AdagradRule>),
    ("Adadelta", read::<AdadeltaRule>),
    ("Adafactor", read::<AdafactorRule>),
    ("Adamax", read::<AdamaxRule>),
    ("Ftrl", read::<FtrlRule>),
    ("Lamb", read::<LambRule>),
    ("Lion", read::<LionRule>),
    ("Nadam", read::<NadamRule>),
    ("RMSprop", read::<RmsPropRule>),
    ("SGD", read::<SgdRule>),
];

/// Internal: the optimizer that Keras's `compile` would make of a string or a spec.
#[doc(hidden)]
pub fn optimizer_from_value(value: &Value) -> Result<Box<Optimizer>> {
    let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
    match OPTIMIZERS.iter().find(|(class, _)| class.eq_ignore_ascii_case(spec.class_name())) {
        Some((_, read)) => spec.read(read),
        None => Err(spec.unsupported("optimizer").into()),
    }
}

fn read<R: Rule + Configured>(config: &mut Config<'_>) -> Result<Box<Optimizer>>
where
    Optimizer<R>: Default,
{
    let mut optimizer = Optimizer::<R>::default();
    optimizer.rule = R::from_config(config)?;
    match config.optional::<Value>("learning_rate")? {
        Some(schedule) if schedule.get("module").is_some() => {
            let (initial, schedule) = schedules::from_value(&schedule)?;
            optimizer.set_learning_rate(initial);
            optimizer.options.schedule = Some(schedule);
        }
        Some(rate) => {
            optimizer.set_learning_rate(f64::from_value(&rate).map_err(|error| config.error("learning_rate", error))?);
        }
        None => {}
    }
    optimizer.weight_decay = config.optional("weight_decay")?.unwrap_or(optimizer.weight_decay);
    optimizer.options.read(config)?;
    config.only("loss_scale_factor", Value::Null)?;
    config.harmless("name");
    Ok(Box::new(optimizer))
}

impl<R: Rule + ?Sized> Optimizer<R> {
    /// Internal: what Keras would save in a model's compile settings.
    #[doc(hidden)]
    pub fn spec(&self) -> Result<Spec> {
        let spec = self.options.write(self.rule.spec()?)?.with("weight_decay", &self.weight_decay)?;
        Ok(match &self.options.schedule {
            Some(schedule) => spec.with("learning_rate", &schedule.spec(self.learning_rate())?)?,
            None => spec.with("learning_rate", &self.learning_rate())?,
        })
    }

    /// Internal: the state as Keras lists it in `optimizer.variables`, for a model's trainable weights.
    /// A weight that has had no step has its first values.
    #[doc(hidden)]
    pub fn variables(&self, weights: &[Param]) -> Result<Vec<Tensor>> {
        let iterations = self.iterations.as_ref().map_or_else(|| Tensor::scalar(0), |count| Ok(count.value()))?;
        let rate = self.options.schedule.is_none().then(|| Tensor::scalar(self.learning_rate())).transpose()?;
        let slots = self.in_keras_order(weights)?;
        Ok([iterations].into_iter().chain(rate).chain(slots.iter().map(Param::value)).collect())
    }

    /// How many of Keras's variables come before the slots. A scheduled learning rate is not one.
    fn leading_variables(&self) -> usize {
        if self.options.schedule.is_some() { 1 } else { 2 }
    }

    /// Takes the state from such a list if its slots are for these weights, and says whether they are.
    /// If not, it takes only the learning rate.
    pub(crate) fn adopt_variables(&mut self, weights: &[Param], variables: &[Tensor]) -> Result<bool> {
        let (slots, first) = (self.in_keras_order(weights)?, self.leading_variables());
        let saved = variables.get(first..).unwrap_or_default();
        let is_like = |(slot, value): (&Param, &Tensor)| slot.value().shape() == value.shape();
        let fits = saved.is_empty() || saved.len() == slots.len() && slots.iter().zip(saved).all(is_like);
        drop(slots);
        if fits {
            self.set_variables(weights, variables)?;
        } else if let [_, learning_rate] = &variables[..first] {
            self.set_learning_rate(learning_rate.item()?);
        }
        Ok(fits)
    }

    /// Internal: takes the state from such a list, or from the shorter one of an optimizer that Keras never built.
    #[doc(hidden)]
    pub fn set_variables(&mut self, weights: &[Param], variables: &[Tensor]) -> Result<()> {
        let device = weights.first().map_or_else(Device::current, |weight| weight.value().device().clone());
        let stand_ins: Gradients = weights.iter().map(|weight| (weight.clone(), weight.value())).collect();
        let iterations = device.scope(|| self.create_state(&stand_ins, &device))?;
        let slots = self.in_keras_order(weights)?;
        let first = self.leading_variables();
        if variables.len() != first && variables.len() != first + slots.len() {
            let reason = format!("it has {} variables, not {}", first + slots.len(), variables.len());
            return Err(Error::new(ErrorKind::Data, "optimizer", reason));
        }
        iterations.assign(&variables[0].cast(DType::I32)?)?;
        if let [_, learning_rate] = &variables[..first] {
            self.set_learning_rate(learning_rate.item()?);
        }
        slots.iter().zip(&variables[first..]).try_for_each(|(slot, value)| slot.assign(&value.cast(DType::F32)?))
    }

    /// The averages, the accumulators, the rule's slots by their groups, and what the rule carries.
    fn in_keras_order(&self, weights: &[Param]) -> Result<Vec<Param>> {
        let mut listed = Vec::new();
        for weight in weights {
            let slots = match self.places.get(weight) {
                Some(&place) => self.slots[place].clone(),
                None => Slots::new(&self.rule, &self.options, weight)?,
            };
            listed
                .extend(slots.average.map(|slot| (0, slot)).into_iter().chain(slots.accumulator.map(|slot| (1, slot))));
            listed.extend(slots.own.into_iter().enumerate().map(|(at, (_, slot))| (2 + self.rule.group(at), slot)));
        }
        listed.sort_by_key(|(group, _)| *group);
        Ok(listed.into_iter().map(|(_, slot)| slot).chain(self.carried_or_first()?).collect())
    }
}
