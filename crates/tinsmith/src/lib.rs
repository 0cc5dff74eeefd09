//! Deep learning for Keras users, on the CPU and on any GPU through wgpu.
//!
//! ```
//! use tinsmith::prelude::*;
//!
//! # fn main() -> Result<()> {
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/mnist-sample");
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
//! `fit`, `evaluate` and `predict` take the faster device, unless one has been named. A loop of your own runs on the
//! CPU until another device is made current, as by `Device::auto()?.make_current()`.
//!
//! # Features
//!
//! Two are on by default: `wgpu`, the GPU back end, and `download`, which fetches public data sets.
//! `mpi`, which trains on several machines, is off by default, since it links to a C library.
//! Off by default are `images`, which reads a folder of images, `hub`, which fetches pretrained models by name,
//! `text`, their tokenizers, and `onnx`, which exports models.

pub use tinsmith_autograd as autograd;
pub use tinsmith_data as data;
pub use tinsmith_distributed as distributed;
pub use tinsmith_finetune as finetune;
pub use tinsmith_layers as layers;
pub use tinsmith_models as models;
#[cfg(feature = "onnx")]
pub use tinsmith_onnx as onnx;
pub use tinsmith_optim as optim;
pub use tinsmith_profile as profile;
pub use tinsmith_tensor as tensor;
pub use tinsmith_tensor::ndarray;
pub use tinsmith_train as train;
pub use tinsmith_train::formats;

/// What most programs need.
pub mod prelude {
    pub use tinsmith_autograd::{grad, value_and_grad, value_and_grad_with};
    pub use tinsmith_data::{Batch, Dataset, Purpose, Reader, TextVectorization, datasets};
    pub use tinsmith_layers::Activation::{Gelu, LeakyRelu, Relu, Sigmoid, Silu, Softmax, Tanh};
    pub use tinsmith_layers::{
        ANY, Activation, ActivityRegularization, AdaptiveAveragePooling1D, AdaptiveAveragePooling2D,
        AdaptiveAveragePooling3D, AdaptiveMaxPooling1D, AdaptiveMaxPooling2D, AdaptiveMaxPooling3D, Add,
        AdditiveAttention, AlphaDropout, Attention, Average, AveragePooling1D, AveragePooling2D, AveragePooling3D,
        BatchNormalization, Bidirectional, BinaryCrossentropy, CategoricalCrossentropy, CenterCrop, Concatenate,
        Constraint, Context, Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose, ConvLSTM1D,
        ConvLSTM2D, ConvLSTM3D, Cropping1D, Cropping2D, Cropping3D, Dense, DepthwiseConv1D, DepthwiseConv2D, Dot,
        Dropout, ELU, EinsumDense, Embedding, Flatten, Functional, GRU, GaussianDropout, GaussianNoise,
        GlobalAveragePooling1D, GlobalAveragePooling2D, GlobalAveragePooling3D, GlobalMaxPooling1D, GlobalMaxPooling2D,
        GlobalMaxPooling3D, GroupNormalization, GroupQueryAttention, Huber, Identity, Initializer, LSTM, Layer,
        LayerNormalization, LeakyReLU, Loss, Masked, Masking, MaxPooling1D, MaxPooling2D, MaxPooling3D, Maximum,
        MeanAbsoluteError, MeanSquaredError, Minimum, MultiHeadAttention, Multiply, Normalization, PReLU, Permute,
        Precision, RMSNormalization, RandomBrightness, RandomContrast, RandomCrop, RandomFlip, RandomRotation,
        RandomTranslation, RandomZoom, ReLU, Recomputed, Regularizer, RepeatVector, Rescaling, Reshape, Resizing,
        SeparableConv1D, SeparableConv2D, Sequential, Setup, SharedLayer, SimpleRNN, SoftmaxAlong,
        SparseCategoricalCrossentropy, SpatialDropout1D, SpatialDropout2D, SpatialDropout3D, SpectralNormalization,
        Subtract, Symbol, TimeDistributed, UnitNormalization, UpSampling1D, UpSampling2D, UpSampling3D, ZeroPadding1D,
        ZeroPadding2D, ZeroPadding3D, cross_entropy, mean_squared_error, next_seed, recompute, set_seed,
    };
    pub use tinsmith_optim::{Adagrad, Adam, AdamW, Optimizer, RMSprop, Rule, SGD, Step, schedules};
    pub use tinsmith_profile::profile;
    pub use tinsmith_tensor::{
        DType, Device, Error, ErrorKind, Gradients, INFER, Keep, Module, Padding, Param, Program, Random, Result,
        Tensor, debug_nan, impl_module, set_memory_limit,
    };
    pub use tinsmith_train::{
        Accuracy, Fit, Head, History, Metric, Tally, TrainStep, Trainer, callbacks, load_model, load_weights, metrics,
        predict, save_model, save_weights,
    };
}
