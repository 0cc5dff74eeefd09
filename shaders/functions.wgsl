// The functions that elementwise expressions call. Bools are the integers 0 and 1.
//
// Metal compiles with fast math, which may assume that no value is NaN or infinite. So special values are
// recognized by their bits, and a built-in function is trusted only where its argument is ordinary.

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & 0x80000000u; }
fn with_sign(x: f32, sign: u32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ sign); }
fn infinity() -> f32 { return bitcast<f32>(params.infinity_bits); }
fn minus_infinity() -> f32 { return bitcast<f32>(params.infinity_bits | 0x80000000u); }
fn nan() -> f32 { return bitcast<f32>(params.infinity_bits | 0x00400000u); }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
// Denormals count as zero.
fn is_zero(x: f32) -> bool { return magnitude_bits(x) < 0x00800000u; }
fn is_negative(x: f32) -> bool { return (sign_bit(x) != 0u) & !is_zero(x); }
fn ordered(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) <= 0x7f800000u; }
fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }

// `x`, rounded here and now. The compiler cannot see that the mask is zero, so it can neither fuse the operation that
// made `x` into the next, nor cancel the two.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ (params.infinity_bits & 1u)); }

fn float_min(a: f32, b: f32) -> f32 { return select(nan(), min(a, b), ordered(a, b)); }
fn float_max(a: f32, b: f32) -> f32 { return select(nan(), max(a, b), ordered(a, b)); }
fn float_sign(x: f32) -> f32 { return keep_nan(x, select(with_sign(1.0, sign_bit(x)), 0.0, is_zero(x))); }

// GPUs multiply by a reciprocal. One correction makes 21 / 7 exactly 3, which matters under a floor.
fn float_div(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, magnitude_bits(b) > 0x7e000000u);
    let top = a * scale;
    let bottom = b * scale;
    let rough = settled(top / bottom);
    let refined = rough + fma(-rough, bottom, top) / bottom;
    return select(rough, refined, is_finite(refined) & !is_zero(rough));
}

// Exact, by long division of the significands.
fn float_rem(a: f32, b: f32) -> f32 {
    if (!is_finite(a) | is_nan(b) | is_zero(b)) { return nan(); }
    let top = magnitude_bits(a);
    let bottom = magnitude_bits(b);
    var rest = a;
    if (top >= bottom) {
        let divisor = (bottom & 0x7fffffu) | 0x800000u;
        var digits = ((top & 0x7fffffu) | 0x800000u) % divisor;
        for (var left = (top >> 23u) - (bottom >> 23u); left > 0u; left -= min(left, 8u)) {
            digits = (digits << min(left, 8u)) % divisor;
        }
        rest = with_sign(f32(digits) / 8388608.0 * bitcast<f32>(bottom & 0x7f800000u), sign_bit(a));
    }
    return select(rest, rest + b, !is_zero(rest) & (sign_bit(a) != sign_bit(b)));
}

fn float_sqrt(x: f32) -> f32 {
    return select(select(sqrt(x), x, is_zero(x) | !is_finite(x)), nan(), is_negative(x));
}

fn float_rsqrt(x: f32) -> f32 {
    let ordinary = select(0.0, inverseSqrt(x), is_finite(x));
    let result = select(ordinary, with_sign(infinity(), sign_bit(x)), is_zero(x));
    return select(result, nan(), is_negative(x) | is_nan(x));
}

fn float_exp(x: f32) -> f32 {
    let ordinary = select(exp(clamp(x, -88.0, 88.72283)), 0.0, x < -87.4);
    return keep_nan(x, select(ordinary, infinity(), x > 88.72283));
}

fn float_expm1(x: f32) -> f32 {
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    let series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail)));
    return select(float_exp(x) - 1.0, series, magnitude_bits(x) < 0x3f000000u);
}

// log(whole), where whole is 1 + part. The built-in has a fixed absolute error, too coarse near 1.
fn log_of(whole: f32, part: f32) -> f32 {
    let s = part / (2.0 + part);
    let q = s * s;
    let series = s * (2.0 + q * (2.0 / 3.0 + q * (0.4 + q * (2.0 / 7.0 + q * (2.0 / 9.0 + q * (2.0 / 11.0))))));
    var result = select(log(whole), series, (part > -0.4) & (part < 0.6));
    result = select(result, whole, !is_finite(whole));
    result = select(result, minus_infinity(), is_zero(whole));
    return select(result, nan(), is_negative(whole));
}

