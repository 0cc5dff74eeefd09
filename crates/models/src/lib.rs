//! Well-known architectures, written with Tinsmith's public layers. They are built with random weights.
//!
//! ```
//! use tinsmith_models::layers::tensor::{Result, Tensor};
//! use tinsmith_models::layers::{Context, Layer};
//! use tinsmith_models::{Gpt2, TransformerConfig};
//!
//! # fn main() -> Result<()> {
//! let mut config = TransformerConfig::gpt2();
//! (config.vocabulary, config.width, config.heads, config.layers) = (100, 32, 4, 2);
//! let model = Gpt2::new(&config)?;
//! let logits = model.forward(&Tensor::from_vec(vec![5, 17, 42], [1, 3])?, &mut Context::inference())?;
//! assert_eq!(logits.shape(), [1, 3, 100]);
//! # Ok(())
//! # }
//! ```

mod bert;
mod gpt2;
mod resnet;
mod transformer;

pub use bert::{Bert, BertClassifier};
pub use gpt2::Gpt2;
pub use resnet::{ResNet, ResNetConfig};
pub use tinsmith_layers as layers;
pub use transformer::TransformerConfig;
