//! Softmax and its relatives. Each is computed in `f32`, and the planner makes it one kernel.

use tinsmith_graph::layout::Dims;

use super::operand::float_type;
use crate::record::{Call, composite};
use crate::{Axes, DType, Index, Keep, Result, Tensor};

impl Tensor {
    /// `exp(x)`, scaled to sum to 1 along an axis.
    #[track_caller]
    pub fn softmax(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("softmax", axis)?;
        composite(Call::Softmax(axis), &[self], || {
            let powers = self.below_max(axis)?.exp()?;
            (&powers / powers.sum(Keep(axis)))?.into_type(float_type(self.dtype))
        })
    }

    /// The logarithm of the softmax along an axis.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("log_softmax", axis)?;
        composite(Call::LogSoftmax(axis), &[self], || {
            let lowered = self.below_max(axis)?;
            (&lowered - lowered.exp()?.sum(Keep(axis))?.log())?.cast(float_type(self.dtype))
        })
    }

    /// The nearest probabilities along an axis, of which many are exactly zero.
    #[track_caller]
    pub fn sparsemax(&self, axis: impl Index) -> Result<Self> {
        let axis = self.axis("sparsemax", axis)?;
        let wide = self.cast(DType::F32)?;
        if self.size() == 0 {
            return wide.cast(float_type(self.dtype));
        }
        // Among large numbers, the 1 would be lost.
        let lowered = (&wide - wide.max(Keep(axis))?.stop_gradient())?;
        // The row sinks until what is above zero sums to 1. Each count of elements proposes the level that would do so
        // if that many stayed, and the highest proposal is right.
        let sums = lowered.sort(axis)?.flip(axis)?.cumsum(axis)?;
        let levels = ((sums - 1.0)? / (self.positions_along(axis) + 1))?;
        (lowered - levels.max(Keep(axis)))?.relu()?.cast(float_type(self.dtype))
    }

    /// `log(sum(exp(x)))` along some axes, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Axes) -> Result<Self> {
        let (axes, keep) = self.axes("logsumexp", axes)?;
        let mut total = self.cast(DType::F32)?;
        for &axis in &axes {
            total = composite(Call::LogSumExp(axis), &[&total], || {
                if total.size() == 0 {
                    return total.sum(Keep(axis))?.log();
                }
                // An infinite maximum must not be subtracted from itself.
                let most = total.max(Keep(axis))?;
                let most = most.is_finite()?.select(&most, 0.0)?;
                (&total - &most)?.exp()?.sum(Keep(axis))?.log() + &most
            })?;
        }
        let shown = total.shape().iter().enumerate().filter(|(axis, _)| keep || !axes.contains(axis));
        total.reshape(shown.map(|(_, &size)| size).collect::<Dims>())?.cast(float_type(self.dtype))
    }

    /// For logits `[.., classes]` and `i32` labels `[..]`, each label's negative log-probability, as `f32`.
    ///
    /// The probabilities are never stored. A label outside `0..classes` is an error at the next read.
    #[track_caller]
    pub fn sparse_cross_entropy(&self, labels: &Self) -> Result<Self> {
        let name = "cross-entropy";
        self.same_device(name, labels)?;
        let Some((&classes, _)) = self.shape().split_last().filter(|&(_, rows)| rows == labels.shape()) else {
            let reason = format!("labels {:?} must have the shape of the logits less their last axis", labels.shape());
            return Err(self.misfit(name, reason));
        };
        let marks = labels.marks(name, "label", classes)?;
        composite(Call::SparseCrossEntropy, &[self, labels], || {
            let lowered = self.below_max(labels.rank())?;
            lowered.exp()?.sum(-1)?.log()? - marks.select(&lowered, 0.0)?.sum(-1)
        })
    }

    /// The gradient of [`sparse_cross_entropy`](Self::sparse_cross_entropy) for each row of logits, as `f32`.
    #[doc(hidden)]
    #[track_caller]
    pub fn sparse_cross_entropy_slope(&self, labels: &Self) -> Result<Self> {
        self.as_type(DType::F32)?.softmax(-1)? - labels.marks("cross-entropy", "label", self.dim(-1)?)
    }

    fn below_max(&self, axis: usize) -> Result<Self> {
        let wide = self.as_type(DType::F32)?;
        if self.size() == 0 { Ok(wide.into_owned()) } else { &*wide - wide.max(Keep(axis)) }
    }
}
