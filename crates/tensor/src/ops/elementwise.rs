//! Functions of each element, with NumPy's broadcasting.

use std::f32::consts::{LOG2_E, LOG10_E};

use tinsmith_graph::func::Func;

use super::operand::{Operand, common_type, float_type, number_type};
use crate::record::{Call, noted};
use crate::{DType, Result, Tensor};

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident: $func:ident, $domain:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Result<Self> {
            self.unary(stringify!($name), Func::$func, $domain)
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident: $func:ident, $domain:expr, $order:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Result<Self> {
            Self::binary(stringify!($name), Func::$func, $domain, $order(self, &*other.beside(self)?))
        }
    )*};
}

fn straight<T>(a: T, b: T) -> [T; 2] {
    [a, b]
}

fn swapped<T>(a: T, b: T) -> [T; 2] {
    [b, a]
}

fn result_type(func: Func, operands: DType) -> DType {
    let tests = matches!(func, Func::IsNan | Func::IsFinite | Func::Eq | Func::Ne | Func::Lt | Func::Le);
    if tests { DType::Bool } else { operands }
}

/// A result within rounding error of a whole number becomes that number, so that powers of the base are exact.
fn scaled_log(x: &Tensor, scale: f32) -> Result<Tensor> {
    let rough = (x.log()? * scale)?;
    let error = (&rough - rough.round())?.stop_gradient();
    &rough - error.abs()?.less(rough.abs()? * (2.0 * f32::EPSILON))?.select(&error, 0.0)
}

impl Tensor {
    unary! {
        /// The absolute value.
        abs: Abs, number_type;
        /// -1, 0 or 1.
        sign: Sign, number_type;
        /// Rounds down.
        floor: Floor, float_type;
        /// Rounds up.
        ceil: Ceil, float_type;
        /// Rounds to the nearest whole number; halves go to the even one.
        round: Round, float_type;
        /// The square root.
        sqrt: Sqrt, float_type;
        /// `1 / sqrt(x)`.
        rsqrt: Rsqrt, float_type;
        /// `e` to the power `x`.
        exp: Exp, float_type;
        /// `exp(x) - 1`, accurate near 0.
        expm1: Expm1, float_type;
        /// The natural logarithm.
        log: Log, float_type;
        /// `log(1 + x)`, accurate near 0.
        log1p: Log1p, float_type;
        /// The sine, of radians.
        sin: Sin, float_type;
        /// The cosine, of radians.
        cos: Cos, float_type;
        /// The hyperbolic tangent.
        tanh: Tanh, float_type;
        /// `1 / (1 + exp(-x))`.
        sigmoid: Sigmoid, float_type;
        /// The error function.
        erf: Erf, float_type;
        /// Whether each element is NaN.
        is_nan: IsNan, float_type;
        /// Whether each element is neither NaN nor infinite.
        is_finite: IsFinite, float_type;
    }

