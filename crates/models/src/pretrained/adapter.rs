//! A language model's LoRA adapters, as the folder that `peft` writes and loads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::panic::Location;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tinsmith_formats::{Config, Map, Value, invalid, json};
use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Param, Result, Tensor};

use super::dither::BASE_QUANTIZATION;
use super::files::{Files, is_hub_name};
use super::load::short_list;
use super::names::WeightMapping;
use super::options::{harmless, size};
use super::save::{StagingFolder, metadata};
use super::stored::Stored;
use super::{ModelKind, Pretrained, weights};
use crate::Architecture;
use crate::lora::{self, Adapter};

pub(super) const SETTINGS: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// The first two may hold a chat template, and the last two name the special tokens that it uses.
const TEMPLATE_FILES: [&str; 3] = ["chat_template.jinja", "tokenizer_config.json", "special_tokens_map.json"];

/// Where the adapter came from, and how it was trained. Its weights show which layers it is for.
const HARMLESS: &str = "base_model_name_or_path revision peft_version auto_mapping inference_mode lora_dropout \
    fan_in_fan_out megatron_core qalora_group_size layers_pattern layers_to_transform exclude_modules target_modules";

/// An adapter's folder, whose settings have been read.
#[derive(Clone, Debug)]
pub(super) struct AdapterFiles {
    name: String,
    files: Files,
    rank: usize,
    /// What multiplies the product of its two factors.
    scale: f32,
    /// The ends of the names of layers that it must have weights for.
    targets: Vec<String>,
    /// What the checkpoint was quantized to while the adapter was trained.
    pub base_quantization: Option<DType>,
    has_template: bool,
}

impl Pretrained {
    /// Loads a [`LanguageModel`](crate::LanguageModel) with the LoRA adapter in a folder, or of a name on the hub, that
    /// `peft` or [`save_adapter`](Self::save_adapter) wrote. It stays apart from the weights, so none of it is rounded away,
    /// and it is all that trains. One that was trained on a [quantized](Self::with_quantization) base gets that base by default.
    /// A chat template in its folder replaces the model's.
    #[track_caller]
    pub fn with_adapter(self, name_or_folder: impl AsRef<Path>) -> Result<Self> {
        let (path, here) = (name_or_folder.as_ref(), Location::caller());
        let adapter = self.require_language_model().and_then(|()| AdapterFiles::open(path));
        Ok(Self { adapter: Some(adapter.map_err(|error| error.within(path.display()).at(here))?), ..self })
    }

    /// Writes only the [adapters](Architecture::add_lora) of a language model that was loaded from here, as a folder that
    /// `peft` loads. It appears whole or not at all, and replaces only an empty folder or a saved adapter.
    #[track_caller]
    pub fn save_adapter<M: Architecture>(&self, model: &M, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, here) = (folder.as_ref(), Location::caller());
        save(self, model, folder).map_err(|error| error.within(folder.display()).at(here))
    }

    /// Checks, before a long training, that [`save_adapter`](Self::save_adapter) could write there.
    #[track_caller]
    pub fn check_save_adapter(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, here) = (folder.as_ref(), Location::caller());
        self.adapter_folder(folder).map(drop).map_err(|error| error.within(folder.display()).at(here))
    }

    fn adapter_folder(&self, folder: &Path) -> Result<StagingFolder> {
        self.require_language_model()?;
        let carried =
            Vec::from_iter(self.adapter_with_template().into_iter().flat_map(|_| TEMPLATE_FILES.map(String::from)));
        StagingFolder::start_with(self, folder, &carried, [SETTINGS, WEIGHTS])
    }

    /// The files of an adapter that has a chat template of its own, with which it was trained.
    pub(crate) fn adapter_with_template(&self) -> Option<&Files> {
        self.adapter.as_ref().filter(|adapter| adapter.has_template).map(|adapter| &adapter.files)
    }

    /// What a saved model gets in the file of this name: the base's, unless an adapter's template replaces it.
    pub(super) fn file_to_carry(&self, name: &str) -> Result<Option<Box<dyn Read>>> {
        let found = match self.adapter_with_template().filter(|_| TEMPLATE_FILES.contains(&name)) {
            None => self.files.find(name)?,
            // The base's file of a template would hide one in the adapter's settings.
            Some(files) if name == TEMPLATE_FILES[0] => files.find(name)?,
            // The base's special tokens hold unless the adapter names others.
            Some(files) => {
                let mut settings = self.files.json(name)?.unwrap_or_default();
                settings.remove("chat_template");
                settings.extend(files.json(name)?.into_iter().flatten().filter(|(_, value)| !value.is_null()));
                let text = (!settings.is_empty()).then(|| format!("{:#}\n", Value::Object(settings)));
                return Ok(text.map(|text| Box::new(Cursor::new(text)) as _));
            }
        };
        found.map(|path| Ok(Box::new(File::open(path)?) as _)).transpose()
    }

    fn require_language_model(&self) -> Result<()> {
        let reason = "only a language model such as Llama or GPT-2 can have one in a folder of its own";
        let is_one = self.kind() == ModelKind::LanguageModel;
        if is_one { Ok(()) } else { Err(Error::new(ErrorKind::Argument, "adapter", reason)) }
    }
}

