//! Every optimizer with its options, variables and schedules. `make_options.py` writes the numbers.

use approx::{assert_relative_eq, relative_eq};
use serde_json::{Value, from_value, json};
use tinsmith_formats::ToValue;
use tinsmith_optim::schedules::{CosineDecay, PiecewiseConstantDecay};
use tinsmith_optim::tensor::{DType, Gradients, Param, Result, Tensor};
use tinsmith_optim::{Adafactor, Lion, Optimizer, RMSprop, RectifiedAdam, SGD, optimizer_from_value};

use crate::{one, own_cpu};

fn fixture() -> Value {
    serde_json::from_str(include_str!("options.json")).unwrap()
}

fn floats(list: &Value) -> Vec<f32> {
    from_value(list.clone()).unwrap()
}

fn tensors(list: &Value) -> Vec<Tensor> {
    let shape = |array: &Value| from_value::<Vec<usize>>(array["shape"].clone()).unwrap();
    list.as_array().unwrap().iter().map(|x| Tensor::from_vec(floats(&x["values"]), shape(x)).unwrap()).collect()
}

/// A kernel and a bias.
fn split(row: &[f32]) -> [Tensor; 2] {
    [Tensor::from_vec(row[..6].to_vec(), [2, 3]).unwrap(), Tensor::from_vec(row[6..].to_vec(), [3]).unwrap()]
}

fn params(values: &[Tensor]) -> Vec<Param> {
    values.iter().map(|value| Param::new(value.clone()).unwrap()).collect()
}

/// A step along the row's gradients, at the optimizer's loss scale.
fn step(optimizer: &mut Optimizer, weights: &[Param], row: &[f32]) -> Result<()> {
    let scale = optimizer.scale_loss(&Tensor::scalar(1.0)?)?;
    let scaled = split(row).map(|gradient| (gradient * &scale).unwrap());
    optimizer.step(weights.iter().cloned().zip(scaled).collect::<Gradients>())
}

fn assert_state(case: &Value, part: &str, weights: &[Param], variables: Vec<Tensor>) {
    let (ours, kerass) = (weights.iter().map(Param::value).chain(variables).collect::<Vec<_>>(), tensors(&case[part]));
    let shapes = |list: &[Tensor]| list.iter().map(|tensor| tensor.shape().to_vec()).collect::<Vec<_>>();
    assert_eq!(shapes(&ours), shapes(&kerass), "{}", case["spec"]);
    for (at, (ours, kerass)) in ours.iter().zip(kerass).enumerate() {
        let (ours, kerass) = (ours.cast(DType::F32).unwrap().to_vec::<f32>().unwrap(), kerass.to_vec::<f32>().unwrap());
        let epsilon = 2e-5 * kerass.iter().fold(0.0, |most, value| value.abs().max(most));
        assert!(
            relative_eq!(ours[..], kerass[..], epsilon = epsilon),
            "{part} {at}: {ours:?} {kerass:?} {}",
            case["spec"]
        );
    }
}

#[test]
fn weights_and_variables_are_kerass_even_with_skipped_steps() -> Result<()> {
    let fixture = fixture();
    for (case, is_scaled) in fixture["cases"].as_array().unwrap().iter().flat_map(|case| [(case, false), (case, true)])
    {
        let (mut optimizer, weights) =
            (optimizer_from_value(&case["spec"])?, params(&split(&floats(&fixture["start"]))));
        optimizer.set_loss_scaling(is_scaled);
        for row in fixture["gradients"].as_array().unwrap() {
            if is_scaled {
                step(&mut optimizer, &weights, &[f32::INFINITY; 9])?;
            }
            step(&mut optimizer, &weights, &floats(row))?;
        }
        assert_state(case, "end", &weights, optimizer.variables(&weights)?);
        optimizer.finalize()?;
        assert_state(case, "final", &weights, Vec::new());
    }
    Ok(())
}

#[test]
fn a_saved_optimizer_carries_on_from_kerass_variables_with_one_plan() -> Result<()> {
    let (fixture, device) = (fixture(), own_cpu());
    device.make_current();
    for case in fixture["cases"].as_array().unwrap() {
        let mut optimizer = optimizer_from_value(&optimizer_from_value(&case["spec"])?.spec()?.to_value()?)?;
        let half = tensors(&case["half"]);
        let weights = params(&half[..2]);
        optimizer.set_variables(&weights, &half[2..])?;
        drop(half);
        let mut plans = Vec::new();
        for row in &fixture["gradients"].as_array().unwrap()[5..] {
            step(&mut optimizer, &weights, &floats(row))?;
            plans.push(device.usage().plans);
        }
        assert_eq!(plans[1], plans[4], "{}", case["spec"]);
        assert_state(case, "end", &weights, optimizer.variables(&weights)?);
    }
    Ok(())
}

