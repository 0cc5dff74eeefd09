//! The loops that apply one function to a block of elements.

use std::marker::PhantomData;

use tinsmith_graph::func::{Func, random};
use tinsmith_graph::{Class, DType, Encoding};

use super::{MAX_WIDTH, Routine, Simd, Target, math};

/// Loops take this many elements at a time, and have no tail.
pub(crate) const LANES: usize = 16;

/// A block of 32-bit words that can be read up to the next multiple of [`LANES`].
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub start: *const u32,
    /// From one group of lanes to the next: [`LANES`], or 0 where one group holds a scalar in every lane.
    pub step: usize,
}

impl Block {
    pub fn dense(start: *const u32) -> Self {
        Self { start, step: LANES }
    }

    pub fn is_scalar(self) -> bool {
        self.step == 0
    }

    /// # Safety
    /// The index is in the block.
    #[inline]
    pub unsafe fn get(self, index: usize) -> u32 {
        // SAFETY: as the caller promises.
        unsafe { *self.start.add(if self.is_scalar() { 0 } else { index }) }
    }
}

/// `out` has room for `len` rounded up to [`LANES`]. It may be a dense operand, but overlaps none otherwise.
pub(crate) struct Apply {
    pub out: *mut u32,
    pub operands: [Block; 3],
    pub len: usize,
}

pub(crate) type Loop = unsafe fn(&Apply);

/// A function of one element of each operand.
pub(super) trait Lane {
    fn at<T: Target>(a: u32, b: u32, c: u32) -> u32;
}

/// A type that a lane's 32 bits can hold.
pub(super) trait Word {
    fn from_word(word: u32) -> Self;
    fn to_word(self) -> u32;
}

macro_rules! words {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn from_word(word: u32) -> Self {
                $from(word)
            }
            #[inline(always)]
            fn to_word(self) -> u32 {
                $to(self)
            }
        }
    )*};
}

words! {
    f32: f32::from_bits, f32::to_bits;
    i32: u32::cast_signed, i32::cast_unsigned;
    u32: u32::from, u32::from;
    bool: |word| word != 0, u32::from;
}

/// Declares a [`Lane`] from something like a closure, in whose body `T` is the target.
macro_rules! lane {
    ($name:ident, |$($arg:ident: $type:ty),+| $body:expr) => {
        pub(super) struct $name;
        impl Lane for $name {
            #[inline(always)]
            fn at<T: Target>(a: u32, b: u32, c: u32) -> u32 {
                let [$($arg),+, ..] = [a, b, c];
                $(let $arg = <$type>::from_word($arg);)+
                Word::to_word($body)
            }
        }
    };
}

// These also serve reductions.
lane!(AddFloats, |a: f32, b: f32| a + b);
lane!(MulFloats, |a: f32, b: f32| a * b);
lane!(MinFloats, |a: f32, b: f32| if (a < b) | a.is_nan() { a } else { b });
lane!(MaxFloats, |a: f32, b: f32| if (a > b) | a.is_nan() { a } else { b });
lane!(AddInts, |a: i32, b: i32| a.wrapping_add(b));
lane!(MulInts, |a: i32, b: i32| a.wrapping_mul(b));
lane!(MinInts, |a: i32, b: i32| a.min(b));
lane!(MaxInts, |a: i32, b: i32| a.max(b));
lane!(MinUints, |a: u32, b: u32| a.min(b));
lane!(MaxUints, |a: u32, b: u32| a.max(b));

pub(super) struct Each<F>(PhantomData<F>);

impl<F: Lane> Routine for Each<F> {
    type Args = Apply;

    #[inline(always)]
    unsafe fn run<T: Target>(&Apply { mut out, operands: [mut a, mut b, mut c], len }: &Apply) {
        for _ in 0..len.div_ceil(LANES) {
            // SAFETY: every block has whole groups of lanes.
            unsafe {
                let (x, y, z): ([u32; LANES], [u32; LANES], [u32; LANES]) =
                    (*a.start.cast(), *b.start.cast(), *c.start.cast());
                let mut results = [0; LANES];
                for lane in 0..LANES {
                    results[lane] = F::at::<T>(x[lane], y[lane], z[lane]);
                }
                *out.cast() = results;
                (a.start, b.start, c.start) = (a.start.add(a.step), b.start.add(b.step), c.start.add(c.step));
                out = out.add(LANES);
            }
        }
    }
}

