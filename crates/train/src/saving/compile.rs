//! What Keras's `compile` was given.

use tinsmith_formats::{Config, FromValue, Spec, ToValue, Value, json};
use tinsmith_layers::{Layer, Loss, loss_from_value};
use tinsmith_optim::{Optimizer, SavedState};
use tinsmith_tensor::{Error, ErrorKind, Param, Result};

use crate::{Metric, Trainer, metric_from_value};

/// The settings for one of the model's outputs.
struct Head {
    loss: Option<Box<dyn Loss>>,
    loss_weight: f64,
    metrics: Vec<Box<dyn Metric>>,
    weighted_metrics: Vec<Box<dyn Metric>>,
}

pub(super) fn read(settings: &Value, model: &dyn Layer, trainable: &[Param], state: &SavedState) -> Result<Trainer> {
    let settings = settings.as_object().cloned().unwrap_or_default();
    Config::read("compile", &settings, |config| {
        // They choose how Keras runs a step, not what it computes.
        ["run_eagerly", "steps_per_execution", "jit_compile"].into_iter().for_each(|option| config.harmless(option));
        let optimizer = Optimizer::from_saved(&config.take("optimizer")?, trainable, state)?;
        let heads = heads(config, &model.output_names())?;
        let Ok([Head { loss: Some(loss), loss_weight, metrics, weighted_metrics }]) = <[_; 1]>::try_from(heads) else {
            return Err(config.error("loss", "only a model with one output and one loss can be trained").into());
        };
        if loss_weight != 1.0 || !weighted_metrics.is_empty() {
            let option = if loss_weight == 1.0 { "weighted_metrics" } else { "loss_weights" };
            return Err(config.error(option, "it is not supported").into());
        }
        Ok(Trainer::from_parts(optimizer, loss, metrics))
    })
}

pub(super) fn write(trainer: &Trainer, model: &dyn Layer, optimizer: &Spec) -> Result<Value> {
    if model.output_names().len() != 1 {
        return Err(Error::new(ErrorKind::Argument, "trainer", "it has one loss, but the model has several outputs"));
    }
    let metrics = trainer.metrics.iter().map(|metric| metric.spec()).collect::<Result<Vec<_>>>()?;
    Ok(json!({"optimizer": optimizer.to_value()?, "loss": trainer.loss.spec()?.to_value()?, "metrics": metrics}))
}

fn heads(config: &mut Config<'_>, names: &[String]) -> Result<Vec<Head>> {
    let mut each = |option, is_list| {
        let value = config.optional(option)?.unwrap_or(Value::Null);
        for_each_output(value, names, is_list).map_err(|reason| config.error(option, reason))
    };
    let (losses, weights) = (each("loss", false)?, each("loss_weights", false)?);
    let (metrics, weighted_metrics) = (each("metrics", true)?, each("weighted_metrics", true)?);
    let list = |metrics: &Value| -> Result<Vec<_>> {
        let metrics = Option::<Vec<Value>>::from_value(metrics)?.unwrap_or_default();
        metrics.iter().filter(|metric| !metric.is_null()).map(|metric| metric_from_value(by_name(metric))).collect()
    };
    let head = |at: usize| {
        Ok(Head {
            loss: (!losses[at].is_null()).then(|| loss_from_value(by_name(&losses[at]))).transpose()?,
            loss_weight: Option::from_value(&weights[at])?.unwrap_or(1.0),
            metrics: list(&metrics[at])?,
            weighted_metrics: list(&weighted_metrics[at])?,
        })
    };
    (0..names.len()).map(head).collect()
}

/// A setting may be one for all outputs, a list in their order, or a dictionary by their names. `is_list` says that
/// one output's own setting is a list too.
fn for_each_output(value: Value, names: &[String], is_list: bool) -> Result<Vec<Value>, String> {
    match value {
        Value::Object(mut items) if !items.contains_key("class_name") => {
            let found = names.iter().map(|name| items.remove(name).unwrap_or(Value::Null)).collect();
            items.keys().next().map_or(Ok(found), |key| Err(format!("`{key}` is not among the outputs {names:?}")))
        }
        Value::Array(items) if is_list && (items.is_empty() || names.len() == 1 && !items[0].is_array()) => {
            Ok(vec![Value::Array(items); names.len()])
        }
        Value::Array(items) if items.len() == names.len() => Ok(items),
        Value::Array(items) => Err(format!("it has {} entries for {} outputs", items.len(), names.len())),
        one => Ok(vec![one; names.len()]),
    }
}

/// One of Keras's own functions means what its name does as a string.
fn by_name(value: &Value) -> &Value {
    let is_kerass = value["module"].as_str().is_some_and(|module| module.starts_with("keras."));
    if value["class_name"] == "function" && is_kerass && value["config"].is_string() { &value["config"] } else { value }
}
