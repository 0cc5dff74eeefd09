//! AVX2 and AVX-512.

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

impl Target for Avx2 {
    const NAME: &'static str = "AVX2";
    const WIDTH: usize = 8;
    const FMA: bool = true;
    type Vector = __m256;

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
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn load_halves(from: *const u16) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        fn store_halves(to: *mut u16, vector: __m256) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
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
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn load_halves(from: *const u16) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        fn store_halves(to: *mut u16, vector: __m512) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
        fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
            Avx2::transpose(from, from_stride, to, to_stride)
        }
    }
}
