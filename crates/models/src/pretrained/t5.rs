//! T5's checkpoints: their options, and the names of their weights.

use tinsmith_formats::{Config, json};
use tinsmith_layers::Activation;
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::architectures::{Loadable, unseen_settings};
use super::names::{Names, Table};
use super::options::{ACTIVATIONS, MAX_LAYERS, ModelConfig, choice, count, harmless, rate, size, tokens};
use super::{Pretrained, weights};
use crate::t5::T5Config;
use crate::transformer::{Buckets, Family};
use crate::{T5, TransformerConfig};

const BASE: Table = &[
    ("tokens", &["shared"]),
    ("encoding/relative/table", &["encoder.block.0.layer.0.SelfAttention.relative_attention_bias"]),
    ("encoding/blocks/#/attention_norm", &["encoder.block.#.layer.0.layer_norm"]),
    (
        "encoding/blocks/#/projection",
        &[
            "encoder.block.#.layer.0.SelfAttention.q",
            "encoder.block.#.layer.0.SelfAttention.k",
            "encoder.block.#.layer.0.SelfAttention.v",
        ],
    ),
    ("encoding/blocks/#/mix", &["encoder.block.#.layer.0.SelfAttention.o"]),
    ("encoding/blocks/#/feed_forward_norm", &["encoder.block.#.layer.1.layer_norm"]),
    ("encoding/blocks/#/down", &["encoder.block.#.layer.1.DenseReluDense.wo"]),
    ("encoding/norm", &["encoder.final_layer_norm"]),
    ("decoding/relative/table", &["decoder.block.0.layer.0.SelfAttention.relative_attention_bias"]),
    ("decoding/blocks/#/attention_norm", &["decoder.block.#.layer.0.layer_norm"]),
    (
        "decoding/blocks/#/projection",
        &[
            "decoder.block.#.layer.0.SelfAttention.q",
            "decoder.block.#.layer.0.SelfAttention.k",
            "decoder.block.#.layer.0.SelfAttention.v",
        ],
    ),
    ("decoding/blocks/#/mix", &["decoder.block.#.layer.0.SelfAttention.o"]),
    ("decoding/blocks/#/feed_forward_norm", &["decoder.block.#.layer.2.layer_norm"]),
    ("decoding/blocks/#/down", &["decoder.block.#.layer.2.DenseReluDense.wo"]),
    ("decoding/norm", &["decoder.final_layer_norm"]),
    ("cross/#/norm", &["decoder.block.#.layer.1.layer_norm"]),
    ("cross/#/query", &["decoder.block.#.layer.1.EncDecAttention.q"]),
    ("cross/#/memory", &["decoder.block.#.layer.1.EncDecAttention.k", "decoder.block.#.layer.1.EncDecAttention.v"]),
    ("cross/#/mix", &["decoder.block.#.layer.1.EncDecAttention.o"]),
    ("head", &["lm_head"]),
];
const UNGATED: Table = &[
    ("encoding/blocks/#/up", &["encoder.block.#.layer.1.DenseReluDense.wi"]),
    ("decoding/blocks/#/up", &["decoder.block.#.layer.2.DenseReluDense.wi"]),
];
const GATED: Table = &[
    ("encoding/blocks/#/gate", &["encoder.block.#.layer.1.DenseReluDense.wi_0"]),
    ("encoding/blocks/#/up", &["encoder.block.#.layer.1.DenseReluDense.wi_1"]),
    ("decoding/blocks/#/gate", &["decoder.block.#.layer.2.DenseReluDense.wi_0"]),
    ("decoding/blocks/#/up", &["decoder.block.#.layer.2.DenseReluDense.wi_1"]),
];

/// Each one's activation, and whether it has a gate.
const FEED_FORWARDS: [(&str, (Activation, bool)); 5] = [
    ("relu", (Activation::Relu, false)),
    ("gelu", (Activation::Gelu, false)),
    ("gated-gelu", (Activation::GeluTanh, true)),
    ("gated-relu", (Activation::Relu, true)),
    ("gated-silu", (Activation::Silu, true)),
];

/// Relative positions set no limit, but the encoder's bias grows as the square of the length.
const MAX_LENGTH: usize = 1 << 14;

