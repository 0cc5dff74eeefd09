//! Attention layers as Keras configures and calls them.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Param, Result, Tensor};

use super::{CallOptions, GroupQueryAttention, Heads, MultiHeadAttention};
use crate::model::{Argument, Arguments, BoundArgument, Signature};
use crate::options::{require, sample_shape};
use crate::{Context, Masked, Setup};

/// The options as Keras has them, where one may stand for two of ours.
struct MultiHeadOptions(Heads);
struct GroupQueryOptions(Heads);

configured! {
    MultiHeadOptions as "keras.layers.MultiHeadAttention", from Self(Heads::new(0, 0, 0));
    required { num_heads: 0.query_heads, key_dim: 0.key_dim, value_dim: 0.value_dim }
    optional {
        dropout: 0.dropout, use_bias: 0.use_bias, output_shape: 0.output_shape, attention_axes: 0.attention_axes,
        kernel_initializer: 0.kernel_initializer, bias_initializer: 0.bias_initializer,
        kernel_regularizer: 0.kernel_rules.regularizer, kernel_constraint: 0.kernel_rules.constraint,
        bias_regularizer: 0.bias_rules.regularizer, bias_constraint: 0.bias_rules.constraint,
        activity_regularizer: 0.activity_regularizer,
    }
    only { use_gate: false, sliding_window: null }
    harmless { seed, flash_attention }
}

configured! {
    GroupQueryOptions as "keras.layers.GroupedQueryAttention", from Self(Heads::new(0, 0, 0));
    required { num_query_heads: 0.query_heads, num_key_value_heads: 0.key_value_heads, head_dim: 0.key_dim }
    optional {
        dropout: 0.dropout, use_bias: 0.use_bias,
        kernel_initializer: 0.kernel_initializer, bias_initializer: 0.bias_initializer,
        kernel_regularizer: 0.kernel_rules.regularizer, kernel_constraint: 0.kernel_rules.constraint,
        bias_regularizer: 0.bias_rules.regularizer, bias_constraint: 0.bias_rules.constraint,
        activity_regularizer: 0.activity_regularizer,
    }
    only { use_gate: false, sliding_window: null }
    harmless { seed, flash_attention }
}

impl tinsmith_formats::Configured for MultiHeadAttention {
    fn to_spec(&self) -> std::io::Result<tinsmith_formats::Spec> {
        MultiHeadOptions(self.heads.clone()).to_spec()
    }

    fn from_config(config: &mut tinsmith_formats::Config<'_>) -> std::io::Result<Self> {
        let MultiHeadOptions(heads) = MultiHeadOptions::from_config(config)?;
        Ok(Self { heads: Heads { key_value_heads: heads.query_heads, ..heads } })
    }
}

impl tinsmith_formats::Configured for GroupQueryAttention {
    fn to_spec(&self) -> std::io::Result<tinsmith_formats::Spec> {
        GroupQueryOptions(self.heads.clone()).to_spec()
    }

    fn from_config(config: &mut tinsmith_formats::Config<'_>) -> std::io::Result<Self> {
        let GroupQueryOptions(heads) = GroupQueryOptions::from_config(config)?;
        Ok(Self { heads: Heads { value_dim: heads.key_dim, regularizes_twice: true, ..heads } })
    }
}

struct Inputs {
    /// The query, the key and the value.
    tensors: [Tensor; 3],
    attention_mask: Option<Tensor>,
    flags: CallOptions,
}

fn bind(arguments: Arguments<'_>) -> Result<Inputs> {
    let [query, value, key, query_mask, value_mask, key_mask, attention_mask, scores, _, causal] = arguments.bind([
        "query",
        "value",
        "key",
        "query_mask",
        "value_mask",
        "key_mask",
        "attention_mask",
        "return_attention_scores",
        "training",
        "use_causal_mask",
    ])?;
    let bools = |mask: BoundArgument<'_>| mask.optional()?.map(|mask| mask.cast(DType::Bool)).transpose();
    let masked = |x: Tensor, mask| -> Result<_> { Ok(bools(mask)?.map_or(x.clone(), |mask| x.with_mask(Some(&mask)))) };
    let value = masked(value.tensor()?, value_mask)?;
    let key = masked(key.optional()?.unwrap_or_else(|| value.clone()), key_mask)?;
    Ok(Inputs {
        tensors: [masked(query.tensor()?, query_mask)?, key, value],
        attention_mask: bools(attention_mask)?,
        flags: CallOptions { is_causal: causal.value()? == Some(true), returns_scores: scores.value()? == Some(true) },
    })
}

impl Heads {
    /// The inputs are the query, the value, the key and the attention mask. Keras needs at least the first two.
    pub(super) fn signature(&self, inputs: usize) -> Signature {
        let places = if inputs == 1 { vec![0, 0] } else { (0..inputs).collect() };
        let mut signature = Signature::positional(places.into_iter().map(Argument::Tensor));
        if inputs == 4 {
            signature.positional.pop();
            signature = signature.keyword("attention_mask", Argument::Tensor(3));
        }
        self.flags.add_to(signature)
    }

    pub(super) fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
        let [query, key, value] = bind(arguments)?.tensors;
        if let Some(axes) = &self.attention_axes {
            let rank = query.rank() as isize;
            let are_all = axes.iter().map(|&axis| if axis < 0 { axis + rank } else { axis }).eq(1..rank - 1);
            require(are_all, "attention_axes", "only all the axes between the batch and the features are supported")?;
        }
        (self.key_features, self.value_features) = (Some(key.dim(-1)?), Some(value.dim(-1)?));
        self.set_up(&mut Setup::new(sample_shape(&query)))
    }

    pub(super) fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        let Inputs { tensors, attention_mask, flags } = bind(arguments)?;
        self.attend(tensors.each_ref(), attention_mask.as_ref(), flags, context)
    }

    pub(super) fn variables(&self, prefix: &str) -> Vec<(String, Param)> {
        let parts =
            [("query", &self.query), ("key", &self.key), ("value", &self.value), ("output", &self.attention_output)];
        let weights =
            parts.into_iter().flat_map(|(name, part)| part.kernel.iter().chain(&part.bias).map(move |w| (name, w)));
        weights.map(|(name, weight)| (format!("{prefix}{name}_dense"), weight.clone())).collect()
    }
}
