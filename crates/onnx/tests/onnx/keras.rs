//! Every model of the parity tests with Keras.

use std::fs;
use std::path::Path;

use tinsmith_formats::files::{Values, read_safetensors};
use tinsmith_layers::Layer;
use tinsmith_layers::tensor::{DType, Result, Tensor};
use tinsmith_onnx::Export;
use tinsmith_train::load_model;

use crate::{hand_over, noise};

/// With words of the reason.
const REFUSED: &[(&str, &str)] = &[("stateful", "stateful"), ("long_slice", "a bound or a step of 100000")];

#[test]
fn every_fixture_is_exported_or_refused_clearly() -> Result<()> {
    let (mut count, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/tests/keras/fixtures"))? {
        let path = entry?.path();
        let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".keras")) else { continue };
        let (model, data) = (load_model(&path)?.model, read_safetensors(path.with_extension("safetensors"))?);
        // The fixture's own samples, over again if there are too few.
        let inputs = |batch: usize, _| {
            let input = |(at, input): (usize, tinsmith_layers::Input)| {
                let array = &data[&format!("x/{at}")];
                let all = match &array.values {
                    Values::F32(values) => Tensor::from_vec(values.clone(), &array.shape),
                    Values::I32(values) => Tensor::from_vec(values.clone(), &array.shape),
                    other => panic!("{other:?}"),
                };
                all?.gather(&(Tensor::arange(batch)? % array.shape[0] as i32)?, 0)?.cast(input.dtype)
            };
            model.inputs().into_iter().enumerate().map(input).collect()
        };
        let outcome = hand_over(&format!("keras_{name}"), Export::new(&model), &model, inputs);
        match (outcome, REFUSED.iter().find(|refused| refused.0 == name)) {
            (Ok(()), None) => count += 1,
            (Err(error), Some((_, words))) if error.message().contains(words) => {}
            (outcome, _) => failures.push(format!("{name}: {outcome:?}")),
        }
    }
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn slices_stop_at_the_ends_of_an_open_axis() -> Result<()> {
    let load =
        |name| load_model(format!("{}/../../tests/tests/keras/fixtures/{name}.keras", env!("CARGO_MANIFEST_DIR")));
    for name in ["open_slices", "truncation"] {
        let model = load(name)?.model;
        // Of 4 steps, and of 179.
        hand_over(name, Export::new(&model), &model, |batch, open| {
            Ok(vec![noise(&[batch, 4 + 25 * (open - 13), 2])?])
        })?;
    }
    let model = load("long_slice")?.model;
    let export = Export::new(&model).input("x", [250, 2], DType::F32);
    hand_over("long_slice", export, &model, |batch, _| Ok(vec![noise(&[batch, 250, 2])?]))
}
