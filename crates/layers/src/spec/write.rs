//! Models as Keras saves them.

use std::collections::HashMap;

use tinsmith_formats::{Spec, ToValue, Value, json, name_of};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result};

use super::POLICIES;
use crate::model::ops::is_op;
use crate::model::{ANY, Argument, DTYPES, Graph, Node};
use crate::{Layer, Precision, SharedLayer};

const SHARED: &str = "shared_object_id";

/// Internal: the `config.json` of a model whose layers compute at this precision.
#[doc(hidden)]
pub fn model_to_value(model: &dyn Layer, precision: Precision) -> Result<Value> {
    let spec = model.spec()?;
    let Some(graph) = model.graph() else {
        return Err(Error::new(ErrorKind::Argument, model.kind(), "it is a layer: put it in a model to save it"));
    };
    if graph.nodes.iter().any(|node| node.results.is_empty()) {
        return Err(Error::new(ErrorKind::Argument, "model", "it is not built yet"));
    }
    check_ties(&graph, &mut HashMap::new())?;
    let mut value = spec.to_value()?;
    let mut uses = HashMap::new();
    count_uses(&value, &mut uses)?;
    finish(&mut value, &uses, (&name_of(POLICIES, &precision)?, true));
    Ok(value)
}

/// Adds what any layer may have.
pub(crate) fn with_common_options(
    mut spec: Spec,
    params: &[Param],
    will_freeze: bool,
    precision: Option<Precision>,
) -> Result<Spec> {
    if is_op(&spec) || spec.class_name() == "InputLayer" {
        return Ok(spec);
    }
    let frozen = params.iter().filter(|param| param.is_frozen()).count();
    let has_layers = spec.config().contains_key("layer") || spec.config().contains_key("layers");
    if (1..params.len()).contains(&frozen) && !has_layers {
        return Err(Error::new(
            ErrorKind::Argument,
            "trainable",
            "Keras can freeze a whole layer, but not a part of one",
        ));
    }
    if let Some(precision) = precision {
        spec = spec.with("dtype", &name_of(POLICIES, &precision)?)?;
    }
    Ok(spec.with("trainable", &if params.is_empty() { !will_freeze } else { frozen < params.len() })?)
}

pub(crate) fn sequential_spec(graph: &Graph) -> Result<Spec> {
    let has_shape = graph.inputs[0].shape.is_some();
    // Keras's Sequential cannot call a layer, such as attention, with more than one argument.
    if let Some(node) = graph.nodes.iter().find(|node| !node.signature.is_plain()) {
        let reason = "Keras can call it only in a model that has an input shape: use `Sequential::new`";
        let name = &graph.layers[node.layer].0;
        return if has_shape { functional_spec(graph) } else { Err(Error::new(ErrorKind::Argument, name, reason)) };
    }
    let layers = graph.layers[usize::from(!has_shape)..].iter().map(|(name, layer)| member(name, layer));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    Ok(Spec::new("keras.Sequential").with("name", &graph.name)?.with("layers", &layers)?)
}

pub(crate) fn functional_spec(graph: &Graph) -> Result<Spec> {
    // A layer that a stack holds twice is listed once.
    let mut first_places = HashMap::new();
    let places: Vec<usize> =
        graph.layers.iter().enumerate().map(|(at, (_, layer))| *first_places.entry(layer.id()).or_insert(at)).collect();
    let mut layers = graph.layers.iter().map(|(name, layer)| member(name, layer)).collect::<Result<Vec<_>>>()?;
    let mut calls = vec![Vec::new(); layers.len()];
    // Which of its layer's calls each node is.
    let mut turns = Vec::new();
    for Node { layer, sources, signature, .. } in &graph.nodes {
        let tensor = |at: usize| {
            let (source, index) = sources[at];
            let Some((shape, dtype)) = graph.nodes[source].results.get(index) else {
                return Err(Error::new(ErrorKind::Argument, &graph.name, "it is not built yet"));
            };
            let shape: Vec<_> = [&ANY].into_iter().chain(shape).map(|&size| (size != ANY).then_some(size)).collect();
            let history = json!([graph.name_of(source), turns[source], index]);
            let config = json!({"shape": shape, "dtype": name_of(DTYPES, dtype)?, "keras_history": history});
            Ok(json!({"class_name": "__keras_tensor__", "config": config}))
        };
        let turn = calls[places[*layer]].len();
        if !sources.is_empty() {
            let args = nested(&Argument::List(signature.positional.clone()), &tensor)?;
            let kwargs = nested(&Argument::Map(signature.keywords.clone()), &tensor)?;
            calls[places[*layer]].push(json!({"args": args, "kwargs": kwargs}));
        }
        turns.push(turn);
    }
    for ((layer, calls), (name, _)) in layers.iter_mut().zip(calls).zip(&graph.layers) {
        (layer["name"], layer["inbound_nodes"]) = (json!(name), json!(calls));
    }
    let end = |(node, index): (usize, usize)| {
        // Here, and only here, Keras counts the calls of a nested graph from 1.
        let first = usize::from(layers[graph.nodes[node].layer]["class_name"] == "Functional");
        Ok(json!([graph.name_of(node), first + turns[node], index]))
    };
    let inputs = nested(&graph.nesting[0], &|at| end((at, 0)))?;
    let outputs = nested(&graph.nesting[1], &|at| end(graph.outputs[at]))?;
    let layers: Vec<_> =
        layers.into_iter().enumerate().filter(|(at, _)| places[*at] == *at).map(|pair| pair.1).collect();
    let spec = Spec::new("keras.src.models.functional.Functional").with("name", &graph.name)?;
    Ok(spec.with("layers", &layers)?.with("input_layers", &inputs)?.with("output_layers", &outputs)?)
}

