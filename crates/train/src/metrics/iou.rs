//! Intersection over union, for segmentation.

use tinsmith_formats::{Config, Configured, Spec, json};
use tinsmith_layers::{OutputActivation, Targets};
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use super::{misfit, ratio, weighted, without_padding};
use crate::Metric;

const MOST_CLASSES: usize = 1 << 20;

/// Each class's intersection over union, averaged over the classes that occur among the targets or the predictions.
///
/// The predicted class is the greatest output. A single output is a class number, or for two classes the probability
/// of the second. This also stands for Keras's `IoU`, `BinaryIoU`, `OneHotIoU` and `OneHotMeanIoU`.
#[doc(alias = "IoU", alias = "BinaryIoU", alias = "OneHotMeanIoU")]
#[derive(Clone, Debug)]
pub struct MeanIoU {
    num_classes: usize,
    target_class_ids: Option<Vec<usize>>,
    ignore_class: Option<i32>,
    sparse_y_true: bool,
    /// Only for Keras. Here the shapes tell.
    sparse_y_pred: bool,
    threshold: Option<f32>,
}

impl MeanIoU {
    /// For targets that are class numbers below this.
    pub fn new(num_classes: usize) -> Self {
        let (target_class_ids, ignore_class, threshold) = Default::default();
        Self { num_classes, target_class_ids, ignore_class, sparse_y_true: true, sparse_y_pred: false, threshold }
    }

    /// For two classes and a single output, which from this threshold on predicts class 1.
    pub fn binary(threshold: f32) -> Self {
        Self { threshold: Some(threshold), ..Self::new(2) }
    }

    /// For one-hot targets.
    pub fn one_hot(num_classes: usize) -> Self {
        Self { sparse_y_true: false, ..Self::new(num_classes) }
    }

    /// Averages over these classes alone.
    #[must_use]
    pub fn target_class_ids(self, classes: impl Into<Vec<usize>>) -> Self {
        Self { target_class_ids: Some(classes.into()), ..self }
    }

    /// A label, such as -1 or 255, whose positions do not count.
    #[must_use]
    pub fn ignore_class(self, class: i32) -> Self {
        Self { ignore_class: Some(class), ..self }
    }

    pub(super) fn read_one_hot(config: &mut Config<'_>) -> Result<Box<dyn Metric>> {
        Ok(Box::new(Self { sparse_y_true: false, ..Self::from_config(config)? }))
    }

    /// A softmax's outputs are no class numbers, and so targets of their shape are one-hot, whatever a file says.
    fn is_one_hot(&self, predictions: &Tensor, targets: &Tensor) -> bool {
        !self.sparse_y_true
            || OutputActivation::Softmax.logits_of(predictions).is_some() && targets.shape() == predictions.shape()
    }

    /// The predicted classes, in the shape of the labels.
    fn guesses(&self, predictions: &Tensor, labels: &Tensor) -> Result<Option<Tensor>> {
        let guesses = match self.threshold {
            _ if predictions.size() != labels.size() => match predictions.shape().split_last() {
                Some((&classes, rows)) if classes == self.num_classes && labels.shape().starts_with(rows) => {
                    predictions.argmax(-1)?
                }
                _ => return Ok(None),
            },
            Some(threshold) => predictions.greater_equal(threshold)?,
            None if self.num_classes == 2 => predictions.greater(0.5)?,
            None => predictions.cast(DType::F32)?.round()?,
        };
        (guesses.size() == labels.size()).then(|| guesses.cast(DType::I32)?.reshape(labels.shape())).transpose()
    }
}

impl Configured for MeanIoU {
    fn to_spec(&self) -> std::io::Result<Spec> {
        if let Some(threshold) = &self.threshold {
            let spec = Spec::new("keras.metrics.BinaryIoU").with("threshold", threshold)?;
            let spec = spec.with("target_class_ids", self.target_class_ids.as_deref().unwrap_or(&[0, 1]))?;
            return match self.ignore_class {
                Some(_) => Err(tinsmith_formats::invalid("Keras's BinaryIoU has no `ignore_class`")),
                None => Ok(spec),
            };
        }
        let spec = match &self.target_class_ids {
            Some(classes) => Spec::new("keras.metrics.IoU").with("target_class_ids", classes)?,
            None => Spec::new("keras.metrics.MeanIoU"),
        };
        let spec = spec.with("num_classes", &self.num_classes)?.with("ignore_class", &self.ignore_class)?;
        spec.with("sparse_y_true", &self.sparse_y_true)?.with("sparse_y_pred", &self.sparse_y_pred)
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let mut metric = match config.optional("threshold")? {
            Some(threshold) => Self::binary(threshold),
            None => Self::new(config.take("num_classes")?),
        };
        config.update("target_class_ids", &mut metric.target_class_ids)?;
        config.update("ignore_class", &mut metric.ignore_class)?;
        config.update("sparse_y_true", &mut metric.sparse_y_true)?;
        config.update("sparse_y_pred", &mut metric.sparse_y_pred)?;
        config.only("axis", json!(-1)).map(|()| metric)
    }
}

impl Metric for MeanIoU {
    metric_methods!("mean_io_u", Max);

    fn targets(&self, predictions: &Tensor, targets: &Tensor) -> Targets {
        match self.is_one_hot(predictions, targets) {
            true => Targets::Shares,
            false => Targets::Classes { count: self.num_classes, ignored: self.ignore_class },
        }
    }

    /// For each class, the positions that have it and were given it, those that have it, and those that were given it.
    fn sums(&self, predictions: &Tensor, targets: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let classes = self.num_classes;
        if !(1..=MOST_CLASSES).contains(&classes) || self.target_class_ids.iter().flatten().any(|&id| id >= classes) {
            let reason = format!("num_classes must be from 1 to {MOST_CLASSES}, and above each of target_class_ids");
            return Err(Error::new(ErrorKind::Argument, self.name(), reason));
        }
        let labels = if self.is_one_hot(predictions, targets) { targets.argmax(-1) } else { targets.cast(DType::I32) }?;
        let guesses = self.guesses(predictions, &labels)?.ok_or_else(|| misfit(self.name(), predictions, targets))?;
        let mut counts = weighted(Tensor::ones(labels.shape())?, without_padding(predictions, weights)?.as_ref())?;
        if let Some(class) = self.ignore_class {
            counts = labels.equal(class)?.select(0.0, counts)?;
        }
        // A position that does not count may have any label, and a guess that names no class is only a miss.
        let (labels, named) = (counts.equal(0.0)?.select(0, labels)?, guesses.clip(0, classes as i32 - 1)?);
        let by_class = |places: &Tensor, counts: &Tensor| {
            Tensor::zeros([classes])?.scatter_add(&places.flatten()?, &counts.flatten()?, 0)
        };
        let hits = by_class(&labels, &labels.equal(&guesses)?.select(&counts, 0.0)?)?;
        let said = by_class(&named, &named.equal(&guesses)?.select(&counts, 0.0)?)?;
        Tensor::stack([hits, by_class(&labels, &counts)?, said], 1)
    }

    fn score(&self, sums: &[f64], _: usize) -> f64 {
        let (mut total, mut classes) = (0.0, 0.0);
        for (class, &[hits, actual, said]) in sums.as_chunks().0.iter().enumerate() {
            if actual + said > 0.0 && self.target_class_ids.as_ref().is_none_or(|chosen| chosen.contains(&class)) {
                (total, classes) = (total + hits / (actual + said - hits), classes + 1.0);
            }
        }
        ratio(total, classes)
    }
}
