//! The flags of `fit` that watch a score or scale the inputs, and checkpoints of each version.

use std::fs;

use serde_json::Value;
use tinsmith::data::{npy, npz};
use tinsmith::ndarray::{ArrayD, IxDyn};
use tinsmith::prelude::*;

use crate::Desk;
use crate::finetune::score;

const FIT: &str = "fit model.keras --data up.npz --validation-data half.npz --device cpu --seed 1";

/// One weight starts at 0, and each epoch takes it a fifth of the way to 1. The validation data wants 0.5, which the
/// third epoch's 0.488 is nearest to.
fn desk() -> Result<Desk> {
    let layer = Dense::new(1).use_bias(false).kernel_initializer(Initializer::Zeros);
    let (desk, model) = (Desk::new(), Sequential::new([1]).add(layer).build()?);
    Trainer::new(SGD::new(0.1), MeanSquaredError::default()).save(&model, desk.path("model.keras"))?;
    let all = |value| ArrayD::from_elem(IxDyn(&[2, 1]), value);
    npz::write(desk.path("up.npz"), [("x", &all(1.0)), ("y", &all(1.0))])?;
    npz::write(desk.path("half.npz"), [("x", &all(1.0)), ("y", &all(0.5))])?;
    Ok(desk)
}

fn assert_weight(desk: &Desk, name: &str, epochs: i32) {
    let weight: f32 = load_model(desk.path(name)).unwrap().model.params()[0].value().item().unwrap();
    assert!((weight - (1.0 - 0.8f32.powi(epochs))).abs() < 1e-6, "{name} has {weight}");
}

fn series(history: &[u8], name: &str) -> Vec<f64> {
    serde_json::from_value(serde_json::from_slice::<Value>(history).unwrap()[name].take()).unwrap()
}

#[test]
fn the_best_epoch_is_saved_and_the_run_stops_after_it() -> Result<()> {
    let desk = desk()?;
    desk.run(&format!("{FIT} --epochs 50 --early-stopping 2 --save-best best.keras --out last.keras"));
    assert_weight(&desk, "best.keras", 3);
    assert_weight(&desk, "last.keras", 5);
    let (scores, _) =
        desk.run(&format!("{FIT} --epochs 50 --early-stopping --save-best --out a.keras --history a.json"));
    assert_weight(&desk, "a.keras", 3);
    assert!(
        (score(&scores, "val_loss") - 0.012 * 0.012).abs() < 1e-7 && series(&desk.read("a.json"), "loss").len() == 8
    );
    desk.run(&format!("{FIT} --epochs 6 --save-best --monitor loss --out a.keras"));
    assert_weight(&desk, "a.keras", 6);
    desk.refuses(&format!("{FIT} --monitor loss --out a.keras"), "it needs --early-stopping");
    Ok(())
}

#[test]
fn every_flag_survives_a_resume() -> Result<()> {
    let desk = desk()?;
    let line = |name: &str, epochs: usize| {
        let flags = "--early-stopping 5 --reduce-lr-on-plateau 2 --save-best --resume";
        format!("{FIT} {flags} --epochs {epochs} --out {name}.keras --history {name}.json --checkpoint {name}")
    };
    desk.run(&line("unbroken", 50));
    let rates = series(&desk.read("unbroken.json"), "learning_rate");
    assert!(
        rates.iter().map(|rate| (rate * 1e3).round()).eq([100., 100., 100., 100., 100., 10., 10., 1.]),
        "{rates:?}"
    );
    // A run that ends takes its best weights, but its checkpoint has the last.
    [2, 4, 6, 50].into_iter().for_each(|epochs| _ = desk.run(&line("broken", epochs)));
    assert!(desk.read("broken.json") == desk.read("unbroken.json"));
    assert!(desk.read("broken.keras") == desk.read("unbroken.keras"));

    // Without the flag, the weights that were kept must not come back. With it, they must not be missing.
    desk.run(&format!("{FIT} --epochs 4 --save-best --out a.keras --checkpoint run"));
    desk.run(&format!("{FIT} --epochs 6 --out a.keras --checkpoint run --resume"));
    assert_weight(&desk, "a.keras", 6);
    desk.refuses(
        &format!("{FIT} --epochs 7 --save-best --out a.keras --checkpoint run --resume"),
        "weights of epoch 3",
    );
    Ok(())
}

#[test]
fn the_rate_has_a_floor_and_the_best_epoch_keeps_its_own() -> Result<()> {
    let desk = desk()?;
    let line = format!("{FIT} --epochs 30 --reduce-lr-on-plateau 1");
    desk.run(&format!("{line} --save-best best.keras --out last.keras"));
    desk.run(&format!("{line} --save-best --out kept.keras"));
    for (name, expected) in [("last.keras", 1e-4), ("best.keras", 0.1), ("kept.keras", 0.1)] {
        let rate = load_model(desk.path(name))?.trainer()?.optimizer().learning_rate();
        assert!((rate / expected - 1.0).abs() < 1e-6, "{name} has {rate}");
    }
    Ok(())
}

