//! What the stock rules have in common.

use std::ops::Neg;

use tinsmith_tensor::{DType, Result, Tensor};

use crate::Step;
use crate::rule::require;

/// An optimizer whose default learning rate is 0.001, with its rule's options, their defaults and their builders.
/// With a class, it is `Configured` too.
macro_rules! optimizer {
    (
        $(#[$doc:meta])*
        $name:ident, $rule:ident { $($(#[$option_doc:meta])* $option:ident: $type:ty = $default:expr,)* }
    ) => {
        $(#[$doc])*
        ///
        /// The default learning rate is 0.001.
        pub type $name = crate::Optimizer<$rule>;

        pub struct $rule {
            $($option: $type,)*
        }

        impl $name {
            /// The optimizer at this learning rate.
            pub fn new(learning_rate: f64) -> Self {
                Self::with_rule($rule { $($option: $default,)* }, learning_rate)
            }

            $(
                $(#[$option_doc])*
                #[doc = concat!("By default, ", stringify!($default), ".")]
                #[must_use]
                pub fn $option(mut self, $option: $type) -> Self {
                    self.rule.$option = $option;
                    self
                }
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new(0.001)
            }
        }
    };
    (
        $(#[$doc:meta])*
        $name:ident, $rule:ident as $class:literal $(without $harmless:ident)? {
            $($(#[$option_doc:meta])* $option:ident: $type:ty = $default:expr,)*
        }
    ) => {
        optimizer! { $(#[$doc])* $name, $rule { $($(#[$option_doc])* $option: $type = $default,)* } }

        tinsmith_formats::configured! {
            $rule as concat!("keras.optimizers.", $class), from $name::default().rule;
            optional { $($option),* }
            $(harmless { $harmless })?
        }
    };
}

/// The `spec` method of a rule that is `Configured`.
macro_rules! impl_spec {
    () => {
        fn spec(&self) -> tinsmith_tensor::Result<tinsmith_formats::Spec> {
            Ok(tinsmith_formats::Configured::to_spec(self)?)
        }
    };
}

/// Slots in the weight's shape that start at zero.
pub(crate) fn zeros(names: &[&'static str], weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
    names.iter().map(|&name| Ok((name, Tensor::zeros(weight.shape())?))).collect()
}

/// Moves a running mean towards a value, keeping `beta` of it.
pub(crate) fn follow(mean: &mut Tensor, value: &Tensor, beta: f64) -> Result<()> {
    *mean = (&*mean + (value - &*mean)? * (1.0 - beta))?;
    Ok(())
}

/// 1 - βⁿ, the share of a running mean that is no longer its start. A GPU's `pow` is too coarse this near to 1.
pub(crate) fn filled(step: &Step, beta: f64) -> Result<Tensor> {
    (step.number.cast(DType::F32)? * beta.ln().max(-100.0))?.expm1()?.neg()
}

pub(crate) fn require_betas(beta_1: f64, beta_2: f64) -> Result<()> {
    let betas = [("beta_1", beta_1), ("beta_2", beta_2)];
    betas.into_iter().try_for_each(|(name, beta)| require(name, beta, (0.0..1.0).contains(&(beta as f32)), "in [0, 1)"))
}

pub(crate) fn require_share(name: &str, value: f64) -> Result<()> {
    require(name, value, (0.0..=1.0).contains(&value), "in [0, 1]")
}

pub(crate) fn require_positive(name: &str, value: f64) -> Result<()> {
    require(name, value, value as f32 > 0.0 && (value as f32).is_finite(), "finite and above 0")
}

/// The Euclidean length of all the elements.
pub(crate) fn norm(x: &Tensor) -> Result<Tensor> {
    x.square()?.sum(..)?.sqrt()
}
