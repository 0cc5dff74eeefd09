//! Attention and a feed-forward layer, each on a residual branch.

use tinsmith_layers::tensor::{AttentionOptions, Module, Result, Tensor, Visitor, impl_module};
use tinsmith_layers::{Activation, Context, Dense, Dropout, Layer, LayerNormalization, RMSNormalization, recompute};

use super::{DecoderConfig, Family, Rotation, TransformerConfig};
use crate::lora::{Adapter, LoraTarget};

/// One of a block's products, with no activation, so that a further term can be added to it.
#[derive(Clone, Debug)]
pub(crate) struct Projection {
    dense: Dense,
    lora: Option<Adapter>,
}

impl Module for Projection {
    fn visit(&self, visitor: &mut Visitor) {
        self.dense.visit(visitor);
        visitor.field("lora", &self.lora);
    }
}

impl Projection {
    pub fn new(config: &TransformerConfig, inputs: usize, units: usize, use_bias: bool) -> Result<Self> {
        Ok(Self { dense: config.dense(units).use_bias(use_bias).build_for([inputs])?, lora: None })
    }

    pub fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let y = self.dense.forward(x, context)?;
        self.lora.iter().try_fold(y, |y, lora| lora.add_to(&y, context, |kernel| context.cast(x)?.matmul(kernel)))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Norm {
    Layer(LayerNormalization),
    Rms(RMSNormalization),
}

impl Module for Norm {
    fn visit(&self, visitor: &mut Visitor) {
        self.layer().visit(visitor);
    }
}

impl Norm {
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        Self::of_size(config, config.width)
    }

    fn of_size(config: &TransformerConfig, size: usize) -> Result<Self> {
        Ok(match config.family {
            Family::Llama => Self::Rms(RMSNormalization::new().epsilon(config.epsilon).build_for([size])?),
            _ => Self::Layer(LayerNormalization::new().epsilon(config.epsilon).build_for([size])?),
        })
    }

    fn layer(&self) -> &dyn Layer {
        match self {
            Self::Layer(norm) => norm,
            Self::Rms(norm) => norm,
        }
    }

    pub fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.layer().forward(x, context)
    }
}

fn normalized(x: Tensor, norm: Option<&Norm>, context: &mut Context) -> Result<Tensor> {
    norm.iter().try_fold(x, |x, norm| norm.forward(&x, context))
}

/// A block's key-value cache: its keys and its values, each `[1, capacity, heads, depth]` and filled up to `length`.
pub(crate) struct KvCache {
    pub parts: [Tensor; 2],
    pub length: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// Queries, keys and values, from one product.
    projection: Projection,
    mix: Projection,
    attention_norm: Norm,
    /// If there is one, it takes the activation, and multiplies `up`.
    gate: Option<Projection>,
    up: Projection,
    down: Projection,
    feed_forward_norm: Norm,
    /// These two are for each head.
    query_norm: Option<Norm>,
    key_norm: Option<Norm>,
    /// These two end the residual branches.
    mix_norm: Option<Norm>,
    down_norm: Option<Norm>,
    /// Whether the first half of `up` is the gate.
    fused_gate: bool,
    /// Whether a norm follows each residual sum, as in the encoders, or starts each branch.
    norms_follow: bool,
    activation: Activation,
    head_counts: [usize; 3],
    depth: usize,
    attention_dropout: f32,
    mix_dropout: Dropout,
    dropout: Dropout,
    pub recompute: bool,
}

impl_module!(Block {
    projection,
    mix,
    attention_norm,
    gate,
    up,
    down,
    feed_forward_norm,
    query_norm,
    key_norm,
    mix_norm,
    down_norm
});

impl Block {
    pub fn stack(config: &TransformerConfig) -> Result<Vec<Self>> {
        let &TransformerConfig { width, inner_width, family, attention_bias, feed_forward_bias, .. } = config;
        let (head_counts, depth) = (config.head_counts(), config.head_size());
        let all_heads = head_counts.iter().fold(0usize, |sum, &heads| sum.saturating_add(heads));
        let DecoderConfig { head_norms, branch_norms, fused_gate, ungated, unbiased_mix, .. } = config.decoder;
        let widened = inner_width.saturating_mul(1 + usize::from(fused_gate));
        let widening = || Projection::new(config, width, widened, feed_forward_bias);
        let norm_if = |has: bool, size| has.then(|| Norm::of_size(config, size)).transpose();
        let dropout_unless = |none: bool| config.dropout_of(if none { 0.0 } else { config.dropout });
        let block = |_| {
            Ok(Self {
                projection: Projection::new(config, width, all_heads.saturating_mul(depth), attention_bias)?,
                mix: Projection::new(config, config.heads * depth, width, attention_bias && !unbiased_mix)?,
                attention_norm: Norm::new(config)?,
                gate: (family == Family::Llama && !fused_gate && !ungated).then(widening).transpose()?,
                up: widening()?,
                down: Projection::new(config, inner_width, width, feed_forward_bias)?,
                feed_forward_norm: Norm::new(config)?,
                query_norm: norm_if(head_norms, depth)?,
                key_norm: norm_if(head_norms, depth)?,
                mix_norm: norm_if(branch_norms, width)?,
                down_norm: norm_if(branch_norms, width)?,
                fused_gate,
                norms_follow: family.is_encoder(),
                activation: config.activation,
                head_counts,
                depth,
                attention_dropout: config.attention_dropout,
                mix_dropout: dropout_unless(family == Family::DistilBert)?,
                dropout: dropout_unless(false)?,
                recompute: false,
            })
        };
        (0..config.layers).map(block).collect()
    }

