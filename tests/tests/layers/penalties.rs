//! Regularizers, added losses, constraints and carried state, in loops of one's own.

use tinsmith_autograd::value_and_grad;
use tinsmith_layers::*;
use tinsmith_optim::SGD;
use tinsmith_tensor::{Device, Module, Param, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::{normal, values};

fn ones(units: usize) -> Dense {
    Dense::new(units).kernel_initializer(Initializer::Ones).use_bias(false)
}

fn penalty(model: &dyn Layer, context: &mut Context) -> Result<Option<f32>> {
    model.penalty(context)?.map(|penalty| penalty.item()).transpose()
}

#[test]
fn a_shared_weight_counts_once_a_frozen_one_never_and_a_loss_is_taken_once() -> Result<()> {
    let tied = ones(2).kernel_regularizer(Regularizer::l2(0.5)).build_for([2])?;
    let model = Sequential::new([2]).add(tied.clone()).add(tied.activity_regularizer(Regularizer::l1(1.0))).build()?;
    let context = &mut Context::training(0);
    model.forward(&Tensor::ones([3, 2])?, context)?;
    // Each sample's outputs are 4 and 4.
    assert_eq!([penalty(&model, context)?, penalty(&model, context)?], [Some(10.0), Some(2.0)]);
    model.set_trainable(false);
    assert_eq!(penalty(&model, context)?, None);
    Ok(())
}

#[test]
fn only_a_step_that_succeeds_adds_its_losses() -> Result<()> {
    let (model, context, one) = (Identity::new(), &mut Context::training(0), Tensor::ones([2])?);
    assert!(context.atomically(|context| context.add_loss(&one).and(one.reshape([3]))).is_err());
    assert_eq!(penalty(&model, context)?, None);
    context.atomically(|context| context.add_loss(&one))?;
    // A step does not see what an earlier one left.
    assert_eq!(context.atomically(|context| penalty(&model, context))?, None);
    assert_eq!(penalty(&model, context)?, Some(2.0));
    Ok(())
}

#[test]
fn losses_that_nobody_takes_cost_no_memory() -> Result<()> {
    let device = Device::cpu();
    device.scope(|| {
        let (model, x) = (ones(64).activity_regularizer(Regularizer::l2(1.0)).build_for([8])?, normal([64, 8], 0)?);
        let (mut context, mut peaks) = (Context::inference(), Vec::new());
        for _ in 0..50 {
            model.forward(&x, &mut context)?.to_vec::<f32>()?;
            peaks.push(device.usage().peak_bytes);
        }
        assert_eq!(peaks[5], peaks[49]);
        Ok(())
    })
}

#[test]
fn a_recomputed_block_adds_its_losses_once_and_they_have_gradients() -> Result<()> {
    let active = || Dense::new(3).activation(Activation::Tanh).activity_regularizer(Regularizer::l2(0.3));
    let (first, block) = (active(), Sequential::default().add(active()).add(Dense::new(2)));
    let start = || Sequential::new([2]).add(first.clone());
    let run = |model: Sequential| {
        let (model, x, context) = (model.build()?, normal([4, 2], 1)?, &mut Context::training(0));
        let (loss, gradients) = value_and_grad(&model, || {
            context.atomically(|context| model.forward(&x, context)?.sum(..)? + model.penalty(context)?.unwrap())
        })?;
        assert!(model.penalty(context)?.is_none());
        let slopes = gradients.iter().map(|(_, slope)| slope.flatten()).collect::<Result<Vec<_>>>()?;
        Tensor::concat([loss.flatten()?].iter().chain(&slopes), 0)
    };
    let plain = run(start().add(block.clone()))?;
    assert_close(&run(start().add(Recomputed::new(block)))?, &plain.to_vec()?, 1e-5)
}

#[test]
fn an_optimizer_keeps_a_weight_of_ones_own_within_its_constraint() -> Result<()> {
    let weight = Param::new(Tensor::from_vec(vec![1.0, 1.0], [2])?)?;
    Constraint::max_norm(1.0).attach(&weight)?;
    let (_, gradients) =
        value_and_grad(&weight, || (weight.value() * Tensor::from_vec(vec![-2.0, 5.0], [2]))?.sum(..))?;
    SGD::new(1.0).step(gradients)?;
    assert_close(&weight.value(), &[0.6, -0.8], 1e-6)
}

#[test]
fn a_rule_that_does_not_fit_its_weight_is_an_error_at_once() {
    let layers = [
        (Conv1D::new(2, 2).kernel_regularizer(Regularizer::orthogonal_rows(0.1)), "needs a matrix"),
        (Conv1D::new(2, 2).bias_regularizer(Regularizer::l1(f32::NAN)), "finite"),
        (Conv1D::new(2, 2).bias_constraint(Constraint::unit_norm().axes([1])), "constraint"),
        (Conv1D::new(2, 2).bias_constraint(Constraint::min_max_norm(2.0, 1.0, 1.0)), "min_value"),
    ];
    for (layer, words) in layers {
        let error = layer.build_for([3, 2]).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn a_stateful_layer_carries_on_until_it_is_reset() -> Result<()> {
    let model = Sequential::new([ANY, 2]).batch_size(3).add(LSTM::new(2).stateful(true)).build()?;
    let (x, context) = (normal([3, 4, 2], 0)?, &mut Context::inference());
    let (start, whole) = (values(&model)?, model.forward(&x, context)?.to_vec()?);
    model.reset_states()?;
    assert_eq!(values(&model)?, start);
    model.forward(&x.slice(1, ..1)?, context)?;
    assert_close(&model.forward(&x.slice(1, 1..)?, context)?, &whole, 1e-6)?;
    assert!(model.forward(&x.slice(0, ..2)?, context).unwrap_err().message().contains("batches of 3, not 2"));
    Ok(())
}

#[test]
fn adapting_to_uneven_batches_gives_the_statistics_of_all() -> Result<()> {
    let x = ((normal([10, 3, 2], 0)? * 3.0)? + 100.0)?;
    let layer = Normalization::new().adapt([x.slice(0, ..1), x.slice(0, 1..1), x.slice(0, 1..)])?;
    let y = layer.forward(&x, &mut Context::inference())?;
    assert_close(&Tensor::concat([y.mean([0, 1])?, y.var([0, 1])?], 0)?, &[0.0, 0.0, 1.0, 1.0], 1e-4)?;
    assert!(Normalization::new().adapt([]).is_err() && Normalization::new().adapt([&x * f32::NAN]).is_err());
    Ok(())
}
