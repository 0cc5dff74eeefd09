//! Generation with a key-value cache.

mod decoder;
mod sampler;
mod sampling;

use std::fmt;
use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Module, Param, Result, Tensor};
use tinsmith_layers::{Context, Precision};

pub(crate) use sampler::Sampler;
pub use sampling::Sampling;

use self::decoder::Decoder;
use crate::language::Cache;
use crate::{LanguageModel, TransformerConfig, inference_for};

/// A long prompt is read in parts of this many tokens, which bounds its memory. A cache holds a multiple of it, so
/// that prompts of like lengths share their plans.
const PART: usize = 256;
/// It takes this many to fill a large GPU.
const PART_ON_GPU: usize = 1024;
/// A cache gets room for so many new tokens, or as many as it has already if those are more. So a limit that a reply
/// never comes near costs no memory.
const ROOM: usize = 1024;
/// Tokens are read from the device in runs of about this long, since the device idles after each read.
const UNNOTICED: Duration = Duration::from_millis(80);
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
    model: Decoder<'a>,
    device: Device,
    context: Context,
    sampler: Sampler,
    cache: Cache,
    /// The prompt, and the tokens that have been read from the device.
    tokens: Vec<u32>,
    /// How many of those are the prompt's, or have been handed out.
    shown: usize,
    /// The length at which it ends, and why it does there.
    end: usize,
    limit: Stop,
    /// The tokens of a run, `[LONGEST_RUN, ROW]`, or -1 where the logits were not finite.
    chosen: Tensor,
    run: usize,
    /// Whether the logits after the last of `tokens` were not finite.
    overflowed: bool,
    ended: bool,
    stop: Option<Stop>,
}

impl LanguageModel {
    /// Continues a prompt by up to `max_new_tokens`. An empty prompt stands for the model's start token.
    ///
    /// A GPU computes in `f16` if the weights are that or are quantized, and goes on in `f32` if that overflows.
    /// All else is computed in `f32`.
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
        self.generate_with(Cache::default(), prompt, max_new_tokens, sampling)
    }

    /// The same, with a cache that holds some of the prompt's first tokens, but not its last.
    #[track_caller]
    pub(crate) fn generate_with(
        &self,
        cache: Cache,
        prompt: &[u32],
        max_new_tokens: usize,
        sampling: &Sampling,
    ) -> Result<Generation<'_>> {
        let device = inference_for(self).0;
        let is_coarse = |weight: &Param| weight.value().dtype().is_quantized() || weight.value().dtype() == DType::F16;
        let in_halves =
            device.is_gpu() && device.has_native_f16() && !cache.has_overflowed && self.params().iter().any(is_coarse);
        let in_halves = in_halves && !self.config().needs_f32;
        let context = Context::inference().precision(if in_halves { Precision::Mixed } else { Precision::F32 });
        Generation::new(Decoder::Language(self), (device, context), cache, prompt, max_new_tokens, sampling)
    }
}

#[track_caller]
fn check_tokens(prompt: &[u32], config: &TransformerConfig) -> Result<()> {
    let Some(token) = prompt.iter().find(|&&token| token as usize >= config.vocabulary) else { return Ok(()) };
    let reason = format!("its token {token} is outside the model's 0..{}", config.vocabulary);
    Err(Error::new(ErrorKind::Argument, "the prompt", reason))
}

impl<'a> Generation<'a> {
    #[track_caller]
    fn new(
        model: Decoder<'a>,
        (device, context): (Device, Context),
        cache: Cache,
        prompt: &[u32],
        max_new_tokens: usize,
        sampling: &Sampling,
    ) -> Result<Self> {
        sampling.check()?;
        let config = model.config();
        let prompt = if prompt.is_empty() { config.start_token.as_slice() } else { prompt };
        let (length, max_length) = (prompt.len(), config.max_length);
        check_tokens(prompt, config)?;
        let fault = match length {
            0 => Some("it is empty, and the model has no start token".into()),
            _ if length >= max_length => {
                Some(format!("its {length} tokens leave no room for more in the model's context of {max_length}"))
            }
            _ => None,
        };
        if let Some(reason) = fault {
            return Err(Error::new(ErrorKind::Argument, "the prompt", reason));
        }
        let wanted = max_new_tokens.min(max_length - length);
        Ok(Self {
            context,
            sampler: device.scope(|| Sampler::new(sampling, prompt, config.vocabulary))?,
            cache,
            tokens: prompt.to_vec(),
            shown: length,
            end: length + wanted,
            limit: if wanted < max_new_tokens { Stop::ContextFull } else { Stop::MaxNewTokens },
            chosen: device.scope(|| Tensor::full([LONGEST_RUN, ROW], 0))?,
            device,
            model,
            run: 1,
            overflowed: false,
            ended: false,
            stop: None,
        })
    }

