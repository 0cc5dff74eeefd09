//! An optimizer as a `.keras` file holds it, where loss scaling is a `LossScaleOptimizer` around it.

use tinsmith_formats::{FromValue, Spec, Value};
use tinsmith_tensor::{Error, ErrorKind, Param, Result, Tensor};

use crate::{Optimizer, Rule, optimizer_from_value};

const WRAPPER: &str = "LossScaleOptimizer";

/// Internal: the variables in a file's group `optimizer`, and in its `inner_optimizer`.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct SavedState {
    pub outer: Vec<Tensor>,
    pub inner: Vec<Tensor>,
}

impl Optimizer {
    /// Internal: the optimizer of a file's compile settings, with its state for the model's trainable weights.
    /// The flag is false if the state is for other weights, and the optimizer therefore starts afresh.
    #[doc(hidden)]
    pub fn from_saved(value: &Value, weights: &[Param], state: &SavedState) -> Result<(Box<Self>, bool)> {
        let mut optimizer = match value["class_name"] == WRAPPER {
            true => unwrapped(&Spec::from_value(value)?)?,
            false => optimizer_from_value(value)?,
        };
        let fits = match (&state.outer[..], &state.inner[..]) {
            ([], []) => true,
            (own, []) => optimizer.adopt_variables(weights, own)?,
            // Under a mixed policy Keras wraps the optimizer without saying so in the settings.
            (outer, inner) => {
                optimizer.set_loss_scaling(true);
                let fits = optimizer.adopt_variables(weights, inner)?;
                match &outer[..outer.len().saturating_sub(inner.len())] {
                    [_, _] => {}
                    [_, _, step_counter, dynamic_scale] => optimizer.scaling.restore(step_counter, dynamic_scale)?,
                    _ => {
                        return Err(Error::new(
                            ErrorKind::Data,
                            WRAPPER,
                            "its variables do not fit the inner optimizer's",
                        ));
                    }
                }
                fits
            }
        };
        Ok((optimizer, fits))
    }
}

fn unwrapped(spec: &Spec) -> Result<Box<Optimizer>> {
    spec.read(|config| {
        let mut optimizer = optimizer_from_value(&config.take("inner_optimizer")?)?;
        optimizer.set_loss_scaling(true);
        config.update("initial_scale", &mut optimizer.scaling.initial_scale)?;
        config.update("dynamic_growth_steps", &mut optimizer.scaling.growth_steps)?;
        // Some versions of Keras list what all optimizers have, though only the inner one's count.
        let unused = ["weight_decay", "clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor"];
        for option in unused.into_iter().chain(["ema_overwrite_frequency", "gradient_accumulation_steps"]) {
            config.only(option, Value::Null)?;
        }
        config.only("use_ema", Value::Bool(false))?;
        ["name", "ema_momentum"].into_iter().for_each(|option| config.harmless(option));
        Ok(optimizer)
    })
}

impl<R: Rule + ?Sized> Optimizer<R> {
    /// Internal: the reverse of [`from_saved`](Optimizer::from_saved).
    #[doc(hidden)]
    pub fn to_saved(&self, weights: &[Param]) -> Result<(Spec, SavedState)> {
        let (spec, own) = (self.spec()?, self.variables(weights)?);
        if !self.scaling.is_on() {
            return Ok((spec, SavedState { outer: own, inner: Vec::new() }));
        }
        let wrapper = Spec::new(format!("keras.optimizers.{WRAPPER}"))
            .with("inner_optimizer", &spec)?
            .with("initial_scale", &self.scaling.initial_scale)?
            .with("dynamic_growth_steps", &self.scaling.growth_steps)?;
        // The wrapper has a count and a learning rate of its own, which it never uses.
        let outer = [&[Tensor::scalar(0)?, Tensor::scalar(0.0)?], &self.scaling.variables()?, &own[..]].concat();
        Ok((wrapper, SavedState { outer, inner: own }))
    }
}
