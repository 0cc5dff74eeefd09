//! Losses whose targets have the predictions' shape: regression, hinge and divergence.

use std::f32::consts::LN_2;
use std::ops::Neg;

use tinsmith_tensor::{Keep, Result, Tensor};

use super::{EPSILON, Loss, paired};

/// The mean of the squared differences.
#[track_caller]
pub fn mean_squared_error(predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    MeanSquaredError::default().compute(predictions, targets, None)
}

/// Each formula takes the predictions and the targets, as `f32`s of one shape.
macro_rules! define_formula_losses {
    ($($(#[$doc:meta])* $name:ident $words:literal $($targets:ident)?: |$x:ident, $y:ident| $formula:expr;)*) => {$(
        define_losses! { $(#[$doc])* $name {;} }

        impl Loss for $name {
            impl_spec_and_reduction!($($targets)?);

            #[track_caller]
            fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
                let ($x, $y) = paired($words, predictions, targets)?;
                $formula
            }
        }
    )*};
}

define_formula_losses! {
    /// The squared difference, averaged along the last axis.
    MeanSquaredError "mean squared error": |x, y| (x - y)?.square()?.mean(-1);
    /// The size of the difference, averaged along the last axis.
    MeanAbsoluteError "mean absolute error": |x, y| (x - y)?.abs()?.mean(-1);
    /// The size of the difference as a percentage of the target's, averaged along the last axis.
    MeanAbsolutePercentageError "mean absolute percentage error":
        |x, y| ((x - &y)?.abs()? / y.abs()?.maximum(EPSILON))?.mean(-1)? * 100.0;
    /// The squared difference of `log(1 + x)`, averaged along the last axis. Negative predictions count as 0.
    MeanSquaredLogarithmicError "mean squared logarithmic error" NotNegative:
        |x, y| (x.maximum(EPSILON)?.log1p()? - y.maximum(EPSILON)?.log1p())?.square()?.mean(-1);
    /// `log(cosh(x))` of the difference, averaged along the last axis.
    LogCosh "log cosh": |x, y| {
        let error = (x - y)?;
        ((&error + (&error * -2.0)?.softplus())? - LN_2)?.mean(-1)
    };
    /// Minus the cosine of the angle between prediction and target, so that -1 is best.
    CosineSimilarity "cosine similarity": |x, y| (unit(&x)? * unit(&y))?.sum(-1)?.neg();
    /// `max(1 - target × prediction, 0)`, averaged along the last axis. Targets are -1 and 1, or 0 and 1.
    Hinge "hinge" Signs: |x, y| hinge_gap(&x, &y)?.mean(-1);
    /// The square of [`Hinge`]'s terms, averaged along the last axis.
    SquaredHinge "squared hinge" Signs: |x, y| hinge_gap(&x, &y)?.square()?.mean(-1);
    /// How far the right class is from leading all others by 1, for one-hot targets.
    CategoricalHinge "categorical hinge" Shares:
        |x, y| (((&x * (1.0 - &y))?.max(-1)? - (x * y)?.sum(-1))? + 1.0)?.maximum(0.0);
    /// The Kullback-Leibler divergence of the predicted distribution from the target's.
    KLDivergence "KL divergence" Shares: |x, y| {
        let y = y.clip(EPSILON, 1.0)?;
        (&y * (&y / x.clip(EPSILON, 1.0))?.log())?.sum(-1)
    };
    /// `prediction - target × log(prediction)`, for counts, averaged along the last axis.
    Poisson "poisson" NotNegative: |x, y| (&x - y * (&x + EPSILON)?.log())?.mean(-1);
}

define_losses! {
    /// Half the squared difference where it is small, and linear beyond, averaged along the last axis.
    Huber {
        ;
        /// The difference at which it turns linear. By default, 1.
        delta: f32 = 1.0,
    }
}

impl Loss for Huber {
    impl_spec_and_reduction!();

    #[track_caller]
    fn per_sample(&self, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let (predictions, targets) = paired("huber", predictions, targets)?;
        let size = (predictions - targets)?.abs()?;
        let linear = ((&size - self.delta / 2.0)? * self.delta)?;
        size.less_equal(self.delta)?.select(size.square()? * 0.5, linear)?.mean(-1)
    }
}

#[track_caller]
fn unit(x: &Tensor) -> Result<Tensor> {
    x * x.square()?.sum(Keep(-1))?.maximum(EPSILON * EPSILON)?.rsqrt()
}

/// As in Keras, a target of 0 stands for -1 only in a batch of nothing but 0 and 1.
#[track_caller]
fn hinge_gap(predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let is_binary = (targets.equal(0.0)? | targets.equal(1.0))?.all(..)?;
    let signs = is_binary.select((targets * 2.0)? - 1.0, targets)?;
    (1.0 - (signs * predictions)?)?.maximum(0.0)
}
