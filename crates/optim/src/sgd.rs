//! Gradient descent.

use tinsmith_formats::{Configured, Spec, configured};
use tinsmith_tensor::{Result, Tensor};

use crate::rule::require;
use crate::{Optimizer, Rule, Step};

/// Gradient descent, with optional momentum. The default learning rate is 0.01.
pub type SGD = Optimizer<SgdRule>;

pub struct SgdRule {
    momentum: f64,
    nesterov: bool,
}

impl SGD {
    /// Plain gradient descent at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self::with_rule(SgdRule { momentum: 0.0, nesterov: false }, learning_rate)
    }

    /// The share of the last step that carries into the next. By default, 0.
    #[must_use]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = momentum;
        self
    }

    /// Whether the momentum is Nesterov's. Off by default.
    #[must_use]
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Default for SGD {
    fn default() -> Self {
        Self::new(0.01)
    }
}

configured! {
    SgdRule as "keras.optimizers.SGD", from SGD::default().rule;
    optional { momentum, nesterov }
}

impl Rule for SgdRule {
    fn spec(&self) -> Result<Spec> {
        Ok(self.to_spec()?)
    }

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(if self.momentum == 0.0 { Vec::new() } else { vec![("momentum", Tensor::zeros(weight.shape())?)] })
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require("momentum", self.momentum, (0.0..=1.0).contains(&self.momentum), "in [0, 1]")?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let descent = (gradient * &step.learning_rate)?;
        let [velocity] = slots else { return weight - descent };
        *velocity = (&*velocity * self.momentum - &descent)?;
        if self.nesterov { weight + (&*velocity * self.momentum - &descent) } else { weight + &*velocity }
    }
}
