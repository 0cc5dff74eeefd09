//! The loss and metrics of a model's output.

use std::fmt;
use std::sync::Arc;

use tinsmith_layers::Loss;

use crate::Metric;

/// How one output of a model with several is trained and scored. See [`Trainer::output`](crate::Trainer::output).
#[derive(Clone)]
#[must_use]
pub struct Head {
    pub(crate) loss: Option<Arc<dyn Loss>>,
    pub(crate) loss_weight: f64,
    pub(crate) metrics: Vec<Arc<dyn Metric>>,
    pub(crate) weighted_metrics: Vec<Arc<dyn Metric>>,
}

impl Head {
    /// An output with this loss.
    pub fn new(loss: impl Loss + 'static) -> Self {
        Self { loss: Some(Arc::new(loss)), ..Self::without_loss() }
    }

    /// An output that is not trained. Unless it has metrics, the data needs no targets for it.
    pub fn without_loss() -> Self {
        Self { loss: None, loss_weight: 1.0, metrics: Vec::new(), weighted_metrics: Vec::new() }
    }

    /// What its loss is multiplied by in the total. By default, 1.
    pub fn loss_weight(self, loss_weight: f64) -> Self {
        Self { loss_weight, ..self }
    }

    /// Adds a score in which each sample counts the same.
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.metrics.push(Arc::new(metric));
        self
    }

    /// Adds a score in which each sample counts by its sample or class weight.
    pub fn weighted_metric(mut self, metric: impl Metric + 'static) -> Self {
        self.weighted_metrics.push(Arc::new(metric));
        self
    }

    pub(crate) fn needs_targets(&self) -> bool {
        self.loss.is_some() || !self.metrics.is_empty() || !self.weighted_metrics.is_empty()
    }
}

impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metrics: Vec<_> = self.metrics.iter().chain(&self.weighted_metrics).map(|metric| metric.name()).collect();
        f.debug_struct("Head")
            .field("loss_weight", &self.loss_weight)
            .field("metrics", &metrics)
            .finish_non_exhaustive()
    }
}
