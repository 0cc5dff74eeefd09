//! The head that finds where an answer starts and ends, as for SQuAD (Rajpurkar and others, 2016).

use tinsmith_layers::tensor::{Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dense, Layer};

use crate::bert::impl_text_encoder_layer;
use crate::lora::{Adaptable, LoraTarget};
use crate::{Architecture, Bert, TransformerConfig};

/// A [`Bert`] that reads a question and its context as a pair: from the same inputs to logits `[batch, length, 2]`,
/// that the answer starts at a token and that it ends there.
///
/// With the feature `text`, `answers` gives the likeliest span of each context.
#[derive(Clone, Debug)]
#[doc(alias = "BertForQuestionAnswering")]
pub struct QuestionAnswerer {
    encoder: Bert,
    head: Dense,
}

impl_module!(QuestionAnswerer { encoder, head });
impl_text_encoder_layer!(QuestionAnswerer, logits);

impl QuestionAnswerer {
    /// A model with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        Ok(Self { encoder: Bert::new(config)?, head: config.dense(2).build_for([config.width])? })
    }

    /// What lies under the head.
    pub fn encoder(&self) -> &Bert {
        &self.encoder
    }

    fn logits(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        self.head.forward(&self.encoder.encode(tokens, mask, segments, context)?, context)
    }
}

impl Architecture for QuestionAnswerer {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoder.set_recompute(recompute);
    }
}

impl Adaptable for QuestionAnswerer {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoder.lora_targets()
    }
}
