//! Generation with a key-value cache.

mod sampling;

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Random, Result, Tensor};
use tinsmith_layers::{Context, next_seed};

pub use sampling::Sampling;

use crate::language::Cache;
use crate::{LanguageModel, inference_for};

/// A long prompt is read in parts of this many tokens, which bounds its memory. A cache holds a multiple of it, so
/// that prompts of like lengths share their plans.
const PART: usize = 256;
/// Greedy tokens are read from the device in runs of about this long, since the device idles after each read.
const UNNOTICED: Duration = Duration::from_millis(30);
const LONGEST_RUN: usize = 64;
/// A chosen token fills a row of this many, so that every row has the same alignment, and so the same plan.
const ROW: usize = 4;

/// Why generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model chose one of its [`end_tokens`](crate::TransformerConfig::end_tokens).
    EndOfText,
    /// It gave as many tokens as were asked for.
    MaxNewTokens,
    /// The prompt and the new tokens came to the model's [`max_length`](crate::TransformerConfig::max_length) first.
    ContextFull,
}

/// The tokens that follow a prompt, made as they are asked for. An end-of-text token is not among them.
#[must_use = "nothing is generated until it is iterated"]
pub struct Generation<'a> {
    model: &'a LanguageModel,
    device: Device,
    context: Context,
    sampling: Sampling,
    random: Random,
    cache: Cache,
    /// The tokens that the cache has not seen yet, `[1, length]`.
    input: Tensor,
    /// The greedy tokens so far, `[capacity, ROW]`, or -1 where the logits were not finite.
    chosen: Tensor,
    made: usize,
    wanted: usize,
    /// Why it ends at `wanted`.
    limit: Stop,
    run: usize,
    /// Made, and not handed out yet. `None` stands for logits that were not finite.
    ready: VecDeque<Option<u32>>,
    ended: bool,
    stop: Option<Stop>,
}

impl LanguageModel {
    /// Continues a prompt by up to `max_new_tokens`, in the type of the weights. An empty prompt stands for the model's
    /// start token.
    ///
    /// ```
    /// use tinsmith_models::{LanguageModel, Sampling, TransformerConfig};
    ///
    /// let mut config = TransformerConfig::gpt2();
    /// (config.vocabulary, config.width, config.heads, config.layers) = (100, 32, 4, 2);
    /// let model = LanguageModel::new(&config)?;
    /// let tokens = model.generate(&[5, 17], 8, &Sampling::temperature(0.8).top_k(40).seed(1))?;
    /// assert_eq!(tokens.collect::<Result<Vec<_>, _>>()?.len(), 8);
    /// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
    /// ```
    #[track_caller]
    pub fn generate(&self, prompt: &[u32], max_new_tokens: usize, sampling: &Sampling) -> Result<Generation<'_>> {
        sampling.check()?;
        let config = self.config();
        let prompt = if prompt.is_empty() { config.start_token.as_slice() } else { prompt };
        let (length, max_length) = (prompt.len(), config.max_length);
        let fault = match prompt.iter().find(|&&token| token as usize >= config.vocabulary) {
            Some(token) => Some(format!("its token {token} is outside the model's 0..{}", config.vocabulary)),
            None if length == 0 => Some("it is empty, and the model has no start token".into()),
            None if length >= max_length => {
                Some(format!("its {length} tokens leave no room for more in the model's context of {max_length}"))
            }
            None => None,
        };
        if let Some(reason) = fault {
            return Err(Error::new(ErrorKind::Argument, "the prompt", reason));
        }
        let wanted = max_new_tokens.min(max_length - length);
        let capacity = (length + wanted).next_multiple_of(PART).min(max_length);
        let (device, context) = inference_for(self);
        Ok(Generation {
            model: self,
            context,
            sampling: sampling.clone(),
            random: Random::new(sampling.seed.unwrap_or_else(next_seed)),
            cache: self.cache(capacity)?,
            input: device.scope(|| Tensor::from_vec(prompt.to_vec(), [1, length]))?,
            chosen: device.scope(|| Tensor::full([capacity, ROW], 0))?,
            device,
            made: 0,
            wanted,
            limit: if wanted < max_new_tokens { Stop::ContextFull } else { Stop::MaxNewTokens },
            run: 1,
            ready: VecDeque::new(),
            ended: false,
            stop: None,
        })
    }
}

impl Generation<'_> {
    /// Why it ended, once it has, unless that was an error.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// The next token's logits, in `f32`.
    fn logits(&mut self) -> Result<Tensor> {
        while self.input.dim(1)? > PART {
            self.model.next_logits(&self.input.slice(1, ..PART)?, &mut self.cache, &mut self.context)?;
            self.input = self.input.slice(1, PART..)?;
            self.device.flush()?;
        }
        self.model.next_logits(&self.input, &mut self.cache, &mut self.context)?.cast(DType::F32)
    }

    /// Each token feeds the next step on the device, and the host waits once for the whole run.
    fn choose_greedily(&mut self) -> Result<()> {
        let (first, start) = (self.made, Instant::now());
        for _ in 0..self.run.min(self.wanted - first) {
            self.record_greedy_step()?;
            self.device.flush()?;
        }
        let rows = self.chosen.slice(0, first..self.made)?.to_vec::<i32>()?;
        self.ready.extend(rows.iter().step_by(ROW).map(|&token| u32::try_from(token).ok()));
        // Each step is a plan of its own, so the clock changes no result.
        let unnoticed = UNNOTICED.div_duration_f64(start.elapsed()) * (self.made - first) as f64;
        self.run = (unnoticed as usize).clamp(1, LONGEST_RUN);
        Ok(())
    }

    /// What this drops need not be stored.
    fn record_greedy_step(&mut self) -> Result<()> {
        let logits = self.logits()?;
        // An argmax that also notices an overflow: no logit less the greatest is 0 if that is NaN or infinite.
        let is_best = (&logits - logits.max(0))?.equal(0.0)?;
        let token = is_best.select(Tensor::arange(logits.size())?, i32::MAX)?.min(0)?;
        let found = token.not_equal(i32::MAX)?;
        self.chosen = self.chosen.slice_update(0, self.made, &found.select(&token, -1)?.broadcast_to([1, ROW])?)?;
        self.input = found.select(&token, 0)?.reshape([1, 1])?;
        self.made += 1;
        Ok(())
    }

    fn draw(&mut self) -> Result<()> {
        let logits = self.logits()?.to_vec::<f32>()?;
        let token = logits.iter().all(|logit| logit.is_finite()).then(|| self.sampling.draw(&logits, &mut self.random));
        self.input = Tensor::from_vec(vec![token.unwrap_or(0)], [1, 1])?;
        self.ready.push_back(token);
        self.made += 1;
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<u32>> {
        if self.ready.is_empty() && self.made < self.wanted {
            self.device
                .clone()
                .scope(|| if self.sampling.is_greedy() { self.choose_greedily() } else { self.draw() })?;
        }
        self.stop = Some(match self.ready.pop_front() {
            Some(Some(token)) if self.model.config().end_tokens.contains(&token) => Stop::EndOfText,
            Some(Some(token)) => return Ok(Some(token)),
            Some(None) => {
                let reason = "the logits are not finite: the weights are damaged, or the model overflows in f16";
                return Err(Error::new(ErrorKind::Data, "generate", reason));
            }
            None => self.limit,
        });
        Ok(None)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        let next = if self.ended { None } else { self.advance().transpose() };
        self.ended = !matches!(next, Some(Ok(_)));
        next
    }
}

impl fmt::Debug for Generation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("sampling", &self.sampling).field("stop", &self.stop).finish_non_exhaustive()
    }
}
