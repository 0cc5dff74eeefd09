//! Adagrad's relatives, which scale a step by the squares of past gradients.

use tinsmith_tensor::{DType, Keep, Result, Tensor};

use crate::rule::{require, require_not_negative};
use crate::stock::{follow, require_positive, require_share, zeros};
use crate::{Rule, Step};

optimizer! {
    /// Steps divided by the root of a running mean of the squared gradient.
    RMSprop, RmsPropRule as "RMSprop" {
        /// How much of the mean is kept at each step.
        rho: f64 = 0.9,
        /// The share of the last step that carries into the next.
        momentum: f64 = 0.0,
        /// What is added under the square root.
        epsilon: f64 = 1e-7,
        /// Whether the gradient's variance takes the mean square's place.
        centered: bool = false,
    }
}

impl Rule for RmsPropRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        let others = [(self.momentum > 0.0).then_some("momentum"), self.centered.then_some("average_gradient")];
        zeros(&["velocity"].into_iter().chain(others.into_iter().flatten()).collect::<Vec<_>>(), weight)
    }

    fn group(&self, slot: usize) -> usize {
        slot
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require_share("rho", self.rho)?;
        require_share("momentum", self.momentum)?;
        require_not_negative("epsilon", self.epsilon)?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        follow(&mut slots[0], &gradient.square()?, self.rho)?;
        let mut spread = slots[0].clone();
        if let ([_, .., mean], true) = (&mut *slots, self.centered) {
            follow(mean, gradient, self.rho)?;
            // Rounding must not make a variance negative.
            spread = (spread - mean.square())?.maximum(0.0)?;
        }
        let mut descent = ((gradient * &step.learning_rate)? / (spread + self.epsilon)?.sqrt())?;
        if let ([_, momentum, ..], true) = (slots, self.momentum > 0.0) {
            descent = (descent + &*momentum * self.momentum)?;
            *momentum = descent.clone();
        }
        weight - descent
    }
}

optimizer! {
    /// Steps scaled by the ratio of past steps to past gradients. Its authors' form has a learning rate of 1.
    Adadelta, AdadeltaRule as "Adadelta" {
        /// How much of both mean squares is kept at each step.
        rho: f64 = 0.95,
        /// What is added under the square roots.
        epsilon: f64 = 1e-7,
    }
}

impl Rule for AdadeltaRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        zeros(&["accumulated_grad", "accumulated_delta_var"], weight)
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require_share("rho", self.rho)?;
        require_not_negative("epsilon", self.epsilon)?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let root = |mean: &Tensor| (mean + self.epsilon)?.sqrt();
        follow(&mut slots[0], &gradient.square()?, self.rho)?;
        let descent = ((root(&slots[1])? * gradient)? / root(&slots[0]))?;
        follow(&mut slots[1], &descent.square()?, self.rho)?;
        weight - descent * &step.learning_rate
    }
}

optimizer! {
    /// "Follow the regularized leader", for wide and shallow models. An L1 penalty sets weights to exactly zero.
    Ftrl, FtrlRule as "Ftrl" {
        /// The power of the sum of squared gradients that scales the rate. At 0, the rate is fixed.
        learning_rate_power: f64 = -0.5,
        /// Where the sums start.
        initial_accumulator_value: f64 = 0.1,
        /// The L1 penalty.
        l1_regularization_strength: f64 = 0.0,
        /// The L2 penalty that steadies the steps.
        l2_regularization_strength: f64 = 0.0,
        /// The L2 penalty on the weights' size.
        l2_shrinkage_regularization_strength: f64 = 0.0,
        /// What is added to the rate's divisor.
        beta: f64 = 0.0,
    }
}