    pub fn lora_targets(&mut self) -> impl Iterator<Item = LoraTarget<'_>> {
        let all = [&mut self.projection, &mut self.mix, &mut self.up, &mut self.down].into_iter().chain(&mut self.gate);
        all.map(|product| LoraTarget::new(&product.dense, &mut product.lora))
    }

    /// For whole sequences.
    pub fn forward(
        &self,
        x: &Tensor,
        attention: &AttentionOptions,
        rotation: Option<&Rotation>,
        context: &mut Context,
    ) -> Result<Tensor> {
        if !self.recompute {
            return self.run(x, attention, rotation, None, context);
        }
        let (block, x, attention, rotation) = (self.clone(), x.clone(), attention.clone(), rotation.cloned());
        recompute(context, move |context| block.run(&x, &attention, rotation.as_ref(), None, context))
    }

    /// For tokens that follow those in `past`, to which they are added.
    pub fn continuing(
        &self,
        x: &Tensor,
        past: &mut KvCache,
        attention: &AttentionOptions,
        rotation: Option<&Rotation>,
        context: &mut Context,
    ) -> Result<Tensor> {
        self.run(x, &attention.clone().offset(past.length), rotation, Some(past), context)
    }

    fn run(
        &self,
        x: &Tensor,
        attention: &AttentionOptions,
        rotation: Option<&Rotation>,
        past: Option<&mut KvCache>,
        context: &mut Context,
    ) -> Result<Tensor> {
        if self.norms_follow {
            let x = (x + self.attend(x, attention, rotation, past, context))?;
            let x = self.attention_norm.forward(&x, context)?;
            self.feed_forward_norm.forward(&(&x + self.feed_forward(&x, context))?, context)
        } else {
            self.add_feed_forward(&self.add_attention(x, attention, rotation, past, context)?, context)
        }
    }

    /// The first half of a block whose norms start its branches. T5's decoder has a third branch between the two.
    pub fn add_attention(
        &self,
        x: &Tensor,
        attention: &AttentionOptions,
        rotation: Option<&Rotation>,
        past: Option<&mut KvCache>,
        context: &mut Context,
    ) -> Result<Tensor> {
        x + self.attend(&self.attention_norm.forward(x, context)?, attention, rotation, past, context)
    }

    pub fn add_feed_forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        x + self.feed_forward(&self.feed_forward_norm.forward(x, context)?, context)
    }

    fn attend(
        &self,
        x: &Tensor,
        attention: &AttentionOptions,
        rotation: Option<&Rotation>,
        past: Option<&mut KvCache>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let (batch, length) = (x.dim(0)?, x.dim(1)?);
        let projected = self.projection.forward(x, context)?;
        let heads = projected.reshape([batch, length, self.head_counts.iter().sum(), self.depth])?;
        let mut parts = heads.split_sizes(self.head_counts, 2)?;
        for (part, norm) in parts.iter_mut().zip([&self.query_norm, &self.key_norm]) {
            *part = normalized(part.clone(), norm.as_ref(), context)?;
        }
        if let Some(rotation) = rotation {
            (parts[0], parts[1]) = (rotation.apply(&parts[0])?, rotation.apply(&parts[1])?);
        }
        if let Some(past) = past {
            for (kept, part) in past.parts.iter_mut().zip(&mut parts[1..]) {
                *kept = kept.slice_update(1, past.length, part)?;
                part.clone_from(kept);
            }
            past.length += length;
        }
        let rate = if context.is_training() { self.attention_dropout } else { 0.0 };
        let attended = parts[0].attention(&parts[1], &parts[2], &attention.clone().dropout(rate, context.random()))?;
        let attended = attended.reshape([batch, length, self.head_counts[0] * self.depth])?;
        let mixed = normalized(self.mix.forward(&attended, context)?, self.mix_norm.as_ref(), context)?;
        self.mix_dropout.forward(&mixed, context)
    }

    fn feed_forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let hidden = match &self.gate {
            Some(gate) => self.activation.apply(&gate.forward(x, context)?)? * self.up.forward(x, context),
            None if self.fused_gate => {
                let halves = self.up.forward(x, context)?.split(2, -1)?;
                self.activation.apply(&halves[0])? * &halves[1]
            }
            None => self.activation.apply(&self.up.forward(x, context)?),
        }?;
        let narrowed = normalized(self.down.forward(&hidden, context)?, self.down_norm.as_ref(), context)?;
        self.dropout.forward(&narrowed, context)
    }
}