fn float_log(x: f32) -> f32 { return log_of(x, x - 1.0); }
fn float_log1p(x: f32) -> f32 { return log_of(1.0 + x, x); }

fn float_tanh(x: f32) -> f32 {
    let grown = float_expm1(2.0 * min(abs(x), 10.0));
    let size = select(min(grown / (grown + 2.0), 1.0), 1.0, abs(x) > 9.0);
    return keep_nan(x, with_sign(size, sign_bit(x)));
}

fn float_sigmoid(x: f32) -> f32 {
    let small = float_exp(-abs(x));
    return keep_nan(x, select(1.0, small, sign_bit(x) != 0u) / (1.0 + small));
}

// Below 1 the Taylor series; above it formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
fn float_erf(x: f32) -> f32 {
    let a = min(abs(x), 6.0);
    let q = a * a;
    var series = 1.0 / 685440.0 + q * (-1.0 / 6894720.0 + q * (1.0 / 76204800.0));
    series = 1.0 / 216.0 + q * (-1.0 / 1320.0 + q * (1.0 / 9360.0 + q * (-1.0 / 75600.0 + q * series)));
    series = 1.1283791671 * a * (1.0 + q * (-1.0 / 3.0 + q * (0.1 + q * (-1.0 / 42.0 + q * series))));
    let t = 1.0 / (1.0 + 0.3275911 * a);
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return keep_nan(x, with_sign(select(1.0 - tail * exp(-q), series, a < 1.0), sign_bit(x)));
}

// 32 bits of 1 / 2π, from `start` bits after the point, less 32.
fn inverse_turn_bits(start: u32) -> u32 {
    var words = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau);
    let shift = start & 31u;
    return (words[start >> 5u] << shift) | ((words[(start >> 5u) + 1u] >> 1u) >> (31u - shift));
}

// sin(|x| + quarters · π/2). The angle is reduced in fixed point, which fast math cannot disturb.
fn sine_after(x: f32, quarters: u32) -> f32 {
    let bits = magnitude_bits(x);
    var angle = abs(x);
    var quarter = quarters;
    if (bits > 0x3f490fdbu) {
        let digits = (bits & 0x7fffffu) | 0x800000u;
        let start = (bits >> 23u) - 118u;
        let fine = inverse_turn_bits(start + 32u);
        let middle = (digits & 0xffffu) * (fine >> 16u) + (((digits & 0xffffu) * (fine & 0xffffu)) >> 16u);
        let cross = (digits >> 16u) * (fine & 0xffffu) + (middle & 0xffffu);
        let carry = (digits >> 16u) * (fine >> 16u) + (middle >> 16u) + (cross >> 16u);
        let turn = digits * inverse_turn_bits(start) + carry;
        let nearest = (turn + 0x20000000u) >> 30u;
        let fraction = (f32(digits * fine) + f32(digits) * f32(inverse_turn_bits(start + 64u)) * 0x1p-32f) * 0x1p-32f;
        angle = (f32(bitcast<i32>(turn - (nearest << 30u))) + fraction) * 1.4629180792671596e-9;
        quarter += nearest;
    }
    let q = angle * angle;
    let sine = angle + angle * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362880.0))));
    let cosine = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0 - q / 3628800.0))));
    return select(nan(), with_sign(select(sine, cosine, (quarter & 1u) != 0u), (quarter & 2u) << 30u), is_finite(x));
}

fn float_sin(x: f32) -> f32 { return with_sign(sine_after(x, 0u), sign_bit(x)); }
fn float_cos(x: f32) -> f32 { return sine_after(x, 1u); }

fn float_pow(a: f32, b: f32) -> f32 {
    if (is_zero(b) | (bitcast<u32>(a) == 0x3f800000u)) { return 1.0; }
    if (!ordered(a, b)) { return nan(); }
    let base = abs(a);
    let whole = !is_finite(b) | (floor(b) == b);
    let count = u32(min(abs(b), 16777216.0));
    let sign = select(0u, sign_bit(a), whole & ((count & 1u) != 0u));
    if (is_zero(a) | !is_finite(a) | !is_finite(b)) {
        if (magnitude_bits(a) == 0x3f800000u) { return 1.0; }
        return with_sign(select(0.0, infinity(), (magnitude_bits(a) > 0x3f800000u) == (sign_bit(b) == 0u)), sign);
    }
    if (!whole & is_negative(a)) { return nan(); }
    if (whole & (count < 16u)) {
        let factor = select(base, 1.0 / base, b < 0.0);
        let second = factor * factor;
        let fourth = second * second;
        let low = select(1.0, factor, (count & 1u) != 0u) * select(1.0, second, (count & 2u) != 0u);
        let high = select(1.0, fourth, (count & 4u) != 0u) * select(1.0, fourth * fourth, (count & 8u) != 0u);
        return with_sign(low * high, sign);
    }
    return with_sign(float_exp(b * float_log(base)), sign);
}

