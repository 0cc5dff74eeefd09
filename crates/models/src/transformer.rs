//! What BERT and GPT-2 share: their settings, their embeddings and their block.

use tinsmith_layers::tensor::{Attention, Error, ErrorKind, Result, Tensor, impl_module};
use tinsmith_layers::{Activation, Context, Dense, Dropout, Embedding, Initializer, Layer, LayerNormalization};

const INITIALIZER: Initializer = Initializer::RandomNormal { mean: 0.0, stddev: 0.02 };

/// The sizes of a transformer. Start from a known one and change its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransformerConfig {
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub max_length: usize,
    /// The size of each token's vector.
    pub width: usize,
    /// The size of the feed-forward layer's hidden vector.
    pub inner_width: usize,
    /// The number of attention heads, which must divide `width`.
    pub heads: usize,
    /// The number of blocks.
    pub layers: usize,
    /// The feed-forward layer's activation.
    pub activation: Activation,
    /// The dropout rate after the embeddings and on each residual branch.
    pub dropout: f32,
    /// The dropout rate of attention's probabilities.
    pub attention_dropout: f32,
    /// What the layer norms add to the variance.
    pub epsilon: f32,
}

impl TransformerConfig {
    /// BERT-base, uncased: 110 million parameters.
    pub fn bert_base() -> Self {
        Self {
            vocabulary: 30_522,
            max_length: 512,
            width: 768,
            inner_width: 3072,
            heads: 12,
            layers: 12,
            activation: Activation::Gelu,
            dropout: 0.1,
            attention_dropout: 0.1,
            epsilon: 1e-12,
        }
    }

    /// The smallest GPT-2: 124 million parameters.
    pub fn gpt2() -> Self {
        Self {
            vocabulary: 50_257,
            max_length: 1024,
            activation: Activation::GeluTanh,
            epsilon: 1e-5,
            ..Self::bert_base()
        }
    }

    pub(crate) fn dense(&self, inputs: usize, units: usize, activation: Activation) -> Result<Dense> {
        Dense::new(units).activation(activation).kernel_initializer(INITIALIZER).build_for([inputs])
    }

    pub(crate) fn embedding(&self, rows: usize) -> Result<Embedding> {
        Embedding::new(rows, self.width).embeddings_initializer(INITIALIZER).build_for([1])
    }

    pub(crate) fn norm(&self) -> Result<LayerNormalization> {
        LayerNormalization::new().epsilon(self.epsilon).build_for([self.width])
    }

    pub(crate) fn dropout(&self) -> Result<Dropout> {
        Dropout::new(self.dropout).build_for([self.width])
    }
}

/// Each token's vector plus its position's.
#[derive(Clone, Debug)]
pub(crate) struct Embeddings {
    pub tokens: Embedding,
    positions: Embedding,
    max_length: usize,
}

impl_module!(Embeddings { tokens, positions });

impl Embeddings {
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        let (tokens, positions) = (config.embedding(config.vocabulary)?, config.embedding(config.max_length)?);
        Ok(Self { tokens, positions, max_length: config.max_length })
    }

    pub fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (&[_, length], max_length) = (tokens.shape(), self.max_length) else {
            return Err(Error::new(ErrorKind::Shape, "tokens", format!("{:?} is not [batch, length]", tokens.shape())));
        };
        if length > max_length {
            let reason = format!("there are {length} in a sequence, but the model takes at most {max_length}");
            return Err(Error::new(ErrorKind::Shape, "tokens", reason));
        }
        let positions = tokens.device().scope(|| Tensor::arange(length))?.expand_dims(0)?;
        self.tokens.forward(tokens, context)? + self.positions.forward(&positions, context)
    }
}

/// The two residual branches of a block, and their norms. The models differ in where the norms go.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// Queries, keys and values, from one product.
    projection: Dense,
    mix: Dense,
    pub attention_norm: LayerNormalization,
    up: Dense,
    down: Dense,
    pub feed_forward_norm: LayerNormalization,
    heads: usize,
    attention_dropout: f32,
    dropout: Dropout,
}

impl_module!(Block { projection, mix, attention_norm, up, down, feed_forward_norm });

impl Block {
    pub fn stack(config: &TransformerConfig) -> Result<Vec<Self>> {
        let &TransformerConfig { width, inner_width, heads, attention_dropout, .. } = config;
        if heads == 0 || !width.is_multiple_of(heads) {
            return Err(Error::new(ErrorKind::Argument, "heads", format!("{heads} do not divide the width, {width}")));
        }
        let block = |_| {
            Ok(Self {
                projection: config.dense(width, width.saturating_mul(3), Activation::Linear)?,
                mix: config.dense(width, width, Activation::Linear)?,
                attention_norm: config.norm()?,
                up: config.dense(width, inner_width, config.activation)?,
                down: config.dense(inner_width, width, Activation::Linear)?,
                feed_forward_norm: config.norm()?,
                heads,
                attention_dropout,
                dropout: config.dropout()?,
            })
        };
        (0..config.layers).map(block).collect()
    }

    pub fn attend(&self, x: &Tensor, mut attention: Attention, context: &mut Context) -> Result<Tensor> {
        let (batch, length, width) = (x.dim(0)?, x.dim(1)?, x.dim(2)?);
        let projected = self.projection.forward(x, context)?;
        let parts = projected.reshape([batch, length, 3 * self.heads, width / self.heads])?.split(3, 2)?;
        if context.is_training() {
            attention = attention.dropout(self.attention_dropout, context.random());
        }
        let attended = parts[0].attention(&parts[1], &parts[2], &attention)?.reshape(x.shape())?;
        self.dropout.forward(&self.mix.forward(&attended, context)?, context)
    }

    pub fn feed_forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let hidden = self.up.forward(x, context)?;
        self.dropout.forward(&self.down.forward(&hidden, context)?, context)
    }
}
