//! The head with which BERT and its kin were pretrained: it guesses the word at each position.

use tinsmith_layers::tensor::{Error, ErrorKind, Param, Result, Tensor, impl_module};
use tinsmith_layers::{Activation, Context, Dense, Layer};

use crate::bert::impl_text_encoder_layer;
use crate::lora::{Adaptable, LoraTarget};
use crate::transformer::Norm;
use crate::{Architecture, Bert, TransformerConfig};

/// A [`Bert`] with its head for masked words: from the same inputs to logits `[batch, length, vocabulary]`.
///
/// ```
/// use tinsmith_models::layers::tensor::Tensor;
/// use tinsmith_models::layers::{Context, Layer};
/// use tinsmith_models::{MaskedLanguageModel, Pretrained};
///
/// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/bert-base");
/// let model: MaskedLanguageModel = Pretrained::open(name)?.load()?.model;
/// let tokens = Tensor::from_vec(vec![2, 5, 4, 8, 3], [1, 5])?; // [CLS] the [MASK] sat [SEP]
/// let guess: u32 = model.forward(&tokens, &mut Context::inference())?.index(1, 2)?.argmax(-1)?.item()?;
/// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "BertForMaskedLM", alias = "fill-mask")]
pub struct MaskedLanguageModel {
    encoder: Bert,
    words: Head,
}

/// Its output layer is the encoder's table of tokens, transposed, and this bias.
#[derive(Clone, Debug)]
struct Head {
    dense: Dense,
    norm: Norm,
    bias: Param,
}

impl_module!(Head { dense, norm, bias });
impl_module!(MaskedLanguageModel { encoder, words });
impl_text_encoder_layer!(MaskedLanguageModel, logits);

impl MaskedLanguageModel {
    /// A model with random weights, on the current device.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        let encoder = Bert::new(config)?;
        if !config.tied {
            let reason = "false is not supported for a head for masked words";
            return Err(Error::new(ErrorKind::Argument, "option `tie_word_embeddings`", reason));
        }
        let activation = if config.family.is_roberta() { Activation::Gelu } else { config.activation };
        let dense = config.dense(config.width).activation(activation).build_for([config.width])?;
        let words = Head { dense, norm: Norm::new(config)?, bias: Param::new(Tensor::zeros([config.vocabulary])?)? };
        Ok(Self { encoder, words })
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
        let Head { dense, norm, bias } = &self.words;
        let x = self.encoder.encode(tokens, mask, segments, context)?;
        let x = norm.forward(&dense.forward(&x, context)?, context)?;
        x.matmul(&context.weight(self.encoder.tokens.embeddings()?)?.transpose()?)? + context.weight(bias)
    }
}

impl Architecture for MaskedLanguageModel {
    fn set_recompute(&mut self, recompute: bool) {
        self.encoder.set_recompute(recompute);
    }
}

impl Adaptable for MaskedLanguageModel {
    fn lora_targets(&mut self) -> Vec<LoraTarget<'_>> {
        self.encoder.lora_targets()
    }
}
