//! `summary`, `fit`, `evaluate` and `predict`. The numbers are compared with Keras's in the workspace's parity tests.

use std::fs;

use serde_json::Value;
use tinsmith::data::{npy, npz};
use tinsmith::ndarray::{ArrayD, IxDyn};
use tinsmith::prelude::*;

use crate::Desk;

/// An uncompiled classifier, and a table in which the colour alone gives the answer.
fn table() -> Result<Desk> {
    let desk = Desk::new();
    set_seed(1);
    save_model(&Sequential::new([4]).add(Dense::new(3).activation(Softmax)).build()?, desk.path("model.keras"))?;
    let row = |at: usize| format!("{},5;{}\r\n", at % 2, ["red;=stop", "green;go", "amber;wait"][at % 3]);
    fs::write(desk.path("lights.csv"), format!("size;colour;action\r\n{}", String::from_iter((0..60).map(row))))?;
    Ok(desk)
}

const FIT: &str = "fit model.keras --data lights.csv --label action --loss categorical_crossentropy";

fn json(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

#[test]
fn a_table_is_learned_and_its_categories_are_remembered() -> Result<()> {
    let desk = table()?;
    assert!(desk.run("summary model.keras").0.contains("dense (Dense)"));
    let flags = "--optimizer adam --learning-rate 0.2 --metrics accuracy --epochs 9 --validation-split 0.2 --seed 1";
    let (stdout, stderr) = desk.run(&format!("{FIT} {flags} --class-weight go=2 --out a.keras --history history.json"));
    assert!(stdout.starts_with("loss: ") && stdout.ends_with("val_accuracy: 1.0000\n"), "{stdout}");
    assert!(stderr.contains("device: CPU (") && stderr.contains("Epoch 9/9 - 2 steps"), "{stderr}");
    let history = json(desk.read("history.json"));
    assert_eq!(Vec::from_iter(history.as_object().unwrap().keys()), ["accuracy", "loss", "val_accuracy", "val_loss"]);
    assert!(history["loss"][8].as_f64() < history["loss"][0].as_f64());

    desk.run("fit a.keras --data lights.csv --out a.keras");
    assert_eq!(load_model(desk.path("a.keras"))?.trainer()?.optimizer().iterations()?, 20);
    assert_eq!(json(desk.run("evaluate a.keras --data lights.csv --json").0)["accuracy"], 1.0);

    fs::write(desk.path("new.csv"), "colour,size\nred,0.5\n")?;
    desk.run("predict a.keras --data new.csv --out answers.csv");
    let answers = String::from_utf8(desk.read("answers.csv")).unwrap();
    assert!(
        answers.starts_with("\"'=stop\",\"go\",\"wait\",\"predicted\"\n") && answers.ends_with(",\"'=stop\"\n"),
        "{answers}"
    );
    Ok(())
}

#[test]
fn several_inputs_and_outputs_go_by_name() -> Result<()> {
    let (desk, [a, b]) = (Desk::new(), [Symbol::input("a", [2]), Symbol::input("b", [1])]);
    let outputs = [a.apply_named("left", Dense::new(1)), b.apply_named("right", Dense::new(3))];
    let model = Functional::new([a, b], outputs)?;
    let right = Head::new(MeanAbsoluteError::default()).loss_weight(0.5);
    Trainer::new(SGD::default(), MeanSquaredError::default())
        .output("right", right)
        .save(&model, desk.path("m.keras"))?;
    let arrays =
        [("right", 3), ("b", 1), ("left", 1), ("a", 2)].map(|(name, width)| (name, ArrayD::ones(IxDyn(&[5, width]))));
    npz::write(desk.path("data.npz"), arrays.iter().map(|(name, array)| (*name, array)))?;

    let scores = json(desk.run("evaluate m.keras --data data.npz --json").0);
    let [total, left, right] = ["loss", "left_loss", "right_loss"].map(|name| scores[name].as_f64().unwrap());
    assert!((total - left - 0.5 * right).abs() < 1e-5, "{scores}");
    desk.run("predict m.keras --data data.npz --out y.npz");
    let expected = model.forward_all(&[Tensor::ones([5, 2])?, Tensor::ones([5, 1])?], &mut Context::inference())?;
    assert_eq!(npz::read(desk.path("y.npz"), "right")?.rows(0..5)?.to_vec::<f32>()?, expected[1].to_vec::<f32>()?);
    desk.refuses("predict m.keras --data data.npz --out y.npy", "use .npz or .csv");
    Ok(())
}

#[test]
fn an_error_names_its_cause_and_leaves_the_output_alone() -> Result<()> {
    let desk = table()?;
    fs::write(desk.path("old.keras"), "earlier work")?;
    let [x, nan, labels] = [1.0, f32::NAN, 7.0].map(|value| ArrayD::from_elem(IxDyn(&[4, 4]), value));
    npz::write(desk.path("nan.npz"), [("x", &nan), ("y", &ArrayD::ones(IxDyn(&[4, 3])))])?;
    npz::write(desk.path("labels.npz"), [("x", &x), ("y", &labels.sum_axis(tinsmith::ndarray::Axis(1)))])?;
    npy::write(desk.path("wide.npy"), &ArrayD::ones(IxDyn(&[4, 5])))?;
    npz::write(desk.path("wide.npz"), [("x", &x), ("y", &x)])?;
    let flags = [
        ("--epochs 0", "--epochs"),
        ("--device tpu", "`tpu`"),
        ("--precision f8", "f8"),
        ("--optimizer madam", "madam"),
        ("--metrics niceness", "niceness"),
        ("--learning-rate=-1", "learning_rate"),
        ("--validation-split 1.5", "1.5"),
        ("--validation-data gone.csv", "gone.csv"),
        ("--class-weight go=-1", "`go=-1`"),
        ("--class-weight run=2", "`run=2`"),
        ("--history lights.csv", "would replace"),
        ("--history no/history.json", "no/history.json"),
        ("--checkpoint lights.csv", "lights.csv"),
    ];
    flags.iter().for_each(|(flags, words)| desk.refuses(&format!("{FIT} --out old.keras {flags}"), words));
    let lines = [
        ("fit model.keras --data lights.csv --out old.keras", "--loss"),
        ("fit old.keras --data lights.csv --out new.keras", "old.keras"),
        ("fit model.keras --data lights.csv --loss mse --out model.h5", "model.h5"),
        ("fit model.keras --data nan.npz --loss mse --out old.keras", "NaN"),
        (
            "fit model.keras --data labels.npz --loss sparse_categorical_crossentropy --out old.keras",
            "labels.npz: sample 0: label 28",
        ),
        (
            "fit model.keras --data nan.npz --validation-data wide.npz --loss mse --out old.keras",
            "wide.npz: validation",
        ),
        ("predict model.keras --data wide.npy --out y.npy", "wide.npy"),
        ("predict model.keras --data lights.csv --out lights.csv", "would replace"),
        ("summary gone.keras", "gone.keras"),
    ];
    lines.iter().for_each(|(line, words)| desk.refuses(line, words));
    assert_eq!((desk.read("old.keras"), fs::read_dir(desk.path(""))?.count()), (b"earlier work".into(), 7));
    Ok(())
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_one_of_several() -> Result<()> {
    let desk = table()?;
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"] {
        let output = desk.command(&format!("{FIT} --out a.keras")).env(variable, "4").output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.starts_with("error: mpirun: 4 copies"), "{stderr}");
    }
    assert!(!desk.path("a.keras").exists());
    Ok(())
}

