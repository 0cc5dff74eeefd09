//! The values of options.

use std::fmt::Debug;
use std::io;

use crate::{Result, Value, invalid, json};

/// JSON has no NaN or infinity, though Python writes them. They are held as `{"__float__": "NaN"}`.
pub(crate) const NOT_FINITE: &str = "__float__";

/// What an option can be read as.
#[doc(hidden)]
pub trait FromValue: Sized {
    /// The value, or why it makes no sense.
    fn from_value(value: &Value) -> Result<Self>;
}

/// What an option can be written from.
#[doc(hidden)]
pub trait ToValue {
    /// The JSON, or why Keras has none for it.
    fn to_value(&self) -> Result<Value>;
}

/// The error for a value that is not what was `wanted`, such as "a number".
pub fn unexpected(value: &Value, wanted: &str) -> io::Error {
    invalid(format_args!("it must be {wanted}, not {}", brief(value)))
}

/// The choice that a string names in a table.
pub fn by_name<T: Clone>(table: &[(&str, T)], value: &Value) -> Result<T> {
    match table.iter().find(|(name, _)| value == name) {
        Some((_, choice)) => Ok(choice.clone()),
        None => {
            let names: Vec<_> = table.iter().map(|(name, _)| *name).collect();
            Err(invalid(format_args!("{} is not supported, only {}", brief(value), names.join(", "))))
        }
    }
}

/// The first name that a table has for a choice.
pub fn name_of<T: PartialEq + Debug>(table: &[(&str, T)], choice: &T) -> Result<Value> {
    let found = table.iter().find(|(_, other)| other == choice);
    found.map(|(name, _)| json!(name)).ok_or_else(|| invalid(format_args!("Keras has no name for {choice:?}")))
}

/// Short enough for a message.
pub(crate) fn brief(value: &Value) -> String {
    let text = value["class_name"].as_str().map_or_else(|| value.to_string(), |class| format!("a {class}"));
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Equality by which 0 is 0.0.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    match (plain(a), plain(b)) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (a, b) => a == b,
    }
}

/// Looks inside the wrappers that Keras puts around tuples and arrays.
fn plain(value: &Value) -> &Value {
    match value["class_name"].as_str() {
        Some("__tuple__") => &value["config"],
        Some("__numpy__" | "__tensor__") => &value["config"]["value"],
        _ => value,
    }
}

macro_rules! simple {
    ($($type:ty: $wanted:literal, $read:expr;)*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Result<Self> {
                $read(plain(value)).ok_or_else(|| unexpected(value, $wanted))
            }
        }

        impl ToValue for $type {
            fn to_value(&self) -> Result<Value> {
                Ok(json!(self))
            }
        }
    )*};
}

simple! {
    bool: "true or false", Value::as_bool;
    String: "a string", |value: &Value| value.as_str().map(str::to_owned);
    usize: "a whole number that is not negative", whole;
    u64: "a whole number that is not negative", |value: &Value| value.as_u64().or_else(|| whole(value));
    isize: "a whole number", whole;
    i32: "a whole number of 32 bits", whole;
}

/// Python lets `1e4` stand for a count.
fn whole<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    let from_float = || value.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 9e15).map(|x| x as i64);
    value.as_i64().or_else(from_float)?.try_into().ok()
}

impl FromValue for f64 {
    fn from_value(value: &Value) -> Result<Self> {
        let number = plain(value).as_f64().or_else(|| plain(value)[NOT_FINITE].as_str()?.parse().ok());
        number.ok_or_else(|| unexpected(value, "a number"))
    }
}

impl ToValue for f64 {
    fn to_value(&self) -> Result<Value> {
        Ok(match *self {
            f64::INFINITY => json!({NOT_FINITE: "Infinity"}),
            f64::NEG_INFINITY => json!({NOT_FINITE: "-Infinity"}),
            number if number.is_nan() => json!({NOT_FINITE: "NaN"}),
            number => json!(number),
        })
    }
}

impl FromValue for f32 {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(f64::from_value(value)? as f32)
    }
}

/// With the fewest digits that give it back: 0.1, not 0.10000000149.
impl ToValue for f32 {
    fn to_value(&self) -> Result<Value> {
        self.to_string().parse().unwrap_or(f64::from(*self)).to_value()
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

impl ToValue for Value {
    fn to_value(&self) -> Result<Value> {
        Ok(self.clone())
    }
}

impl ToValue for str {
    fn to_value(&self) -> Result<Value> {
        Ok(json!(self))
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Self> {
        if value.is_null() { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Null), T::to_value)
    }
}

/// As Keras allows for axes and sizes, one item may stand for a list of it.
impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match plain(value) {
            Value::Array(items) => items.iter().map(T::from_value).collect(),
            item => Ok(vec![T::from_value(item)?]),
        }
    }
}

impl<T: FromValue, const N: usize> FromValue for [T; N] {
    fn from_value(value: &Value) -> Result<Self> {
        Vec::from_value(value)?.try_into().map_err(|_| unexpected(value, &format!("a list of {N}")))
    }
}

impl<T: ToValue> ToValue for [T] {
    fn to_value(&self) -> Result<Value> {
        self.iter().map(T::to_value).collect()
    }
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Result<Value> {
        self[..].to_value()
    }
}

impl<T: ToValue, const N: usize> ToValue for [T; N] {
    fn to_value(&self) -> Result<Value> {
        self[..].to_value()
    }
}
