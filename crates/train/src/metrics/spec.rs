//! The metrics that a file may name.

use std::fmt;

use tinsmith_formats::{Config, Configured, FromValue, Spec, ToValue, Value, json};
use tinsmith_layers::{Loss, Targets, loss_from_value};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use super::*;
use crate::{Metric, Mode};

type Reader = fn(&mut Config<'_>) -> Result<Box<dyn Metric>>;

/// Each class, and then the strings that stand for it with its defaults.
const METRICS: &[(&[&str], Reader)] = &[
    (&["AUC", "auc"], read::<AUC>),
    (&["BinaryAccuracy", "binary_accuracy"], read::<BinaryAccuracy>),
    (&["BinaryIoU", "IoU", "MeanIoU"], read::<MeanIoU>),
    (&["CategoricalAccuracy", "categorical_accuracy"], read::<CategoricalAccuracy>),
    (&["F1Score", "f1_score"], read::<F1Score>),
    (&["FBetaScore", "f_beta_score"], read::<F1Score>),
    (&["FalseNegatives", "false_negatives"], read::<FalseNegatives>),
    (&["FalsePositives", "false_positives"], read::<FalsePositives>),
    (&["MeanAbsoluteError", "mean_absolute_error", "mae", "MAE"], read::<MeanAbsoluteError>),
    (&["MeanSquaredError", "mean_squared_error", "mse", "MSE"], read::<MeanSquaredError>),
    (&["OneHotIoU", "OneHotMeanIoU"], MeanIoU::read_one_hot),
    (&["Precision", "precision"], read::<Precision>),
    (&["R2Score", "r2_score"], read::<R2Score>),
    (&["Recall", "recall"], read::<Recall>),
    (&["RootMeanSquaredError", "root_mean_squared_error"], read::<RootMeanSquaredError>),
    (&["SparseCategoricalAccuracy", "sparse_categorical_accuracy"], read::<SparseCategoricalAccuracy>),
    (&["SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy"], read::<SparseTopKCategoricalAccuracy>),
    (&["TopKCategoricalAccuracy", "top_k_categorical_accuracy"], read::<TopKCategoricalAccuracy>),
    (&["TrueNegatives", "true_negatives"], read::<TrueNegatives>),
    (&["TruePositives", "true_positives"], read::<TruePositives>),
];

fn read<M: Metric + Configured + 'static>(config: &mut Config<'_>) -> Result<Box<dyn Metric>> {
    Ok(Box::new(M::from_config(config)?))
}

/// Internal: the metric that Keras's `compile` would make of a string or a spec.
#[doc(hidden)]
pub fn metric_from_value(value: &Value) -> Result<Box<dyn Metric>> {
    if let Some(name) = value.as_str().filter(|name| is_accuracy(name)) {
        return Ok(Box::new(Accuracy.named(name)));
    }
    let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
    spec.read(|config| {
        config.harmless("dtype");
        let name = config.optional::<String>("name")?.or(value.as_str().map(str::to_owned));
        let metric = match METRICS.iter().find(|(names, _)| names.contains(&spec.class_name())) {
            Some((_, read)) => read(config)?,
            None => Box::new(OfLoss::read(value, &spec, config)?),
        };
        Ok(match name {
            Some(name) => Box::new(Named { name, metric }),
            None => metric,
        })
    })
}

fn is_accuracy(name: &str) -> bool {
    ["accuracy", "acc"].iter().any(|other| other.eq_ignore_ascii_case(name))
}

/// A metric under another name, from [`Metric::named`].
pub struct Named {
    pub(crate) name: String,
    pub(crate) metric: Box<dyn Metric>,
}

impl Metric for Named {
    fn name(&self) -> &str {
        &self.name
    }

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        self.metric.sums(predictions, targets, weights)
    }

    fn targets(&self, predictions: &Tensor, targets: &Tensor) -> Targets {
        self.metric.targets(predictions, targets)
    }

    fn merge(&self, earlier: &Tensor, more: &Tensor) -> Result<Tensor> {
        self.metric.merge(earlier, more)
    }

    fn merge_on_host(&self, earlier: &[f64], more: &[f64]) -> Vec<f64> {
        self.metric.merge_on_host(earlier, more)
    }

    fn mode(&self) -> Option<Mode> {
        self.metric.mode()
    }

    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        self.metric.score(sums, samples)
    }

    fn spec(&self) -> Result<Value> {
        match self.metric.spec()? {
            Value::String(name) if name == self.name || is_accuracy(&name) && is_accuracy(&self.name) => {
                Ok(json!(self.name))
            }
            Value::String(name) => {
                let reason = format!("Keras cannot rename `{name}`: name the metric for your kind of target instead");
                Err(Error::new(ErrorKind::Argument, &self.name, reason))
            }
            spec => Ok(Spec::from_value(&spec)?.with("name", &self.name)?.to_value()?),
        }
    }
}

impl fmt::Debug for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Named").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The mean of a loss, which Keras has as a metric of the same class and options.
struct OfLoss {
    loss: Box<dyn Loss>,
    class: String,
    given: Value,
}

impl OfLoss {
    fn read(given: &Value, spec: &Spec, config: &mut Config<'_>) -> Result<Self> {
        let class = spec.class_name();
        // As a metric, the cosine similarity has the opposite sign.
        if class.to_lowercase().starts_with("cosine") || loss_from_value(&json!(class)).is_err() {
            return Err(spec.unsupported("metric").into());
        }
        let mut loss = Spec::new(class);
        for option in config.unread() {
            loss = loss.with(option, &config.take::<Value>(option)?)?;
        }
        Ok(Self { loss: loss_from_value(&loss.to_value()?)?, class: class.into(), given: given.clone() })
    }
}

impl Metric for OfLoss {
    fn name(&self) -> &str {
        &self.class
    }

    fn mode(&self) -> Option<Mode> {
        Some(Mode::Min)
    }

    fn targets(&self, predictions: &Tensor, _: &Tensor) -> Targets {
        self.loss.targets(predictions.shape().last().copied().unwrap_or(1))
    }

    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let losses = self.loss.per_sample(predictions, targets)?;
        mean_sums(&losses, &self.loss.masked(predictions.clone(), targets)?, weights)
    }

    fn score(&self, sums: &[f64], samples: usize) -> f64 {
        mean(sums, samples)
    }

    fn spec(&self) -> Result<Value> {
        Ok(self.given.clone())
    }
}