    binary! {
        /// Raises to a power. A negative base needs a whole exponent, and `0⁰` is 1.
        pow: Pow, float_type, straight;
        /// The greater of the two, or NaN if either is.
        maximum: Max, number_type, straight;
        /// The lesser of the two, or NaN if either is.
        minimum: Min, number_type, straight;
        /// `==`, as bools.
        equal: Eq, std::convert::identity, straight;
        /// `!=`, as bools.
        not_equal: Ne, std::convert::identity, straight;
        /// `<`, as bools.
        less: Lt, number_type, straight;
        /// `<=`, as bools.
        less_equal: Le, number_type, straight;
        /// `>`, as bools.
        greater: Lt, number_type, swapped;
        /// `>=`, as bools.
        greater_equal: Le, number_type, swapped;
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(&self) -> Result<Self> {
        self * self
    }

    /// The tangent, of radians.
    #[track_caller]
    pub fn tan(&self) -> Result<Self> {
        self.sin()? / self.cos()
    }

    /// The logarithm to base 2.
    #[track_caller]
    pub fn log2(&self) -> Result<Self> {
        self.in_f32(|x| scaled_log(x, LOG2_E))
    }

    /// The logarithm to base 10.
    #[track_caller]
    pub fn log10(&self) -> Result<Self> {
        self.in_f32(|x| scaled_log(x, LOG10_E))
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Result<Self> {
        self.both_in_f32("logaddexp", other, |a, b| {
            let is_first = a.greater(b)?;
            let (high, low) = (is_first.select(a, b)?, is_first.select(b, a)?);
            // An infinity must not be subtracted from itself.
            let has_gap = (high.is_finite()? | low.not_equal(&high))?;
            has_gap.select(low - &high, 0.0)?.exp()?.log1p()? + high
        })
    }

    /// Whether each element is plus or minus infinity.
    #[track_caller]
    pub fn is_inf(&self) -> Result<Self> {
        self.is_finite()?.equal(self.is_nan())
    }

    /// Whether each element is below zero, or is `-0.0`. It is false for any NaN.
    #[track_caller]
    pub fn signbit(&self) -> Result<Self> {
        let x = self.stop_gradient();
        x.less(0)? | (1.0 / &x)?.less(0)
    }

    /// Rounds to a number of decimal places, or for a negative number to tens, hundreds and so on.
    /// Halves go to the even neighbour.
    #[track_caller]
    pub fn round_to(&self, decimals: i32) -> Result<Self> {
        if !self.dtype.is_float() {
            return if decimals >= 0 { Ok(self.clone()) } else { self.rounded_to_multiples(decimals.unsigned_abs()) };
        }
        let (wide, scale) = (self.cast(DType::F32)?, 10f32.powi(decimals.saturating_abs()).min(f32::MAX));
        if decimals < 0 {
            return ((wide / scale)?.round()? * scale)?.cast(float_type(self.dtype));
        }
        // From 2²³ on, a scaled number has no fraction left to round, and may have overflowed.
        let scaled = (&wide * scale)?;
        let has_fraction = scaled.abs()?.less(8_388_608.0)?;
        let rounded = (has_fraction.select(scaled, 0.0)?.round()? / scale)?;
        has_fraction.select(rounded, wide.stop_gradient())?.cast(float_type(self.dtype))
    }

    /// Integers, rounded to multiples of a power of ten. Floats would lose their last digits.
    #[track_caller]
    fn rounded_to_multiples(&self, zeros: u32) -> Result<Self> {
        let Some(unit) = 10i32.checked_pow(zeros) else { return Ok(self.zeros_like()) };
        let (below, rest) = (self.floor_divide(unit)?, (self % unit)?);
        let rounds_up = (rest + &below % 2)?.greater(unit / 2)?;
        ((below + rounds_up)? * unit)?.cast(self.dtype)
    }

    /// Divides and rounds down. Integers stay integers, and give 0 for a divisor of 0.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Result<Self> {
        let other = other.beside(self)?;
        if !self.dtype.is_float() && !other.dtype.is_float() {
            return Self::binary("floor_divide", Func::Div, number_type, [self, &other]);
        }
        self.both_in_f32("floor_divide", &*other, |a, b| {
            // It goes by the remainder, which is exact: 1 / 0.1 rounds up to 10, but 0.1 as a float goes into 1 only
            // 9 times. An infinite remainder is that of an infinite divisor of the other sign.
            let rest = (a % b)?.stop_gradient();
            let by_zero = b.equal(0.0)?;
            let quotient = (by_zero.select(a, a - &rest)? / b)?.round()?;
            rest.is_inf()?.select(-1.0, quotient)
        })
    }

    /// Divides, but gives 0 where the divisor is 0.
    #[track_caller]
    pub fn divide_no_nan(&self, other: impl Operand) -> Result<Self> {
        let other = other.beside(self)?;
        let is_zero = other.equal(0)?;
        is_zero.select(0.0, self / is_zero.select(1, &*other))
    }

    /// Limits each element to `low..=high`. The gradient passes within the bounds and at them.
    #[doc(alias = "clamp")]
    #[track_caller]
    pub fn clip(&self, low: impl Operand, high: impl Operand) -> Result<Self> {
        let raised = self.less(&low)?.select(&low, self)?;
        raised.greater(&high)?.select(&high, &raised)
    }

    /// NumPy's `where`: `if_true` where this tensor of bools is true, and `if_false` elsewhere.
    #[doc(alias = "where")]
    #[track_caller]
    pub fn select(&self, if_true: impl Operand, if_false: impl Operand) -> Result<Self> {
        if self.dtype != DType::Bool {
            return Err(self.mistyped("select", "a condition of bools"));
        }
        let like = if_true.tensor().or(if_false.tensor()).unwrap_or(self);
        let (a, b) = (if_true.beside(like)?, if_false.beside(like)?);
        let dtype = common_type(a.dtype, b.dtype);
        Self::map("select", Func::Select, [self, &*a.as_type(dtype)?, &*b.as_type(dtype)?], dtype)
    }

    /// Converts the elements. Floats become integers by truncation, saturating; anything but zero is true.
    ///
    /// A cast to `Q4_0` or `Q8_0` quantizes blocks of 32 along the last axis. It goes through the host, and has no gradient.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype.is_quantized() && dtype != self.dtype {
            let values = self.cast(DType::F32)?.to_vec()?;
            return self.device.scope(|| Self::from_floats_quantized(&values, self.shape(), dtype));
        }
        if dtype == self.dtype { Ok(self.clone()) } else { Self::map("cast", Func::Cast(dtype), [self], dtype) }
    }

    /// The same values, through which no gradient flows.
    #[doc(alias = "detach")]
    pub fn stop_gradient(&self) -> Self {
        noted(Call::Detach, &[self], self.view(self.layout.clone()))
    }

    /// `domain` gives the type in which to compute, from the operand's.
    #[track_caller]
    pub(super) fn unary(&self, name: &str, func: Func, domain: fn(DType) -> DType) -> Result<Self> {
        let dtype = domain(self.dtype);
        if self.dtype == dtype {
            return Self::map(name, func, [self], result_type(func, dtype));
        }
        Self::map(name, func, [&self.cast(dtype)?], result_type(func, dtype))
    }

    #[track_caller]
    pub(super) fn binary(name: &str, func: Func, domain: fn(DType) -> DType, [a, b]: [&Self; 2]) -> Result<Self> {
        let dtype = domain(common_type(a.dtype, b.dtype));
        if [a.dtype, b.dtype] == [dtype; 2] {
            return Self::map(name, func, [a, b], result_type(func, dtype));
        }
        Self::map(name, func, [&*a.as_type(dtype)?, &*b.as_type(dtype)?], result_type(func, dtype))
    }
}
