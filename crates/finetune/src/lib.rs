//! Fine-tuning of pretrained models, in full or with LoRA, in as little memory as the device's limit allows.
//!
//! ```
//! use tinsmith_finetune::FineTuner;
//! use tinsmith_finetune::models::{BertClassifier, Pretrained};
//! use tinsmith_finetune::train::data::{Array, Dataset};
//!
//! # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures/bert-base");
//! # let temporary = tempfile::tempdir()?;
//! # let folder = temporary.path().join("reviews");
//! let source = Pretrained::open(name)?.with_labels(["bad", "good"])?;
//! let data = Dataset::new(Array::from_vec(vec![2, 6, 3, 2, 7, 3], [2, 3])?, vec![0, 1])?;
//! let mut tuner = FineTuner::new(source.load::<BertClassifier>()?.model).lora(4);
//! let losses = tuner.fit(&data)?.epochs(20).run()?.get("loss")?;
//! assert_eq!(losses.len(), 20);
//! source.save(&tuner.finish()?, folder)?;
//! # Ok::<(), tinsmith_finetune::train::tensor::Error>(())
//! ```
//!
//! # Features
//!
//! `text`, which is off by default, makes data sets with a checkpoint's tokenizer.

mod base;
#[cfg(feature = "text")]
mod example;
#[cfg(feature = "text")]
mod examples;
mod split;
mod start;
mod step;
mod targets;
#[cfg(feature = "text")]
mod text;
mod tuner;

#[doc(hidden)]
pub use base::held_for_training;
#[cfg(feature = "text")]
pub use example::Example;
#[cfg(feature = "text")]
pub use examples::Examples;
pub use split::Split;
#[cfg(feature = "text")]
pub use text::{labelled_texts, running_text, scored_texts, separate_texts};
pub use tinsmith_models as models;
pub use tinsmith_train as train;
pub use tuner::FineTuner;
