//! `config.json`. Every option is used, required to have its default, or known to be harmless; others are refused.

use tinsmith_formats::{Config, Map, Result, Value, json};
use tinsmith_layers::Activation;

use super::decoders;
use crate::t5::T5Config;
use crate::transformer::{Buckets, Family};
use crate::{ProblemType, ResNetConfig, TransformerConfig, ViTConfig};

const MODEL_TYPES: [(&str, Option<Family>); 16] = [
    ("bert", Some(Family::Bert)),
    ("distilbert", Some(Family::DistilBert)),
    ("mpnet", Some(Family::MpNet)),
    ("roberta", Some(Family::Roberta)),
    ("xlm-roberta", Some(Family::XlmRoberta)),
    ("gpt2", Some(Family::Gpt2)),
    ("llama", Some(Family::Llama)),
    ("mistral", Some(Family::Llama)),
    ("qwen2", Some(Family::Llama)),
    ("qwen3", Some(Family::Llama)),
    ("gemma3_text", Some(Family::Llama)),
    ("phi3", Some(Family::Llama)),
    ("smollm3", Some(Family::Llama)),
    ("t5", None),
    ("resnet", None),
    ("vit", None),
];

pub(super) const ACTIVATIONS: [(&str, Activation); 7] = [
    ("gelu", Activation::Gelu),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("relu", Activation::Relu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
];

/// Where the checkpoint came from, how `transformers` is to run it, and what is for heads that are not built here.
const HARMLESS: &str = "_name_or_path name_or_path transformers_version _commit_hash torch_dtype dtype finetuning_task \
    tokenizer_class label2id _num_labels task_specific_params transformers.js_config sentence_transformers \
    sbert_ce_default_activation_function unsloth_version unsloth_fixed use_cache output_past return_dict \
    output_attentions output_hidden_states gradient_checkpointing chunk_size_feed_forward torchscript use_bfloat16 \
    tf_legacy_loss _attn_implementation_autoset attn_implementation sep_token_id decoder_start_token_id eos_token_ids";

/// Older checkpoints suggest here how to generate. The caller decides that.
const SUGGESTIONS: &str = "max_length min_length do_sample early_stopping num_beams num_beam_groups diversity_penalty \
    temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size bad_words_ids prefix \
    encoder_no_repeat_ngram_size num_return_sequences output_scores return_dict_in_generate forced_bos_token_id \
    forced_eos_token_id remove_invalid_values exponential_decay_length_penalty suppress_tokens begin_suppress_tokens";

/// So that a wrong number is an error, and not a long wait for memory.
pub(super) const MAX_LAYERS: usize = 500;
const MAX_LABELS: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) enum ModelConfig {
    Transformer(TransformerConfig),
    T5(T5Config),
    ResNet(ResNetConfig),
    ViT(ViTConfig),
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub design: ModelConfig,
    /// The class that `transformers` saved, such as `BertForMaskedLM`.
    pub class: Option<String>,
    pub labels: Vec<String>,
    pub problem_type: Option<ProblemType>,
}

pub(super) fn read(json: &Map<String, Value>) -> Result<Options> {
    let model_type = json.get("model_type").and_then(Value::as_str).unwrap_or_default();
    Config::read("config.json", &decoders::with_defaults(json), |config| {
        let design = match choice(config, "model_type", &MODEL_TYPES)? {
            Some(Some(family)) => ModelConfig::Transformer(transformer(config, family, model_type)?),
            Some(None) if model_type == "t5" => ModelConfig::T5(super::t5::read(config)?),
            Some(None) if model_type == "vit" => ModelConfig::ViT(super::vit::read(config)?),
            Some(None) => ModelConfig::ResNet(resnet(config)?),
            None => return Err(config.error("model_type", "it is missing")),
        };
        harmless(config, HARMLESS);
        harmless(config, SUGGESTIONS);
        for option in ["is_encoder_decoder", "add_cross_attention", "tie_encoder_decoder"] {
            config.only(option, json!(false))?;
        }
        config.only("pruned_heads", json!({}))?;
        config.only("cross_attention_hidden_size", Value::Null)?;
        let class = config.optional::<Vec<String>>("architectures")?.and_then(|classes| classes.into_iter().next());
        let labels = labels(config)?;
        Ok(Options { design, class, labels, problem_type: choice(config, "problem_type", &ProblemType::NAMES)? })
    })
}

pub(super) fn harmless(config: &mut Config<'_>, options: &str) {
    options.split_whitespace().for_each(|option| config.harmless(option));
}

