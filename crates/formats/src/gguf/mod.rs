//! The header of a GGUF file, which is llama.cpp's format: its metadata, and where each tensor lies.
//!
//! No size, count or offset that a file claims is believed until the file is seen to have room for it.

mod read;
mod value;
mod write;

use std::collections::BTreeMap;
use std::fmt;

pub use value::{Number, Value};

use crate::{Result, invalid};

/// The first bytes of a file.
pub const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const USUAL_ALIGNMENT: u64 = 32;

/// Values by their keys, such as `general.architecture`.
pub type Metadata = BTreeMap<String, Value>;

/// All of a file but the tensors' elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The model's settings and its tokenizer.
    pub metadata: Metadata,
    /// In the header's order.
    pub tensors: Vec<TensorInfo>,
}

/// Where a tensor lies, and what it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    /// Such as `blk.0.attn_q.weight`.
    pub name: String,
    /// With the fastest axis last, which is the reverse of the file's order.
    pub shape: Vec<usize>,
    /// How its elements are stored.
    pub element_type: ElementType,
    /// In bytes, from the start of the file.
    pub start: u64,
}

impl TensorInfo {
    /// The size of its elements.
    pub fn bytes(&self) -> Result<u64> {
        let ElementType { length, bytes, .. } = self.element_type;
        if !(self.shape.last().copied().unwrap_or(1) as u64).is_multiple_of(length) {
            let reason = format!("the rows of {:?} are not whole blocks of {}", self.shape, self.element_type);
            return Err(invalid(reason));
        }
        let elements = self.shape.iter().try_fold(1u64, |size, &axis| size.checked_mul(axis as u64));
        elements
            .and_then(|elements| (elements / length).checked_mul(bytes))
            .ok_or_else(|| invalid(format_args!("its shape, {:?}, is too large", self.shape)))
    }
}

/// A way to store elements, in blocks of one or more. It prints as its name, such as `Q4_K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementType {
    code: u32,
    name: &'static str,
    /// The elements in a block, and its size.
    length: u64,
    bytes: u64,
}

/// It has the types that we cannot compute with too, so that they can be refused by name.
#[rustfmt::skip]
const ELEMENT_TYPES: [(u32, &str, u64, u64); 34] = [
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20), (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (9, "Q8_1", 32, 36), (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82), (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8), (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2), (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36), (41, "Q1_0", 128, 18),
];

impl ElementType {
    /// The one of this name, in either case.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|known| known.name.eq_ignore_ascii_case(name))
    }

    fn all() -> impl Iterator<Item = Self> {
        ELEMENT_TYPES.into_iter().map(|(code, name, length, bytes)| Self { code, name, length, bytes })
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// What each tensor's start is a multiple of.
fn alignment(metadata: &Metadata) -> Result<u64> {
    match metadata.get(ALIGNMENT_KEY).map(Value::as_u32) {
        None => Ok(USUAL_ALIGNMENT),
        Some(Some(alignment)) if alignment.is_power_of_two() => Ok(alignment.into()),
        Some(_) => Err(invalid(format_args!("`{ALIGNMENT_KEY}` must be a power of two"))),
    }
}
