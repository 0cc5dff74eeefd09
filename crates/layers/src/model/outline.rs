//! What a model computes, as a list by which a checkpoint knows it again.

use tinsmith_formats::{Value, json};

use super::{Argument, Graph, Node};
use crate::Layer;

/// Internal: a model's layers, their options and how they are joined, each under a name that a person can read.
///
/// Layers go by their numbers, since Keras names them anew whenever a model is built. Checkpoints hold the list, so an
/// entry's meaning must never change.
pub fn outline(model: &dyn Layer) -> Vec<(String, String)> {
    let mut entries = Vec::new();
    add_layer(model, "model", &mut entries);
    entries
}

fn add_layer(layer: &dyn Layer, whole: &str, entries: &mut Vec<(String, String)>) {
    if let Some(graph) = layer.graph() {
        return add_graph(&graph, whole, entries);
    }
    let Ok(spec) = layer.spec() else {
        let paths = Vec::from_iter(layer.named_params().into_iter().map(|(path, _)| path));
        return entries.push((format!("{whole}'s kind"), format!("{} {paths:?}", layer.kind())));
    };
    entries.push((format!("{whole}'s kind"), spec.class_name().to_owned()));
    let mut options = spec.config().clone();
    // A layer lists these only if it has them.
    for option in ["activity_regularizer", "dtype"] {
        options.entry(option).or_insert(Value::Null);
    }
    let options = options.iter().filter(|(option, _)| matters(option));
    entries.extend(
        options.map(|(option, value)| (format!("{whole}'s `{option}`"), without_irrelevant_options(value).to_string())),
    );
}

fn add_graph(graph: &Graph, whole: &str, entries: &mut Vec<(String, String)>) {
    entries.push((format!("{whole}'s number of layers"), (graph.layers.len() - graph.inputs.len()).to_string()));
    for (at, (_, layer)) in graph.layers.iter().enumerate() {
        add_layer(layer, &format!("{whole}'s layer {at}"), entries);
    }
    for (at, Node { layer, sources, signature, .. }) in graph.nodes.iter().enumerate() {
        let arguments = [Argument::List(signature.positional.clone()), Argument::Map(signature.keywords.clone())];
        let call = format!("layer {layer} on {sources:?} with {}", Value::from_iter(arguments.iter().map(to_value)));
        entries.push((format!("{whole}'s call {at}"), call));
    }
    entries.push((format!("{whole}'s list of outputs"), format!("{:?}", graph.outputs)));
}

fn to_value(argument: &Argument) -> Value {
    match argument {
        Argument::Tensor(at) => json!(format!("#{at}")),
        Argument::List(items) => items.iter().map(to_value).collect(),
        Argument::Map(items) => items.iter().map(|(key, item)| (key.clone(), to_value(item))).collect(),
        Argument::Value(value) => value.clone(),
    }
}

/// Names, and how the weights began, change nothing in a run that goes on.
fn matters(option: &str) -> bool {
    let ignored = ["name", "shared_object_id", "seed", "keras_history", "input_layers", "output_layers"];
    !ignored.contains(&option) && !option.ends_with("initializer")
}

/// An option's value, which may be a nested layer, without the names and initializers in it.
fn without_irrelevant_options(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_irrelevant_options).collect(),
        Value::Object(items) => items
            .iter()
            .filter(|(key, _)| matters(key))
            .map(|(key, item)| (key.clone(), without_irrelevant_options(item)))
            .collect(),
        other => other.clone(),
    }
}
