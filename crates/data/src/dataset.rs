//! Inputs with their targets.

use std::collections::BTreeMap;

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::batches::permutation;
use crate::{Array, Arrays, Batches, IntoArray, IntoArrays};

/// Inputs, their targets, and perhaps a weight for each sample. Clones share the samples.
#[derive(Clone, Debug)]
pub struct Dataset {
    inputs: Arrays,
    targets: Arrays,
    sample_weight: Option<Array>,
    /// Whether the samples come class by class, as a folder's images do.
    pub(crate) is_grouped: bool,
}

/// How many samples are left once a share of them is held out, as Keras counts.
pub(crate) fn rows_to_train_on(samples: usize, held_out: f64) -> usize {
    (samples as f64 * (1.0 - held_out)).floor() as usize
}

impl Dataset {
    /// Pairs inputs with targets along their first axes. Each is one array, or several by name:
    /// `Dataset::new([("title", titles), ("tags", tags)], labels)`.
    #[track_caller]
    pub fn new(x: impl IntoArrays, y: impl IntoArrays) -> Result<Self> {
        let data = Self { inputs: x.into_arrays()?, targets: y.into_arrays()?, sample_weight: None, is_grouped: false };
        if data.inputs.as_slice().is_empty() || data.targets.as_slice().is_empty() {
            return Err(Error::new(ErrorKind::Argument, "data set", "it needs at least one input and one target"));
        }
        data.check_count("targets", data.y())?;
        Ok(data)
    }

    /// Samples that are their own targets, for an autoencoder, or for a step of your own that needs none, as a GAN's.
    #[track_caller]
    pub fn from_inputs(x: impl IntoArrays) -> Result<Self> {
        let x = x.into_arrays()?;
        Self::new(&x, &x)
    }

    /// The same samples, with each one's loss multiplied by its weight.
    #[track_caller]
    pub fn with_sample_weight(&self, weights: impl IntoArray) -> Result<Self> {
        let weights = weights.into_array()?;
        self.check_count("weights", &weights)?;
        if let Some((at, weight)) = weights.find(|_, weight| !weight.is_finite())? {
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
        let (classes, shape) = self.classes()?;
        let chosen = classes.iter().map(|class| weights.get(class).copied().unwrap_or(1.0));
        self.with_sample_weight(Array::from_vec(chosen.collect(), shape)?)
    }

    /// The weights under which each class that occurs counts the same in all, as scikit-learn's `balanced`:
    /// `samples / (classes × samples of the class)`.
    #[track_caller]
    pub fn balanced_class_weight(&self) -> Result<Vec<(usize, f32)>> {
        let (classes, mut counts) = (self.classes()?.0, BTreeMap::new());
        classes.iter().for_each(|&class| *counts.entry(class).or_insert(0usize) += 1);
        let share = classes.len() as f64 / counts.len() as f64;
        Ok(counts.into_iter().map(|(class, count)| (class, (share / count as f64) as f32)).collect())
    }

    /// The class of each target, and the shape of those.
    #[track_caller]
    fn classes(&self) -> Result<(Vec<usize>, &[usize])> {
        let [y] = self.targets.as_slice() else {
            let reason = "it is only for data with one target; use sample weights";
            return Err(Error::new(ErrorKind::Argument, "class_weight", reason));
        };
        let (shape, width) = match y.shape() {
            [rows @ .., width] if !rows.is_empty() => (rows, *width),
            rows => (rows, 1),
        };
        let (mut classes, mut best) = (Vec::new(), (0, 0.0));
        let bad = y.find(|at, value| {
            if at % width == 0 || value > best.1 {
                best = (at % width, value);
            }
            if at % width == width - 1 {
                classes.push(if width == 1 { value.round_ties_even() as usize } else { best.0 });
            }
            width == 1 && !(value >= 0.0 && value.is_finite())
        })?;
        match bad {
            Some((_, label)) => Err(Error::new(ErrorKind::Index, "class_weight", format!("{label} is not a class"))),
            None => Ok((classes, shape)),
        }
    }

    /// The samples to train on, and the last `fraction` of them to validate on, as Keras takes them. Nothing is copied.
    ///
    /// If the samples are sorted, call [`shuffled`](Self::shuffled) first. A folder of images needs no such call: it is
    /// split in one fixed random order.
    #[track_caller]
    pub fn validation_split(&self, fraction: f64) -> Result<(Self, Self)> {
        if !(fraction > 0.0 && fraction < 1.0) {
            let reason = format!("{fraction} is not between 0 and 1");
            return Err(Error::new(ErrorKind::Argument, "validation_split", reason));
        }
        let kept = rows_to_train_on(self.len(), fraction);
        if kept == 0 || kept == self.len() {
            let reason = format!("{fraction} of {} samples leaves one of the two parts empty", self.len());
            return Err(Error::new(ErrorKind::Argument, "validation_split", reason));
        }
        let data = if self.is_grouped { &self.shuffled(0) } else { self };
        Ok((data.map(|array| array.slice(0..kept)), data.map(|array| array.slice(kept..self.len()))))
    }

    /// The samples in the random order that this seed always gives. Nothing is copied.
    #[must_use]
    pub fn shuffled(&self, seed: u64) -> Self {
        let order = permutation(self.len(), seed);
        self.map(|array| array.select(&order))
    }

    fn map(&self, change: impl Fn(&Array) -> Array) -> Self {
        let (inputs, targets) = (self.inputs.map(&change), self.targets.map(&change));
        Self { inputs, targets, sample_weight: self.sample_weight.as_ref().map(change), is_grouped: false }
    }

    /// The same data with its inputs and targets [in the order](Arrays::in_order) of a model's names for them.
    #[track_caller]
    pub fn in_order(&self, inputs: &[impl AsRef<str>], outputs: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self { inputs: self.inputs.in_order(inputs)?, targets: self.targets.in_order(outputs)?, ..self.clone() })
    }

    /// The input, or the first of several.
    pub fn x(&self) -> &Array {
        &self.inputs.as_slice()[0]
    }

    /// The target, or the first of several.
    pub fn y(&self) -> &Array {
        &self.targets.as_slice()[0]
    }

    /// Every input.
    pub fn inputs(&self) -> &Arrays {
        &self.inputs
    }

    /// Every target.
    pub fn targets(&self) -> &Arrays {
        &self.targets
    }

    /// The weight of each sample's loss, if there are weights.
    pub fn sample_weight(&self) -> Option<&Array> {
        self.sample_weight.as_ref()
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.inputs.samples()
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One pass through the samples, in batches on the current device. The last batch may be short.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> Batches {
        Batches::new(self, batch_size)
    }

    #[track_caller]
    fn check_count(&self, what: &str, other: &Array) -> Result<()> {
        if other.len() == self.len() {
            return Ok(());
        }
        let reason =
            format!("inputs {:?} and {what} {:?} differ in their number of samples", self.x().shape(), other.shape());
        Err(Error::new(ErrorKind::Shape, "data set", reason))
    }
}
