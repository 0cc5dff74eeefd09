//! The values of a file's metadata.

use serde_json::json;

/// The codes of the two types that are not numbers.
pub(super) const TEXT: u32 = 8;
pub(super) const ARRAY: u32 = 9;

/// A longer array is no setting, and would be many times as large in JSON.
const MOST_IN_JSON: usize = 1024;

/// The type of a number, with its code in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Number {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl Number {
    pub(super) fn from_code(code: u32) -> Option<Self> {
        use Number::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, U64, I64, F64].into_iter().find(|&number| number as u32 == code)
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn decode(self, bytes: &[u8]) -> f64 {
        let bits = bytes.iter().rfold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * self.size();
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => ((bits << spare) as i64 >> spare) as f64,
            _ => bits as f64,
        }
    }

    fn to_json(self, bytes: &[u8]) -> serde_json::Value {
        match self {
            Self::F32 | Self::F64 => json!(self.decode(bytes)),
            Self::Bool => json!(self.decode(bytes) != 0.0),
            _ => json!(self.decode(bytes) as i64),
        }
    }
}

/// Numbers stay as their little-endian bytes, so they take no more room than in the file and are written back unchanged.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// One number.
    Number(Number, Vec<u8>),
    /// An array of numbers.
    Numbers(Number, Vec<u8>),
    /// A string.
    Text(String),
    /// An array of strings.
    Texts(Vec<String>),
}

impl Value {
    /// A whole number of any type, if it fits.
    pub fn as_u32(&self) -> Option<u32> {
        self.to_json().as_u64()?.try_into().ok()
    }

    /// A bool.
    pub fn as_bool(&self) -> Option<bool> {
        self.to_json().as_bool()
    }

    /// A string.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// An array of strings.
    pub fn as_texts(&self) -> Option<&[String]> {
        if let Self::Texts(texts) = self { Some(texts) } else { None }
    }

    /// An array of numbers of any type.
    pub fn as_numbers(&self) -> Option<impl ExactSizeIterator<Item = f64>> {
        let Self::Numbers(number, bytes) = self else { return None };
        Some(bytes.chunks(number.size()).map(|bytes| number.decode(bytes)))
    }

    /// The same in JSON, except that a long array becomes a remark.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Number(number, bytes) => number.to_json(bytes),
            Self::Numbers(number, bytes) if bytes.len() / number.size() <= MOST_IN_JSON => {
                bytes.chunks(number.size()).map(|bytes| number.to_json(bytes)).collect()
            }
            Self::Text(text) => json!(text),
            Self::Texts(texts) if texts.len() <= MOST_IN_JSON => json!(texts),
            _ => json!("a long array"),
        }
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Number(Number::U32, number.to_le_bytes().into())
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Number(Number::F32, number.to_le_bytes().into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Number(Number::Bool, vec![flag.into()])
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<f32>> for Value {
    fn from(numbers: Vec<f32>) -> Self {
        Self::Numbers(Number::F32, numbers.into_iter().flat_map(f32::to_le_bytes).collect())
    }
}

impl From<Vec<i32>> for Value {
    fn from(numbers: Vec<i32>) -> Self {
        Self::Numbers(Number::I32, numbers.into_iter().flat_map(i32::to_le_bytes).collect())
    }
}
