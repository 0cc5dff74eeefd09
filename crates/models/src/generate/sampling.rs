//! How the next token is chosen.

use tinsmith_layers::tensor::{Error, ErrorKind, Random, Result};

/// How [`LanguageModel::generate`](crate::LanguageModel::generate) chooses each token. As in `transformers`, the
/// temperature applies first, then `top_k`, and then `top_p`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    pub(super) seed: Option<u64>,
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self::temperature(0.0)
    }

    /// A draw from the softmax of the logits over this temperature. At 0 it is greedy.
    pub fn temperature(temperature: f32) -> Self {
        Self { temperature, top_k: 0, top_p: 1.0, seed: None }
    }

    /// Draws among only so many of the likeliest tokens. The default, 0, is all of them.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Draws among the fewest of the likeliest tokens whose probabilities add up to this. By default, 1.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// Fixes the draws. Without it they follow from [`set_seed`](tinsmith_layers::set_seed).
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Internal: refuses settings that make no sense, as `generate` does, before a model is loaded.
    #[doc(hidden)]
    #[track_caller]
    pub fn check(&self) -> Result<()> {
        let Self { temperature, top_p, .. } = *self;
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
        Ok(())
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature == 0.0 || self.top_k == 1
    }

    /// The logits are finite, and there is at least one.
    pub(super) fn draw(&self, logits: &[f32], random: &mut Random) -> u32 {
        let most = logits.iter().copied().fold(f32::MIN, f32::max);
        let weight = |logit: &f32| f64::from(((logit - most) / self.temperature).exp());
        let mut kept: Vec<(f64, u32)> = logits.iter().map(weight).zip(0..).collect();
        let likelier = |a: &(f64, u32), b: &(f64, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        let total = |kept: &[(f64, u32)]| kept.iter().map(|token| token.0).sum::<f64>();
        if (1..kept.len()).contains(&self.top_k) {
            kept.select_nth_unstable_by(self.top_k, likelier);
            kept.truncate(self.top_k);
            kept.sort_unstable_by(likelier);
        }
        if self.top_p < 1.0 {
            let (all, top_p) = (total(&kept), f64::from(self.top_p));
            // Tokens below this weigh less than the cut takes away, even together, so they need no sorting.
            let least = (all * (1.0 - top_p) / kept.len() as f64).min(1.0);
            kept.retain(|token| token.0 >= least);
            kept.sort_unstable_by(likelier);
            kept.truncate(index_at_cumulative(&kept, all * top_p) + 1);
        }
        // In (0, 1], so that a token of no weight is never drawn.
        let share = ((random.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64;
        kept[index_at_cumulative(&kept, share * total(&kept))].1
    }
}

/// The index at which the cumulative probability reaches `wanted`.
fn index_at_cumulative(tokens: &[(f64, u32)], wanted: f64) -> usize {
    let mut sum = 0.0;
    let reaches = |token: &(f64, u32)| {
        sum += token.0;
        sum >= wanted
    };
    tokens.iter().position(reaches).unwrap_or(tokens.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_probabilities_that_are_left() {
        let logits = [0.1f32, 0.4, 0.2, 0.3].map(f32::ln);
        let cases = [
            (Sampling::temperature(1.0), [1.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(0.5), [1.0, 16.0, 4.0, 9.0]),
            (Sampling::temperature(1e-30), [0.0, 1.0, 0.0, 0.0]),
            (Sampling::temperature(1.0).top_k(3), [0.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_k(99), [1.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_p(0.75), [0.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 3.0]),
            (Sampling::temperature(1.0).top_p(1e-9), [0.0, 1.0, 0.0, 0.0]),
        ];
        for (sampling, weights) in cases {
            let (mut shares, mut random) = ([0f64; 4], Random::new(1));
            (0..10_000).for_each(|_| shares[sampling.draw(&logits, &mut random) as usize] += 1e-4);
            for (share, weight) in shares.iter().zip(weights) {
                let allowed = if weight == 0.0 { 0.0 } else { 0.015 };
                assert!((share - weight / weights.iter().sum::<f64>()).abs() <= allowed, "{sampling:?}: {shares:?}");
            }
        }
    }
}
