//! The operations on tensors.

mod activation;
mod apply;
mod elementwise;
mod index;
mod join;
mod matmul;
mod operand;
mod operators;
mod reduce;
mod softmax;
mod view;

pub use activation::Squash;
pub use operand::Operand;
pub use view::INFER;
