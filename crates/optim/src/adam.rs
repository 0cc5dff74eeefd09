//! Adam and AdamW.

use tinsmith_formats::{Configured, Spec, configured};
use tinsmith_tensor::{DType, Result, Tensor, Term, formula};

use crate::rule::require_not_negative;
use crate::stock::require_betas;
use crate::{Optimizer, Rule, Step};

/// Steps scaled by running means of the gradient and of its square. The default learning rate is 0.001.
pub type Adam = Optimizer<AdamRule<false>>;

/// [`Adam`] with a [`weight_decay`](Optimizer::weight_decay) of 0.004 by default.
pub type AdamW = Optimizer<AdamRule<true>>;

pub struct AdamRule<const DECAYS: bool> {
    beta_1: f64,
    beta_2: f64,
    epsilon: f64,
    amsgrad: bool,
}

impl<const DECAYS: bool> Optimizer<AdamRule<DECAYS>> {
    /// The optimizer at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        let rule = AdamRule { beta_1: 0.9, beta_2: 0.999, epsilon: 1e-7, amsgrad: false };
        Self::with_rule(rule, learning_rate).weight_decay(if DECAYS { 0.004 } else { 0.0 })
    }

    /// How much of the gradient's mean is kept at each step. By default, 0.9.
    #[must_use]
    pub fn beta_1(mut self, beta_1: f64) -> Self {
        self.rule.beta_1 = beta_1;
        self
    }

    /// How much of the squared gradient's mean is kept at each step. By default, 0.999.
    #[must_use]
    pub fn beta_2(mut self, beta_2: f64) -> Self {
        self.rule.beta_2 = beta_2;
        self
    }

    /// What is added to the divisor, before its bias is corrected. By default, 1e-7.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.rule.epsilon = epsilon;
        self
    }

    /// Whether to divide by the greatest mean square so far. Off by default.
    #[must_use]
    pub fn amsgrad(mut self, amsgrad: bool) -> Self {
        self.rule.amsgrad = amsgrad;
        self
    }
}

impl<const DECAYS: bool> Default for Optimizer<AdamRule<DECAYS>> {
    fn default() -> Self {
        Self::new(0.001)
    }
}

configured! {
    impl[const DECAYS: bool] AdamRule<DECAYS> as if DECAYS { "keras.optimizers.AdamW" } else { "keras.optimizers.Adam" },
    from Optimizer::default().rule;
    optional { beta_1, beta_2, epsilon, amsgrad }
}

impl<const DECAYS: bool> Rule for AdamRule<DECAYS> {
    fn spec(&self) -> Result<Spec> {
        Ok(self.to_spec()?)
    }

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        let names = ["momentum", "velocity"].into_iter().chain(self.amsgrad.then_some("velocity_hat"));
        names.map(|name| Ok((name, Tensor::zeros(weight.shape())?))).collect()
    }

    fn group(&self, slot: usize) -> usize {
        usize::from(slot == 2)
    }

    /// The learning rate, corrected for both means' start at zero.
    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        require_betas(self.beta_1, self.beta_2)?;
        require_not_negative("epsilon", self.epsilon)?;
        let inputs = [&step.number.cast(DType::F32)?, &(-&step.learning_rate)?];
        let rate = formula(inputs, |[number, descent]| {
            // βⁿ - 1, for the `f32` β that Keras uses. A GPU's `pow` is too coarse this near to 1.
            let power_less_one = |beta: f64| (number * f64::from(beta as f32).ln().max(-100.0)).expm1();
            [(-power_less_one(self.beta_2)).sqrt() / power_less_one(self.beta_1) * descent]
        });
        Ok(rate?.into())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let inputs = [weight, gradient, &step.shared[0], &slots[0], &slots[1], &slots[slots.len() - 1]];
        let next;
        if self.amsgrad {
            [next, slots[0], slots[1], slots[2]] = formula(inputs, |terms| self.advance(terms))?;
        } else {
            [next, slots[0], slots[1]] = formula(inputs, |terms| {
                let [weight, momentum, velocity, _] = self.advance(terms);
                [weight, momentum, velocity]
            })?;
        }
        Ok(next)
    }
}

impl<const DECAYS: bool> AdamRule<DECAYS> {
    /// The next weight, momentum, velocity and divisor's square.
    fn advance<'a>(&self, [weight, gradient, rate, momentum, velocity, greatest]: [Term<'a>; 6]) -> [Term<'a>; 4] {
        let momentum = momentum + (gradient - momentum) * (1.0 - self.beta_1);
        let velocity = velocity + (gradient * gradient - velocity) * (1.0 - self.beta_2);
        let square = if self.amsgrad { greatest.maximum(velocity) } else { velocity };
        [weight - momentum * rate / (square.sqrt() + self.epsilon), momentum, velocity, square]
    }
}