/// The layer that a stored kernel belongs to.
fn layer_of(kernel: &str) -> &str {
    kernel.trim_end_matches(".weight")
}

/// What `peft` calls a kernel's factors, which are `[rank, inputs]` and `[outputs, rank]`.
fn factor_names(kernel: &str) -> [String; 2] {
    ["A", "B"].map(|factor| format!("base_model.model.{}.lora_{factor}.weight", layer_of(kernel)))
}

impl AdapterFiles {
    fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() && (path.exists() || !path.to_str().is_some_and(is_hub_name)) {
            let fault = if path.exists() { "it is a file" } else { "there is no such folder" };
            let reason = format!("{fault}; name the adapter's folder, which has {SETTINGS} and {WEIGHTS}");
            return Err(Error::new(ErrorKind::Io, "cannot open it", reason));
        }
        let files = Files::open(path)?;
        let json = files.json(SETTINGS)?.ok_or_else(|| files.missing(SETTINGS, ""))?;
        let (rank, scale) = Config::read(SETTINGS, &json, read_settings)?;
        let stored = weights::list_file(&files.need(WEIGHTS)?).map_err(|error| error.within(WEIGHTS))?;
        let (name, base_quantization) = (path.display().to_string(), stored.first().and_then(|tensor| tensor.base));
        if let Some(other) = base_quantization.filter(|dtype| ![DType::Q4_0, DType::Q8_0].contains(dtype)) {
            return Err(Error::new(ErrorKind::Data, BASE_QUANTIZATION, format!("\"{other}\" is not supported")));
        }
        let names_one = |settings: Map<String, Value>| settings.get("chat_template").is_some_and(|it| !it.is_null());
        let has_template =
            files.find(TEMPLATE_FILES[0])?.is_some() || files.json(TEMPLATE_FILES[1])?.is_some_and(names_one);
        Ok(Self { name, files, rank, scale, targets: targets(&json), base_quantization, has_template })
    }

    /// The adapters for a model's weights, on the current device, each with its kernel.
    pub fn read(&self, mappings: &[WeightMapping]) -> Result<Vec<(Param, Adapter)>> {
        self.try_read(mappings).map_err(|error| error.within(&self.name))
    }

    fn try_read(&self, mappings: &[WeightMapping]) -> Result<Vec<(Param, Adapter)>> {
        let stored = weights::list_file(&self.files.need(WEIGHTS)?).map_err(|error| error.within(WEIGHTS))?;
        let mut stored = BTreeMap::from_iter(stored.into_iter().map(|tensor| (tensor.name.clone(), tensor)));
        if stored.is_empty() {
            return Err(misfit("it has no weights".into()));
        }
        let mut adapters = Vec::new();
        for mapping in mappings.iter().filter(|mapping| mapping.is_kernel && mapping.layer.starts_with("blocks/")) {
            adapters.extend(self.adapter(mapping, &mut stored)?.map(|adapter| (mapping.param.clone(), adapter)));
        }
        if !stored.is_empty() {
            return Err(misfit(format!("surplus: {}", short_list(&Vec::from_iter(stored.keys())))));
        }
        self.files.adopt();
        Device::current().flush().map(|()| adapters)
    }

    /// Takes a kernel's factors out of `stored`. Queries, keys and values are one kernel here, so their adapters are set
    /// side by side, each with zeros for the others' outputs, unless they share their first factor as ours do.
    fn adapter(&self, mapping: &WeightMapping, stored: &mut BTreeMap<String, Stored>) -> Result<Option<Adapter>> {
        let (mut downs, mut ups, mut before) = (Vec::new(), Vec::<Tensor>::new(), 0);
        for (kernel, outputs) in &mapping.parts {
            let [down, up] = factor_names(kernel);
            let is_target = self.targets.iter().any(|end| layer_of(kernel).ends_with(&format!(".{end}")));
            if is_target || stored.contains_key(&down) {
                let down = take(stored, &down, [self.rank, mapping.shape[0]])?;
                let up = Tensor::from_vec(take(stored, &up, [*outputs, self.rank])?, [*outputs, self.rank])?;
                let up = up.transpose()?.pad([(0, 0), (before, mapping.shape[1] - before - outputs)], 0.0)?;
                match downs.iter().position(|other| *other == down) {
                    Some(same) => ups[same] = (&ups[same] + up)?,
                    None => {
                        downs.push(down);
                        ups.push(up);
                    }
                }
            }
            before += outputs;
        }
        let joined = || {
            let down = Tensor::from_vec(downs.concat(), [downs.len() * self.rank, mapping.shape[0]])?;
            Adapter::from_factors(down.transpose()?, Tensor::concat(&ups, 0)?, self.scale)
        };
        (!downs.is_empty()).then(joined).transpose()
    }
}

