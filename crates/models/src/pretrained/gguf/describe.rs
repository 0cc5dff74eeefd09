//! A model's settings as GGUF's metadata. What llama.cpp would compute in another way is refused.

use tinsmith_formats::gguf::{Metadata, Value};
use tinsmith_layers::Activation;
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::{ARCHITECTURE, LONG_ROPE_FACTORS, ROPE_FACTORS, gemma_query_scalar};
use crate::TransformerConfig;
use crate::transformer::{Family, Naming, Rotary, Scaling};

#[derive(Default)]
pub(super) struct Description {
    pub metadata: Metadata,
    /// The settings that are stored as tensors.
    pub factors: Vec<(&'static str, Vec<f32>)>,
    pub notes: Vec<String>,
    architecture: &'static str,
}

impl Description {
    pub fn of(config: &TransformerConfig) -> Result<Self> {
        if config.family != Family::Llama {
            let reason = "only a language model of Llama's kind can be written as GGUF";
            return Err(Error::new(ErrorKind::Argument, "the model", reason));
        }
        let architecture = match config.decoder.naming {
            Naming::Llama | Naming::Mistral => "llama",
            Naming::Qwen2 => "qwen2",
            Naming::Qwen3 => "qwen3",
            Naming::Gemma3 => "gemma3",
            Naming::Phi3 => "phi3",
            Naming::SmolLm3 => "smollm3",
        };
        let mut it = Self { architecture, ..Self::default() };
        it.metadata.insert(ARCHITECTURE.into(), architecture.into());
        it.check(config)?;
        let ([heads, kv_heads, _], depth) = (config.head_counts(), config.head_size());
        it.set_sizes([
            ("block_count", config.layers),
            ("context_length", config.max_length),
            ("embedding_length", config.width),
            ("feed_forward_length", config.inner_width),
            ("vocab_size", config.vocabulary),
            ("attention.head_count", heads),
            ("attention.head_count_kv", kv_heads),
            ("attention.key_length", depth),
            ("attention.value_length", depth),
            ("rope.dimension_count", config.decoder.rotary.rotated.unwrap_or(depth)),
        ]);
        it.set("attention.layer_norm_rms_epsilon", config.epsilon);
        it.rotary(&config.decoder.rotary, depth)?;
        it.windows(config)?;
        Ok(it)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value.into());
    }

    fn set_sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        sizes.into_iter().for_each(|(key, size)| self.set(key, u32::try_from(size).unwrap_or(u32::MAX)));
    }

    fn refusal(&self, setting: &str) -> Error {
        let reason = format!("GGUF's `{}` has no way to state this model's {setting}", self.architecture);
        Error::new(ErrorKind::Argument, "cannot export it", reason)
    }

    /// The settings that llama.cpp takes from the architecture's name.
    fn check(&self, config: &TransformerConfig) -> Result<()> {
        let (&TransformerConfig { layers, width, heads, ref decoder, .. }, depth) = (config, config.head_size());
        let is = |names: &[&str]| names.contains(&self.architecture);
        let activation = if is(&["gemma3"]) { Activation::GeluTanh } else { Activation::Silu };
        let scale = (gemma_query_scalar(layers, width, heads, depth) as f32).sqrt().recip();
        let unrotated = (0..layers).filter(|block| is(&["smollm3"]) && (block + 1).is_multiple_of(4));
        let faults = [
            ("activation", config.activation != activation),
            ("`query_pre_attn_scalar`", decoder.attention_scale.is_some_and(|own| own != scale)),
            ("`no_rope_layers`", !unrotated.eq(decoder.unrotated_blocks.iter().copied())),
            ("`attention_bias`", config.attention_bias && !is(&["llama", "qwen2"])),
            ("`mlp_bias`", config.feed_forward_bias && !is(&["llama"])),
            ("`head_dim`", is(&["qwen2", "phi3"]) && heads * depth != width),
        ];
        faults.iter().find(|fault| fault.1).map_or(Ok(()), |fault| Err(self.refusal(fault.0)))
    }

    fn rotary(&mut self, rotary: &Rotary, depth: usize) -> Result<()> {
        self.set("rope.freq_base", rotary.base);
        match (&rotary.scaling, self.architecture) {
            (None, _) => {}
            (Some(Scaling::Linear { factor }), _) => {
                self.set("rope.scaling.type", "linear");
                self.set("rope.scaling.factor", *factor);
            }
            (Some(Scaling::Llama3 { .. }), "llama") => {
                let plain = Rotary { scaling: None, ..rotary.clone() }.frequencies(depth, 0);
                let factors = plain.iter().zip(rotary.frequencies(depth, 0)).map(|(plain, scaled)| plain / scaled);
                self.factors.push((ROPE_FACTORS, factors.collect()));
            }
            (Some(Scaling::LongRope { short, long, original_length, amplitude }), "phi3") => {
                self.set_sizes([("rope.scaling.original_context_length", *original_length)]);
                self.set("rope.scaling.attn_factor", *amplitude);
                self.factors.extend(LONG_ROPE_FACTORS.into_iter().zip([short.clone(), long.clone()]));
            }
            _ => return Err(self.refusal("scaling of rotary positions")),
        }
        Ok(())
    }

    fn windows(&mut self, config: &TransformerConfig) -> Result<()> {
        let (decoder, window) = (&config.decoder, config.decoder.window);
        if decoder.sliding_blocks.is_empty() {
            return Ok(());
        }
        let Some(rotary) = &decoder.sliding_rotary else {
            if window < config.max_length {
                self.set_sizes([("context_length", window)]);
                self.notes.push(format!(
                    "llama.cpp has no sliding window for `{}`, so the file's context is the window's {window} tokens",
                    self.architecture
                ));
            }
            return Ok(());
        };
        let slides = |block: &usize| decoder.sliding_blocks.contains(block);
        let period = (0..config.layers).find(|block| !slides(block)).unwrap_or(config.layers) + 1;
        if (0..config.layers).any(|block| slides(&block) == (block + 1).is_multiple_of(period)) {
            return Err(self.refusal("`layer_types`"));
        }
        if rotary.scaling.is_some() {
            return Err(self.refusal("scaling of rotary positions in its windows"));
        }
        self.set_sizes([("attention.sliding_window", window), ("attention.sliding_window_pattern", period)]);
        self.set("rope.freq_base_swa", rotary.base);
        Ok(())
    }
}
