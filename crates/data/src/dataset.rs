//! Inputs with their targets.

use std::collections::BTreeMap;

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::{Array, Batches, IntoArray};

/// Inputs, their targets, and perhaps a weight for each. Clones share the samples.
#[derive(Clone, Debug)]
pub struct Dataset {
    x: Array,
    y: Array,
    pub(crate) sample_weight: Option<Array>,
}

impl Dataset {
    /// Pairs inputs with targets along their first axes.
    #[track_caller]
    pub fn new(x: impl IntoArray, y: impl IntoArray) -> Result<Self> {
        let data = Self { x: x.into_array()?, y: y.into_array()?, sample_weight: None };
        data.check_count("targets", &data.y)?;
        Ok(data)
    }

    /// The same samples, with each one's loss multiplied by its weight.
    #[track_caller]
    pub fn with_sample_weight(&self, weights: impl IntoArray) -> Result<Self> {
        let weights = weights.into_array()?;
        self.check_count("weights", &weights)?;
        if let Some((at, weight)) = weights.elements().enumerate().find(|(_, weight)| !weight.is_finite()) {
            let subject = format!("sample {}", at / weights.width());
            return Err(Error::new(ErrorKind::Argument, subject, format!("its weight is {weight}")));
        }
        Ok(Self { sample_weight: Some(weights), ..self.clone() })
    }

    /// The same samples, each with the weight of its class, or 1 if its class is not listed.
    /// The targets are class numbers, or one-hot along their last axis.
    #[track_caller]
    pub fn with_class_weight(&self, weights: impl IntoIterator<Item = (usize, f32)>) -> Result<Self> {
        if self.sample_weight.is_some() {
            let reason = "the data has sample weights already; multiply the two yourself";
            return Err(Error::new(ErrorKind::Argument, "class_weight", reason));
        }
        let weights: BTreeMap<_, _> = weights.into_iter().collect();
        let (shape, classes) = match self.y.shape() {
            [rows @ .., classes] if !rows.is_empty() => (rows, *classes),
            rows => (rows, 1),
        };
        let targets: Vec<_> = self.y.elements().collect();
        let mut chosen = Vec::new();
        for target in targets.chunks(classes.max(1)) {
            let class = match *target {
                [label] if label >= 0.0 && label.is_finite() => label.round_ties_even() as usize,
                [label] => return Err(Error::new(ErrorKind::Index, "class_weight", format!("{label} is not a class"))),
                _ => (0..classes).fold(0, |best, class| if target[class] > target[best] { class } else { best }),
            };
            chosen.push(weights.get(&class).copied().unwrap_or(1.0));
        }
        self.with_sample_weight(Array::from_vec(chosen, shape)?)
    }

    /// The inputs.
    pub fn x(&self) -> &Array {
        &self.x
    }

    /// The targets.
    pub fn y(&self) -> &Array {
        &self.y
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.x.len()
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.x.is_empty()
    }

    /// One pass through the samples, in batches on the current device. The last batch may be short.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> Batches {
        Batches::new(self.clone(), batch_size)
    }

    #[track_caller]
    fn check_count(&self, what: &str, other: &Array) -> Result<()> {
        if other.len() == self.len() {
            return Ok(());
        }
        let reason =
            format!("inputs {:?} and {what} {:?} differ in their number of samples", self.x.shape(), other.shape());
        Err(Error::new(ErrorKind::Shape, "data set", reason))
    }
}
