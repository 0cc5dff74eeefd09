//! The options of attention.

use crate::{Random, Tensor};

/// The options of [`Tensor::attention`]. By default every query sees every key, and nothing is dropped.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) causal: bool,
    pub(super) offset: usize,
    pub(super) mask: Option<Tensor>,
    pub(super) rate: f32,
    pub(super) seed: u64,
    pub(super) scale: Option<f32>,
    pub(super) tiled: Option<bool>,
}

impl AttentionOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether query `i` sees only keys `0..=i`.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// With [`causal`](Self::causal), lets query `i` see keys `0..=offset + i`: the queries follow `offset` tokens
    /// that are already in a key-value cache. A new offset costs no new plan.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Bools that broadcast to `[batch, heads, queries, keys]`, true where the query may see the key.
    /// A padding mask is `[batch, 1, 1, keys]`.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Zeroes each probability with probability `rate`, and scales the rest by `1 / (1 - rate)`.
    ///
    /// The draw is made here, so calls that share these options drop the same probabilities.
    pub fn dropout(self, rate: f32, random: &mut Random) -> Self {
        Self { rate, seed: if rate == 0.0 { 0 } else { random.next_u64() }, ..self }
    }

    /// What the scores are multiplied by before the softmax. The default is `1 / sqrt(depth)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Takes the tiled form or the unfused one whatever the sizes, for tests and benchmarks.
    #[doc(hidden)]
    pub fn force_tiled(self, tiled: bool) -> Self {
        Self { tiled: Some(tiled), ..self }
    }

    pub(super) fn scale_for(&self, depth: usize) -> f32 {
        self.scale.unwrap_or(1.0 / (depth.max(1) as f32).sqrt())
    }

    pub(super) fn random_keys(&self) -> [u32; 2] {
        [self.seed as u32, (self.seed >> 32) as u32]
    }
}
