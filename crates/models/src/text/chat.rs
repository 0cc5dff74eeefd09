//! A conversation that keeps its key-value cache from turn to turn.

use std::{fmt, mem};

use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::{ChatTemplate, Message};
use crate::language::Cache;
use crate::{LanguageModel, Sampling, Stop};

/// A conversation with a model.
///
/// The whole conversation goes through the template at each turn, since some templates rewrite earlier turns. The model
/// reads only from the first token that its cache does not hold.
///
/// ```
/// use tinsmith_models::{Chat, LanguageModel, Pretrained, Sampling};
///
/// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/chat/model");
/// let source = Pretrained::open(name)?;
/// let template = source.chat_template(&source.tokenizer()?)?.expect("an instruct model");
/// let model: LanguageModel = source.load()?.model;
/// let mut chat = Chat::new(&model, &template).system("Be brief.");
/// for question in ["Is it far?", "How far?"] {
///     chat.reply(question, 20, &Sampling::greedy(), |piece| Ok(print!("{piece}")))?;
/// }
/// assert_eq!(chat.messages().len(), 5);
/// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
/// ```
pub struct Chat<'a> {
    model: &'a LanguageModel,
    template: &'a ChatTemplate,
    messages: Vec<Message>,
    cache: Cache,
    /// The tokens that the cache holds.
    cached: Vec<u32>,
}

/// What a model answered, and what that took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, without special tokens.
    pub text: String,
    /// Its tokens, without the one that ended it.
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub stop: Stop,
    /// How many tokens of the conversation were in the cache, and were not read again.
    pub cached_tokens: usize,
}

impl<'a> Chat<'a> {
    /// One in which nothing has been said.
    pub fn new(model: &'a LanguageModel, template: &'a ChatTemplate) -> Self {
        Self { model, template, messages: Vec::new(), cache: Cache::default(), cached: Vec::new() }
    }

    /// Adds a system turn.
    #[must_use]
    pub fn system(mut self, instructions: impl Into<String>) -> Self {
        self.messages.push(Message::system(instructions));
        self
    }

    /// All that has been said.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Forgets all but the system turn.
    pub fn clear(&mut self) {
        self.messages.retain(|message| message.role == "system");
    }

    /// Adds the user's turn and the model's answer, whose text `show` gets in pieces as it is made. After an error,
    /// one from `show` too, the conversation is as it was before.
    #[track_caller]
    pub fn reply(
        &mut self,
        message: &str,
        max_new_tokens: usize,
        sampling: &Sampling,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Reply> {
        let mut messages = [&self.messages[..], &[Message::user(message)]].concat();
        let prompt = self.template.encode(&messages)?;
        let (length, context) = (prompt.len(), self.model.config().max_length);
        if length >= context && self.messages.iter().any(|earlier| earlier.role != "system") {
            let reason = format!("its {length} tokens leave no room for more in the model's context of {context}");
            return Err(Error::new(ErrorKind::Argument, "the conversation", reason));
        }
        // The last token is read in any case, for its logits.
        let same = mem::take(&mut self.cached).into_iter().zip(&prompt).take_while(|(old, new)| old == *new).count();
        let (mut cache, cached_tokens) = (mem::take(&mut self.cache), same.min(prompt.len().saturating_sub(1)));
        cache.truncate(cached_tokens);
        // With one seed for all, each turn would make the same draws.
        let turn = self.messages.len() as u64 / 2;
        let sampling = sampling.seed.map_or(sampling.clone(), |seed| sampling.clone().seed(seed.wrapping_add(turn)));

        let mut generation = self.model.generate_with(cache, &prompt, max_new_tokens, &sampling)?;
        let (mut text, mut tokens) = (String::new(), Vec::new());
        let noted = generation.by_ref().inspect(|token| tokens.extend(token.as_ref().ok()));
        for piece in self.template.tokenizer.stream(&[], noted) {
            let piece = piece?;
            show(&piece)?;
            text += &piece;
        }
        let stop = generation.stop().expect("a generation that ends with no error has a reason");
        (self.cache, self.cached) = generation.into_cache();
        messages.push(Message::assistant(&text));
        self.messages = messages;
        Ok(Reply { text, tokens, stop, cached_tokens })
    }
}

impl fmt::Debug for Chat<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chat").field("messages", &self.messages).finish_non_exhaustive()
    }
}
