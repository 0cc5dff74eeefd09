//! Reading options so that none is ignored.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use crate::value::{brief, same};
use crate::{FromValue, Map, Result, Value, invalid};

/// The options of one object that have not been accounted for yet. Any that remain at the end are an error.
#[derive(Debug)]
pub struct Config<'a> {
    subject: &'a str,
    unread: BTreeMap<&'a str, &'a Value>,
}

impl<'a> Config<'a> {
    /// Makes something of the options of `subject`. One that `read` leaves unaccounted for is an error.
    pub fn read<T, E: From<io::Error>>(
        subject: &'a str,
        options: &'a Map<String, Value>,
        read: impl FnOnce(&mut Config<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let unread = options.iter().map(|(option, value)| (option.as_str(), value)).collect();
        let mut config = Self { subject, unread };
        let made = read(&mut config)?;
        match config.unread.first_key_value() {
            Some((option, value)) => {
                Err(config.error(option, format_args!("it is not supported, and is set to {}", brief(value))).into())
            }
            None => Ok(made),
        }
    }

    /// An option that must be there.
    pub fn take<T: FromValue>(&mut self, option: &str) -> Result<T> {
        match self.unread.remove(option) {
            Some(value) => T::from_value(value).map_err(|error| self.error(option, error)),
            None => Err(self.error(option, "it is missing")),
        }
    }

    /// An option that may be missing or null.
    pub fn optional<T: FromValue>(&mut self, option: &str) -> Result<Option<T>> {
        if self.unread.contains_key(option) { self.take(option) } else { Ok(None) }
    }

    /// Overwrites a default if the option is there.
    pub fn update<T: FromValue>(&mut self, option: &str, default: &mut T) -> Result<()> {
        if self.unread.contains_key(option) {
            *default = self.take(option)?;
        }
        Ok(())
    }

    /// An option that is supported only at one value, which must be Keras's default.
    pub fn only(&mut self, option: &str, default: Value) -> Result<()> {
        match self.unread.remove(option) {
            Some(value) if !same(value, &default) => {
                Err(self.error(option, format_args!("{} is not supported, only {default}", brief(value))))
            }
            _ => Ok(()),
        }
    }

    /// An option that changes no result, whatever its value.
    pub fn harmless(&mut self, option: &str) {
        self.unread.remove(option);
    }

    /// An option that remains, which looking at does not account for.
    pub fn peek(&self, option: &str) -> Option<&'a Value> {
        self.unread.get(option).copied()
    }

    /// The names of the options that remain.
    pub fn unread(&self) -> Vec<&'a str> {
        self.unread.keys().copied().collect()
    }

    /// An error that names the object and the option.
    pub fn error(&self, option: &str, reason: impl Display) -> io::Error {
        invalid(format_args!("{}: option `{option}`: {reason}", self.subject))
    }
}
