//! The table of element types: each one's size, how it is loaded and stored, and what it computes in.
//!
//! Kernels compute in 32-bit registers, and know only a register's [`Class`]. A type's [`Encoding`] matters only to
//! the loads and stores that all kernels share: [`Encoding::decode`] and [`Encoding::encode`] here, and
//! `lower/binding.rs` in the GPU's back end.

use std::fmt;
use std::ops::RangeInclusive;

use half::f16;

use crate::blocks::{Blocks, GROUP, Scales};

/// The type of a tensor's elements.
///
/// Floats of 16 bits are computed on in 32. Integers wrap on overflow, as NumPy's do.
///
/// The [quantized](Self::is_quantized) types are those of GGUF files, and have their names there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types)]
pub enum DType {
    /// 32-bit floats.
    F32,
    /// 16-bit floats, with three decimal digits and a largest value of 65,504.
    F16,
    /// 32-bit signed integers.
    I32,
    /// Truth values.
    Bool,
    /// 16-bit floats with two decimal digits and the range of `F32`, also called bfloat16.
    BF16,
    /// 8-bit signed integers.
    I8,
    /// 8-bit unsigned integers.
    U8,
    /// 16-bit signed integers.
    I16,
    /// 16-bit unsigned integers.
    U16,
    /// 32-bit unsigned integers.
    U32,
    /// Floats in 4 bits, with a scale for each 32.
    Q4_0,
    /// Floats in 4 bits, with a scale and a least value for each 32.
    Q4_1,
    /// Floats in 5 bits, with a scale for each 32.
    Q5_0,
    /// Floats in 5 bits, with a scale and a least value for each 32.
    Q5_1,
    /// Floats in 8 bits, with a scale for each 32.
    Q8_0,
    /// Floats in 4 bits, with a scale and a least value for each 32, which are quantized in turn for each 256.
    Q4_K,
    /// As `Q4_K`, in 5 bits.
    Q5_K,
    /// Floats in 6 bits, with a scale for each 16, which is quantized in turn for each 256.
    Q6_K,
}

/// Internal: what a kernel holds in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// An `f32`.
    Float,
    /// An `i32`. A narrower integer, signed or not, is held as its value.
    Int,
    /// A `u32`.
    Uint,
    /// 0 or 1.
    Bool,
}

/// Internal: how an element lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Encoding {
    /// The register's 32 bits.
    Word,
    /// IEEE 754's 16-bit float.
    Half,
    /// The upper 16 bits of an `f32`.
    BFloat,
    Signed8,
    Unsigned8,
    Signed16,
    Unsigned16,
    /// Quantized. Kernels address such a buffer by element too, and never store to it.
    Blocks(Blocks),
}

struct Row {
    dtype: DType,
    name: &'static str,
    numpy_name: &'static str,
    encoding: Encoding,
    class: Class,
    /// The least and the greatest finite value.
    range: [f64; 2],
    /// The gap between 1 and the next value.
    epsilon: f64,
}

