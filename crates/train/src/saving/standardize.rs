//! Giving a loaded model a `Normalization` layer behind each input.

use std::collections::{HashMap, HashSet};

use tinsmith_formats::{Value, json};
use tinsmith_layers::{model_from_value, model_to_value};
use tinsmith_tensor::{Error, ErrorKind, Module, Result};

use crate::SavedModel;
use crate::placement::home;

/// The layers that take an input's values for what they are, or that scale them already.
const NEED_RAW_VALUES: [&str; 7] =
    ["Normalization", "Rescaling", "Embedding", "CategoryEncoding", "Masking", "RandomBrightness", "RandomContrast"];

impl SavedModel {
    /// Puts a [`Normalization`](tinsmith_layers::Normalization) layer behind each input, which the next `fit` adapts
    /// to the training data. It is saved with the model, so Keras computes the same. Call this before
    /// [`trainer`](Self::trainer), whose optimizer then starts afresh.
    ///
    /// An input of integers is left alone, and so is one that goes to a layer which needs its values as they are, such
    /// as `Embedding`, or scales them already. The result has a line about each of those. If no input is standardized
    /// in the end, that is an error.
    pub fn standardize(&mut self) -> Result<Vec<String>> {
        let mut config = model_to_value(&self.model, self.precision)?;
        let (mut notes, mut is_changed, mut has_any) = (Vec::new(), false, false);
        let names = Vec::from_iter(layers(&config).iter().filter(|layer| is_input(layer)).map(name_of));
        for name in names {
            let input = layers(&config).iter().find(|layer| name_of(layer) == name).cloned().unwrap_or_default();
            let is_float = input["config"]["dtype"].as_str().is_none_or(|dtype| dtype.contains("float"));
            let reason = match self.raw_reader(&config, &name, &mut HashSet::new()) {
                _ if !is_float => "it takes whole numbers".into(),
                Some(class) => {
                    has_any |= class == "Normalization";
                    format!("it goes to the layer {class}")
                }
                None => {
                    insert(&mut config, &input);
                    is_changed = true;
                    continue;
                }
            };
            notes.push(format!("the input `{name}` gets no new Normalization, since {reason}"));
        }
        if !is_changed {
            let refusal = || Error::new(ErrorKind::Argument, "standardize", notes.join("; "));
            return if has_any { Ok(notes) } else { Err(refusal()) };
        }
        let (model, _) = home(&self.model).scope(|| model_from_value(&config, usize::MAX))?;
        let old = HashMap::<_, _>::from_iter(self.model.named_params());
        for (path, param) in model.named_params() {
            match old.get(&path) {
                Some(old) => param.assign(&old.value())?,
                // The new layers' state is all zeros so far.
                None if path.ends_with("/variance") => param.assign(&(param.value() + 1.0)?)?,
                None => {}
            }
        }
        self.model = model;
        // The optimizer's state was for inputs of another scale.
        self.recompile("optimizer", self.compile_config["optimizer"].clone());
        Ok(notes)
    }

    /// The class of a layer that needs raw values, if this layer's output reaches one before it meets any weight.
    fn raw_reader(&self, model: &Value, name: &str, seen: &mut HashSet<String>) -> Option<&'static str> {
        let all = layers(model);
        let reads = |&(at, layer): &(usize, &Value)| match layer.get("inbound_nodes") {
            Some(calls) => contains(calls, &|value| value["keras_history"][0] == name),
            None => at > 0 && name_of(&all[at - 1]) == name,
        };
        all.iter().enumerate().filter(reads).find_map(|(_, layer)| {
            let found =
                NEED_RAW_VALUES.into_iter().find(|class| contains(layer, &|value| value["class_name"] == *class));
            let name = name_of(layer);
            let passes_on = self.model.layer(&name).is_ok_and(|layer| layer.params().is_empty());
            found.or_else(|| (passes_on && seen.insert(name.clone())).then(|| self.raw_reader(model, &name, seen))?)
        })
    }
}

/// Adds the layer, and has all that read the input read the layer instead.
fn insert(model: &mut Value, input: &Value) {
    let (source, shape) = (name_of(input), &input["config"]["batch_shape"]);
    let numbered = (0..).map(|number| if number == 0 { "standardize".into() } else { format!("standardize_{number}") });
    let name = numbered.into_iter().find(|name: &String| layers(model).iter().all(|layer| name_of(layer) != *name));
    let name = name.unwrap_or_default();
    // Without a last axis of a known size, all the elements share their statistics.
    let axis = shape.as_array().and_then(|shape| shape[1..].last()?.as_u64()).map(|_| [-1]);
    // In f32 at any precision: raw values may be past the range of f16.
    let config = json!({"name": name, "axis": axis, "dtype": "float32"});
    let mut layer = json!({"module": "keras.layers", "class_name": "Normalization", "config": config});
    let Some(all) = model["config"]["layers"].as_array_mut() else { return };
    if input.get("inbound_nodes").is_some() {
        all.iter_mut().for_each(|layer| redirect(&mut layer["inbound_nodes"], &source, &name));
        let tensor = json!({"shape": shape, "dtype": "float32", "keras_history": [source, 0, 0]});
        layer["inbound_nodes"] =
            json!([{"args": [{"class_name": "__keras_tensor__", "config": tensor}], "kwargs": {}}]);
        layer["name"] = json!(name);
    }
    all.insert(all.iter().rposition(is_input).map_or(0, |at| at + 1), layer);
}

fn redirect(calls: &mut Value, from: &str, to: &str) {
    if calls["keras_history"][0] == from {
        calls["keras_history"][0] = json!(to);
    }
    match calls {
        Value::Array(items) => items.iter_mut().for_each(|item| redirect(item, from, to)),
        Value::Object(items) => items.values_mut().for_each(|item| redirect(item, from, to)),
        _ => {}
    }
}

fn contains(value: &Value, wanted: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| contains(item, wanted)),
        Value::Object(items) => wanted(value) || items.values().any(|item| contains(item, wanted)),
        _ => false,
    }
}

fn layers(model: &Value) -> &[Value] {
    model["config"]["layers"].as_array().map_or(&[], Vec::as_slice)
}

fn is_input(layer: &Value) -> bool {
    layer["class_name"] == "InputLayer"
}

fn name_of(layer: &Value) -> String {
    layer["config"]["name"].as_str().unwrap_or_default().to_owned()
}
