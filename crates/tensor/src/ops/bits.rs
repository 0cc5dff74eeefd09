//! Operations on the bits of integers, as NumPy's. All but the shifts also take bools.

use tinsmith_graph::func::Func;

use super::operand::{Operand, common_type, number_type};
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The bits that are set in both.
    #[track_caller]
    pub fn bitwise_and(&self, other: impl Operand) -> Result<Self> {
        self.bitwise("bitwise_and", Func::And, other)
    }

    /// The bits that are set in either.
    #[track_caller]
    pub fn bitwise_or(&self, other: impl Operand) -> Result<Self> {
        self.bitwise("bitwise_or", Func::Or, other)
    }

    /// The bits that are set in one and not in the other.
    #[doc(alias = "logical_xor")]
    #[track_caller]
    pub fn bitwise_xor(&self, other: impl Operand) -> Result<Self> {
        self.bitwise("bitwise_xor", Func::Xor, other)
    }

    /// Flips every bit.
    #[doc(alias = "bitwise_not")]
    #[track_caller]
    pub fn bitwise_invert(&self) -> Result<Self> {
        let ones = self.constant(self.dtype.cast(DType::I32.class(), u32::MAX), self.dtype, &[]);
        self.bitwise("bitwise_invert", Func::Xor, ones)
    }

    /// Moves the bits up by `count` places. A count that is negative, or not less than the type's bits, gives 0.
    #[track_caller]
    pub fn left_shift(&self, count: impl Operand) -> Result<Self> {
        self.bitwise("left_shift", Func::ShiftLeft, count)
    }

    /// Moves the bits down by `count` places, keeping the sign. A count that is negative, or not less than the type's
    /// bits, gives 0, or -1 for a negative number.
    #[track_caller]
    pub fn right_shift(&self, count: impl Operand) -> Result<Self> {
        self.bitwise("right_shift", Func::ShiftRight, count)
    }

    #[track_caller]
    fn bitwise(&self, name: &str, func: Func, other: impl Operand) -> Result<Self> {
        let other = other.beside(self)?;
        if let Some(float) = [self, &other].into_iter().find(|operand| operand.dtype.is_float()) {
            return Err(float.mistyped(name, "integers or bools"));
        }
        let mut dtype = common_type(self.dtype, other.dtype);
        if matches!(func, Func::ShiftLeft | Func::ShiftRight) {
            dtype = number_type(dtype);
        }
        Self::map(name, func, [&*self.as_type(dtype)?, &*other.as_type(dtype)?], dtype)
    }
}