// To the nearest half, ties to even. WGSL's conversion may round either way, and may not overflow to infinity.
fn round_bits_to_half(x: f32) -> f32 {
    let bits = magnitude_bits(x);
    var rounded = (bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u;
    rounded = select(rounded, bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f), bits < 0x38800000u);
    rounded = select(rounded, params.infinity_bits, bits >= 0x477ff000u);
    return select(bitcast<f32>(rounded | sign_bit(x)), nan(), is_nan(x));
}

// Fast math may assume that a conversion to a half never overflows, so where one would, the result is made from bits.
fn overflows_half(x: f32) -> bool { return magnitude_bits(x) >= 0x477ff000u; }
fn overflowed(x: f32) -> f32 { return bitcast<f32>(max(magnitude_bits(x), params.infinity_bits) | sign_bit(x)); }
fn guard_half(x: f32) -> f32 { return select(x, overflowed(x), overflows_half(x)); }

// The upper 16 bits of `x`, rounded to the nearest, ties to even.
fn bfloat_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, (bits >> 16u) | 0x40u, is_nan(x));
}

fn float_to_uint(x: f32) -> i32 {
    let saturated = select(0xffffffffu, u32(abs(x)), magnitude_bits(x) < 0x4f800000u);
    return bitcast<i32>(select(saturated, 0u, bitcast<u32>(x) > 0x7f800000u));
}

fn float_to_int(x: f32) -> i32 {
    let saturated = bitcast<i32>(0x7fffffffu + (sign_bit(x) >> 31u));
    return select(select(saturated, 0, is_nan(x)), i32(x), magnitude_bits(x) < 0x4f000000u);
}

fn int_neg(x: i32) -> i32 { return bitcast<i32>(0u - bitcast<u32>(x)); }
fn int_abs(x: i32) -> i32 { return select(x, int_neg(x), x < 0); }

// On magnitudes, since drivers disagree about signed division.
fn int_div(a: i32, b: i32) -> i32 {
    let top = bitcast<u32>(int_abs(a));
    let bottom = max(bitcast<u32>(int_abs(b)), 1u);
    let quotient = select(top / bottom, 0u - (top + bottom - 1u) / bottom, (a < 0) != (b < 0));
    return select(bitcast<i32>(quotient), 0, b == 0);
}

fn int_rem(a: i32, b: i32) -> i32 { return select(a - b * int_div(a, b), 0, b == 0); }

// A u32 is held in an i32, as its bits.
fn uint_div(a: i32, b: i32) -> i32 { return select(bitcast<i32>(bitcast<u32>(a) / max(bitcast<u32>(b), 1u)), 0, b == 0); }
fn uint_rem(a: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) % max(bitcast<u32>(b), 1u)); }
fn uint_min(a: i32, b: i32) -> i32 { return bitcast<i32>(min(bitcast<u32>(a), bitcast<u32>(b))); }
fn uint_max(a: i32, b: i32) -> i32 { return bitcast<i32>(max(bitcast<u32>(a), bitcast<u32>(b))); }

// WGSL takes a count modulo 32, where NumPy shifts every bit out.
fn shift_left(a: i32, count: i32) -> i32 {
    return select(0, bitcast<i32>(bitcast<u32>(a) << (bitcast<u32>(count) & 31u)), bitcast<u32>(count) < 32u);
}
fn uint_shift_right(a: i32, count: i32) -> i32 {
    return select(0, bitcast<i32>(bitcast<u32>(a) >> (bitcast<u32>(count) & 31u)), bitcast<u32>(count) < 32u);
}
fn int_shift_right(a: i32, count: i32) -> i32 { return a >> min(bitcast<u32>(count), 31u); }

fn mix_bits(word: u32) -> u32 {
    var x = (word ^ (word >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

fn random(counter: i32, first_key: i32, second_key: i32) -> f32 {
    let bits = mix_bits(mix_bits(bitcast<u32>(counter) + bitcast<u32>(first_key)) ^ bitcast<u32>(second_key));
    return f32(bits >> 8u) * 0x1p-24f;
}
