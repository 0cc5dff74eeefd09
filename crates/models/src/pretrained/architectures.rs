//! How each architecture is made from a checkpoint's settings.

use tinsmith_formats::{Config, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::Pretrained;
use super::names::Names;
use super::options::{Design, harmless, tokens};
use crate::sentence::Pooling;
use crate::{
    Bert, BertClassifier, LanguageModel, MaskedLanguageModel, ResNet, ResNetConfig, SentenceEncoder, TransformerConfig,
};

pub(super) const MODULES: &str = "modules.json";
pub(super) const SENTENCE_SETTINGS: &str = "config_sentence_transformers.json";
pub(crate) const SENTENCE_TEXT_SETTINGS: &str = "sentence_bert_config.json";

/// The private side of [`Architecture`](crate::Architecture), which keeps others from implementing it.
#[doc(hidden)]
pub trait Loadable: Sized {
    /// Whether its head has a logit for each label.
    const CLASSIFIES: bool = false;

    /// A model of the checkpoint's sizes, whose weights are yet to be filled.
    fn build(source: &Pretrained, notes: &mut Vec<String>) -> Result<Self>;

    fn names(&self) -> Names;

    /// The files that go with it, beyond those of every checkpoint.
    fn own_files(_source: &Pretrained) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Pretrained {
    pub(crate) fn transformer(&self) -> Result<TransformerConfig> {
        let Design::Transformer(mut config) = self.options.design.clone() else {
            return Err(Error::new(ErrorKind::Argument, "the model", "this needs one for text, and it is for images"));
        };
        if let Some(rate) = self.dropout {
            (config.dropout, config.attention_dropout, config.outer_dropout) = (rate, rate, None);
        }
        Ok(config)
    }

    /// Internal: whether a text encoder was saved with a head for labels.
    #[doc(hidden)]
    pub fn classifies_text(&self) -> bool {
        self.options.class.as_ref().is_some_and(|class| class.ends_with("ForSequenceClassification"))
    }

    /// Internal: whether a text encoder says how to make one vector of a sentence.
    #[doc(hidden)]
    pub fn embeds_sentences(&self) -> Result<bool> {
        Ok(self.sentence_modules()?.is_some())
    }

    /// Internal: whether a text encoder tells the two sentences of a pair apart.
    #[doc(hidden)]
    pub fn has_segments(&self) -> bool {
        self.transformer().is_ok_and(|config| config.segments > 1)
    }

    #[cfg(feature = "text")]
    pub(crate) fn tokenizer_class(&self) -> Option<&str> {
        self.json.get("tokenizer_class")?.as_str()
    }

    pub(super) fn resnet(&self) -> Result<ResNetConfig> {
        match &self.options.design {
            Design::ResNet(config) => Ok(ResNetConfig { classes: self.labels().len(), ..config.clone() }),
            _ => Err(Error::new(ErrorKind::Argument, "the model", "this needs one for images, and it is for text")),
        }
    }

    /// The kind and the folder of each step of a `sentence-transformers` model.
    fn sentence_modules(&self) -> Result<Option<Vec<(String, String)>>> {
        let Some(modules) = self.files.value(MODULES)? else { return Ok(None) };
        let step = |module: &Value| {
            Some((module["type"].as_str()?.rsplit('.').next()?.to_owned(), module["path"].as_str()?.to_owned()))
        };
        let steps = modules.as_array().and_then(|modules| modules.iter().map(step).collect());
        steps.map(Some).ok_or_else(|| Error::new(ErrorKind::Data, MODULES, "each module needs a `type` and a `path`"))
    }

    fn poolings(&self, folder: &str) -> Result<Vec<Pooling>> {
        let name = format!("{folder}/config.json");
        let json = self.files.json(&name)?.ok_or_else(|| self.files.missing(&name, ""))?;
        Config::read(&name, &json, |config| {
            let modes = [
                ("cls", "cls_token", Pooling::First),
                ("max", "max_tokens", Pooling::Max),
                ("mean", "mean_tokens", Pooling::Mean),
                ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", Pooling::RootMean),
            ];
            let mut chosen = Vec::new();
            for (_, switch, pooling) in modes {
                let on = config.optional(&format!("pooling_mode_{switch}"))?;
                chosen.extend(on.unwrap_or(switch == "mean_tokens").then_some(pooling));
            }
            if let Some(named) = config.optional::<String>("pooling_mode")? {
                let mode = modes.iter().find(|mode| mode.0 == named);
                chosen =
                    vec![mode.ok_or_else(|| config.error("pooling_mode", format!("`{named}` is not supported")))?.2];
            }
            config.only("pooling_mode_weightedmean_tokens", json!(false))?;
            config.only("pooling_mode_lasttoken", json!(false))?;
            harmless(config, "word_embedding_dimension embedding_dimension include_prompt");
            if chosen.is_empty() { Err(config.error("pooling_mode", "none is chosen").into()) } else { Ok(chosen) }
        })
    }
}

impl Loadable for Bert {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?)
    }

    fn names(&self) -> Names {
        Names::of_transformer(self.config(), false)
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
}

impl Loadable for MaskedLanguageModel {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        Self::new(&source.transformer()?)
    }

    fn names(&self) -> Names {
        Names::of_masked_words(self.encoder().config())
    }
}

