//! Models as Keras saved them.

use std::collections::{BTreeMap, HashMap};

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value, by_name, invalid, unexpected};
use tinsmith_tensor::{Error, ErrorKind, Result};

use super::{POLICIES, registry};
use crate::model::ops::{Op, is_op};
use crate::model::{Argument, InputLayer, Signature};
use crate::seed::with_blank_weights;
use crate::{Functional, Layer, Precision, Sequential, SharedLayer, Symbol};

/// The most layers and calls that one model in a file may have.
const MAX_CALLS: usize = 10_000;

/// Internal: the model that a `config.json` describes, and the precision that its layers ask for.
///
/// Its weights are zeros, to be filled from a file that holds `elements` numbers. If it needs more, that is an error
/// before they are allocated.
#[doc(hidden)]
pub fn model_from_value(value: &Value, elements: usize) -> Result<(SharedLayer, Precision)> {
    let spec = Spec::from_value(value)?;
    if !matches!(spec.class_name(), "Sequential" | "Functional") {
        return Err(spec.unsupported("model").into());
    }
    let precision = mixed_policy(value).unwrap_or_default();
    let model = with_blank_weights(elements, || Reader { precision, shared: HashMap::new() }.layer(value));
    let model = model.map_err(|first| unsupported_layers(value, elements).unwrap_or(first))?;
    if model.inputs().is_empty() {
        let reason = "it was saved before it was built, so it has no input shape and no weights";
        return Err(Error::new(ErrorKind::Data, "model", reason));
    }
    Ok((model, precision))
}

/// Internal: an error that names every layer which cannot be read, if there is one. Reading stops at the first, and
/// the user wants to know how much work they all are.
#[doc(hidden)]
pub fn unsupported_layers(model: &Value, elements: usize) -> Option<Error> {
    let mut layers = Vec::new();
    leaves(model, "", &mut layers);
    // Each reason, and the layers that it holds for.
    let mut faults = Vec::<(String, Vec<String>)>::new();
    for (path, layer) in layers.into_iter().take(MAX_CALLS) {
        let read = || match layer["class_name"] == "InputLayer" {
            true => Ok(Spec::from_value(layer)?.read(InputLayer::from_config).map(drop)?),
            false => Reader { precision: Precision::F32, shared: HashMap::new() }.layer(layer).map(drop),
        };
        let Err(error) = with_blank_weights(elements, read) else { continue };
        match faults.iter_mut().find(|(reason, _)| reason == error.message()) {
            Some((_, paths)) => paths.push(path),
            None => faults.push((error.message().into(), vec![path])),
        }
    }
    let count: usize = faults.iter().map(|(_, paths)| paths.len()).sum();
    let list = Vec::from_iter(faults.iter().map(|(reason, paths)| format!("{}: {reason}", paths.join(", "))));
    let subject = format!("{count} {} cannot be run", if count == 1 { "layer" } else { "layers" });
    (count > 0).then(|| Error::new(ErrorKind::Data, subject, list.join("; ")))
}

/// Every layer that is not itself a model, with the names of the nested models that it is in.
fn leaves<'a>(layer: &'a Value, path: &str, found: &mut Vec<(String, &'a Value)>) {
    let is_model = |layer: &Value| matches!(layer["class_name"].as_str(), Some("Sequential" | "Functional"));
    let inner = &layer["config"]["layer"];
    match layer["config"]["layers"].as_array() {
        Some(members) if is_model(layer) => {
            for member in members {
                let name = name_of(member).unwrap_or("layer");
                leaves(member, &if path.is_empty() { name.into() } else { format!("{path}/{name}") }, found);
            }
        }
        _ if is_model(inner) => leaves(inner, path, found),
        _ => found.push((path.into(), layer)),
    }
}

/// The layer or model inside a wrapper.
pub(crate) fn read_wrapped(config: &mut Config<'_>) -> Result<SharedLayer> {
    let precision =
        config.peek("dtype").and_then(|policy| by_name(POLICIES, policy_name(policy)).ok()).unwrap_or_default();
    Reader { precision, shared: HashMap::new() }.member(&config.take("layer")?)
}

