//! Optimizers as Keras's specs and variables, and back.
//!
//! A stock rule lists its options in `configured!` beside its type, returns them from [`Rule::spec`], and has a line
//! in the table here.

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value, json};
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Gradients, Param, Result, Tensor};

use crate::adagrad::AdagradRule;
use crate::adam::AdamRule;
use crate::sgd::SgdRule;
use crate::{Optimizer, Rule};

type Reader = fn(&mut Config<'_>) -> Result<Box<Optimizer>>;

const OPTIMIZERS: &[(&str, Reader)] = &[
    ("Adam", read::<AdamRule<false>>),
    ("AdamW", read::<AdamRule<true>>),
    ("Adagrad", read::<AdagradRule>),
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
    config.update("learning_rate", &mut optimizer.learning_rate)?;
    optimizer.weight_decay = config.optional("weight_decay")?.unwrap_or(optimizer.weight_decay);
    for option in ["clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor", "gradient_accumulation_steps"] {
        config.only(option, Value::Null)?;
    }
    config.only("use_ema", json!(false))?;
    ["name", "ema_momentum", "ema_overwrite_frequency"].into_iter().for_each(|option| config.harmless(option));
    Ok(Box::new(optimizer))
}

impl<R: Rule + ?Sized> Optimizer<R> {
    /// Internal: what Keras would save in a model's compile settings.
    #[doc(hidden)]
    pub fn spec(&self) -> Result<Spec> {
        Ok(self.rule.spec()?.with("learning_rate", &self.learning_rate)?.with("weight_decay", &self.weight_decay)?)
    }

    /// Internal: the state as Keras lists it in `optimizer.variables`, for a model's trainable weights.
    /// A weight that has had no step has its first values.
    #[doc(hidden)]
    pub fn variables(&self, weights: &[Param]) -> Result<Vec<Tensor>> {
        let iterations = self.iterations.as_ref().map_or_else(|| Tensor::scalar(0), |count| Ok(count.value()))?;
        let mut slots = Vec::new();
        for weight in weights {
            match self.places.get(weight) {
                Some(&place) => slots.extend(self.slots[place].0.iter().map(|(name, slot)| (*name, slot.value()))),
                None => slots.extend(self.rule.slots(&weight.value())?),
            }
        }
        Ok([iterations, Tensor::scalar(self.learning_rate)?].into_iter().chain(in_keras_order(slots)).collect())
    }

    /// Internal: takes the state from such a list, or from the shorter one of an optimizer that Keras never built.
    #[doc(hidden)]
    pub fn set_variables(&mut self, weights: &[Param], variables: &[Tensor]) -> Result<()> {
        let device = weights.first().map_or_else(Device::current, |weight| weight.value().device().clone());
        let stand_ins: Gradients = weights.iter().map(|weight| (weight.clone(), weight.value())).collect();
        let iterations = device.scope(|| self.create_state(&stand_ins, &device))?;
        let slots = in_keras_order(weights.iter().flat_map(|w| self.slots[self.places[w]].0.iter().cloned()).collect());
        match variables {
            [count, learning_rate, rest @ ..] if rest.is_empty() || rest.len() == slots.len() => {
                iterations.assign(&count.cast(DType::I32)?)?;
                self.learning_rate = learning_rate.item()?;
                slots.zip(rest).try_for_each(|(slot, value)| slot.assign(value))
            }
            _ => {
                let reason = format!("it has {} variables, not {}", slots.len() + 2, variables.len());
                Err(Error::new(ErrorKind::Data, "optimizer", reason))
            }
        }
    }
}

/// Weight by weight, but with AMSGrad's slots after all the others.
fn in_keras_order<T>(mut slots: Vec<(&str, T)>) -> impl ExactSizeIterator<Item = T> {
    slots.sort_by_key(|(name, _)| *name == "velocity_hat");
    slots.into_iter().map(|(_, slot)| slot)
}
