//! Stock layers and losses as Keras's specs, and back.
//!
//! A stock layer lists its options in `configured!` beside its type, has `stock!();` in its `impl Layer`, and has a
//! line in `registry.rs`. Its `Module` visits its weights in Keras's order.

mod activation;
mod initializer;
mod loss;
mod registry;

pub use loss::loss_from_value;
pub use registry::layer_from_spec;

/// The `spec` method of a layer or loss that is `Configured`.
macro_rules! stock {
    () => {
        fn spec(&self) -> tinsmith_tensor::Result<tinsmith_formats::Spec> {
            Ok(tinsmith_formats::Configured::to_spec(self)?)
        }
    };
}
pub(crate) use stock;