fn policy_name(policy: &Value) -> &Value {
    match policy["class_name"].as_str() {
        Some("DTypePolicy" | "FloatDTypePolicy") => &policy["config"]["name"],
        _ => policy,
    }
}

/// The first mixed policy of a layer, or of the layers inside it.
fn mixed_policy(layer: &Value) -> Option<Precision> {
    let config = &layer["config"];
    // The `dtype` of an input or of an operation is a type, not a policy.
    let is_layer =
        layer["class_name"] != "InputLayer" && !layer["module"].as_str().is_some_and(|name| name.contains(".ops"));
    let own =
        by_name(POLICIES, policy_name(&config["dtype"])).ok().filter(|&policy| is_layer && policy != Precision::F32);
    own.or_else(|| config["layers"].as_array()?.iter().find_map(mixed_policy))
}

struct Reader {
    /// The precision of the whole model. In a mixed model, a layer that asks for `f32` keeps to it.
    precision: Precision,
    shared: HashMap<u64, SharedLayer>,
}

impl Reader {
    fn layer(&mut self, value: &Value) -> Result<SharedLayer> {
        let id = value["shared_object_id"].as_u64();
        if let Some(layer) = id.and_then(|id| self.shared.get(&id)) {
            return Ok(layer.clone());
        }
        let spec = Spec::from_value(value)?;
        let mut layer = match spec.class_name() {
            _ if is_op(&spec) => SharedLayer::new(Op::from_spec(&spec)?),
            "Sequential" => {
                SharedLayer::new(spec.read(|config| self.sequential(config, &value["build_config"]))?.loaded())
            }
            "Functional" => SharedLayer::new(spec.read(|config| self.functional(config))?.loaded()),
            _ => spec.read(|config| self.built_in_layer(&spec, config))?,
        };
        if let Some(name) = name_of(value) {
            layer = layer.named(name);
        }
        self.shared.extend(id.map(|id| (id, layer.clone())));
        Ok(layer)
    }

    /// Reads one of a model's layers. An error names it.
    fn member(&mut self, value: &Value) -> Result<SharedLayer> {
        self.layer(value).map_err(|error| error.within(name_of(value).unwrap_or("layer")))
    }

    fn built_in_layer(&self, spec: &Spec, config: &mut Config<'_>) -> Result<SharedLayer> {
        let mut loaded = spec.config().clone();
        loaded.retain(|option, _| !matches!(option.as_str(), "name" | "trainable" | "dtype" | "activity_regularizer"));
        let mut layer = SharedLayer::loaded(registry::read_layer(spec, config)?, loaded);
        config.harmless("name");
        config.only(crate::DROPS_MASK, Value::Bool(true))?;
        if let Some(regularizer) = config.optional("activity_regularizer")? {
            layer = layer.regularized(regularizer);
        }
        // Given to a wrapper's constructor, the flag does not reach the layer inside, which Keras then trains.
        let inner = ["layer", "cell"].into_iter().find_map(|option| spec.config().get(option));
        let inner_is_trainable = inner.is_some_and(|inner| inner["config"]["trainable"] == true);
        if config.optional("trainable")? == Some(false) && !inner_is_trainable {
            layer = layer.frozen();
        }
        if let Some(policy) = config.optional::<Value>("dtype")? {
            let precision = by_name(POLICIES, policy_name(&policy)).map_err(|error| config.error("dtype", error))?;
            if self.precision != Precision::F32 && precision != self.precision {
                layer = layer.precision(precision);
            }
        }
        Ok(layer)
    }

