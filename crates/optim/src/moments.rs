//! Adam's relatives, which keep a running mean of the gradient.

use tinsmith_tensor::{DType, Result, Tensor};

use crate::rule::{require, require_not_negative};
use crate::stock::{filled, follow, norm, require_betas, zeros};
use crate::{Rule, Step};

optimizer! {
    /// [`Adam`](crate::Adam) with a fading maximum of the gradient's size as the divisor.
    Adamax, AdamaxRule as "Adamax" {
        /// How much of the gradient's mean is kept at each step.
        beta_1: f64 = 0.9,
        /// How much of the maximum is kept at each step.
        beta_2: f64 = 0.999,
        /// What is added to the divisor.
        epsilon: f64 = 1e-7,
    }
}

impl Rule for AdamaxRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["momentum", "norm"], weight)
    }

    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        check(self.beta_1, self.beta_2, self.epsilon)?;
        Ok(vec![(&step.learning_rate / filled(step, self.beta_1))?])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        follow(&mut slots[0], gradient, self.beta_1)?;
        slots[1] = (&slots[1] * self.beta_2)?.maximum(gradient.abs())?;
        weight - (&slots[0] * &step.shared[0])? / (&slots[1] + self.epsilon)
    }
}

optimizer! {
    /// [`Adam`](crate::Adam) with Nesterov's momentum.
    Nadam, NadamRule as "Nadam" {
        /// How much of the gradient's mean is kept at each step.
        beta_1: f64 = 0.9,
        /// How much of the squared gradient's mean is kept at each step.
        beta_2: f64 = 0.999,
        /// What is added to the divisor.
        epsilon: f64 = 1e-7,
    }
}

impl Rule for NadamRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["momentum", "velocity"], weight)
    }

    /// The product of all the momenta so far.
    fn first_carried(&self) -> Option<f32> {
        Some(1.0)
    }

    /// The next product, the rates for the mean and for the gradient, and the divisor's correction.
    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        check(self.beta_1, self.beta_2, self.epsilon)?;
        let fading = (step.number.cast(DType::F32)? * 0.96f64.ln())?.exp()?;
        let momentum = |share: f64| (1.0 - (&fading * share)?)? * self.beta_1;
        let (now, next) = (momentum(0.5)?, momentum(0.5 * 0.96)?);
        let product = step.carried.iter().try_fold(now.clone(), |now, earlier| now * earlier)?;
        let of_mean = ((&step.learning_rate * &next)? / (1.0 - (&product * &next)?))?;
        let of_gradient = ((&step.learning_rate * (1.0 - &now))? / (1.0 - &product))?;
        Ok(vec![product, of_mean, of_gradient, filled(step, self.beta_2)?])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        moments(slots, gradient, self.beta_1, self.beta_2)?;
        let descent = ((&slots[0] * &step.shared[1])? + gradient * &step.shared[2])?;
        weight - descent / ((&slots[1] / &step.shared[3])?.sqrt()? + self.epsilon)
    }
}

optimizer! {
    /// [`Adam`](crate::Adam) whose step for each weight is scaled to that weight's length, for large batches.
    Lamb, LambRule as "Lamb" {
        /// How much of the gradient's mean is kept at each step.
        beta_1: f64 = 0.9,
        /// How much of the squared gradient's mean is kept at each step.
        beta_2: f64 = 0.999,
        /// What is added to the divisor.
        epsilon: f64 = 1e-7,
    }
}

impl Rule for LambRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["momentum", "velocity"], weight)
    }

    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        check(self.beta_1, self.beta_2, self.epsilon)?;
        Ok(vec![filled(step, self.beta_1)?, filled(step, self.beta_2)?])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        moments(slots, gradient, self.beta_1, self.beta_2)?;
        let descent = ((&slots[0] / &step.shared[0])? / ((&slots[1] / &step.shared[1])?.sqrt()? + self.epsilon))?;
        let (length, stride) = (norm(weight)?, norm(&descent)?);
        let trust = (length.greater(0.0)? & stride.greater(0.0))?.select(length / stride, 1.0)?;
        weight - descent * (trust * &step.learning_rate)
    }
}

optimizer! {
    /// [`Adam`](crate::Adam) that takes plain momentum steps until the divisor can be trusted, as in TensorFlow Addons.
    /// Keras 3 has no such optimizer, so a `.keras` file cannot hold it.
    #[doc(alias = "RAdam")]
    RectifiedAdam, RectifiedAdamRule {
        /// How much of the gradient's mean is kept at each step.
        beta_1: f64 = 0.9,
        /// How much of the squared gradient's mean is kept at each step.
        beta_2: f64 = 0.999,
        /// What is added to the divisor.
        epsilon: f64 = 1e-7,
        /// The number of steps that the divisor must in effect average before it is used. It must be above 4.
        sma_threshold: f64 = 5.0,
    }
}

impl Rule for RectifiedAdamRule {
    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["momentum", "velocity"], weight)
    }

    /// Whether the divisor is used, the rate, and the divisor's correction.
    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        check(self.beta_1, self.beta_2, self.epsilon)?;
        require("sma_threshold", self.sma_threshold, self.sma_threshold > 4.0, "above 4")?;
        let (longest, correction) = (2.0 / (1.0 - self.beta_2) - 1.0, filled(step, self.beta_2)?);
        let missing = ((step.number.cast(DType::F32)? * (1.0 - &correction))? / &correction)?;
        let length = (longest as f32 - (missing * 2.0)?)?;
        let is_trusted = length.greater_equal(self.sma_threshold)?;
        let spread = (((&length - 4.0)? * (&length - 2.0))? / &length)?;
        let rectifier = (spread * (longest / ((longest - 4.0) * (longest - 2.0)).max(1e-30)))?;
        let rate = ((is_trusted.select(rectifier, 1.0)?.sqrt()? * &step.learning_rate)? / filled(step, self.beta_1))?;
        Ok(vec![is_trusted, rate, correction])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        moments(slots, gradient, self.beta_1, self.beta_2)?;
        let divisor = step.shared[0].select((&slots[1] / &step.shared[2])?.sqrt()? + self.epsilon, 1.0)?;
        weight - (&slots[0] * &step.shared[1])? / divisor
    }
}

optimizer! {
    /// Steps of one size, along the sign of the momentum. It wants a learning rate well under Adam's.
    Lion, LionRule as "Lion" {
        /// The share of the gradient's mean in the direction. The rest is the gradient.
        beta_1: f64 = 0.9,
        /// How much of the gradient's mean is kept at each step.
        beta_2: f64 = 0.99,
    }
}

impl Rule for LionRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["momentum"], weight)
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require_betas(self.beta_1, self.beta_2)?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let direction = ((&slots[0] * self.beta_1)? + gradient * (1.0 - self.beta_1))?.sign()?;
        follow(&mut slots[0], gradient, self.beta_2)?;
        weight - direction * &step.learning_rate
    }
}

fn check(beta_1: f64, beta_2: f64, epsilon: f64) -> Result<()> {
    require_betas(beta_1, beta_2)?;
    require_not_negative("epsilon", epsilon)
}

/// Updates the running means of the gradient and of its square.
fn moments(slots: &mut [Tensor], gradient: &Tensor, beta_1: f64, beta_2: f64) -> Result<()> {
    follow(&mut slots[0], gradient, beta_1)?;
    follow(&mut slots[1], &gradient.square()?, beta_2)
}