struct Sine<const COSINE: bool>;

impl<const COSINE: bool> Lane for Sine<COSINE> {
    #[inline(always)]
    fn at<T: Target>(a: u32, _: u32, _: u32) -> u32 {
        let angle = f32::from_bits(a);
        // A large angle passes through, and no sine is as large.
        if angle.abs() > math::MAX_ANGLE { a } else { math::sine::<COSINE>(angle).to_bits() }
    }
}

impl<const COSINE: bool> Routine for Sine<COSINE> {
    type Args = Apply;

    #[inline(always)]
    unsafe fn run<T: Target>(apply: &Apply) {
        // SAFETY: the arguments are the same, and `out` has `len` words.
        let results = unsafe {
            Each::<Self>::run::<T>(apply);
            std::slice::from_raw_parts_mut(apply.out, apply.len)
        };
        let is_angle = |word: u32| f32::from_bits(word).abs() > math::MAX_ANGLE;
        if results.iter().fold(false, |any, &word| any | is_angle(word)) {
            let func = if COSINE { Func::Cos } else { Func::Sin };
            for word in results.iter_mut().filter(|word| is_angle(**word)) {
                *word = func.eval(Class::Float, [*word; 3]).unwrap_or(*word);
            }
        }
    }
}

struct RoundToHalf;

impl Routine for RoundToHalf {
    type Args = Apply;

    #[inline(always)]
    unsafe fn run<T: Target>(&Apply { out, operands: [a, ..], len }: &Apply) {
        let mut halves = [0; MAX_WIDTH];
        for at in (0..len.next_multiple_of(LANES)).step_by(T::WIDTH) {
            // SAFETY: a group of lanes is a whole number of vectors.
            unsafe {
                T::store_halves(halves.as_mut_ptr(), T::load(a.start.add(if a.is_scalar() { 0 } else { at }).cast()));
                T::store(out.add(at).cast(), T::load_halves(halves.as_ptr()));
            }
        }
    }
}

macro_rules! each {
    ($simd:ident, $($closure:tt)*) => {{
        mod inner {
            use super::*;
            lane!(F, $($closure)*);
        }
        $simd.pick::<Each<inner::F>>()
    }};
}

/// The loop for a function whose first operand is of `class`. The rest are rare, and go element by element.
pub(crate) fn vectorized(simd: Simd, func: Func, class: Class) -> Option<Loop> {
    use Func::*;
    Some(match (func, class) {
        (Select, _) => each!(simd, |test: bool, a: u32, b: u32| if test { a } else { b }),
        (Random, _) => each!(simd, |counter: u32, first: u32, second: u32| random(counter, first, second)),
        (_, Class::Float) => return of_floats(simd, func),
        (Cast(DType::F32), Class::Uint) => each!(simd, |a: u32| a as f32),
        (Min, Class::Uint) => simd.pick::<Each<MinUints>>(),
        (Max, Class::Uint) => simd.pick::<Each<MaxUints>>(),
        (Lt, Class::Uint) => each!(simd, |a: u32, b: u32| a < b),
        (Le, Class::Uint) => each!(simd, |a: u32, b: u32| a <= b),
        (ShiftRight, Class::Uint) => each!(simd, |a: u32, b: u32| a.unbounded_shr(b)),
        (Cast(DType::F32), _) => each!(simd, |a: i32| a as f32),
        (Cast(DType::I8), _) => each!(simd, |a: i32| i32::from(a as i8)),
        (Cast(DType::U8), _) => each!(simd, |a: u32| a & 0xff),
        (Cast(DType::I16), _) => each!(simd, |a: i32| i32::from(a as i16)),
        (Cast(DType::U16), _) => each!(simd, |a: u32| a & 0xffff),
        (Cast(DType::Bool), _) => each!(simd, |a: bool| a),
        (Neg, _) => each!(simd, |a: i32| a.wrapping_neg()),
        (Add, _) => simd.pick::<Each<AddInts>>(),
        (Sub, _) => each!(simd, |a: i32, b: i32| a.wrapping_sub(b)),
        (Mul, _) => simd.pick::<Each<MulInts>>(),
        (Min, _) => simd.pick::<Each<MinInts>>(),
        (Max, _) => simd.pick::<Each<MaxInts>>(),
        (Eq, _) => each!(simd, |a: i32, b: i32| a == b),
        (Ne, _) => each!(simd, |a: i32, b: i32| a != b),
        (Lt, _) => each!(simd, |a: i32, b: i32| a < b),
        (Le, _) => each!(simd, |a: i32, b: i32| a <= b),
        (Not, _) => each!(simd, |a: bool| !a),
        (And, _) => each!(simd, |a: u32, b: u32| a & b),
        (Or, _) => each!(simd, |a: u32, b: u32| a | b),
        (Xor, _) => each!(simd, |a: u32, b: u32| a ^ b),
        (ShiftLeft, _) => each!(simd, |a: u32, b: u32| a.unbounded_shl(b)),
        (ShiftRight, _) => each!(simd, |a: i32, b: u32| a.unbounded_shr(b)),
        _ => return None,
    })
}

