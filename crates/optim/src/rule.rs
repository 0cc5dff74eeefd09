//! The part in which optimizers differ.

use tinsmith_formats::Spec;
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

/// How one weight follows its gradient. [`Optimizer`](crate::Optimizer) does the rest.
///
/// A rule is plain tensor arithmetic, which is fused and done in place.
///
/// ```
/// use tinsmith_optim::tensor::{Gradients, Param, Result, Tensor};
/// use tinsmith_optim::{Optimizer, Rule, Step};
///
/// struct SignDescent;
///
/// impl Rule for SignDescent {
///     fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, _: &mut [Tensor]) -> Result<Tensor> {
///         weight - gradient.sign()? * &step.learning_rate
///     }
/// }
///
/// let weight = Param::new(Tensor::scalar(1.0)?)?;
/// let mut optimizer = Optimizer::with_rule(SignDescent, 0.25);
/// optimizer.step(Gradients::from_iter([(weight.clone(), Tensor::scalar(40.0)?)]))?;
/// assert_eq!(weight.value().item::<f32>()?, 0.75);
/// # Ok::<(), tinsmith_optim::tensor::Error>(())
/// ```
pub trait Rule: Send + Sync + 'static {
    /// The weight's next value. The rule replaces each of `slots` with its next value too. All hold `f32`s.
    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor>;

    /// The name and first value of each tensor that the rule keeps for a weight.
    fn slots(&self, _weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(Vec::new())
    }

    /// Internal: Keras's class and options for a stock rule, less those that all optimizers have.
    #[doc(hidden)]
    fn spec(&self) -> Result<Spec> {
        let reason =
            "Keras has no such optimizer, so a `.keras` file cannot hold it: save the model without its trainer";
        Err(Error::new(ErrorKind::Argument, std::any::type_name::<Self>(), reason))
    }

    /// Internal: Keras lists the slots group by group, and weight by weight within a group.
    #[doc(hidden)]
    fn group(&self, _slot: usize) -> usize {
        0
    }

    /// Internal: the first value of a number that the rule keeps for all weights. The first of [`Step::shared`] is
    /// then its next value.
    #[doc(hidden)]
    fn first_carried(&self) -> Option<f32> {
        None
    }

    /// Runs once a step, before any weight changes: checks the settings, and works out [`Step::shared`].
    fn prepare(&self, _step: &Step) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }
}

/// What is the same for every weight in one step. The tensors have rank 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// The learning rate.
    pub learning_rate: Tensor,
    /// Which update this is, as an `i32` that starts at 1. Steps that only accumulate gradients do not count.
    pub number: Tensor,
    /// What [`Rule::prepare`] returned.
    pub shared: Vec<Tensor>,
    pub(crate) carried: Option<Tensor>,
}

pub(crate) fn require(name: &str, value: f64, sound: bool, wanted: &str) -> Result<()> {
    if sound { Ok(()) } else { Err(Error::new(ErrorKind::Argument, name, format!("must be {wanted}, not {value}"))) }
}

pub(crate) fn require_not_negative(name: &str, value: f64) -> Result<()> {
    require(name, value, value >= 0.0 && (value as f32).is_finite(), "finite and not negative")
}