impl Rule for FtrlRule {
    impl_spec!();

    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        require_not_negative("initial_accumulator_value", self.initial_accumulator_value)?;
        let sums = Tensor::full(weight.shape(), self.initial_accumulator_value)?;
        Ok(vec![("accumulator", sums), ("linear", Tensor::zeros(weight.shape())?)])
    }

    fn prepare(&self, _: &Step) -> Result<Vec<Tensor>> {
        require("learning_rate_power", self.learning_rate_power, self.learning_rate_power <= 0.0, "0 or less")?;
        require_not_negative("l1_regularization_strength", self.l1_regularization_strength)?;
        require_not_negative("l2_regularization_strength", self.l2_regularization_strength)?;
        require_not_negative("l2_shrinkage_regularization_strength", self.l2_shrinkage_regularization_strength)?;
        require_not_negative("beta", self.beta)?;
        Ok(Vec::new())
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let (power, l1) = (-self.learning_rate_power, self.l1_regularization_strength);
        let scale = |sum: &Tensor| if power == 0.5 { sum.sqrt() } else { sum.pow(power) };
        let before = scale(&slots[0])?;
        slots[0] = (&slots[0] + gradient.square())?;
        let now = scale(&slots[0])?;
        let pull = (((&now - before)? / &step.learning_rate)? - 2.0 * self.l2_shrinkage_regularization_strength)?;
        slots[1] = (&slots[1] + (gradient - pull * weight))?;
        let quadratic = (((now + self.beta)? / &step.learning_rate)? + 2.0 * self.l2_regularization_strength)?;
        (slots[1].clip(-l1, l1)? - &slots[1])? / quadratic
    }
}

optimizer! {
    /// Steps in proportion to a weight's size, with a matrix's mean squares taken by row and by column.
    // The rate is never above 1/√step, which is all that `relative_step` asks for.
    Adafactor, AdafactorRule as "Adafactor" without relative_step {
        /// The power of the step's number that is the newest gradient's share of the means.
        beta_2_decay: f64 = -0.8,
        /// What is added to the squared gradient.
        epsilon_1: f64 = 1e-30,
        /// The least size that a weight is taken to have.
        epsilon_2: f64 = 1e-3,
        /// The greatest root mean square of a step, before the rate scales it.
        clip_threshold: f64 = 1.0,
    }
}

impl Rule for AdafactorRule {
    impl_spec!();

    /// These are Keras's: it has placeholders where there are no rows, and keeps the product where there are.
    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        let (rows, columns) = match weight.shape() {
            [rest @ .., rows, columns] => ([rest, &[*rows]].concat(), [rest, &[*columns]].concat()),
            _ => Default::default(),
        };
        let shapes = [("rows", &rows[..]), ("columns", &columns[..]), ("velocity", weight.shape())];
        shapes.into_iter().map(|(name, shape)| Ok((name, Tensor::zeros(shape)?))).collect()
    }

    /// The rate, and the newest gradient's share.
    fn prepare(&self, step: &Step) -> Result<Vec<Tensor>> {
        require("beta_2_decay", self.beta_2_decay, self.beta_2_decay <= 0.0, "0 or less")?;
        require_not_negative("epsilon_1", self.epsilon_1)?;
        require_not_negative("epsilon_2", self.epsilon_2)?;
        require_positive("clip_threshold", self.clip_threshold)?;
        let number = step.number.cast(DType::F32)?;
        Ok(vec![step.learning_rate.minimum(number.rsqrt())?, number.pow(self.beta_2_decay)?])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let blend = |mean: &Tensor, value: &Tensor| (mean * (1.0 - &step.shared[1]))? + value * &step.shared[1];
        let size = |x: &Tensor| x.square()?.mean(..)?.sqrt();
        let squares = (gradient.square()? + self.epsilon_1)?;
        let divisor = if weight.rank() < 2 {
            slots[2] = blend(&slots[2], &squares)?;
            slots[2].sqrt()?
        } else {
            slots[0] = blend(&slots[0], &squares.mean(-1)?)?;
            slots[1] = blend(&slots[1], &squares.mean(-2)?)?;
            let (rows, columns) = ((&slots[0] / slots[0].mean(Keep(-1)))?.expand_dims(-1)?, slots[1].expand_dims(-2)?);
            slots[2] = (&rows * &columns)?;
            // Where a row and a column have had no gradient, the product itself underflows.
            (rows.sqrt()? * columns.sqrt())?
        };
        let descent = (gradient / divisor)?;
        let excess = (size(&descent)? / self.clip_threshold)?.maximum(1.0)?;
        weight - descent * ((size(weight)?.maximum(self.epsilon_2)? * &step.shared[0])? / excess)
    }
}
