//! The head that labels each token, as for named entities.

use tinsmith_layers::tensor::{Result, Tensor, impl_module};
use tinsmith_layers::{Context, Dense, Dropout, Layer};

use crate::bert::impl_text_encoder_layer;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::Family;
use crate::{Architecture, Bert, TransformerConfig};

/// A [`Bert`] with a head on every token: from the same inputs to logits `[batch, length, labels]`.
///
/// With the feature `text`, `entities` groups the tokens' labels into spans of a text.
#[derive(Clone, Debug)]
#[doc(alias = "BertForTokenClassification", alias = "NER")]
pub struct TokenClassifier {
    encoder: Bert,
    dropout: Dropout,
    head: Dense,
    labels: Vec<String>,
}

impl_module!(TokenClassifier { encoder, head });
impl_text_encoder_layer!(TokenClassifier, logits);

impl TokenClassifier {
    /// A model with random weights, on the current device. Its labels are such as `O`, `B-PER` and `I-PER`.
    pub fn new(config: &TransformerConfig, labels: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let labels = Vec::from_iter(labels.into_iter().map(Into::into));
        // DistilBERT's own rate is only for a head on the whole text.
        let rate = config.outer_dropout.filter(|_| config.family != Family::DistilBert);
        Ok(Self {
            encoder: Bert::new(config)?,
            dropout: config.dropout_of(rate.unwrap_or(config.dropout))?,
            head: config.dense(labels.len()).build_for([config.width])?,
            labels,
        })
    }

    /// What lies under the head.
    pub fn encoder(&self) -> &Bert {
        &self.encoder
    }

    /// The name of each of a token's logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    fn logits(
        &self,
        tokens: &Tensor,
        mask: Option<&Tensor>,
        segments: Option<&Tensor>,
        context: &mut Context,
    ) -> Result<Tensor> {
        let x = self.encoder.encode(tokens, mask, segments, context)?;
        self.head.forward(&self.dropout.forward(&x, context)?, context)
    }
}

impl Architecture for TokenClassifier {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoder.set_recompute(recompute);
    }
}

impl Adaptable for TokenClassifier {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoder.lora_targets()
    }
}
