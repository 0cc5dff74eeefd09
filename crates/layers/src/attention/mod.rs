//! Attention layers. A clone of a built layer shares its weights.

mod single;
mod spec;

use tinsmith_tensor::{
    AttentionOptions, DType, Error, ErrorKind, Module, Param, Random, Result, Tensor, Visitor, impl_module, watch,
};

pub use single::{AdditiveAttention, Attention};

use crate::layer::built;
use crate::model::{Argument, Arguments, Signature};
use crate::options::{options, require, require_count, require_rate};
use crate::regularizer::{WeightOptions, regularize, regularizer_options};
use crate::spec::impl_spec;
use crate::{Context, Initializer, Layer, Masked, Regularizer, Setup, mask, next_seed};

/// Attention with several heads, over all the axes between the batch and the features.
///
/// As a [`Layer`] it is self-attention; [`attend`](Self::attend) takes other keys and values. The query, key and
/// value kernels are `[features, heads, depth]`, and the output's is `[heads, value_dim, features]`.
///
/// In a [`Functional`](crate::Functional) model, as in Keras, its output has the query's mask but its inputs lose
/// theirs. So the sum of an input and the output has none.
///
/// ```
/// use tinsmith_layers::tensor::Tensor;
/// use tinsmith_layers::{Context, Layer, MultiHeadAttention};
///
/// let layer = MultiHeadAttention::new(4, 8).value_features(20).build_for([10, 32])?;
/// let (target, source) = (Tensor::ones([2, 10, 32])?, Tensor::ones([2, 7, 20])?);
/// assert_eq!(layer.attend(&target, &source, None, None, &mut Context::inference())?.shape(), [2, 10, 32]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MultiHeadAttention {
    heads: Heads,
}

/// As [`MultiHeadAttention`], with fewer heads for the keys and values than for the queries.
#[derive(Clone, Debug)]
#[doc(alias = "GroupedQueryAttention")]
pub struct GroupQueryAttention {
    heads: Heads,
}

#[derive(Clone, Debug)]
struct Heads {
    query_heads: usize,
    key_value_heads: usize,
    key_dim: usize,
    value_dim: usize,
    output_shape: Option<Vec<usize>>,
    /// What a file said, which must come to all of them.
    attention_axes: Option<Vec<isize>>,
    key_features: Option<usize>,
    value_features: Option<usize>,
    dropout: f32,
    flags: CallOptions,
    use_bias: bool,
    kernel_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    bias_rules: WeightOptions,
    activity_regularizer: Option<Regularizer>,
    /// Whether the output counts twice towards that: once as a projection, and once as the layer's.
    regularizes_twice: bool,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
}

impl_module!(Heads { query, key, value, attention_output });

/// A dense layer whose kernel keeps the heads as an axis.
#[derive(Clone, Debug, Default)]
struct Linear {
    kernel: Option<Param>,
    bias: Option<Param>,
}

impl_module!(Linear { kernel, bias });

impl Linear {
    /// From `[batch, tokens, inputs..]` to `[batch, tokens, outputs..]`.
    #[track_caller]
    fn apply(&self, name: &str, x: &Tensor, context: &Context) -> Result<Tensor> {
        let kernel = context.weight(built(&self.kernel, name)?)?;
        let (tokens, inputs) = x.shape().split_at(2);
        let Some(outputs) = kernel.shape().strip_prefix(inputs) else {
            let reason = format!("its features, {inputs:?}, do not fit the kernel {:?}", kernel.shape());
            return Err(Error::new(ErrorKind::Shape, name, reason));
        };
        let [rows, depth, columns] = [tokens, inputs, outputs].map(|sizes| sizes.iter().product());
        let y = context.cast(x)?.reshape([rows, depth])?.matmul(&kernel.reshape([depth, columns])?)?;
        let y = self.bias.iter().try_fold(y, |y, bias| y + context.weight(bias)?.flatten())?;
        y.reshape([tokens, outputs].concat())
    }
}