#[test]
fn a_run_is_profiled_limited_and_checked_for_nan() -> Result<()> {
    let desk = table()?;
    let stderr =
        desk.run(&format!("{FIT} --optimizer sgd --epochs 3 --out a.keras --profile found --memory-limit 1MiB")).1;
    assert!(stderr.contains("Verdict: ") && stderr.contains("of a limit of 1.00 MiB"), "{stderr}");
    let found = json(desk.read("found/profile.json"));
    // Each epoch has one batch of each size.
    for layer in ["dense", "loss"] {
        assert!(
            found["kernels"].as_array().unwrap().iter().any(|kernel| kernel["layer"] == layer && kernel["calls"] == 3),
            "{found}"
        );
    }
    desk.refuses("evaluate a.keras --data lights.csv --profile lights.csv", "lights.csv");
    desk.refuses("evaluate a.keras --data lights.csv --memory-limit lots", "such as 8GiB");
    desk.refuses("evaluate a.keras --data lights.csv --memory-limit 500", "out of memory on the CPU");
    let diverging = format!("{FIT} --optimizer adam --learning-rate 3e38 --epochs 3 --out b.keras --debug-nan");
    desk.refuses(&diverging, "made an infinity in the ");
    Ok(())
}

#[test]
fn the_outputs_of_one_layer_are_numbered() -> Result<()> {
    let (desk, x) = (Desk::new(), Symbol::input("x", [2, 1]));
    let y = x.apply(LSTM::new(2).return_state(true));
    save_model(&Functional::new([x], [y.clone(), y.output(1), y.output(2)])?, desk.path("model.keras"))?;
    npz::write(desk.path("x.npz"), [("x", &ArrayD::ones(IxDyn(&[3, 2, 1])))])?;
    desk.run("predict model.keras --data x.npz --out y.npz");
    let file = String::from_utf8_lossy(&desk.read("y.npz")).into_owned();
    assert!(["lstm.npy", "lstm_1.npy", "lstm_2.npy"].iter().all(|name| file.contains(name)));
    Ok(())
}

#[test]
fn the_check_for_nan_blames_the_data() -> Result<()> {
    let (desk, model) = (Desk::new(), Sequential::new([1]).add(Dense::new(1)).build()?);
    Trainer::new(SGD::default(), MeanSquaredError::default()).save(&model, desk.path("model.keras"))?;
    let column = |last| ArrayD::from_shape_vec(IxDyn(&[3, 1]), vec![1.0, 2.0, last]).unwrap();
    for (x, y, what) in
        [(f32::INFINITY, 0.0, "an infinity; "), (1.0, f32::INFINITY, "an infinity; "), (f32::NAN, 0.0, "a NaN")]
    {
        npz::write(desk.path("data.npz"), [("x", &column(x)), ("y", &column(y))])?;
        desk.refuses("fit model.keras --data data.npz --out a.keras --debug-nan", &format!("the data holds {what}"));
    }
    Ok(())
}

/// `make_formats.py` made the file, and printed what Keras predicts.
#[test]
fn notes_of_version_1_are_heeded() -> Result<()> {
    let desk = Desk::new();
    fs::write(desk.path("old.keras"), include_bytes!("fixtures/notes-1.keras"))?;
    fs::write(desk.path("new.csv"), "colour,size\ngreen,2\n")?;
    desk.run("predict old.keras --data new.csv --out answers.csv");
    let answers = String::from_utf8(desk.read("answers.csv")).unwrap();
    let row = answers.strip_prefix("\"go\",\"stop\",\"predicted\"\n").expect(&answers);
    assert!((row.split(',').next().unwrap().parse::<f32>().unwrap() - 0.57036).abs() < 1e-5, "{answers}");
    Ok(())
}
