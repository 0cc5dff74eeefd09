//! Functions of each element, with NumPy's broadcasting.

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

    /// Divides and rounds down. Integers stay integers, and give 0 for a divisor of 0.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Result<Self> {
        let quotient = Self::binary("floor_divide", Func::Div, number_type, [self, &*other.beside(self)?])?;
        if quotient.dtype.is_float() { quotient.floor() } else { Ok(quotient) }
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
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Self> {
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