impl Heads {
    fn new(query_heads: usize, key_value_heads: usize, depth: usize) -> Self {
        Self {
            query_heads,
            key_value_heads,
            key_dim: depth,
            value_dim: depth,
            output_shape: None,
            attention_axes: None,
            key_features: None,
            value_features: None,
            dropout: 0.0,
            flags: CallOptions::default(),
            use_bias: true,
            kernel_initializer: Initializer::GlorotUniform,
            bias_initializer: Initializer::Zeros,
            kernel_rules: WeightOptions::default(),
            bias_rules: WeightOptions::default(),
            activity_regularizer: None,
            regularizes_twice: false,
            query: Linear::default(),
            key: Linear::default(),
            value: Linear::default(),
            attention_output: Linear::default(),
        }
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let Self { query_heads, key_value_heads, key_dim, value_dim, .. } = *self;
        require_count("heads", query_heads)?;
        let rule = format_args!("{key_value_heads} for keys and values must divide the {query_heads} for queries");
        require(query_heads.is_multiple_of(key_value_heads), "heads", rule)?;
        require_count("key_dim", key_dim)?;
        require_count("value_dim", value_dim)?;
        require_rate("dropout", self.dropout)?;
        if self.attention_output.kernel.is_some() {
            return Ok(());
        }
        let features = setup.features()?;
        let value_features = self.value_features.unwrap_or(features);
        let output_shape = self.output_shape.clone().unwrap_or(vec![features]);
        self.query = self.linear(setup, &[features], &[query_heads, key_dim])?;
        self.key = self.linear(setup, &[self.key_features.unwrap_or(value_features)], &[key_value_heads, key_dim])?;
        self.value = self.linear(setup, &[value_features], &[key_value_heads, value_dim])?;
        self.attention_output = self.linear(setup, &[query_heads, value_dim], &output_shape)?;
        Ok(())
    }

    fn linear(&self, setup: &mut Setup, inputs: &[usize], outputs: &[usize]) -> Result<Linear> {
        // Drawn as the matrix that it stands for, or the initializer would take the first axis for a window.
        let matrix = [Tensor::zeros(inputs)?.size(), Tensor::zeros(outputs)?.size()];
        let kernel = self.kernel_initializer.sample(matrix, &mut Random::new(next_seed()))?;
        Ok(Linear {
            kernel: Some(self.kernel_rules.on(Param::new(kernel.reshape([inputs, outputs].concat())?)?)?),
            bias: self
                .use_bias
                .then(|| self.bias_rules.on(setup.weight(outputs, self.bias_initializer)?))
                .transpose()?,
        })
    }

    #[track_caller]
    fn attend(
        &self,
        [query, key, value]: [&Tensor; 3],
        seen: Option<&Tensor>,
        CallOptions { is_causal, returns_scores }: CallOptions,
        context: &mut Context,
    ) -> Result<Vec<Tensor>> {
        let (q, query_mask) = as_tokens("query", query)?;
        let ((k, key_mask), (v, value_mask)) = (as_tokens("key", key)?, as_tokens("value", value)?);
        // Each as [batch, heads, queries, keys]. Self-attention has the same mask twice.
        let value_mask = value_mask.filter(|_| key.mask().map(Tensor::id) != value.mask().map(Tensor::id));
        let mut masks = Vec::new();
        for padding in [key_mask, value_mask].into_iter().flatten() {
            masks.push(padding.expand_dims(1)?.expand_dims(1)?);
        }
        if let Some(seen) = seen {
            masks.push(if seen.rank() == 3 { seen.expand_dims(1)? } else { seen.clone() });
        }
        let seen = masks.pop().map(|last| masks.iter().try_fold(last, |all, mask| all & mask)).transpose()?;

        let q = self.query.apply("query", &q, context)?;
        let (k, v) = (self.key.apply("key", &k, context)?, self.value.apply("value", &v, context)?);
        let (mut mixed, scores) = if returns_scores {
            let live = query_mask.as_ref().map(|live| live.expand_dims(1)?.expand_dims(-1)).transpose()?;
            let scores = context.cast(&self.scores(&q, &k, seen.into_iter().chain(live).collect(), is_causal)?)?;
            let rate = if context.is_training() { self.dropout } else { 0.0 };
            let mixed = scores.dropout(rate, context.random())?.matmul(&self.for_each_head(&v)?)?.swap_axes(1, 2)?;
            let [queries, keys] = [query, key].map(|x| &x.shape()[1..x.rank() - 1]);
            (mixed, Some(scores.reshape([&scores.shape()[..2], queries, keys].concat())?))
        } else {
            let mut options = seen.iter().fold(AttentionOptions::new().causal(is_causal), AttentionOptions::mask);
            if context.is_training() {
                options = options.dropout(self.dropout, context.random());
            }
            (q.attention(&k, &v, &options)?, None)
        };
        // A padded query sees nothing. Saying so afterwards keeps the mask from growing as the length squared.
        if let Some(live) = query_mask {
            // Keras's fused kernel, which it uses in this case, then weighs all the values alike.
            let is_fused = self.dropout == 0.0 && query.rank() == 3 && !returns_scores;
            let blind = if is_fused { self.mean_value(&v)? } else { mixed.zeros_like() };
            mixed = live.expand_dims(-1)?.expand_dims(-1)?.select(&mixed, blind)?;
        }
        let y = self.attention_output.apply("attention_output", &mixed, context)?;
        let again = [&y].into_iter().chain(&scores).filter(|_| self.regularizes_twice);
        regularize(self.activity_regularizer, [&q, &k, &v, &y].into_iter().chain(again), context)?;
        let shape = [&query.shape()[..query.rank() - 1], &y.shape()[2..]].concat();
        Ok([y.reshape(shape)?.with_mask(query.mask())].into_iter().chain(scores).collect())
    }