fn nested(argument: &Argument, tensor: &dyn Fn(usize) -> Result<Value>) -> Result<Value> {
    match argument {
        Argument::Tensor(at) => tensor(*at),
        Argument::List(items) => items.iter().map(|item| nested(item, tensor)).collect(),
        Argument::Map(items) => items.iter().map(|(key, item)| Ok((key.clone(), nested(item, tensor)?))).collect(),
        Argument::Value(value) => Ok(value.clone()),
    }
}

fn member(name: &str, layer: &SharedLayer) -> Result<Value> {
    let spec = layer.spec().map_err(|error| error.within(name))?;
    let mut value = spec.with("name", name)?.to_value()?;
    value[SHARED] = json!(layer.id());
    Ok(value)
}

/// Keras shares layers, not weights: it would load two layers that train apart.
fn check_ties(graph: &Graph, owners: &mut HashMap<Param, (usize, String)>) -> Result<()> {
    for (name, layer) in &graph.layers {
        if let Some(inner) = layer.graph() {
            check_ties(&inner, owners)?;
            continue;
        }
        for param in layer.params() {
            let (id, owner) = owners.entry(param).or_insert_with(|| (layer.id(), name.clone()));
            if *id != layer.id() {
                let reason =
                    format!("it has weights of `{owner}`, which Keras cannot tie: use one `SharedLayer` for both");
                return Err(Error::new(ErrorKind::Argument, name, reason));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct LayerUsage {
    /// Unlike the layer's id, it is the same from run to run.
    number: usize,
    /// How often models list the layer.
    count: usize,
    is_in_graph: bool,
}

fn count_uses(value: &Value, uses: &mut HashMap<u64, LayerUsage>) -> Result<()> {
    if let Some(id) = value[SHARED].as_u64() {
        let number = uses.len() + 1;
        let entry = uses.entry(id).or_insert(LayerUsage { number, count: 0, is_in_graph: false });
        entry.count += 1;
        entry.is_in_graph |= value.get("inbound_nodes").is_some();
        match entry {
            LayerUsage { count: 1, .. } => {}
            LayerUsage { is_in_graph: false, .. } => return Ok(()),
            // A graph refers to a layer's calls by number, and Keras would count the other model's among them.
            LayerUsage { .. } => {
                let reason = "Keras cannot load a layer that a graph shares with another model: use `save_weights`";
                return Err(Error::new(
                    ErrorKind::Argument,
                    value["config"]["name"].as_str().unwrap_or("layer"),
                    reason,
                ));
            }
        }
    }
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| count_uses(item, uses)),
        Value::Object(items) => items.values().try_for_each(|item| count_uses(item, uses)),
        _ => Ok(()),
    }
}

/// Numbers the shared layers, and gives each layer the policy and the trainable flag of what holds it, unless it has
/// its own.
fn finish(value: &mut Value, uses: &HashMap<u64, LayerUsage>, (policy, trainable): (&Value, bool)) {
    let Some(object) = value.as_object_mut() else { return };
    if let Some(LayerUsage { number, count: 2.., .. }) =
        object.remove(SHARED).and_then(|id| uses.get(&id.as_u64()?).copied())
    {
        object.insert(SHARED.into(), json!(number));
    }
    let is_model = matches!(value["class_name"].as_str(), Some("Sequential" | "Functional"));
    let is_layer = value["module"] == "keras.layers" && value["class_name"] != "InputLayer";
    if value["class_name"] == "Sequential" && value["config"]["layers"][0]["class_name"] == "InputLayer" {
        value["build_config"] = json!({"input_shape": value["config"]["layers"][0]["config"]["batch_shape"]});
    }
    let takes_flag = !value["class_name"].as_str().is_some_and(|class| class.starts_with("SpatialDropout"));
    let Some(config) = value["config"].as_object_mut().filter(|_| is_model || is_layer) else { return };
    let policy = config.remove("dtype").unwrap_or_else(|| policy.clone());
    if is_layer {
        config.insert("dtype".into(), policy.clone());
    }
    let trainable = *config.entry("trainable").or_insert(json!(trainable)) == true;
    // Keras's spatial dropouts refuse it.
    if !takes_flag {
        config.remove("trainable");
    }
    let holds_layers = |option: &str| matches!(option, "layer" | "backward_layer" | "layers" | "cell" | "cells");
    for (_, inner) in config.iter_mut().filter(|(option, _)| holds_layers(option)) {
        match inner {
            Value::Array(layers) => layers.iter_mut().for_each(|layer| finish(layer, uses, (&policy, trainable))),
            layer => finish(layer, uses, (&policy, trainable)),
        }
    }
}
