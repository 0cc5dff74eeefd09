//! Adagrad.

use tinsmith_formats::{Configured, Spec, configured};
use tinsmith_tensor::{Result, Tensor};

use crate::rule::require_not_negative;
use crate::{Optimizer, Rule, Step};

/// Steps that shrink with the sum of a weight's squared gradients. The default learning rate is 0.001.
pub type Adagrad = Optimizer<AdagradRule>;

pub struct AdagradRule {
    initial_accumulator_value: f64,
    epsilon: f64,
}

impl Adagrad {
    /// Adagrad at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self::with_rule(AdagradRule { initial_accumulator_value: 0.1, epsilon: 1e-7 }, learning_rate)
    }

    /// Where the sums start. By default, 0.1.
    #[must_use]
    pub fn initial_accumulator_value(mut self, value: f64) -> Self {
        self.rule.initial_accumulator_value = value;
        self
    }

    /// What is added under the square root. By default, 1e-7.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.rule.epsilon = epsilon;
        self
    }
}

impl Default for Adagrad {
    fn default() -> Self {
        Self::new(0.001)
    }
}

configured! {
    AdagradRule as "keras.optimizers.Adagrad", from Adagrad::default().rule;
    optional { initial_accumulator_value, epsilon }
}

impl Rule for AdagradRule {
    fn spec(&self) -> Result<Spec> {
        Ok(self.to_spec()?)
    }

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        require_not_negative("initial_accumulator_value", self.initial_accumulator_value)?;
        Ok(vec![("accumulator", Tensor::full(weight.shape(), self.initial_accumulator_value)?)])
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require_not_negative("epsilon", self.epsilon)?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        slots[0] = (&slots[0] + gradient.square())?;
        weight - (gradient * &step.learning_rate)? / (&slots[0] + self.epsilon)?.sqrt()
    }
}
