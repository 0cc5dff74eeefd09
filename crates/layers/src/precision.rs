//! The precision policy.

use std::fmt;
use std::str::FromStr;

use tinsmith_tensor::{DType, Error, ErrorKind, Result};

/// The type that layers compute in. Weights are `f32` under every policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Everything in `f32`.
    #[default]
    F32,
    /// Layers take and give `f16`. Sums, norms' parameters and statistics, softmax outputs and losses are `f32`.
    ///
    /// Small gradients vanish in `f16`, so train with a scaled loss: `Trainer` does, and a loop of your own uses
    /// the optimizer's `loss_scaling`.
    #[doc(alias = "mixed_float16")]
    Mixed,
}

impl Precision {
    /// The type of the tensors that pass between layers.
    pub fn compute_dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Mixed => DType::F16,
        }
    }
}

/// Reads `f32` or `mixed`.
impl FromStr for Precision {
    type Err = Error;

    #[track_caller]
    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "mixed" => Ok(Self::Mixed),
            _ => Err(Error::new(ErrorKind::Argument, "precision", format!("`{name}` is neither f32 nor mixed"))),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Mixed => "mixed",
        })
    }
}
