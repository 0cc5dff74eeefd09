//! Element types.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats.
    F32,
    /// 16-bit floats. They are stored in 16 bits and computed on in 32.
    F16,
    /// 32-bit signed integers, which wrap on overflow.
    I32,
    /// Truth values.
    Bool,
}

/// Internal: what a kernel holds in a register. Both float types are computed on as `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// An `f32`.
    Float,
    /// An `i32`.
    Int,
    /// 0 or 1, in 32 bits, in memory too.
    Bool,
}

impl DType {
    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    #[doc(hidden)]
    pub fn class(self) -> Class {
        match self {
            Self::F32 | Self::F16 => Class::Float,
            Self::I32 => Class::Int,
            Self::Bool => Class::Bool,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::I32 => "i32",
            Self::Bool => "bool",
        })
    }
}
