//! A data set in which only the answers count.

use std::iter::repeat;

use tinsmith_models::{ChatTemplate, Message, Pretrained, Tokenizer};
use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::tensor::{Error, ErrorKind, Result};

use crate::Example;

/// Gathers [`Example`]s for a [`LanguageModel`](tinsmith_models::LanguageModel). Each is a sample of its own, in which only
/// the answers count, each with the token that ends it.
#[derive(Clone, Debug)]
pub struct Examples {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    /// It has at least one.
    end_tokens: Vec<u32>,
    samples: Vec<Sample>,
    cut: usize,
    dropped: usize,
}

#[derive(Clone, Debug, Default)]
struct Sample {
    tokens: Vec<u32>,
    /// Whether each token is a target.
    counts: Vec<bool>,
}

impl Examples {
    /// The most tokens that the command and Python give a sample, unless they are told another number.
    pub const USUAL_LENGTH: usize = 2048;

    /// None yet. Samples are cut to the tokenizer's [maximum length](Tokenizer::with_max_length). Without a template, a
    /// prompt and its completion are joined as they are, and a conversation is an error.
    #[track_caller]
    pub fn new(source: &Pretrained, tokenizer: &Tokenizer, template: Option<ChatTemplate>) -> Result<Self> {
        let (tokenizer, end_tokens) = (tokenizer.clone(), source.end_tokens()?);
        Ok(Self { tokenizer, template, end_tokens, samples: Vec::new(), cut: 0, dropped: 0 })
    }

    /// Adds one.
    #[track_caller]
    pub fn add(&mut self, example: &Example) -> Result<()> {
        let samples = match (example, &self.template) {
            (Example::Messages(messages), Some(template)) => self.conversation(template, messages)?,
            (Example::Messages(_), None) => {
                return Err(bad(
                    "a conversation needs a chat template; use an instruct model, or `prompt` and `completion`",
                ));
            }
            (Example::Completion { prompt, completion }, Some(template)) => {
                self.conversation(template, &[Message::user(prompt), Message::assistant(completion)])?
            }
            (Example::Completion { prompt, completion }, None) => vec![self.plain(prompt, completion)?],
            (Example::Text(text), _) => vec![self.plain("", text)?],
        };
        for Sample { mut tokens, counts } in samples {
            // The last token is a target and no input, and the first is no target.
            match (1..tokens.len().min(self.tokenizer.max_length() + 1)).rfind(|&at| counts[at]) {
                Some(last) => {
                    self.cut += usize::from(last + 1 < tokens.len());
                    tokens.truncate(last + 1);
                    self.samples.push(Sample { tokens, counts });
                }
                None => self.dropped += 1,
            }
        }
        Ok(())
    }

    /// What the user should be told of the samples that were too long.
    pub fn notes(&self) -> Vec<String> {
        let length = self.tokenizer.max_length();
        let notes = [
            (self.cut, format!("samples that were cut to {length} tokens, and so lack their end")),
            (self.dropped, format!("samples that were left out, with no answer in their first {length} tokens")),
        ];
        notes.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}")).collect()
    }

    /// How many tokens count in the loss.
    pub fn targets(&self) -> usize {
        self.samples.iter().map(|sample| sample.labels().filter(|&label| label >= 0).count()).sum()
    }

    /// A batch of them is padded only as far as its own samples need, and a shuffled pass puts like lengths together.
    #[track_caller]
    pub fn dataset(&self) -> Result<Dataset> {
        if self.samples.is_empty() {
            return Err(bad(format!("none has an answer in its first {} tokens", self.tokenizer.max_length())));
        }
        let length = |sample: &Sample| self.tokenizer.padded_length(sample.tokens.len() - 1);
        let inputs = self.samples.iter().map(|sample| sample.inputs().chain(repeat(0)).take(length(sample)));
        let labels = self.samples.iter().map(|sample| sample.labels().chain(repeat(-1)).take(length(sample)));
        Dataset::new(Array::ragged(inputs, 0), Array::ragged(labels, -1))
    }

    /// Each answer is learned after the very tokens that it would be generated after. So the conversation is one sample,
    /// unless the template rewrites an answer once another turn follows it, as those that drop a model's thoughts do.
    #[track_caller]
    fn conversation(&self, template: &ChatTemplate, messages: &[Message]) -> Result<Vec<Sample>> {
        let mut samples: Vec<Sample> = Vec::new();
        for (at, answer) in messages.iter().enumerate().filter(|(_, message)| message.role == "assistant") {
            let (tokens, start) = template.encode_answered(&messages[..at], answer)?;
            let mut sample = self.answered(tokens, start);
            if let Some(earlier) = samples.pop_if(|earlier| sample.tokens[..start].starts_with(&earlier.tokens)) {
                sample.counts[..earlier.counts.len()].copy_from_slice(&earlier.counts);
            }
            samples.push(sample);
        }
        if samples.is_empty() { Err(bad("a conversation needs a turn of the assistant's")) } else { Ok(samples) }
    }

    fn plain(&self, prompt: &str, completion: &str) -> Result<Sample> {
        let start_tokens = self.tokenizer.encode_whole("")?;
        let encode = |text: &str| -> Result<Vec<u32>> {
            let tokens = self.tokenizer.encode_whole(text)?;
            // A text that spells its start token does not get a second.
            let own = tokens.strip_prefix(&start_tokens[..]).filter(|own| own.starts_with(&start_tokens));
            Ok(own.unwrap_or(&tokens).to_vec())
        };
        let (mut tokens, prompt) = (encode(&format!("{prompt}{completion}"))?, encode(prompt)?);
        let start = tokens.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
        if !tokens[start..].last().is_some_and(|last| self.end_tokens.contains(last)) {
            tokens.push(self.end_tokens[0]);
        }
        Ok(Sample::counting_from(start, tokens))
    }

    /// An answer ends where generation would stop. A base model may not stop at the token with which its template closes
    /// a turn, and is then shown one at which it does.
    fn answered(&self, mut tokens: Vec<u32>, start: usize) -> Sample {
        match tokens[start..].iter().position(|token| self.end_tokens.contains(token)) {
            Some(end) => tokens.truncate(start + end + 1),
            None => tokens.push(self.end_tokens[0]),
        }
        Sample::counting_from(start, tokens)
    }
}

impl Sample {
    fn counting_from(start: usize, tokens: Vec<u32>) -> Self {
        Self { counts: (0..tokens.len()).map(|at| at >= start).collect(), tokens }
    }

    fn inputs(&self) -> impl Iterator<Item = i32> {
        self.tokens[..self.tokens.len() - 1].iter().map(|&token| token as i32)
    }

    fn labels(&self) -> impl Iterator<Item = i32> {
        self.tokens.iter().zip(&self.counts).skip(1).map(|(&token, &counts)| if counts { token as i32 } else { -1 })
    }
}

#[track_caller]
fn bad(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, "examples", reason)
}
