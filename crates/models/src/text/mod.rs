//! From text to tokens and back, by the `tokenizers` crate.

mod answers;
mod batches;
mod chat;
mod entities;
mod gguf;
mod jinja;
mod passages;
mod read;
mod stream;
mod template;
mod turns;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use tokenizers::{PostProcessor, TruncationDirection, TruncationParams};

pub use chat::{Chat, Reply};
pub use template::{ChatTemplate, Message};

pub use entities::Entity;
pub(crate) use gguf::{describe_adapters_template, describe_tokenizer, is_phi3_tokenizer};
pub use passages::Span;

/// A checkpoint's tokenizer, from [`Pretrained::tokenizer`](crate::Pretrained::tokenizer).
///
/// ```
/// use tinsmith_models::{Pretrained, SentenceEncoder};
///
/// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/bert-base");
/// let source = Pretrained::open(name)?;
/// let (tokenizer, model) = (source.tokenizer()?, source.load::<SentenceEncoder>()?.model);
/// let texts = ["The cat sat.", "A dog ran."].map(|text| tokenizer.encode(text));
/// for embedding in tokenizer.predict(&model, texts) {
///     assert_eq!(embedding?.len(), model.width());
/// }
/// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    /// It neither truncates nor pads.
    inner: Arc<tokenizers::Tokenizer>,
    max_length: usize,
    /// The most that the model takes.
    limit: usize,
    /// Which end of a long text is cut.
    cut: TruncationDirection,
    pad_token: u32,
    trims: bool,
    lowercases: bool,
}

/// A text, or a pair of them, as a model takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// The tokens, with the special ones that the model expects.
    pub ids: Vec<u32>,
    /// For each, which text of a pair it belongs to.
    pub segments: Vec<u32>,
    /// Whether it was cut to the maximum length.
    pub truncated: bool,
}

#[track_caller]
fn failure(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Data, "tokenizer", error)
}

impl Tokenizer {
    /// The most tokens that [`encode`](Self::encode) gives. At first, the checkpoint's own maximum.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// Changes that, within what the model takes.
    #[track_caller]
    pub fn with_max_length(self, max_length: usize) -> Result<Self> {
        let allowed = self.special_tokens(false) + 1..=self.limit;
        if !allowed.contains(&max_length) {
            let reason =
                format!("this model takes from {} to {} tokens, not {max_length}", allowed.start(), self.limit);
            return Err(Error::new(ErrorKind::Argument, "max length", reason));
        }
        Ok(Self { max_length, ..self })
    }

    /// A text's tokens, cut to the maximum length.
    pub fn encode(&self, text: &str) -> Result<Tokens> {
        self.tokens(self.truncated_text(text)?, None, self.max_length)
    }

    /// The tokens of two texts that are classified together. The longer is cut first.
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Tokens> {
        self.tokens(first, Some(second), self.max_length)
    }

    /// All of a text's tokens, however many: for a prompt, or a corpus.
    pub fn encode_whole(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokens(text, None, usize::MAX)?.ids)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(failure)
    }

    /// The start of a very long text, with twice the tokens that will be kept. Tokens take far more memory than text.
    fn truncated_text<'a>(&self, text: &'a str) -> Result<&'a str> {
        let mut bytes = 16 * self.max_length.max(64);
        while self.cut == TruncationDirection::Right && bytes < text.len() / 2 {
            let start = &text[..text.floor_char_boundary(bytes)];
            // A word is not cut, unless the text has no spaces.
            let start =
                start.rsplit_once(' ').map(|(words, _)| words).filter(|words| words.len() > bytes / 2).unwrap_or(start);
            if self.encode_whole(start)?.len() > 2 * self.max_length {
                return Ok(start);
            }
            bytes *= 2;
        }
        Ok(text)
    }

    fn special_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    fn tokens(&self, first: &str, second: Option<&str>, max_length: usize) -> Result<Tokens> {
        let split = |text: &str| {
            let text = if self.trims { text.trim() } else { text };
            let text = if self.lowercases { Cow::Owned(text.to_lowercase()) } else { Cow::Borrowed(text) };
            self.inner.encode_fast(text, false).map_err(failure)
        };
        let (first, mut second) = (split(first)?, second.map(split).transpose()?);
        second.iter_mut().for_each(|second| second.set_type_ids(vec![1; second.len()]));
        let Some(room) = max_length.checked_sub(self.special_tokens(second.is_some())) else {
            return Err(Error::new(ErrorKind::Argument, "max length", format!("{max_length} is too few for a pair")));
        };
        let truncated = first.len() + second.as_ref().map_or(0, |second| second.len()) > room;
        let params = TruncationParams { max_length: room, direction: self.cut, ..TruncationParams::default() };
        let (mut first, mut second) = tokenizers::truncate_encodings(first, second, &params).map_err(failure)?;
        second.iter_mut().chain([&mut first]).for_each(|part| drop(part.take_overflowing()));
        let whole = self.inner.post_process(first, second, true).map_err(failure)?;
        Ok(Tokens { ids: whole.get_ids().into(), segments: whole.get_type_ids().into(), truncated })
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("max_length", &self.max_length).finish_non_exhaustive()
    }
}
