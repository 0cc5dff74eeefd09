//! BERT (Devlin and others, 2019).

use tinsmith_layers::tensor::{Attention, DType, Result, Tensor, impl_module};
use tinsmith_layers::{Activation, Context, Dense, Dropout, Embedding, Layer, LayerNormalization};

use crate::transformer::{Block, Embeddings, TransformerConfig};

/// The number of sentences that an input may hold.
const SEGMENTS: usize = 2;

/// BERT's encoder: from `i32` tokens `[batch, length]` to vectors `[batch, length, width]`.
#[derive(Clone, Debug)]
pub struct Bert {
    embeddings: Embeddings,
    segments: Embedding,
    norm: LayerNormalization,
    dropout: Dropout,
    blocks: Vec<Block>,
}

impl_module!(Bert { embeddings, segments, norm, blocks });

impl Bert {
    /// An encoder with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        Ok(Self {
            embeddings: Embeddings::new(config)?,
            segments: config.embedding(SEGMENTS)?,
            norm: config.norm()?,
            dropout: config.dropout()?,
            blocks: Block::stack(config)?,
        })
    }

    /// As `forward`, with two more inputs of the tokens' shape. `mask` is false or 0 at padding, which no token then
    /// attends to. `segments` is 1 in the second sentence of a pair, and 0 elsewhere.
    pub fn encode(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let segments = segments.cloned().map_or_else(|| tokens.device().scope(|| Tensor::full([1, 1], 0)), Ok)?;
        let embedded = (self.embeddings.forward(tokens, context)? + self.segments.forward(&segments, context))?;
        let mut x = self.dropout.forward(&self.norm.forward(&embedded, context)?, context)?;
        let mut attention = Attention::new();
        if let Some(mask) = mask {
            attention = attention.mask(&mask.cast(DType::Bool)?.expand_dims(1)?.expand_dims(1)?);
        }
        for block in &self.blocks {
            x = block.attention_norm.forward(&(&x + block.attend(&x, attention.clone(), context))?, context)?;
            x = block.feed_forward_norm.forward(&(&x + block.feed_forward(&x, context))?, context)?;
        }
        Ok(x)
    }
}

impl Layer for Bert {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.encode(tokens, None, None, context)
    }
}

/// BERT with a head on its first token: from `i32` tokens `[batch, length]` to logits `[batch, classes]`.
#[derive(Clone, Debug)]
pub struct BertClassifier {
    encoder: Bert,
    pooler: Dense,
    head: Dense,
}

impl_module!(BertClassifier { encoder, pooler, head });

impl BertClassifier {
    /// A classifier with random weights, on the current device.
    pub fn new(config: &TransformerConfig, classes: usize) -> Result<Self> {
        Ok(Self {
            encoder: Bert::new(config)?,
            pooler: config.dense(config.width, config.width, Activation::Tanh)?,
            head: config.dense(config.width, classes, Activation::Linear)?,
        })
    }

    /// As `forward`, with the further inputs of [`Bert::encode`].
    pub fn classify(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let first = self.encoder.encode(tokens, mask, segments, context)?.index(1, 0)?;
        let pooled = self.encoder.dropout.forward(&self.pooler.forward(&first, context)?, context)?;
        self.head.forward(&pooled, context)
    }
}

impl Layer for BertClassifier {
    fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.classify(tokens, None, None, context)
    }
}
