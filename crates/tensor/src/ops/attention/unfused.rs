//! Attention from matrix products and a softmax. It stores the scores, and has gradients of every order.

use tinsmith_graph::attention::{HIDING_BIAS, ROW_SPACING, Sizes};
use tinsmith_graph::func::Func;

use super::AttentionOptions;
use crate::record::{Call, composite};
use crate::{DType, Keep, Result, Tensor};

impl AttentionOptions {
    /// Attention of checked operands, computed in `f32`.
    #[doc(hidden)]
    #[track_caller]
    pub fn unfused(&self, operands: [&Tensor; 3]) -> Result<Tensor> {
        let sizes = Sizes::of(operands.map(Tensor::shape));
        let Sizes { batch, queries, keys, kv_heads, depth, .. } = sizes;
        // The heads of a group are rows of one product, so that keys and values are never repeated.
        let by_head = |x: &Tensor, rows: usize| {
            x.cast(DType::F32)?.permute([0, 2, 1, 3])?.reshape([batch, kv_heads, rows, x.shape()[3]])
        };
        let rows = sizes.group() * queries;
        let [query, key, value] = operands;
        let products = by_head(query, rows)?.matmul(&by_head(key, keys)?.swap_axes(2, 3)?)?;
        let scores = (products.reshape(sizes.scores())? * self.scale_for(depth))?;
        let weights = self.drop_out(&softmax_or_zeros(&self.hide(&scores)?)?)?;
        let result = weights.reshape([batch, kv_heads, rows, keys])?.matmul(&by_head(value, keys)?)?;
        result.reshape([batch, sizes.heads, queries, sizes.value_depth])?.cast(query.dtype)?.permute([0, 2, 1, 3])
    }

    #[track_caller]
    fn hide(&self, scores: &Tensor) -> Result<Tensor> {
        let mut scores = scores.clone();
        if let Some(bias) = &self.bias {
            let bias = bias.cast(DType::F32)?;
            scores = bias.less_equal(HIDING_BIAS)?.select(f32::NEG_INFINITY, scores + &bias)?;
        }
        if self.causal {
            let offset = scores.constant(self.offset.min(scores.shape()[3]) as u32, DType::I32, &[]);
            let ahead = (scores.positions_along(3) - scores.positions_along(2))?;
            scores = ahead.greater(&offset)?.select(f32::NEG_INFINITY, &scores)?;
        }
        match &self.mask {
            Some(mask) => mask.select(&scores, f32::NEG_INFINITY),
            None => Ok(scores),
        }
    }

    /// Draws as [`tinsmith_graph::attention::draw`] does.
    #[track_caller]
    fn drop_out(&self, weights: &Tensor) -> Result<Tensor> {
        if self.rate == 0.0 {
            return Ok(weights.clone());
        }
        let ([first, second], shape) = (self.random_keys(weights)?, weights.shape());
        let spacing = weights.constant(ROW_SPACING, DType::I32, &[]);
        let rows = Tensor::positions(&weights.device, &shape[..3]).expand_dims(3)?.broadcast_to(shape)?;
        let second = (rows * spacing + second)?;
        let draws =
            Tensor::apply("attention", Func::Random, [&weights.positions_along(3), &first, &second], DType::F32)?;
        draws.less(self.rate)?.select(0.0, weights * (1.0 / (1.0 - self.rate)))
    }
}

/// The softmax of the last axis, with zeros for a row of nothing but -inf. The softmax's gradient holds there too.
#[track_caller]
fn softmax_or_zeros(scores: &Tensor) -> Result<Tensor> {
    composite(Call::Softmax(3), &[scores], || {
        if scores.size() == 0 {
            return Ok(scores.clone());
        }
        let powers = (scores - scores.max(Keep(3))?.maximum(f32::MIN))?.exp()?;
        // The largest power of any other row is 1.
        &powers / powers.sum(Keep(3))?.maximum(0.5)
    })
}
