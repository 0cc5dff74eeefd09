//! A checkpoint's chat template, which writes a conversation as the model was trained to see it.

use std::collections::BTreeMap;
use std::{fmt, fs};

use minijinja::Value as Variable;
use tinsmith_formats::{Map, Value};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::jinja::Jinja;
use super::{Tokenizer, failure, gguf};
use crate::Pretrained;
use crate::pretrained::files::{Files, unreadable};
use crate::pretrained::gguf::{GgufFile, TOKENS, optional, required, token};

const TEMPLATE: &str = "chat_template.jinja";
const SETTINGS: &str = "tokenizer_config.json";
/// What a template may call the tokenizer's special tokens.
const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token"];

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system".into(), content: content.into() }
    }

    /// What the model is asked.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".into(), content: content.into() }
    }

    /// What the model answers.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".into(), content: content.into() }
    }
}

/// A chat template with its tokenizer, from [`Pretrained::chat_template`].
#[derive(Clone)]
pub struct ChatTemplate {
    jinja: Jinja,
    special_tokens: Vec<(&'static str, String)>,
    pub(super) tokenizer: Tokenizer,
}

impl Pretrained {
    /// The template in `chat_template.jinja`, or else in `tokenizer_config.json`, if either has one; or a GGUF file's.
    /// One in the folder of its [adapter](Self::with_adapter) comes first. `tokenizer` is this checkpoint's.
    #[track_caller]
    pub fn chat_template(&self, tokenizer: &Tokenizer) -> Result<Option<ChatTemplate>> {
        self.blame(read(self, tokenizer))
    }

    /// Internal: whether there is one, which takes no tokenizer to tell.
    #[doc(hidden)]
    #[track_caller]
    pub fn has_chat_template(&self) -> Result<bool> {
        Ok(self.blame(text(self))?.is_some())
    }
}

fn read(source: &Pretrained, tokenizer: &Tokenizer) -> Result<Option<ChatTemplate>> {
    let Some((place, text)) = text(source)? else { return Ok(None) };
    let jinja = Jinja::parse(&text).map_err(|error| refusal(error).within(place))?;
    Ok(Some(ChatTemplate { jinja, special_tokens: special_tokens(source)?, tokenizer: tokenizer.clone() }))
}

/// Where the template is, and its source.
pub(super) fn text(source: &Pretrained) -> Result<Option<(&'static str, String)>> {
    let adapter = source.adapter_with_template();
    let files = adapter.unwrap_or(&source.files);
    let (place, text) = match (source.gguf().filter(|_| adapter.is_none()), files.find(TEMPLATE)?) {
        (Some(file), _) => {
            let text = optional(file.metadata(), gguf::TEMPLATE, "a string", |value| value.as_text())?;
            (gguf::TEMPLATE, text.map(str::to_owned))
        }
        (_, Some(path)) => (TEMPLATE, Some(fs::read_to_string(path).map_err(|it| unreadable(it).within(TEMPLATE))?)),
        (_, None) => (SETTINGS, in_settings(&files.json(SETTINGS)?.unwrap_or_default())?),
    };
    Ok(text.filter(|text| !text.trim().is_empty()).map(|text| (place, text)))
}

/// The text of each that the checkpoint names, or that its adapter does beside a template.
pub(super) fn special_tokens(source: &Pretrained) -> Result<Vec<(&'static str, String)>> {
    let adapters = source.adapter_with_template().map_or(Ok(Vec::new()), named_in)?;
    Ok(BTreeMap::from_iter(named_by_base(source)?.into_iter().chain(adapters)).into_iter().collect())
}

fn named_by_base(source: &Pretrained) -> Result<Vec<(&'static str, String)>> {
    if let Some(metadata) = source.gguf().map(GgufFile::metadata) {
        let (texts, mut named) = (required(metadata, TOKENS, "an array of strings", |it| it.as_texts())?, Vec::new());
        for (name, key) in gguf::SPECIAL_TOKENS {
            // Some files give a padding token that they lack as -1.
            named.extend(token(metadata, key).ok().flatten().map(|id| (name, texts[id as usize].clone())));
        }
        return Ok(named);
    }
    named_in(&source.files)
}

pub(super) fn named_in(files: &Files) -> Result<Vec<(&'static str, String)>> {
    let settings = files.json(SETTINGS)?.unwrap_or_default();
    let older = files.json("special_tokens_map.json")?.unwrap_or_default();
    let special = |name| {
        let token = settings.get(name).or(older.get(name))?;
        Some((name, token.get("content").unwrap_or(token).as_str()?.to_owned()))
    };
    Ok(SPECIAL_TOKENS.into_iter().filter_map(special).collect())
}

/// It is a string, or a list of templates with names.
fn in_settings(settings: &Map<String, Value>) -> Result<Option<String>> {
    let template = match settings.get("chat_template") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(all)) => all.iter().find(|one| one["name"] == "default").map(|one| &one["template"]),
        one => one,
    };
    let bad = || refusal("it must be a string, or a list with one named `default`").within(SETTINGS);
    template.and_then(Value::as_str).map(|text| Some(text.into())).ok_or_else(bad)
}

#[track_caller]
pub(super) fn refusal(reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Data, "chat template", reason)
}

impl ChatTemplate {
    /// The tokens of a conversation, and of the start of the assistant's next turn. They are those that `transformers`'
    /// `apply_chat_template` gives with `add_generation_prompt`, so the tokenizer adds no start token of its own.
    pub fn encode(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.tokens(&self.render(messages, true)?)
    }

    /// Internal: whether a text spells one of the special tokens, as one with chat markers of its own does.
    #[doc(hidden)]
    pub fn has_markers(&self, text: &str) -> bool {
        let added = self.tokenizer.inner.get_added_tokens_decoder();
        added.values().any(|token| token.special && text.contains(&token.content))
    }

    pub(super) fn on_training_day(&self) -> Self {
        Self { jinja: self.jinja.on_training_day(), ..self.clone() }
    }

    pub(super) fn tokens(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.inner.encode_fast(text, false).map_err(failure)?.get_ids().into())
    }

    pub(super) fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        let message =
            |Message { role, content }: &Message| Variable::from_pairs([("role", role), ("content", content)]);
        let variables = [
            ("messages", messages.iter().map(message).collect()),
            ("add_generation_prompt", add_generation_prompt.into()),
            ("tools", Variable::from(())),
            ("documents", Variable::from(())),
        ];
        let tokens = self.special_tokens.iter().map(|(name, token)| (*name, token.into()));
        self.jinja.render(Variable::from_pairs(variables.into_iter().chain(tokens))).map_err(refusal)
    }
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTemplate").field("special_tokens", &self.special_tokens).finish_non_exhaustive()
    }
}
