//! The harmonic mean of precision and recall.

use tinsmith_formats::{Config, Configured, FromValue, Spec, ToValue, Value, by_name, name_of};
use tinsmith_layers::Targets;
use tinsmith_tensor::{DType, Keep, Result, Tensor};

use super::{column_sums, paired, ratio, without_padding};
use crate::{Metric, Mode};

/// How the classes' scores become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Average {
    /// The score of all the classes' counts together.
    Micro,
    /// The mean of the classes' scores.
    Macro,
    /// Their mean, weighted by each class's number of samples.
    Weighted,
}

string_enum!(impl Average { Micro: "micro", Macro: "macro", Weighted: "weighted" });

/// The harmonic mean of precision and recall, for one-hot or multi-hot targets.
///
/// By default a sample's greatest output is the positive one, and a single output is positive above 0.5.
#[doc(alias = "FBetaScore")]
#[derive(Clone, Debug, Default)]
pub struct F1Score {
    /// Without one, Keras gives each class's score, and shows their mean.
    average: Option<Average>,
    threshold: Option<f32>,
    beta: Option<f64>,
}

impl F1Score {
    /// How the classes' scores become one. By default, their mean.
    #[must_use]
    pub fn average(self, average: Average) -> Self {
        Self { average: Some(average), ..self }
    }

    /// Outputs above this are positive.
    #[must_use]
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold: Some(threshold), ..self }
    }

    /// Makes recall `beta` times as important as precision, and the name `fbeta_score`.
    #[must_use]
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }
}

impl Configured for F1Score {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let spec = match &self.beta {
            Some(beta) => Spec::new("keras.metrics.FBetaScore").with("beta", beta)?,
            None => Spec::new("keras.metrics.F1Score"),
        };
        spec.with("average", &self.average)?.with("threshold", &self.threshold)
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let (average, threshold) = (config.optional("average")?, config.optional("threshold")?);
        Ok(Self { average, threshold, beta: config.optional("beta")? })
    }
}

impl Metric for F1Score {
    fn name(&self) -> &str {
        if self.beta.is_some() { "fbeta_score" } else { "f1_score" }
    }

    fn mode(&self) -> Option<Mode> {
        Some(Mode::Max)
    }

    fn spec(&self) -> Result<Value> {
        Ok(self.to_spec()?.with("name", self.name())?.to_value()?)
    }

    fn targets(&self, _: &Tensor, _: &Tensor) -> Targets {
        Targets::Shares
    }

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, targets) = paired(self.name(), predictions, targets)?;
        let said = match self.threshold {
            Some(threshold) => outputs.greater(threshold),
            // The greatest of one would always be positive.
            None if outputs.dim(-1)? == 1 => outputs.greater(0.5),
            None => outputs.greater_equal(outputs.max(Keep(-1))?)? & outputs.abs()?.greater(1e-9),
        };
        let said = said?.cast(DType::F32)?;
        column_sums([(&said * &targets)?, said, targets], without_padding(predictions, weights)?.as_ref())
    }

    fn score(&self, sums: &[f64], _: usize) -> f64 {
        let weight = self.beta.unwrap_or(1.0).powi(2);
        let score = |[hits, said, actual]: [f64; 3]| ratio((1.0 + weight) * hits, weight * actual + said);
        let classes = sums.as_chunks::<3>().0;
        let totals = [0, 1, 2].map(|at| classes.iter().map(|class| class[at]).sum::<f64>());
        match self.average.unwrap_or(Average::Macro) {
            Average::Micro => score(totals),
            Average::Macro => classes.iter().map(|&class| score(class)).sum::<f64>() / classes.len() as f64,
            Average::Weighted => ratio(classes.iter().map(|&class| score(class) * class[2]).sum(), totals[2]),
        }
    }
}
