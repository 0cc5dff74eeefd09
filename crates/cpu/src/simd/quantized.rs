//! Decoding quantized elements, a vector at a time. [`tinsmith_graph::blocks`] has their layout.
//!
//! Every product here is exact in `f32`, so all targets give the numbers of [`Blocks::decode`].

use std::marker::PhantomData;

use tinsmith_graph::blocks::{BLOCK, Blocks, GROUP, Scales};

use super::{MAX_WIDTH, Routine, Simd, Target};
use crate::frame::Elements;

/// An encoding as a type, so that a loop is compiled for it.
pub(crate) trait Format {
    const BLOCKS: Blocks;
}

/// Evaluates an expression with `$format` naming the [`Format`] of some [`Blocks`].
macro_rules! with_format {
    ($blocks:expr, $format:ident => $body:expr) => {
        with_format!($blocks, $format => $body; 4 Halves, 5 Halves, 4 Pairs, 5 Pairs, 8 Halves, 4 Sixes, 5 Sixes, 6 Bytes)
    };
    ($blocks:expr, $format:ident => $body:expr; $($bits:literal $scales:ident),*) => {
        match $blocks {
            $(Blocks { bits: $bits, scales: Scales::$scales } => {
                struct $format;
                impl Format for $format {
                    const BLOCKS: Blocks = Blocks { bits: $bits, scales: Scales::$scales };
                }
                $body
            })*
            blocks => unreachable!("no type has {blocks:?}"),
        }
    };
}
pub(crate) use with_format;

/// The scales of one group as floats, and after them any least values that have a list of their own.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct GroupScales([f32; 2 * MAX_WIDTH]);

/// Each lane's own number.
const COUNT: [i32; MAX_WIDTH] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// For each element of a block, the bit of its word at which its high `bits` lie.
const fn high_places(bits: usize) -> [i32; BLOCK] {
    let (mut places, mut at) = ([0; BLOCK], 0);
    while at < BLOCK {
        places[at] = (at % 4 * 8 + at / 4 * bits % 8) as i32;
        at += 1;
    }
    places
}

impl GroupScales {
    pub const ZERO: Self = Self([0.0; 2 * MAX_WIDTH]);

    /// # Safety
    /// The processor has the target, and `group` is a whole one of the format.
    #[inline(always)]
    pub unsafe fn read<T: Target, F: Format>(&mut self, group: *const u8) {
        let out = self.0.as_mut_ptr();
        // SAFETY: a vector of halves ends within the group, and one of floats within its half of the list.
        unsafe {
            let halves = match F::BLOCKS.scales {
                Scales::Halves => 0..8,
                Scales::Pairs => 0..16,
                Scales::Sixes => 0..2,
                Scales::Bytes => 8..9,
            };
            for at in (0..halves.len()).step_by(T::WIDTH) {
                T::store(out.add(at), T::load_halves(group.cast::<u16>().add(halves.start + at)));
            }
            let [first, second] = [*out, *out.add(1)];
            match F::BLOCKS.scales {
                Scales::Halves | Scales::Pairs => {}
                Scales::Sixes => {
                    let [_, scales, leasts, rest] = group.cast::<[u32; 4]>().read_unaligned().map(u32::from_le);
                    for (out, factor, own, rest) in
                        [(out, first, scales, rest), (out.add(16), -second, leasts, rest >> 4)]
                    {
                        let sixes = [own & 0x3f3f_3f3f, rest & 0x0f0f_0f0f | own >> 2 & 0x3030_3030, 0, 0];
                        scale_bytes::<T>(sixes.map(u32::to_le).as_ptr().cast(), 8, factor, out);
                    }
                }
                Scales::Bytes => scale_bytes::<T>(group, 16, first, out),
            }
        }
    }

