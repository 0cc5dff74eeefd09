//! Tensors for Tinsmith: eager code, planned execution.
//!
//! An operation checks its operands at once and joins this thread's queue. The queue runs, fused, when a value is
//! read. There is nothing to compile. A step that never changes can be captured as a [`Program`], and run again with
//! none of your code.
//!
//! ```
//! use tinsmith_tensor::{Result, Tensor};
//!
//! # fn main() -> Result<()> {
//! let x = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], [2, 2])?;
//! let y = (x.matmul(&x)? * 0.5 + &x)?.sum(-1)?;
//! assert_eq!(y.to_vec::<f32>()?, [11.5, 25.5]);
//! # Ok(())
//! # }
//! ```
//!
//! Operators give a `Result` and take one as either operand, provided that the other is a tensor.
//! Types combine as in Keras: bools become integers, and integers floats (see [`DType::promote`]). A plain number
//! takes the tensor's type where it fits.

mod axes;
mod choice;
mod cond;
mod create;
mod device;
mod display;
mod distributions;
mod element;
mod gradients;
mod host;
mod limit;
mod module;
mod ops;
mod param;
mod quantize;
mod random;
mod runtime;
mod scopes;
mod setting;
mod tensor;
mod tuning;

#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod watch;

pub use axes::{Axes, Index, Keep};
#[doc(hidden)]
pub use choice::share_machine;
pub use choice::{DeviceChoice, close_gpus, leave_exit_to_host};
pub use cond::cond;
#[doc(hidden)]
pub use cond::{Branches, if_branch_is_taken};
pub use device::{Device, Usage};
pub use element::*;
pub use gradients::Gradients;
#[doc(hidden)]
pub use limit::Kept;
pub use limit::set_memory_limit;
pub use module::{Module, Visitor};
pub use ndarray;
#[doc(hidden)]
pub use ops::einsum_labels;
pub use ops::{ANY, AttentionOptions, INFER, Interpolation, Operand, Padding, PerAxis, Sliding};
pub use ops::{QuantileMethod, Side};
pub use param::Param;
#[doc(hidden)]
pub use quantize::quantize;
pub use random::Random;
pub use runtime::Program;
#[doc(hidden)]
pub use runtime::{Term, formula};
#[doc(hidden)]
pub use setting::Setting;
pub use tensor::Tensor;
#[doc(hidden)]
pub use tinsmith_graph::Detail;
#[doc(hidden)]
pub use tinsmith_graph::fallback::FallbackPermit;
pub use tinsmith_graph::{Bytes, DType, Error, ErrorKind, Result};
#[doc(inline)]
#[doc(hidden)]
pub use tuning::TuningKept;
pub use watch::debug_nan;