    fn sequential(&mut self, config: &mut Config<'_>, build_config: &Value) -> Result<Sequential> {
        let layers = members(config)?;
        let older: Option<Value> = config.optional("build_input_shape")?;
        let (mut model, layers) = match &layers[..] {
            [first, rest @ ..] if first["class_name"] == "InputLayer" => {
                (Sequential::with_input(name_of(first).unwrap_or("input").into(), input(first)?), rest)
            }
            all => match Option::<Vec<_>>::from_value(older.as_ref().unwrap_or(&build_config["input_shape"]))? {
                Some(shape) => (
                    Sequential::with_input("input".into(), InputLayer::with_batch_shape(&shape).map_err(invalid)?),
                    all,
                ),
                None => (Sequential::default(), all),
            },
        };
        for layer in layers {
            model = model.add(self.member(layer)?);
        }
        if model.inputs().is_empty() { Ok(model) } else { model.build() }
    }

    fn functional(&mut self, config: &mut Config<'_>) -> Result<Functional> {
        let values = members(config)?;
        let mut made = CallsByLayer::new();
        let mut waiting = Vec::new();
        for value in &values {
            let name = name_of(value).ok_or_else(|| invalid("a layer has no name"))?;
            let mut calls = Vec::new();
            if value["class_name"] == "InputLayer" {
                let input = input(value)?;
                calls.push(Symbol::from_input(SharedLayer::new(input.clone()).named(name), input));
            } else {
                let nodes = value["inbound_nodes"].as_array().map_or(&[][..], Vec::as_slice);
                waiting.push((name, self.member(value)?, nodes));
            }
            if made.insert(name, (calls, value["class_name"] == "Functional")).is_some() {
                return Err(invalid(format_args!("two layers are named `{name}`")).into());
            }
        }
        // A shared layer's later calls may depend on layers that are listed after it.
        while !waiting.is_empty() {
            let mut progressed = false;
            for (name, layer, nodes) in &mut waiting {
                while let [node, rest @ ..] = *nodes {
                    let Some(symbol) = call(layer, node, &made).map_err(|error| error.within(*name))? else { break };
                    made.entry(name).or_default().0.push(symbol);
                    (*nodes, progressed) = (rest, true);
                }
            }
            waiting.retain(|(.., nodes)| !nodes.is_empty());
            if let ([(name, ..), ..], false) = (&waiting[..], progressed) {
                return Err(Error::new(ErrorKind::Data, name, "it is called on a tensor that no layer gives"));
            }
        }
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        let input_nesting = endpoints(&config.take("input_layers")?, &made, &mut inputs)?;
        let output_nesting = endpoints(&config.take("output_layers")?, &made, &mut outputs)?;
        Functional::nested(&inputs, &outputs, [input_nesting, output_nesting])
    }
}

/// By its name, each layer's calls so far, and whether it is a nested graph.
type CallsByLayer<'a> = HashMap<&'a str, (Vec<Symbol>, bool)>;

fn name_of(layer: &Value) -> Option<&str> {
    layer["name"].as_str().or(layer["config"]["name"].as_str())
}

fn members(config: &mut Config<'_>) -> Result<Vec<Value>> {
    // Each of a model's layers says for itself whether it is trained, and at what precision.
    ["name", "trainable", "dtype"].into_iter().for_each(|option| config.harmless(option));
    let layers: Vec<Value> = config.take("layers")?;
    let calls = layers.iter().map(|layer| layer["inbound_nodes"].as_array().map_or(1, |nodes| nodes.len().max(1)));
    if calls.sum::<usize>() > MAX_CALLS {
        return Err(config.error("layers", format_args!("there are more than the limit of {MAX_CALLS}")).into());
    }
    Ok(layers)
}

fn input(value: &Value) -> Result<InputLayer> {
    let layer = Spec::from_value(value).and_then(|spec| spec.read(InputLayer::from_config));
    layer.map_err(|error| Error::from(error).within(name_of(value).unwrap_or("input")))
}

