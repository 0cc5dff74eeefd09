//! Constraints: what an optimizer does to a weight after each update.

use std::sync::Arc;

use tinsmith_formats::{FromValue, Spec, ToValue, Value, json};
use tinsmith_tensor::record::paused;
use tinsmith_tensor::{Keep, Param, Result, Tensor, watch};

use crate::options::{require, require_not_negative};

/// What Keras adds to a norm before it divides by it.
const EPSILON: f32 = 1e-7;

/// A limit on a weight, which every optimizer enforces after each step.
///
/// ```
/// use tinsmith_layers::{Constraint, Conv2D, Layer};
///
/// Conv2D::new(8, 3).kernel_constraint(Constraint::max_norm(3.0).axes([0, 1, 2])).build_for([28, 28, 1])?;
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    kind: Kind,
    /// `None` for all of them.
    axes: Option<Vec<isize>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    MaxNorm(f32),
    MinMaxNorm { min: f32, max: f32, rate: f32 },
    NonNeg,
    UnitNorm,
}

impl Constraint {
    fn new(kind: Kind) -> Self {
        Self { kind, axes: Some(vec![0]) }
    }

    /// Shrinks each vector whose norm is above `max`.
    #[doc(alias = "MaxNorm")]
    pub fn max_norm(max: f32) -> Self {
        Self::new(Kind::MaxNorm(max))
    }

    /// Moves each vector's norm into `min..=max`: all the way if `rate` is 1, and otherwise that share of it.
    #[doc(alias = "MinMaxNorm")]
    pub fn min_max_norm(min: f32, max: f32, rate: f32) -> Self {
        Self::new(Kind::MinMaxNorm { min, max, rate })
    }

    /// Makes negative elements zero.
    #[doc(alias = "NonNeg")]
    pub fn non_neg() -> Self {
        Self::new(Kind::NonNeg)
    }

    /// Gives each vector a norm of 1.
    #[doc(alias = "UnitNorm")]
    pub fn unit_norm() -> Self {
        Self::new(Kind::UnitNorm)
    }

    /// The axes along which a norm is taken. By default the first, which in a dense kernel is a unit's inputs.
    #[must_use]
    pub fn axes(self, axes: impl Into<Vec<isize>>) -> Self {
        Self { axes: Some(axes.into()), ..self }
    }

    /// The weight, within the limit.
    #[track_caller]
    pub fn apply(&self, weight: &Tensor) -> Result<Tensor> {
        let _line = watch::at_caller();
        let axes = self.axes.clone().unwrap_or_else(|| (0..weight.rank() as isize).collect());
        let scaled = |wanted: &dyn Fn(&Tensor) -> Result<Tensor>| {
            let norms = weight.square()?.sum(Keep(&axes[..]))?.sqrt()?;
            weight * (wanted(&norms)? / (&norms + EPSILON))
        };
        match self.kind {
            Kind::NonNeg => weight.maximum(0.0),
            Kind::UnitNorm => scaled(&|norms| Ok(norms.ones_like())),
            Kind::MaxNorm(max) => require_not_negative("max_value", max).and(scaled(&|norms| norms.minimum(max))),
            Kind::MinMaxNorm { min, max, rate } => {
                require(min <= max, "min_value", format_args!("{min} must not be above the maximum, {max}"))?;
                require_not_negative("rate", rate)?;
                scaled(&|norms| (norms.clip(min, max)? * rate)? + norms * (1.0 - rate))
            }
        }
    }

    /// Makes it the constraint of a weight of your own, in place of any other.
    #[track_caller]
    pub fn attach(&self, weight: &Param) -> Result<()> {
        // What does not fit is an error now, and not in the middle of a step.
        paused(|| self.apply(&weight.value())).map_err(|error| error.within("constraint"))?;
        let constraint = self.clone();
        // Optimizers pass each new value through the hook of this name.
        weight.set_hook("constraint", Arc::new(move |value| constraint.apply(value)));
        Ok(())
    }
}

impl FromValue for Constraint {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
        spec.read(|config| {
            let mut number = |option, default| config.optional(option).map(|number| number.unwrap_or(default));
            let mut constraint = match spec.class_name() {
                "NonNeg" | "non_neg" => return Ok(Self::non_neg()),
                "UnitNorm" | "unit_norm" => Self::unit_norm(),
                "MaxNorm" | "max_norm" => Self::max_norm(number("max_value", 2.0)?),
                "MinMaxNorm" | "min_max_norm" => {
                    Self::min_max_norm(number("min_value", 0.0)?, number("max_value", 1.0)?, number("rate", 1.0)?)
                }
                _ => return Err(spec.unsupported("constraint")),
            };
            config.update("axis", &mut constraint.axes).map(|()| constraint)
        })
    }
}

impl ToValue for Constraint {
    fn to_value(&self) -> std::io::Result<Value> {
        let class = |name: &str| Spec::new(format!("keras.constraints.{name}"));
        let spec = match &self.kind {
            Kind::NonNeg => return class("NonNeg").to_value(),
            Kind::UnitNorm => class("UnitNorm"),
            Kind::MaxNorm(max) => class("MaxNorm").with("max_value", max)?,
            Kind::MinMaxNorm { min, max, rate } => {
                class("MinMaxNorm").with("min_value", min)?.with("max_value", max)?.with("rate", rate)?
            }
        };
        let axis = if let Some([axis]) = self.axes.as_deref() { json!(axis) } else { json!(self.axes) };
        spec.with("axis", &axis)?.to_value()
    }
}
