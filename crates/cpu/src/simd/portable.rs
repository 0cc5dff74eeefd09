//! Plain Rust, for any processor.

use std::array::from_fn;

use tinsmith_graph::Encoding;

use super::{Routine, Target, intrinsics};

pub(super) struct Portable;

impl Target for Portable {
    const NAME: &'static str = "portable";
    const WIDTH: usize = 4;
    const FMA: bool = false;
    type Vector = [f32; 4];
    type Words = [i32; 4];

    unsafe fn enter<R: Routine>(args: &R::Args) {
        // SAFETY: the caller answers for the arguments.
        unsafe { R::run::<Self>(args) }
    }

    intrinsics! {
        fn splat(value: f32) -> [f32; 4] { [value; 4] }
        fn load(from: *const f32) -> [f32; 4] { *from.cast() }
        fn store(to: *mut f32, vector: [f32; 4]) { *to.cast() = vector }
        fn add(a: [f32; 4], b: [f32; 4]) -> [f32; 4] { from_fn(|i| a[i] + b[i]) }
        fn mul(a: [f32; 4], b: [f32; 4]) -> [f32; 4] { from_fn(|i| a[i] * b[i]) }
        fn mul_add(a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] { from_fn(|i| a[i] * b[i] + c[i]) }
        fn load_halves(from: *const u16) -> [f32; 4] {
            (*from.cast::<[u16; 4]>()).map(|bits| f32::from_bits(Encoding::Half.decode(bits.into())))
        }
        fn store_halves(to: *mut u16, vector: [f32; 4]) {
            *to.cast() = vector.map(|float| Encoding::Half.encode(float.to_bits()) as u16)
        }
        fn sum(vector: [f32; 4]) -> f32 { (vector[0] + vector[2]) + (vector[1] + vector[3]) }
        fn splat_word(word: i32) -> [i32; 4] { [word; 4] }
        fn load_words(from: *const i32) -> [i32; 4] { *from.cast() }
        fn load_bytes(from: *const u8) -> [i32; 4] { (*from.cast::<[i8; 4]>()).map(i32::from) }
        fn and(a: [i32; 4], b: [i32; 4]) -> [i32; 4] { from_fn(|i| a[i] & b[i]) }
        fn or(a: [i32; 4], b: [i32; 4]) -> [i32; 4] { from_fn(|i| a[i] | b[i]) }
        fn shift_right(words: [i32; 4], counts: [i32; 4]) -> [i32; 4] { from_fn(|i| words[i] >> counts[i]) }
        fn shift_left(words: [i32; 4], counts: [i32; 4]) -> [i32; 4] { from_fn(|i| words[i] << counts[i]) }
        fn to_floats(words: [i32; 4]) -> [f32; 4] { words.map(|word| word as f32) }
    }
}
