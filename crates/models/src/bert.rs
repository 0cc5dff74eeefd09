//! BERT (Devlin and others, 2019), and DistilBERT, RoBERTa, XLM-R and MPNet, which differ from it in a few details.

use tinsmith_layers::tensor::{AttentionOptions, DType, Error, ErrorKind, Result, Tensor, impl_module};
use tinsmith_layers::{Activation, Context, Dense, Dropout, Embedding, Layer};

use crate::Architecture;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::{Block, Buckets, Family, Norm, RelativePositions, TransformerConfig, length_of, positions};

/// Writes [`Layer`] for a model whose `$method` takes tokens, a mask and segments.
macro_rules! impl_text_encoder_layer {
    ($model:ty, $method:ident) => {
        impl Layer for $model {
            fn forward(&self, tokens: &Tensor, context: &mut Context) -> Result<Tensor> {
                self.$method(tokens, None, None, context)
            }

            fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
                Ok(vec![self.$method($crate::bert::tokens_among(inputs)?, inputs.get(1), inputs.get(2), context)?])
            }

            fn input_names(&self) -> Vec<String> {
                ["input_ids", "attention_mask", "token_type_ids"].map(String::from).into()
            }
        }
    };
}
pub(crate) use impl_text_encoder_layer;

pub(crate) fn tokens_among(inputs: &[Tensor]) -> Result<&Tensor> {
    let reason = match inputs {
        [tokens, others @ ..] if others.len() <= 2 => match others.iter().find(|x| x.shape() != tokens.shape()) {
            Some(other) => format!("{:?} differs from the tokens, {:?}", other.shape(), tokens.shape()),
            None => return Ok(tokens),
        },
        _ => format!("there must be tokens, and perhaps a mask and segments, not {} tensors", inputs.len()),
    };
    Err(Error::new(ErrorKind::Shape, "inputs", reason))
}

/// An encoder of BERT's kind: from `i32` tokens `[batch, length]` to vectors `[batch, length, width]`.
///
/// Its named inputs are `input_ids`, `attention_mask` and `token_type_ids`, as [`encode`](Self::encode) takes them.
#[derive(Clone, Debug)]
pub struct Bert {
    config: TransformerConfig,
    pub(crate) tokens: Embedding,
    positions: Embedding,
    segments: Option<Embedding>,
    norm: Norm,
    dropout: Dropout,
    blocks: Vec<Block>,
    /// MPNet has these as well as absolute ones.
    relative: Option<RelativePositions>,
}

impl_module!(Bert { tokens, positions, segments, norm, blocks, relative });
impl_text_encoder_layer!(Bert, encode);

impl Bert {
    /// An encoder with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        config.check(true)?;
        Ok(Self {
            config: config.clone(),
            tokens: config.embedding(config.vocabulary)?,
            positions: config.embedding(config.max_length.saturating_add(config.first_position()))?,
            segments: (config.segments > 0).then(|| config.embedding(config.segments)).transpose()?,
            norm: Norm::new(config)?,
            dropout: config.dropout_of(config.dropout)?,
            blocks: Block::stack(config)?,
            relative: (config.family == Family::MpNet)
                .then(|| RelativePositions::new(Buckets::USUAL, config.heads, config.initializer()))
                .transpose()?,
        })
    }

    /// Its sizes.
    pub fn config(&self) -> &TransformerConfig {
        &self.config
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
        let length = length_of(tokens, self.config.max_length)?;
        let mut x = self.tokens.forward(tokens, context)?;
        if let Some(table) = &self.segments {
            x = match segments.filter(|_| self.config.segments > 1) {
                Some(segments) => x + table.forward(segments, context),
                None => x + positions(table, 0, 1, context),
            }?;
        }
        x = if self.config.family.is_roberta() {
            // It counts only the tokens that are not padding.
            let pad = self.config.pad_token as i32;
            let real = tokens.not_equal(pad)?.cast(DType::I32)?;
            x + self.positions.forward(&((real.cumsum(1)? * &real)? + pad)?, context)
        } else {
            x + positions(&self.positions, 0, length, context)
        }?;
        x = self.dropout.forward(&self.norm.forward(&x, context)?, context)?;
        let mask = mask.map(|mask| mask.cast(DType::Bool)?.expand_dims(1)?.expand_dims(1)).transpose()?;
        let attention = match &self.relative {
            Some(relative) => AttentionOptions::new().bias(&relative.bias(length, mask.as_ref())?),
            None => mask.iter().fold(AttentionOptions::new(), AttentionOptions::mask),
        };
        self.blocks.iter().try_fold(x, |x, block| block.forward(&x, &attention, None, context))
    }
}

impl Architecture for Bert {
    fn set_recompute(&mut self, recompute: bool) {
        self.blocks.iter_mut().for_each(|block| block.recompute = recompute);
    }
}

/// A [`Bert`] with a head on its first token: from the same inputs to logits `[batch, classes]`.
#[derive(Clone, Debug)]
pub struct BertClassifier {
    encoder: Bert,
    pooler: Dense,
    dropout: Dropout,
    head: Dense,
}

impl_module!(BertClassifier { encoder, pooler, head });
impl_text_encoder_layer!(BertClassifier, classify);

impl BertClassifier {
    /// A classifier with random weights, on the current device.
    pub fn new(config: &TransformerConfig, classes: usize) -> Result<Self> {
        let activation = if config.family == Family::DistilBert { Activation::Relu } else { Activation::Tanh };
        Ok(Self {
            encoder: Bert::new(config)?,
            pooler: config.dense(config.width).activation(activation).build_for([config.width])?,
            dropout: config.dropout_of(config.outer_dropout.unwrap_or(config.dropout))?,
            head: config.dense(classes).build_for([config.width])?,
        })
    }

    /// What lies under the head.
    pub fn encoder(&self) -> &Bert {
        &self.encoder
    }

    fn classify(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let mut first = self.encoder.encode(tokens, mask, segments, context)?.index(1, 0)?;
        if self.encoder.config.family.is_roberta() {
            first = self.dropout.forward(&first, context)?;
        }
        let pooled = self.dropout.forward(&self.pooler.forward(&first, context)?, context)?;
        self.head.forward(&pooled, context)
    }
}

impl Architecture for BertClassifier {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoder.set_recompute(recompute);
    }
}

impl Adaptable for Bert {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.blocks.iter_mut().flat_map(Block::lora_targets).collect()
    }
}

impl Adaptable for BertClassifier {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoder.lora_targets()
    }
}
