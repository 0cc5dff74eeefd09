//! Optimizers for Tinsmith, by Keras's formulas and with its defaults.
//!
//! ```
//! use tinsmith_optim::Adam;
//! use tinsmith_optim::tensor::{Gradients, Param, Result, Tensor};
//!
//! # fn main() -> Result<()> {
//! let weight = Param::new(Tensor::scalar(1.0)?)?;
//! let mut adam = Adam::new(0.1);
//! for _ in 0..200 {
//!     // The gradient of (w - 3)², which `tinsmith-autograd` would work out.
//!     let gradient = ((weight.value() - 3.0)? * 2.0)?;
//!     adam.step(Gradients::from_iter([(weight.clone(), gradient)]))?;
//! }
//! assert!((weight.value().item::<f32>()? - 3.0).abs() < 0.01);
//! # Ok(())
//! # }
//! ```
//!
//! [`Rule`] shows how to write an optimizer of your own.

#[macro_use]
mod stock;

mod adagrad;
mod adam;
mod checkpoint;
mod moments;
mod optimizer;
mod options;
mod rule;
mod saved;
mod scaling;
pub mod schedules;
mod sgd;
mod slots;
mod spec;
mod squares;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use moments::{Adamax, Lamb, Lion, Nadam, RectifiedAdam};
pub use optimizer::Optimizer;
pub use rule::{Rule, Step};
#[doc(hidden)]
pub use saved::SavedState;
pub use sgd::SGD;
#[doc(hidden)]
pub use spec::optimizer_from_value;
pub use squares::{Adadelta, Adafactor, Ftrl, RMSprop};
pub use tinsmith_tensor as tensor;
