//! Whatever a file may name has a fixture from Keras, and every kind of layer works in mixed precision.

use std::collections::HashSet;
use std::fs;

use tinsmith_autograd::value_and_grad;
use tinsmith_tensor::{DType, Result, Tensor};
use tinsmith_train::formats::files::{Archive, read_safetensors};
use tinsmith_train::formats::{FromValue, Spec, Value};
use tinsmith_train::layers::{Context, Layer, Precision, layer_classes, loss_classes, loss_from_value};
use tinsmith_train::load_model;

use crate::fixture;
use crate::parity::floats;

fn collect(value: &Value, classes: &mut HashSet<String>) {
    let is_op = value["module"].as_str().is_some_and(|module| module.contains(".ops"));
    classes.extend(value["class_name"].as_str().filter(|_| !is_op).map(str::to_owned));
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, classes)),
        Value::Object(items) => items.values().for_each(|item| collect(item, classes)),
        _ => {}
    }
}

#[test]
fn every_layer_loss_and_optimizer_is_in_a_fixture() -> Result<()> {
    let mut classes = HashSet::new();
    for entry in fs::read_dir(fixture(""))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "keras") {
            let config = Archive::read(&path)?.config;
            collect(&config, &mut classes);
            // A loss may be a string, or a function.
            let loss = &config["compile_config"]["loss"];
            let loss = if loss["class_name"] == "function" { &loss["config"] } else { loss };
            if loss.is_string() || Spec::from_value(loss).is_ok() {
                classes.insert(loss_from_value(loss)?.spec()?.class_name().to_owned());
            }
        }
    }
    // Keras has had two names for this one.
    let layers = layer_classes().map(|class| class.replace("GroupQuery", "GroupedQuery"));
    let optimizers = "SGD RMSprop Adam AdamW Adagrad Adadelta Adamax Nadam Ftrl Lion Lamb Adafactor".split(' ');
    let wanted = layers.chain(loss_classes().chain(optimizers).map(str::to_owned));
    let missing: Vec<_> = wanted.filter(|class| !classes.contains(class)).collect();
    assert!(missing.is_empty(), "no case in cases.py has {missing:?}");
    Ok(())
}

#[test]
fn the_docs_list_every_layer() {
    let docs = include_str!("../../../docs/layers.md");
    let family = |class: &'static str| class.split(char::is_numeric).next().unwrap_or(class);
    let missing: Vec<_> = layer_classes().filter(|class| !docs.contains(&format!("`{}", family(class)))).collect();
    assert!(missing.is_empty(), "docs/layers.md lacks {missing:?}");
}

#[test]
fn halves_give_nearly_what_keras_gives_in_floats_and_finite_gradients() -> Result<()> {
    for name in ["attention", "more_core", "noise", "padded_steps", "penalties", "preprocessing", "wrappers"] {
        let model = load_model(fixture(&format!("{name}.keras")))?.model;
        let keras = read_safetensors(fixture(&format!("{name}.safetensors")))?;
        let (x, want) = (Tensor::from_vec(floats(&keras["x/0"]), &keras["x/0"].shape)?, floats(&keras["prediction/0"]));
        let got = model.forward(&x, &mut Context::inference().precision(Precision::Mixed))?.to_vec::<f32>()?;
        let worst = got
            .iter()
            .zip(&want)
            .position(|(got, want)| got.is_nan() || (got - want).abs() > 0.02 * (1.0 + want.abs()));
        assert_eq!((got.len(), worst), (want.len(), None), "{name}");

        let mut context = Context::training(1).precision(Precision::Mixed);
        let (_, gradients) = value_and_grad(&model, || {
            let loss = model.forward(&x, &mut context)?.cast(DType::F32)?.square()?.mean(..)?;
            model.penalty(&mut context)?.iter().try_fold(loss, |loss, penalty| loss + penalty)
        })?;
        for (_, gradient) in gradients.iter() {
            assert!(gradient.to_vec::<f32>()?.iter().all(|slope| slope.is_finite()), "{name}");
        }
    }
    Ok(())
}
