//! Keras's activation functions.

use std::ops::Neg;

use tinsmith_tensor::record::recomputed;
use tinsmith_tensor::{Result, Tensor, impl_module, watch};

use crate::spec::impl_spec;
use crate::{Context, Layer, Masked, OutputActivation};

/// An activation function, with Keras's default settings. It is also a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Linear,
    /// `max(x, 0)`.
    Relu,
    /// `x`, limited to `0..=6`.
    Relu6,
    /// `x` above zero, and `0.2 x` below.
    LeakyRelu,
    /// `x` above zero, and `negative_slope × x` below: in Keras, a `LeakyReLU` layer used as an activation.
    Leaky {
        /// The slope below zero.
        negative_slope: f32,
    },
    /// `x` above zero, and `exp(x) - 1` below.
    Elu,
    /// The same as `Elu`, at Keras's default `alpha` of 1.
    Celu,
    /// ELU, scaled to keep a mean of 0 and a variance of 1.
    Selu,
    /// `x Φ(x)`.
    Gelu,
    /// GELU by its approximation with `tanh`.
    GeluTanh,
    /// `x sigmoid(x)`.
    #[doc(alias = "swish")]
    Silu,
    /// `x hard_sigmoid(x)`.
    #[doc(alias = "hard_swish")]
    HardSilu,
    /// `x tanh(softplus(x))`.
    Mish,
    /// `1 / (1 + exp(-x))`. A binary cross-entropy of the result uses `x` itself, and so loses no precision.
    Sigmoid,
    /// `x / 6 + 0.5`, limited to `0..=1`.
    HardSigmoid,
    /// `(x + 1) / 2`, limited to `0..=1`.
    SparseSigmoid,
    /// `log(sigmoid(x))`.
    LogSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, limited to `-1..=1`.
    HardTanh,
    /// `x - tanh(x)`.
    TanhShrink,
    /// `x`, or 0 within 0.5 of zero.
    HardShrink,
    /// `x`, moved 0.5 towards zero but not past it.
    SoftShrink,
    /// `x` above `threshold`, and `default` elsewhere.
    Threshold {
        /// The greatest value that is replaced.
        threshold: f32,
        /// What replaces it.
        default: f32,
    },
    /// `log(1 + exp(x))`.
    Softplus,
    /// 0 below -1, `x` above 1, and `(x + 1)² / 4` between.
    SparsePlus,
    /// `(x + sqrt(x² + 4)) / 2`.
    Squareplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `exp(x)`.
    Exponential,
    /// The first half of the last axis, times the sigmoid of the second.
    Glu,
    /// Along the last axis, to `f32`s at any precision.
    /// A cross-entropy of the result uses `x` itself, and so loses no precision.
    Softmax,
    /// Along the last axis.
    LogSoftmax,
    /// The nearest probabilities along the last axis, many of them zero.
    Sparsemax,
}

impl Activation {
    /// The function's value.
    #[track_caller]
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        let _line = watch::at_caller();
        match self {
            Self::Linear => Ok(x.clone()),
            Self::Relu => x.relu(),
            Self::Relu6 => x.relu6(),
            Self::LeakyRelu => x.less(0.0)?.select(x * 0.2, x),
            Self::Leaky { negative_slope } => x.less(0.0)?.select(x * negative_slope, x),
            Self::Elu | Self::Celu => x.elu(1.0),
            Self::Selu => recomputed(&[x], |x| x[0].elu(1.673_263_2)? * 1.050_701),
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x.gelu_tanh(),
            Self::Silu => x.silu(),
            Self::HardSilu => x.hard_silu(),
            Self::Mish => recomputed(&[x], |x| &x[0] * x[0].softplus()?.tanh()),
            Self::Sigmoid => OutputActivation::Sigmoid.apply(x),
            Self::HardSigmoid => x.hard_sigmoid(),
            Self::SparseSigmoid => (x * 0.5)?.clip(-0.5, 0.5)? + 0.5,
            Self::LogSigmoid => (-x)?.softplus()?.neg(),
            Self::Tanh => x.tanh(),
            Self::HardTanh => x.clip(-1.0, 1.0),
            Self::TanhShrink => x - x.tanh(),
            Self::HardShrink => x.abs()?.less_equal(0.5)?.select(0.0, x),
            Self::SoftShrink => x - x.clip(-0.5, 0.5),
            Self::Threshold { threshold, default } => x.less_equal(threshold)?.select(default, x),
            Self::Softplus => x.softplus(),
            Self::SparsePlus => x.greater_equal(1.0)?.select(x, (x.clip(-1.0, 1.0)? + 1.0)?.square()? * 0.25),
            Self::Squareplus => x.squareplus(4.0),
            Self::Softsign => x / (x.abs()? + 1.0),
            Self::Exponential => x.exp(),
            Self::Glu => {
                let halves = x.split(2, -1)?;
                &halves[0] * halves[1].sigmoid()
            }
            Self::Softmax => OutputActivation::Softmax.apply(x),
            Self::LogSoftmax => x.log_softmax(-1),
            Self::Sparsemax => x.sparsemax(-1),
        }
    }
}

impl_module!(Activation {});

impl Layer for Activation {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(self.apply(x)?.with_mask(x.mask()))
    }
}
