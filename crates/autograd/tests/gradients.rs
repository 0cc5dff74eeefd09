//! Differentiation as a user meets it. `cargo xtask verify` checks each rule against finite differences.

use tinsmith_autograd::tensor::{DType, Device, ErrorKind, Param, Result, Sliding, Tensor};
use tinsmith_autograd::{custom_gradient, grad, value_and_grad, value_and_grad_of, value_and_grad_with};

fn vector(values: &[f32]) -> Result<Tensor> {
    Tensor::from_vec(values.to_vec(), [values.len()])
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

#[test]
fn parameters_get_their_gradients_and_tied_ones_add_up() -> Result<()> {
    let (weight, bias) = (Param::new(vector(&[1.0, 2.0])?)?, Param::new(Tensor::scalar(0.5)?)?);
    let model = [weight.clone(), bias.clone(), weight.clone()];
    let (loss, predictions, gradients) = value_and_grad_with(&model, || {
        let predictions = (model[0].value() * model[2].value() + bias.value())?;
        Ok((predictions.sum(..)?, predictions))
    })?;
    assert_eq!((values(&loss), values(&predictions)), (vec![6.0], vec![1.5, 4.5]));
    let found: Vec<_> = gradients.iter().map(|(param, gradient)| (param.clone(), values(gradient))).collect();
    assert_eq!(found, [(weight, vec![2.0, 4.0]), (bias, vec![2.0])]);
    Ok(())
}

#[test]
fn parameters_made_from_one_tensor_are_still_two() -> Result<()> {
    let start = vector(&[3.0])?;
    let model = (Param::new(start.clone())?, Param::new(start.clone())?);
    let (_, gradients) = value_and_grad(&model, || model.0.value() * 2.0 + (model.1.value() * &start)?)?;
    assert_eq!(Vec::from_iter(gradients.iter().flat_map(|(_, gradient)| values(gradient))), [2.0, 3.0]);
    Ok(())
}

#[test]
fn frozen_unused_and_state_parameters_get_none() -> Result<()> {
    let weight = || Param::new(vector(&[2.0])?);
    let [used, frozen, unused, state] = [weight()?, weight()?, weight()?, Param::state(vector(&[2.0])?)?];
    frozen.set_trainable(false);
    let model = [&used, &frozen, &unused, &state];
    let (_, gradients) = value_and_grad(&model, || used.value() * frozen.value() * state.value())?;
    assert_eq!((gradients.iter().len(), values(gradients.get(&used).unwrap())), (1, vec![4.0]));

    let error = value_and_grad(&model, || used.value().stop_gradient() * frozen.value()).unwrap_err();
    assert_eq!(error.message(), "value_and_grad: the loss depends on none of the trainable parameters: `0`, `2`");
    Ok(())
}

#[test]
fn an_input_is_not_confused_with_the_same_tensor_elsewhere() -> Result<()> {
    let x = vector(&[3.0])?;
    let (_, [first, second, unused]) = value_and_grad_of([&x, &x, &x], |[a, b, _]| a.square() * b * &x)?;
    assert_eq!([values(&first), values(&second), values(&unused)], [[54.0], [27.0], [0.0]]);
    assert_eq!(values(&grad(&x, |x| Ok(x.clone()))?), [1.0]);
    Ok(())
}

#[test]
fn calls_nest_to_any_order() -> Result<()> {
    let x = vector(&[2.0])?;
    assert_eq!(values(&grad(&x, |x| grad(x, |x| grad(x, |x| x.pow(4))))?), [48.0]);
    // d/dx (x · d/dy (x + y)) is 1. Mixing the two tapes up gives 2.
    assert_eq!(values(&grad(&x, |x| x * grad(x, |y| x + y))?), [1.0]);
    Ok(())
}

#[test]
fn a_gradient_penalty_reaches_the_parameters() -> Result<()> {
    let (weight, x) = (Param::new(vector(&[1.0, -2.0])?)?, vector(&[3.0, 1.0])?);
    // The slope is 2wx, so the penalty is 4w²x² and its gradient 8wx².
    let penalty = || grad(&x, |x| (x.square()? * weight.value())?.sum(..))?.square()?.sum(..);
    assert_eq!(values(value_and_grad(&weight, penalty)?.1.get(&weight).unwrap()), [72.0, -16.0]);
    Ok(())
}

#[test]
fn nothing_flows_through_a_stop_an_integer_or_an_earlier_call() -> Result<()> {
    let x = vector(&[3.0])?;
    assert_eq!(values(&grad(&x, |x| x * x.stop_gradient())?), [3.0]);
    assert_eq!(values(&grad(&x, |x| x * x.cast(DType::I32))?), [3.0]);
    assert_eq!(values(&grad(&x, |x| grad(x, |x| x.square()? * x.stop_gradient()))?), [6.0]);
    let weight = Param::new(x)?;
    let (earlier, _) = value_and_grad(&weight, || weight.value().square())?;
    assert_eq!(values(value_and_grad(&weight, || weight.value() * &earlier)?.1.get(&weight).unwrap()), [9.0]);
    Ok(())
}

#[test]
fn kinks_follow_keras() -> Result<()> {
    let x = vector(&[-1.0, 0.0, 1.0, 1.0])?;
    let slope = |function: fn(&Tensor) -> Result<Tensor>| values(&grad(&x, |x| function(x)?.sum(..)).unwrap());
    assert_eq!(slope(Tensor::relu), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(slope(Tensor::abs), [-1.0, 0.0, 1.0, 1.0]);
    assert_eq!(slope(Tensor::softplus)[1], 0.5);
    assert_eq!(slope(|x| x.max(..)), [0.0, 0.0, 0.5, 0.5]);
    assert_eq!(slope(|x| x.maximum(0)), [0.0, 0.5, 1.0, 1.0]);
    assert_eq!(slope(|x| x.clip(0, 1)), [0.0, 1.0, 1.0, 1.0]);
    assert_eq!(slope(|x| x.prod(..)), [0.0, -1.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_maximum_of_halves_passes_its_gradient_to_a_constant() -> Result<()> {
    let x = vector(&[0.0, 1.0])?.cast(DType::F16)?;
    let floor = Tensor::full([2], 0.1)?.cast(DType::F16)?;
    let (_, [for_x, for_floor]) = value_and_grad_of([&x, &floor], |[x, floor]| {
        let raised = x.maximum(floor * 3.0)?;
        Device::cpu().flush()?;
        raised.sum(..)
    })?;
    assert_eq!([values(&for_x), values(&for_floor)], [[0.0, 1.0], [3.0, 0.0]]);
    Ok(())
}

#[test]
fn gradients_keep_their_inputs_type_and_device() -> Result<()> {
    let other = Device::from_backend(tinsmith_reference::Reference::default());
    let x = vector(&[3.0])?.cast(DType::F16)?;
    let gradient = grad(&x, |x| (x * vector(&[2.0]))?.to_device(&other)?.square())?;
    assert_eq!((gradient.dtype(), gradient.device(), values(&gradient)), (DType::F16, x.device(), vec![24.0]));
    Ok(())
}

#[test]
fn a_custom_rule_replaces_the_true_one_and_can_be_differentiated() -> Result<()> {
    let product = |a: &Tensor, b: &Tensor| {
        custom_gradient([a, b], |[a, b]| a * b, |g, [a, _], y| Ok([(g * a.square())?, (g * y)?]))
    };
    let (a, b) = (vector(&[3.0])?, vector(&[5.0])?);
    let (value, [for_a, for_b]) = value_and_grad_of([&a, &b], |[a, b]| product(a, b)? * 2.0)?;
    assert_eq!([values(&value), values(&for_a), values(&for_b)], [[30.0], [18.0], [30.0]]);
    assert_eq!(values(&grad(&a, |a| grad(a, |a| product(a, &b)))?), [6.0]);
    Ok(())
}

#[test]
fn misuse_is_an_error_on_the_callers_line() -> Result<()> {
    let x = vector(&[1.0, 2.0])?;
    let misshapen = |x: &Tensor| custom_gradient([x], |[x]| x.sum(..), |g, _, _| Ok([g.clone()]));
    let attempts = [
        (grad(&x, Tensor::exp), "grad: the closure must give one float, such as a mean, not [2] f32"),
        (grad(&x, |x| x.argmax(0)), "grad: the closure must give one float, such as a mean, not [] i32"),
        (grad(&Tensor::scalar(1)?, Tensor::exp), "grad: only plain floats have gradients, but the input [] holds i32"),
        (grad(&x, misshapen), "custom_gradient: input 0 is [2] f32, but its gradient is [] f32"),
    ];
    for (attempt, message) in attempts {
        let error = attempt.unwrap_err();
        assert_eq!((error.kind(), error.message()), (ErrorKind::Gradient, message));
        assert!(error.to_string().contains(file!()), "{error}");
    }
    Ok(())
}

#[test]
fn a_panic_in_the_closure_leaves_the_thread_usable() -> Result<()> {
    let attempt =
        || grad(&Tensor::scalar(1.0)?, |x| custom_gradient([x], |_| panic!("on purpose"), |g, _, _| Ok([g.clone()])));
    assert!(std::panic::catch_unwind(attempt).is_err());
    assert_eq!(values(&grad(&vector(&[3.0])?, Tensor::square)?), [6.0]);
    Ok(())
}

#[test]
fn an_input_keeps_its_attachment() -> Result<()> {
    let x = Tensor::ones([1, 2, 1])?.with_attachment(Tensor::from_vec(vec![true, false], [1, 2])?);
    let masked_sum = |x: &Tensor| (x * x.attachment::<Tensor>().expect("the mask").expand_dims(-1))?.sum(..);
    assert_eq!(values(&grad(&x, masked_sum)?), [1.0, 0.0]);
    Ok(())
}

#[test]
fn a_stepped_slice_spreads_its_gradient() -> Result<()> {
    let weighted = |x: &Tensor| (x.slice_step(0, 1.., 3)? * vector(&[2.0, 3.0]))?.sum(..);
    assert_eq!(values(&grad(&Tensor::ones([6])?, weighted)?), [0.0, 2.0, 0.0, 0.0, 3.0, 0.0]);
    Ok(())
}

#[test]
fn a_norm_has_a_gradient_at_zero_and_does_not_overflow_halves() -> Result<()> {
    let rows = Tensor::from_vec(vec![0.0, 0.0, 3.0, -4.0], [2, 2])?;
    assert_eq!(values(&grad(&rows, |x| x.norm(-1)?.sum(..))?), [0.0, 0.0, 0.6, -0.8]);
    let length = vector(&[3000.0, 4000.0])?.cast(DType::F16)?.norm(..)?;
    assert_eq!((length.dtype(), values(&length)), (DType::F16, vec![5000.0]));
    Ok(())
}

#[test]
fn second_derivatives_pass_through_a_convolution_whose_gradient_is_a_slice() -> Result<()> {
    let (x, kernel) = (Tensor::ones([1, 3, 1])?, Tensor::ones([2, 1, 1])?);
    let loss = |x: &Tensor| {
        let y = x.conv(&kernel, &Sliding::new())?;
        Tensor::concat([&y, &y.zeros_like()], 2)?.square()?.sum(..)
    };
    // The loss is (a + b)² + (b + c)², and these are the sums of its Hessian's rows.
    assert_eq!(values(&grad(&x, |x| grad(x, loss)?.sum(..))?), [4.0, 8.0, 4.0]);
    Ok(())
}