pub(super) fn read(config: &mut Config<'_>) -> tinsmith_formats::Result<T5Config> {
    let dropout = rate(config, "dropout_rate", 0.1)?;
    let (activation, is_gated) = choice(config, "feed_forward_proj", &FEED_FORWARDS)?.unwrap_or(FEED_FORWARDS[0].1);
    let mut token = |option| {
        let named = config.peek(option).map(tokens);
        config.harmless(option);
        named
    };
    let (ends, pads, starts) = (token("eos_token_id"), token("pad_token_id"), token("decoder_start_token_id"));
    let pad_token = pads.and_then(|tokens| tokens.first().copied()).unwrap_or(0);
    // Its blocks are Llama's, with no rotary positions.
    let mut blocks = TransformerConfig {
        family: Family::Llama,
        vocabulary: size(config, "vocab_size", 32_128)?,
        max_length: MAX_LENGTH,
        width: size(config, "d_model", 512)?,
        inner_width: size(config, "d_ff", 2048)?,
        heads: size(config, "num_heads", 8)?,
        depth: Some(size(config, "d_kv", 64)?),
        layers: count(config, "num_layers", 6, MAX_LAYERS)?,
        activation: choice(config, "dense_act_fn", &ACTIVATIONS)?.unwrap_or(activation),
        dropout,
        attention_dropout: dropout,
        epsilon: config.optional("layer_norm_epsilon")?.unwrap_or(1e-6),
        attention_bias: false,
        feed_forward_bias: false,
        tied: config.optional("tie_word_embeddings")?.unwrap_or(true),
        end_tokens: ends.unwrap_or(vec![1]),
        start_token: starts.and_then(|tokens| tokens.first().copied()).or(Some(pad_token)),
        pad_token,
        ..TransformerConfig::bert_base()
    };
    blocks.decoder.ungated = !config.optional("is_gated_act")?.unwrap_or(is_gated);
    let buckets = Buckets {
        count: count(config, "relative_attention_num_buckets", Buckets::USUAL.count, MAX_LENGTH)?,
        max_distance: count(config, "relative_attention_max_distance", Buckets::USUAL.max_distance, MAX_LENGTH)?,
        ..Buckets::USUAL
    };
    if buckets.count < 4 || buckets.count / 2 >= buckets.max_distance {
        let reason = "it must be at least 4, and less than twice `relative_attention_max_distance`";
        return Err(config.error("relative_attention_num_buckets", reason));
    }
    config.only("is_encoder_decoder", json!(true))?;
    config.only("is_decoder", json!(false))?;
    harmless(config, "n_positions initializer_factor classifier_dropout bos_token_id");
    Ok(T5Config {
        decoder_layers: count(config, "num_decoder_layers", blocks.layers, MAX_LAYERS)?,
        // Before version 5, `transformers` had no option for it, and scaled whatever was tied.
        scales_output: config.optional("scale_decoder_outputs")?.unwrap_or(blocks.tied),
        buckets,
        blocks,
    })
}

impl Loadable for T5 {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        let ModelConfig::T5(mut config) = source.options.design.clone() else {
            return Err(Error::new(ErrorKind::Argument, "the model", "this needs a T5, and it is of another kind"));
        };
        let (blocks, settings) = (&mut config.blocks, source.files.json("generation_config.json")?.unwrap_or_default());
        let named = |option| settings.get(option).filter(|value| !value.is_null()).map(tokens);
        blocks.end_tokens = named("eos_token_id").unwrap_or(blocks.end_tokens.clone());
        blocks.start_token =
            named("decoder_start_token_id").and_then(|all| all.first().copied()).or(blocks.start_token);
        // Version 5 calls every T5 tied, Flan-T5 too, so only the weights show whether there is an output layer.
        blocks.tied &= weights::list(&source.files)?.iter().all(|stored| stored.name != "lm_head.weight");
        if let Some(rate) = source.dropout {
            (blocks.dropout, blocks.attention_dropout) = (rate, rate);
        }
        Self::new(config)
    }

    fn names(&self) -> Names {
        let config = self.config();
        let (widening, joined) =
            (if config.decoder.ungated { UNGATED } else { GATED }, config.heads * config.head_size());
        Names::new("T5ForConditionalGeneration", "", BASE, widening, vec![joined; 3])
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.config())
    }
}
