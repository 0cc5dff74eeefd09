//! Parts of the errors and notes about a table.

use std::fmt::Display;

use tinsmith_tensor::{Error, ErrorKind};

pub(super) fn bad(subject: impl Display, reason: impl Display) -> Error {
    Error::new(ErrorKind::Data, subject, reason)
}

/// The text for a message: in quotes, on one line, and not too long.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Some names for a message: the first ones and the last, if they are many.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names = names.into_iter().filter(|name| !name.as_ref().is_empty());
    format!("[{}]", abridged(names.map(|name| quoted(name.as_ref())).collect()))
}

/// The parts with commas between them, less those in the middle if they are many.
pub(super) fn abridged(mut parts: Vec<String>) -> String {
    if parts.len() > 24 {
        parts.splice(20..parts.len() - 2, ["…".into()]);
    }
    parts.join(", ")
}
