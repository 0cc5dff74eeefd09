//! Mixed precision and dynamic loss scaling.

use tinsmith_autograd::value_and_grad;
use tinsmith_layers::*;
use tinsmith_optim::{Adam, SGD};
use tinsmith_tensor::{DType, Device, Gradients, Module, Param, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::{normal, values};

on_every_device!(
    the_scale_moves_as_in_keras_and_a_skipped_step_changes_nothing,
    scaling_keeps_a_gradient_that_halves_would_lose,
    scaling_copies_no_gradient,
);

#[test]
fn layers_give_halves_and_softmaxes_and_losses_give_floats() -> Result<()> {
    let (x, context) = (Tensor::zeros([2, 4, 4])?, &mut Context::training(0).precision(Precision::Mixed));
    let one = || Sequential::new([4, 4]);
    let models = [
        one().add(Dense::new(2)),
        one().add(Conv1D::new(2, 2)),
        one().add(Embedding::new(2, 2)),
        one().add(BatchNormalization::new()),
        one().add(LayerNormalization::new()),
        one().add(GroupNormalization::instance()),
        one().add(MultiHeadAttention::new(2, 2)),
        one().add(LSTM::new(2)),
        one().add(SeparableConv1D::new(2, 2)),
        one().add(EinsumDense::new("abc,cd->abd", [4, 2]).bias_axes("d")),
        one().add(PReLU::new()),
        one().add(Normalization::new()),
        one().add(Rescaling::new(2.0)),
        one().add(GaussianNoise::new(0.1)),
        one().add(AdditiveAttention::new()),
        one().add(TimeDistributed::new(SpectralNormalization::new(Dense::new(2)))),
        one().add(Reshape::new([4, 2, 2])).add(ConvLSTM1D::new(2, 1)),
        one().add(Reshape::new([4, 2, 2])).add(RandomRotation::new(0.1)),
    ];
    for model in models {
        let model = model.build()?;
        assert_eq!(model.forward(&x, context)?.dtype(), DType::F16, "{model:?}");
        assert!(model.params().iter().all(|param| param.value().dtype() != DType::F16), "{model:?}");
    }
    let shares = one().add(Dense::new(2).activation(Activation::Softmax)).build()?.forward(&x, context)?;
    let loss = cross_entropy(&shares, &Tensor::zeros([2, 4])?)?;
    assert_eq!([shares.dtype(), loss.dtype()], [DType::F32; 2]);
    Ok(())
}

fn the_scale_moves_as_in_keras_and_a_skipped_step_changes_nothing(device: &Device) -> Result<()> {
    let pair = || Result::<_>::Ok([Param::new(normal([3], 1)?)?, Param::new(normal([2], 2)?)?]);
    let (weights, twins) = (pair()?, pair()?);
    let adam = || Adam::new(0.1).weight_decay(0.1);
    let (mut scaled, mut plain) = (adam().loss_scaling(true).initial_scale(8.0).dynamic_growth_steps(2), adam());
    let loss = |[a, b]: &[Param; 2], factor: f32| a.value().square()?.sum(..)? + (b.value() * factor)?.sum(..);
    let steps = [(1.0, 8.0), (2.0, 16.0), (1.0, 16.0), (f32::INFINITY, 8.0), (f32::NAN, 4.0), (3.0, 4.0), (1.0, 8.0)];
    for (turn, (factor, scale)) in steps.into_iter().enumerate() {
        // Past the scale and its counter.
        let before = (values(&weights)?, values(&scaled)?.into_iter().skip(2).collect::<Vec<_>>());
        let plans = device.usage().plans;
        let (_, gradients) = value_and_grad(&weights, || scaled.scale_loss(&loss(&weights, factor)?))?;
        scaled.step(gradients)?;
        assert!(turn == 0 || device.usage().plans == plans, "step {turn} made a new plan");
        if factor.is_finite() {
            let (_, gradients) = value_and_grad(&twins, || loss(&twins, factor))?;
            plain.step(gradients)?;
        } else {
            assert_eq!((values(&weights)?, values(&scaled)?.split_off(2)), before);
        }
        assert_eq!((scaled.loss_scale()?, scaled.iterations()?), (scale, plain.iterations()?));
        for (weight, twin) in weights.iter().zip(&twins) {
            assert_close(&weight.value(), &twin.value().to_vec()?, 1e-6)?;
        }
    }
    Ok(())
}

fn scaling_keeps_a_gradient_that_halves_would_lose(_: &Device) -> Result<()> {
    for (scaling, wanted) in [(false, 0.0), (true, -1.0)] {
        let dense = Dense::new(1).use_bias(false).kernel_initializer(Initializer::Zeros).build_for([1])?;
        let (mut sgd, mut context) =
            (SGD::new(1e8).loss_scaling(scaling), Context::training(0).precision(Precision::Mixed));
        let (_, gradients) = value_and_grad(&dense, || {
            sgd.scale_loss(&(dense.forward(&Tensor::ones([1, 1])?, &mut context)?.cast(DType::F32)? * 1e-8)?)
        })?;
        sgd.step(gradients)?;
        assert_close(&dense.params()[0].value(), &[wanted], 1e-3)?;
    }
    Ok(())
}

/// The verdict needs every gradient before any update, so each is stored once, and no more.
fn scaling_copies_no_gradient(device: &Device) -> Result<()> {
    let peak_with = |count: u64| {
        let weights = (0..count).map(|seed| Param::new(normal([128, 128], seed)?)).collect::<Result<Vec<_>>>()?;
        let (x, mut sgd) = (normal([2, 128], 0)?, SGD::new(0.1).loss_scaling(true));
        let (_, gradients) = value_and_grad(&weights, || {
            let y = weights.iter().try_fold(x.clone(), |x, weight| x.matmul(&weight.value())?.tanh())?;
            sgd.scale_loss(&y.sum(..)?)
        })?;
        sgd.step(gradients)?;
        device.wait()?;
        Result::<usize>::Ok(device.usage().peak_bytes)
    };
    let (few, many) = (peak_with(4)?, peak_with(12)?);
    let copies = (many - few) as f32 / (8 * 4 * 128 * 128) as f32;
    assert!(copies < 2.2, "each weight takes {copies} times its size, and not twice");
    Ok(())
}

#[test]
fn an_unscaled_loss_is_an_error_and_not_a_tiny_step() -> Result<()> {
    let weight = Param::new(Tensor::scalar(1.0)?)?;
    let gradients = Gradients::from_iter([(weight.clone(), Tensor::scalar(1.0)?)]);
    assert!(SGD::new(0.1).loss_scaling(true).step(gradients).unwrap_err().message().contains("scale_loss"));
    assert_eq!(weight.value().item::<f32>()?, 1.0);
    Ok(())
}
