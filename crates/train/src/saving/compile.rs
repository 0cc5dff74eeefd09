//! What Keras's `compile` was given.

use std::sync::Arc;

use tinsmith_formats::{Config, FromValue, Spec, ToValue, Value, json};
use tinsmith_layers::{Layer, loss_from_value};
use tinsmith_optim::{Optimizer, SavedState};
use tinsmith_tensor::{Param, Result};

use crate::progress::say;
use crate::trainer::Compiled;
use crate::{Head, Metric, Trainer, metric_from_value};

pub(super) fn read(settings: &Value, model: &dyn Layer, trainable: &[Param], state: &SavedState) -> Result<Trainer> {
    let settings = settings.as_object().cloned().unwrap_or_default();
    Config::read("compile", &settings, |config| {
        // They choose how Keras runs a step, not what it computes.
        ["run_eagerly", "steps_per_execution", "jit_compile"].into_iter().for_each(|option| config.harmless(option));
        let (optimizer, has_state) = Optimizer::from_saved(&config.take("optimizer")?, trainable, state)?;
        // The file does not say which weights the state is for.
        if !has_state {
            say(
                "note: layers were frozen or thawed after the saved optimizer last trained, so it starts afresh, as in Keras",
            );
        }
        let names = model.output_names();
        Ok(match <[_; 1]>::try_from(heads(config, &names)?) {
            Ok([head]) => Trainer::from_parts(optimizer, head),
            Err(heads) => {
                let mut trainer = Trainer::from_parts(optimizer, Head::without_loss());
                trainer.compiled.named = names.into_iter().zip(heads).collect();
                trainer
            }
        })
    })
}

/// The losses and metrics alone.
pub(super) fn read_heads(settings: &Value, names: &[String]) -> Result<Vec<Head>> {
    let mut settings = settings.as_object().cloned().unwrap_or_default();
    settings.retain(|option, _| option.contains("loss") || option.contains("metrics"));
    Config::read("compile", &settings, |config| heads(config, names))
}

/// A model with several outputs gets a list for each setting, in their order.
pub(super) fn write(compiled: &Compiled, model: &dyn Layer, optimizer: &Spec) -> Result<Value> {
    let heads = compiled.heads(&model.output_names())?;
    let each = |setting: &dyn Fn(&Head) -> Result<Value>| match heads[..] {
        [head] => setting(head),
        _ => heads.iter().map(|head| setting(head)).collect(),
    };
    let specs = |metrics: &[Arc<dyn Metric>]| metrics.iter().map(|metric| metric.spec()).collect();
    let loss = each(&|head| head.loss.as_ref().map_or(Ok(Value::Null), |loss| Ok(loss.spec()?.to_value()?)))?;
    let mut settings = json!({"optimizer": optimizer.to_value()?, "loss": loss});
    if heads.iter().any(|head| head.loss_weight != 1.0) {
        settings["loss_weights"] = each(&|head| Ok(json!(head.loss_weight)))?;
    }
    if heads.iter().any(|head| !head.metrics.is_empty()) {
        settings["metrics"] = each(&|head| specs(&head.metrics))?;
    }
    if heads.iter().any(|head| !head.weighted_metrics.is_empty()) {
        settings["weighted_metrics"] = each(&|head| specs(&head.weighted_metrics))?;
    }
    Ok(settings)
}

fn heads(config: &mut Config<'_>, names: &[String]) -> Result<Vec<Head>> {
    let mut each = |option, is_list| {
        let value = config.optional(option)?.unwrap_or(Value::Null);
        for_each_output(value, names, is_list).map_err(|reason| config.error(option, reason))
    };
    let (losses, weights) = (each("loss", false)?, each("loss_weights", false)?);
    let (metrics, weighted_metrics) = (each("metrics", true)?, each("weighted_metrics", true)?);
    let list = |metrics: &Value| -> Result<Vec<_>> {
        let listed = metrics.as_array().map_or(std::slice::from_ref(metrics), Vec::as_slice);
        let given = listed.iter().filter(|metric| !metric.is_null());
        given.map(|metric| metric_from_value(by_name(metric)).map(Arc::from)).collect()
    };
    let head = |at: usize| {
        Ok(Head {
            loss: (!losses[at].is_null()).then(|| loss_from_value(by_name(&losses[at])).map(Arc::from)).transpose()?,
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
    match untupled(value) {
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

/// Keras marks a tuple, which means here what a list does.
fn untupled(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(untupled).collect(),
        mut tuple if tuple["class_name"] == "__tuple__" => {
            tuple.pointer_mut("/config/value").map_or(Value::Null, |items| untupled(items.take()))
        }
        Value::Object(items) if !items.contains_key("class_name") => {
            items.into_iter().map(|(name, item)| (name, untupled(item))).collect()
        }
        other => other,
    }
}

/// One of Keras's own functions means what its name does as a string.
fn by_name(value: &Value) -> &Value {
    let is_kerass = value["module"].as_str().is_some_and(|module| module.starts_with("keras."));
    if value["class_name"] == "function" && is_kerass && value["config"].is_string() { &value["config"] } else { value }
}
