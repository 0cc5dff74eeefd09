//! AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Routine, Simd, Target, intrinsics};

pub(super) struct Avx2;
pub(super) struct Avx512;

/// Those of the two that this processor can run, slowest first.
pub(super) fn available() -> impl Iterator<Item = Simd> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    let avx512 = avx2 && is_x86_feature_detected!("avx512f");
    [avx2.then_some(Simd::Avx2), avx512.then_some(Simd::Avx512)].into_iter().flatten()
}

/// Hides where words came from. The compiler would otherwise shift bytes before it widens them, and so widen twice.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque_256(mut words: __m256i) -> __m256i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) words, options(pure, nomem, nostack, preserves_flags)) };
    words
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque_512(mut words: __m512i) -> __m512i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) words, options(pure, nomem, nostack, preserves_flags)) };
    words
}

impl Target for Avx2 {
    const NAME: &'static str = "AVX2";
    const WIDTH: usize = 8;
    const FMA: bool = true;
    type Vector = __m256;
    type Words = __m256i;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<R: Routine>(args: &R::Args) {
        // SAFETY: the caller answers for the processor and the arguments.
        unsafe { R::run::<Self>(args) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(from: *const f32) -> __m256 { _mm256_loadu_ps(from) }
        fn store(to: *mut f32, vector: __m256) { _mm256_storeu_ps(to, vector) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn load_halves(from: *const u16) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        fn store_halves(to: *mut u16, vector: __m256) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
        fn sum(vector: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(vector), _mm256_extractf128_ps::<1>(vector));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn splat_word(word: i32) -> __m256i { _mm256_set1_epi32(word) }
        fn load_words(from: *const i32) -> __m256i { _mm256_loadu_si256(from.cast()) }
        fn load_bytes(from: *const u8) -> __m256i { opaque_256(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn shift_right(words: __m256i, counts: __m256i) -> __m256i { _mm256_srlv_epi32(words, counts) }
        fn shift_left(words: __m256i, counts: __m256i) -> __m256i { _mm256_sllv_epi32(words, counts) }
        fn to_floats(words: __m256i) -> __m256 { _mm256_cvtepi32_ps(words) }
        fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
            // Four columns at a time, with rows `i` and `i + 4` sharing a register.
            for column in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (i, row) in rows.iter_mut().enumerate() {
                    let low = from.offset(i as isize * from_stride + column);
                    *row = _mm256_loadu2_m128(low.offset(4 * from_stride), low);
                }
                let (a, b) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]));
                let (c, d) = (_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3]));
                let to = to.offset(column * to_stride);
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(a, b));
                _mm256_storeu_ps(to.offset(to_stride), _mm256_shuffle_ps::<0xee>(a, b));
                _mm256_storeu_ps(to.offset(2 * to_stride), _mm256_shuffle_ps::<0x44>(c, d));
                _mm256_storeu_ps(to.offset(3 * to_stride), _mm256_shuffle_ps::<0xee>(c, d));
            }
        }
    }
}

impl Target for Avx512 {
    const NAME: &'static str = "AVX-512";
    const WIDTH: usize = 16;
    const FMA: bool = true;
    type Vector = __m512;
    type Words = __m512i;

    #[target_feature(enable = "avx512f,avx2,fma,f16c")]
    unsafe fn enter<R: Routine>(args: &R::Args) {
        // SAFETY: the caller answers for the processor and the arguments.
        unsafe { R::run::<Self>(args) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(from: *const f32) -> __m512 { _mm512_loadu_ps(from) }
        fn store(to: *mut f32, vector: __m512) { _mm512_storeu_ps(to, vector) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn load_halves(from: *const u16) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        fn store_halves(to: *mut u16, vector: __m512) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
        fn sum(vector: __m512) -> f32 { _mm512_reduce_add_ps(vector) }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn splat_word(word: i32) -> __m512i { _mm512_set1_epi32(word) }
        fn load_words(from: *const i32) -> __m512i { _mm512_loadu_si512(from.cast()) }
        fn load_bytes(from: *const u8) -> __m512i { opaque_512(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn shift_right(words: __m512i, counts: __m512i) -> __m512i { _mm512_srlv_epi32(words, counts) }
        fn shift_left(words: __m512i, counts: __m512i) -> __m512i { _mm512_sllv_epi32(words, counts) }
        fn to_floats(words: __m512i) -> __m512 { _mm512_cvtepi32_ps(words) }
        fn look_up(table: __m512, words: __m512i) -> __m512 { _mm512_permutexvar_ps(words, table) }
        fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
            Avx2::transpose(from, from_stride, to, to_stride)
        }
    }
}
