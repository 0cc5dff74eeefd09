//! Scores that must not depend on the batches or on the size of the targets, and targets that have no right score.

use approx::assert_relative_eq;
use serde_json::json;
use tinsmith_train::data::{Array, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::metrics::{AUC, F1Score, MeanIoU, Precision, R2Score, Recall};
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::{DType, Module, Result, Tensor};
use tinsmith_train::{Accuracy, Metric, Trainer, metric_from_value, predict};

fn column(values: &[f32]) -> Result<Array> {
    Array::from_vec(values.to_vec(), [values.len(), 1])
}

/// Its predictions are its inputs.
fn echo(shape: &[usize]) -> Result<Sequential> {
    Sequential::new(shape).add(Identity::new()).build()
}

fn trainer(loss: impl Loss + 'static) -> Trainer {
    Trainer::new(SGD::new(0.0), loss).verbose(false)
}

#[test]
fn targets_outside_a_loss_s_range_are_refused_before_a_weight_changes() -> Result<()> {
    let of = |loss: Trainer, good: [f32; 4], bad: [f32; 4]| (loss, good, bad);
    let (binary, counted) = ([0.0, 1.0, 0.25, 1.0], [1.0, 0.0, 1.0, 2.0]);
    let cases = [
        of(trainer(BinaryCrossentropy::default()), binary, counted),
        of(trainer(BinaryCrossentropy::from_logits()), binary, [1.0, 1.0, 1.0, -1.0]),
        of(trainer(BinaryCrossentropy::default()), binary, [1.0, 1.0, 1.0, f32::NAN]),
        of(trainer(BinaryFocalCrossentropy::default()), binary, counted),
        of(trainer(CategoricalCrossentropy::default()), binary, counted),
        of(trainer(CategoricalFocalCrossentropy::default()), binary, counted),
        of(trainer(CategoricalHinge::default()), binary, counted),
        of(trainer(KLDivergence::default()), binary, counted),
        of(trainer(ContrastiveLoss::default()), binary, counted),
        of(trainer(Hinge::default()), [-1.0, 1.0, 1.0, -1.0], counted),
        of(trainer(SquaredHinge::default()), [0.0, 1.0, 1.0, 0.0], [-1.0, 1.0, 1.0, 0.0]),
        of(trainer(Poisson::default()), counted, [1.0, 1.0, 1.0, -1.0]),
        of(trainer(MeanSquaredLogarithmicError::default()), counted, [1.0, 1.0, 1.0, -3.0]),
    ];
    let model = Sequential::new([1]).add(Dense::new(2).activation(Activation::Sigmoid)).build()?;
    let data = |targets: [f32; 4]| Dataset::new(column(&[1.0, 2.0])?, Array::from_vec(targets.to_vec(), [2, 2])?);
    for (trainer, good, bad) in cases {
        let (mut trainer, before) = (trainer.batch_size(1), model.params()[0].value().to_vec::<f32>()?);
        trainer.optimizer_mut().set_learning_rate(0.1);
        assert!(trainer.evaluate(&model, &data(good)?)?.get("loss")?.is_finite());
        let words = format!("sample 1: its target is {}, but the loss", bad[3]);
        let errors = [
            trainer.evaluate(&model, &data(bad)?).unwrap_err(),
            trainer.fit(&model, &data(bad)?).shuffle(false).run().unwrap_err(),
            trainer.fit(&model, &data(good)?).validation_data(&data(bad)?).run().unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.message().contains(&words)), "{errors:?}");
        assert!(errors[2].message().starts_with("validation data"));
        assert_eq!(model.params()[0].value().to_vec::<f32>()?, before);
    }
    let ignoring = trainer(SparseCategoricalCrossentropy::default().ignore_class(-1));
    let labels = |last: f32| Dataset::new(column(&[1.0, 2.0])?, vec![-1.0, last]);
    ignoring.evaluate(&model, &labels(1.0)?)?;
    assert!(ignoring.evaluate(&model, &labels(0.5)?).unwrap_err().message().contains("whole numbers"));
    let one = Dataset::new(column(&[0.5])?, column(&[1.0])?)?;
    assert!(trainer(CategoricalCrossentropy::default()).evaluate(&echo(&[1])?, &one).is_err());
    Ok(())
}

#[test]
fn labels_outside_a_metric_s_range_are_refused() -> Result<()> {
    let data = Dataset::new(column(&[0.2, 0.9])?, vec![1, 2])?;
    let names = "accuracy binary_accuracy auc precision recall f1_score true_positives binary_crossentropy hinge";
    for name in names.split(' ') {
        let metric = metric_from_value(&json!(name))?;
        let mut wrong = metric.targets(&Tensor::ones([2, 1])?, &Tensor::ones([2])?).test();
        assert_eq!([wrong(1.0), wrong(2.0)], [false, true], "{name}");
    }
    let error = trainer(MeanSquaredError::default()).metric(AUC::default()).evaluate(&echo(&[1])?, &data).unwrap_err();
    assert!(error.message().contains("sample 1: its target is 2, but the metric auc"), "{error}");

    let data = Dataset::new(Tensor::eye(2)?, vec![1, 2])?;
    for trainer in [
        trainer(TripletHardLoss::default()).metric(Accuracy),
        trainer(TripletHardLoss::default()).metric(MeanIoU::new(2)),
    ] {
        assert!(trainer.evaluate(&echo(&[2])?, &data).unwrap_err().message().contains("range 0..2"));
    }
    Ok(())
}

