//! The `config.json` of each family of Llama's kind, read into the one [`DecoderConfig`].

use tinsmith_formats::{Config, Map, Result, Value, json};

use super::options::{ACTIVATIONS, choice, harmless, rate, size};
use super::rotary::RotaryOptions;
use crate::TransformerConfig;
use crate::transformer::{DecoderConfig, Naming};

/// Gives the options that are left out the values that `transformers` does, where those are not Llama's. An option that
/// is null is not left out: Mistral's window is then none.
pub(super) fn with_defaults(options: &Map<String, Value>) -> Map<String, Value> {
    let qwen = json!({
        "vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32, "sliding_window": 4096,
        "max_position_embeddings": 32_768, "bos_token_id": null, "eos_token_id": null,
    });
    let defaults = match options.get("model_type").and_then(Value::as_str) {
        Some("mistral") => vec![json!({
            "intermediate_size": 14_336, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
            "sliding_window": 4096,
        })],
        Some("qwen2") => vec![qwen],
        Some("qwen3") => vec![qwen, json!({ "head_dim": 128 })],
        Some("gemma3_text") => vec![json!({
            "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072,
            "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 4096, "tie_word_embeddings": true,
            "bos_token_id": 2, "eos_token_id": 1,
        })],
        Some("phi3") => vec![json!({
            "vocab_size": 32_064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5, "eos_token_id": 32_000, "pad_token_id": 32_000,
        })],
        Some("smollm3") => vec![json!({
            "vocab_size": 128_256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
            "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rope_theta": 2e6, "tie_word_embeddings": true,
            "bos_token_id": 128_000, "eos_token_id": 128_001, "pad_token_id": 128_004,
        })],
        _ => Vec::new(),
    };
    let defaults = defaults.iter().filter_map(Value::as_object);
    defaults.chain([options]).flatten().map(|(option, value)| (option.clone(), value.clone())).collect()
}

/// Reads all but the sizes that every transformer has, which `ours` holds already.
pub(super) fn read(config: &mut Config<'_>, model_type: &str, ours: &mut TransformerConfig) -> Result<()> {
    ours.kv_heads = Some(size(config, "num_key_value_heads", ours.heads)?);
    ours.depth = Some(size(config, "head_dim", ours.width / ours.heads)?);
    ours.attention_dropout = rate(config, "attention_dropout", ours.attention_dropout)?;
    (ours.attention_bias, ours.feed_forward_bias) = (false, false);
    config.update("rms_norm_eps", &mut ours.epsilon)?;
    harmless(config, "pretraining_tp is_llama_config cache_implementation");
    ours.decoder = match model_type {
        "mistral" => mistral(config, ours),
        "qwen2" => qwen2(config, ours),
        "qwen3" => qwen3(config, ours),
        "gemma3_text" => gemma3(config, ours),
        "phi3" => phi3(config, ours),
        "smollm3" => smollm3(config, ours),
        _ => llama(config, ours),
    }?;
    // Any of these that a family has not read is one that it does not have.
    let switches = "attention_bias mlp_bias lm_head_bias rope_interleaved use_mrope use_bidirectional_attention";
    for option in switches.split_whitespace() {
        if switch(config, option)? {
            return Err(config.error(option, format_args!("true is not supported for {model_type}")));
        }
    }
    config.only("partial_rotary_factor", json!(1.0))
}

fn switch(config: &mut Config<'_>, option: &str) -> Result<bool> {
    Ok(config.optional(option)?.unwrap_or(false))
}

fn window(config: &mut Config<'_>) -> Result<Option<usize>> {
    match config.optional("sliding_window")? {
        Some(0) => Err(config.error("sliding_window", "it must be at least 1, or null")),
        window => Ok(window),
    }
}

/// A decoder whose window is in the blocks that `layer_types` names or, in older files, in those for which `slides` holds.
fn with_layer_types(
    config: &mut Config<'_>,
    layers: usize,
    window: Option<usize>,
    slides: impl Fn(usize) -> bool,
) -> Result<DecoderConfig> {
    let (option, sliding) = ("layer_types", "sliding_attention");
    let sliding_blocks = match config.optional::<Vec<String>>(option)? {
        None => Vec::from_iter((0..layers).filter(|&block| window.is_some() && slides(block))),
        Some(types) if types.len() != layers => {
            return Err(config.error(option, format_args!("it has {} entries for {layers} layers", types.len())));
        }
        Some(types) => match types.iter().find(|&kind| kind != sliding && kind != "full_attention") {
            Some(kind) => return Err(config.error(option, format_args!("`{kind}` is not supported"))),
            None => (0..layers).filter(|&block| types[block] == sliding).collect(),
        },
    };
    if window.is_none() && !sliding_blocks.is_empty() {
        return Err(config.error(option, format_args!("it has `{sliding}`, but no `sliding_window` is in use")));
    }
    Ok(DecoderConfig { sliding_blocks, window: window.unwrap_or(0), ..DecoderConfig::default() })
}

