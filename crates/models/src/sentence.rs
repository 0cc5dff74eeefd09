//! Sentence embeddings, as `sentence-transformers` makes them (Reimers and Gurevych, 2019).

use tinsmith_layers::tensor::{DType, Keep, Result, Tensor, impl_module};
use tinsmith_layers::{Context, Layer};

use crate::bert::impl_text_encoder_layer;
use crate::lora::{Adaptable, LoraTarget};
use crate::{Architecture, Bert};

/// How the tokens' vectors become one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pooling {
    First,
    Max,
    Mean,
    /// The sum, over the square root of the count.
    RootMean,
}

/// A [`Bert`] with its checkpoint's own pooling and normalization: from the same inputs to `f32` vectors
/// `[batch, width]`. A checkpoint that names no pooling gets the mean of its tokens, not normalized.
#[derive(Clone, Debug)]
pub struct SentenceEncoder {
    pub(crate) encoder: Bert,
    /// Their results are joined.
    pub(crate) poolings: Vec<Pooling>,
    pub(crate) normalize: bool,
}

impl_module!(SentenceEncoder { encoder });
impl_text_encoder_layer!(SentenceEncoder, embed);

impl SentenceEncoder {
    /// The size of an embedding.
    pub fn width(&self) -> usize {
        self.encoder.config().width * self.poolings.len()
    }

    fn embed(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let x = self.encoder.encode(tokens, mask, segments, context)?.cast(DType::F32)?;
        let real = mask.map_or_else(|| tokens.ones_like(), Tensor::clone).cast(DType::Bool)?.expand_dims(2)?;
        let (sum, count) = (|| real.select(&x, 0.0)?.sum(1), real.cast(DType::F32)?.sum(1)?.maximum(1.0)?);
        let pool = |pooling: &Pooling| match pooling {
            Pooling::First => x.index(1, 0),
            Pooling::Max => real.select(&x, -1e9)?.max(1),
            Pooling::Mean => sum() / &count,
            Pooling::RootMean => sum()? / count.sqrt(),
        };
        let pooled = Tensor::concat(self.poolings.iter().map(pool).collect::<Result<Vec<_>>>()?, 1)?;
        if self.normalize { &pooled / pooled.square()?.sum(Keep(1))?.sqrt()?.maximum(1e-12) } else { Ok(pooled) }
    }
}

impl Architecture for SentenceEncoder {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoder.set_recompute(recompute);
    }
}

impl Adaptable for SentenceEncoder {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoder.lora_targets()
    }
}
