//! Internal: elements on their way to or from a device.

use crate::DType;
use crate::blocks::Scales;

/// Elements on the host, as they lie in a device's memory. Bools travel as the integers 0 and 1.
#[derive(Clone, Debug, PartialEq)]
pub enum HostData {
    F32(Vec<f32>),
    I32(Vec<i32>),
    /// The other types, by their size.
    Bits8(DType, Vec<u8>),
    Bits16(DType, Vec<u16>),
    Bits32(DType, Vec<u32>),
    /// So many elements of a quantized type: see [`crate::blocks`].
    Blocks(DType, usize, Vec<u8>),
}

impl HostData {
    /// From each element's bits, in the low bits of a word.
    fn from_bits(dtype: DType, bits: impl Iterator<Item = u32>) -> Self {
        match dtype.bytes(1) {
            1 => Self::Bits8(dtype, bits.map(|bits| bits as u8).collect()),
            2 => Self::Bits16(dtype, bits.map(|bits| bits as u16).collect()),
            _ => Self::from_memory(dtype, bits.collect()),
        }
    }

    /// From the registers of `dtype`, which are rounded or wrapped as a store would.
    pub fn from_words(dtype: DType, words: impl IntoIterator<Item = u32>) -> Self {
        let encoding = dtype.encoding();
        Self::from_bits(dtype, words.into_iter().map(|word| encoding.encode(word)))
    }

    /// Floats are rounded, and integers truncate and saturate.
    pub fn from_numbers(dtype: DType, numbers: impl IntoIterator<Item = f64>) -> Self {
        match dtype {
            DType::F32 => Self::F32(numbers.into_iter().map(|number| number as f32).collect()),
            DType::I32 => Self::I32(numbers.into_iter().map(|number| number as i32).collect()),
            _ => Self::from_words(dtype, numbers.into_iter().map(|number| dtype.word(number))),
        }
    }

    /// From whole elements as they lie in memory, with any alignment.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        match dtype.bytes(1) {
            1 => Self::Bits8(dtype, bytes.to_vec()),
            2 => Self::Bits16(dtype, bytemuck::pod_collect_to_vec(bytes)),
            _ => Self::from_memory(dtype, bytemuck::pod_collect_to_vec(bytes)),
        }
    }

    /// From the memory of a type that is not narrow, with no copy.
    pub fn from_memory(dtype: DType, words: Vec<u32>) -> Self {
        match dtype {
            DType::F32 => Self::F32(bytemuck::cast_vec(words)),
            DType::I32 | DType::Bool => Self::I32(bytemuck::cast_vec(words)),
            _ => Self::Bits32(dtype, words),
        }
    }

    /// Quantized elements of about unit size, from any bytes. It is for tests and benchmarks.
    pub fn scrambled(dtype: DType, elements: usize, mut next: impl FnMut() -> u8) -> Self {
        let blocks = dtype.blocks().expect("a quantized type");
        let mut bytes = Vec::from_iter((0..dtype.bytes(elements)).map(|_| next()));
        // The halves among the scales keep their signs and fractions, and get a fitting exponent.
        let (halves, less) = match blocks.scales {
            Scales::Halves | Scales::Pairs => (0..blocks.high_start(), 0),
            Scales::Sixes => (0..4, 6),
            Scales::Bytes => (16..18, 7),
        };
        for group in bytes.chunks_mut(blocks.group_bytes()) {
            for high in group[halves.clone()].iter_mut().skip(1).step_by(2) {
                *high = *high & 0x83 | (15 - blocks.bits - less) << 2;
            }
            // A file has no room for what would follow the half.
            group[halves.end.max(16)..blocks.high_start()].fill(0);
        }
        Self::Blocks(dtype, elements, bytes)
    }

    pub fn zeros(dtype: DType, elements: usize) -> Self {
        match dtype.bytes(1) {
            _ if dtype.is_quantized() => Self::Blocks(dtype, elements, vec![0; dtype.bytes(elements)]),
            1 => Self::Bits8(dtype, vec![0; elements]),
            2 => Self::Bits16(dtype, vec![0; elements]),
            _ => Self::from_memory(dtype, vec![0; elements]),
        }
    }

    pub fn dtype(&self) -> DType {
        match *self {
            Self::F32(_) => DType::F32,
            Self::I32(_) => DType::I32,
            Self::Bits8(dtype, _) | Self::Bits16(dtype, _) | Self::Bits32(dtype, _) | Self::Blocks(dtype, ..) => dtype,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::F32(values) => bytemuck::cast_slice(values),
            Self::I32(values) => bytemuck::cast_slice(values),
            Self::Bits8(_, values) | Self::Blocks(_, _, values) => values,
            Self::Bits16(_, values) => bytemuck::cast_slice(values),
            Self::Bits32(_, values) => bytemuck::cast_slice(values),
        }
    }

    pub fn elements(&self) -> usize {
        if let Self::Blocks(_, elements, _) = *self { elements } else { self.dtype().elements_in(self.bytes().len()) }
    }

    /// Each element as a kernel would load it.
    pub fn words(&self) -> impl ExactSizeIterator<Item = u32> + Clone + '_ {
        let encoding = self.dtype().encoding();
        (0..self.elements()).map(move |at| match self {
            Self::F32(values) => values[at].to_bits(),
            Self::I32(values) => values[at] as u32,
            Self::Bits8(_, values) => encoding.decode(values[at].into()),
            Self::Bits16(_, values) => encoding.decode(values[at].into()),
            Self::Bits32(_, values) => values[at],
            Self::Blocks(dtype, _, bytes) => dtype.blocks().map_or(0, |blocks| blocks.decode(bytes, at).to_bits()),
        })
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
        let class = self.dtype().class();
        self.words().map(move |word| class.number(word))
    }
}
