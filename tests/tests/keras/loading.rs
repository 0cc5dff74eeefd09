//! Models as people really save them. `make_loading.py` writes them, with Keras's and NumPy's numbers.

use approx::assert_relative_eq;
use tinsmith_autograd::grad;
use tinsmith_tensor::{DType, Module, Result, Tensor};
use tinsmith_tests::{Processor, assert_close};
use tinsmith_train::data::Dataset;
use tinsmith_train::formats::files::{Arrays, read_safetensors};
use tinsmith_train::formats::json;
use tinsmith_train::layers::{Activation, Context, Layer, Precision, set_seed};
use tinsmith_train::{SavedModel, load_model, predict};

use crate::parity::floats;
use crate::refusals::load_edited;
use crate::{assert_says, fixture};

fn open(name: &str) -> Result<(SavedModel, Arrays)> {
    let path = fixture("loading").join(name);
    Ok((load_model(path.with_extension("keras"))?, read_safetensors(path.with_extension("safetensors"))?))
}

fn tensor(arrays: &Arrays, name: &str) -> Result<Tensor> {
    Tensor::from_vec(floats(&arrays[name]), &arrays[name].shape)
}

fn data(arrays: &Arrays) -> Result<Dataset> {
    Dataset::new(tensor(arrays, "x")?, tensor(arrays, "y")?)
}