    /// Keys or values as `[batch, query heads, tokens, depth]`.
    fn for_each_head(&self, x: &Tensor) -> Result<Tensor> {
        let ([batch, tokens, depth], group) =
            ([x.dim(0)?, x.dim(1)?, x.dim(3)?], self.query_heads / self.key_value_heads);
        let each =
            x.swap_axes(1, 2)?.expand_dims(2)?.broadcast_to([batch, self.key_value_heads, group, tokens, depth])?;
        each.reshape([batch, self.query_heads, tokens, depth])
    }

    /// The probabilities, `[batch, heads, queries, keys]`, which the fused kernel never stores.
    fn scores(&self, queries: &Tensor, keys: &Tensor, mut masks: Vec<Tensor>, is_causal: bool) -> Result<Tensor> {
        let products = queries.swap_axes(1, 2)?.matmul(&self.for_each_head(keys)?.swap_axes(2, 3)?)?;
        let logits = (products.cast(DType::F32)? / (self.key_dim as f32).sqrt())?;
        masks.extend(is_causal.then(|| causal_mask(&logits)).transpose()?);
        masked_softmax(&logits, masks)
    }

    /// The mean over the tokens, for each query head.
    fn mean_value(&self, values: &Tensor) -> Result<Tensor> {
        let (batch, group) = (values.dim(0)?, self.query_heads / self.key_value_heads);
        let each =
            values.mean(1)?.expand_dims(2)?.broadcast_to([batch, self.key_value_heads, group, self.value_dim])?;
        each.reshape([batch, 1, self.query_heads, self.value_dim])
    }
}

/// What a call asks for besides its tensors.
#[derive(Clone, Copy, Debug, Default)]
struct CallOptions {
    is_causal: bool,
    returns_scores: bool,
}

impl CallOptions {
    fn add_to(self, signature: Signature) -> Signature {
        let flags = [("use_causal_mask", self.is_causal), ("return_attention_scores", self.returns_scores)];
        let on = flags.into_iter().filter(|(_, is_on)| *is_on);
        on.fold(signature, |signature, (flag, _)| signature.keyword(flag, Argument::Value(true.into())))
    }
}

/// For scores `[.., queries, keys]`: whether the key is not after the query.
fn causal_mask(scores: &Tensor) -> Result<Tensor> {
    let places = |axis: isize| scores.device().scope(|| Tensor::arange(scores.dim(axis)?));
    places(-2)?.expand_dims(1)?.greater_equal(places(-1)?)
}

/// Along the last axis, with zeros for what any mask hides.
fn masked_softmax(logits: &Tensor, mut masks: Vec<Tensor>) -> Result<Tensor> {
    let Some(last) = masks.pop() else { return logits.softmax(-1) };
    let seen = masks.iter().try_fold(last, |all, mask| all & mask)?;
    seen.select(seen.select(logits, -1e9)?.softmax(-1), 0.0)
}

/// `[batch, tokens, features]`, and its mask as `[batch, tokens]`.
#[track_caller]
fn as_tokens(name: &str, x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
    let (&[batch, ref tokens @ .., features], 3..) = (x.shape(), x.rank()) else {
        return Err(Error::new(ErrorKind::Shape, name, format!("{:?} must be [batch, tokens, features]", x.shape())));
    };
    let tokens = tokens.iter().product();
    let mask = mask::of_steps(x)?.map(|mask| mask.reshape([batch, tokens])).transpose()?;
    Ok((x.reshape([batch, tokens, features])?, mask))
}

impl MultiHeadAttention {
    /// A layer with this many heads, whose queries and keys have `key_dim` numbers each.
    pub fn new(num_heads: usize, key_dim: usize) -> Self {
        Self { heads: Heads::new(num_heads, num_heads, key_dim) }
    }

