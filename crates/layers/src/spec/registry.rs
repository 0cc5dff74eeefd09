//! The layers that a file may name.

use tinsmith_formats::{Config, Configured, Spec, Value};
use tinsmith_tensor::Result;

use crate::Layer;

type Reader = fn(&mut Config<'_>) -> Result<Box<dyn Layer>>;

/// The table of readers. An entry is a type that has the name of Keras's class, or else `Class = reader`.
macro_rules! layer_readers {
    (@ $class:ident) => { read::<crate::$class> };
    (@ $class:ident = $read:expr) => { $read };
    ($($class:ident $(= $read:expr)?),* $(,)?) => { &[$((stringify!($class), layer_readers!(@ $class $(= $read)?))),*] };
}

const LAYERS: &[(&str, Reader)] = layer_readers! {
    // Core
    Dense, EinsumDense, Embedding, Identity, Masking,
    // Activation
    Activation, ELU, LeakyReLU, PReLU, ReLU, Softmax = read::<crate::SoftmaxAlong>,
    // Convolution
    Conv1D, Conv2D, Conv3D, Conv1DTranspose, Conv2DTranspose, Conv3DTranspose, DepthwiseConv1D, DepthwiseConv2D,
    SeparableConv1D, SeparableConv2D,
    // Pooling
    MaxPooling1D, MaxPooling2D, MaxPooling3D, AveragePooling1D, AveragePooling2D, AveragePooling3D,
    GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D,
    GlobalAveragePooling1D, GlobalAveragePooling2D, GlobalAveragePooling3D,
    AdaptiveAveragePooling1D, AdaptiveAveragePooling2D, AdaptiveAveragePooling3D,
    AdaptiveMaxPooling1D, AdaptiveMaxPooling2D, AdaptiveMaxPooling3D,
    // Normalization
    BatchNormalization, GroupNormalization, LayerNormalization, RMSNormalization, UnitNormalization,
    SpectralNormalization = crate::SpectralNormalization::read,
    // Recurrent
    SimpleRNN, LSTM, GRU, Bidirectional = crate::recurrent::read_bidirectional, RNN = crate::recurrent::read_rnn,
    ConvLSTM1D, ConvLSTM2D, ConvLSTM3D, TimeDistributed = crate::TimeDistributed::read,
    // Attention
    Attention, AdditiveAttention,
    MultiHeadAttention, GroupQueryAttention, GroupedQueryAttention = read::<crate::GroupQueryAttention>,
    // Merging
    Add, Subtract, Multiply, Average, Maximum, Minimum, Concatenate, Dot,
    // Regularization
    ActivityRegularization, AlphaDropout, Dropout, GaussianDropout, GaussianNoise,
    SpatialDropout1D, SpatialDropout2D, SpatialDropout3D,
    // Reshaping
    Flatten, Reshape, UpSampling1D, UpSampling2D, UpSampling3D, ZeroPadding1D, ZeroPadding2D, ZeroPadding3D,
    Cropping1D, Cropping2D, Cropping3D, Permute, RepeatVector,
    // Preprocessing
    CenterCrop, Normalization, Rescaling, Resizing,
    RandomBrightness, RandomContrast, RandomCrop, RandomFlip, RandomRotation, RandomTranslation, RandomZoom,
};

/// Internal: the classes of the layers that a file may name.
#[doc(hidden)]
pub fn layer_classes() -> impl Iterator<Item = &'static str> {
    LAYERS.iter().map(|(class, _)| *class)
}

fn read<L: Layer + Configured + 'static>(config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
    Ok(Box::new(L::from_config(config)?))
}

/// Reads a layer, and leaves to the caller the options that all layers have: `name`, `trainable` and `dtype`.
pub(super) fn read_layer(spec: &Spec, config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
    let Some((_, read)) = LAYERS.iter().find(|(class, _)| *class == spec.class_name()) else {
        return Err(spec.unsupported("layer").into());
    };
    read(config)
}

/// A layer that is a part of another, whose name, precision and trainable flag it follows.
pub(crate) fn read_inner<L: Configured>(spec: &Spec, is_trainable: bool) -> std::io::Result<L> {
    spec.read(|config| {
        ["name", "dtype"].into_iter().for_each(|option| config.harmless(option));
        if is_trainable {
            config.only("trainable", Value::Bool(true))?;
        }
        config.harmless("trainable");
        L::from_config(config)
    })
}
