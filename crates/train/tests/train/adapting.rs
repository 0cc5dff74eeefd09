//! `Normalization` layers that `fit` adapts, and those that `standardize` adds.

use approx::assert_relative_eq;
use tinsmith_train::data::{Array, Arrays, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::{DType, Module, Result, Tensor};
use tinsmith_train::{Trainer, load_model};

/// The first five rows have the means 300 and 0.1, and the variances 20,000 and 0.
fn x() -> Result<Array> {
    Array::from_vec([100f32, 200.0, 300.0, 400.0, 500.0, 9e4].iter().flat_map(|&x| [x, 0.1]).collect(), [6, 2])
}

fn trainer() -> Trainer {
    Trainer::new(SGD::new(1e-9), MeanSquaredError::default()).verbose(false).batch_size(2)
}

fn statistics(model: &dyn Module, layer: &str) -> Vec<f32> {
    let is_wanted = |path: &str| [format!("{layer}/mean"), format!("{layer}/variance")].contains(&path.into());
    let params = model.named_params().into_iter().filter(|(path, _)| is_wanted(path));
    params.flat_map(|(_, param)| param.value().to_vec::<f32>().unwrap()).collect()
}

#[test]
fn each_layer_is_adapted_once_to_what_reaches_it_from_the_training_data() -> Result<()> {
    let inner = Sequential::default().add(Rescaling::new(3.0).offset(2.0)).add(Normalization::new());
    let model = Sequential::new([2]).add(Normalization::new()).add_named("inner", inner).add(Dense::new(1)).build()?;
    let data = Dataset::new(x()?, vec![0f32; 6])?;
    trainer().fit(&model, &data).validation_split(0.1).run()?;
    trainer().fit(&model, &data).run()?;
    assert_relative_eq!(statistics(&model, "normalization")[..], [300.0, 0.1, 2e4, 1.0], max_relative = 1e-5);
    assert_relative_eq!(statistics(&model, "inner/normalization")[..], [2.0, 2.0, 9.0, 1.0], max_relative = 1e-5);
    Ok(())
}

#[test]
fn a_layer_is_left_alone_if_it_is_frozen_or_inverts_or_has_been_trained_with() -> Result<()> {
    let data = Dataset::new(x()?, vec![0f32; 6])?;
    let build = |layer: SharedLayer| Sequential::new([2]).add(layer.named("norm")).add(Dense::new(1)).build();
    let mut trainer = trainer();
    let frozen = build(SharedLayer::new(Normalization::new()).frozen())?;
    trainer.fit(&frozen, &data).run()?;
    frozen.set_trainable(true);
    trainer.fit(&frozen, &data).run()?;
    let inverting = build(SharedLayer::new(Normalization::new().invert(true)))?;
    self::trainer().fit(&inverting, &data).run()?;
    assert_eq!([statistics(&frozen, "norm"), statistics(&inverting, "norm")], [[0.0, 0.0, 1.0, 1.0]; 2]);
    Ok(())
}

#[test]
fn standardizing_spares_tokens_and_is_saved() -> Result<()> {
    let (folder, [numbers, tokens]) =
        (tempfile::tempdir()?, [Symbol::input("numbers", [2]), Symbol::input("tokens", [1])]);
    let embedded = tokens.apply(Identity::new()).apply(Embedding::new(3, 2)).apply(Flatten::new());
    let joined = Symbol::join([numbers.clone(), numbers.apply(Dense::new(2)), embedded], Concatenate::new());
    let (model, path) =
        (Functional::new([numbers, tokens], [joined.apply(Dense::new(1))])?, folder.path().join("m.keras"));
    trainer().save(&model, &path)?;

    let mut saved = load_model(&path)?;
    assert!(matches!(&saved.standardize()?[..], [note] if note.contains("`tokens`") && note.contains("Embedding")));
    let inputs = Arrays::new().with("numbers", x()?)?.with("tokens", Array::from_vec(vec![2; 6], [6, 1])?)?;
    let mut trainer = saved.trainer()?.verbose(false);
    trainer.fit(&saved.model, &Dataset::new(inputs, vec![0f32; 6])?).validation_split(0.1).run()?;
    trainer.save(&saved.model, &path)?;

    let mut again = load_model(&path)?;
    assert_eq!(again.standardize()?.len(), 2);
    let output = |model: &dyn Layer, numbers: [f32; 2]| {
        let inputs = [Tensor::from_vec(numbers.to_vec(), [1, 2])?, Tensor::ones([1, 1])?];
        model.forward_all(&inputs, &mut Context::inference())?[0].item::<f32>()
    };
    assert_relative_eq!(output(&again.model, [500.0, 1.1])?, output(&model, [2f32.sqrt(), 1.0])?, epsilon = 1e-5);

    self::trainer().save(&Sequential::new([2]).input_dtype(DType::I32).add(Dense::new(1)).build()?, &path)?;
    assert!(load_model(&path)?.standardize().unwrap_err().message().contains("whole numbers"));
    Ok(())
}
