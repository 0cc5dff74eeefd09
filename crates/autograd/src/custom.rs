//! Gradient rules of the user's own.

use std::panic::Location;
use std::rc::Rc;

use tinsmith_tensor::record::{Call, composite_many};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor, watch};

use crate::rules::Rule;

type Backward = dyn Fn(&Tensor, &[Tensor], &Tensor) -> Result<Vec<Tensor>>;

pub(crate) struct CustomRule {
    backward: Rc<Backward>,
    location: &'static Location<'static>,
}

/// Runs `forward`, with `backward` as its gradient rule.
///
/// `backward` receives the result's gradient, the inputs and the result, and returns a gradient for each input, of
/// that input's shape and type. Gradients reach `inputs` only, not tensors that `forward` captures.
///
/// ```
/// use tinsmith_autograd::{custom_gradient, grad, tensor::Tensor};
///
/// // Rounding, with the gradient passed straight through.
/// let round = |x: &Tensor| custom_gradient([x], |[x]| x.round(), |gradient, _, _| Ok([gradient.clone()]));
/// assert_eq!(grad(&Tensor::scalar(0.3)?, |x| round(x)? * 5.0)?.item::<f32>()?, 5.0);
/// # Ok::<(), tinsmith_autograd::tensor::Error>(())
/// ```
#[track_caller]
pub fn custom_gradient<const N: usize>(
    inputs: [&Tensor; N],
    forward: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
    backward: impl Fn(&Tensor, [&Tensor; N], &Tensor) -> Result<[Tensor; N]> + 'static,
) -> Result<Tensor> {
    let backward = Rc::new(move |gradient: &Tensor, inputs: &[Tensor], output: &Tensor| {
        let _scope = watch::user_code();
        backward(gradient, std::array::from_fn(|index| &inputs[index]), output).map(Vec::from)
    });
    let rule = CustomRule { backward, location: Location::caller() };
    let forward = || {
        let _scope = watch::user_code();
        Ok(vec![forward(inputs)?])
    };
    Ok(composite_many(Call::Custom(&rule), &inputs, forward)?.swap_remove(0))
}

impl CustomRule {
    pub fn bind(&self, inputs: &[&Tensor], output: &Tensor) -> Rule {
        let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
        let (backward, location, output) = (self.backward.clone(), self.location, output.clone());
        Rule::all(move |gradient| {
            let gradients = backward(gradient, &inputs, &output)?;
            let describe = |tensor: &Tensor| format!("{:?} {}", tensor.shape(), tensor.dtype());
            for (index, (input, gradient)) in inputs.iter().zip(&gradients).enumerate() {
                if input.dtype().is_float() && (input.shape(), input.dtype()) != (gradient.shape(), gradient.dtype()) {
                    let reason =
                        format!("input {index} is {}, but its gradient is {}", describe(input), describe(gradient));
                    return Err(Error::new(ErrorKind::Gradient, "custom_gradient", reason).at(location));
                }
            }
            Ok(gradients)
        })
    }
}
