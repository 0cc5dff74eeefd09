//! Deep learning for Keras users, on the CPU and on any GPU through wgpu.
//!
//! ```
//! use tinsmith::prelude::*;
//!
//! # fn main() -> Result<()> {
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mnist-sample");
//! set_seed(1);
//! let (train, test) = datasets::mnist(folder)?;
//! let model = Sequential::new([28, 28])
//!     .add(Flatten::new())
//!     .add(Dense::new(128).activation(Relu))
//!     .add(Dropout::new(0.2))
//!     .add(Dense::new(10).activation(Softmax))
//!     .build()?;
//! let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default()).metric(Accuracy);
//! trainer.fit(&model, &train).epochs(2).run()?;
//! assert!(trainer.evaluate(&model, &test)?.get("accuracy")? > 0.85);
//!
//! // A loop of your own is as fast.
//! let (mut adam, mut context) = (Adam::default(), Context::training(next_seed()));
//! for batch in train.batches(32).shuffle(next_seed()) {
//!     let Batch { x, y, .. } = batch?;
//!     let (_loss, gradients) = value_and_grad(&model, || cross_entropy(&model.forward(&x, &mut context)?, &y))?;
//!     adam.step(gradients)?;
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Everything runs on the CPU until another device is made current, as by `Device::auto().make_current()`.
//!
//! # Features
//!
//! Both are on by default: `wgpu`, the GPU back end, and `download`, which fetches public data sets.

pub use tinsmith_autograd as autograd;
pub use tinsmith_data as data;
pub use tinsmith_layers as layers;
pub use tinsmith_optim as optim;
pub use tinsmith_tensor as tensor;
pub use tinsmith_tensor::ndarray;
pub use tinsmith_train as train;

/// What most programs need.
pub mod prelude {
    pub use tinsmith_autograd::{grad, value_and_grad, value_and_grad_with};
    pub use tinsmith_data::{Batch, Dataset, datasets};
    pub use tinsmith_layers::Activation::{Gelu, LeakyRelu, Relu, Sigmoid, Silu, Softmax, Tanh};
    pub use tinsmith_layers::{
        Activation, BinaryCrossentropy, CategoricalCrossentropy, Context, Dense, Dropout, Flatten, Initializer, Layer,
        Loss, MeanSquaredError, Sequential, SparseCategoricalCrossentropy, cross_entropy, mean_squared_error,
        next_seed, set_seed,
    };
    pub use tinsmith_optim::{Adagrad, Adam, AdamW, Sgd};
    pub use tinsmith_tensor::{DType, Device, Keep, Module, Param, Random, Result, Tensor, impl_module};
    pub use tinsmith_train::{Accuracy, Trainer, predict};
}
