//! The files that `sentence-transformers` adds to a checkpoint, from its version 2 to its version 6.

use tinsmith_formats::{Config, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::Pretrained;
use super::options::harmless;
use crate::sentence::Pooling;

const MODULES: &str = "modules.json";
const SETTINGS: &str = "config_sentence_transformers.json";
const TEXT_SETTINGS: &str = "sentence_bert_config.json";

/// Each pooling's name, and the switch that older versions have for it. Switches join their results in this order.
const POOLINGS: [(&str, &str, Pooling); 4] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::RootMean),
];

/// One step of a model.
struct Module {
    /// With its Python module.
    class: String,
    folder: String,
}

impl Module {
    fn kind(&self) -> &str {
        self.class.rsplit('.').next().unwrap_or_default()
    }

    /// The file with its options. A normalization had none while its class was in `models`.
    fn settings(&self) -> Option<String> {
        let has_none = self.kind() == "Transformer" || self.class.ends_with("models.Normalize");
        (!has_none).then(|| format!("{}/config.json", self.folder))
    }
}

impl Pretrained {
    /// Internal: whether a text encoder says how to make one vector of a sentence.
    #[doc(hidden)]
    pub fn embeds_sentences(&self) -> Result<bool> {
        Ok(self.modules()?.is_some())
    }

    /// If a text encoder has such settings, the most tokens in a text, and whether texts are lowercased.
    #[cfg(feature = "text")]
    pub(crate) fn sentence_text_settings(&self) -> Result<Option<(Option<usize>, bool)>> {
        if self.kind() != super::ModelKind::TextEncoder {
            return Ok(None);
        }
        let Some(json) = self.files.json(TEXT_SETTINGS)? else { return Ok(None) };
        Config::read(TEXT_SETTINGS, &json, |config| {
            // The first three say what the model gives, which `sentence_steps` checks.
            harmless(config, "transformer_task modality_config module_output_name unpad_inputs");
            Ok(Some((config.optional("max_seq_length")?, config.optional("do_lower_case")?.unwrap_or(false))))
        })
    }

    /// The poolings, whose results are joined, and whether that is then normalized.
    pub(super) fn sentence_steps(&self, notes: &mut Vec<String>) -> Result<(Vec<Pooling>, bool)> {
        let Some(modules) = self.modules()? else {
            notes.push(format!("the checkpoint has no {MODULES}, so tokens are averaged, and not normalized"));
            return Ok((vec![Pooling::Mean], false));
        };
        let unsupported = |what: String| {
            let reason = format!("{what} is not supported, only a Transformer, a Pooling and perhaps a Normalize");
            Err(Error::new(ErrorKind::Data, MODULES, reason))
        };
        if modules.len() < 2 {
            return unsupported("a model with no pooling".into());
        }
        let mut poolings = Vec::new();
        for (place, module) in modules.iter().enumerate() {
            match (place, module.kind(), module.settings()) {
                (0, "Transformer", _) if module.folder.is_empty() => self.read_optional(TEXT_SETTINGS, transformer)?,
                (1, "Pooling", Some(name)) => {
                    let json = self.files.json(&name)?.ok_or_else(|| self.files.missing(&name, ""))?;
                    poolings = Config::read(&name, &json, pooling)?;
                }
                (2, "Normalize", name) => name.iter().try_for_each(|name| self.read_optional(name, normalization))?,
                (_, kind, _) => return unsupported(format!("the module `{kind}` in {:?}", module.folder)),
            }
        }
        self.read_optional(SETTINGS, |config| {
            harmless(config, "__version__ model_type prompts similarity_fn_name");
            Ok(["default_prompt_name", "truncate_dim"]
                .iter()
                .try_for_each(|option| config.only(option, Value::Null))?)
        })?;
        Ok((poolings, modules.len() == 3))
    }

    /// The names of all these files.
    pub(super) fn sentence_files(&self) -> Result<Vec<String>> {
        let modules = self.modules()?.unwrap_or_default();
        Ok(modules
            .iter()
            .filter_map(Module::settings)
            .chain([MODULES, SETTINGS, TEXT_SETTINGS].map(String::from))
            .collect())
    }

    fn modules(&self) -> Result<Option<Vec<Module>>> {
        let Some(modules) = self.files.value(MODULES)? else { return Ok(None) };
        let read = |module: &Value| {
            Some(Module { class: module["type"].as_str()?.into(), folder: module["path"].as_str()?.into() })
        };
        let modules = modules.as_array().and_then(|modules| modules.iter().map(read).collect());
        modules.map(Some).ok_or_else(|| Error::new(ErrorKind::Data, MODULES, "each module needs a `type` and a `path`"))
    }

    fn read_optional(&self, name: &str, read: impl FnOnce(&mut Config<'_>) -> Result<()>) -> Result<()> {
        Config::read(name, &self.files.json(name)?.unwrap_or_default(), read)
    }
}

/// The pooling must be given the last block's vectors of a text.
fn transformer(config: &mut Config<'_>) -> Result<()> {
    harmless(config, "max_seq_length do_lower_case unpad_inputs");
    config.only("transformer_task", json!("feature-extraction"))?;
    config
        .only("modality_config", json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}}))?;
    Ok(config.only("module_output_name", json!("token_embeddings"))?)
}

fn pooling(config: &mut Config<'_>) -> Result<Vec<Pooling>> {
    harmless(config, "word_embedding_dimension embedding_dimension include_prompt");
    config.only("pooling_mode_weightedmean_tokens", json!(false))?;
    config.only("pooling_mode_lasttoken", json!(false))?;
    let mut switched = Vec::new();
    for (_, switch, pooling) in POOLINGS {
        switched.extend((config.optional(switch)? == Some(true)).then_some(pooling));
    }
    let names = match config.optional("pooling_mode")? {
        None if switched.is_empty() => return Ok(vec![Pooling::Mean]),
        None => return Ok(switched),
        Some(Value::Array(names)) if !names.is_empty() => names,
        Some(name) => vec![name],
    };
    let named = |name: &Value| match POOLINGS.iter().find(|(known, ..)| name == known) {
        Some(&(.., pooling)) => Ok(pooling),
        None => Err(config.error("pooling_mode", format!("{name} is not supported")).into()),
    };
    names.iter().map(named).collect()
}

fn normalization(config: &mut Config<'_>) -> Result<()> {
    config.only("module_input_name", json!("sentence_embedding"))?;
    Ok(config.only("module_output_name", json!("sentence_embedding"))?)
}
