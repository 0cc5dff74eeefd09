//! Optimizers. `make_fixture.py` writes the numbers from Keras.

mod options;

use approx::{assert_relative_eq, relative_eq};
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_optim::tensor::{DType, Device, ErrorKind, Gradients, Module, Param, Result, Tensor};
use tinsmith_optim::{Adagrad, Adam, AdamW, Optimizer, SGD};

fn one(weight: &Param, gradient: Tensor) -> Gradients {
    Gradients::from_iter([(weight.clone(), gradient)])
}

/// A device whose counters no other test moves.
fn own_cpu() -> Device {
    Device::from_backend(Cpu::new(&CpuOptions::default()))
}

#[test]
fn every_step_is_kerass() -> Result<()> {
    let optimizers: [(_, Box<Optimizer>); _] = [
        ("sgd", Box::new(SGD::default())),
        ("momentum", Box::new(SGD::new(0.1).momentum(0.9).weight_decay(0.2))),
        ("nesterov", Box::new(SGD::new(0.1).momentum(0.9).nesterov(true))),
        ("adam", Box::new(Adam::default())),
        ("amsgrad", Box::new(Adam::new(0.1).beta_1(0.0).beta_2(0.6).epsilon(1e-3).amsgrad(true))),
        ("adamw", Box::new(AdamW::default())),
        ("adamw_strong", Box::new(AdamW::new(0.1).weight_decay(0.3))),
        ("adagrad", Box::new(Adagrad::default())),
        ("adagrad_cold", Box::new(Adagrad::new(0.1).initial_accumulator_value(0.0).epsilon(1e-4))),
    ];
    let fixture: serde_json::Value = serde_json::from_str(include_str!("keras.json")).unwrap();
    let rows = |name: &str| serde_json::from_value::<Vec<Vec<f32>>>(fixture[name].clone()).unwrap();
    for (name, mut optimizer) in optimizers {
        let start: Vec<f32> = serde_json::from_value(fixture["start"].clone()).unwrap();
        let weight = Param::new(Tensor::from_vec(start, [5])?)?;
        for (gradient, kerass) in rows("gradients").into_iter().zip(rows(name)) {
            optimizer.step(one(&weight, Tensor::from_vec(gradient, [5])?))?;
            let ours = weight.value().to_vec::<f32>()?;
            // Keras's 1 - β₂ⁿ is itself only good to 1e-5 of a step.
            let epsilon = 5e-5 * optimizer.learning_rate() as f32;
            assert!(
                relative_eq!(ours[..], kerass[..], epsilon = epsilon, max_relative = 1e-6),
                "{name}: {ours:?} {kerass:?}"
            );
        }
        assert_eq!(optimizer.iterations()?, 12);
    }
    Ok(())
}

#[test]
fn a_transposed_parameter_is_updated() -> Result<()> {
    let weight = Param::new(Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?.transpose()?)?;
    Adam::new(0.1).step(one(&weight, Tensor::ones([3, 2])?))?;
    assert_relative_eq!(weight.value().to_vec::<f32>()?[..], [0.9, 3.9, 1.9, 4.9, 2.9, 5.9][..], epsilon = 1e-5);
    Ok(())
}

#[test]
fn a_new_learning_rate_makes_no_new_plan_and_takes_no_more_memory() -> Result<()> {
    let device = own_cpu();
    device.make_current();
    let (weight, mut adamw) = (Param::new(Tensor::from_vec(vec![1.0; 64], [64])?)?, AdamW::default());
    let mut step = |rate| {
        adamw.set_learning_rate(rate);
        adamw.step(one(&weight, (weight.value() * 2.0)?))
    };
    step(0.001)?;
    let first = device.usage();
    (0..10_000).try_for_each(|at| step(f64::from(at) * 1e-7))?;
    assert_eq!((device.usage().plans, device.usage().active_bytes), (first.plans, first.active_bytes));

    let (weight, mut sgd) = (Param::new(Tensor::scalar(0.0)?)?, SGD::default());
    for rate in [1.0, 10.0, 100.0] {
        sgd.set_learning_rate(rate);
        sgd.step(one(&weight, Tensor::scalar(1.0)?))?;
    }
    assert_eq!(weight.value().item::<f32>()?, -111.0);
    Ok(())
}

