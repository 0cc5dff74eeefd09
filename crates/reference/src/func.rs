//! The elementwise functions, on numbers that stand for floats, integers and bools alike.

use tinsmith_graph::func::{Func, random};
use tinsmith_graph::{DType, Encoding};

/// `dtype` is that of the first operand.
pub fn apply(func: Func, dtype: DType, [a, b, c]: [f64; 3], fault: &mut [f64]) -> f64 {
    let whole = !dtype.is_float();
    let wrapped = |exact: i64| wrap(exact, dtype);
    let (i, j) = (a as i64, b as i64);
    match func {
        Func::Copy | Func::Cast(DType::F32) => a,
        Func::Cast(DType::Bool) => (a != 0.0).into(),
        Func::Cast(to) if to.is_float() => round(a, to),
        Func::Cast(to) if whole => wrap(i, to),
        Func::Cast(to) => (i as f64).clamp(*to.range().start(), *to.range().end()),

        Func::Neg if whole => wrapped(-i),
        Func::Abs if whole => wrapped(i.abs()),
        Func::Add if whole => wrapped(i + j),
        Func::Sub if whole => wrapped(i - j),
        Func::Mul if whole => wrapped(i.wrapping_mul(j)),
        Func::Div | Func::Rem if whole && j == 0 => 0.0,
        Func::Div if whole => wrapped((a / b).floor() as i64),
        Func::Rem if whole => wrapped(i - j * (a / b).floor() as i64),

        Func::Neg => -a,
        Func::Abs => a.abs(),
        Func::Sign if a == 0.0 => 0.0,
        Func::Sign => a.signum(),
        Func::Add => a + b,
        Func::Sub => a - b,
        Func::Mul => a * b,
        Func::Div => a / b,
        Func::Rem if a % b != 0.0 && a.signum() != b.signum() => a % b + b,
        Func::Rem => a % b,
        Func::Min | Func::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Func::Min => a.min(b),
        Func::Max => a.max(b),
        Func::Floor => a.floor(),
        Func::Ceil => a.ceil(),
        Func::Round => a.round_ties_even(),
        Func::Sqrt => a.sqrt(),
        Func::Rsqrt => 1.0 / a.sqrt(),
        Func::Exp => a.exp(),
        Func::Expm1 => a.exp_m1(),
        Func::Log => a.ln(),
        Func::Log1p => a.ln_1p(),
        Func::Sin => a.sin(),
        Func::Cos => a.cos(),
        Func::Tanh => a.tanh(),
        Func::Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Func::Erf => libm::erf(a),
        Func::Pow => a.powf(b),

        Func::IsNan => a.is_nan().into(),
        Func::IsFinite => (a as f32).is_finite().into(),
        Func::Eq => (a == b).into(),
        Func::Ne => (a != b).into(),
        Func::Lt => (a < b).into(),
        Func::Le => (a <= b).into(),
        Func::Not => (a == 0.0).into(),
        Func::And => (i & j) as f64,
        Func::Or => (i | j) as f64,
        Func::Xor => (i ^ j) as f64,
        Func::ShiftLeft if (0..32).contains(&j) => wrapped(i << j),
        Func::ShiftLeft => 0.0,
        Func::ShiftRight => (a / 2f64.powi(if (0..32).contains(&j) { j as i32 } else { 32 })).floor(),

        Func::Select if a != 0.0 => b,
        Func::Select => c,
        Func::Random => random(i as u32, j as u32, c as i64 as u32).into(),
        Func::Check if 0.0 <= a && a < b => a,
        Func::Check => {
            if fault[0] == 0.0 {
                fault[..3].copy_from_slice(&[c, a, b]);
            }
            0.0
        }
        Func::Commit if fault[0] != 0.0 => b,
        Func::Commit => a,
    }
}

/// The value of an integer type that differs from `exact` by a multiple of the number of its values.
fn wrap(exact: i64, dtype: DType) -> f64 {
    let (least, most) = (*dtype.range().start() as i64, *dtype.range().end() as i64);
    (exact.wrapping_sub(least).rem_euclid(most - least + 1) + least) as f64
}

/// The nearest value of a narrow float type, by way of `f32` as on the devices.
fn round(x: f64, dtype: DType) -> f64 {
    let x = f64::from(x as f32);
    if !x.is_finite() {
        return x;
    }
    let least_exponent = if dtype.encoding() == Encoding::Half { -14 } else { -126 };
    let gap = libm::ldexp(dtype.epsilon(), libm::ilogb(x).max(least_exponent));
    let rounded = (x / gap).round_ties_even() * gap;
    if dtype.range().contains(&rounded) { rounded } else { f64::INFINITY.copysign(x) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_division_follows_numpy() {
        let of = |func, a, b| apply(func, DType::I32, [a, b, 0.0], &mut []);
        assert_eq!([of(Func::Div, -7.0, 2.0), of(Func::Rem, -7.0, 2.0), of(Func::Rem, 7.0, -2.0)], [-4.0, 1.0, -1.0]);
        assert_eq!(of(Func::Add, 2_147_483_647.0, 1.0), -2_147_483_648.0);
    }

    #[test]
    fn the_first_bad_index_is_kept_and_stops_commits() {
        let mut fault = [0.0; 4];
        assert_eq!(apply(Func::Commit, DType::F32, [1.0, 2.0, 0.0], &mut fault), 1.0);
        assert_eq!(apply(Func::Check, DType::I32, [5.0, 3.0, 9.0], &mut fault), 0.0);
        apply(Func::Check, DType::I32, [-1.0, 3.0, 8.0], &mut fault);
        assert_eq!(fault, [9.0, 5.0, 3.0, 0.0]);
        assert_eq!(apply(Func::Commit, DType::F32, [1.0, 2.0, 0.0], &mut fault), 2.0);
    }
}
