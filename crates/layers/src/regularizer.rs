//! Regularizers: what a weight, or a layer's output, adds to the loss.

use std::sync::Arc;

use tinsmith_formats::{FromValue, Spec, ToValue, Value, name_of};
use tinsmith_tensor::record::paused;
use tinsmith_tensor::{DType, Error, ErrorKind, Keep, Param, Result, Tensor, watch};

use crate::options::require_not_negative;
use crate::spec::windows::take_choice;
use crate::{Constraint, Context};

/// A cost for large weights or outputs, which [`Layer::penalty`](crate::Layer::penalty) adds up.
///
/// ```
/// use tinsmith_layers::tensor::Tensor;
/// use tinsmith_layers::{Context, Dense, Initializer, Layer, Regularizer};
///
/// let dense = Dense::new(2).kernel_initializer(Initializer::Ones).kernel_regularizer(Regularizer::l2(0.5));
/// let penalty = dense.build_for([3])?.penalty(&mut Context::inference())?;
/// assert_eq!(penalty.unwrap().item::<f32>()?, 3.0);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Regularizer(Kind);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    L1(f32),
    L2(f32),
    L1L2(f32, f32),
    /// The factor, and the axis along which each vector lies.
    Orthogonal(f32, usize),
}

const MODES: &[(&str, usize)] = &[("rows", 1), ("columns", 0)];

impl Regularizer {
    /// `factor` times the sum of the absolute values.
    pub fn l1(factor: f32) -> Self {
        Self(Kind::L1(factor))
    }

    /// `factor` times the sum of the squares.
    pub fn l2(factor: f32) -> Self {
        Self(Kind::L2(factor))
    }

    /// The sum of both.
    #[doc(alias = "L1L2")]
    pub fn l1_l2(l1: f32, l2: f32) -> Self {
        Self(Kind::L1L2(l1, l2))
    }

    /// `factor` times the mean absolute cosine between two rows of a matrix.
    #[doc(alias = "OrthogonalRegularizer")]
    pub fn orthogonal_rows(factor: f32) -> Self {
        Self(Kind::Orthogonal(factor, 1))
    }

    /// `factor` times the mean absolute cosine between two columns of a matrix.
    pub fn orthogonal_columns(factor: f32) -> Self {
        Self(Kind::Orthogonal(factor, 0))
    }

    /// The cost of a tensor, as an `f32` scalar.
    #[track_caller]
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        let _line = watch::at_caller();
        let x = x.cast(DType::F32)?;
        let scaled = |factor: f32, terms: Result<Tensor>| {
            require_not_negative("regularizer", factor)?;
            terms?.sum(..)? * factor
        };
        // Its slope at zero is 1, as in Keras on JAX, which matters for a bias that starts there.
        let magnitude = |x: &Tensor| x.less(0.0)?.select(-x, x);
        match self.0 {
            Kind::L1(l1) | Kind::L1L2(l1, 0.0) => scaled(l1, magnitude(&x)),
            Kind::L2(l2) | Kind::L1L2(0.0, l2) => scaled(l2, x.square()),
            Kind::L1L2(l1, l2) => scaled(l1, magnitude(&x))? + scaled(l2, x.square()),
            Kind::Orthogonal(factor, axis) => {
                if x.rank() != 2 {
                    let reason = format!("an orthogonal one needs a matrix, not {:?}", x.shape());
                    return Err(Error::new(ErrorKind::Shape, "regularizer", reason));
                }
                let unit = (&x * x.square()?.sum(Keep(axis))?.maximum(1e-14)?.rsqrt())?;
                let rows = if axis == 1 { unit } else { unit.transpose()? };
                let count = rows.dim(0)?;
                let apart = x.device().scope(|| Tensor::eye(count))?.equal(0.0)?;
                let pairs = (count as f32 * (count as f32 - 1.0)).max(1.0);
                scaled(factor / pairs, apart.select(rows.matmul(&rows.transpose()?)?.abs(), 0.0))
            }
        }
    }

    /// Makes it the regularizer of a weight of your own, in place of any other.
    #[track_caller]
    pub fn attach(self, weight: &Param) -> Result<()> {
        // What does not fit is an error now, and not in the middle of a step.
        paused(|| self.apply(&weight.value()))?;
        weight.set_hook(HOOK, Arc::new(move |value| self.apply(value)));
        Ok(())
    }
}

