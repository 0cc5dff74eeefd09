//! GPT-2 (Radford and others, 2019).

use tinsmith_layers::tensor::{Attention, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dropout, Layer, LayerNormalization};

use crate::transformer::{Block, Embeddings, TransformerConfig};

/// A language model: from `i32` tokens `[batch, length]` to each next token's logits, `[batch, length, vocabulary]`.
#[derive(Clone, Debug)]
pub struct Gpt2 {
    embeddings: Embeddings,
    dropout: Dropout,
    blocks: Vec<Block>,
    norm: LayerNormalization,
}

impl_module!(Gpt2 { embeddings, blocks, norm });

impl Gpt2 {
    /// A model with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        Ok(Self {
            embeddings: Embeddings::new(config)?,
            dropout: config.dropout()?,
            blocks: Block::stack(config)?,
            norm: config.norm()?,
        })
    }
}

impl Layer for Gpt2 {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        let mut x = self.dropout.forward(&self.embeddings.forward(tokens, context)?, context)?;
        for block in &self.blocks {
            x = (&x
                + block.attend(&block.attention_norm.forward(&x, context)?, Attention::new().causal(true), context))?;
            x = (&x + block.feed_forward(&block.feed_forward_norm.forward(&x, context)?, context))?;
        }
        // The output layer is the table of tokens, transposed.
        let table = context.weight(self.embeddings.tokens.embeddings()?)?;
        self.norm.forward(&x, context)?.matmul(&table.transpose()?)
    }
}
