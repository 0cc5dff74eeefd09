//! `export`. The crate `tinsmith-onnx` tests what the files compute.

use std::fs;
use std::path::Path;

use crate::Desk;

fn desk() -> Desk {
    let (desk, crates) = (Desk::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    for name in ["several_inputs_and_outputs.keras", "stateful.keras"] {
        fs::copy(crates.join("../tests/tests/keras/fixtures").join(name), desk.path(name)).unwrap();
    }
    for name in ["bert", "distilbert", "llama", "resnet"] {
        fs::create_dir(desk.path(name)).unwrap();
        for file in ["config.json", "model.safetensors"].map(|file| format!("{name}/{file}")) {
            fs::copy(crates.join("models/tests/models/fixtures").join(&file), desk.path(&file)).unwrap();
        }
    }
    desk
}

#[test]
fn files_have_the_models_names_and_open_axes() {
    let desk = desk();
    for (model, present, absent) in [
        ("several_inputs_and_outputs.keras", "b_axis_1", "a_axis_1"),
        ("several_inputs_and_outputs.keras --shape b=7", "batch", "b_axis_1"),
        ("bert", "token_type_ids", "last_hidden_state"),
        ("distilbert", "attention_mask", "token_type_ids"),
        ("llama --shape 16 --batch-size 1", "logits", "batch"),
        ("resnet", "pixel_values_axis_2", "pixel_values_axis_3"),
    ] {
        desk.run(&format!("export {model} --out model.onnx"));
        let file = String::from_utf8_lossy(&desk.read("model.onnx")).into_owned();
        assert!(file.contains(present) && !file.contains(absent), "{model}");
    }
}

#[test]
fn refusals_write_nothing() {
    let desk = desk();
    desk.refuses("export stateful.keras --out model.onnx", "stateful");
    desk.refuses("export missing.keras --out model.onnx", "missing.keras");
    desk.refuses("export llama --out model.onnx", "a fixed size");
    desk.refuses("export bert --out model.onnx --shape text=3", "no input `text`");
    desk.refuses("export bert --out model.onnx --shape 3,x", "`x` is not a size");
    desk.refuses("export bert --out model.onnx --shape 4000", "at most 40");
    desk.refuses("export bert --out model.bin", ".onnx");
    assert!(!desk.path("model.onnx").exists());
}
