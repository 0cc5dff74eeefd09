//! 64-bit Arm. A vector is two registers, so that a matrix tile fills 24 of the 32.

use std::arch::aarch64::*;

use super::{Routine, Target, intrinsics};

pub(super) struct Neon;

type Pair = [float32x4_t; 2];
type Words = [int32x4_t; 2];

impl Target for Neon {
    const NAME: &'static str = "NEON";
    const WIDTH: usize = 8;
    const FMA: bool = true;
    type Vector = Pair;
    type Words = Words;

    unsafe fn enter<R: Routine>(args: &R::Args) {
        // SAFETY: the caller answers for the arguments.
        unsafe { R::run::<Self>(args) }
    }

    intrinsics! {
        fn splat(value: f32) -> Pair { [vdupq_n_f32(value); 2] }
        fn load(from: *const f32) -> Pair { [vld1q_f32(from), vld1q_f32(from.add(4))] }
        fn store(to: *mut f32, vector: Pair) {
            vst1q_f32(to, vector[0]);
            vst1q_f32(to.add(4), vector[1]);
        }
        fn add(a: Pair, b: Pair) -> Pair { [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])] }
        fn mul(a: Pair, b: Pair) -> Pair { [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])] }
        fn mul_add(a: Pair, b: Pair, c: Pair) -> Pair { [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])] }
        fn load_halves(from: *const u16) -> Pair {
            let halves = vreinterpretq_f16_u16(vld1q_u16(from.cast()));
            [vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)]
        }
        fn store_halves(to: *mut u16, vector: Pair) {
            vst1q_u16(to.cast(), vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(vector[0]), vector[1])))
        }
        fn sum(vector: Pair) -> f32 { vaddvq_f32(vaddq_f32(vector[0], vector[1])) }
        fn splat_word(word: i32) -> Words { [vdupq_n_s32(word); 2] }
        fn load_words(from: *const i32) -> Words { [vld1q_s32(from), vld1q_s32(from.add(4))] }
        fn load_bytes(from: *const u8) -> Words {
            let shorts = vmovl_s8(vld1_s8(from.cast()));
            [vmovl_s16(vget_low_s16(shorts)), vmovl_high_s16(shorts)]
        }
        fn and(a: Words, b: Words) -> Words { [vandq_s32(a[0], b[0]), vandq_s32(a[1], b[1])] }
        fn or(a: Words, b: Words) -> Words { [vorrq_s32(a[0], b[0]), vorrq_s32(a[1], b[1])] }
        fn shift_right(words: Words, counts: Words) -> Words {
            Self::shift_left(words, [vnegq_s32(counts[0]), vnegq_s32(counts[1])])
        }
        fn shift_left(words: Words, counts: Words) -> Words {
            [vshlq_s32(words[0], counts[0]), vshlq_s32(words[1], counts[1])]
        }
        fn to_floats(words: Words) -> Pair { [vcvtq_f32_s32(words[0]), vcvtq_f32_s32(words[1])] }
    }
}
