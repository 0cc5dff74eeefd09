//! Well-known architectures, written with Tinsmith's public layers, and the loading of their pretrained weights.
//!
//! ```
//! use tinsmith_models::layers::tensor::{Result, Tensor};
//! use tinsmith_models::layers::{Context, Layer};
//! use tinsmith_models::{LanguageModel, Pretrained, Sampling};
//!
//! # fn main() -> Result<()> {
//! # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/gpt2");
//! // A folder, or a name such as "openai-community/gpt2".
//! let model: LanguageModel = Pretrained::open(name)?.load()?.model;
//! let logits = model.forward(&Tensor::from_vec(vec![5, 17, 42], [1, 3])?, &mut Context::inference())?;
//! assert_eq!(logits.shape(), [1, 3, model.config().vocabulary]);
//! for token in model.generate(&[5, 17, 42], 10, &Sampling::greedy())? {
//!     println!("{}", token?);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! `hub` fetches checkpoints by name, and `text` adds their tokenizers and chat templates. Both are off by default.

mod bert;
mod generate;
#[cfg(feature = "hub")]
mod hub;
mod language;
mod lora;
mod masked;
mod pretrained;
mod question_answerer;
mod resnet;
mod sentence;
mod t5;
#[cfg(feature = "text")]
mod text;
mod token_classifier;
mod transformer;
mod vit;

use tinsmith_layers::tensor::{DType, Device, Result, Tensor};
use tinsmith_layers::{Context, Layer, Precision};

pub use bert::{Bert, BertClassifier};
pub use generate::{Generation, Sampling, Stop};
pub use language::LanguageModel;
pub use masked::MaskedLanguageModel;
pub use pretrained::{ImageProcessor, Loaded, ModelKind, Pretrained, ProblemType, TextTask};
pub use question_answerer::QuestionAnswerer;
pub use resnet::{ResNet, ResNetConfig};
pub use sentence::SentenceEncoder;
pub use t5::T5;
#[cfg(feature = "text")]
pub use text::{Chat, ChatTemplate, Message, Reply};
#[cfg(feature = "text")]
pub use text::{Entity, Span, Tokenizer, Tokens};
pub use tinsmith_layers as layers;
pub use token_classifier::TokenClassifier;
pub use transformer::TransformerConfig;
pub use vit::{ViT, ViTConfig};

/// A model that [`Pretrained`] loads and saves. Only this crate's models are.
pub trait Architecture: Layer + pretrained::architectures::Loadable + lora::Adaptable {
    /// Whether each block runs again in the backward pass, so that only the blocks' inputs are kept until then.
    /// The results are the same, for about a third more time. Off by default.
    #[doc(alias = "gradient_checkpointing")]
    fn set_recompute(&mut self, recompute: bool);

    /// Gives each of the blocks' products, or each convolution, a LoRA adapter of this rank with an `alpha` of twice that,
    /// and freezes all else but a classifier's head and pooler. The outputs are the same until it is trained.
    fn add_lora(&mut self, rank: usize) -> Result<()> {
        lora::add(self, rank)
    }

    /// Adds any adapters into their kernels and thaws the model, which is then a plain one. Weights of 16 bits, and
    /// quantized ones, become `f32`, which the sums need. [`Pretrained::save`] merges without that memory.
    fn merge_lora(&mut self) -> Result<()> {
        lora::merge(self)
    }

    /// Internal: the cross-entropy of each label, from a model whose logits for these inputs are too many to hold at once.
    #[doc(hidden)]
    fn losses_in_chunks(&self, _inputs: &[Tensor], _labels: &Tensor, _context: &mut Context) -> Result<Option<Tensor>> {
        Ok(None)
    }
}

/// Where a model's weights are, and a context for them. Weights in `f16` mean computing in it, and products read all
/// others as they are, in `f32`.
fn inference_for(model: &dyn Layer) -> (Device, Context) {
    let weight = model.params().first().map(|param| param.value());
    let is_half = weight.as_ref().is_some_and(|weight| weight.dtype() == DType::F16);
    let context = Context::inference().precision(if is_half { Precision::Mixed } else { Precision::F32 });
    (weight.map_or_else(Device::current, |weight| weight.device().clone()), context)
}
