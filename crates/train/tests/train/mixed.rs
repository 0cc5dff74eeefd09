//! Mixed precision and masks in `fit`.

use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::optim::Adam;
use tinsmith_train::tensor::Result;
use tinsmith_train::{Accuracy, Trainer};

/// Each token's label is its parity. Padding has either label, and so must not count.
#[test]
fn fit_learns_in_mixed_precision_and_skips_padding() -> Result<()> {
    set_seed(1);
    let tokens: Vec<i32> = (0..64).map(|at| at * 7 % 5).collect();
    let labels = tokens.iter().enumerate().map(|(at, &token)| if token == 0 { at as i32 % 2 } else { token % 2 });
    let data = Dataset::new(Array::from_vec(tokens.clone(), [16, 4])?, Array::from_vec(labels.collect(), [16, 4])?)?;
    let model = (Sequential::new([4]).add(Embedding::new(5, 8).mask_zero(true)))
        .add(Dense::new(2).activation(Activation::Softmax))
        .build()?;
    let trainer = Trainer::new(Adam::new(0.1), SparseCategoricalCrossentropy::default());
    let mut trainer = trainer.metric(Accuracy).precision(Precision::Mixed).verbose(false);
    trainer.fit(&model, &data).epochs(20).run()?;
    let scores = trainer.evaluate(&model, &data)?;
    assert!(scores.get("accuracy")? == 1.0 && scores.get("loss")? < 0.01, "{scores}");
    assert!(trainer.optimizer().loss_scale()? > 1.0);
    Ok(())
}

#[test]
fn fit_learns_in_bf16_with_no_loss_scaling_and_the_file_keeps_the_policy() -> Result<()> {
    set_seed(1);
    let x: Vec<f32> = (0..32).map(|at| at as f32 / 16.0 - 1.0).collect();
    let data =
        Dataset::new(Array::from_vec(x.clone(), [32, 1])?, Vec::from_iter(x.iter().map(|&x| i32::from(x >= 0.5))))?;
    let model = Sequential::new([1]).add(Dense::new(8).activation(Activation::Tanh));
    let model = model.add(Dense::new(2).activation(Activation::Softmax)).build()?;
    let trainer = Trainer::new(Adam::new(0.1), SparseCategoricalCrossentropy::default());
    let mut trainer = trainer.metric(Accuracy).precision(Precision::MixedBF16).verbose(false);
    trainer.fit(&model, &data).epochs(60).run()?;
    assert!(trainer.evaluate(&model, &data)?.get("accuracy")? > 0.9);
    assert_eq!(trainer.optimizer().loss_scale()?, 1.0);

    let folder = tempfile::tempdir()?;
    trainer.save(&model, folder.path().join("model.keras"))?;
    assert_eq!(tinsmith_train::load_model(folder.path().join("model.keras"))?.precision, Precision::MixedBF16);
    Ok(())
}
