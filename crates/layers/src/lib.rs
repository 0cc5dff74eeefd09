//! Layers, initializers, losses and models for Tinsmith, with Keras's names and defaults.
//!
//! ```
//! use tinsmith_layers::tensor::{Module, Result, Tensor};
//! use tinsmith_layers::{Activation, Context, Dense, Flatten, Layer, Sequential};
//!
//! # fn main() -> Result<()> {
//! let model = Sequential::new([28, 28])
//!     .add(Flatten::new())
//!     .add(Dense::new(128).activation(Activation::Relu))
//!     .add(Dense::new(10))
//!     .build()?;
//! assert_eq!(model.named_params()[2].0, "dense_1/kernel");
//!
//! let logits = model.forward(&Tensor::ones([32, 28, 28])?, &mut Context::inference())?;
//! assert_eq!(logits.shape(), [32, 10]);
//! # Ok(())
//! # }
//! ```
//!
//! [`Layer`] shows how to write a model or a layer of your own.

mod activation;
mod context;
mod dense;
mod dropout;
mod flatten;
mod initializer;
mod layer;
mod loss;
mod seed;
mod sequential;

pub use activation::Activation;
pub use context::Context;
pub use dense::Dense;
pub use dropout::Dropout;
pub use flatten::Flatten;
pub use initializer::{Distribution, Fan, Initializer};
pub use layer::{Layer, Setup};
pub use loss::{
    BinaryCrossentropy, CategoricalCrossentropy, Loss, MeanSquaredError, SparseCategoricalCrossentropy, cross_entropy,
    mean_squared_error,
};
pub use seed::{next_seed, set_seed};
pub use sequential::Sequential;
pub use tinsmith_tensor as tensor;
