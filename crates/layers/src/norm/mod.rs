//! Normalization layers. Their weights and statistics are `f32` at any precision, and a clone of a built layer
//! shares them.

mod adapt;
mod batch;
mod fixed;
mod group;
mod layer;

use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, Tensor, Visitor};

pub(crate) use adapt::Adapting;
pub use adapt::Unadapted;
pub use batch::BatchNormalization;
pub use fixed::{Normalization, Rescaling, UnitNormalization};
pub use group::GroupNormalization;
pub use layer::{LayerNormalization, RMSNormalization};

use crate::layer::built;
use crate::options::require;
use crate::regularizer::WeightOptions;
use crate::{Initializer, Setup};

/// The options that batch, layer and group norms share, and the scale and shift that follow the normalization.
#[derive(Clone, Debug)]
struct Affine {
    epsilon: f32,
    center: bool,
    scale: bool,
    beta_initializer: Initializer,
    gamma_initializer: Initializer,
    beta_rules: WeightOptions,
    gamma_rules: WeightOptions,
    gamma: Option<Param>,
    beta: Option<Param>,
}

macro_rules! affine_options {
    () => {
        $crate::options::options! {
            /// What is added to the variance. By default, 0.001.
            epsilon: f32 => affine.epsilon;
            /// Whether to add a learned shift, `beta`. On by default.
            center: bool => affine.center;
            /// Whether to multiply by a learned scale, `gamma`. On by default.
            scale: bool => affine.scale;
            /// How the shift starts. By default, as zeros.
            beta_initializer: $crate::Initializer => affine.beta_initializer;
            /// How the scale starts. By default, as ones.
            gamma_initializer: $crate::Initializer => affine.gamma_initializer;
        }
        $crate::regularizer::regularizer_options! {
            "the shift": beta_regularizer, beta_constraint => affine.beta_rules;
            "the scale": gamma_regularizer, gamma_constraint => affine.gamma_rules;
        }
    };
}
use affine_options;

impl Default for Affine {
    fn default() -> Self {
        Self {
            epsilon: 1e-3,
            center: true,
            scale: true,
            beta_initializer: Initializer::Zeros,
            gamma_initializer: Initializer::Ones,
            beta_rules: WeightOptions::default(),
            gamma_rules: WeightOptions::default(),
            gamma: None,
            beta: None,
        }
    }
}

impl Module for Affine {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("gamma", &self.gamma);
        visitor.field("beta", &self.beta);
    }
}

impl Affine {
    /// Creates weights along these axes of a batch.
    fn set_up(&mut self, setup: &mut Setup, axes: &[isize]) -> Result<()> {
        let epsilon = self.epsilon;
        let sound = epsilon >= 0.0 && epsilon.is_finite();
        require(sound, "epsilon", format_args!("must be finite and not negative, not {epsilon}"))?;
        let sample = setup.input_shape();
        let shape: Vec<_> = resolve(axes, sample.len() + 1)?.iter().map(|axis| sample[axis - 1]).collect();
        if self.scale && self.gamma.is_none() {
            self.gamma = Some(self.gamma_rules.on(setup.weight(&shape, self.gamma_initializer)?)?);
        }
        if self.center && self.beta.is_none() {
            self.beta = Some(self.beta_rules.on(setup.weight(&shape, self.beta_initializer)?)?);
        }
        Ok(())
    }

    /// The scale and the shift, laid along `axes` of `x`.
    #[track_caller]
    fn factors(&self, x: &Tensor, axes: &[usize]) -> Result<[Tensor; 2]> {
        let neutral = |value: f32| x.device().scope(|| Tensor::scalar(value));
        Ok([
            if self.scale { reshaped_along(built(&self.gamma, "gamma")?, x, axes)? } else { neutral(1.0)? },
            if self.center { reshaped_along(built(&self.beta, "beta")?, x, axes)? } else { neutral(0.0)? },
        ])
    }
}

/// Axes of a batch of this rank, counted from the start and in order.
#[track_caller]
pub(crate) fn resolve(axes: &[isize], rank: usize) -> Result<Vec<usize>> {
    let from_start = |&axis: &isize| if axis < 0 { rank.saturating_add_signed(axis) } else { axis as usize };
    let mut resolved: Vec<_> = axes.iter().map(from_start).filter(|axis| (1..rank).contains(axis)).collect();
    resolved.sort_unstable();
    resolved.dedup();
    let rule = format_args!("{axes:?} must name different axes among the input's {rank}, and not the batch axis");
    require(resolved.len() == axes.len() && !axes.is_empty(), "axis", rule)?;
    Ok(resolved)
}

/// A weight with one element for each position along `axes` of `x`, shaped to broadcast to `x`.
#[track_caller]
fn reshaped_along(weight: &Param, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let value = weight.value();
    if !axes.iter().map(|&axis| &x.shape()[axis]).eq(value.shape()) {
        let reason = format!("{:?} does not have the sizes {:?} along the axes {axes:?}", x.shape(), value.shape());
        return Err(Error::new(ErrorKind::Shape, "input", reason));
    }
    let size = |axis| if axes.contains(&axis) { x.shape()[axis] } else { 1 };
    value.reshape((axes[0]..x.rank()).map(size).collect::<Vec<_>>())
}
