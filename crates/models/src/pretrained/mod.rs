//! Checkpoints as `transformers` writes them, and GGUF files.

mod adapter;
pub(crate) mod architectures;
mod decoders;
mod dither;
pub(crate) mod files;
mod fill;
pub(crate) mod gguf;
mod holding;
mod images;
mod load;
mod names;
pub(crate) mod options;
mod rotary;
mod save;
mod sentences;
mod stored;
mod t5;
mod tasks;
mod vit;
mod weights;

use std::collections::BTreeSet;
use std::panic::Location;
use std::path::Path;

use tinsmith_formats::{Map, Value};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

pub use images::ImageProcessor;
pub use load::Loaded;
pub use tasks::{ProblemType, TextTask};

use crate::Architecture;
use files::Files;
use holding::Holding;
use options::{ModelConfig, Options};

pub(crate) const CONFIG: &str = "config.json";

/// What a checkpoint can be loaded as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelKind {
    /// BERT, DistilBERT, RoBERTa, XLM-R or MPNet: a [`Bert`](crate::Bert), a
    /// [`SentenceEncoder`](crate::SentenceEncoder), a [`MaskedLanguageModel`](crate::MaskedLanguageModel), or the model
    /// for its [task](Pretrained::text_task).
    TextEncoder,
    /// GPT-2, or a decoder of Llama's kind: a [`LanguageModel`](crate::LanguageModel).
    LanguageModel,
    /// A [`ResNet`](crate::ResNet).
    ImageClassifier,
    /// A [`ViT`](crate::ViT), which classifies images too.
    VisionTransformer,
    /// T5 or Flan-T5: a [`T5`](crate::T5).
    EncoderDecoder,
}

/// A Hugging Face checkpoint or a GGUF file, and how to load it.
///
/// ```
/// use tinsmith_models::{BertClassifier, Pretrained};
///
/// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/bert-base");
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path().join("reviews");
/// let source = Pretrained::open(name)?.with_labels(["bad", "good"])?;
/// let loaded = source.load::<BertClassifier>()?;
/// assert_eq!(loaded.new_weights, ["classifier.weight", "classifier.bias"]);
/// // Train it, and then:
/// source.save(&loaded.model, folder)?;
/// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pretrained {
    /// As the user gave it.
    name: String,
    pub(crate) files: Files,
    json: Map<String, Value>,
    options: Options,
    new_labels: Option<Vec<String>>,
    new_problem_type: Option<ProblemType>,
    dropout: Option<f32>,
    holding: Holding,
    adapter: Option<adapter::AdapterFiles>,
}

impl Pretrained {
    /// Reads the settings of the checkpoint in a folder or a GGUF file or, with the feature `hub`, of a name such as
    /// `openai-community/gpt2`. Other files are fetched when they are needed, into the cache that `transformers` uses.
    #[track_caller]
    pub fn open(name_or_folder: impl AsRef<Path>) -> Result<Self> {
        let (name, here) = (name_or_folder.as_ref().display().to_string(), Location::caller());
        let attempt = || {
            let files = Files::open(name_or_folder.as_ref())?;
            let is_adapter = name_or_folder.as_ref().join(adapter::SETTINGS).is_file();
            let advice =
                if is_adapter { "; it is an adapter, so name its base model, and it as `--adapter`" } else { "" };
            let (json, floats) = match &files {
                Files::Gguf(file) => (file.settings()?, None),
                _ => (files.json(CONFIG)?.ok_or_else(|| files.missing(CONFIG, advice))?, Some(DType::F32)),
            };
            let options = options::read(&json)?;
            Ok(Self {
                name: name.clone(),
                files,
                json,
                options,
                new_labels: None,
                new_problem_type: None,
                dropout: None,
                holding: Holding { floats, quantization: None, needs_f32: false },
                adapter: None,
            })
        };
        attempt().map_err(|error: Error| error.within(&name).at(here))
    }

    /// Loads a classifier for these labels. Its head is new, unless the checkpoint has one for the same, in this order.
    #[track_caller]
    pub fn with_labels(self, labels: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let labels = Vec::from_iter(labels.into_iter().map(Into::into));
        if labels.is_empty() || BTreeSet::from_iter(&labels).len() < labels.len() {
            return Err(Error::new(ErrorKind::Argument, "labels", "there must be at least one, and no two the same"));
        }
        Ok(Self { new_labels: Some(labels), ..self })
    }

