//! Gradient rules of the user's own.

use std::panic::Location;
use std::rc::Rc;

use tinsmith_tensor::record::{Call, composite_many};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor, watch};

use crate::rules::{Rule, or_zeros};

/// From the results' gradients, the inputs and the results to the inputs' gradients.
type Backward = dyn Fn(&[Tensor], &[Tensor], &[Tensor]) -> Result<Vec<Option<Tensor>>>;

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
    let backward = Rc::new(move |gradients: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]| {
        let _scope = watch::user_code();
        let found = backward(&gradients[0], std::array::from_fn(|index| &inputs[index]), &outputs[0])?;
        Ok(found.map(Some).into())
    });
    let rule = CustomRule { backward, location: Location::caller() };
    let forward = || {
        let _scope = watch::user_code();
        Ok(vec![forward(inputs)?])
    };
    Ok(composite_many(Call::Custom(&rule), &inputs, forward)?.swap_remove(0))
}

/// Internal: `outputs`, which have been computed from `inputs` already, with `backward` as their only gradient rule.
/// It receives a gradient for each output, and gives one or none for each input.
#[track_caller]
pub fn with_gradient_rule(
    inputs: &[Tensor],
    outputs: Vec<Tensor>,
    backward: impl Fn(&[Tensor]) -> Result<Vec<Option<Tensor>>> + 'static,
) -> Result<Vec<Tensor>> {
    let rule =
        CustomRule { backward: Rc::new(move |gradients, _, _| backward(gradients)), location: Location::caller() };
    composite_many(Call::Custom(&rule), &Vec::from_iter(inputs), || Ok(outputs))
}

impl CustomRule {
    pub fn bind(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Rule {
        let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
        let (backward, location, outputs) = (self.backward.clone(), self.location, outputs.to_vec());
        Rule::Joint(Box::new(move |given, _| {
            let zeros = Vec::from_iter(outputs.iter().map(Tensor::zeros_like));
            let gradients = backward(&Vec::from_iter(or_zeros(given, &zeros).cloned()), &inputs, &outputs)?;
            let error = |reason| Error::new(ErrorKind::Gradient, "custom_gradient", reason).at(location);
            if gradients.len() != inputs.len() {
                return Err(error(format!("it has {} inputs, but gives {} gradients", inputs.len(), gradients.len())));
            }
            let describe = |tensor: &Tensor| format!("{:?} {}", tensor.shape(), tensor.dtype());
            for (index, (input, gradient)) in inputs.iter().zip(&gradients).enumerate() {
                let Some(gradient) = gradient.as_ref().filter(|_| input.dtype().is_float()) else { continue };
                if (input.shape(), input.dtype()) != (gradient.shape(), gradient.dtype()) {
                    let [input, gradient] = [input, gradient].map(describe);
                    return Err(error(format!("input {index} is {input}, but its gradient is {gradient}")));
                }
            }
            Ok(gradients)
        }))
    }
}
