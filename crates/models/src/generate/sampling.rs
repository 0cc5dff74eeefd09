//! The settings by which the next token is chosen.

use tinsmith_layers::tensor::{Error, ErrorKind, Result};

/// How [`LanguageModel::generate`](crate::LanguageModel::generate) chooses each token. As in `transformers`, the
/// repetition penalty applies first, then the temperature, then `top_k`, and then `top_p`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sampling {
    pub(super) temperature: f32,
    pub(super) top_k: usize,
    pub(super) top_p: f32,
    pub(super) repetition_penalty: f32,
    pub(crate) seed: Option<u64>,
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self::temperature(0.0)
    }

    /// A draw from the softmax of the logits over this temperature. At 0 it is greedy.
    pub fn temperature(temperature: f32) -> Self {
        Self { temperature, top_k: 0, top_p: 1.0, repetition_penalty: 1.0, seed: None }
    }

    /// Internal: as the command and Python take them. Without a temperature it is greedy, unless it has a cut to apply.
    #[doc(hidden)]
    pub fn from_options(temperature: Option<f32>, top_k: Option<usize>, top_p: Option<f32>) -> Self {
        let temperature = temperature.unwrap_or(if top_k.is_some() || top_p.is_some() { 1.0 } else { 0.0 });
        Self::temperature(temperature).top_k(top_k.unwrap_or(0)).top_p(top_p.unwrap_or(1.0))
    }

    /// Draws among only so many of the likeliest tokens. The default, 0, is all of them.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Draws among the fewest of the likeliest tokens whose probabilities add up to this. By default, 1.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// Makes each token that is in the prompt, or has been chosen, less likely: its logit is divided by this, or
    /// multiplied if it is negative. It applies to greedy tokens too. By default, 1.
    pub fn repetition_penalty(self, repetition_penalty: f32) -> Self {
        Self { repetition_penalty, ..self }
    }

    /// Fixes the draws. Without it they follow from [`set_seed`](tinsmith_layers::set_seed).
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Internal: refuses settings that make no sense, as `generate` does, before a model is loaded.
    #[doc(hidden)]
    #[track_caller]
    pub fn check(&self) -> Result<()> {
        let Self { temperature, top_p, repetition_penalty, .. } = *self;
        if !(temperature >= 0.0 && temperature.is_finite()) {
            return Err(Error::new(
                ErrorKind::Argument,
                "temperature",
                format!("must be 0 or more, not {temperature}"),
            ));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::new(
                ErrorKind::Argument,
                "top-p",
                format!("must be above 0 and at most 1, not {top_p}"),
            ));
        }
        if !(1e-3..=1e3).contains(&repetition_penalty) {
            let reason = format!("must be from 0.001 to 1000, where 1 is none, not {repetition_penalty}");
            return Err(Error::new(ErrorKind::Argument, "repetition penalty", reason));
        }
        Ok(())
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature < f32::MIN_POSITIVE || self.top_k == 1
    }
}