    /// The vector of elements from `at` on, in the group's `block`. `at` should be a constant.
    /// A zero gets its right sign only if `SIGNS` asks for that, which takes one more instruction.
    ///
    /// # Safety
    /// As for [`Self::read`], which has read this group. `at` is a multiple of the target's width, below [`BLOCK`].
    #[inline(always)]
    pub unsafe fn decode<T: Target, F: Format, const SIGNS: bool>(
        &self,
        group: *const u8,
        block: usize,
        at: usize,
    ) -> T::Vector {
        let (blocks, high_bits, list) = (F::BLOCKS, F::BLOCKS.high_bits(), self.0.as_ptr());
        // SAFETY: the block lies in the group, and its scales in the list.
        unsafe {
            let scale = T::splat(*list.add(match blocks.scales {
                Scales::Halves | Scales::Sixes => block,
                Scales::Pairs => 2 * block,
                Scales::Bytes => 2 * block + at / 16,
            }));
            let low = group.add(blocks.low_start());
            if blocks.bits == 8 {
                return T::mul(T::to_floats(T::load_bytes(low.add(block * BLOCK + at))), scale);
            }
            let least = match blocks.scales {
                Scales::Halves | Scales::Bytes => T::mul(scale, T::splat(-blocks.zero() as f32)),
                Scales::Pairs => T::splat(*list.add(2 * block + 1)),
                Scales::Sixes => T::splat(*list.add(16 + block)),
            };
            let low = T::shift_right(T::load_bytes(low.add(block * 16 + at % 16)), T::splat_word(at as i32 / 16 * 4));
            if blocks.bits == 4 && T::WIDTH == MAX_WIDTH {
                let codes = T::add(T::to_floats(T::load_words(COUNT.as_ptr())), T::splat(-blocks.zero() as f32));
                let table = if blocks.zero() == 0 { T::mul_add(codes, scale, least) } else { T::mul(codes, scale) };
                return T::look_up(table, low);
            }
            let mut codes = T::and(low, T::splat_word(15));
            if high_bits > 0 {
                let word = group.add(blocks.high_start()).cast::<i32>().add(high_bits * block + at * high_bits / BLOCK);
                let places = T::load_words(const { &high_places(F::BLOCKS.high_bits()) }.as_ptr().add(at));
                let high = T::shift_right(T::splat_word(i32::from_le(word.read_unaligned())), places);
                let mask = T::splat_word(((1 << high_bits) - 1) << 4);
                codes = T::or(codes, T::and(T::shift_left(high, T::splat_word(4)), mask));
            }
            match SIGNS && blocks.zero() != 0 {
                true => T::mul(T::add(T::to_floats(codes), T::splat(-blocks.zero() as f32)), scale),
                false => T::mul_add(T::to_floats(codes), scale, least),
            }
        }
    }
}

/// Writes whole vectors of signed bytes times a factor, at least `len` in all.
#[inline(always)]
unsafe fn scale_bytes<T: Target>(bytes: *const u8, len: usize, factor: f32, out: *mut f32) {
    for at in (0..len).step_by(T::WIDTH) {
        // SAFETY: the caller passes whole vectors on both sides.
        unsafe { T::store(out.add(at), T::mul(T::to_floats(T::load_bytes(bytes.add(at))), T::splat(factor))) };
    }
}

/// As [`transfer::read`](super::transfer::read).
///
/// # Safety
/// As there, and the elements are of this encoding.
#[inline(never)]
pub(super) unsafe fn read(simd: Simd, blocks: Blocks, from: Elements, stride: isize, out: *mut f32, len: usize) {
    // SAFETY: the elements exist, and a buffer holds whole groups.
    unsafe {
        if stride == 1 {
            return with_format!(blocks, F => simd.pick::<Decode<F>>())(&(from, out, len));
        }
        for at in 0..len {
            let (index, bytes) = (from.offset(at as isize * stride).index as usize, blocks.group_bytes());
            let group = std::slice::from_raw_parts(from.start.add(index / GROUP * bytes), bytes);
            *out.add(at) = blocks.decode(group, index % GROUP);
        }
    }
}

/// For a run of neighbours.
struct Decode<F>(PhantomData<F>);

impl<F: Format> Routine for Decode<F> {
    type Args = (Elements, *mut f32, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, out, len): &Self::Args) {
        let (first, end) = (from.index as usize, from.index as usize + len);
        let (mut scales, mut spare) = (GroupScales::ZERO, [0.0; BLOCK]);
        // SAFETY: each block holds an element of the run, and so lies in the buffer. Only the run is written to `out`.
        unsafe {
            for number in first / GROUP..end.div_ceil(GROUP) {
                let group = from.start.add(number * F::BLOCKS.group_bytes());
                scales.read::<T, F>(group);
                for block in first.max(number * GROUP) / BLOCK..end.min((number + 1) * GROUP).div_ceil(BLOCK) {
                    let start = block * BLOCK;
                    let is_whole = first <= start && start + BLOCK <= end;
                    let to = if is_whole { out.add(start - first) } else { spare.as_mut_ptr() };
                    let mut vectors = [T::splat(0.0); BLOCK / 4];
                    for (index, vector) in vectors[..BLOCK / T::WIDTH].iter_mut().enumerate() {
                        *vector = scales.decode::<T, F, true>(group, block % (GROUP / BLOCK), index * T::WIDTH);
                    }
                    for (index, &vector) in vectors[..BLOCK / T::WIDTH].iter().enumerate() {
                        T::store(to.add(index * T::WIDTH), vector);
                    }
                    if !is_whole {
                        let part = first.max(start)..end.min(start + BLOCK);
                        out.add(part.start - first).copy_from_nonoverlapping(to.add(part.start - start), part.len());
                    }
                }
            }
        }
    }
}
