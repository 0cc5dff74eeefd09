//! Targets that are not class numbers: a number to predict for each logit, or whether each label holds.

use tinsmith_models::ProblemType;
use tinsmith_train::data::Array;
use tinsmith_train::tensor::{DType, Error, ErrorKind, Result, Tensor};

/// A batch's, as `f32` `[samples, outputs]`.
pub(crate) struct Targets {
    values: Tensor,
    is_regression: bool,
}

impl Targets {
    /// `None` for class numbers.
    pub fn new(problem_type: ProblemType, values: &Tensor) -> Result<Option<Self>> {
        if problem_type == ProblemType::SingleLabel {
            return Ok(None);
        }
        let values = if values.rank() == 1 { values.expand_dims(1)? } else { values.clone() };
        Ok(Some(Self { values: values.cast(DType::F32)?, is_regression: problem_type == ProblemType::Regression }))
    }

    /// Refuses a data set's targets if the loss means nothing for one of them.
    pub fn check(problem_type: ProblemType, values: &Array) -> Result<()> {
        let (found, rule) = match problem_type {
            ProblemType::Regression => (values.find(|_, value| !value.is_finite())?, "a finite number"),
            ProblemType::MultiLabel => (values.find(|_, value| !(0.0..=1.0).contains(&value))?, "from 0 to 1"),
            _ => return Ok(()),
        };
        found.map_or(Ok(()), |(_, value)| Err(Error::new(ErrorKind::Data, "targets", format!("{value} is not {rule}"))))
    }

    pub fn part(&self, start: usize, size: usize) -> Result<Self> {
        Ok(Self { values: self.values.slice(0, start..start + size)?, ..*self })
    }

    /// Of the second of its scores.
    pub fn metric_name(&self) -> &'static str {
        if self.is_regression { "mean_absolute_error" } else { "binary_accuracy" }
    }

    /// Each sample's loss and metric, as means over its outputs.
    pub fn scores(&self, logits: &Tensor) -> Result<[Tensor; 2]> {
        let (logits, values) = (logits.cast(DType::F32)?, &self.values);
        if logits.shape() != values.shape() {
            let (given, wanted) = (&values.shape()[1..], &logits.shape()[1..]);
            let reason = format!("a sample has {given:?}, and the model gives {wanted:?}");
            return Err(Error::new(ErrorKind::Shape, "targets", reason));
        }
        let [loss, metric] = if self.is_regression {
            let error = (logits - values)?;
            [error.square()?, error.abs()?]
        } else {
            let is_right = logits.greater(0.0)?.equal(values.greater(0.5)?)?;
            [(logits.softplus()? - &logits * values)?, is_right.cast(DType::F32)?]
        };
        Ok([loss.mean(1)?, metric.mean(1)?])
    }
}
