//! Filling a model from its checkpoint.

use std::collections::BTreeMap;
use std::fmt::Display;

use tinsmith_layers::tensor::{Bytes, DType, Device, Error, ErrorKind, Random, Result, Tensor};
use tinsmith_layers::{Initializer, next_seed, with_blank_weights};

use super::Pretrained;
use super::fill::{Weight, fill};
use super::holding::common_type;
use super::names::{Names, WeightMapping, is_buffer, is_of_a_head};
use super::stored::Stored;
use super::weights;
use crate::lora::Adapter;
use crate::{Architecture, TransformerConfig};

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

/// A model with no weights yet, and where its checkpoint has them.
pub(super) struct Located<M> {
    pub model: M,
    /// Those that are stored, in the model's order.
    pub weights: Vec<Weight>,
    /// All of them, under `transformers`' names.
    pub mappings: Vec<WeightMapping>,
    new: Vec<WeightMapping>,
    unused: Vec<String>,
    notes: Vec<String>,
}

pub(super) fn locate<M: Architecture>(source: &Pretrained) -> Result<Located<M>> {
    let mut notes = Vec::new();
    let model = with_blank_weights(usize::MAX, || M::build(source, &mut notes))?;
    let names = if source.is_gguf() { model.names().in_gguf() } else { model.names() };
    let (mappings, mut wanted) = (model.names().mappings(&model)?, names.mappings(&model)?);
    // The blanks go before anything runs, and so never take memory.
    let nothing = Tensor::zeros([0])?;
    mappings.iter().try_for_each(|mapping| mapping.param.replace(&nothing))?;

    let class = source.options.class.as_ref().unwrap_or(&names.class);
    let new_head = M::CLASSIFIES && (*class != names.class || source.labels() != source.options.labels);
    if new_head && source.new_labels.is_none() {
        let reason = format!("it is a {class}, not a {}; fine-tune it on labels of your own first", names.class);
        return Err(Error::new(ErrorKind::Data, "the checkpoint has no weights for a classifier", reason));
    }
    let (listed, settings) = match source.gguf() {
        Some(file) => (file.weights(&source.transformer()?), "the file's settings"),
        None => (weights::list(&source.files)?, super::CONFIG),
    };
    let mut stored = by_plain_name(listed, &names)?;
    let may_be_new = M::CLASSIFIES && source.new_labels.is_some();
    let is_new = |mapping: &WeightMapping| match &*mapping.layer {
        "head" | "pooler" if !stored.contains_key(&names.plain(&mapping.parts[0].0)) => may_be_new,
        layer => layer == "head" && new_head,
    };
    let new = Vec::from_iter(wanted.extract_if(.., |mapping| is_new(mapping)));
    let weight = |(mapping, parts): (WeightMapping, Vec<Stored>)| {
        Ok(Weight { dtype: source.holding().dtype(&mapping, common_type(&parts)?), mapping, parts })
    };
    let weights = take_mapped_tensors(wanted, &mut stored, &names, settings)?.into_iter().map(weight);
    let (weights, unused) = (weights.collect::<Result<_>>()?, stored.into_values().map(|it| it.name).collect());
    Ok(Located { model, weights, mappings, new, unused, notes })
}

pub(super) fn load<M: Architecture>(source: &Pretrained) -> Result<Loaded<M>> {
    let Located { mut model, weights, mappings, new, unused: unused_weights, mut notes } = locate::<M>(source)?;
    // An adapter that does not fit is refused before the long work.
    let adapters = source.adapter.as_ref().map_or(Ok(Vec::new()), |adapter| adapter.read(&mappings))?;
    let filled = fill(&weights).and_then(|()| draw(source, &new)).and_then(|()| Device::current().wait());
    filled.map_err(|error| out_of_memory(error, source, &weights))?;
    source.files.adopt();
    if !adapters.is_empty() {
        model.set_trainable(false);
    }
    for mut target in model.lora_targets() {
        target.set(Adapter::of(&adapters, target.kernel()).cloned());
    }

    notes.extend(quantization_note(source, &weights));
    let new_weights = Vec::from_iter(new.into_iter().flat_map(|mapping| mapping.parts).map(|part| part.0));
    if !unused_weights.is_empty() {
        notes.push(format!("weights of another head are not used: {}", short_list(&unused_weights)));
    }
    if !new_weights.is_empty() {
        notes.push(format!("weights that are new, and need training: {}", short_list(&new_weights)));
    }
    Ok(Loaded { model, new_weights, unused_weights, notes })
}

/// Gives each weight of a new head its first value.
fn draw(source: &Pretrained, new: &[WeightMapping]) -> Result<()> {
    let kernels = source.transformer().unwrap_or_else(|_| TransformerConfig::bert_base()).initializer();
    for mapping in new {
        let initializer = if mapping.shape.len() > 1 { kernels } else { Initializer::Zeros };
        let value = initializer.sample(&mapping.shape, &mut Random::new(next_seed()))?;
        mapping.param.replace(&value.cast(source.holding().dtype(mapping, DType::F32))?)?;
    }
    Ok(())
}

/// Says so where the quantization is not simply the one that was asked for.
pub(super) fn quantization_note(source: &Pretrained, weights: &[Weight]) -> Option<String> {
    let dtype = source.holding().quantization?;
    let kernels = || weights.iter().filter(|weight| weight.mapping.is_kernel);
    let is_stored_so = |weight: &Weight| weight.parts[0].dtype().is_ok_and(DType::is_quantized);
    match kernels().filter(|weight| !weight.dtype.is_quantized()).count() {
        _ if kernels().any(is_stored_so) => Some("weights that are quantized already stay as they are".into()),
        _ if source.holding.quantization.is_none() => {
            Some(format!("it is quantized to {dtype}, as it was when the adapter was trained"))
        }
        0 => None,
        left => Some(format!("matrices that are not quantized, since their inputs are no multiple of 32: {left}")),
    }
}

/// Rewords a refusal for lack of memory, whose usual advice is a smaller batch, for weights that do not fit.
fn out_of_memory(error: Error, source: &Pretrained, weights: &[Weight]) -> Error {
    let Some(shortage) = error.shortage() else { return error };
    let (bytes, count) = weights.iter().fold((0, 0), |sums, weight| (sums.0 + weight.bytes(), sums.1 + weight.size()));
    let largest_kernel =
        weights.iter().max_by_key(|weight| (weight.mapping.layer.starts_with("blocks/"), weight.size()));
    let (dtype, mut remedies) = (largest_kernel.map_or(DType::F32, |weight| weight.dtype), String::new());
    if dtype == DType::F32 {
        remedies += &format!("16 bits, for inference (`--precision f16` or `bf16`, {}), or ", Bytes(2 * count));
    }
    if source.kind() == super::ModelKind::LanguageModel && !dtype.is_quantized() {
        remedies += "quantized weights (`--quantize 8` or `4`), or ";
    }
    let reason = format!(
        "the weights take at least {} in {dtype}, and there is no room for them under the limit of {}. \
         Try {remedies}a smaller model, or a higher limit (`--memory-limit`)",
        Bytes(bytes),
        Bytes(shortage.limit),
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
    settings: &str,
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
        false => Err(Error::new(ErrorKind::Data, format!("the weights do not fit {settings}"), faults.join("; "))),
    }
}

pub(super) fn short_list(names: &[impl Display]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(names.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
