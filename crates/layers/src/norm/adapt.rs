//! The statistics of a `Normalization`'s input, and adapting the layer where it stands in a model.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tinsmith_tensor::{Module, Param, Result, Tensor};

use crate::options::require;
use crate::{Context, Layer};

/// What has reached each layer so far, by the layer's `mean`.
pub(crate) type Adapting = Arc<Mutex<HashMap<Param, Moments>>>;

/// The running statistics of each feature.
#[derive(Debug, Default)]
pub(crate) struct Moments {
    count: f64,
    features: Vec<Feature>,
}

#[derive(Clone, Debug)]
struct Feature {
    mean: f64,
    /// The sum of squares about the mean.
    squares: f64,
    least: f32,
    greatest: f32,
}

impl Moments {
    /// Adds a batch, in which each position along the `kept` axes is a feature.
    pub fn add(&mut self, x: &Tensor, kept: &[usize]) -> Result<()> {
        if x.size() == 0 {
            return Ok(());
        }
        let others = &Vec::from_iter((0..x.rank()).filter(|axis| !kept.contains(axis)))[..];
        let [means, variances, least, greatest] = [x.mean(others)?, x.var(others)?, x.min(others)?, x.max(others)?];
        let (means, variances) = (means.to_vec::<f32>()?, variances.to_vec::<f32>()?);
        let (least, greatest) = (least.to_vec::<f32>()?, greatest.to_vec::<f32>()?);
        let (count, added) = (self.count, (x.size() / means.len()) as f64);
        let empty = Feature { mean: 0.0, squares: 0.0, least: f32::INFINITY, greatest: f32::NEG_INFINITY };
        self.features.resize(means.len(), empty);
        for (at, feature) in self.features.iter_mut().enumerate() {
            let shift = f64::from(means[at]) - feature.mean;
            feature.squares += f64::from(variances[at]) * added + shift * shift * count * added / (count + added);
            feature.mean += shift * added / (count + added);
            (feature.least, feature.greatest) = (feature.least.min(least[at]), feature.greatest.max(greatest[at]));
        }
        self.count += added;
        Ok(())
    }

    /// The means and the variances. A feature that never varies may be given a variance in place of its own.
    #[track_caller]
    pub fn statistics(&self, of_constant: Option<f32>) -> Result<[Vec<f32>; 2]> {
        require(self.count > 0.0, "adapt", "there are no samples")?;
        let each = |feature: &Feature| match of_constant {
            Some(variance) if feature.least == feature.greatest && feature.mean.is_finite() => {
                (feature.least, variance)
            }
            _ => (feature.mean as f32, (feature.squares / self.count) as f32),
        };
        let (means, variances): (Vec<_>, Vec<_>) = self.features.iter().map(each).unzip();
        let is_finite = means.iter().chain(&variances).all(|value| value.is_finite());
        require(is_finite, "adapt", "the samples are not all finite")?;
        Ok([means, variances])
    }
}

pub(super) fn assign(state: &Param, values: Vec<f32>) -> Result<()> {
    let old = state.value();
    state.assign(&old.device().scope(|| Tensor::from_vec(values, old.shape()))?)
}

/// Internal: a `Normalization` that still has its first statistics, and so changes nothing.
#[derive(Debug)]
pub struct Unadapted {
    /// The layer's path in its model.
    pub path: String,
    mean: Param,
    variance: Param,
}

impl Unadapted {
    /// Every such layer of a model.
    pub fn find(model: &dyn Module) -> Result<Vec<Self>> {
        let is_all = |state: &Param, first: f32| -> Result<bool> {
            Ok(state.value().to_vec::<f32>()?.iter().all(|&value| value == first))
        };
        let mut found = Vec::new();
        for params in model.named_params().windows(3) {
            let [(path, mean), (second, variance), (third, _)] = params else { continue };
            if let Some(layer) = path.strip_suffix("mean")
                && [second, third].map(|path| path.strip_prefix(layer)) == [Some("variance"), Some("count")]
                && is_all(mean, 0.0)?
                && is_all(variance, 1.0)?
            {
                let path = layer.strip_suffix('/').unwrap_or("the model").to_owned();
                found.push(Self { path, mean: mean.clone(), variance: variance.clone() });
            }
        }
        Ok(found)
    }

    /// Whether it has been frozen.
    pub fn is_frozen(&self) -> bool {
        self.mean.is_frozen()
    }

    /// Adapts each layer to what reaches it when the model runs on these batches, and says of each whether it could.
    /// One that inverts cannot be: its statistics are those of its output.
    pub fn adapt<I>(layers: &[&Self], model: &dyn Layer, batches: impl Fn() -> I) -> Result<Vec<bool>>
    where
        I: Iterator<Item = Result<Vec<Tensor>>>,
    {
        let mut found = Vec::new();
        // A layer's input changes when one before it is adapted, so each pass settles at least one more of a chain.
        for _ in layers {
            let adapting = Adapting::default();
            adapting.lock().extend(layers.iter().map(|layer| (layer.mean.clone(), Moments::default())));
            for inputs in batches() {
                let mut context = Context::training(0).replay();
                context.adapting = Some(adapting.clone());
                context.with_settings(Some(false), None, |context| model.forward_all(&inputs?, context))?;
            }
            // With a variance of 0, any other value that a constant feature has later would be multiplied by 10⁷.
            let statistics = |layer: &&Self| {
                let moments = &adapting.lock()[&layer.mean];
                let statistics = (moments.count > 0.0).then(|| moments.statistics(Some(1.0)));
                statistics.transpose().map_err(|error| error.within(&layer.path))
            };
            let new = layers.iter().map(statistics).collect::<Result<Vec<_>>>()?;
            if new == found {
                break;
            }
            for (layer, statistics) in layers.iter().zip(new.clone()) {
                let states = [&layer.mean, &layer.variance].into_iter();
                states.zip(statistics.into_iter().flatten()).try_for_each(|(state, values)| assign(state, values))?;
            }
            found = new;
        }
        Ok(found.iter().map(Option::is_some).collect())
    }
}
