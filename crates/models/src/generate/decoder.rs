//! The models that generate, behind the few calls that the loop makes.

use tinsmith_layers::Context;
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result, Tensor};

use super::{Generation, Sampling, check_tokens};
use crate::language::Cache;
use crate::t5::Prompted;
use crate::{LanguageModel, T5, TransformerConfig, inference_for};

pub(super) enum Decoder<'a> {
    Language(&'a LanguageModel),
    T5(Prompted<'a>),
}

impl Decoder<'_> {
    pub fn config(&self) -> &TransformerConfig {
        match self {
            Self::Language(model) => model.config(),
            Self::T5(prompted) => prompted.model.config(),
        }
    }

    pub fn prepare(&self, cache: &mut Cache, length: usize, capacity: usize, dtype: DType) -> Result<usize> {
        match self {
            Self::Language(model) => model.prepare(cache, length, capacity, dtype),
            Self::T5(prompted) => prompted.prepare(cache, length, capacity),
        }
    }

    pub fn next_logits(&self, tokens: &Tensor, cache: &mut Cache, context: &mut Context) -> Result<Tensor> {
        match self {
            Self::Language(model) => model.next_logits(tokens, cache, context),
            Self::T5(prompted) => prompted.next_logits(tokens, cache, context),
        }
    }
}

impl T5 {
    /// Answers a prompt with up to `max_new_tokens`, in the type of the weights. The encoder runs at once. The answer is a
    /// text of its own, so a repetition penalty does not count the prompt.
    ///
    /// ```
    /// use tinsmith_models::{Pretrained, Sampling, T5};
    ///
    /// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/t5/flan");
    /// let source = Pretrained::open(name)?;
    /// let (tokenizer, model) = (source.tokenizer()?, source.load::<T5>()?.model);
    /// let prompt = tokenizer.encode_whole("Translate to German: The cat sat.")?;
    /// for piece in tokenizer.stream(&[], model.generate(&prompt, 20, &Sampling::greedy())?) {
    ///     print!("{}", piece?);
    /// }
    /// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
    /// ```
    #[track_caller]
    pub fn generate(&self, prompt: &[u32], max_new_tokens: usize, sampling: &Sampling) -> Result<Generation<'_>> {
        if prompt.is_empty() {
            return Err(Error::new(ErrorKind::Argument, "the prompt", "it is empty, and has not even its end token"));
        }
        check_tokens(prompt, self.config())?;
        let (device, mut context) = inference_for(self);
        let prompted =
            device.scope(|| self.read(&Tensor::from_vec(prompt.to_vec(), [1, prompt.len()])?, &mut context))?;
        device.flush()?;
        Generation::new(Decoder::T5(prompted), (device, context), Cache::default(), &[], max_new_tokens, sampling)
    }
}
