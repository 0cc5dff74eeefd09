//! Transcendental functions without branches or tables, so that a loop over them becomes vector code.
//! Each is within four units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts::{FRAC_1_PI, PI};

use super::Target;

/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Adding this rounds to a whole number, and leaves that number in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// A least-squares fit of `erf(x) / x - 1` in `x²`, on [0, 1].
const ERF_NEAR: [f32; 7] =
    [0.12837917, -0.37612626, 0.11283597, -0.026854325, 0.005189304, -0.0008018782, 7.882255e-05];
/// A least-squares fit of `ln erfc(x)` in `x - 1`, on [1, 4], weighted by `erfc(x)`.
const ERF_FAR: [f32; 7] = [-1.8496056, -2.6389654, -0.8431367, -0.04141927, 0.009741181, -0.0017085912, 0.00015328];

#[inline(always)]
fn mul_add<T: Target>(a: f32, b: f32, c: f32) -> f32 {
    if T::FMA { a.mul_add(b, c) } else { a * b + c }
}

/// The constant term comes first.
#[inline(always)]
fn polynomial<T: Target, const N: usize>(x: f32, terms: [f32; N]) -> f32 {
    let mut sum = terms[N - 1];
    for power in 1..N {
        sum = mul_add::<T>(sum, x, terms[N - 1 - power]);
    }
    sum
}

/// Keeps NaN.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if limit < x { limit } else { x }
}

/// Keeps NaN.
#[inline(always)]
fn at_least(x: f32, limit: f32) -> f32 {
    if limit > x { limit } else { x }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// `(n, p)` such that `eˣ = 2ⁿ (1 + p)`, with `p` from its Taylor series.
#[inline(always)]
fn split_exp<T: Target>(x: f32) -> (i32, f32) {
    let shifted = mul_add::<T>(x, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = mul_add::<T>(n, -LN_2_LOW, mul_add::<T>(n, -LN_2_HIGH, x));
    let tail = polynomial::<T, _>(r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, mul_add::<T>(r * r, tail, r))
}

#[inline(always)]
pub fn exp<T: Target>(x: f32) -> f32 {
    let (n, p) = split_exp::<T>(at_least(at_most(x, 89.0), -104.0));
    // Two factors, since 2ⁿ alone may be out of range where the result is not.
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

#[inline(always)]
pub fn expm1<T: Target>(x: f32) -> f32 {
    let (n, p) = split_exp::<T>(at_least(at_most(x, 89.0), -20.0));
    let half_scale = power_of_two(n.wrapping_sub(1));
    let result = 2.0 * mul_add::<T>(half_scale, p, half_scale - 0.5);
    if n == 0 { p.copysign(x) } else { result }
}

#[inline(always)]
pub fn tanh<T: Target>(x: f32) -> f32 {
    let (n, p) = split_exp::<T>(2.0 * at_most(x.abs(), 10.0));
    let scale = power_of_two(n);
    let grown = mul_add::<T>(scale, p, scale - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid<T: Target>(x: f32) -> f32 {
    // At the upper limit the scale is infinite, and the result 0.
    let (n, p) = split_exp::<T>(at_least(at_most(-x, 89.0), -20.0));
    1.0 / mul_add::<T>(power_of_two(n), 1.0 + p, 1.0)
}

#[inline(always)]
pub fn log<T: Target>(x: f32) -> f32 {
    // x = 2ⁿ (1 + f), with 1 + f between √½ and √2. Then ln(1 + f) = 2 atanh(s), for s = f / (2 + f).
    let n = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(x.to_bits().wrapping_sub((n << 23) as u32)) - 1.0;
    let s = f / (2.0 + f);
    let tail = s * s * polynomial::<T, _>(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let small = mul_add::<T>(n as f32, LN_2_LOW, mul_add::<T>(s, tail - f, f));
    let result = mul_add::<T>(n as f32, LN_2_HIGH, small);
    let result = if x < f32::INFINITY { result } else { x };
    let result = if x < 0.0 { f32::NAN } else { result };
    if x == 0.0 { f32::NEG_INFINITY } else { result }
}

#[inline(always)]
pub fn log1p<T: Target>(x: f32) -> f32 {
    let sum = 1.0 + x;
    // Puts back what rounding the sum lost. At -1 and at infinity there is nothing to put back.
    let lost = (x - (sum - 1.0)) / sum;
    let result = log::<T>(sum) + if lost.is_nan() { 0.0 } else { lost };
    if sum == 1.0 { x } else { result }
}

#[inline(always)]
pub fn erf<T: Target>(x: f32) -> f32 {
    let size = at_most(x.abs(), 4.0);
    let near = size * (1.0 + polynomial::<T, _>(size * size, ERF_NEAR));
    let (n, p) = split_exp::<T>(polynomial::<T, _>(size - 1.0, ERF_FAR));
    let far = mul_add::<T>(-power_of_two(n), 1.0 + p, 1.0);
    (if size < 1.0 { near } else { far }).copysign(x)
}

/// The largest argument that [`sine`] takes.
pub const MAX_ANGLE: f32 = 1e5;

/// The sine, or the cosine. In 64 bits, since near a zero the result is what is left of a long subtraction.
#[inline(always)]
pub fn sine<const COSINE: bool>(x: f32) -> f32 {
    /// π in two parts, the first of 33 bits.
    const PI_HIGH: f64 = f64::from_bits(PI.to_bits() >> 20 << 20);
    const PI_LOW: f64 = (PI - PI_HIGH) + 1.224_646_799_147_353_2e-16;
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let phase = if COSINE { 0.5 } else { 0.0 };
    let shifted = (f64::from(x) * FRAC_1_PI + phase) + ROUNDER;
    let half_turns = (shifted - ROUNDER) - phase;
    let r = (f64::from(x) - half_turns * PI_HIGH) - half_turns * PI_LOW;
    let mut series = 1.0 / 6_227_020_800.0;
    for term in [1.0 / 39_916_800.0, 1.0 / 362_880.0, 1.0 / 5040.0, 1.0 / 120.0, 1.0 / 6.0, 1.0] {
        series = term - series * (r * r);
    }
    // Each half turn changes the sign.
    f64::from_bits((r * series).to_bits() ^ shifted.to_bits() << 63) as f32
}