#[test]
fn a_score_that_cannot_be_watched_is_explained_in_flags() -> Result<()> {
    let desk = desk()?;
    let line = format!("{FIT} --out a.keras --metrics mae --early-stopping --monitor val_acc");
    desk.refuses(&line, "--monitor val_acc: it is no score that is known to be better high or low; name `loss` or one");
    let line = "fit model.keras --data up.npz --out a.keras --save-best --monitor val_loss";
    desk.refuses(line, "it needs --validation-data or --validation-split");
    Ok(())
}

#[test]
fn three_named_classes_are_not_one_amount_unless_they_are_put_in_order() -> Result<()> {
    let desk = desk()?;
    fs::write(desk.path("t.csv"), "a,label\n0,low\n1,medium\n2,high\n")?;
    let line = "fit model.keras --data t.csv --device cpu --out a.keras";
    desk.refuses(line, "the model's output is one number");
    desk.run(&format!("{line} --classes low,medium,high --epochs 50"));
    assert!(score(&desk.run("evaluate a.keras --data t.csv --device cpu").0, "loss") < 1e-6);
    Ok(())
}

#[test]
fn a_run_that_diverges_saves_its_best_epoch() -> Result<()> {
    let desk = desk()?;
    desk.run(&format!("{FIT} --epochs 3 --save-best --out a.keras --checkpoint run"));
    let line = format!("{FIT} --epochs 9 --save-best --out b.keras --checkpoint run --resume --learning-rate 1e30");
    desk.refuses(&line, "what it had trained was saved as b.keras");
    assert_weight(&desk, "b.keras", 3);
    Ok(())
}

#[test]
fn standardized_inputs_are_learned_remembered_and_resumed() -> Result<()> {
    let desk = desk()?;
    let column = |values: [f32; 2]| ArrayD::from_shape_vec(IxDyn(&[2, 1]), values.to_vec()).unwrap();
    npz::write(desk.path("large.npz"), [("x", &column([1e5, 3e5])), ("y", &column([-1.0, 1.0]))])?;
    npy::write(desk.path("new.npy"), &column([2e5, 4e5]))?;
    let line = "fit model.keras --data large.npz --device cpu --out a.keras --checkpoint run --resume --epochs";
    desk.run(&format!("{line} 1 --standardize"));
    desk.refuses(&format!("{line} 3"), "number of layers");
    desk.run(&format!("{line} 3 --standardize"));
    desk.run("predict a.keras --data new.npy --out y.npy");
    let found = npy::read(desk.path("y.npy"))?.rows(0..2)?.to_vec::<f32>()?;
    assert!(found[0] == 0.0 && (found[1] - 2.0 * 0.488).abs() < 1e-5, "{found:?}");

    let mixed = "fit model.keras --data large.npz --device cpu --out b.keras --precision mixed --epochs 9";
    desk.refuses(mixed, "no step changed the weights");
    assert!(!desk.path("b.keras").exists());
    desk.run(&format!("{mixed} --standardize"));
    Ok(())
}

/// `make_checkpoints.py` made each after two epochs, and the history of an unbroken run. The table's categories
/// are numbers, which version 1 has in the order of text.
#[test]
fn checkpoints_of_each_version_resume_with_their_own_order_of_categories() -> Result<()> {
    let versions: [(&[u8], &[u8]); 2] = [
        (include_bytes!("fixtures/checkpoint-1.tinsmith"), include_bytes!("fixtures/checkpoint-1.json")),
        (include_bytes!("fixtures/checkpoint-2.tinsmith"), include_bytes!("fixtures/checkpoint-2.json")),
    ];
    for (checkpoint, history) in versions {
        let desk = Desk::new();
        fs::create_dir(desk.path("run"))?;
        fs::write(desk.path("run/checkpoint.tinsmith"), checkpoint)?;
        fs::write(desk.path("model.keras"), include_bytes!("fixtures/checkpoint.keras"))?;
        fs::write(desk.path("table.csv"), include_bytes!("fixtures/checkpoint.csv"))?;
        let line = "fit model.keras --data table.csv --label price --categorical zone --batch-size 4 --device cpu \
            --out a.keras --history a.json --checkpoint run --resume --epochs";
        assert!(desk.run(&format!("{line} 4")).1.contains("Resuming after epoch 2"));
        desk.run(&format!("{line} 6"));
        let (found, expected) = (series(&desk.read("a.json"), "loss"), series(history, "loss"));
        assert!(found.len() == 6 && found.iter().zip(&expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-5), "{found:?}");
    }
    Ok(())
}