#[test]
fn functions_are_numpy_s_at_extremes() -> Result<()> {
    let (saved, numpy) = open("extremes")?;
    let inputs = [tensor(&numpy, "x")?, tensor(&numpy, "a")?, tensor(&numpy, "b")?];
    let outputs = saved.model.forward_all(&inputs, &mut Context::inference())?;
    let ([x, a, b], mut wrong) = (["x", "a", "b"].map(|name| floats(&numpy[name])), Vec::new());
    for (name, output) in saved.model.output_names().iter().zip(outputs) {
        let (got, want) = (output.cast(DType::F32)?.to_vec::<f32>()?, floats(&numpy[name]));
        assert_eq!(got.len(), want.len());
        for (at, (&got, &want)) in got.iter().zip(&want).enumerate() {
            let is_near = want.is_finite() && (got - want).abs() <= 1e-5 * want.abs() + 1e-19;
            if !(got == want || got.is_nan() && want.is_nan() || is_near) {
                let operands = if output.size() == x.len() { vec![x[at]] } else { vec![a[at], b[at]] };
                wrong.push(format!("{name} {operands:?} is {got:e}, not {want:e}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[test]
fn logaddexp_has_the_gradient_of_a_softmax_on_every_device() {
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|_| {
            let model = open("extremes")?.0.model;
            let at = model.output_names().iter().position(|name| name == "logaddexp_of").unwrap();
            let a = Tensor::from_vec(vec![1.0, 1.0, 0.0, -1e9, 3f32.ln()], [1, 5])?;
            let b = Tensor::from_vec(vec![-1e9, f32::NEG_INFINITY, 0.0, 1.0, 0.0], [1, 5])?;
            let apply = |a: &Tensor| -> Result<Tensor> {
                Ok(model.forward_all(&[b.clone(), a.clone(), b.clone()], &mut Context::inference())?.swap_remove(at))
            };
            assert_close(&apply(&a)?, &[1.0, 1.0, 2f32.ln(), 1.0, 4f32.ln()], 1e-6)?;
            assert_close(&grad(&a, |a| apply(a)?.sum(..))?, &[1.0, 1.0, 0.5, 0.0, 0.75], 1e-6)
        });
    }
}

#[test]
fn sparsemax_of_large_numbers_sums_to_one() -> Result<()> {
    let x = Tensor::from_vec(vec![1e9, 1e9, 0.0, f32::NEG_INFINITY], [1, 4])?;
    assert_close(&Activation::Sparsemax.apply(&x)?, &[0.5, 0.5, 0.0, 0.0], 0.0)
}

#[test]
fn weights_in_float16_load_exactly_and_train() -> Result<()> {
    let (saved, keras) = open("halves")?;
    assert_eq!(saved.precision, Precision::Mixed);
    assert_close(&saved.model.params()[0].value(), &floats(&keras["kernel"]), 0.0)?;
    let got = saved.model.forward(&tensor(&keras, "x")?, &mut Context::inference().precision(saved.precision))?;
    assert_close(&got, &floats(&keras["prediction"]), 5e-3)?;
    let mut trainer = saved.trainer()?.verbose(false);
    assert_eq!(trainer.optimizer().iterations()?, 1);
    let losses = trainer.fit(&saved.model, &data(&keras)?).epochs(20).run()?.get("loss")?;
    assert!(losses[19] < 0.9 * losses[0], "{losses:?}");
    Ok(())
}

#[test]
fn weights_in_bfloat16_load_exactly() -> Result<()> {
    // Without the layer before it, which cannot be run.
    let saved = load_edited("loading/bfloat16.keras", |archive| {
        archive.config["config"]["layers"].as_array_mut().unwrap().remove(1);
    })?;
    assert_eq!(saved.precision, Precision::MixedBF16);
    // The bits, as h5py shows them.
    let kernel = [16248, 48858, 48912, 48960, 48884, 49008].map(|bits| f32::from_bits(bits << 16));
    assert_close(&saved.model.params()[0].value(), &kernel, 0.0)
}

#[test]
fn an_optimizer_whose_state_is_for_other_layers_starts_afresh() -> Result<()> {
    for name in ["frozen", "thawed", "swapped"] {
        let (saved, keras) = open(name)?;
        saved.trainer()?.verbose(false).fit(&saved.model, &data(&keras)?).run()?;
        let got = saved.model.forward(&tensor(&keras, "x")?, &mut Context::inference())?;
        assert_close(&got, &floats(&keras["prediction"]), 1e-5)?;
    }
    Ok(())
}

#[test]
fn intersection_over_union_is_keras_s_before_and_after_saving() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["iou", "one_hot_iou", "binary_iou"] {
        let ((saved, keras), path) = (open(name)?, folder.path().join("again.keras"));
        saved.save(&path)?;
        for saved in [saved, load_model(&path)?] {
            let scores = saved.trainer()?.verbose(false).batch_size(3).evaluate(&saved.model, &data(&keras)?)?;
            assert_eq!(scores.iter().count(), 3);
            for (name, score) in scores.iter() {
                assert_relative_eq!(score as f32, floats(&keras[&format!("score/{name}")])[0], max_relative = 1e-5);
            }
        }
    }
    // As `MeanIoU(4)` is mostly written, though Keras then takes the probabilities for class numbers.
    let plain = json!([{"module": "keras.metrics", "class_name": "MeanIoU", "config": {"num_classes": 4}}]);
    let saved = load_edited("loading/iou.keras", |archive| archive.config["compile_config"]["metrics"] = plain)?;
    let keras = open("iou")?.1;
    let score = saved.trainer()?.verbose(false).evaluate(&saved.model, &data(&keras)?)?.get("mean_io_u")?;
    assert_relative_eq!(score as f32, floats(&keras["score/mean_io_u"])[0], max_relative = 1e-5);
    Ok(())
}

#[test]
fn every_layer_that_cannot_run_is_named() {
    let words = ["4 layers cannot be run", "bins: ", "again, inner/size: a Lambda", "inner/adapted: ", "lora_"];
    assert_says(load_model(fixture("loading/unsupported.keras")), &words);
    let quantized = load_edited("loading/bfloat16.keras", |archive| {
        archive.config["config"]["layers"][2]["config"]["dtype"] = json!("int8_from_float32");
    });
    assert_says(quantized, &["2 layers", "bins: ", "short: Dense: option `dtype`"]);
}

#[test]
fn files_of_keras_2_get_a_way_to_convert_them() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("saved_model.pb"), "")?;
    assert_says(load_model(folder.path()), &["SavedModel", "tf_keras", "load_weights(\"old.h5\")"]);
    std::fs::write(folder.path().join("old.keras"), b"\x89HDF\r\n\x1a\n")?;
    assert_says(load_model(folder.path().join("old.keras")), &["HDF5", "copy it to old.h5"]);
    let old = load_edited("adam.keras", |archive| archive.keras_version = [2, 15, 0]);
    assert_says(old, &["Keras 2.15.0", "load_weights(\"old.keras\")"]);
    Ok(())
}

#[test]
fn a_model_that_draws_in_inference_draws_anew_and_follows_the_seed() -> Result<()> {
    let saved = load_model(fixture("loading/always_dropping.keras"))?;
    let ones = Tensor::ones([32, 64])?;
    let run = || {
        Result::<_>::Ok(predict(&saved.model, &ones).batch_size(8).verbose(false).run()?.into_raw_vec_and_offset().0)
    };
    let by_hand = || saved.model.forward(&ones, &mut Context::inference())?.to_vec::<f32>();
    let all = || {
        set_seed(1);
        Result::<_>::Ok([run()?, run()?, by_hand()?, by_hand()?].concat())
    };
    let draws = all()?;
    let masks = std::collections::HashSet::<_>::from_iter(draws.chunks(64).map(|row| format!("{row:?}")));
    assert_eq!(masks.len(), 4 * 32);
    assert_eq!(all()?, draws);

    let (data, trainer) = (Dataset::new(&ones, Tensor::zeros([32, 64])?)?, saved.trainer()?.verbose(false));
    let (first, second) = (trainer.evaluate(&saved.model, &data)?, trainer.evaluate(&saved.model, &data)?);
    assert_ne!(first, second);
    Ok(())
}
