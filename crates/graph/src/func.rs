//! Internal: the functions that an elementwise expression is made of.
//!
//! Floats follow IEEE 754 and NumPy for NaN, infinities and signs; denormals may be flushed to zero.
//! Integers wrap. Nothing here may trap.

use crate::{Class, DType};

/// A function of one to three values. Operands share one class, except where a variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Func {
    /// The operand itself, of any class.
    Copy,
    /// From any class. A float becomes an integer by truncating and saturating, with NaN as 0, and an integer becomes
    /// another by wrapping. To `Bool` is `x != 0`. To a narrow float rounds, also in the middle of a fused expression.
    Cast(DType),

    // Floats or integers.
    Neg,
    Abs,
    /// -1, 0 or 1; NaN for NaN.
    Sign,
    Add,
    Sub,
    Mul,
    /// Integers round towards minus infinity, and give 0 for a divisor of 0.
    Div,
    /// `a - b * floor(a / b)`, so it has the divisor's sign. Integers give 0 for a divisor of 0.
    Rem,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,

    // Floats only.
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    /// As C's `pow`: `0⁰` is 1, and a negative base needs a whole exponent.
    Pow,

    // To a bool.
    IsNan,
    IsFinite,
    /// Of any class.
    Eq,
    /// Of any class.
    Ne,
    Lt,
    Le,

    /// Of a bool.
    Not,

    // Bit by bit, of bools or integers.
    And,
    Or,
    Xor,

    // Integers. A count that is negative or over 31 shifts every bit out.
    ShiftLeft,
    /// Copies the sign bit of an `Int`.
    ShiftRight,

    /// `(condition, if_true, if_false)`: a bool, then two of any one class.
    Select,
    /// `(counter, key, key)`, integers, to a float in [0, 1): see [`random`].
    Random,
    /// `(index, limit, site)`, integers. Gives `index` if it is in `0..limit`. Otherwise gives 0, and writes
    /// `[site, index, limit]` to the run's fault record unless its first word is already set. `site` is never 0.
    Check,
    /// `(new, old)`, of any one class: `old` if the first word of the run's fault record is set, else `new`.
    Commit,
}

impl Func {
    /// How many operands it takes.
    pub fn arity(self) -> usize {
        use Func::*;
        match self {
            Copy | Cast(_) | Neg | Abs | Sign | Floor | Ceil | Round | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p
            | Sin | Cos | Tanh | Sigmoid | Erf | IsNan | IsFinite | Not => 1,
            Add | Sub | Mul | Div | Rem | Min | Max | Pow | Eq | Ne | Lt | Le | And | Or | Xor | ShiftLeft
            | ShiftRight | Commit => 2,
            Select | Random | Check => 3,
        }
    }

