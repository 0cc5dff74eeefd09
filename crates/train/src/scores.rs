//! What training and evaluation report.

use std::fmt;

use tinsmith_formats::{Map, Value};
use tinsmith_tensor::{Device, Error, ErrorKind, Result};

/// The loss and then each metric, by name. It prints as `loss: 0.0731 - accuracy: 0.9771`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores(pub(crate) Vec<(String, f64)>);

impl Scores {
    /// One score, such as `loss` or `accuracy`.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<f64> {
        if let Some((_, score)) = self.iter().find(|&(other, _)| other == name) {
            return Ok(score);
        }
        let names: Vec<_> = self.iter().map(|(name, _)| name).collect();
        Err(Error::new(ErrorKind::Argument, "scores", format!("there is no `{name}`, only {}", names.join(", "))))
    }

    /// Each name and score.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, score)| (name.as_str(), *score))
    }

    /// One JSON object, in which a score that is not finite is `null`.
    pub fn to_json(&self) -> String {
        Value::from_iter(self.iter()).to_string()
    }

    pub(crate) fn set(&mut self, name: &str, score: f64) {
        match self.0.iter_mut().find(|(other, _)| other == name) {
            Some((_, old)) => *old = score,
            None => self.0.push((name.into(), score)),
        }
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (name, score)) in self.iter().enumerate() {
            f.write_str(if at == 0 { "" } else { " - " })?;
            let is_tiny = score != 0.0 && score.abs() < 1e-3;
            if is_tiny { write!(f, "{name}: {score:.4e}") } else { write!(f, "{name}: {score:.4}") }?;
        }
        Ok(())
    }
}

/// What a fit reported. As in Keras, an epoch's scores cover all its batches, each as the model was when it met them.
#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub(crate) epochs: Vec<Scores>,
    pub(crate) device: Device,
}

impl History {
    /// The device that the last step ran on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The scores of each epoch.
    pub fn epochs(&self) -> &[Scores] {
        &self.epochs
    }

    /// One score, such as `loss`, at each epoch.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<Vec<f64>> {
        let mut series = Vec::new();
        for scores in &self.epochs {
            series.push(scores.get(name)?);
        }
        Ok(series)
    }

    /// Keras's `history.history` as JSON: a list for each score. One that is missing or not finite is `null`.
    pub fn to_json(&self) -> String {
        let mut lists = Map::new();
        for (name, _) in self.epochs.iter().flat_map(Scores::iter) {
            lists.entry(name).or_insert_with(|| self.epochs.iter().map(|scores| scores.get(name).ok()).collect());
        }
        Value::Object(lists).to_string()
    }
}
