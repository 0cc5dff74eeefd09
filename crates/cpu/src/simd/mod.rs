//! Vector instructions, chosen at run time.
//!
//! A hot loop is written once, as a [`Routine`]. It is compiled for each [`Target`], and [`Simd::pick`] returns the
//! copy that this processor can run. Everything else is compiled once, which keeps the build short.

pub(crate) mod fold;
pub(crate) mod idioms;
pub(crate) mod lanes;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
pub(crate) mod quantized;
pub(crate) mod transfer;
#[cfg(target_arch = "x86_64")]
mod x86;

/// A set of instructions that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Simd {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// Evaluates an expression with `$target` naming the [`Target`] of a [`Simd`].
macro_rules! with_target {
    ($simd:expr, $target:ident => $body:expr) => {
        match $simd {
            Simd::Portable => with_target!(portable::Portable as $target => $body),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => with_target!(x86::Avx2 as $target => $body),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => with_target!(x86::Avx512 as $target => $body),
            #[cfg(target_arch = "aarch64")]
            Simd::Neon => with_target!(neon::Neon as $target => $body),
        }
    };
    ($module:ident::$name:ident as $target:ident => $body:expr) => {{
        type $target = $module::$name;
        $body
    }};
}

impl Simd {
    /// Every set that this processor can run, slowest first.
    pub fn available() -> Vec<Self> {
        let mut sets = vec![Self::Portable];
        #[cfg(target_arch = "x86_64")]
        sets.extend(x86::available());
        #[cfg(target_arch = "aarch64")]
        sets.push(Self::Neon);
        sets
    }

    pub fn detect() -> Self {
        Self::available().pop().unwrap_or(Self::Portable)
    }

    pub fn name(self) -> &'static str {
        with_target!(self, T => T::NAME)
    }

    /// The floats in a vector.
    pub fn width(self) -> usize {
        with_target!(self, T => T::WIDTH)
    }

    #[inline]
    pub fn pick<R: Routine>(self) -> unsafe fn(&R::Args) {
        with_target!(self, T => T::enter::<R>)
    }
}

/// A loop to compile for each target.
pub(crate) trait Routine {
    type Args;

    /// Must be `#[inline(always)]`, as must all that it calls, or it is compiled without the target's instructions.
    ///
    /// # Safety
    /// The processor has the target, and the arguments are as their type describes.
    unsafe fn run<T: Target>(args: &Self::Args);
}

/// The widest [`Target::WIDTH`].
pub(crate) const MAX_WIDTH: usize = 16;

/// The few vector operations that the compiler does not find by itself.
///
/// Every method needs a processor that has the target, and pointers to as many elements as it touches, with any
/// alignment.
pub(crate) trait Target {
    const NAME: &'static str;
    const WIDTH: usize;
    /// Whether `f32::mul_add` is one instruction.
    const FMA: bool;
    type Vector: Copy;
    /// As many 32-bit integers.
    type Words: Copy;

    /// Runs a routine with the target's instructions enabled.
    unsafe fn enter<R: Routine>(args: &R::Args);
    unsafe fn splat(value: f32) -> Self::Vector;
    unsafe fn load(from: *const f32) -> Self::Vector;
    unsafe fn store(to: *mut f32, vector: Self::Vector);
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`.
    unsafe fn mul_add(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    unsafe fn load_halves(from: *const u16) -> Self::Vector;
    unsafe fn store_halves(to: *mut u16, vector: Self::Vector);
    /// Of the lanes.
    unsafe fn sum(vector: Self::Vector) -> f32;

    unsafe fn splat_word(word: i32) -> Self::Words;
    unsafe fn load_words(from: *const i32) -> Self::Words;
    /// Signed ones.
    unsafe fn load_bytes(from: *const u8) -> Self::Words;
    unsafe fn and(a: Self::Words, b: Self::Words) -> Self::Words;
    unsafe fn or(a: Self::Words, b: Self::Words) -> Self::Words;
    /// Each lane by its own count, which is below 32. The bits that come in may be either.
    unsafe fn shift_right(words: Self::Words, counts: Self::Words) -> Self::Words;
    /// As [`Self::shift_right`].
    unsafe fn shift_left(words: Self::Words, counts: Self::Words) -> Self::Words;
    unsafe fn to_floats(words: Self::Words) -> Self::Vector;

    /// Asks for a cache line, at any address. Arm's processors are left to foresee that by themselves.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u8) {}

    /// The lanes of `table` that the low bits of the words name. Only a target with [`MAX_WIDTH`] lanes has it.
    unsafe fn look_up(_table: Self::Vector, _words: Self::Words) -> Self::Vector {
        unreachable!("{} has no room for a table in a vector", Self::NAME)
    }

    /// Transposes 8 rows of 8. The strides are from row to row.
    #[inline(always)]
    unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: both squares are valid.
                unsafe { *to.offset(row * to_stride + column) = *from.offset(column * from_stride + row) };
            }
        }
    }
}

/// Implements methods of [`Target`] whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name($($arg: $type),*) $(-> $result)? {
            // SAFETY: the caller has the target, and passes pointers to whole vectors.
            unsafe { $body }
        }
    )*};
}
use intrinsics;