    /// Why it ended, once it has, unless that was an error.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// Its cache, and the tokens in that. Those that a run made ahead are dropped, since their number depends on the clock.
    #[cfg(feature = "text")]
    pub(crate) fn into_cache(mut self) -> (Cache, Vec<u32>) {
        self.cache.truncate(self.shown - 1);
        self.tokens.truncate(self.cache.length());
        (self.cache, self.tokens)
    }

    /// Makes some more tokens. Each feeds the next step on the device, and the host waits once for the whole run.
    fn make_run(&mut self) -> Result<()> {
        let (length, start) = (self.tokens.len(), Instant::now());
        let capacity = self.end.min(length + length.max(ROOM)).next_multiple_of(PART);
        let capacity = capacity.min(self.model.config().max_length);
        let longest = self.model.prepare(&mut self.cache, length, capacity, self.context.compute_dtype())?;
        let unseen = |tokens: &[u32]| {
            Tensor::from_vec(Vec::from_iter(tokens.iter().map(|&token| token as i32)), [1, tokens.len()])
        };
        let most = if self.device.is_gpu() { PART_ON_GPU } else { PART };
        while length - self.cache.length() > most {
            let part = unseen(&self.tokens[self.cache.length()..][..most])?;
            self.model.next_logits(&part, &mut self.cache, &mut self.context)?;
            self.device.flush()?;
        }
        let mut input = unseen(&self.tokens[self.cache.length()..])?;
        let steps = self.run.min(self.end - length).min(longest + 1 - length);
        for step in 0..steps {
            input = self.record_step(input, step)?;
            self.device.flush()?;
        }
        let rows = self.chosen.to_vec::<i32>()?;
        self.tokens.extend(rows.iter().step_by(ROW).take(steps).map_while(|&token| u32::try_from(token).ok()));
        self.overflowed = self.tokens.len() < length + steps;
        // Each step is a plan of its own, so the clock changes no result.
        let unnoticed = UNNOTICED.div_duration_f64(start.elapsed()) * steps as f64;
        self.run = (unnoticed as usize).clamp(1, LONGEST_RUN);
        Ok(())
    }

    /// Gives the next step's input. What this drops need not be stored.
    fn record_step(&mut self, input: Tensor, step: usize) -> Result<Tensor> {
        let logits = self.model.next_logits(&input, &mut self.cache, &mut self.context)?.cast(DType::F32)?;
        let token = self.sampler.choose(&logits, self.cache.length())?;
        self.chosen = self.chosen.slice_update(0, step, &token.broadcast_to([1, ROW])?)?;
        token.maximum(0)?.reshape([1, 1])
    }

    /// After an overflow, has the text so far read again in `f32`, if that is a remedy.
    fn widen(&mut self) -> Result<bool> {
        if self.context.compute_dtype() == DType::F32 || !matches!(self.model, Decoder::Language(_)) {
            return Ok(false);
        }
        _ = writeln!(stderr(), "note: the model overflows in f16, so it goes on in f32");
        (self.context, self.cache, self.run) = (Context::inference(), Cache::default(), 1);
        self.cache.has_overflowed = true;
        let vocabulary = self.model.config().vocabulary;
        self.device.scope(|| self.sampler.start_after(&self.tokens, vocabulary)).map(|()| true)
    }

    fn advance(&mut self) -> Result<Option<u32>> {
        while self.shown == self.tokens.len() && self.shown < self.end && (!self.overflowed || self.widen()?) {
            self.device.clone().scope(|| self.make_run())?;
        }
        self.stop = Some(match self.tokens.get(self.shown) {
            Some(token) if self.model.config().end_tokens.contains(token) => Stop::EndOfText,
            Some(&token) => {
                self.shown += 1;
                return Ok(Some(token));
            }
            None if self.overflowed => {
                let reason = match self.context.compute_dtype() {
                    DType::F16 => {
                        "the logits are not finite: the weights are damaged, or the model overflows in f16 and \
                        needs bf16 or f32"
                    }
                    _ => "the logits are not finite, so the weights are damaged",
                };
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
        f.debug_struct("Generation")
            .field("sampling", &self.sampler.sampling)
            .field("stop", &self.stop)
            .finish_non_exhaustive()
    }
}