fn take(stored: &mut BTreeMap<String, Stored>, name: &str, shape: [usize; 2]) -> Result<Vec<f32>> {
    match stored.remove(name) {
        Some(tensor) if tensor.shape == shape => tensor.to_floats(),
        Some(tensor) => Err(misfit(format!("{name} is {:?}, not {shape:?}", tensor.shape))),
        None => Err(misfit(format!("missing: {name}"))),
    }
}

fn misfit(reason: String) -> Error {
    Error::new(ErrorKind::Data, "the adapter does not fit the model", reason)
}

/// The rank and the scale. `peft` gains options often, so one that is unknown is accepted while it is off.
fn read_settings(config: &mut Config<'_>) -> tinsmith_formats::Result<(usize, f32)> {
    config.only("peft_type", json!("LORA"))?;
    config.only("bias", json!("none"))?;
    let (rank, alpha) = (size(config, "r", 8)?, config.optional::<f32>("lora_alpha")?.unwrap_or(8.0));
    let divisor = if config.optional("use_rslora")?.unwrap_or(false) { (rank as f32).sqrt() } else { rank as f32 };
    harmless(config, HARMLESS);
    for option in config.unread() {
        let Some(value) = config.peek(option) else { continue };
        let is_plain = match option {
            "task_type" => value.is_null() || value == "CAUSAL_LM",
            // Most other starts change the base's weights.
            "init_lora_weights" => value.is_boolean() || value == "gaussian",
            _ => [Value::Null, json!(false), json!({}), json!([])].contains(value),
        };
        if is_plain {
            config.harmless(option);
        }
    }
    Ok((rank, alpha / divisor))
}

/// None, if a pattern or a list of layers narrows them.
fn targets(settings: &Map<String, Value>) -> Vec<String> {
    let is_set = |option: &&str| settings.get(*option).is_some_and(|value| !value.is_null());
    let is_narrowed = ["layers_to_transform", "exclude_modules"].iter().any(is_set);
    let names = settings.get("target_modules").and_then(Value::as_array).filter(|_| !is_narrowed);
    names.into_iter().flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect()
}

fn save<M: Architecture>(source: &Pretrained, model: &M, folder: &Path) -> Result<()> {
    let draft = source.adapter_folder(folder)?;
    let (mappings, adapters) = (model.names().mappings(model)?, Adapter::all_of(model));
    // `peft` takes one rank, and separate adapters for queries, keys and values have become one of a higher rank.
    let Some(rank) = adapters.iter().map(|(_, adapter)| adapter.factors()[1].shape()[0]).max() else {
        return Err(Error::new(ErrorKind::Argument, "the model", "it must have adapters"));
    };
    let (mut tensors, mut adapted, mut others, mut is_transposed) = (Vec::new(), Vec::new(), Vec::new(), false);
    for mapping in mappings.iter().filter(|mapping| mapping.is_kernel) {
        let layers = mapping.parts.iter().map(|(kernel, _)| layer_of(kernel));
        let Some([down, up]) = Adapter::of(&adapters, &mapping.param).map(Adapter::factors) else {
            others.extend(layers);
            continue;
        };
        let widened = |factor: Tensor| factor.pad([(0, rank - factor.dim(0)?), (0, 0)], 0.0);
        let ups = widened(up)?.split_sizes(Vec::from_iter(mapping.parts.iter().map(|part| part.1)), 1)?;
        let down = widened(down.transpose()?)?;
        // Queries, keys and values each get a copy of the factor that they share.
        for ((kernel, _), up) in mapping.parts.iter().zip(ups) {
            for (name, factor) in factor_names(kernel).into_iter().zip([down.clone(), up.transpose()?]) {
                tensors.push((name, factor.shape().to_vec(), factor.to_bytes()?));
            }
        }
        adapted.extend(layers);
        is_transposed = !mapping.outputs_first;
    }
    // A name's last part stands for that layer in every block.
    let targets = BTreeSet::from_iter(adapted.into_iter().map(|layer| {
        let end = layer.rsplit('.').next().unwrap_or(layer);
        if others.iter().any(|other| other.ends_with(&format!(".{end}"))) { layer } else { end }
    }));
    let settings = json!({
        "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": source.name, "inference_mode": true,
        "r": rank, "lora_alpha": rank * lora::SCALE as usize, "lora_dropout": 0.0, "bias": "none",
        "target_modules": targets, "fan_in_fan_out": is_transposed,
    });
    draft.write(SETTINGS, |file| Ok(writeln!(file, "{settings:#}")?))?;
    let views =
        tensors.iter().map(|(name, shape, bytes)| Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytes)?)));
    // The base's type is not among the settings, since `peft` warns of one that it does not know.
    let metadata = Some(metadata(source.holding().quantization));
    let bytes = views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, metadata));
    draft.write(WEIGHTS, |file| Ok(file.write_all(&bytes.map_err(invalid)?)?))?;
    draft.finish()
}
