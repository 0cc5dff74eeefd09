//! Scaled dot-product attention.

mod options;
mod tiled;
mod unfused;

use tinsmith_graph::attention::{FEW_QUERIES, Sizes};
use tinsmith_graph::layout::checked_elements;

pub use options::AttentionOptions;

use super::apply::broadcast_shapes;
use super::operand::common_type;
use crate::create::count;
use crate::record::{Call, summarized};
use crate::watch::{self, Level};
use crate::{DType, Error, ErrorKind, Result, Tensor};

const NAME: &str = "attention";

impl Tensor {
    /// Scaled dot-product attention, `softmax(query × keyᵀ * scale) × value` for each head, with this as the query.
    ///
    /// | Tensor | Shape |
    /// |---|---|
    /// | query | `[batch, queries, heads, depth]` |
    /// | key | `[batch, keys, kv_heads, depth]` |
    /// | value | `[batch, keys, kv_heads, value_depth]` |
    /// | result | `[batch, queries, heads, value_depth]` |
    ///
    /// `heads` is a multiple of `kv_heads`, and neighbouring heads share a key and a value. A query that may see no
    /// key gives zeros. Sums and the softmax are computed in `f32`. Memory grows linearly with the number of
    /// tokens, in the backward pass too; only gradients of gradients, and that of a
    /// [bias](AttentionOptions::bias), store all the scores.
    ///
    /// ```
    /// use tinsmith_tensor::{AttentionOptions, Tensor};
    ///
    /// // With equal scores, each token gets the mean of the values so far.
    /// let (zeros, value) = (Tensor::zeros([1, 3, 1, 1])?, Tensor::from_vec(vec![2.0, 4.0, 9.0], [1, 3, 1, 1])?);
    /// let means = zeros.attention(&zeros, &value, &AttentionOptions::new().causal(true))?;
    /// assert_eq!(means.round()?.to_vec::<f32>()?, [2.0, 3.0, 5.0]);
    /// # Ok::<(), tinsmith_tensor::Error>(())
    /// ```
    #[doc(alias = "dot_product_attention", alias = "scaled_dot_product_attention")]
    #[track_caller]
    pub fn attention(&self, key: &Self, value: &Self, options: &AttentionOptions) -> Result<Self> {
        let _line = watch::at_caller();
        let sizes = check([self, key, value], options)?;
        if let Some(scale) = options.scale.filter(|&scale| scale < 0.0) {
            return (-self)?.attention(key, value, &options.clone().scale(-scale));
        }
        let dtype = common_type(self.dtype, common_type(key.dtype, value.dtype));
        let (query, key, value) = (self.as_type(dtype)?, key.as_type(dtype)?, value.as_type(dtype)?);
        let is_empty = [&query, &key, &value].iter().any(|operand| operand.size() == 0);
        if options.bias.is_some() && watch::is_watching(Level::Parts) {
            // An exporter knows no attention with a bias, but it knows the parts.
            return options.unfused([&query, &key, &value]);
        }
        let result = if !is_empty && options.tiled.unwrap_or_else(|| tiles_pay(&sizes, dtype, options.rate > 0.0)) {
            options.tiled([&query, &key, &value])
        } else {
            options.unfused([&query, &key, &value])
        }?;
        if !watch::is_watching(Level::Parts) {
            return Ok(result);
        }
        let (offset, scale) = (options.causal.then_some(options.offset), options.scale_for(sizes.depth));
        let call = Call::DotProductAttention { offset, scale, has_dropout: options.rate > 0.0 };
        let inputs: Vec<_> = [&*query, &key, &value].into_iter().chain(&options.mask).collect();
        Ok(summarized(call, &inputs, result))
    }
}

/// The unfused form does less arithmetic and wastes none on a half-empty tile, but it stores the scores. So it is
/// taken only where they are no larger than the query and the result together, which keeps memory linear. Dropout
/// stores them three times, and for narrow floats it works in `f32`. A few queries have a kernel of their own, which is quicker.
fn tiles_pay(sizes: &Sizes, dtype: DType, drops: bool) -> bool {
    let room = (sizes.depth + sizes.value_depth) / if dtype.is_narrow() { 4 } else { 1 + 2 * usize::from(drops) };
    sizes.keys > room || sizes.queries <= FEW_QUERIES || checked_elements(&sizes.scores()).is_none()
}

#[track_caller]
fn check(operands: [&Tensor; 3], options: &AttentionOptions) -> Result<Sizes> {
    for operand in operands {
        operands[0].same_device(NAME, operand)?;
        if !operand.dtype.is_float() {
            return Err(operand.mistyped(NAME, "floats"));
        }
    }
    let [query, key, value] = operands.map(Tensor::shape);
    if let Some(rule) = broken_rule(query, key, value) {
        let reason = format!("query {query:?}, key {key:?} and value {value:?}: {rule}");
        return Err(Error::new(ErrorKind::Shape, NAME, reason));
    }
    let sizes = Sizes::of([query, key, value]);
    count(NAME, &sizes.result())?;
    if let Some(mask) = options.mask.as_ref().filter(|mask| mask.dtype != DType::Bool) {
        return Err(mask.mistyped(NAME, "a mask of bools"));
    }
    if let Some(bias) = options.bias.as_ref().filter(|bias| !bias.dtype.is_float()) {
        return Err(bias.mistyped(NAME, "a bias of floats"));
    }
    for (what, tensor) in [("mask", &options.mask), ("bias", &options.bias)] {
        let (Some(tensor), scores) = (tensor, sizes.scores()) else { continue };
        operands[0].same_device(NAME, tensor)?;
        let shape = tensor.shape();
        if !broadcast_shapes(shape, &scores).is_ok_and(|wide| wide[..] == scores) {
            let reason =
                format!("the {what} {shape:?} does not broadcast to [batch, heads, queries, keys], {scores:?}");
            return Err(Error::new(ErrorKind::Shape, NAME, reason));
        }
    }
    let reason = match *options {
        AttentionOptions { rate, .. } if !(0.0..1.0).contains(&rate) => {
            format!("the dropout rate must be in [0, 1), not {rate}")
        }
        AttentionOptions { scale: Some(scale), .. } if !scale.is_finite() => {
            format!("the scale must be finite, not {scale}")
        }
        AttentionOptions { causal: false, offset: offset @ 1.., .. } => {
            format!("an offset of {offset} needs causal(true)")
        }
        _ => return Ok(sizes),
    };
    Err(Error::new(ErrorKind::Argument, NAME, reason))
}

fn broken_rule(query: &[usize], key: &[usize], value: &[usize]) -> Option<String> {
    let (&[batch, _, heads, depth], &[key_batch, _, kv_heads, key_depth], [_, _, _, _]) = (query, key, value) else {
        return Some("each needs four axes, [batch, tokens, heads, depth]".into());
    };
    Some(if key[..3] != value[..3] {
        "the key and the value differ before their last axis".into()
    } else if batch != key_batch {
        format!("batch sizes {batch} and {key_batch} differ")
    } else if depth != key_depth {
        format!("depths {depth} and {key_depth} differ")
    } else if !heads.is_multiple_of(kv_heads) {
        format!("{heads} heads are not a multiple of the key's {kv_heads}")
    } else {
        return None;
    })
}