pub(super) fn choice<T: Copy>(config: &mut Config<'_>, option: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(name) = config.optional::<String>(option)? else { return Ok(None) };
    let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
    let found = choices.iter().find(|choice| choice.0 == name).map(|choice| Some(choice.1));
    found.ok_or_else(|| config.error(option, format_args!("`{name}` is not supported, only {names}")))
}

pub(super) fn count(config: &mut Config<'_>, option: &str, default: usize, most: usize) -> Result<usize> {
    match config.optional(option)?.unwrap_or(default) {
        count if (1..=most).contains(&count) => Ok(count),
        count => Err(config.error(option, format_args!("it must be from 1 to {most}, not {count}"))),
    }
}

pub(super) fn size(config: &mut Config<'_>, option: &str, default: usize) -> Result<usize> {
    count(config, option, default, i32::MAX as usize)
}

pub(super) fn rate(config: &mut Config<'_>, option: &str, default: f32) -> Result<f32> {
    match config.optional(option)?.unwrap_or(default) {
        rate if (0.0..1.0).contains(&rate) => Ok(rate),
        rate => Err(config.error(option, format_args!("it must be in [0, 1), not {rate}"))),
    }
}

/// An option that names no token, one, or several. A negative number is none.
pub(super) fn tokens(value: &Value) -> Vec<u32> {
    let numbers = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    numbers.iter().filter_map(|number| number.as_u64()?.try_into().ok()).collect()
}

fn labels(config: &mut Config<'_>) -> Result<Vec<String>> {
    let count = count(config, "num_labels", 2, MAX_LABELS)?;
    let Some(names) = config.optional::<Value>("id2label")? else {
        return Ok((0..count).map(|class| format!("LABEL_{class}")).collect());
    };
    let name = |class: usize| {
        names.get(class.to_string()).map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned))
    };
    let labels: Option<Vec<_>> = names.as_object().and_then(|names| (0..names.len()).map(name).collect());
    labels.ok_or_else(|| config.error("id2label", "it must name the classes 0, 1, 2 and so on"))
}

/// What `transformers` takes for the options that are left out.
pub(crate) fn defaults(family: Family) -> TransformerConfig {
    let base = TransformerConfig { family, ..TransformerConfig::bert_base() };
    match family {
        Family::Bert => base,
        Family::DistilBert => TransformerConfig { layers: 6, segments: 0, ..base },
        Family::MpNet => TransformerConfig { vocabulary: 30_527, pad_token: 1, segments: 0, ..base },
        Family::Roberta => TransformerConfig { vocabulary: 50_265, pad_token: 1, ..base },
        Family::XlmRoberta => TransformerConfig { pad_token: 1, ..base },
        Family::Gpt2 => TransformerConfig::gpt2(),
        Family::Llama => TransformerConfig {
            vocabulary: 32_000,
            max_length: 2048,
            width: 4096,
            inner_width: 11_008,
            heads: 32,
            layers: 32,
            activation: Activation::Silu,
            dropout: 0.0,
            attention_dropout: 0.0,
            epsilon: 1e-6,
            end_tokens: vec![2],
            start_token: Some(1),
            tied: false,
            ..base
        },
    }
}

fn transformer(config: &mut Config<'_>, family: Family, model_type: &str) -> Result<TransformerConfig> {
    let mut ours = defaults(family);
    let [width, heads, layers, inner_width, activation] = match family {
        Family::DistilBert => ["dim", "n_heads", "n_layers", "hidden_dim", "activation"],
        Family::Gpt2 => ["n_embd", "n_head", "n_layer", "n_inner", "activation_function"],
        _ => ["hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size", "hidden_act"],
    };
    let is_gpt2 = family == Family::Gpt2;
    ours.vocabulary = size(config, "vocab_size", ours.vocabulary)?;
    ours.max_length = size(config, if is_gpt2 { "n_positions" } else { "max_position_embeddings" }, ours.max_length)?;
    ours.width = size(config, width, ours.width)?;
    ours.heads = size(config, heads, ours.heads)?;
    ours.layers = count(config, layers, ours.layers, MAX_LAYERS)?;
    ours.inner_width = size(config, inner_width, if is_gpt2 { 4 * ours.width } else { ours.inner_width })?;
    ours.activation = choice(config, activation, &ACTIVATIONS)?.unwrap_or(ours.activation);
    config.update("initializer_range", &mut ours.stddev)?;
    config.update("tie_word_embeddings", &mut ours.tied)?;
    let mut named = |option| {
        let named = config.peek(option).map(tokens);
        config.harmless(option);
        named
    };
    ours.end_tokens = named("eos_token_id").unwrap_or(ours.end_tokens);
    ours.start_token = named("bos_token_id").map_or(ours.start_token, |tokens| tokens.first().copied());
    ours.pad_token = named("pad_token_id").and_then(|tokens| tokens.first().copied()).unwrap_or(ours.pad_token);
    if family.is_encoder() {
        config.only("is_decoder", json!(false))?;
    } else {
        config.harmless("is_decoder");
    }
    match family {
        Family::MpNet => mpnet(config, &mut ours),
        Family::Bert | Family::Roberta | Family::XlmRoberta => bert(config, &mut ours),
        Family::DistilBert => distilbert(config, &mut ours),
        Family::Gpt2 => gpt2(config, &mut ours),
        Family::Llama => decoders::read(config, model_type, &mut ours),
    }?;
    Ok(ours)
}