fn of_floats(simd: Simd, func: Func) -> Option<Loop> {
    use Func::*;
    Some(match func {
        Cast(to) if to.encoding() == Encoding::Half => simd.pick::<RoundToHalf>(),
        Cast(to) if to.encoding() == Encoding::BFloat => each!(simd, |a: u32| Encoding::BFloat.encode(a) << 16),
        Cast(DType::U8) => each!(simd, |a: f32| u32::from(a as u8)),
        Cast(DType::I32) => each!(simd, |a: f32| a as i32),
        Cast(DType::Bool) => each!(simd, |a: f32| a != 0.0),
        Neg => each!(simd, |a: f32| -a),
        Abs => each!(simd, |a: f32| a.abs()),
        Sign => each!(simd, |a: f32| if a == 0.0 { 0.0 } else { a.signum() }),
        Add => simd.pick::<Each<AddFloats>>(),
        Sub => each!(simd, |a: f32, b: f32| a - b),
        Mul => simd.pick::<Each<MulFloats>>(),
        Div => each!(simd, |a: f32, b: f32| a / b),
        Min => simd.pick::<Each<MinFloats>>(),
        Max => simd.pick::<Each<MaxFloats>>(),
        Floor => each!(simd, |a: f32| a.floor()),
        Ceil => each!(simd, |a: f32| a.ceil()),
        Round => each!(simd, |a: f32| a.round_ties_even()),
        Sqrt => each!(simd, |a: f32| a.sqrt()),
        Rsqrt => each!(simd, |a: f32| 1.0 / a.sqrt()),
        Exp => each!(simd, |a: f32| math::exp::<T>(a)),
        Expm1 => each!(simd, |a: f32| math::expm1::<T>(a)),
        Log => each!(simd, |a: f32| math::log::<T>(a)),
        Log1p => each!(simd, |a: f32| math::log1p::<T>(a)),
        Sin => simd.pick::<Sine<false>>(),
        Cos => simd.pick::<Sine<true>>(),
        Tanh => each!(simd, |a: f32| math::tanh::<T>(a)),
        Sigmoid => each!(simd, |a: f32| math::sigmoid::<T>(a)),
        Erf => each!(simd, |a: f32| math::erf::<T>(a)),
        IsNan => each!(simd, |a: f32| a.is_nan()),
        IsFinite => each!(simd, |a: f32| a.is_finite()),
        Eq => each!(simd, |a: f32, b: f32| a == b),
        Ne => each!(simd, |a: f32, b: f32| a != b),
        Lt => each!(simd, |a: f32, b: f32| a < b),
        Le => each!(simd, |a: f32, b: f32| a <= b),
        _ => return None,
    })
}

/// See [`crate::CpuOptions::plant_fault`].
pub(crate) fn wrong_tanh() -> Loop {
    lane!(F, |a: f32| 1.001 * a.tanh());
    super::portable::Portable::enter::<Each<F>>
}
