//! What an `.npy` file says of its elements.

use std::io::Read;

use half::f16;
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::bytes::{exactly, truncated};
use crate::values::Values;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limits.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_RANK: usize = 64;

/// One sample must fit in memory, and an order of the samples in `i32`s.
const MAX_SAMPLE_ELEMENTS: usize = 1 << 28;
const MAX_SAMPLES: usize = i32::MAX as usize;

#[derive(Debug)]
pub(crate) struct Header {
    pub shape: Vec<usize>,
    /// Whether the first axis varies fastest.
    pub is_fortran: bool,
    pub dtype: Dtype,
    /// Where the elements start.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dtype {
    /// NumPy's letter: `b`, `i`, `u` or `f`.
    kind: u8,
    pub size: usize,
    is_big_endian: bool,
}

impl Header {
    /// Reads the header of a file of `length` bytes, which must be just what the shape calls for.
    pub fn read(file: &mut dyn Read, length: u64) -> Result<Self> {
        let start = exactly(file, 8, "header")?;
        let width = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some(version) => return Err(bad("unknown .npy version", format!("{}.{}", version[0], version[1]))),
            None if start[0] == 0x80 => return Err(pickled()),
            None => return Err(bad("not an .npy file", format!("it starts with the bytes {start:02x?}"))),
        };
        let size = exactly(file, width, "header")?.iter().rev().fold(0, |size, &byte| size << 8 | usize::from(byte));
        if size > MAX_HEADER_BYTES {
            return Err(bad("too large", format!("its header claims {size} bytes, past the limit of 10,000")));
        }
        let text = exactly(file, size, "header")?;
        let header = Self::parse(&String::from_utf8_lossy(&text), (8 + width + size) as u64)?;
        let shape = &header.shape;
        // An axis of size 0 must not excuse the others.
        let sample = shape[1..].iter().try_fold(1, |count: usize, &size| count.checked_mul(size.max(1)));
        if shape[0] > MAX_SAMPLES || shape.len() > MAX_RANK || sample.is_none_or(|count| count > MAX_SAMPLE_ELEMENTS) {
            let limits = format!("{MAX_SAMPLES} samples, each of {MAX_SAMPLE_ELEMENTS} elements and {MAX_RANK} axes");
            return Err(bad("too large", format!("its header claims the shape {shape:?}, past the limit of {limits}")));
        }
        if shape[1..].contains(&0) {
            return Err(bad("empty", format!("the samples of the shape {shape:?} have no elements")));
        }
        let (found, wanted) = (length.saturating_sub(header.bytes), header.count() * header.dtype.size as u64);
        if found < wanted {
            return Err(truncated(found, wanted, &format!("elements, of shape {shape:?}")));
        }
        if found > wanted {
            return Err(bad("too long", format!("it goes on after its elements, of shape {shape:?}")));
        }
        Ok(header)
    }

    /// The text is a Python dict: `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.
    fn parse(text: &str, bytes: u64) -> Result<Self> {
        let text: String = text.split_ascii_whitespace().collect::<String>().replace('"', "'");
        let corrupt = || bad("corrupt", format!("its header is {:?}", String::from_iter(text.chars().take(100))));
        let after = |key: &str| text.split_once(&format!("'{key}':")).map(|(_, rest)| rest).ok_or_else(corrupt);
        let between = |key, open, close| {
            after(key)?.strip_prefix(open).and_then(|rest| rest.split_once(close)).ok_or_else(corrupt)
        };
        if after("descr")?.starts_with('[') {
            return Err(bad("not numbers", "it holds records; save each field as an array of its own"));
        }
        let dtype = Dtype::parse(between("descr", '\'', '\'')?.0)?;
        let order = after("fortran_order")?;
        if !order.starts_with("True") && !order.starts_with("False") {
            return Err(corrupt());
        }
        // Python 2 wrote `3L`.
        let sizes = between("shape", '(', ')')?.0.split_terminator(',').map(|size| size.trim_end_matches('L').parse());
        let shape: Vec<usize> = sizes.collect::<Result<_, _>>().map_err(|_| corrupt())?;
        if shape.is_empty() {
            return Err(bad("no samples", "it is a single number, with no first axis to count them"));
        }
        Ok(Self { is_fortran: order.starts_with("True") && shape.len() > 1, shape, dtype, bytes })
    }

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }
}

