//! Filling a model from its checkpoint.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use tinsmith_layers::tensor::{Bytes, DType, Device, Error, ErrorKind, Random, Result, Tensor};
use tinsmith_layers::{Initializer, next_seed, with_blank_weights};

use super::Pretrained;
use super::names::{Names, WeightMapping, is_buffer, is_of_a_head};
use super::weights::{self, Stored};
use crate::{Architecture, TransformerConfig};

/// After this many elements the loader waits for the device, so that uploads do not pile up on the host.
const IN_FLIGHT: usize = 1 << 24;

/// A model from a checkpoint, and how the two differed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<M> {
    /// The model, on the device that was current.
    pub model: M,
    /// The weights of a new head, which were drawn at random and need training.
    pub new_weights: Vec<String>,
    /// The checkpoint's weights for heads that this model does not have.
    pub unused_weights: Vec<String>,
    /// What the user should be told, those two included.
    pub notes: Vec<String>,
}

pub(super) fn load<M: Architecture>(source: &Pretrained) -> Result<Loaded<M>> {
    let mut notes = Vec::new();
    let mut model = with_blank_weights(usize::MAX, || M::build(source, &mut notes))?;
    let names = model.names();
    let mut mappings = names.mappings(&model)?;
    // The blanks go before anything runs, and so never take memory.
    let nothing = Tensor::zeros([0])?;
    mappings.iter().try_for_each(|mapping| mapping.param.replace(&nothing))?;

    let class = source.options.class.as_ref().unwrap_or(&names.class);
    let new_head = M::CLASSIFIES && (*class != names.class || source.labels() != source.options.labels);
    if new_head && source.new_labels.is_none() {
        let reason = format!("it is a {class}, not a {}; fine-tune it on labels of your own first", names.class);
        return Err(Error::new(ErrorKind::Data, "the checkpoint has no weights for a classifier", reason));
    }
    let mut stored = by_plain_name(weights::list(&source.files)?, &names)?;
    let may_be_new = M::CLASSIFIES && source.new_labels.is_some();
    let is_new = |mapping: &WeightMapping| match &*mapping.layer {
        "head" | "pooler" if !stored.contains_key(&names.plain(&mapping.parts[0].0)) => may_be_new,
        layer => layer == "head" && new_head,
    };
    let new = Vec::from_iter(mappings.extract_if(.., |mapping| is_new(mapping)));
    let mut found = take_mapped_tensors(mappings, &mut stored, &names)?;

    // While the largest is held twice, little else is held yet.
    found.sort_by_key(|(mapping, _)| Reverse(mapping.shape.iter().product::<usize>()));
    let weights =
        found.iter().map(|(mapping, _)| mapping).chain(&new).map(|mapping| mapping.shape.iter().product::<usize>());
    let weights = weights.sum();
    fill(source, &found, &new).map_err(|error| out_of_memory(error, weights, source.dtype))?;
    source.files.adopt();
    source.adapter.iter().try_for_each(|adapter| adapter.add_to(&mut model))?;

    let new_weights = Vec::from_iter(new.into_iter().flat_map(|mapping| mapping.parts).map(|part| part.0));
    let unused_weights = Vec::from_iter(stored.into_values().map(|tensor| tensor.name));
    if !unused_weights.is_empty() {
        notes.push(format!("weights of another head are not used: {}", short_list(&unused_weights)));
    }
    if !new_weights.is_empty() {
        notes.push(format!("weights that are new, and need training: {}", short_list(&new_weights)));
    }
    Ok(Loaded { model, new_weights, unused_weights, notes })
}

/// Gives each weight its stored value, or for a new one a draw.
fn fill(source: &Pretrained, found: &[(WeightMapping, Vec<Stored>)], new: &[WeightMapping]) -> Result<()> {
    let dtype_of = |mapping: &WeightMapping| if mapping.is_norm { DType::F32 } else { source.dtype };
    let (device, mut in_flight) = (Device::current(), 0);
    for (mapping, parts) in found {
        let value = weights::read(mapping, &Vec::from_iter(parts), dtype_of(mapping))?;
        mapping.param.replace(&value)?;
        in_flight += value.size();
        if in_flight >= IN_FLIGHT {
            in_flight = 0;
            device.wait()?;
        }
    }
    let kernels = source.transformer().unwrap_or_else(|_| TransformerConfig::bert_base()).initializer();
    for mapping in new {
        let initializer = if mapping.shape.len() > 1 { kernels } else { Initializer::Zeros };
        mapping
            .param
            .replace(&initializer.sample(&mapping.shape, &mut Random::new(next_seed()))?.cast(dtype_of(mapping))?)?;
    }
    device.wait()
}

/// Rewords a refusal for lack of memory, whose usual advice is a smaller batch, for weights that do not fit.
fn out_of_memory(error: Error, weights: usize, dtype: DType) -> Error {
    let Some(shortage) = error.shortage() else { return error };
    let [halves, singles, limit] = [2 * weights, 4 * weights, shortage.limit].map(Bytes);
    let (size, remedy) = match dtype.is_narrow() {
        true => (format!("{halves} in {dtype}"), String::new()),
        false => (
            format!("{singles} in f32"),
            format!("16 bits, for inference (`--precision f16` or `bf16`, {halves}), or "),
        ),
    };
    let reason = format!(
        "the weights take at least {size}, and there is no room for them under the limit of {limit}. \
         Try {remedy}a smaller model, or a higher limit (`--memory-limit`)"
    );
    Error::new(ErrorKind::Memory, "out of memory", reason).with_shortage(shortage)
}

fn by_plain_name(tensors: Vec<Stored>, names: &Names) -> Result<BTreeMap<String, Stored>> {
    let mut all = BTreeMap::new();
    for tensor in tensors.into_iter().filter(|tensor| !is_buffer(&tensor.name)) {
        if let Some(twin) = all.insert(names.plain(&tensor.name), tensor) {
            return Err(Error::new(ErrorKind::Data, format!("weight `{}`", twin.name), "it is stored twice"));
        }
    }
    Ok(all)
}

/// Takes each mapping's tensors out of `stored`, where only other heads may remain.
fn take_mapped_tensors(
    mappings: Vec<WeightMapping>,
    stored: &mut BTreeMap<String, Stored>,
    names: &Names,
) -> Result<Vec<(WeightMapping, Vec<Stored>)>> {
    let (mut found, mut missing, mut misshapen) = (Vec::new(), Vec::new(), Vec::new());
    for mapping in mappings {
        let mut parts = Vec::new();
        for (name, outputs) in &mapping.parts {
            match (stored.remove(&names.plain(name)), mapping.stored_shape(*outputs)) {
                (Some(tensor), shape) if tensor.shape == shape => parts.push(tensor),
                (Some(tensor), shape) => {
                    misshapen.push(format!("{} is {:?}, not {shape:?}", tensor.name, tensor.shape))
                }
                (None, _) => missing.push(name.clone()),
            }
        }
        found.push((mapping, parts));
    }
    let surplus = stored.iter().filter(|(plain, _)| !is_of_a_head(plain)).map(|(_, tensor)| tensor.name.clone());
    let faults = [("missing", missing), ("misshapen", misshapen), ("surplus", surplus.collect())];
    let faults = faults.iter().filter(|(_, weights)| !weights.is_empty());
    let faults = Vec::from_iter(faults.map(|(fault, weights)| format!("{fault}: {}", short_list(weights))));
    match faults.is_empty() {
        true => Ok(found),
        false => Err(Error::new(ErrorKind::Data, "the weights do not fit config.json", faults.join("; "))),
    }
}

pub(super) fn short_list(names: &[impl Display]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(names.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
