//! A language model in one GGUF file, as llama.cpp's converter writes it.

#[cfg(feature = "text")]
mod describe;
#[cfg(feature = "text")]
mod export;
mod settings;

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use tinsmith_formats::gguf::{ElementType, Header, Metadata, TensorInfo, Value};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::dither::parse_base;
use super::files::unreadable;
use super::stored::Stored;
use crate::TransformerConfig;
use crate::transformer::Naming;

const ARCHITECTURE: &str = "general.architecture";
/// Ours: the type that the matrices of floats were held in while they were tuned.
const BASE_QUANTIZATION: &str = "tinsmith.base_quantization";
pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";

/// Tensors that hold settings: what divides the frequency of each pair that rotates.
const ROPE_FACTORS: &str = "rope_freqs.weight";
const LONG_ROPE_FACTORS: [&str; 2] = ["rope_factors_short.weight", "rope_factors_long.weight"];

/// A file has room for three end tokens.
pub(crate) const END_KEYS: [&str; 3] =
    ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
/// Most files name one alone, and rely on their reader to know these.
pub(crate) const USUAL_ENDS: [&str; 7] =
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>"];

pub(crate) struct GgufFile {
    file: Arc<File>,
    header: Header,
    base: Option<DType>,
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(unreadable)?;
        let header = Header::read(BufReader::new(&file), file.metadata().map_err(unreadable)?.len())?;
        let base = optional(&header.metadata, BASE_QUANTIZATION, "a string", Value::as_text)?;
        let base = base.map(parse_base).transpose()?;
        Ok(Self { file: file.into(), header, base })
    }

    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// The model's weights, which are all of its tensors but those that hold settings.
    pub(super) fn weights(&self, config: &TransformerConfig) -> Vec<Stored> {
        let is_setting = |name: &str| match config.decoder.naming {
            Naming::Llama => name == ROPE_FACTORS,
            Naming::Phi3 => LONG_ROPE_FACTORS.contains(&name),
            _ => false,
        };
        let weights = self.header.tensors.iter().filter(|tensor| !is_setting(&tensor.name));
        weights.map(|it| Stored { interleaved: interleaved(config, &it.name), ..self.stored(it) }).collect()
    }

    fn tensor(&self, name: &str) -> Option<Stored> {
        self.header.tensors.iter().find(|tensor| tensor.name == name).map(|tensor| self.stored(tensor))
    }

    fn stored(&self, TensorInfo { name, shape, element_type: theirs, start }: &TensorInfo) -> Stored {
        let known = || DType::all().filter(|dtype| dtype.is_float()).chain(DType::quantized());
        let dtype = match known().find(|&dtype| element_type(dtype) == Some(*theirs)) {
            Some(dtype) if dtype.is_quantized() && shape.len() != 2 => Err(format!("only a matrix can be {theirs}")),
            Some(dtype) => Ok(dtype),
            None => {
                let names = Vec::from_iter(known().map(|dtype| dtype.to_string().to_uppercase())).join(", ");
                Err(format!("its type, {theirs}, is not supported, only {names}"))
            }
        };
        let (name, shape, file) =
            (name.clone(), if shape.is_empty() { vec![1] } else { shape.clone() }, self.file.clone());
        Stored { name, shape, dtype, file, start: *start, interleaved: None, base: self.base }
    }
}

impl fmt::Debug for GgufFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GgufFile").field("file", &self.file).finish_non_exhaustive()
    }
}

fn element_type(dtype: DType) -> Option<ElementType> {
    ElementType::named(&dtype.to_string())
}

/// A head's size, if this tensor has the rows of each pair that rotates together side by side. We keep them half a head apart.
fn interleaved(config: &TransformerConfig, name: &str) -> Option<usize> {
    let is_like_llama = matches!(config.decoder.naming, Naming::Llama | Naming::Mistral | Naming::SmolLm3);
    (is_like_llama && (name.contains(".attn_q.") || name.contains(".attn_k."))).then(|| config.head_size())
}

/// What llama.cpp takes for `query_pre_attn_scalar`, which no key holds. It knows the largest Gemma 3 by its blocks.
fn gemma_query_scalar(layers: usize, width: usize, heads: usize, depth: usize) -> usize {
    if layers == 62 { width / heads } else { depth }
}

/// A key's value, if it has one. `kind` says what `read` takes.
pub(crate) fn optional<'a, T>(
    metadata: &'a Metadata,
    key: &str,
    kind: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    metadata.get(key).map(|value| read(value).ok_or_else(|| bad_key(key, format!("it must be {kind}")))).transpose()
}

pub(crate) fn required<'a, T>(
    metadata: &'a Metadata,
    key: &str,
    kind: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    optional(metadata, key, kind, read)?.ok_or_else(|| bad_key(key, "it is missing"))
}

pub(crate) fn bad_key(key: &str, reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Data, format!("`{key}`"), reason)
}

/// The token that a key such as `tokenizer.ggml.bos_token_id` names.
pub(crate) fn token(metadata: &Metadata, key: &str) -> Result<Option<u32>> {
    let count = metadata.get(TOKENS).and_then(Value::as_texts).map_or(usize::MAX, <[_]>::len);
    optional(metadata, key, "one of the file's tokens", |value| value.as_u32().filter(|&id| (id as usize) < count))
}

/// Those at which generation stops.
pub(crate) fn end_tokens(metadata: &Metadata) -> Result<Vec<u32>> {
    let named = END_KEYS.iter().map(|key| token(metadata, key)).collect::<Result<Vec<_>>>()?;
    let tokens = metadata.get(TOKENS).and_then(Value::as_texts).unwrap_or_default().iter().zip(0..);
    let usual = tokens.filter(|(text, _)| text.starts_with('<') && USUAL_ENDS.contains(&text.as_str()));
    let mut ends = Vec::new();
    for token in named.into_iter().flatten().chain(usual.map(|(_, id)| id).take(USUAL_ENDS.len())) {
        ends.extend((!ends.contains(&token)).then_some(token));
    }
    Ok(ends)
}
