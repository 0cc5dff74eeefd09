//! Stock layers, losses and models as Keras's specs, and back.
//!
//! A stock layer lists its options in `configured!` beside its type, has `impl_spec!();` in its `impl Layer`, and has a
//! line in `registry.rs`. Its `Module` visits its weights in Keras's order. If Keras calls it with more than one
//! tensor it has `signature`, `set_up_for` and `call` too, as attention does; if Keras keeps its weights in a
//! sublayer it has `variables`.

mod activation;
mod initializer;
mod loss;
mod read;
mod registry;
pub(crate) mod windows;
mod write;

pub use loss::{loss_classes, loss_from_value};
pub(crate) use read::read_wrapped;
pub use read::{model_from_value, unsupported_layers};
pub use registry::layer_classes;
pub(crate) use registry::read_inner;
pub use write::model_to_value;
pub(crate) use write::{functional_spec, sequential_spec, with_common_options};

use crate::Precision;

/// A layer whose weights are halves too computes the same. Here its weights are widened, so that training can move them.
const POLICIES: &[(&str, Precision)] = &[
    ("float32", Precision::F32),
    ("mixed_float16", Precision::Mixed),
    ("mixed_bfloat16", Precision::MixedBF16),
    ("float16", Precision::Mixed),
    ("bfloat16", Precision::MixedBF16),
];

/// The `spec` method of a layer or loss that is `Configured`.
macro_rules! impl_spec {
    () => {
        fn spec(&self) -> tinsmith_tensor::Result<tinsmith_formats::Spec> {
            Ok(tinsmith_formats::Configured::to_spec(self)?)
        }
    };
}
pub(crate) use impl_spec;
