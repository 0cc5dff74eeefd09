//! Cross-attention, in which a decoder's tokens attend to what an encoder made of the prompt.

use tinsmith_layers::tensor::{AttentionOptions, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dropout, Layer};

use super::{Norm, Projection, TransformerConfig};

/// A residual branch that starts with a norm.
#[derive(Clone, Debug)]
pub(crate) struct CrossAttention {
    norm: Norm,
    query: Projection,
    /// Keys and values, from one product.
    memory: Projection,
    mix: Projection,
    heads: usize,
    depth: usize,
    attention_dropout: f32,
    dropout: Dropout,
}

impl_module!(CrossAttention { norm, query, memory, mix });

impl CrossAttention {
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        let (&TransformerConfig { width, heads, attention_bias, .. }, depth) = (config, config.head_size());
        Ok(Self {
            norm: Norm::new(config)?,
            query: Projection::new(config, width, heads * depth, attention_bias)?,
            memory: Projection::new(config, width, 2 * heads * depth, attention_bias)?,
            mix: Projection::new(config, heads * depth, width, attention_bias)?,
            heads,
            depth,
            attention_dropout: config.attention_dropout,
            dropout: config.dropout_of(config.dropout)?,
        })
    }

    /// `[batch, length, 2 × heads, depth]`. They are the same for every token of an answer.
    pub fn keys_and_values(&self, encoded: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.memory.forward(encoded, context)?.reshape([encoded.dim(0)?, encoded.dim(1)?, 2 * self.heads, self.depth])
    }

    pub fn add_to(
        &self,
        x: &Tensor,
        keys_and_values: &Tensor,
        attention: &AttentionOptions,
        context: &mut Context,
    ) -> Result<Tensor> {
        let (batch, length, memory) = (x.dim(0)?, x.dim(1)?, keys_and_values.split(2, 2)?);
        let queries = self.query.forward(&self.norm.forward(x, context)?, context)?;
        let rate = if context.is_training() { self.attention_dropout } else { 0.0 };
        let attention = attention.clone().dropout(rate, context.random());
        let attended =
            queries.reshape([batch, length, self.heads, self.depth])?.attention(&memory[0], &memory[1], &attention)?;
        let mixed = self.mix.forward(&attended.reshape(queries.shape())?, context)?;
        x + self.dropout.forward(&mixed, context)
    }
}
