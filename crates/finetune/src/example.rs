//! One line of a file of conversations.

use serde_json::Value;
use tinsmith_models::Message;
use tinsmith_train::tensor::{Error, ErrorKind, Result};

/// Something for a language model to learn. [`Examples`](crate::Examples) makes a data set of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Example {
    /// A conversation, of which the assistant's turns count.
    Messages(Vec<Message>),
    /// A user's turn and its answer or, for a model with no chat template, a text and how it goes on.
    Completion {
        /// It does not count.
        prompt: String,
        /// It counts.
        completion: String,
    },
    /// A text, all of which counts.
    Text(String),
}

impl Example {
    /// Reads an object with `messages`, or else with `prompt` and `completion`, or else with `text`. Other keys are left alone.
    pub fn from_json(line: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(line).map_err(|error| bad("not JSON", error_without_line(&error)))?;
        if is_set(&json["tools"]) {
            return Err(bad("`tools`", "conversations with tools are not supported"));
        }
        match &json["messages"] {
            Value::Array(all) => {
                let read = |(one, number)| message(one).map_err(|error| error.within(format_args!("message {number}")));
                Ok(Self::Messages(all.iter().zip(1usize..).map(read).collect::<Result<_>>()?))
            }
            Value::Null if !json["text"].is_null() && (json["prompt"].is_null() || json["completion"].is_null()) => {
                string(&json, "text").map(Self::Text)
            }
            Value::Null if !json["prompt"].is_null() || !json["completion"].is_null() => {
                Ok(Self::Completion { prompt: string(&json, "prompt")?, completion: string(&json, "completion")? })
            }
            Value::Null => Err(bad("its keys", "it must have `messages`, or `prompt` and `completion`, or `text`")),
            _ => Err(bad("`messages`", "it must be a list")),
        }
    }
}

/// The parser counts lines of its own, which are not the file's.
fn error_without_line(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}

fn message(json: &Value) -> Result<Message> {
    // Such a key, as `tool_calls` or `weight`, is meant to change what is learned.
    let mut others =
        json.as_object().into_iter().flatten().filter(|(key, _)| !["role", "content"].contains(&key.as_str()));
    if let Some((key, _)) = others.find(|(_, value)| is_set(value)) {
        return Err(bad(format_args!("`{key}`"), "it is not supported, only `role` and `content`"));
    }
    let content = match &json["content"] {
        Value::Array(parts) if !parts.is_empty() => parts.iter().map(text_part).collect::<Result<_>>()?,
        _ => string(json, "content")?,
    };
    match &*string(json, "role")? {
        "system" => Ok(Message::system(content)),
        "user" => Ok(Message::user(content)),
        "assistant" => Ok(Message::assistant(content)),
        role => Err(bad("`role`", format_args!("it must be system, user or assistant, not {role:?}"))),
    }
}

fn text_part(part: &Value) -> Result<String> {
    match part["text"].as_str().filter(|_| part["type"] == "text") {
        Some(text) => Ok(text.into()),
        None => Err(bad("`content`", r#"each of its parts must be a text, as in {"type": "text", "text": "No."}"#)),
    }
}

/// A table that is saved as JSON has every key in every row, and most of them null or empty.
fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

fn string(json: &Value, key: &str) -> Result<String> {
    match &json[key] {
        Value::String(text) => Ok(text.clone()),
        Value::Null => Err(bad(format_args!("`{key}`"), "it is missing")),
        _ => Err(bad(format_args!("`{key}`"), "it must be a string")),
    }
}

fn bad(subject: impl std::fmt::Display, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, subject, reason)
}
