//! Metrics. `make_metrics.py` writes the numbers from Keras.

use approx::relative_eq;
use serde_json::{Value, from_value, json};
use tinsmith_layers::Masked;
use tinsmith_train::data::Dataset;
use tinsmith_train::layers::{BinaryCrossentropy, Flatten, Sequential};
use tinsmith_train::metrics::{AUC, MeanAbsoluteError, Precision, R2Score, Recall, SparseTopKCategoricalAccuracy};
use tinsmith_train::optim::SGD;
use tinsmith_train::tensor::ndarray::array;
use tinsmith_train::tensor::{ErrorKind, Result, Tensor};
use tinsmith_train::{Metric, Trainer, metric_from_value};

fn score(metric: &dyn Metric, predictions: &Tensor, targets: &Tensor) -> Result<f64> {
    Ok(metric.score(&metric.sums(predictions, targets, None)?.to_vec()?, targets.dim(0)?))
}

#[test]
fn scores_are_kerass_before_and_after_saving() -> Result<()> {
    let fixture: Value = serde_json::from_str(include_str!("metrics.json")).unwrap();
    for case in fixture["cases"].as_array().unwrap() {
        let [predictions, targets] = ["predictions", "targets"].map(|part| {
            let array = &fixture["arrays"][case[part].as_str().unwrap()];
            let shape: Vec<usize> = from_value(array["shape"].clone()).unwrap();
            Tensor::from_vec::<f32>(from_value(array["values"].clone()).unwrap(), shape).unwrap()
        });
        let read = metric_from_value(&case["spec"])?;
        for metric in [metric_from_value(&read.spec()?)?, read] {
            for (key, weights) in [
                ("score", None),
                ("weighted", Some(Tensor::from_vec(Vec::from_iter((0..40).map(|at| (at % 5) as f32 / 2.0)), [40])?)),
            ] {
                let sums = |from: usize, to| {
                    let weights = weights.as_ref().map(|weights| weights.slice(0, from..to)).transpose()?;
                    metric.sums(&predictions.slice(0, from..to)?, &targets.slice(0, from..to)?, weights.as_ref())
                };
                let ours = metric.score(&(sums(0, 32)? + sums(32, 40)?)?.to_vec()?, 40);
                assert!(relative_eq!(ours, case[key].as_f64().unwrap(), max_relative = 1e-5), "{key} {ours}: {case}");
            }
            assert_eq!(case["name"], metric.name());
        }
    }
    Ok(())
}

#[test]
fn evaluate_reports_each_metric_by_its_name() -> Result<()> {
    let data = Dataset::new(array![[0.1], [0.4], [0.35], [0.8]], vec![0, 0, 1, 1])?;
    let model = Sequential::new([1]).add(Flatten::new()).build()?;
    let trainer = Trainer::new(SGD::default(), BinaryCrossentropy::default()).verbose(false).batch_size(3);
    let trainer =
        trainer.metric(AUC::default()).metric(Recall::default()).metric(Recall::default().threshold(0.3).named("low"));
    let scores = trainer.evaluate(&model, &data)?;
    assert_eq!([scores.get("auc")?, scores.get("recall")?, scores.get("low")?], [0.75, 0.5, 1.0]);
    Ok(())
}

#[test]
fn r2_weights_outputs_alike_or_by_their_variance() -> Result<()> {
    // The first output is missed by its whole sum of squares, 2, and the second, whose sum is 18, is exact.
    let targets = Tensor::from_vec(vec![-1.0, -3.0, 1.0, 3.0], [2, 2])?;
    let predictions = Tensor::from_vec(vec![0.0, -3.0, 0.0, 3.0], [2, 2])?;
    for (metric, want) in [(R2Score::default(), 0.5), (R2Score::default().variance_weighted(), 0.9)] {
        assert!(relative_eq!(score(&metric, &predictions, &targets)?, want, max_relative = 1e-5));
    }
    Ok(())
}

#[test]
fn padding_does_not_count_and_nan_is_wrong() -> Result<()> {
    let mask = Tensor::from_vec(vec![true, true, false], [1, 3])?;
    let steps = Tensor::from_vec(vec![1.0, 3.0, f32::NAN], [1, 3, 1])?.with_mask(Some(&mask));
    assert_eq!(score(&MeanAbsoluteError, &steps, &Tensor::zeros([1, 3])?)?, 2.0);

    let (nan, targets) = (Tensor::full([2, 1], f32::NAN)?, Tensor::from_vec(vec![0, 1], [2])?);
    assert_eq!(score(&AUC::default(), &nan, &targets)?, 0.5);
    assert_eq!(score(&SparseTopKCategoricalAccuracy::default(), &nan, &targets)?, 0.0);
    Ok(())
}

#[test]
fn bad_shapes_and_options_are_errors() -> Result<()> {
    let x = Tensor::ones([4, 3])?;
    assert_eq!(Recall::default().sums(&x, &Tensor::ones([4])?, None).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(AUC::default().num_thresholds(1).sums(&x, &x, None).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(Precision::default().threshold(2.0).sums(&x, &x, None).unwrap_err().kind(), ErrorKind::Argument);
    let several = json!({"module": "keras.metrics", "class_name": "Recall", "config": {"thresholds": [0.1, 0.2]}});
    for (value, named) in [(several, "`thresholds`"), (json!("PearsonCorrelation"), "metric `PearsonCorrelation`")] {
        assert!(metric_from_value(&value).is_err_and(|error| error.to_string().contains(named)));
    }
    Ok(())
}
