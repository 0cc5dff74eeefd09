//! The `config.json` that a file's metadata stands for. Each key of its architecture is used, required to have its
//! default, or known to be harmless.

use tinsmith_formats::gguf::Value as Entry;
use tinsmith_formats::{Config, Map, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::{
    ARCHITECTURE, GgufFile, LONG_ROPE_FACTORS, ROPE_FACTORS, bad_key, end_tokens, gemma_query_scalar, optional,
    required, token,
};
use crate::pretrained::options::{MAX_LAYERS, choice, count, harmless, size};

/// With their `model_type`. Mistral's files say `llama`.
const ARCHITECTURES: [(&str, &str); 6] = [
    ("llama", "llama"),
    ("qwen2", "qwen2"),
    ("qwen3", "qwen3"),
    ("gemma3", "gemma3_text"),
    ("phi3", "phi3"),
    ("smollm3", "smollm3"),
];

const TABLE: &str = "token_embd.weight";
const WINDOW: &str = "attention.sliding_window";
const ORIGINAL_LENGTH: &str = "rope.scaling.original_context_length";

impl GgufFile {
    pub fn settings(&self) -> Result<Map<String, Value>> {
        let metadata = self.metadata();
        if optional(metadata, "split.count", "a count", Entry::as_u32)?.is_some_and(|parts| parts > 1) {
            let reason = "the file is one part of a model; join the parts with `llama-gguf-split --merge`";
            return Err(bad_key("split.count", reason));
        }
        if let Some(kind) = optional(metadata, "general.type", "a string", Entry::as_text)?.filter(|&it| it != "model")
        {
            return Err(bad_key("general.type", format!("{kind:.40?} is not supported, only a model")));
        }
        let architecture = required(metadata, ARCHITECTURE, "a string", Entry::as_text)?;
        let Some(&(_, model_type)) = ARCHITECTURES.iter().find(|known| known.0 == architecture) else {
            let names = ARCHITECTURES.map(|known| known.0).join(", ");
            return Err(bad_key(ARCHITECTURE, format!("{architecture:.40?} is not supported, only {names}")));
        };
        let own = metadata.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(architecture)?.strip_prefix('.')?.to_owned(), value.to_json()))
        });
        let groups = Config::read(architecture, &own.collect(), |keys| self.read(keys, model_type))?;
        Ok(groups.iter().filter_map(Value::as_object).flat_map(Map::clone).collect())
    }

    fn read(&self, keys: &mut Config<'_>, model_type: &str) -> Result<[Value; 3]> {
        for key in ["expert_count", "expert_used_count", "attn_logit_softcapping", "final_logit_softcapping"] {
            keys.only(key, json!(0))?;
        }
        keys.only("attention.causal", json!(true))?;
        harmless(keys, "vocab_size tensor_data_layout rope.scaling.finetuned");
        let (width, heads) = (needed(keys, "embedding_length")?, needed(keys, "attention.head_count")?);
        let (length, depth) = (needed(keys, "context_length")?, size(keys, "attention.key_length", width / heads)?);
        keys.only("attention.value_length", json!(depth))?;
        require(keys, "block_count")?;
        let layers = count(keys, "block_count", 0, MAX_LAYERS)?;
        let Some(&[vocabulary, _]) = self.tensor(TABLE).map(|table| table.shape).as_deref() else {
            return Err(Error::new(ErrorKind::Data, format!("weight `{TABLE}`"), "it is missing, or is no matrix"));
        };
        let has = |name| self.tensor(name).is_some();
        let common = json!({
            "model_type": model_type, "vocab_size": vocabulary, "hidden_size": width, "num_hidden_layers": layers,
            "intermediate_size": needed(keys, "feed_forward_length")?, "max_position_embeddings": length,
            "num_attention_heads": heads, "num_key_value_heads": size(keys, "attention.head_count_kv", heads)?,
            "head_dim": depth, "rms_norm_eps": keys.take::<f32>("attention.layer_norm_rms_epsilon")?,
            "tie_word_embeddings": !has("output.weight"), "eos_token_id": end_tokens(self.metadata())?,
            "bos_token_id": token(self.metadata(), "tokenizer.ggml.bos_token_id")?, "pad_token_id": 0,
        });
        let own = match model_type {
            "llama" | "smollm3" => {
                json!({ "attention_bias": has("blk.0.attn_q.bias"), "mlp_bias": has("blk.0.ffn_up.bias") })
            }
            "gemma3_text" => json!({
                "sliding_window": window(keys)?,
                "sliding_window_pattern": size(keys, "attention.sliding_window_pattern", 6)?,
                "rope_local_base_freq": keys.optional::<f32>("rope.freq_base_swa")?.unwrap_or(1e4),
                "query_pre_attn_scalar": gemma_query_scalar(layers, width, heads, depth),
            }),
            "phi3" => json!({
                "sliding_window": window(keys)?,
                "original_max_position_embeddings": size(keys, ORIGINAL_LENGTH, length)?,
                // It is multiplied by the head's size, and rounded down.
                "partial_rotary_factor": (size(keys, "rope.dimension_count", depth)? as f64 + 0.5) / depth as f64,
            }),
            _ => json!({}),
        };
        keys.only("rope.dimension_count", json!(depth))?;
        let base = keys.optional::<f32>("rope.freq_base")?.unwrap_or(1e4);
        let scaling = self.scaling(keys, model_type, depth, length)?;
        Ok([common, own, json!({ "rope_theta": base, "rope_scaling": scaling })])
    }

    fn scaling(&self, keys: &mut Config<'_>, model_type: &str, depth: usize, length: usize) -> Result<Value> {
        let kinds = [("none", false), ("linear", true), ("longrope", false)];
        let is_linear = choice(keys, "rope.scaling.type", &kinds)?.unwrap_or(true);
        let factor = keys.optional::<f32>("rope.scaling.factor")?.or(keys.optional("rope.scale_linear")?);
        let factor = factor.filter(|&factor| is_linear && factor != 0.0).unwrap_or(1.0);
        keys.harmless(ORIGINAL_LENGTH);
        let factors = |name| {
            let Some(tensor) = self.tensor(name) else { return Ok(None) };
            if !matches!(tensor.shape[..], [pairs] if pairs <= depth / 2) {
                let reason = "it must have a number for each pair of a head that rotates";
                return Err(tensor.blame(Error::new(ErrorKind::Data, "its shape", reason)));
            }
            Ok(Some(Vec::from_iter(tensor.to_floats()?.into_iter().map(|own| own * factor))))
        };
        // Llama 3's scaling is stored as its effect on each pair, which is LongRoPE's with one list for every length.
        let ([short, long], amplitude) = match model_type {
            "llama" => ([factors(ROPE_FACTORS)?, factors(ROPE_FACTORS)?], None),
            "phi3" => (
                [factors(LONG_ROPE_FACTORS[0])?, factors(LONG_ROPE_FACTORS[1])?],
                keys.optional::<f32>("rope.scaling.attn_factor")?,
            ),
            _ => ([None, None], None),
        };
        keys.only("rope.scaling.attn_factor", json!(1))?;
        Ok(match (short, long, amplitude.unwrap_or(1.0)) {
            (None, None, 1.0) if factor == 1.0 => Value::Null,
            (None, None, 1.0) => json!({ "rope_type": "linear", "factor": factor }),
            (short, long, amplitude) => json!({
                "rope_type": "longrope", "short_factor": short, "long_factor": long, "attention_factor": amplitude,
                "original_max_position_embeddings": length,
            }),
        })
    }
}

fn require(keys: &Config<'_>, key: &str) -> tinsmith_formats::Result<()> {
    keys.peek(key).map(drop).ok_or_else(|| keys.error(key, "it is missing"))
}

fn needed(keys: &mut Config<'_>, key: &str) -> tinsmith_formats::Result<usize> {
    require(keys, key).and_then(|()| size(keys, key, 0))
}

fn window(keys: &mut Config<'_>) -> tinsmith_formats::Result<Option<usize>> {
    Ok(keys.optional(WINDOW)?.filter(|&window: &usize| window > 0))
}
