//! Internal: how quantized elements lie in memory.
//!
//! The types are those of GGUF files, whose blocks are not aligned and order their bits in several ways. So in memory
//! each [`GROUP`] of elements is laid out afresh, with nothing lost, as three planes that start at multiples of 16 bytes:
//!
//! 1. The scales: see [`Scales`].
//! 2. For five or six bits, those above the fourth: one or two words for each [`BLOCK`]. Its element `4 * quad + lane`
//!    has them in byte `lane`. One bit lies at bit `quad`; two lie at bit `2 * (quad % 4)` of word `quad / 4`.
//! 3. The low four bits, 16 bytes for each block: element `i` in the low half of byte `i`, and `i + 16` in the high half.
//!    With eight bits, each element is a signed byte.
//!
//! An element stands for `scale * (code - zero) + least`. Groups follow the buffer, whatever the length of its rows.

mod gguf;

use half::f16;

/// The elements that are laid out together. A buffer ends with a whole group.
pub const GROUP: usize = 256;
/// The elements that share a scale. With [`Scales::Bytes`], each half of them has its own.
pub const BLOCK: usize = 32;

/// A quantized encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// Of each element's code: 4, 5, 6 or 8.
    pub bits: u8,
    pub scales: Scales,
}

/// The first plane of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scales {
    /// A half for each block.
    Halves,
    /// Two halves for each block: its scale, and its least value.
    Pairs,
    /// Two halves, which multiply each block's scale and its negated least value. Those have six bits, in twelve bytes.
    Sixes,
    /// A signed byte for each half of a block, and then a half that multiplies them all.
    Bytes,
}

fn half_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32()
}

impl Blocks {
    /// Where the second plane starts in a group, in bytes.
    #[inline(always)]
    pub const fn high_start(self) -> usize {
        match self.scales {
            Scales::Halves | Scales::Sixes => 16,
            Scales::Pairs | Scales::Bytes => 32,
        }
    }

    /// The bits of each element in the second plane.
    #[inline(always)]
    pub const fn high_bits(self) -> usize {
        self.bits as usize % 4
    }

    /// Where the third plane starts.
    #[inline(always)]
    pub const fn low_start(self) -> usize {
        self.high_start() + GROUP * self.high_bits() / 8
    }

    #[inline(always)]
    pub const fn group_bytes(self) -> usize {
        self.high_start() + GROUP * self.bits as usize / 8
    }

    /// The code that stands for a block's least value, which is 0 where it has none.
    #[inline(always)]
    pub const fn zero(self) -> i32 {
        match self.scales {
            Scales::Halves | Scales::Bytes if self.bits < 8 => 1 << (self.bits - 1),
            _ => 0,
        }
    }

    /// The scale and the least value of a group's element `at`.
    #[inline(always)]
    pub fn scale_and_least(self, group: &[u8], at: usize) -> [f32; 2] {
        let block = at / BLOCK;
        match self.scales {
            Scales::Halves => [half_at(group, 2 * block), 0.0],
            Scales::Pairs => [half_at(group, 4 * block), half_at(group, 4 * block + 2)],
            Scales::Sixes => {
                let [scale, least, rest] = [4, 8, 12].map(|start| group[start + block % 4]);
                let [scale, least] = match block < 4 {
                    true => [scale & 63, least & 63],
                    false => [rest & 15 | scale >> 6 << 4, rest >> 4 | least >> 6 << 4],
                };
                [half_at(group, 0) * f32::from(scale), -(half_at(group, 2) * f32::from(least))]
            }
            Scales::Bytes => [half_at(group, 16) * f32::from(group[at / 16] as i8), 0.0],
        }
    }

    /// The byte and the bit at which the second plane holds a group's element `at`.
    #[inline(always)]
    fn high_place(self, at: usize) -> (usize, usize) {
        let bit = at / 4 * self.high_bits();
        (self.high_start() + bit / 8 * 4 + at % 4, bit % 8)
    }

    /// The code of a group's element `at`.
    #[inline(always)]
    pub fn code(self, group: &[u8], at: usize) -> i32 {
        if self.bits == 8 {
            return (group[self.low_start() + at] as i8).into();
        }
        let low = group[self.low_start() + at / BLOCK * 16 + at % 16] >> (at / 16 % 2 * 4) & 15;
        let (byte, bit) = self.high_place(at);
        (low | (group[byte] >> bit & ((1 << self.high_bits()) - 1)) << 4).into()
    }

    /// A buffer's element `at`.
    #[inline(always)]
    pub fn decode(self, buffer: &[u8], at: usize) -> f32 {
        let group = &buffer[at / GROUP * self.group_bytes()..][..self.group_bytes()];
        let [scale, least] = self.scale_and_least(group, at % GROUP);
        scale * (self.code(group, at % GROUP) - self.zero()) as f32 + least
    }
}