fn with_window_everywhere(config: &mut Config<'_>, layers: usize) -> Result<DecoderConfig> {
    let window = window(config)?;
    let sliding_blocks = window.map_or(Vec::new(), |_| (0..layers).collect());
    Ok(DecoderConfig { sliding_blocks, window: window.unwrap_or(0), ..DecoderConfig::default() })
}

fn llama(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    (ours.attention_bias, ours.feed_forward_bias) = (switch(config, "attention_bias")?, switch(config, "mlp_bias")?);
    Ok(DecoderConfig { rotary: RotaryOptions::of(ours).read(config)?, ..DecoderConfig::default() })
}

fn mistral(config: &mut Config<'_>, ours: &TransformerConfig) -> Result<DecoderConfig> {
    let rotary = RotaryOptions::of(ours).read(config)?;
    Ok(DecoderConfig { naming: Naming::Mistral, rotary, ..with_window_everywhere(config, ours.layers)? })
}

fn qwen(config: &mut Config<'_>, ours: &TransformerConfig) -> Result<DecoderConfig> {
    let (rotary, is_used) = (RotaryOptions::of(ours).read(config)?, switch(config, "use_sliding_window")?);
    let (window, first) =
        (window(config)?.filter(|_| is_used), config.optional("max_window_layers")?.unwrap_or(28usize));
    Ok(DecoderConfig { rotary, ..with_layer_types(config, ours.layers, window, |block| block >= first)? })
}

fn qwen2(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    ours.attention_bias = true;
    config.only("attention_bias", json!(true))?;
    Ok(DecoderConfig { naming: Naming::Qwen2, unbiased_mix: true, ..qwen(config, ours)? })
}

fn qwen3(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    ours.attention_bias = switch(config, "attention_bias")?;
    Ok(DecoderConfig { naming: Naming::Qwen3, head_norms: true, ..qwen(config, ours)? })
}

fn gemma3(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    ours.attention_bias = switch(config, "attention_bias")?;
    ours.activation = choice(config, "hidden_activation", &ACTIVATIONS)?.unwrap_or(ours.activation);
    config.only("attn_logit_softcapping", Value::Null)?;
    config.only("final_logit_softcapping", Value::Null)?;
    config.harmless("_sliding_window_pattern");
    let (window, period) = (window(config)?, size(config, "sliding_window_pattern", 6)?);
    let [rotary, sliding_rotary] = RotaryOptions::of(ours).read_by_layer_type(config)?;
    Ok(DecoderConfig {
        naming: Naming::Gemma3,
        rotary,
        sliding_rotary: Some(sliding_rotary),
        attention_scale: Some((size(config, "query_pre_attn_scalar", 256)? as f32).sqrt().recip()),
        scales_embeddings: true,
        head_norms: true,
        branch_norms: true,
        ..with_layer_types(config, ours.layers, window, |block| !(block + 1).is_multiple_of(period))?
    })
}

fn phi3(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    (ours.dropout, ours.outer_dropout) = (rate(config, "resid_pdrop", 0.0)?, Some(0.0));
    // `transformers` has a class of its own for the code that `auto_map` names, and that class drops no embeddings.
    harmless(config, "auto_map embd_pdrop");
    config.only("full_attn_mod", json!(1))?;
    config.only("interpolate_factor", json!(1))?;
    let rotary = RotaryOptions {
        fraction: Some(config.optional("partial_rotary_factor")?.unwrap_or(1.0)),
        original_length: Some(size(config, "original_max_position_embeddings", 4096)?),
        ..RotaryOptions::of(ours)
    };
    let rotary = rotary.read(config)?;
    Ok(DecoderConfig { naming: Naming::Phi3, rotary, fused_gate: true, ..with_window_everywhere(config, ours.layers)? })
}

fn smollm3(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<DecoderConfig> {
    let (DecoderConfig { rotary, .. }, layers) = (llama(config, ours)?, ours.layers);
    let interval = size(config, "no_rope_layer_interval", 4)?;
    // Despite its name, the list has a 1 for each block that does rotate.
    let unrotated_blocks = match config.optional::<Vec<usize>>("no_rope_layers")? {
        None => Vec::from_iter((0..layers).filter(|block| (block + 1).is_multiple_of(interval))),
        Some(rotates) if rotates.len() >= layers => (0..layers).filter(|&block| rotates[block] == 0).collect(),
        Some(_) => return Err(config.error("no_rope_layers", "it must have an entry for each layer")),
    };
    config.harmless("max_window_layers");
    let (window, is_used) = (window(config)?, switch(config, "use_sliding_window")?);
    let windows = with_layer_types(config, layers, window, |block| is_used && unrotated_blocks.contains(&block))?;
    Ok(DecoderConfig { naming: Naming::SmolLm3, rotary, unrotated_blocks, ..windows })
}
