//! Activation checkpointing.

use tinsmith_autograd::{grad, value_and_grad};
use tinsmith_layers::Masked;
use tinsmith_layers::*;
use tinsmith_tensor::{Device, Param, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::{normal, values};

on_every_device!(a_recomputed_block_trains_as_a_plain_one, recomputing_lowers_the_peak);

fn stack(shape: &[usize], count: usize, recomputed: bool, block: fn() -> Sequential) -> Result<Sequential> {
    set_seed(1);
    let add = |model: Sequential, _| if recomputed { model.add(Recomputed::new(block())) } else { model.add(block()) };
    (0..count).fold(Sequential::new(shape), add).build()
}

/// The same dropout masks, every gradient, the mask passed on, and moving statistics written once.
fn a_recomputed_block_trains_as_a_plain_one(_: &Device) -> Result<()> {
    let block = || {
        let inner = Recomputed::new(Sequential::default().add(Dropout::new(0.5)).add(Dense::new(4)));
        (Sequential::default().add(Dense::new(6).activation(Activation::Tanh)))
            .add(BatchNormalization::new().momentum(0.5))
            .add(inner)
            .add(Dropout::new(0.25))
    };
    let x = normal([4, 3, 4], 1)?.with_mask(Some(&normal([4, 3], 2)?.greater(-0.5)?));
    let results = |recomputed| {
        let (model, mut context) = (stack(&[3, 4], 2, recomputed, block)?, Context::training(7));
        let mut numbers = Vec::new();
        for _ in 0..2 {
            let loss = || mean_squared_error(&model.forward(&x, &mut context)?, &x);
            let (loss, gradients) = value_and_grad(&model, loss)?;
            assert_eq!(gradients.iter().len(), 12);
            for tensor in gradients.iter().map(|(_, gradient)| gradient).chain([&loss]) {
                numbers.extend(tensor.to_vec::<f32>()?);
            }
        }
        Result::<_>::Ok([numbers, values(&model)?.concat()].concat())
    };
    let (got, want) = (results(true)?, results(false)?);
    assert_close(&Tensor::from_vec(got, [want.len()])?, &want, 1e-4)
}

fn recomputing_lowers_the_peak(device: &Device) -> Result<()> {
    let block =
        || (0..4).fold(Sequential::default(), |block, _| block.add(Dense::new(16).activation(Activation::Tanh)));
    // Large, since on a GPU the sums over small activations wait to share a dispatch, and keep them until then.
    let x = normal([20_480, 16], 1)?;
    let peak = |recomputed| {
        let model = stack(&[16], 8, recomputed, block)?;
        let _results = value_and_grad(&model, || model.forward(&x, &mut Context::training(0))?.square()?.mean(..))?;
        device.wait()?;
        Result::<_>::Ok(device.usage().peak_bytes)
    };
    // The peak never falls, so the lesser comes first. It keeps 8 + 4 activations where the other keeps 32.
    let (with, without) = (peak(true)?, peak(false)?);
    assert!(with * 10 < without * 6, "{with} bytes with recomputation, and {without} without");
    Ok(())
}

#[test]
fn captured_tensors_get_gradients_of_any_order() -> Result<()> {
    let cube = |x: &Tensor| {
        let (x, square) = (x.clone(), x.square()?);
        recompute(&mut Context::training(0), move |_| &x * &square)
    };
    let two = Tensor::scalar(2.0)?;
    assert_eq!((grad(&two, cube)?.item::<f32>()?, grad(&two, |x| grad(x, cube))?.item::<f32>()?), (12.0, 12.0));
    Ok(())
}

#[test]
fn the_second_run_sees_the_state_that_the_first_saw() -> Result<()> {
    let state = Param::state(Tensor::scalar(3.0)?)?;
    let slope = grad(&Tensor::scalar(1.0)?, |x| {
        let (x, state) = (x.clone(), state.clone());
        recompute(&mut Context::training(0), move |context| {
            let y = &x * state.value();
            context.update_state(&state, |old| old + 1.0)?;
            y
        })
    })?;
    assert_eq!((slope.item::<f32>()?, state.value().item::<f32>()?), (3.0, 4.0));
    Ok(())
}

#[test]
fn a_loss_still_finds_the_logits() -> Result<()> {
    let logits = Tensor::from_vec(vec![0.0, 200.0], [1, 2])?;
    let shares = Recomputed::new(Activation::Softmax).forward(&logits, &mut Context::training(0))?;
    assert_close(&cross_entropy(&shares, &Tensor::zeros([1])?)?, &[200.0], 1e-3)
}

#[test]
fn a_recomputed_layer_takes_several_inputs_and_gives_one_output() -> Result<()> {
    let inputs = [normal([2, 3, 4], 1)?, normal([2, 5, 4], 2)?];
    let gradients = |recomputed| {
        set_seed(1);
        let (query, value) = (Symbol::input("query", [3, 4]), Symbol::input("value", [5, 4]));
        let (both, layer) = ([&query, &value], MultiHeadAttention::new(2, 2));
        let y = if recomputed { Symbol::join(both, Recomputed::new(layer)) } else { Symbol::join(both, layer) };
        let model = Functional::new(both, [y])?;
        let loss = || model.forward_all(&inputs, &mut Context::training(0))?[0].square()?.sum(..);
        let (_, gradients) = value_and_grad(&model, loss)?;
        let all: Result<Vec<_>> = gradients.iter().map(|(_, gradient)| gradient.to_vec::<f32>()).collect();
        Result::<_>::Ok(all?.concat())
    };
    let (got, want) = (gradients(true)?, gradients(false)?);
    assert_eq!(want.len(), 4 * (16 + 4));
    assert_close(&Tensor::from_vec(got, [want.len()])?, &want, 1e-4)?;

    let x = Symbol::input("x", [3, 4]);
    let error = Functional::new([&x], [x.apply(Recomputed::new(LSTM::new(2).return_state(true)))]).unwrap_err();
    assert!(error.message().contains("a recomputed layer must have one, not 3"), "{error}");
    Ok(())
}

/// The probabilities remember their logits, but a gradient for the probabilities must not go round them.
#[test]
fn a_gradient_stops_at_probabilities_that_are_its_input() -> Result<()> {
    use tinsmith_layers::{Activation, Loss, SparseCategoricalCrossentropy};

    let logits = Tensor::from_vec(vec![0.0, 0.0], [1, 2])?;
    let probabilities = Activation::Softmax.forward(&logits, &mut Context::inference())?;
    let labels = Tensor::from_vec(vec![1], [1])?;
    let loss = |p: &Tensor| SparseCategoricalCrossentropy::default().compute(p, &labels, None);
    // That of -log(p₁ / (p₀ + p₁)).
    let gradient = tinsmith_autograd::grad(&probabilities, loss)?.to_vec::<f32>()?;
    assert!((gradient[0] - 1.0).abs() < 1e-5 && (gradient[1] + 1.0).abs() < 1e-5, "{gradient:?}");
    Ok(())
}