/// Reads a call, or gives `None` if one of its inputs comes from a call that is not read yet.
fn call(layer: &SharedLayer, node: &Value, made: &CallsByLayer<'_>) -> Result<Option<Symbol>> {
    let (Some(args), Some(kwargs)) = (node["args"].as_array(), node["kwargs"].as_object()) else {
        return Err(unexpected(node, "a call with `args` and `kwargs`, as Keras 3 saves it").into());
    };
    let mut histories = Vec::new();
    let positional = args.iter().map(|value| argument(value, &mut histories)).collect();
    let sorted: BTreeMap<_, _> = kwargs.iter().collect();
    let keywords = sorted.into_iter().map(|(name, value)| (name.clone(), argument(value, &mut histories))).collect();
    let signature = Signature { positional, keywords };
    if matches!(signature.keywords.get("mask"), Some(Argument::Value(mask)) if !is_blank(mask)) {
        return Err(Error::new(ErrorKind::Data, "argument `mask`", "a constant is not supported"));
    }
    if kwargs.get("training").is_some_and(|training| !training.is_null() && !training.is_boolean()) {
        return Err(Error::new(ErrorKind::Data, "argument `training`", "it must be true, false or null"));
    }
    if histories.is_empty() {
        return Err(invalid("it is called on no tensor").into());
    }
    let sources = histories.into_iter().map(|history| find(history, made, false)).collect::<Result<Option<_>>>()?;
    Ok(sources.map(|sources| Symbol::call(layer.clone(), sources, signature)))
}

/// Whether it holds nothing but `None`s, which older versions of Keras save for each input that has no mask.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(_) if value["class_name"] == "__tuple__" => is_blank(&value["config"]),
        Value::Object(items) => items.values().all(is_blank),
        _ => value.is_null(),
    }
}

fn argument<'a>(value: &'a Value, histories: &mut Vec<&'a Value>) -> Argument {
    let before = histories.len();
    let nested = match (value["class_name"].as_str(), value) {
        (Some("__keras_tensor__"), _) => {
            histories.push(&value["config"]["keras_history"]);
            return Argument::Tensor(before);
        }
        (Some("__tuple__"), _) => argument(&value["config"], histories),
        (_, Value::Array(items)) => Argument::List(items.iter().map(|item| argument(item, histories)).collect()),
        (None, Value::Object(items)) => {
            let sorted: BTreeMap<_, _> = items.iter().collect();
            Argument::Map(sorted.into_iter().map(|(key, item)| (key.clone(), argument(item, histories))).collect())
        }
        _ => Argument::Value(value.clone()),
    };
    if histories.len() == before { Argument::Value(value.clone()) } else { nested }
}

/// The tensor that `[layer, call, output]` stands for. At a model's ends, a nested graph's calls count from 1.
fn find(history: &Value, made: &CallsByLayer<'_>, is_end: bool) -> Result<Option<Symbol>> {
    let (Some(name), Some(turn), Some(index)) = (history[0].as_str(), history[1].as_u64(), history[2].as_u64()) else {
        return Err(unexpected(history, "a layer's name and two numbers").into());
    };
    let (calls, is_graph) = made.get(name).ok_or_else(|| invalid(format_args!("no layer is named `{name}`")))?;
    let turn = (turn as usize).saturating_sub(usize::from(is_end && *is_graph));
    Ok(calls.get(turn).map(|symbol| symbol.output(index as usize)))
}

/// A model's inputs or outputs.
fn endpoints(value: &Value, made: &CallsByLayer<'_>, symbols: &mut Vec<Symbol>) -> Result<Argument> {
    match value {
        Value::Object(_) if value["class_name"] == "__tuple__" => endpoints(&value["config"], made, symbols),
        Value::Object(items) => {
            let sorted: BTreeMap<_, _> = items.iter().collect();
            let items = sorted.into_iter().map(|(key, item)| Ok((key.clone(), endpoints(item, made, symbols)?)));
            Ok(Argument::Map(items.collect::<Result<_>>()?))
        }
        Value::Array(items) if !value[0].is_string() => {
            Ok(Argument::List(items.iter().map(|item| endpoints(item, made, symbols)).collect::<Result<_>>()?))
        }
        _ => {
            symbols.push(find(value, made, true)?.ok_or_else(|| invalid(format_args!("no layer gives {value}")))?);
            Ok(Argument::Tensor(symbols.len() - 1))
        }
    }
}
