//! Choosing each token on the device, so that the host never waits for the logits.

use tinsmith_layers::next_seed;
use tinsmith_layers::tensor::{Random, Result, Tensor};

use super::Sampling;

/// A score this far below the best has no chance in `f32`.
const NEVER: f32 = -200.0;

/// The most candidates that are drawn from all tokens, in the hope that one lies in the nucleus.
const MOST_CANDIDATES: usize = 32;

/// The state of one text's choices.
pub(crate) struct Sampler {
    pub sampling: Sampling,
    /// With a token's position, it gives that token's draws.
    seed: u64,
    /// Under a repetition penalty, whether each token of the vocabulary has occurred.
    seen: Option<Tensor>,
}

impl Sampler {
    /// On the current device, for a prompt whose tokens are within the vocabulary.
    pub fn new(sampling: &Sampling, prompt: &[u32], vocabulary: usize) -> Result<Self> {
        let seed = Random::new(sampling.seed.unwrap_or_else(next_seed)).next_u64();
        let mut sampler = Self { sampling: sampling.clone(), seed, seen: None };
        sampler.start_after(prompt, vocabulary).map(|()| sampler)
    }

    /// Forgets every token but these.
    pub fn start_after(&mut self, tokens: &[u32], vocabulary: usize) -> Result<()> {
        if self.sampling.repetition_penalty != 1.0 {
            let mut seen = vec![false; vocabulary];
            tokens.iter().for_each(|&token| seen[token as usize] = true);
            self.seen = Some(Tensor::from_vec(seen, [vocabulary])?);
        }
        Ok(())
    }

    /// From `f32` logits `[vocabulary]` to an `i32` token with no axes, which is -1 if they are not finite.
    pub fn choose(&mut self, logits: &Tensor, position: usize) -> Result<Tensor> {
        let (penalty, mut logits) = (self.sampling.repetition_penalty, logits.clone());
        if let Some(seen) = &self.seen {
            let lowered = logits.less(0.0)?.select((&logits * penalty)?, (&logits / penalty)?)?;
            logits = seen.select(lowered, &logits)?;
        }
        let token = if self.sampling.is_greedy() { likeliest(&logits) } else { self.draw(&logits, position) }?;
        if let Some(seen) = &mut self.seen {
            *seen = (Tensor::arange(logits.size())?.equal(&token)? | &*seen)?;
        }
        Ok(token)
    }

    fn draw(&self, logits: &Tensor, position: usize) -> Result<Tensor> {
        let mut random = Random::new(Random::new(self.seed ^ position as u64).next_u64());
        let Sampling { temperature, top_k, top_p, .. } = self.sampling;
        // A draw from logits that are not finite would stop the device's queue.
        let (is_sound, logits) = (logits.is_finite()?.all(0)?, logits.is_finite()?.select(logits, 0.0)?);
        let count = if top_k == 0 { logits.size() } else { top_k.min(logits.size()) };
        let scores = |logits: &Tensor, best: Tensor| (logits - best)?.maximum(NEVER * temperature)? / temperature;
        let token = if count == logits.size() && top_p == 1.0 {
            random.categorical(&scores(&logits, logits.max(0)?)?, 1)?
        } else if let Some(candidates) = candidates_for(top_p).filter(|_| count == logits.size()) {
            let scores = scores(&logits, logits.max(0)?)?;
            first_in_nucleus(&logits, &scores.exp()?, &random.categorical(&scores, candidates)?, top_p)?
        } else {
            let (sorted, tokens) = logits.top_k(count)?;
            let mut scores = scores(&sorted, sorted.index(0, 0)?)?;
            if top_p < 1.0 {
                let (weights, sums) = (scores.exp()?, scores.exp()?.cumsum(0)?);
                // Nothing comes before the likeliest token, so it always stays.
                let is_beyond = (&sums - weights)?.greater((sums.index(0, -1)? * top_p)?)?;
                scores = is_beyond.select(NEVER, scores)?;
            }
            tokens.gather(&random.categorical(&scores, 1)?, 0)?
        };
        is_sound.select(token.squeeze(0)?, -1)
    }
}

/// How many draws from all tokens miss the nucleus together less often than an `f32` can tell, if few enough do.
fn candidates_for(top_p: f32) -> Option<usize> {
    let count = ((f32::EPSILON / 2.0).ln() / (-top_p).ln_1p()).ceil();
    (count <= MOST_CANDIDATES as f32).then_some(count as usize)
}

/// The first of some independent draws that lies in the nucleus, which is itself a draw from the nucleus, and needs no sort.
/// If none does, it is the likeliest of them.
fn first_in_nucleus(logits: &Tensor, weights: &Tensor, candidates: &Tensor, top_p: f32) -> Result<Tensor> {
    let (own_token, own_logit) = (candidates.expand_dims(1)?, logits.gather(candidates, 0)?.expand_dims(1)?);
    let is_earlier_tie = (logits.equal(&own_logit)? & Tensor::arange(logits.size())?.less(&own_token)?)?;
    let before = (logits.greater(&own_logit)? | is_earlier_tie)?.select(weights, 0.0)?.sum(1)?;
    let best = before.maximum((weights.sum(0)? * top_p)?)?.argmin(0)?;
    candidates.gather(&best.reshape([1])?, 0)
}

/// An argmax that also notices an overflow: no logit less the greatest is 0 if that is NaN or infinite.
fn likeliest(logits: &Tensor) -> Result<Tensor> {
    let is_best = (logits - logits.max(0))?.equal(0.0)?;
    let token = is_best.select(Tensor::arange(logits.size())?, i32::MAX)?.min(0)?;
    token.not_equal(i32::MAX)?.select(&token, -1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_probabilities_that_are_left() -> Result<()> {
        const DRAWS: usize = 2000;
        let logits = Tensor::from_vec([0.1f32, 0.4, 0.2, 0.3].map(f32::ln).into(), [4])?;
        let cases = [
            (Sampling::temperature(1.0), [1.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(0.5), [1.0, 16.0, 4.0, 9.0]),
            (Sampling::temperature(1e-30), [0.0, 1.0, 0.0, 0.0]),
            (Sampling::temperature(3e38), [1.0, 1.0, 1.0, 1.0]),
            (Sampling::temperature(1.0).top_k(3), [0.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_k(99), [1.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_p(0.75), [0.0, 4.0, 2.0, 3.0]),
            (Sampling::temperature(1.0).top_p(0.45), [0.0, 4.0, 0.0, 3.0]),
            (Sampling::temperature(1.0).top_p(0.35), [0.0, 1.0, 0.0, 0.0]),
            (Sampling::temperature(1.0).top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 3.0]),
            (Sampling::temperature(1.0).top_p(1e-9), [0.0, 1.0, 0.0, 0.0]),
        ];
        for (sampling, weights) in cases {
            let (mut shares, mut sampler) = ([0f64; 4], Sampler::new(&sampling.clone().seed(1), &[], 4)?);
            for position in 0..DRAWS {
                shares[sampler.choose(&logits, position)?.item::<u32>()? as usize] += 1.0 / DRAWS as f64;
            }
            for (share, weight) in shares.iter().zip(weights) {
                let allowed = if weight == 0.0 { 0.0 } else { 0.035 };
                assert!((share - weight / weights.iter().sum::<f64>()).abs() <= allowed, "{sampling:?}: {shares:?}");
            }
        }
        Ok(())
    }
}