#[test]
fn schedules_are_kerass_and_make_no_new_plan() -> Result<()> {
    let device = own_cpu();
    device.make_current();
    for case in fixture()["schedules"].as_array().unwrap() {
        let spec =
            json!({"module": "keras.optimizers", "class_name": "SGD", "config": {"learning_rate": case["spec"]}});
        let mut sgd = optimizer_from_value(&optimizer_from_value(&spec)?.spec()?.to_value()?)?;
        let (weight, mut plans) = (Param::new(Tensor::from_vec(vec![0.0], [])?)?, Vec::new());
        for kerass in floats(&case["rates"]) {
            let (told, before) = (sgd.current_learning_rate()? as f32, weight.value().item::<f32>()?);
            sgd.step(one(&weight, Tensor::scalar(1.0)?))?;
            let taken = before - weight.value().item::<f32>()?;
            assert!(
                relative_eq!([told, taken][..], [kerass; 2][..], epsilon = 1e-6),
                "{told} {taken} {kerass}: {case}"
            );
            plans.push(device.usage().plans);
        }
        assert_eq!(plans[1], plans[13], "{case}");
    }
    Ok(())
}

#[test]
fn rectified_adam_and_lookahead_are_as_published() -> Result<()> {
    let (fixture, radam) = (fixture(), || RectifiedAdam::new(0.1).epsilon(0.0));
    let cases = [
        ("radam", radam(), 1),
        ("ranger", radam().lookahead(3, 0.4), 1),
        ("ranger", radam().lookahead(3, 0.4).gradient_accumulation_steps(2).loss_scaling(true), 2),
    ];
    for (name, mut optimizer, repeats) in cases {
        let weights = params(&split(&floats(&fixture["start"])));
        for row in fixture["gradients"].as_array().unwrap() {
            (0..repeats).try_for_each(|_| step(&mut optimizer, &weights, &floats(row)))?;
        }
        let ours = [weights[0].value().to_vec::<f32>()?, weights[1].value().to_vec()?].concat();
        assert_relative_eq!(ours[..], floats(&fixture[name])[..], epsilon = 1e-5);
    }
    assert!(radam().spec().is_err() && SGD::default().lookahead(6, 0.5).spec().is_err());
    Ok(())
}

#[test]
fn adafactor_leaves_a_dead_row_and_column_alone() -> Result<()> {
    let weight = Param::new(Tensor::ones([2, 2])?)?;
    Adafactor::default().step(one(&weight, Tensor::from_vec(vec![1.0, 0.0, 0.0, 0.0], [2, 2])?))?;
    assert_relative_eq!(weight.value().to_vec::<f32>()?[..], [0.999, 1.0, 1.0, 1.0][..], epsilon = 1e-6);
    Ok(())
}

#[test]
fn bad_options_are_errors_that_change_nothing() -> Result<()> {
    let (weight, mut used) = (Param::new(Tensor::ones([2])?)?, SGD::new(0.0));
    used.step(one(&weight, weight.value()))?;
    let optimizers: [(_, Box<Optimizer>); _] = [
        ("rho", Box::new(RMSprop::default().rho(2.0))),
        ("beta_1", Box::new(Lion::default().beta_1(-1.0))),
        ("clipnorm", Box::new(SGD::default().clipnorm(0.0))),
        ("clipvalue", Box::new(SGD::default().clipnorm(1.0).clipvalue(1.0))),
        ("ema_momentum", Box::new(SGD::default().ema(2.0))),
        ("ema", Box::new(used.ema(0.9))),
        ("gradient_accumulation_steps", Box::new(SGD::default().gradient_accumulation_steps(0))),
        ("sync_period", Box::new(SGD::default().lookahead(0, 0.5))),
        ("decay_steps", Box::new(SGD::default().schedule(CosineDecay::new(0)))),
        ("boundaries", Box::new(SGD::default().schedule(PiecewiseConstantDecay::new([(5, 0.1), (2, 0.2)])))),
    ];
    for (option, mut optimizer) in optimizers {
        let error = optimizer.step(one(&weight, weight.value())).unwrap_err();
        assert!(error.message().starts_with(&format!("optimizer: {option}: must be")), "{error}");
    }
    assert_eq!(weight.value().to_vec::<f32>()?, [1.0, 1.0]);
    Ok(())
}
