//! The options of attention.

use crate::{DType, Random, Result, Tensor};

/// The options of [`Tensor::attention`]. By default every query sees every key, and nothing is dropped.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) causal: bool,
    pub(super) offset: usize,
    pub(super) mask: Option<Tensor>,
    pub(super) bias: Option<Tensor>,
    pub(super) rate: f32,
    /// Its next key decides what is dropped.
    random: Option<Random>,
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

    /// Floats that broadcast to `[batch, heads, queries, keys]`, and are added to the scaled scores before the softmax,
    /// as in ALiBi or T5. A bias of -1e38 or less hides its key.
    ///
    /// With a mask as well, the two are stored as one tensor of the shape that both broadcast to. The gradient of the
    /// bias itself, where one is asked for, stores all the scores.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Zeroes each probability with probability `rate`, and scales the rest by `1 / (1 - rate)`.
    ///
    /// The draw is made here, so calls that share these options drop the same probabilities.
    pub fn dropout(self, rate: f32, random: &mut Random) -> Self {
        Self { rate, random: (rate != 0.0).then(|| random.split_off_key()), ..self }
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

    pub(super) fn random_keys(&self, beside: &Tensor) -> Result<[Tensor; 2]> {
        let zeros = || Ok([0; 2].map(|word| beside.constant(word, DType::I32, &[])));
        self.random.clone().map_or_else(zeros, |mut random| random.key(&beside.device))
    }
}