#[test]
fn a_bad_index_leaves_the_weight_the_slots_and_the_count_alone() -> Result<()> {
    let (weight, mut adam) = (Param::new(Tensor::ones([3])?)?, Adam::new(0.1));
    let gradient = |index| Result::<_>::Ok(one(&weight, Tensor::from_vec(vec![index], [])?.one_hot(3)?));
    let state = |adam: &Adam| -> Result<Vec<Vec<f32>>> {
        (&weight, adam).params().iter().map(|param| param.value().cast(DType::F32)?.to_vec()).collect()
    };
    adam.step(gradient(1)?)?;
    let before = state(&adam)?;
    adam.step(gradient(3)?)?;
    assert_eq!(adam.iterations().unwrap_err().message(), "one_hot: index 3 is outside the range 0..3");
    assert_eq!(state(&adam)?, before);
    Ok(())
}

#[test]
fn state_is_named_and_follows_the_weights_to_another_device() -> Result<()> {
    let run = |second: Device| -> Result<Vec<f32>> {
        let (weight, mut adam) = (Param::new(Tensor::ones([2])?)?, Adam::new(0.1));
        adam.step(one(&weight, weight.value()))?;
        weight.move_to(&second)?;
        adam.step(one(&weight, (weight.value() * -3.0)?))?;
        let paths: Vec<_> = adam.named_params().into_iter().map(|(path, _)| path).collect();
        assert_eq!(paths, ["iterations", "slots/0/momentum", "slots/0/velocity"]);
        weight.value().to_vec()
    };
    assert_eq!(run(own_cpu())?, run(Device::cpu())?);
    Ok(())
}

#[test]
fn excluded_weights_do_not_decay() -> Result<()> {
    let weights = [Param::new(Tensor::scalar(8.0)?)?, Param::new(Tensor::scalar(8.0)?)?];
    let mut adamw = AdamW::new(0.5).weight_decay(0.5).exclude_from_weight_decay([weights[1].clone()]);
    adamw.step(Gradients::from_iter(weights.iter().map(|weight| (weight.clone(), weight.value().zeros_like()))))?;
    assert_eq!(weights.map(|weight| weight.value().item::<f32>().unwrap()), [6.0, 8.0]);
    Ok(())
}

#[test]
fn bad_settings_and_gradients_are_errors_that_change_nothing() -> Result<()> {
    let (weight, ones) = (Param::new(Tensor::ones([2])?)?, Tensor::ones([2])?);
    let optimizers: [(_, Box<Optimizer>); _] = [
        ("learning_rate", Box::new(SGD::new(f64::NAN))),
        ("weight_decay", Box::new(AdamW::default().weight_decay(-1.0))),
        ("momentum", Box::new(SGD::default().momentum(1.5))),
        ("beta_2", Box::new(Adam::default().beta_2(1.0))),
        ("initial_accumulator_value", Box::new(Adagrad::default().initial_accumulator_value(-1.0))),
    ];
    for (setting, mut optimizer) in optimizers {
        let error = optimizer.step(one(&weight, ones.clone())).unwrap_err();
        assert!(error.message().starts_with(&format!("optimizer: {setting}: must be")), "{error}");
    }
    let then = |gradient| Gradients::from_iter([(weight.clone(), ones.clone()), (weight.clone(), gradient)]);
    let gradients = [Gradients::default(), then(Tensor::ones([1])?), then(ones.to_device(&own_cpu())?)];
    let kinds = gradients.map(|gradients| SGD::default().step(&gradients).unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Gradient, ErrorKind::Shape, ErrorKind::Device]);
    assert_eq!(weight.value().to_vec::<f32>()?, [1.0, 1.0]);
    Ok(())
}

#[test]
fn momentum_cannot_be_turned_on_after_the_first_step() -> Result<()> {
    let (weight, mut sgd) = (Param::new(Tensor::ones([2])?)?, SGD::new(0.1));
    sgd.step(one(&weight, Tensor::ones([2])?))?;
    let error = sgd.momentum(0.9).step(one(&weight, Tensor::ones([2])?)).unwrap_err();
    assert!(error.message().contains("before the first step"), "{error}");
    Ok(())
}
