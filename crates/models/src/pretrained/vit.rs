//! A vision transformer's checkpoint: its options, and the names of its weights.

use tinsmith_formats::{Config, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::Pretrained;
use super::architectures::{Loadable, unseen_settings};
use super::names::{Names, Table};
use super::options::{ACTIVATIONS, MAX_LAYERS, ModelConfig, choice, count, harmless, rate, size};
use crate::{ViT, ViTConfig};

const BASE: Table = &[
    ("patches", &["embeddings.patch_embeddings.projection"]),
    ("embeddings", &["embeddings"]),
    (
        "blocks/#/projection",
        &[
            "encoder.layer.#.attention.attention.query",
            "encoder.layer.#.attention.attention.key",
            "encoder.layer.#.attention.attention.value",
        ],
    ),
    ("blocks/#/mix", &["encoder.layer.#.attention.output.dense"]),
    ("blocks/#/attention_norm", &["encoder.layer.#.layernorm_before"]),
    ("blocks/#/up", &["encoder.layer.#.intermediate.dense"]),
    ("blocks/#/down", &["encoder.layer.#.output.dense"]),
    ("blocks/#/feed_forward_norm", &["encoder.layer.#.layernorm_after"]),
    ("norm", &["layernorm"]),
];
const HEAD: Table = &[("head", &["classifier"])];

/// So that a wrong number is an error, and not a long wait for memory.
const MAX_IMAGE_SIZE: usize = 2048;

pub(super) fn read(config: &mut Config<'_>) -> tinsmith_formats::Result<ViTConfig> {
    let mut ours = ViTConfig::base();
    ours.image_size = count(config, "image_size", ours.image_size, MAX_IMAGE_SIZE)?;
    ours.patch_size = count(config, "patch_size", ours.patch_size, ours.image_size)?;
    ours.channels = size(config, "num_channels", ours.channels)?;
    ours.width = size(config, "hidden_size", ours.width)?;
    ours.inner_width = size(config, "intermediate_size", ours.inner_width)?;
    ours.heads = size(config, "num_attention_heads", ours.heads)?;
    ours.layers = count(config, "num_hidden_layers", ours.layers, MAX_LAYERS)?;
    ours.activation = choice(config, "hidden_act", &ACTIVATIONS)?.unwrap_or(ours.activation);
    ours.dropout = rate(config, "hidden_dropout_prob", ours.dropout)?;
    ours.attention_dropout = rate(config, "attention_probs_dropout_prob", ours.attention_dropout)?;
    config.update("layer_norm_eps", &mut ours.epsilon)?;
    config.only("qkv_bias", json!(true))?;
    // The first three are for heads that a classifier does not have.
    harmless(config, "encoder_stride pooler_output_size pooler_act initializer_range tie_word_embeddings");
    harmless(config, "is_decoder bos_token_id eos_token_id pad_token_id");
    Ok(ours)
}

impl Loadable for ViT {
    const CLASSIFIES: bool = true;

    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        let ModelConfig::ViT(mut config) = source.options.design.clone() else {
            return Err(Error::new(ErrorKind::Argument, "the model", "this needs a ViT, and it is of another kind"));
        };
        if let Some(rate) = source.dropout {
            (config.dropout, config.attention_dropout) = (rate, rate);
        }
        Self::new(&ViTConfig { classes: source.labels().len(), ..config })
    }

    fn names(&self) -> Names {
        Names::new("ViTForImageClassification", "vit.", BASE, HEAD, vec![self.config().width; 3])
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        let of_blocks = unseen_settings(&self.config().blocks()).into_iter();
        of_blocks.filter(|(name, _)| *name != "architecture").collect()
    }
}