impl Dtype {
    fn parse(text: &str) -> Result<Self> {
        match *text.as_bytes() {
            [b'<' | b'>' | b'|', kind @ (b'b' | b'i' | b'u'), size @ b'1']
            | [b'<' | b'>', kind @ (b'i' | b'u' | b'f'), size @ (b'2' | b'4' | b'8')] => {
                Ok(Self { kind, size: usize::from(size - b'0'), is_big_endian: text.starts_with('>') })
            }
            [_, b'O', ..] => Err(pickled()),
            [_, b'U' | b'S', ..] => Err(bad("not numbers", "it holds text; save class numbers, or use a CSV table")),
            [_, b'c', ..] => Err(bad("not real numbers", "save the real and imaginary parts along a last axis")),
            _ => Err(bad(&format!("unsupported dtype {text:?}"), "convert it with `.astype(\"float32\")`")),
        }
    }

    /// No elements yet, of the type that these are kept as.
    pub fn empty(self) -> Values {
        match (self.kind, self.size) {
            (b'f', _) => Values::F32(Vec::new()),
            (b'b' | b'u', 1) => Values::U8(Vec::new()),
            _ => Values::I32(Vec::new()),
        }
    }

    /// The bytes that one element takes in memory.
    pub fn kept_size(self) -> u64 {
        if matches!(self.empty(), Values::U8(_)) { 1 } else { 4 }
    }

    /// Adds the elements in `bytes` to values that began as [`empty`](Self::empty).
    pub fn decode(self, bytes: &mut [u8], values: &mut Values) -> Result<()> {
        if self.is_big_endian {
            bytes.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        match (values, self.kind, self.size) {
            (Values::U8(out), b'b', _) => extend(out, bytes, |[x]| Ok(u8::from(x != 0))),
            (Values::U8(out), ..) => extend(out, bytes, |[x]| Ok(x)),
            (Values::F32(out), _, 2) => extend(out, bytes, |x| Ok(f16::from_le_bytes(x).to_f32())),
            (Values::F32(out), _, 4) => extend(out, bytes, |x| Ok(f32::from_le_bytes(x))),
            (Values::F32(out), ..) => extend(out, bytes, |x| narrow_float(f64::from_le_bytes(x))),
            (Values::I32(out), _, 1) => extend(out, bytes, |x| narrow(i8::from_le_bytes(x))),
            (Values::I32(out), b'i', 2) => extend(out, bytes, |x| narrow(i16::from_le_bytes(x))),
            (Values::I32(out), b'i', 4) => extend(out, bytes, |x| narrow(i32::from_le_bytes(x))),
            (Values::I32(out), b'i', _) => extend(out, bytes, |x| narrow(i64::from_le_bytes(x))),
            (Values::I32(out), _, 2) => extend(out, bytes, |x| narrow(u16::from_le_bytes(x))),
            (Values::I32(out), _, 4) => extend(out, bytes, |x| narrow(u32::from_le_bytes(x))),
            (Values::I32(out), ..) => extend(out, bytes, |x| narrow(u64::from_le_bytes(x))),
        }
    }
}

fn extend<T, const N: usize>(out: &mut Vec<T>, bytes: &[u8], one: impl Fn([u8; N]) -> Result<T>) -> Result<()> {
    out.try_reserve(bytes.len() / N).map_err(|error| Error::new(ErrorKind::Memory, "cannot read it", error))?;
    bytes.as_chunks().0.iter().try_for_each(|&element| one(element).map(|value| out.push(value)))
}

fn narrow<T: TryInto<i32> + Copy + std::fmt::Display>(value: T) -> Result<i32> {
    let fix = "if it is a measurement, save the array with `.astype(\"float32\")`";
    value.try_into().map_err(|_| bad(&format!("{value} does not fit in an i32"), fix))
}

fn narrow_float(value: f64) -> Result<f32> {
    match value.is_finite() && (value as f32).is_infinite() {
        true => Err(bad(&format!("{value:e} does not fit in an f32"), "rescale the array")),
        false => Ok(value as f32),
    }
}

fn pickled() -> Error {
    let fix = "loading them could run code; save arrays of one shape and of numbers, as with `.astype(\"float32\")`";
    bad("it holds pickled Python objects", fix)
}

fn bad(subject: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, subject, reason)
}
