//! Batch normalization.

use tinsmith_formats::configured;
use tinsmith_ranks as ranks;
use tinsmith_tensor::record::{Call, summarized};
use tinsmith_tensor::{DType, Keep, Module, Param, Result, Tensor, Visitor, watch};

use super::{Affine, affine_options, reshaped_along, resolve};
use crate::layer::built;
use crate::mask::along_features;
use crate::options::{options, require};
use crate::spec::impl_spec;
use crate::{Context, Initializer, Layer, Masked, Setup};

/// Normalizes each channel: in training by the batch's mean and variance, and otherwise by their moving averages.
///
/// As in Keras, a frozen layer always uses the moving averages and leaves them as they are, the variance divides by
/// the count, and masked steps do not count.
#[derive(Clone, Debug)]
pub struct BatchNormalization {
    axis: isize,
    momentum: f64,
    moving_mean_initializer: Initializer,
    moving_variance_initializer: Initializer,
    affine: Affine,
    moving_mean: Option<Param>,
    moving_variance: Option<Param>,
}

impl Default for BatchNormalization {
    fn default() -> Self {
        Self {
            axis: -1,
            momentum: 0.99,
            moving_mean_initializer: Initializer::Zeros,
            moving_variance_initializer: Initializer::Ones,
            affine: Affine::default(),
            moving_mean: None,
            moving_variance: None,
        }
    }
}

impl BatchNormalization {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    options! {
        /// The channels' axis, where the batch axis is 0. By default, the last.
        axis: isize => axis;
        /// How much of each moving average is kept at each step. By default, 0.99.
        momentum: f64 => momentum;
        /// How the moving mean starts. By default, as zeros.
        moving_mean_initializer: Initializer => moving_mean_initializer;
        /// How the moving variance starts. By default, as ones.
        moving_variance_initializer: Initializer => moving_variance_initializer;
    }
    affine_options!();
}

impl Module for BatchNormalization {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
        visitor.field("moving_mean", &self.moving_mean);
        visitor.field("moving_variance", &self.moving_variance);
    }
}

configured! {
    BatchNormalization as "keras.layers.BatchNormalization", from Self::new();
    optional {
        axis, momentum, moving_mean_initializer, moving_variance_initializer,
        epsilon: affine.epsilon, center: affine.center, scale: affine.scale,
        beta_initializer: affine.beta_initializer, gamma_initializer: affine.gamma_initializer,
        beta_regularizer: affine.beta_rules.regularizer, beta_constraint: affine.beta_rules.constraint,
        gamma_regularizer: affine.gamma_rules.regularizer, gamma_constraint: affine.gamma_rules.constraint,
    }
    only { renorm: false }
    // Statistics are always those of all ranks. The others are for `renorm`.
    harmless { synchronized, renorm_clipping, renorm_momentum }
}

impl Layer for BatchNormalization {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let momentum = self.momentum;
        require((0.0..=1.0).contains(&momentum), "momentum", format_args!("must be from 0 to 1, not {momentum}"))?;
        self.affine.set_up(setup, &[self.axis])?;
        if self.moving_mean.is_none() {
            let sample = setup.input_shape();
            let channels = sample[resolve(&[self.axis], sample.len() + 1)?[0] - 1];
            self.moving_variance = Some(setup.state([channels], self.moving_variance_initializer)?);
            self.moving_mean = Some(setup.state([channels], self.moving_mean_initializer)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let axis = resolve(&[self.axis], x.rank())?;
        let moving = [built(&self.moving_mean, "moving_mean")?, built(&self.moving_variance, "moving_variance")?];
        let (old_mean, old_variance) = (reshaped_along(moving[0], x, &axis)?, reshaped_along(moving[1], x, &axis)?);
        let ([gamma, beta], epsilon) = (self.affine.factors(x, &axis)?, self.affine.epsilon);
        let normalize = |mean: &Tensor, variance: &Tensor| {
            (x.cast(DType::F32)? - mean) * ((variance + epsilon)?.rsqrt()? * &gamma)? + &beta
        };
        // An empty batch has no statistics.
        if !context.is_training() || moving[0].is_frozen() || x.size() == 0 {
            let inputs = [x, &gamma, &beta, &old_mean, &old_variance];
            let y =
                summarized(Call::BatchNorm { axis: axis[0], epsilon }, &inputs, normalize(&old_mean, &old_variance)?);
            return Ok(context.cast(&y)?.with_mask(x.mask()));
        }

        let others: Vec<_> = (0..x.rank()).filter(|&other| other != axis[0]).collect();
        let [y, mean, variance] = match (along_features(x)?, ranks::share()) {
            (None, None) => x.normalized(&others[..], &gamma, &beta, epsilon, true)?,
            (mask, _) => {
                let [mean, variance] = moments(&x.cast(DType::F32)?, mask.as_ref(), &others)?;
                [normalize(&mean, &variance)?, mean, variance]
            }
        };
        for (state, now) in moving.into_iter().zip([mean, variance]) {
            context.update_state(state, |old| (old * self.momentum)? + now.flatten()? * (1.0 - self.momentum))?;
        }
        Ok(context.cast(&y)?.with_mask(x.mask()))
    }
}

/// Of the steps that are not masked, in every rank's part of the batch.
#[track_caller]
fn moments(x: &Tensor, mask: Option<&Tensor>, axes: &[usize]) -> Result<[Tensor; 2]> {
    let of_all = |values: &Tensor| ranks::mean(&values.mean(Keep(axes))?);
    let density = mask.map(|mask| of_all(&mask.broadcast_to(x.shape())?.cast(DType::F32)?)).transpose()?;
    let average = |values: &Tensor| match mask.zip(density.as_ref()) {
        Some((mask, density)) => of_all(&mask.select(values, 0.0)?)? / density.equal(0.0)?.select(1.0, density),
        None => of_all(values),
    };
    let mean = average(x)?;
    let differences = if let Some(mask) = mask { mask.select(x - &mean, 0.0) } else { x - &mean };
    let variance = average(&differences?.square()?)?;
    Ok([mean, variance])
}
