//! Moving runs of elements between buffers and blocks of 32-bit words.

use std::ops::Range;

use tinsmith_graph::Encoding::{self, *};
use tinsmith_graph::blocks::GROUP;

use super::{MAX_WIDTH, Routine, Simd, Target, quantized};
use crate::frame::Elements;
use crate::memory::LINE;

/// Reads `len` elements that lie `stride` apart.
///
/// # Safety
/// They exist, and `out` has room for them elsewhere.
#[inline]
pub(crate) unsafe fn read(simd: Simd, from: Elements, stride: isize, out: *mut u32, len: usize) {
    let words = from.start.cast::<u32>();
    // SAFETY: as the caller promises.
    unsafe {
        match (from.is_narrow(), stride) {
            (false, 1) => out.copy_from_nonoverlapping(words, len),
            (false, _) => (0..len).for_each(|i| *out.add(i) = *words.offset(i as isize * stride)),
            _ if let Blocks(blocks) = from.encoding => quantized::read(simd, blocks, from, stride, out.cast(), len),
            (true, 1) => simd.pick::<Widen>()(&(from, out, len)),
            (true, _) => (0..len).for_each(|i| *out.add(i) = get(from.encoding, from.start, i as isize * stride)),
        }
    }
}

/// Asks for the memory of `len` neighbouring elements, which need not exist.
pub(crate) fn prefetch(simd: Simd, from: Elements, len: usize) {
    let bytes = match from.encoding {
        Blocks(blocks) => {
            let first = from.index.max(0) as usize;
            first / GROUP * blocks.group_bytes()..(first + len).div_ceil(GROUP) * blocks.group_bytes()
        }
        encoding => 0..len * encoding.size(),
    };
    // SAFETY: any address may be asked for.
    unsafe { simd.pick::<Prefetch>()(&(from.start.wrapping_add(bytes.start), bytes.len())) }
}

struct Prefetch;

impl Routine for Prefetch {
    type Args = (*const u8, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(start, bytes): &Self::Args) {
        for at in (0..bytes + start.addr() % LINE).step_by(LINE) {
            // SAFETY: the processor has the target.
            unsafe { T::prefetch(start.wrapping_add(at)) };
        }
    }
}

/// Writes `len` elements `stride` apart.
///
/// # Safety
/// Both sides have them, and do not overlap.
#[inline]
pub(crate) unsafe fn write(simd: Simd, from: *const u32, to: Elements, stride: isize, len: usize) {
    let words = to.start.cast::<u32>();
    // SAFETY: as the caller promises.
    unsafe {
        match (to.is_narrow(), stride) {
            (false, 1) => words.copy_from_nonoverlapping(from, len),
            (false, _) => (0..len).for_each(|i| *words.offset(i as isize * stride) = *from.add(i)),
            (true, 1) => simd.pick::<Narrow>()(&(from, to, len)),
            (true, _) => (0..len).for_each(|i| set(to.encoding, to.start, i as isize * stride, *from.add(i))),
        }
    }
}

/// Reads a tile of at least 8 by 8 words, whose columns are packed and lie `stride` apart, row by row.
///
/// # Safety
/// It exists, and `out` has room for it elsewhere.
pub(crate) unsafe fn transpose(simd: Simd, from: *const u32, stride: isize, out: *mut u32, shape: [usize; 2]) {
    // SAFETY: as the caller promises.
    unsafe { simd.pick::<Transpose>()(&(from.cast(), stride, out.cast(), shape)) }
}

struct Transpose;

impl Routine for Transpose {
    type Args = (*const f32, isize, *mut f32, [usize; 2]);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, stride, out, [rows, columns]): &Self::Args) {
        // The last square along each axis overlaps the one before it.
        for column in (0..columns).step_by(8).map(|column| column.min(columns - 8)) {
            for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
                // SAFETY: the square lies in the tile.
                unsafe {
                    let from = from.offset(column as isize * stride + row as isize);
                    T::transpose(from, stride, out.add(row * columns + column), columns as isize);
                }
            }
        }
    }
}

