//! Losses and their options. `make_losses.py` writes the numbers.

use approx::relative_eq;
use serde_json::{Value, from_value, json};
use tinsmith_autograd::value_and_grad_of;
use tinsmith_formats::ToValue;
use tinsmith_layers::tensor::{ErrorKind, Result, Tensor};
use tinsmith_layers::{
    BinaryCrossentropy, BinaryFocalCrossentropy, ContrastiveLoss, Loss, SparseCategoricalCrossentropy, TripletHardLoss,
    TripletSemiHardLoss, loss_from_value,
};

fn fixture() -> Value {
    serde_json::from_str(include_str!("losses.json")).unwrap()
}

fn array(fixture: &Value, name: &str) -> Result<Tensor> {
    let shape: Vec<usize> = from_value(fixture["arrays"][name]["shape"].clone()).unwrap();
    Tensor::from_vec::<f32>(from_value(fixture["arrays"][name]["values"].clone()).unwrap(), shape)
}

fn assert_close(case: &Value, part: &str, ours: &Tensor) {
    let ours = ours.to_vec::<f32>().unwrap();
    let theirs: Vec<f32> = from_value(case[part].clone()).unwrap_or_else(|_| vec![case[part].as_f64().unwrap() as f32]);
    assert!(relative_eq!(ours[..], theirs[..], epsilon = 2e-6, max_relative = 2e-5), "{part} {ours:?}: {case}");
}

#[test]
fn losses_and_gradients_are_kerass_before_and_after_saving() -> Result<()> {
    let fixture = fixture();
    let weights = array(&fixture, "weights")?;
    for case in fixture["cases"].as_array().unwrap() {
        let [x, targets] =
            ["predictions", "targets"].map(|part| array(&fixture, case[part].as_str().unwrap()).unwrap());
        let read = loss_from_value(&case["spec"])?;
        for loss in [loss_from_value(&read.spec()?.to_value()?)?, read] {
            assert_close(case, "mean", &loss.compute(&x, &targets, None)?);
            let (weighted, [gradient]) = value_and_grad_of([&x], |[x]| loss.compute(x, &targets, Some(&weights)))?;
            assert_close(case, "weighted", &weighted);
            assert_close(case, "gradient", &gradient);
        }
    }
    Ok(())
}

#[test]
fn triplet_and_contrastive_losses_follow_their_definitions() -> Result<()> {
    let losses: [(_, &dyn Loss, _); _] = [
        ("semi", &TripletSemiHardLoss::default(), ["logits", "loner"]),
        ("semi_squared", &TripletSemiHardLoss::new(3.0).squared(true), ["logits", "loner"]),
        ("hard", &TripletHardLoss::new(0.5), ["logits", "loner"]),
        ("soft", &TripletHardLoss::default().soft(true), ["logits", "loner"]),
        ("contrastive", &ContrastiveLoss::new(1.5), ["distances", "flag"]),
    ];
    let fixture = fixture();
    for (name, loss, arrays) in losses {
        let [x, targets] = arrays.map(|name| array(&fixture, name).unwrap());
        let (mean, [gradient]) = value_and_grad_of([&x], |[x]| loss.compute(x, &targets, None))?;
        assert_close(&fixture["addons"][name], "mean", &mean);
        assert_close(&fixture["addons"][name], "gradient", &gradient);
    }
    Ok(())
}

#[test]
fn a_batch_with_nothing_to_learn_gives_no_nan() -> Result<()> {
    let (x, classes) = (Tensor::full([3, 2], 200.0)?, Tensor::arange(3)?);
    let cases: [(&dyn Loss, _, f32); _] = [
        (&TripletSemiHardLoss::default(), classes.clone(), 0.0),
        (&TripletHardLoss::default(), classes.zeros_like(), 1.0),
        (&SparseCategoricalCrossentropy::from_logits().ignore_class(255), Tensor::full([3], 255)?, 0.0),
        (&BinaryFocalCrossentropy::from_logits().gamma(0.5), x.ones_like(), 0.0),
    ];
    for (loss, targets, expected) in cases {
        let (mean, [gradient]) = value_and_grad_of([&x], |[x]| loss.compute(x, &targets, None))?;
        assert_eq!((mean.item::<f32>()?, gradient.to_vec::<f32>()?), (expected, vec![0.0; 6]));
    }
    Ok(())
}

#[test]
fn bad_shapes_and_options_are_errors() -> Result<()> {
    let x = Tensor::ones([3, 2])?;
    assert_eq!(TripletHardLoss::default().compute(&x, &x, None).unwrap_err().kind(), ErrorKind::Shape);
    let too_smooth = BinaryCrossentropy::default().label_smoothing(1.5);
    assert_eq!(too_smooth.compute(&x, &x, None).unwrap_err().kind(), ErrorKind::Argument);
    for (option, value) in [("reduction", json!("none")), ("axis", json!(0))] {
        let spec = json!({"module": "keras.losses", "class_name": "CosineSimilarity", "config": {option: value}});
        assert!(loss_from_value(&spec).is_err_and(|error| error.to_string().contains(option)));
    }
    Ok(())
}