/// Three sequences of 3, 3 and 1 steps, whose padding has the target -1.
fn padded(last_target: f32) -> Result<(Sequential, Dataset)> {
    let x = Array::from_vec(vec![0.9f32, 0.8, 0.3, 0.6, 0.2, 0.7, 0.1, 0.0, 0.0], [3, 3, 1])?;
    let y = Array::from_vec(vec![1.0, 1.0, 0.0, 0.0, 0.0, 1.0, last_target, -1.0, -1.0], [3, 3])?;
    Ok((Sequential::new([3, 1]).add(Masking::default()).build()?, Dataset::new(x, y)?))
}

#[test]
fn scores_are_over_the_steps_that_count_whatever_the_batch_size() -> Result<()> {
    let (model, data) = padded(1.0)?;
    let loss = -[0.9f64, 0.8, 0.7, 0.4, 0.8, 0.7, 0.1].map(f64::ln).iter().sum::<f64>() / 7.0;
    for size in 1..=3 {
        let trainer = trainer(BinaryCrossentropy::default()).batch_size(size).metric(AUC::default());
        let trainer = trainer.metric(Recall::default()).metric(Precision::default()).metric(F1Score::default());
        let scores = trainer.evaluate(&model, &data)?;
        for (name, want) in [("loss", loss), ("auc", 0.75), ("recall", 0.75), ("precision", 0.75), ("f1_score", 0.75)] {
            assert_relative_eq!(scores.get(name)?, want, max_relative = 1e-5);
        }
    }
    let error = trainer(BinaryCrossentropy::default()).evaluate(&model, &padded(2.0)?.1).unwrap_err();
    assert!(error.message().contains("its target is 2"), "{error}");
    Ok(())
}

#[test]
fn ignored_labels_count_in_no_score_and_a_penalty_counts_once() -> Result<()> {
    let dense = Dense::new(2).kernel_regularizer(Regularizer::l2(0.5));
    let model = Sequential::new([3, 2]).add(dense).build()?;
    model.params()[0].assign(&Tensor::eye(2)?)?;
    // The logits 0 and ln 3 are the probabilities 1/4 and 3/4.
    let x = Array::from_vec([0.0, 3f32.ln()].repeat(9), [3, 3, 2])?;
    let data = Dataset::new(x, Array::from_vec(vec![1, 1, 1, 0, -1, -1, -1, -1, -1], [3, 3])?)?;
    let loss = 1.0 - (3.0 * 0.75f64.ln() + 0.25f64.ln()) / 4.0;
    for size in 1..=3 {
        let mut trainer =
            trainer(SparseCategoricalCrossentropy::from_logits().ignore_class(-1)).metric(Accuracy).batch_size(size);
        let history = trainer.fit(&model, &data).validation_data(&data).run()?;
        for (name, want) in [("loss", loss), ("val_loss", loss), ("accuracy", 0.75), ("val_accuracy", 0.75)] {
            assert_relative_eq!(history.get(name)?[0], want, max_relative = 1e-5);
        }
    }
    Ok(())
}

#[test]
fn r2_is_the_same_around_any_middle() -> Result<()> {
    // More batches than the device sums at a time. The first sample has no weight, and is far from the others.
    let spread = [-1.0f32, 0.5, 1.0, -0.5, 0.0].repeat(440);
    for (middle, size) in [(0.0, 32), (1e6, 32), (-2e6, 1), (1e6, 3000)] {
        let y = Vec::from_iter([0.0].into_iter().chain(spread.iter().map(|offset| middle + offset)));
        let x = Vec::from_iter(y.iter().zip([0.25, -0.25].repeat(1101)).map(|(y, error)| y + error));
        let weights = Vec::from_iter((0..y.len()).map(|at| f32::from(at > 0)));
        let data = Dataset::new(column(&x)?, column(&y)?)?.with_sample_weight(weights)?;
        let trainer =
            trainer(MeanSquaredError::default()).weighted_metric(R2Score::default().named("r2")).batch_size(size);
        assert_relative_eq!(trainer.evaluate(&echo(&[1])?, &data)?.get("r2")?, 1.0 - 0.0625 / 0.5, max_relative = 1e-4);
    }
    Ok(())
}

#[test]
fn a_whole_number_is_not_rounded_into_a_prediction() -> Result<()> {
    let x = Symbol::input_of("x", [1], DType::I32);
    let model = Functional::new([&x], [x.apply(Identity::new())])?;
    let run = |value: i32| predict(&model, Array::from_vec(vec![value], [1, 1])?).verbose(false).run();
    assert_eq!(run(20_000_000)?[[0, 0]], 2e7);
    assert!(run(20_000_001).unwrap_err().message().contains("20000001"));
    Ok(())
}
