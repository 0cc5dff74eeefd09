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
    /// As `Mixed`, in `bf16`. That has the range of `f32`, so the loss needs no scaling, but it has fewer digits.
    #[doc(alias = "mixed_bfloat16")]
    MixedBF16,
}

impl Precision {
    /// The type of the tensors that pass between layers.
    pub fn compute_dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Mixed => DType::F16,
            Self::MixedBF16 => DType::BF16,
        }
    }

    /// The policy that computes in `dtype`, or `F32` if none does.
    pub fn computing_in(dtype: DType) -> Self {
        [Self::Mixed, Self::MixedBF16].into_iter().find(|policy| policy.compute_dtype() == dtype).unwrap_or_default()
    }
}

/// Reads `f32`, `mixed` or `mixed-bf16`.
impl FromStr for Precision {
    type Err = Error;

    #[track_caller]
    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "mixed" => Ok(Self::Mixed),
            "mixed-bf16" => Ok(Self::MixedBF16),
            _ => Err(Error::new(ErrorKind::Argument, "precision", format!("`{name}` is not f32, mixed or mixed-bf16"))),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Mixed => "mixed",
            Self::MixedBF16 => "mixed-bf16",
        })
    }
}