impl Loadable for SentenceEncoder {
    fn build(source: &Pretrained, notes: &mut Vec<String>) -> Result<Self> {
        let mut model = Self { encoder: Bert::build(source, notes)?, poolings: vec![Pooling::Mean], normalize: false };
        let Some(modules) = source.sentence_modules()? else {
            notes.push(format!(
                "{}, so tokens are averaged, and not normalized",
                source.files.missing(MODULES, "").message()
            ));
            return Ok(model);
        };
        let unsupported = |what: String| {
            let reason = format!("{what} is not supported, only a Transformer, a Pooling and perhaps a Normalize");
            Err(Error::new(ErrorKind::Data, MODULES, reason))
        };
        if modules.len() < 2 {
            return unsupported("a model with no pooling".into());
        }
        for (place, (kind, folder)) in modules.iter().enumerate() {
            match (place, &**kind, &**folder) {
                (0, "Transformer", "") => {}
                (1, "Pooling", _) => model.poolings = source.poolings(folder)?,
                (2, "Normalize", _) => model.normalize = true,
                _ => return unsupported(format!("the module `{kind}` in {folder:?}")),
            }
        }
        Config::read(SENTENCE_SETTINGS, &source.files.json(SENTENCE_SETTINGS)?.unwrap_or_default(), |config| {
            harmless(config, "__version__ model_type prompts similarity_fn_name");
            ["default_prompt_name", "truncate_dim"].iter().try_for_each(|option| config.only(option, Value::Null))
        })?;
        Ok(model)
    }

    fn names(&self) -> Names {
        self.encoder.names()
    }

    fn own_files(source: &Pretrained) -> Result<Vec<String>> {
        let poolings = source.sentence_modules()?.into_iter().flatten().filter(|(kind, _)| kind == "Pooling");
        let settings = [MODULES, SENTENCE_SETTINGS, SENTENCE_TEXT_SETTINGS].map(String::from);
        Ok(poolings.map(|(_, folder)| format!("{folder}/config.json")).chain(settings).collect())
    }
}

impl Loadable for LanguageModel {
    fn build(source: &Pretrained, _: &mut Vec<String>) -> Result<Self> {
        let mut config = source.transformer()?;
        let settings = source.files.json("generation_config.json")?.unwrap_or_default();
        if let Some(ends) = settings.get("eos_token_id").filter(|ends| !ends.is_null()) {
            config.end_tokens = tokens(ends);
        }
        Self::new(&config)
    }

    fn names(&self) -> Names {
        Names::of_transformer(self.config(), true)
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
