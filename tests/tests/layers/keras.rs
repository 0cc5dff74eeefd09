//! Each layer's weights, outputs, mask, gradients and new state against Keras's.

use serde_json::Value;
use tinsmith_autograd::value_and_grad_with;
use tinsmith_layers::{Context, Masked, Precision};
use tinsmith_tensor::{DType, Device, Module, Param, Result, Tensor};
use tinsmith_tests::Processor;

use crate::cases;

on_every_device!(layers_match_keras);

fn layers_match_keras(_: &Device) -> Result<()> {
    check_all(Precision::F32, 1e-4);
    Ok(())
}

#[test]
fn mixed_precision_on_the_cpu() {
    Processor::Cpu.test(layers_match_keras_in_mixed_precision);
}

#[test]
fn mixed_precision_on_the_gpu() {
    Processor::Gpu.test(layers_match_keras_in_mixed_precision);
}

/// A half has 11 bits, and the deepest cases round some dozens of times.
fn layers_match_keras_in_mixed_precision(_: &Device) -> Result<()> {
    check_all(Precision::Mixed, 2e-2);
    Ok(())
}

fn check_all(precision: Precision, tolerance: f32) {
    let fixture = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/layers/keras.jsonl")).unwrap();
    assert!(!fixture.is_empty());
    let mut failures = Vec::new();
    for line in fixture.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let faults = check(&case, precision, tolerance).unwrap_or_else(|error| vec![error.to_string()]);
        failures.extend(faults.iter().map(|fault| format!("{}: {fault}", case["name"])));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn tensor(array: &Value) -> Result<Tensor> {
    let shape: Vec<usize> = serde_json::from_value(array["shape"].clone()).unwrap();
    let values: Vec<f32> = serde_json::from_value(array["values"].clone()).unwrap();
    match array["kind"].as_str().unwrap() {
        "b" => Tensor::from_vec(values.iter().map(|&value| value != 0.0).collect(), shape),
        "i" => Tensor::from_vec(values.iter().map(|&value| value as i32).collect(), shape),
        _ => Tensor::from_vec(values, shape),
    }
}

fn check(case: &Value, precision: Precision, tolerance: f32) -> Result<Vec<String>> {
    let given = list(&case["inputs"]).iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let cases::Case { layer, call } = cases::named(case["name"].as_str().unwrap(), &given[0].shape()[1..])?;
    let weights = layer.named_params();
    assert_eq!(weights.len(), list(&case["weights"]).len(), "the weights of {}", case["name"]);
    for ((path, weight), theirs) in weights.iter().zip(list(&case["weights"])) {
        assert_eq!(path.rsplit('/').next(), theirs["path"].as_str().unwrap().rsplit('/').next());
        weight.assign(&tensor(theirs)?)?;
    }

    // As parameters, the inputs get gradients as the weights do.
    let hold = |x: Tensor| if x.dtype().is_float() { Param::new(x) } else { Param::state(x) };
    let inputs = given.into_iter().map(hold).collect::<Result<Vec<_>>>()?;
    let (_, outputs, gradients) = value_and_grad_with(&(&inputs, &layer), || {
        let mut xs: Vec<_> = inputs.iter().map(Param::value).collect();
        for (x, mask) in xs.iter_mut().zip(list(&case["masks"])).filter(|(_, mask)| !mask.is_null()) {
            *x = x.clone().with_mask(Some(&tensor(mask)?));
        }
        let outputs = call(&xs, &mut Context::training(0).precision(precision))?;
        let total = outputs.iter().try_fold(Tensor::scalar(0.0)?, |total, y| {
            let waves = Tensor::from_vec((0..y.size()).map(|at| (at as f32).cos()).collect(), y.shape())?;
            total + (y * waves)?.sum(..)
        })?;
        Ok((total, outputs))
    })?;

    let floats = |x: &Tensor| x.cast(DType::F32)?.to_vec::<f32>();
    let mut faults = Vec::new();
    let mut compare = |what: &str, ours: Vec<Tensor>, theirs: &[Value]| {
        if ours.len() != theirs.len() {
            faults.push(format!("{} {what}, and not {}", ours.len(), theirs.len()));
        }
        for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let theirs = tensor(theirs)?;
            let (got, want) = (floats(ours)?, floats(&theirs)?);
            let room = tolerance * want.iter().fold(0.1f32, |most, value| most.max(value.abs()));
            if ours.shape() != theirs.shape() || !got.iter().zip(&want).all(|(a, b)| (a - b).abs() <= room) {
                faults.push(format!("{what} {at} is {:?} {got:?}, not {:?} {want:?}", ours.shape(), theirs.shape()));
            }
        }
        Result::<()>::Ok(())
    };
    let mask = Vec::from_iter(Some(case["mask"].clone()).filter(|mask| !mask.is_null()));
    let state = weights.iter().filter(|(_, weight)| !weight.is_trainable()).map(|(_, state)| state.value());
    compare("masks", Vec::from_iter(outputs[0].mask().cloned()), &mask)?;
    compare("outputs", outputs, list(&case["outputs"]))?;
    compare("gradients", gradients.iter().map(|(_, gradient)| gradient.clone()).collect(), list(&case["gradients"]))?;
    compare("state", state.collect(), list(&case["state"]))?;
    assert!(gradients.iter().all(|(_, gradient)| gradient.dtype() == DType::F32));
    Ok(faults)
}
