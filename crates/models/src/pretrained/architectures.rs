//! How each architecture is made from a checkpoint's settings.

use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::Pretrained;
use super::names::Names;
use super::options::{ModelConfig, tokens};
use crate::{
    Bert, BertClassifier, LanguageModel, MaskedLanguageModel, ResNet, ResNetConfig, SentenceEncoder, TransformerConfig,
};

/// The private side of [`Architecture`](crate::Architecture), which keeps others from implementing it.
#[doc(hidden)]
pub trait Loadable: Sized {
    /// Whether its head has a logit for each label.
    const CLASSIFIES: bool = false;

    /// A model of the checkpoint's sizes, whose weights are yet to be filled.
    fn build(source: &Pretrained, notes: &mut Vec<String>) -> Result<Self>;

    fn names(&self) -> Names;

    /// The settings that change what it computes, and that its weights' shapes do not show.
    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The files that go with it, beyond those of every checkpoint.
    fn own_files(_source: &Pretrained) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Pretrained {
    pub(crate) fn transformer(&self) -> Result<TransformerConfig> {
        let ModelConfig::Transformer(mut config) = self.options.design.clone() else {
            let reason = match self.options.design {
                ModelConfig::T5(_) => "it is a T5, which only generates an answer to one prompt",
                _ => "this needs one for text, and it is for images",
            };
            return Err(Error::new(ErrorKind::Argument, "the model", reason));
        };
        if let Some(rate) = self.dropout {
            (config.dropout, config.attention_dropout, config.outer_dropout) = (rate, rate, None);
        }
        Ok(config)
    }

    /// Internal: whether a text encoder tells the two sentences of a pair apart.
    #[doc(hidden)]
    pub fn has_segments(&self) -> bool {
        self.transformer().is_ok_and(|config| config.segments > 1)
    }

    /// The settings of any model that takes tokens.
    #[cfg(feature = "text")]
    pub(crate) fn text_config(&self) -> Result<TransformerConfig> {
        if let ModelConfig::T5(config) = &self.options.design { Ok(config.blocks.clone()) } else { self.transformer() }
    }

    #[cfg(feature = "text")]
    pub(crate) fn tokenizer_class(&self) -> Option<&str> {
        self.json.get("tokenizer_class")?.as_str()
    }

    pub(super) fn resnet(&self) -> Result<ResNetConfig> {
        match &self.options.design {
            ModelConfig::ResNet(config) => Ok(ResNetConfig { classes: self.labels().len(), ..config.clone() }),
            ModelConfig::ViT(_) => {
                Err(Error::new(ErrorKind::Argument, "the model", "this needs a ResNet, and it is a ViT"))
            }
            _ => Err(Error::new(ErrorKind::Argument, "the model", "this needs one for images, and it is for text")),
        }
    }

    /// A language model's settings, with the end tokens that it generates by.
    pub(crate) fn language(&self) -> Result<TransformerConfig> {
        let mut config = self.transformer()?;
        config.needs_f32 = self.holding.needs_f32;
        let settings = self.files.json("generation_config.json")?.unwrap_or_default();
        if let Some(ends) = settings.get("eos_token_id").filter(|ends| !ends.is_null()) {
            config.end_tokens = tokens(ends);
        }
        Ok(config)
    }
}

/// Checkpoints of a fine-tuning hold these, so neither a name nor the spelling of a value may change.
pub(super) fn unseen_settings(config: &TransformerConfig) -> Vec<(&'static str, String)> {
    let mut settings = vec![
        ("architecture", format!("{:?}", config.family)),
        ("activation", format!("{:?}", config.activation)),
        ("number of heads", config.heads.to_string()),
        ("dropout", config.dropout.to_string()),
        ("dropout of attention", config.attention_dropout.to_string()),
        ("dropout outside the blocks", config.outer_dropout.unwrap_or(config.dropout).to_string()),
        ("epsilon", format!("{:e}", config.epsilon)),
        ("base of rotary positions", config.decoder.rotary.base.to_string()),
        ("padding token", config.pad_token.to_string()),
    ];
    settings.extend(config.decoder.unseen_settings());
    settings
}

impl Loadable for Bert {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?)
    }

    fn names(&self) -> Names {
        Names::of_transformer(self.config(), false)
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.config())
    }
}

impl Loadable for BertClassifier {
    const CLASSIFIES: bool = true;

    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?, source.labels().len())
    }

    fn names(&self) -> Names {
        Names::of_transformer(self.encoder().config(), true)
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.encoder().config())
    }
}

impl Loadable for MaskedLanguageModel {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?)
    }

    fn names(&self) -> Names {
        Names::of_masked_words(self.encoder().config())
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.encoder().config())
    }
}

impl Loadable for SentenceEncoder {
    fn build(source: &Pretrained, notes: &mut Vec<String>) -> Result<Self> {
        let (poolings, normalize) = source.sentence_steps(notes)?;
        Ok(Self { encoder: Bert::build(source, notes)?, poolings, normalize })
    }

    fn names(&self) -> Names {
        self.encoder.names()
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.encoder.config())
    }

    fn own_files(source: &Pretrained) -> Result<Vec<String>> {
        source.sentence_files()
    }
}

impl Loadable for LanguageModel {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.language()?)
    }

    fn names(&self) -> Names {
        Names::of_transformer(self.config(), true)
    }

    fn unseen_settings(&self) -> Vec<(&'static str, String)> {
        unseen_settings(self.config())
    }
}

impl Loadable for ResNet {
    const CLASSIFIES: bool = true;

    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.resnet()?)
    }

    fn names(&self) -> Names {
        Names::of_resnet()
    }
}