/// The element `at`, as a register.
#[inline(always)]
unsafe fn get(encoding: Encoding, from: *const u8, at: isize) -> u32 {
    // SAFETY: the caller passes an element that exists.
    encoding.decode(unsafe {
        match encoding.size() {
            1 => (*from.offset(at)).into(),
            2 => (*from.cast::<u16>().offset(at)).into(),
            _ => *from.cast::<u32>().offset(at),
        }
    })
}

#[inline(always)]
unsafe fn set(encoding: Encoding, to: *mut u8, at: isize, word: u32) {
    let bits = encoding.encode(word);
    // SAFETY: the caller passes an element that exists.
    unsafe {
        match encoding.size() {
            1 => *to.offset(at) = bits as u8,
            2 => *to.cast::<u16>().offset(at) = bits as u16,
            _ => *to.cast::<u32>().offset(at) = bits,
        }
    }
}

/// A vector of floats. `encoding` should be a constant, so that the choice is made when this is compiled.
///
/// # Safety
/// The processor has the target, and `from` has a whole vector.
#[inline(always)]
pub(crate) unsafe fn load<T: Target>(encoding: Encoding, from: *const u8) -> T::Vector {
    // SAFETY: as the caller promises.
    unsafe {
        match encoding {
            Word => T::load(from.cast()),
            Half => T::load_halves(from.cast()),
            _ => {
                let mut words = [0; MAX_WIDTH];
                widen(encoding, from, words.as_mut_ptr(), 0..T::WIDTH);
                T::load(words.as_ptr().cast())
            }
        }
    }
}

#[inline(always)]
unsafe fn widen(encoding: Encoding, from: *const u8, to: *mut u32, elements: Range<usize>) {
    for at in elements {
        // SAFETY: the caller passes elements that both sides have.
        unsafe { *to.add(at) = get(encoding, from, at as isize) };
    }
}

#[inline(always)]
unsafe fn narrow(encoding: Encoding, from: *const u32, to: *mut u8, elements: Range<usize>) {
    for at in elements {
        // SAFETY: the caller passes elements that both sides have.
        unsafe { set(encoding, to, at as isize, *from.add(at)) };
    }
}

// In these two each arm names its encoding, so that the compiler makes a vector loop of it.

struct Widen;

impl Routine for Widen {
    type Args = (Elements, *mut u32, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(Elements { start: from, encoding, .. }, to, len): &Self::Args) {
        // SAFETY: both sides have `len` elements.
        unsafe {
            match encoding {
                Half => {
                    let whole = len / T::WIDTH * T::WIDTH;
                    for at in (0..whole).step_by(T::WIDTH) {
                        T::store(to.add(at).cast(), T::load_halves(from.cast::<u16>().add(at)));
                    }
                    widen(Half, from, to, whole..len);
                }
                Word => widen(Word, from, to, 0..len),
                BFloat => widen(BFloat, from, to, 0..len),
                Signed8 => widen(Signed8, from, to, 0..len),
                Unsigned8 => widen(Unsigned8, from, to, 0..len),
                Signed16 => widen(Signed16, from, to, 0..len),
                Unsigned16 => widen(Unsigned16, from, to, 0..len),
                Blocks(_) => unreachable!("quantized elements have a routine of their own"),
            }
        }
    }
}

struct Narrow;

impl Routine for Narrow {
    type Args = (*const u32, Elements, usize);

    #[inline(always)]
    unsafe fn run<T: Target>(&(from, Elements { start: to, encoding, .. }, len): &Self::Args) {
        // SAFETY: both sides have `len` elements.
        unsafe {
            match encoding {
                Half => {
                    let whole = len / T::WIDTH * T::WIDTH;
                    for at in (0..whole).step_by(T::WIDTH) {
                        T::store_halves(to.cast::<u16>().add(at), T::load(from.add(at).cast()));
                    }
                    narrow(Half, from, to, whole..len);
                }
                Word => narrow(Word, from, to, 0..len),
                BFloat => narrow(BFloat, from, to, 0..len),
                Signed8 | Unsigned8 => narrow(Unsigned8, from, to, 0..len),
                Signed16 | Unsigned16 => narrow(Unsigned16, from, to, 0..len),
                Blocks(_) => unreachable!("no operation gives quantized elements"),
            }
        }
    }
}
