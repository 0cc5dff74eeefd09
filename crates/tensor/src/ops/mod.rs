//! The operations on tensors.

mod activation;
mod apply;
mod attention;
mod bits;
mod conv;
mod elementwise;
mod index;
mod join;
mod matmul;
mod norm;
mod operand;
mod operators;
mod pool;
mod reduce;
mod resize;
mod sliding;
mod softmax;
mod sort;
mod view;

pub use attention::AttentionOptions;
pub use operand::Operand;
pub use resize::Interpolation;
pub use sliding::{Padding, PerAxis, Sliding};
pub use view::{ANY, INFER};
