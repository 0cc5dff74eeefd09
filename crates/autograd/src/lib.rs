//! Automatic differentiation for Tinsmith's tensors.
//!
//! Operations are recorded only inside the closure that is being differentiated, so there is no mode to switch,
//! no gradient to zero, and a stored loss keeps nothing alive. Calls nest, which gives higher orders.
//!
//! ```
//! use tinsmith_autograd::tensor::{Param, Result, Tensor};
//! use tinsmith_autograd::{grad, value_and_grad};
//!
//! # fn main() -> Result<()> {
//! let weight = Param::new(Tensor::scalar(3.0)?)?;
//! let (loss, gradients) = value_and_grad(&weight, || weight.value().square())?;
//! assert_eq!((loss.item::<f32>()?, gradients.get(&weight).unwrap().item::<f32>()?), (9.0, 6.0));
//!
//! let curvature = grad(&Tensor::scalar(2.0)?, |x| grad(x, |x| x * x * x))?;
//! assert_eq!(curvature.item::<f32>()?, 12.0);
//! # Ok(())
//! # }
//! ```

mod attention;
mod custom;
mod differentiate;
mod gradient_tape;
mod norm;
mod recurrence;
mod rules;
mod tape;

pub use custom::custom_gradient;
#[doc(hidden)]
pub use custom::with_gradient_rule;
pub use differentiate::{grad, value_and_grad, value_and_grad_of, value_and_grad_with};
#[doc(hidden)]
pub use gradient_tape::GradientTape;
pub use tinsmith_tensor as tensor;
