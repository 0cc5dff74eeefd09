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
