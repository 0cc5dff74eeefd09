//! The vector loops against the scalar definition of each function.

use super::*;
use crate::denormals::FlushDenormals;
use crate::simd::lanes::{Apply, Block, LANES, vectorized};
use Func::*;

/// Calls `compare` with the operands and the result at each element, for each instruction set.
fn each_result(func: Func, class: Class, operands: [&[u32]; 3], compare: impl Fn([u32; 3], u32) -> bool) {
    let len = operands[0].len() / LANES * LANES;
    for simd in Simd::available() {
        let mut out = vec![0; len];
        let apply = Apply { out: out.as_mut_ptr(), operands: operands.map(|words| Block::dense(words.as_ptr())), len };
        let flush = FlushDenormals::new();
        // SAFETY: the processor has the instructions, and every block has `len` words.
        unsafe { vectorized(simd, func, class).unwrap()(&apply) };
        drop(flush);
        for (at, got) in out.into_iter().enumerate() {
            let words = operands.map(|words| words[at]);
            assert!(
                compare(words, got),
                "{simd:?}: {func:?} of {:?} is {}",
                words.map(f32::from_bits),
                f32::from_bits(got)
            );
        }
    }
}

const SPECIAL: [f32; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    1.5,
    44.0,
    -45.0,
    88.7,
    -1e4,
    65520.0,
    3e38,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

#[test]
fn transcendental_functions_are_within_four_units_in_the_last_place() {
    let sweep = (0..u32::MAX).step_by(8191).filter(|&word| !f32::from_bits(word).is_subnormal());
    let zeros = (1..70_000).map(|quarter| ((f64::from(quarter) * std::f64::consts::FRAC_PI_2) as f32).to_bits());
    let words: Vec<u32> = SPECIAL.map(f32::to_bits).into_iter().chain(zeros).chain(sweep).collect();
    let exact = |func, x: f64| match func {
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tanh => x.tanh(),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        _ => libm::erf(x),
    };
    for func in [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Sigmoid, Erf] {
        each_result(func, Class::Float, [&words; 3], |[x, ..], got| {
            let expected = exact(func, f32::from_bits(x).into()) as f32;
            match expected {
                _ if expected.is_nan() => f32::from_bits(got).is_nan(),
                _ if expected.is_subnormal() => f32::from_bits(got).abs() <= f32::MIN_POSITIVE,
                _ if expected.is_infinite() || expected == 0.0 => got == expected.to_bits(),
                _ => got.abs_diff(expected.to_bits()) <= 4,
            }
        });
    }
}

#[test]
fn saturated_functions_are_exactly_one() {
    let words = [20.0, 44.0, 1e4, f32::INFINITY].map(f32::to_bits).repeat(4);
    for func in [Tanh, Sigmoid, Erf] {
        each_result(func, Class::Float, [&words; 3], |_, got| f32::from_bits(got) == 1.0);
    }
}

#[test]
fn the_other_functions_are_exact() {
    let shared = [Neg, Add, Sub, Mul, Min, Max, Eq, Ne, Lt, Le, Cast(DType::Bool)];
    let floats = [Abs, Sign, Div, Floor, Ceil, Round, Sqrt, Rsqrt, IsNan, IsFinite, Cast(DType::F16), Cast(DType::I32)];
    let ints = [0, 1, -1, 2, -7, 1 << 30, i32::MAX, i32::MIN].map(i32::cast_unsigned);
    let mut of_integers = vec![Random, And, Or, Xor, ShiftLeft, ShiftRight];
    of_integers.extend([DType::F32, DType::I8, DType::U8, DType::I16, DType::U16].map(Cast));
    let cases = [
        (Class::Float, [&shared[..], &floats].concat(), SPECIAL.map(f32::to_bits).to_vec()),
        (Class::Int, [&shared[..], &of_integers].concat(), ints.to_vec()),
        (Class::Uint, [&shared[..], &of_integers].concat(), ints.to_vec()),
        (Class::Bool, vec![Not, And, Or, Xor, Eq, Ne, Select], vec![0, 1, 1, 0]),
    ];
    for (class, funcs, values) in cases {
        let count = values.len();
        let [a, b, c] = [1, count, count * count]
            .map(|step| (0..count.pow(3)).map(|i| values[i / step % count]).collect::<Vec<_>>());
        for func in funcs {
            each_result(func, class, [&a, &b, &c], |words, got| {
                let expected = func.eval(class, words).unwrap();
                let [x, y] = [got, expected].map(f32::from_bits);
                let may_differ = class == Class::Float && func != Cast(DType::I32);
                // The smaller or larger of two zeros may be either, and a denormal is flushed.
                let zeros = x == 0.0 && (y.is_subnormal() && expected > 1 || y == 0.0 && matches!(func, Min | Max));
                got == expected || may_differ && (x.is_nan() && y.is_nan() || zeros)
            });
        }
    }
}