    /// Loads a transformer with this rate for every dropout. What is saved keeps the checkpoint's own rates.
    #[must_use]
    pub fn with_dropout(self, rate: f32) -> Self {
        Self { dropout: Some(rate), ..self }
    }

    /// Whether it is a GGUF file.
    pub fn is_gguf(&self) -> bool {
        self.gguf().is_some()
    }

    pub(crate) fn gguf(&self) -> Option<&gguf::GgufFile> {
        if let Files::Gguf(file) = &self.files { Some(file) } else { None }
    }

    /// What it can be loaded as.
    pub fn kind(&self) -> ModelKind {
        match &self.options.design {
            ModelConfig::Transformer(config) if config.family.is_encoder() => ModelKind::TextEncoder,
            ModelConfig::Transformer(_) => ModelKind::LanguageModel,
            ModelConfig::T5(_) => ModelKind::EncoderDecoder,
            ModelConfig::ResNet(_) => ModelKind::ImageClassifier,
            ModelConfig::ViT(_) => ModelKind::VisionTransformer,
        }
    }

    /// The name of each of a classifier's logits.
    pub fn labels(&self) -> &[String] {
        self.new_labels.as_ref().unwrap_or(&self.options.labels)
    }

    /// Internal: its own labels if these differ from them only in order and capitals, since a classifier then keeps its
    /// head, and else these.
    #[doc(hidden)]
    pub fn own_labels_or(&self, labels: Vec<String>) -> Vec<String> {
        let lower = |labels: &[String]| BTreeSet::from_iter(labels.iter().map(|label| label.to_lowercase()));
        let own = self.labels();
        if labels.len() == own.len() && lower(&labels) == lower(own) { own.to_vec() } else { labels }
    }

    /// The token with which a [`LanguageModel`](crate::LanguageModel) ends a text: the first of those at which it
    /// stops generating.
    #[track_caller]
    pub fn end_token(&self) -> Result<u32> {
        Ok(self.end_tokens()?[0])
    }

    /// Internal: all at which it stops, of which there is at least one.
    #[doc(hidden)]
    #[track_caller]
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let none =
            || Error::new(ErrorKind::Data, CONFIG, "it names no `eos_token_id`, so a text's end cannot be marked");
        self.blame(
            self.language().and_then(|config| Some(config.end_tokens).filter(|ends| !ends.is_empty()).ok_or_else(none)),
        )
    }

    /// The model, on the current device. A weight that is missing, misshapen or surplus is an error that names it,
    /// except that a checkpoint may hold heads for other tasks.
    #[track_caller]
    pub fn load<M: Architecture>(&self) -> Result<Loaded<M>> {
        self.blame(load::load(self))
    }

    /// How a [`ResNet`](crate::ResNet) or a [`ViT`](crate::ViT) takes its images.
    #[track_caller]
    pub fn image_processor(&self) -> Result<ImageProcessor> {
        let json = || self.files.json(images::SETTINGS)?.ok_or_else(|| self.files.missing(images::SETTINGS, ""));
        self.blame(match &self.options.design {
            ModelConfig::ViT(config) => json().and_then(|json| ImageProcessor::for_vit(&json, config.image_size)),
            _ => self.resnet().and_then(|_| ImageProcessor::for_resnet(&json()?)),
        })
    }

    /// Writes a model that was loaded from here, with its tokenizer or image settings, as a folder that `transformers`
    /// and [`open`](Self::open) load. The folder appears whole or not at all. One that exists is replaced only if it
    /// holds nothing but the files of a saved model.
    ///
    /// Any adapters are added into the weights, one at a time. Such a model, or a quantized one, is written in `f32`.
    /// A quantized one records its type, so that it keeps its tuning when it is quantized again.
    #[track_caller]
    pub fn save<M: Architecture>(&self, model: &M, folder: impl AsRef<Path>) -> Result<()> {
        let here = Location::caller();
        save::save(self, model, folder.as_ref()).map_err(|error| error.within(folder.as_ref().display()).at(here))
    }

    /// Checks, before a long training, that [`save`](Self::save) could write there, and fetches what it would copy.
    #[track_caller]
    pub fn check_save<M: Architecture>(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (draft, here) = (save::StagingFolder::start::<M>(self, folder.as_ref()), Location::caller());
        draft.map(drop).map_err(|error| error.within(folder.as_ref().display()).at(here))
    }

    #[track_caller]
    pub(crate) fn blame<T>(&self, result: Result<T>) -> Result<T> {
        let here = Location::caller();
        result.map_err(|error| error.within(&self.name).at(here))
    }
}