/// The name under which a weight holds its regularizer.
const HOOK: &str = "regularizer";

/// What a weight adds to the loss, if it has a regularizer and is trainable.
pub(crate) fn penalty_of(weight: &Param) -> Result<Option<Tensor>> {
    weight.hook(HOOK).filter(|_| weight.is_trainable()).map(|regularizer| regularizer(&weight.value())).transpose()
}

/// Adds the cost of each output, for each sample, if there is a regularizer.
pub(crate) fn regularize<'a>(
    regularizer: Option<Regularizer>,
    outputs: impl IntoIterator<Item = &'a Tensor>,
    context: &mut Context,
) -> Result<()> {
    let Some(regularizer) = regularizer else { return Ok(()) };
    outputs.into_iter().try_for_each(|y| {
        let samples = y.shape().first().map_or(1, |&samples| samples.max(1));
        context.add_loss(&(regularizer.apply(y)? / samples as f32)?)
    })
}

/// The regularizer and the constraint that a stock layer gives one kind of its weights.
#[derive(Clone, Debug, Default)]
pub(crate) struct WeightOptions {
    pub regularizer: Option<Regularizer>,
    pub constraint: Option<Constraint>,
}

impl WeightOptions {
    pub fn on(&self, weight: Param) -> Result<Param> {
        self.regularizer.iter().try_for_each(|regularizer| regularizer.attach(&weight))?;
        self.constraint.iter().try_for_each(|constraint| constraint.attach(&weight))?;
        Ok(weight)
    }
}

/// The builder methods of some [`WeightOptions`], each `"weight": regularizer, constraint => field;`.
macro_rules! regularizer_options {
    ($($weight:literal: $regularizer:ident, $constraint:ident => $($field:ident).+;)*) => {$(
        $crate::options::options! {
            #[doc = concat!("What ", $weight, " adds to the loss. By default, nothing.")]
            $regularizer: $crate::Regularizer => $($field).+.regularizer;
            #[doc = concat!("What limits ", $weight, " after each update. By default, nothing.")]
            $constraint: $crate::Constraint => $($field).+.constraint;
        }
    )*};
}
pub(crate) use regularizer_options;

impl FromValue for Regularizer {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
        spec.read(|config| {
            let mut factor = |option, default| config.optional(option).map(|factor| factor.unwrap_or(default));
            Ok(Self(match spec.class_name() {
                "L1" | "l1" => Kind::L1(factor("l1", 0.01)?),
                "L2" | "l2" => Kind::L2(factor("l2", 0.01)?),
                "L1L2" | "l1_l2" => Kind::L1L2(factor("l1", 0.0)?, factor("l2", 0.0)?),
                "OrthogonalRegularizer" => {
                    Kind::Orthogonal(factor("factor", 0.01)?, take_choice(config, "mode", MODES)?)
                }
                "orthogonal_regularizer" => Kind::Orthogonal(0.01, 1),
                _ => return Err(spec.unsupported("regularizer")),
            }))
        })
    }
}

impl ToValue for Regularizer {
    fn to_value(&self) -> std::io::Result<Value> {
        let class = |name: &str| Spec::new(format!("keras.regularizers.{name}"));
        match &self.0 {
            Kind::L1(l1) => class("L1").with("l1", l1)?,
            Kind::L2(l2) => class("L2").with("l2", l2)?,
            Kind::L1L2(l1, l2) => class("L1L2").with("l1", l1)?.with("l2", l2)?,
            Kind::Orthogonal(factor, axis) => {
                class("OrthogonalRegularizer").with("factor", factor)?.with("mode", &name_of(MODES, axis)?)?
            }
        }
        .to_value()
    }
}