    /// What profiles and errors call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Cast(_) => "cast",
            Self::Neg => "neg",
            Self::Abs => "abs",
            Self::Sign => "sign",
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Rem => "rem",
            Self::Min => "minimum",
            Self::Max => "maximum",
            Self::Floor => "floor",
            Self::Ceil => "ceil",
            Self::Round => "round",
            Self::Sqrt => "sqrt",
            Self::Rsqrt => "rsqrt",
            Self::Exp => "exp",
            Self::Expm1 => "expm1",
            Self::Log => "log",
            Self::Log1p => "log1p",
            Self::Sin => "sin",
            Self::Cos => "cos",
            Self::Tanh => "tanh",
            Self::Sigmoid => "sigmoid",
            Self::Erf => "erf",
            Self::Pow => "pow",
            Self::IsNan => "is_nan",
            Self::IsFinite => "is_finite",
            Self::Eq => "equal",
            Self::Ne => "not_equal",
            Self::Lt => "less",
            Self::Le => "less_equal",
            Self::Not => "not",
            Self::And => "and",
            Self::Or => "or",
            Self::Xor => "xor",
            Self::ShiftLeft => "left_shift",
            Self::ShiftRight => "right_shift",
            Self::Select => "select",
            Self::Random => "random",
            Self::Check => "check_index",
            Self::Commit => "assign",
        }
    }

    /// Whether it reads or writes the run's fault record.
    pub fn uses_fault(self) -> bool {
        matches!(self, Self::Check | Self::Commit)
    }

    /// Whether integers can give a result outside the range of their type.
    pub fn may_overflow(self) -> bool {
        matches!(self, Self::Neg | Self::Abs | Self::Add | Self::Sub | Self::Mul | Self::Div | Self::ShiftLeft)
    }

    /// The result's bits, from the bits of operands whose first is of `class`.
    /// `None` for the functions that need the fault record.
    pub fn eval(self, class: Class, words: [u32; 3]) -> Option<u32> {
        let [a, b, c] = words;
        match self {
            Self::Copy => Some(a),
            Self::Cast(to) => Some(to.cast(class, a)),
            Self::Select => Some(if a != 0 { b } else { c }),
            Self::Random => Some(random(a, b, c).to_bits()),
            _ if class == Class::Float => self.eval_float(f32::from_bits(a), f32::from_bits(b)),
            _ if class == Class::Uint => self.eval_int(a.into(), b.into()).map(|result| result as u32),
            _ => self.eval_int((a as i32).into(), (b as i32).into()).map(|result| result as u32),
        }
    }

    fn eval_float(self, a: f32, b: f32) -> Option<u32> {
        use Func::*;
        let result = match self {
            IsNan => return Some(a.is_nan().into()),
            IsFinite => return Some(a.is_finite().into()),
            Eq => return Some((a == b).into()),
            Ne => return Some((a != b).into()),
            Lt => return Some((a < b).into()),
            Le => return Some((a <= b).into()),
            Neg => -a,
            Abs => a.abs(),
            Sign if a == 0.0 => 0.0,
            Sign => a.signum(),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
            Rem => a % b,
            Min | Max if a.is_nan() || b.is_nan() => f32::NAN,
            Min => a.min(b),
            Max => a.max(b),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Round => a.round_ties_even(),
            Sqrt => a.sqrt(),
            Rsqrt => 1.0 / a.sqrt(),
            Exp => libm::expf(a),
            Expm1 => libm::expm1f(a),
            Log => libm::logf(a),
            Log1p => libm::log1pf(a),
            Sin => libm::sinf(a),
            Cos => libm::cosf(a),
            Tanh => libm::tanhf(a),
            Sigmoid => 1.0 / (1.0 + libm::expf(-a)),
            Erf => libm::erff(a),
            Pow => libm::powf(a, b),
            _ => return None,
        };
        Some(result.to_bits())
    }

    /// In 64 bits, which hold signed and unsigned operands alike. The low 32 are the result.
    fn eval_int(self, a: i64, b: i64) -> Option<i64> {
        use Func::*;
        let rounded_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
        Some(match self {
            Neg => a.wrapping_neg(),
            Abs => a.wrapping_abs(),
            Sign => a.signum(),
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            Div | Rem if b == 0 => 0,
            Div => a.wrapping_div(b) - i64::from(rounded_up()),
            Rem => a.wrapping_rem(b) + if rounded_up() { b } else { 0 },
            Min => a.min(b),
            Max => a.max(b),
            Eq => (a == b).into(),
            Ne => (a != b).into(),
            Lt => (a < b).into(),
            Le => (a <= b).into(),
            Not => (a == 0).into(),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << (b as u32).min(32),
            ShiftRight => a >> (b as u32).min(32),
            _ => return None,
        })
    }
}

/// The uniform draw in [0, 1) for one element. Every back end must give these exact bits.
///
/// Two keyed rounds of a 32-bit mixer, with the multipliers that Chris Wellons found for `lowbias32`.
/// It needs no 64-bit product, which WGSL lacks.
#[inline(always)]
pub fn random(counter: u32, first_key: u32, second_key: u32) -> f32 {
    #[inline(always)]
    fn mix(x: u32) -> u32 {
        let x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
        let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
        x ^ (x >> 16)
    }
    let bits = mix(mix(counter.wrapping_add(first_key)) ^ second_key);
    (bits >> 8) as i32 as f32 * (1.0 / 16_777_216.0)
}
