use approx::relative_eq;
use serde_json::Value;
use tinsmith_train::data::Dataset;
use tinsmith_train::layers::Activation::{Linear, Sigmoid, Softmax, Tanh};
use tinsmith_train::layers::*;
use tinsmith_train::optim::Adam;
use tinsmith_train::tensor::{Module, Result, Tensor};
use tinsmith_train::{Accuracy, Trainer, predict};

fn tensor(array: &Value) -> Tensor {
    let shape: Vec<usize> = serde_json::from_value(array["shape"].clone()).unwrap();
    Tensor::from_vec::<f32>(serde_json::from_value(array["values"].clone()).unwrap(), shape).unwrap()
}

#[track_caller]
fn assert_close(ours: Vec<f64>, kerass: &Value) {
    let kerass = tensor(kerass).to_vec::<f64>().unwrap();
    assert!(relative_eq!(ours[..], kerass[..], epsilon = 2e-5, max_relative = 2e-5), "{ours:?} {kerass:?}");
}

enum Weights {
    None,
    Class,
    Sample,
}

fn check(name: &str, last: Dense, loss: impl Loss + 'static, weights: Weights) -> Result<()> {
    let case = &serde_json::from_str::<Value>(include_str!("keras.json")).unwrap()[name];
    let x = tensor(&case["x"]);
    let mut data = Dataset::new(&x, tensor(&case["y"]))?;
    if let Weights::Sample = weights {
        data = data.with_sample_weight(Vec::from_iter(0..10))?;
    }
    let model = Sequential::new(&x.shape()[1..]).add(Dense::new(5).activation(Tanh)).add(last).build()?;
    for (at, param) in model.params().iter().enumerate() {
        param.assign(&tensor(&case["before"][at]))?;
    }
    let mut trainer = Trainer::new(Adam::new(0.05), loss).metric(Accuracy).batch_size(4).verbose(false);
    let fit = trainer.fit(&model, &data).epochs(3).shuffle(false);
    let history = if let Weights::Class = weights { fit.class_weight([(0, 0.5), (2, 3.0)]) } else { fit }.run()?;

    assert_close(history.get("loss")?, &case["loss"]);
    assert_close(history.get("accuracy")?, &case["accuracy"]);
    for (at, param) in model.params().iter().enumerate() {
        assert_close(param.value().to_vec()?, &case["after"][at]);
    }
    assert_close(trainer.evaluate(&model, &data)?.iter().map(|(_, score)| score).collect(), &case["evaluate"]);
    let predictions = predict(&model, &x).batch_size(3).verbose(false).run()?;
    assert_eq!(predictions.shape(), tensor(&case["predict"]).shape());
    assert_close(predictions.iter().map(|&value| value.into()).collect(), &case["predict"]);
    Ok(())
}

#[test]
fn class_numbers() -> Result<()> {
    check("sparse", Dense::new(3).activation(Softmax), SparseCategoricalCrossentropy::default(), Weights::None)
}

#[test]
fn class_weights() -> Result<()> {
    check("class_weight", Dense::new(3).activation(Softmax), SparseCategoricalCrossentropy::default(), Weights::Class)
}

#[test]
fn one_hot_targets_with_class_weights() -> Result<()> {
    check("one_hot", Dense::new(3).activation(Softmax), CategoricalCrossentropy::default(), Weights::Class)
}

#[test]
fn two_classes_with_sample_weights() -> Result<()> {
    check("binary", Dense::new(1).activation(Sigmoid), BinaryCrossentropy::default(), Weights::Sample)
}

#[test]
fn a_label_at_each_position() -> Result<()> {
    check("sequence", Dense::new(3).activation(Softmax), SparseCategoricalCrossentropy::default(), Weights::None)
}

#[test]
fn squared_error() -> Result<()> {
    check("mse", Dense::new(3).activation(Linear), MeanSquaredError::default(), Weights::None)
}
