//! The elementwise functions, on numbers that stand for floats, integers and bools alike.

use half::f16;
use tinsmith_graph::func::{Func, random};
use tinsmith_graph::{Class, DType};

/// `class` is that of the first operand.
pub fn apply(func: Func, class: Class, [a, b, c]: [f64; 3], fault: &mut [f64]) -> f64 {
    let whole = class != Class::Float;
    let wrapped = |exact: i64| f64::from(exact as i32);
    let (i, j) = (a as i64, b as i64);
    match func {
        Func::Copy => a,
        Func::Cast(DType::F16) => f16::from_f32(a as f32).into(),
        Func::Cast(DType::I32) => (a as i32).into(),
        Func::Cast(DType::Bool) => (a != 0.0).into(),
        Func::Cast(_) => a,

        Func::Neg if whole => wrapped(-i),
        Func::Abs if whole => wrapped(i.abs()),
        Func::Add if whole => wrapped(i + j),
        Func::Sub if whole => wrapped(i - j),
        Func::Mul if whole => wrapped(i * j),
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
        Func::And => (a != 0.0 && b != 0.0).into(),
        Func::Or => (a != 0.0 || b != 0.0).into(),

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_division_follows_numpy() {
        let of = |func, a, b| apply(func, Class::Int, [a, b, 0.0], &mut []);
        assert_eq!([of(Func::Div, -7.0, 2.0), of(Func::Rem, -7.0, 2.0), of(Func::Rem, 7.0, -2.0)], [-4.0, 1.0, -1.0]);
        assert_eq!(of(Func::Add, 2_147_483_647.0, 1.0), -2_147_483_648.0);
    }

    #[test]
    fn the_first_bad_index_is_kept_and_stops_commits() {
        let mut fault = [0.0; 4];
        assert_eq!(apply(Func::Commit, Class::Float, [1.0, 2.0, 0.0], &mut fault), 1.0);
        assert_eq!(apply(Func::Check, Class::Int, [5.0, 3.0, 9.0], &mut fault), 0.0);
        apply(Func::Check, Class::Int, [-1.0, 3.0, 8.0], &mut fault);
        assert_eq!(fault, [9.0, 5.0, 3.0, 0.0]);
        assert_eq!(apply(Func::Commit, Class::Float, [1.0, 2.0, 0.0], &mut fault), 2.0);
    }
}