fn bert(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<()> {
    if ours.segments > 0 {
        ours.segments = size(config, "type_vocab_size", ours.segments)?;
    }
    ours.dropout = rate(config, "hidden_dropout_prob", ours.dropout)?;
    ours.attention_dropout = rate(config, "attention_probs_dropout_prob", ours.attention_dropout)?;
    ours.outer_dropout = Some(rate(config, "classifier_dropout", ours.dropout)?);
    config.update("layer_norm_eps", &mut ours.epsilon)?;
    if ours.max_length <= ours.first_position() {
        return Err(config.error("max_position_embeddings", "it leaves no position after `pad_token_id`"));
    }
    ours.max_length -= ours.first_position();
    // From the original code's files. `transformers` does not read them.
    harmless(config, "directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers");
    harmless(config, "pooler_size_per_head pooler_type");
    config.only("position_embedding_type", json!("absolute"))
}

fn mpnet(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<()> {
    // `transformers` computes with these two values, whatever the options say.
    config.only("relative_attention_num_buckets", json!(Buckets::USUAL.count))?;
    if ours.pad_token != 1 {
        return Err(config.error("pad_token_id", format_args!("{} is not supported, only 1", ours.pad_token)));
    }
    harmless(config, "type_vocab_size classifier_dropout");
    bert(config, ours)
}

fn distilbert(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<()> {
    ours.dropout = rate(config, "dropout", ours.dropout)?;
    ours.attention_dropout = rate(config, "attention_dropout", ours.attention_dropout)?;
    ours.outer_dropout = Some(rate(config, "seq_classif_dropout", 0.2)?);
    // Sinusoidal positions are in the weights like any others.
    harmless(config, "sinusoidal_pos_embds qa_dropout tie_weights_");
    Ok(())
}

fn gpt2(config: &mut Config<'_>, ours: &mut TransformerConfig) -> Result<()> {
    ours.outer_dropout = Some(rate(config, "embd_pdrop", ours.dropout)?);
    ours.dropout = rate(config, "resid_pdrop", ours.dropout)?;
    ours.attention_dropout = rate(config, "attn_pdrop", ours.attention_dropout)?;
    config.update("layer_norm_epsilon", &mut ours.epsilon)?;
    // Attention's scores are always `f32` here.
    harmless(config, "reorder_and_upcast_attn n_ctx n_special predict_special_tokens summary_type summary_use_proj");
    harmless(config, "summary_activation summary_proj_to_labels summary_first_dropout");
    config.only("scale_attn_weights", json!(true))?;
    config.only("scale_attn_by_inverse_layer_idx", json!(false))
}

fn resnet(config: &mut Config<'_>) -> Result<ResNetConfig> {
    let mut ours = ResNetConfig::resnet50();
    ours.channels = size(config, "num_channels", ours.channels)?;
    ours.stem_width = size(config, "embedding_size", ours.stem_width)?;
    let (mut depths, mut widths): (Vec<usize>, Vec<usize>) = ours.stages.into_iter().unzip();
    config.update("depths", &mut depths)?;
    config.update("hidden_sizes", &mut widths)?;
    let blocks = depths.iter().fold(0usize, |sum, &depth| sum.saturating_add(depth));
    if depths.len() != widths.len() || depths.contains(&0) || blocks > MAX_LAYERS {
        let reason = format_args!("it must give the blocks for each of `hidden_sizes`, at most {MAX_LAYERS} in all");
        return Err(config.error("depths", reason));
    }
    ours.stages = depths.into_iter().zip(widths).collect();
    ours.bottleneck = choice(config, "layer_type", &[("bottleneck", true), ("basic", false)])?.unwrap_or(true);
    config.only("hidden_act", json!("relu"))?;
    config.only("downsample_in_first_stage", json!(false))?;
    config.only("downsample_in_bottleneck", json!(false))?;
    harmless(config, "stage_names out_features out_indices _out_features _out_indices tie_word_embeddings");
    harmless(config, "is_decoder bos_token_id eos_token_id pad_token_id");
    Ok(ours)
}