    /// The size of each head's values. By default, `key_dim`.
    #[must_use]
    pub fn value_dim(self, value_dim: usize) -> Self {
        Self { heads: Heads { value_dim, ..self.heads } }
    }

    /// The shape of each token's output. By default it has as many features as the query.
    #[must_use]
    pub fn output_shape(self, shape: impl AsRef<[usize]>) -> Self {
        Self { heads: Heads { output_shape: Some(shape.as_ref().to_vec()), ..self.heads } }
    }
}

impl GroupQueryAttention {
    /// A layer whose heads have `head_dim` numbers each. Neighbouring query heads share a key and a value.
    pub fn new(head_dim: usize, num_query_heads: usize, num_key_value_heads: usize) -> Self {
        Self { heads: Heads { regularizes_twice: true, ..Heads::new(num_query_heads, num_key_value_heads, head_dim) } }
    }
}

/// The builder methods, `Module` and `Layer`, which all pass on to [`Heads`].
macro_rules! impl_multi_head_layers {
    ($($layer:ident: $kind:literal, $prefix:literal, $takes_masks:literal);*) => {$(
        impl $layer {
            options! {
                /// The share of the attention's probabilities to drop in training. By default, none.
                dropout: f32 => heads.dropout;
                /// Whether a token sees only itself and those before it. Off by default.
                use_causal_mask: bool => heads.flags.is_causal;
                /// Whether the probabilities, `[batch, heads, queries, keys]`, are a second output of
                /// [`forward_all`](Layer::forward_all), and so in a graph model. They then take memory. Off by default.
                return_attention_scores: bool => heads.flags.returns_scores;
                /// Whether to create biases. On by default.
                use_bias: bool => heads.use_bias;
                /// How the kernels start. By default, [`Initializer::GlorotUniform`].
                kernel_initializer: Initializer => heads.kernel_initializer;
                /// How the biases start. By default, as zeros.
                bias_initializer: Initializer => heads.bias_initializer;
                /// The size of the value's last axis. By default, the query's, for which the layer is built.
                value_features: usize => heads.value_features;
                /// The size of the key's last axis. By default, the value's.
                key_features: usize => heads.key_features;
                /// What the queries, keys, values and output add to the loss for each sample. By default, nothing.
                activity_regularizer: Regularizer => heads.activity_regularizer;
            }
            regularizer_options! {
                "each kernel": kernel_regularizer, kernel_constraint => heads.kernel_rules;
                "each bias": bias_regularizer, bias_constraint => heads.bias_rules;
            }

            /// What each token of `query` gathers from `value`. With no `key`, the value is the key too.
            ///
            /// Each input's own [mask](crate::Masked::mask) is heeded. `attention_mask` holds bools,
            /// `[batch, queries, keys]`, true where the query may see the key. A query that sees no key gathers zeros.
            /// As in Keras on JAX, a padded one gathers the mean of all values instead, unless the layer has dropout.
            #[track_caller]
            pub fn attend(
                &self,
                query: &Tensor,
                value: &Tensor,
                key: Option<&Tensor>,
                attention_mask: Option<&Tensor>,
                context: &mut Context,
            ) -> Result<Tensor> {
                let _line = watch::at_caller();
                let flags = CallOptions { returns_scores: false, ..self.heads.flags };
                Ok(self.heads.attend([query, key.unwrap_or(value), value], attention_mask, flags, context)?.swap_remove(0))
            }
        }

        impl Module for $layer {
            fn visit(&self, visitor: &mut Visitor) {
                self.heads.visit(visitor);
            }
        }

        impl Layer for $layer {
            impl_spec!();

            fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
                self.heads.set_up(setup)
            }

            #[track_caller]
            fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
                let _line = watch::at_caller();
                self.attend(x, x, None, None, context)
            }

            fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
                self.call(Arguments { signature: &self.signature(inputs.len()), tensors: inputs }, context)
            }

            fn signature(&self, inputs: usize) -> Signature {
                self.heads.signature(inputs)
            }

            fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
                self.heads.set_up_for(arguments)
            }

            fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
                self.heads.call(arguments, context)
            }

            fn consumes_masks(&self) -> bool {
                $takes_masks
            }

            fn variables(&self) -> Vec<(String, Param)> {
                self.heads.variables($prefix)
            }

            fn kind(&self) -> String {
                $kind.into()
            }
        }
    )*};
}
impl_multi_head_layers!(MultiHeadAttention: "multi_head_attention", "", true; GroupQueryAttention: "grouped_query_attention", "_", false);
