//! What sets one language model of Llama's kind apart from another, as plain data.

use super::Rotary;

/// The default is Llama 2. The sizes are in [`TransformerConfig`](super::TransformerConfig).
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct DecoderConfig {
    pub naming: Naming,
    pub rotary: Rotary,
    /// For the blocks with a sliding window, where it is not `rotary`.
    pub sliding_rotary: Option<Rotary>,
    /// The blocks that have no rotary positions.
    pub unrotated_blocks: Vec<usize>,
    /// The blocks in which a query sees only the last `window` keys, its own among them.
    pub sliding_blocks: Vec<usize>,
    pub window: usize,
    /// What multiplies attention's scores, where it is not one over the root of a head's size.
    pub attention_scale: Option<f32>,
    /// Whether the tokens' vectors are multiplied by the root of the width.
    pub scales_embeddings: bool,
    /// Whether each head of the queries and the keys is normalized, before it is rotated.
    pub head_norms: bool,
    /// Whether a norm ends each residual branch, besides the one that starts it.
    pub branch_norms: bool,
    /// Whether one product gives the gate and then what it multiplies.
    pub fused_gate: bool,
    /// Whether the feed-forward layer has no gate, as in the first T5.
    pub ungated: bool,
    /// Whether attention's last product has no bias, though its first has.
    pub unbiased_mix: bool,
}

/// The class of `transformers` whose names the weights are stored under. It changes nothing that is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Naming {
    #[default]
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
    Phi3,
    SmolLm3,
}

impl DecoderConfig {
    /// The settings that no weight's shape shows.
    pub fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        let listed = |blocks: &[usize]| (!blocks.is_empty()).then(|| format!("{blocks:?}"));
        let all = [
            ("scaling of rotary positions", self.rotary.scaling.as_ref().map(ToString::to_string)),
            ("rotated part of a head", self.rotary.rotated.map(|size| size.to_string())),
            ("rotary positions of sliding windows", self.sliding_rotary.as_ref().map(ToString::to_string)),
            ("blocks without positions", listed(&self.unrotated_blocks)),
            ("sliding window", listed(&self.sliding_blocks).map(|blocks| format!("{} in {blocks}", self.window))),
            ("scale of attention", self.attention_scale.map(|scale| scale.to_string())),
        ];
        all.into_iter().map(|(name, value)| (name, value.unwrap_or("none".into()))).collect()
    }
}