const fn float(dtype: DType, names: [&'static str; 2], encoding: Encoding, max: f64, fraction_bits: u32) -> Row {
    let epsilon = 1.0 / (1 << fraction_bits) as f64;
    Row { dtype, name: names[0], numpy_name: names[1], encoding, class: Class::Float, range: [-max, max], epsilon }
}

const fn whole(dtype: DType, names: [&'static str; 2], encoding: Encoding, class: Class, range: [f64; 2]) -> Row {
    Row { dtype, name: names[0], numpy_name: names[1], encoding, class, range, epsilon: 1.0 }
}

const fn quantized(dtype: DType, name: &'static str, bits: u8, scales: Scales) -> Row {
    float(dtype, [name; 2], Encoding::Blocks(Blocks { bits, scales }), f32::MAX as f64, bits as u32 - 1)
}

/// In the order of [`DType`]'s variants.
const TABLE: [Row; 18] = [
    float(DType::F32, ["f32", "float32"], Encoding::Word, f32::MAX as f64, 23),
    float(DType::F16, ["f16", "float16"], Encoding::Half, 65_504.0, 10),
    whole(DType::I32, ["i32", "int32"], Encoding::Word, Class::Int, [-2_147_483_648.0, 2_147_483_647.0]),
    whole(DType::Bool, ["bool", "bool"], Encoding::Word, Class::Bool, [0.0, 1.0]),
    float(DType::BF16, ["bf16", "bfloat16"], Encoding::BFloat, f32::from_bits(0x7f7f_0000) as f64, 7),
    whole(DType::I8, ["i8", "int8"], Encoding::Signed8, Class::Int, [-128.0, 127.0]),
    whole(DType::U8, ["u8", "uint8"], Encoding::Unsigned8, Class::Int, [0.0, 255.0]),
    whole(DType::I16, ["i16", "int16"], Encoding::Signed16, Class::Int, [-32_768.0, 32_767.0]),
    whole(DType::U16, ["u16", "uint16"], Encoding::Unsigned16, Class::Int, [0.0, 65_535.0]),
    whole(DType::U32, ["u32", "uint32"], Encoding::Word, Class::Uint, [0.0, 4_294_967_295.0]),
    quantized(DType::Q4_0, "q4_0", 4, Scales::Halves),
    quantized(DType::Q4_1, "q4_1", 4, Scales::Pairs),
    quantized(DType::Q5_0, "q5_0", 5, Scales::Halves),
    quantized(DType::Q5_1, "q5_1", 5, Scales::Pairs),
    quantized(DType::Q8_0, "q8_0", 8, Scales::Halves),
    quantized(DType::Q4_K, "q4_k", 4, Scales::Sixes),
    quantized(DType::Q5_K, "q5_k", 5, Scales::Sixes),
    quantized(DType::Q6_K, "q6_k", 6, Scales::Bytes),
];

impl Encoding {
    /// The bytes of one element.
    #[inline(always)]
    pub const fn size(self) -> usize {
        match self {
            Self::Word => 4,
            Self::Half | Self::BFloat | Self::Signed16 | Self::Unsigned16 => 2,
            Self::Signed8 | Self::Unsigned8 => 1,
            Self::Blocks(_) => panic!("a quantized element has no bytes of its own"),
        }
    }

    /// A register, from an element in the low bits of `bits`. The other bits are ignored. A constant of a quantized
    /// type is an `f32`.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> u32 {
        match self {
            Self::Word | Self::Blocks(_) => bits,
            Self::Half => f16::from_bits(bits as u16).to_f32().to_bits(),
            Self::BFloat => bits << 16,
            Self::Signed8 => bits as i8 as u32,
            Self::Unsigned8 => bits & 0xff,
            Self::Signed16 => bits as i16 as u32,
            Self::Unsigned16 => bits & 0xffff,
        }
    }

    /// An element, in the low bits of the result. Floats round to the nearest, ties to even, and integers wrap.
    #[inline(always)]
    pub fn encode(self, word: u32) -> u32 {
        match self {
            Self::Half => f16::from_f32(f32::from_bits(word)).to_bits().into(),
            Self::BFloat if f32::from_bits(word).is_nan() => word >> 16 | 0x40,
            Self::BFloat => word.wrapping_add(0x7fff + (word >> 16 & 1)) >> 16,
            _ => word,
        }
    }
}

impl Class {
    /// The number that a register holds.
    #[inline(always)]
    pub fn number(self, word: u32) -> f64 {
        match self {
            Self::Float => f32::from_bits(word).into(),
            Self::Int | Self::Bool => (word as i32).into(),
            Self::Uint => word.into(),
        }
    }
}

impl DType {
    /// Every type that an operation can give, which is all but the quantized ones.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        TABLE.iter().map(|row| row.dtype).filter(|dtype| !dtype.is_quantized())
    }

    /// Every quantized type.
    pub fn quantized() -> impl Iterator<Item = Self> + Clone {
        TABLE.iter().map(|row| row.dtype).filter(|dtype| dtype.is_quantized())
    }

    /// Whether it holds floats in blocks that share a scale. Such a tensor is for reading: its views keep
    /// the type, and any other operation gives plain floats.
    #[inline(always)]
    pub fn is_quantized(self) -> bool {
        self as u8 >= Self::Q4_0 as u8
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn blocks(self) -> Option<Blocks> {
        if let Encoding::Blocks(blocks) = self.encoding() { Some(blocks) } else { None }
    }

    /// The reverse of `dtype as usize`.
    #[doc(hidden)]
    pub fn from_index(index: usize) -> Self {
        TABLE[index].dtype
    }

    #[inline(always)]
    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// What NumPy and Keras call it, such as `float32` or `uint8`.
    pub fn numpy_name(self) -> &'static str {
        self.row().numpy_name
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    /// Whether this is an integer type, signed or not. `Bool` is not one.
    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Int | Class::Uint)
    }

    /// From its least finite value to its greatest.
    #[inline]
    pub fn range(self) -> RangeInclusive<f64> {
        self.row().range[0]..=self.row().range[1]
    }

    /// The gap between 1 and the next value.
    pub fn epsilon(self) -> f64 {
        self.row().epsilon
    }

    /// The type in which an operation on both is done, as in Keras. Bools give way to integers, and integers to floats.
    /// Two of one kind give the smallest type that holds both, except that `U32` and a signed integer give `I32`.
    /// A quantized type gives way to any other float, and otherwise counts as `F32`.
    #[inline]
    pub fn promote(self, other: Self) -> Self {
        if self == other { self } else { self.promote_unlike(other) }
    }

    fn promote_unlike(self, other: Self) -> Self {
        match (self.class(), other.class()) {
            _ if self.is_quantized() || other.is_quantized() => {
                [self, other].into_iter().find(|it| it.is_float() && !it.is_quantized()).unwrap_or(Self::F32)
            }
            (Class::Float, Class::Float) => Self::F32,
            (Class::Float, _) | (_, Class::Bool) => self,
            (_, Class::Float) | (Class::Bool, _) => other,
            _ => {
                let holds = |wide: Self, it: Self| it.row().range.iter().all(|end| wide.range().contains(end));
                let wide = Self::all().filter(|&wide| wide.is_integer() && holds(wide, self) && holds(wide, other));
                wide.min_by_key(|wide| wide.bytes(1)).unwrap_or(Self::I32)
            }
        }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn class(self) -> Class {
        self.row().class
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn encoding(self) -> Encoding {
        self.row().encoding
    }

    /// The memory that so many elements take.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(self, elements: usize) -> usize {
        match self.encoding() {
            Encoding::Blocks(blocks) => elements.div_ceil(GROUP) * blocks.group_bytes(),
            encoding => elements * encoding.size(),
        }
    }

    /// The most elements that fit in so much memory.
    #[doc(hidden)]
    #[inline]
    pub fn elements_in(self, bytes: usize) -> usize {
        if self.is_quantized() { bytes / self.bytes(GROUP) * GROUP } else { bytes / self.bytes(1) }
    }

    /// Whether it has fewer bits in memory than in a register, so that a store rounds or wraps.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_narrow(self) -> bool {
        self.encoding() != Encoding::Word
    }

    /// Whether it is a float of less precision than `F32`.
    #[doc(hidden)]
    #[inline]
    pub fn is_narrow_float(self) -> bool {
        self.is_float() && self.is_narrow()
    }

    /// The 32-bit type of the same kind and sign.
    #[doc(hidden)]
    #[inline]
    pub fn widened(self) -> Self {
        match self.class() {
            Class::Float => Self::F32,
            Class::Bool => Self::I32,
            _ if *self.range().start() == 0.0 => Self::U32,
            _ => Self::I32,
        }
    }

    /// A register of this type, from one of any class: see [`Func::Cast`](crate::func::Func::Cast).
    #[doc(hidden)]
    #[inline(always)]
    pub fn cast(self, from: Class, word: u32) -> u32 {
        let Row { encoding, class, range: [least, most], .. } = *self.row();
        let float = match from {
            Class::Float => f32::from_bits(word),
            Class::Int | Class::Bool => word as i32 as f32,
            Class::Uint => word as f32,
        };
        match (class, from) {
            (Class::Float, _) => encoding.decode(encoding.encode(float.to_bits())),
            (Class::Bool, _) => (float != 0.0).into(),
            (Class::Int, Class::Float) => (float as i32).max(least as i32).min(most as i32) as u32,
            (Class::Uint, Class::Float) => float as u32,
            _ => encoding.decode(word),
        }
    }

    /// A register that holds the number. Floats are rounded only to `f32`; integers truncate and saturate.
    #[doc(hidden)]
    #[inline]
    pub fn word(self, number: f64) -> u32 {
        match self.class() {
            Class::Float => (number as f32).to_bits(),
            Class::Bool => (number != 0.0).into(),
            Class::Int | Class::Uint => number.clamp(self.row().range[0], self.row().range[1]) as i64 as u32,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::DType::*;
    use super::*;

    #[test]
    fn each_row_is_at_its_types_index() {
        assert!(DType::all().chain(DType::quantized()).enumerate().all(|(index, dtype)| dtype as usize == index));
    }

    #[test]
    fn bfloats_round_as_the_half_crate_rounds_them() {
        for word in
            (0..=0xffff).flat_map(|high: u32| [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| high << 16 | low))
        {
            assert_eq!(Encoding::BFloat.encode(word), bf16::from_f32(f32::from_bits(word)).to_bits().into());
        }
    }

    /// From `keras.backend.result_type`.
    #[test]
    fn types_combine_as_in_keras() {
        let types = [Bool, U8, U16, U32, I8, I16, I32, BF16, F16, F32];
        let from_the_diagonal: [&[DType]; 10] = [
            &types,
            &[U8, U16, U32, I16, I16, I32, BF16, F16, F32],
            &[U16, U32, I32, I32, I32, BF16, F16, F32],
            &[U32, I32, I32, I32, BF16, F16, F32],
            &[I8, I16, I32, BF16, F16, F32],
            &[I16, I32, BF16, F16, F32],
            &[I32, BF16, F16, F32],
            &[BF16, F32, F32],
            &[F16, F32],
            &[F32],
        ];
        for (at, row) in from_the_diagonal.into_iter().enumerate() {
            for (&other, &wanted) in types[at..].iter().zip(row) {
                assert_eq!([types[at].promote(other), other.promote(types[at])], [wanted; 2], "{} {other}", types[at]);
            }
        }
    }
}
