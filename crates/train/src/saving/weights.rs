//! Weights alone, as `.weights.h5` or safetensors.

use std::collections::{HashMap, HashSet};
use std::panic::Location;
use std::path::Path;

use tinsmith_formats::files::{self, Archive, Array, Arrays, Values};
use tinsmith_layers::Layer;
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Error, ErrorKind, Param, Result, Tensor};

pub(super) const OPTIMIZER: &str = "optimizer/";

/// Saves the weights and state of any model, your own layers included, whole or not at all.
///
/// A name that ends in `.weights.h5` gives Keras's layout, which Keras loads into the same model. One that ends in
/// `.safetensors` names each weight by its [path](tinsmith_tensor::Module::named_params).
#[track_caller]
pub fn save_weights(model: &dyn Layer, path: impl AsRef<Path>) -> Result<()> {
    let (path, here) = (path.as_ref(), Location::caller());
    let save = || match extension(path).as_str() {
        "h5" if !ranks::is_first() => Ok(()),
        "h5" => Ok(files::write_hdf5(path, &to_arrays(&keras_paths(model))?)?),
        "safetensors" => save_safetensors(&model.named_params(), path),
        _ => Err(Error::new(ErrorKind::Argument, path.display(), "the name must end in .weights.h5 or .safetensors")),
    };
    save().map_err(|error| error.at(here))
}

pub(crate) fn save_safetensors(params: &[(String, Param)], path: &Path) -> Result<()> {
    if extension(path) != "safetensors" {
        return Err(Error::new(ErrorKind::Argument, path.display(), "the name must end in .safetensors"));
    }
    if ranks::is_first() { Ok(files::write_safetensors(path, &to_arrays(params)?)?) } else { Ok(()) }
}

/// Fills a built model from a `.weights.h5`, `.safetensors` or `.keras` file.
///
/// The file must hold exactly the model's weights, apart from an optimizer's state. If not, none is changed.
#[track_caller]
pub fn load_weights(model: &dyn Layer, path: impl AsRef<Path>) -> Result<()> {
    let (path, here) = (path.as_ref(), Location::caller());
    let load = || {
        let (mut arrays, params) = match extension(path).as_str() {
            "safetensors" => (files::read_safetensors(path)?, model.named_params()),
            "h5" => (files::read_hdf5(path)?, keras_paths(model)),
            "keras" => (Archive::read(path)?.weights, keras_paths(model)),
            _ => {
                let reason = "the name must end in .weights.h5, .safetensors or .keras";
                return Err(Error::new(ErrorKind::Argument, path.display(), reason));
            }
        };
        fill(model, &params, &mut arrays).map_err(|error| error.within(path.display()))
    };
    load().map_err(|error| error.at(here))
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Each parameter with its path in a Keras weights file, such as `layers/dense_1/vars/0`.
pub(super) fn keras_paths(model: &dyn Layer) -> Vec<(String, Param)> {
    let mut counts = HashMap::new();
    let number = |(group, param): (String, Param)| {
        let count = *counts.entry(group.clone()).and_modify(|count| *count += 1).or_insert(0);
        (if group.is_empty() { format!("vars/{count}") } else { format!("{group}/vars/{count}") }, param)
    };
    model.variables().into_iter().map(number).collect()
}

pub(super) fn to_arrays(params: &[(String, Param)]) -> Result<Arrays> {
    let arrays = params.iter().map(|(path, param)| Ok((path.clone(), to_array(&param.value())?)));
    match arrays.collect::<Result<Arrays>>()? {
        arrays if arrays.len() == params.len() => Ok(arrays),
        _ => Err(Error::new(ErrorKind::Argument, "model", "two of its weights have the same path")),
    }
}

pub(crate) fn to_array(tensor: &Tensor) -> Result<Array> {
    let values = if tensor.dtype().is_float() { Values::F32(tensor.to_vec()?) } else { Values::I32(tensor.to_vec()?) };
    Ok(Array { shape: tensor.shape().to_vec(), values })
}

pub(crate) fn to_tensor(Array { shape, values }: Array) -> Result<Tensor> {
    match values {
        Values::F32(values) => Tensor::from_vec(values, shape),
        Values::I32(values) => Tensor::from_vec(values, shape),
        _ => Err(Error::new(ErrorKind::DType, "array", "no tensor holds its type")),
    }
}

/// Moves the model's arrays into it, once all are known to fit. What is left is the state of training.
pub(super) fn fill(model: &dyn Layer, params: &[(String, Param)], arrays: &mut Arrays) -> Result<()> {
    // Versions of Keras differ in which sublayers have private names, such as `_key_dense`.
    let spellings: HashMap<_, _> = arrays.keys().map(|path| (path.replace("/_", "/"), path.clone())).collect();
    for (path, param) in params {
        if !arrays.contains_key(path) {
            let found = spellings.get(&path.replace("/_", "/")).and_then(|other| arrays.remove(other));
            arrays.extend(found.map(|array| (path.clone(), array)));
        }
        let shape = param.value().shape().to_vec();
        let reason = match arrays.get(path) {
            Some(array) if array.shape == shape => continue,
            Some(array) => format!("its shape is {shape:?}, but the file's `{path}` has {:?}", array.shape),
            None => format!("the file has no `{path}` for it"),
        };
        let name = model.named_params().into_iter().find(|(_, other)| other == param).map(|(name, _)| name);
        return Err(Error::new(ErrorKind::Data, name.as_ref().unwrap_or(path), reason));
    }
    let wanted: HashSet<_> = params.iter().map(|(path, _)| path).collect();
    if let Some(path) = arrays.keys().find(|path| !wanted.contains(path) && !is_training_state(path)) {
        return Err(Error::new(ErrorKind::Data, format!("`{path}`"), "the model has no weight for it"));
    }
    let mut values = Vec::new();
    for ((_, param), array) in params.iter().filter_map(|pair| Some((pair, arrays.remove(&pair.0)?))) {
        let old = param.value();
        values.push((param, old.device().scope(|| to_tensor(array))?.cast(old.dtype())?));
    }
    values.into_iter().try_for_each(|(param, value)| param.assign(&value))
}

/// A nested model that was once compiled has an optimizer of its own, and some versions of Keras save metrics' sums.
fn is_training_state(path: &str) -> bool {
    path.split('/').any(|part| matches!(part, "optimizer" | "metrics" | "_metrics"))
}
