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
//! [`Functional`] makes models that are not a plain stack. [`Layer`] shows how to write a model or a layer of your own.

mod activation;
mod adaptive;
mod attention;
mod constraint;
mod context;
mod conv;
mod dense;
mod dropout;
mod einsum_dense;
mod embedding;
mod flatten;
mod image;
mod initializer;
mod layer;
mod leaky_relu;
mod loss;
mod mask;
mod merging;
mod model;
mod norm;
mod numbers;
mod options;
mod pass_through;
mod pooling;
mod precision;
mod rearranging;
mod recompute;
mod rectifiers;
mod recurrent;
mod regularizer;
mod reshaping;
mod seed;
mod softmax;
mod spec;
mod wrappers;

pub use activation::Activation;
pub use adaptive::{
    AdaptiveAveragePooling, AdaptiveAveragePooling1D, AdaptiveAveragePooling2D, AdaptiveAveragePooling3D,
    AdaptiveMaxPooling, AdaptiveMaxPooling1D, AdaptiveMaxPooling2D, AdaptiveMaxPooling3D,
};
pub use attention::{AdditiveAttention, Attention, GroupQueryAttention, MultiHeadAttention};
pub use constraint::Constraint;
pub use context::Context;
pub use conv::{
    Conv, Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose, ConvTranspose, DepthwiseConv,
    DepthwiseConv1D, DepthwiseConv2D, SeparableConv, SeparableConv1D, SeparableConv2D,
};
pub use dense::Dense;
pub use dropout::{
    AlphaDropout, Dropout, GaussianDropout, GaussianNoise, SpatialDropout, SpatialDropout1D, SpatialDropout2D,
    SpatialDropout3D,
};
pub use einsum_dense::EinsumDense;
pub use embedding::Embedding;
pub use flatten::Flatten;
pub use image::{
    CenterCrop, Factor, FillMode, RandomBrightness, RandomContrast, RandomCrop, RandomFlip, RandomRotation,
    RandomTranslation, RandomZoom,
};
pub use initializer::{Distribution, Fan, Initializer};
pub use layer::{Layer, Setup};
pub use leaky_relu::LeakyReLU;
#[doc(hidden)]
pub use loss::Targets;
pub use loss::{
    BinaryCrossentropy, BinaryFocalCrossentropy, CategoricalCrossentropy, CategoricalFocalCrossentropy,
    CategoricalHinge, ContrastiveLoss, CosineSimilarity, Hinge, Huber, KLDivergence, LogCosh, Loss, MeanAbsoluteError,
    MeanAbsolutePercentageError, MeanSquaredError, MeanSquaredLogarithmicError, Poisson, Reduction,
    SparseCategoricalCrossentropy, SquaredHinge, TripletHardLoss, TripletSemiHardLoss, cross_entropy,
    mean_squared_error,
};
pub use mask::Masked;
#[doc(hidden)]
pub use mask::OutputActivation;
pub use merging::{Add, Average, Concatenate, Dot, Maximum, Minimum, Multiply, Subtract};
#[doc(hidden)]
pub use model::DROPS_MASK;
pub use model::{ANY, Functional, Input, Sequential, SharedLayer, Summary, Symbol};
pub use norm::{
    BatchNormalization, GroupNormalization, LayerNormalization, Normalization, RMSNormalization, Rescaling,
    UnitNormalization,
};
pub use pass_through::{ActivityRegularization, Identity, Masking};
pub use pooling::{
    AveragePooling, AveragePooling1D, AveragePooling2D, AveragePooling3D, GlobalAveragePooling, GlobalAveragePooling1D,
    GlobalAveragePooling2D, GlobalAveragePooling3D, GlobalMaxPooling, GlobalMaxPooling1D, GlobalMaxPooling2D,
    GlobalMaxPooling3D, MaxPooling, MaxPooling1D, MaxPooling2D, MaxPooling3D,
};
pub use precision::Precision;
pub use rearranging::{Cropping, Cropping1D, Cropping2D, Cropping3D, Permute, RepeatVector};
pub use recompute::{Recomputed, recompute};
pub use rectifiers::{ELU, PReLU, ReLU};
pub use recurrent::{
    Bidirectional, ConvLSTM, ConvLSTM1D, ConvLSTM2D, ConvLSTM3D, GRU, LSTM, MergeMode, Recurrent, SimpleRNN,
};
#[doc(hidden)]
pub use recurrent::{Recurrence, RecurrentWeights};
pub use regularizer::Regularizer;
pub use reshaping::{
    Reshape, Resizing, UpSampling, UpSampling1D, UpSampling2D, UpSampling3D, ZeroPadding, ZeroPadding1D, ZeroPadding2D,
    ZeroPadding3D,
};
#[doc(hidden)]
pub use seed::{is_seeded, with_blank_weights};
pub use seed::{next_seed, set_seed};
pub use softmax::SoftmaxAlong;
#[doc(hidden)]
pub use spec::{layer_classes, loss_classes, loss_from_value, model_from_value, model_to_value, unsupported_layers};
pub use tinsmith_tensor as tensor;
pub use wrappers::{SpectralNormalization, TimeDistributed};
#[doc(hidden)]
pub use {model::outline, norm::Unadapted, recurrent::STATES};
