//! What cannot be loaded or saved is an error that names it.

use std::fs;

use tinsmith_tensor::{Module, Result, Tensor, impl_module};
use tinsmith_train::formats::files::{Archive, Extras};
use tinsmith_train::formats::{Value, json};
use tinsmith_train::layers::*;
use tinsmith_train::{Save, SavedModel, load_model, save_model};

use crate::{assert_says, fixture};

pub fn load_edited(name: &str, edit: impl FnOnce(&mut Archive)) -> Result<SavedModel> {
    let (mut archive, folder) = (Archive::read(fixture(name))?, tempfile::tempdir()?);
    edit(&mut archive);
    let path = folder.path().join("edited.keras");
    archive.write(&path)?;
    load_model(path)
}

fn with_second_dense(edit: impl FnOnce(&mut Value)) -> Result<SavedModel> {
    load_edited("adam.keras", |archive| edit(&mut archive.config["config"]["layers"][2]))
}

#[test]
fn no_option_is_ignored() {
    let options = [
        ("lora_rank", json!(4)),
        ("quantization_config", json!({"class_name": "Int8QuantizationConfig"})),
        ("dtype", json!("float64")),
        ("activation", json!("snake")),
        ("kernel_regularizer", json!({"class_name": "L2", "config": {"l2": 0.1, "l3": 1}})),
        ("activity_regularizer", json!({"class_name": "Mine", "config": {}})),
        ("bias_constraint", json!("radial")),
        ("gamma_constraint", json!("non_neg")),
        ("units", json!(-1)),
        ("use_bias", json!("no")),
    ];
    for (option, value) in options {
        assert_says(with_second_dense(|layer| layer["config"][option] = value), &["edited.keras", "dense_1", option]);
    }
    let keyword =
        |archive: &mut Archive| archive.config["config"]["layers"][1]["inbound_nodes"][0]["kwargs"]["gain"] = json!(2);
    assert_says(load_edited("merging.keras", keyword), &["dense", "`gain`", "not supported"]);
}

#[test]
fn code_is_refused_by_name() {
    assert_says(with_second_dense(|layer| layer["class_name"] = json!("Lambda")), &["dense_1", "Lambda", "never run"]);
    assert_says(with_second_dense(|layer| layer["class_name"] = json!("Hashing")), &["dense_1", "`Hashing`"]);
    assert_says(with_second_dense(|layer| layer["registered_name"] = json!("Mine>Dense")), &["Mine>Dense", "custom"]);
    assert_says(with_second_dense(|layer| layer["module"] = Value::Null), &["dense_1", "custom"]);
    let function =
        json!({"module": "builtins", "class_name": "function", "config": "mine", "registered_name": "function"});
    assert_says(with_second_dense(|layer| layer["config"]["activation"] = function.clone()), &["activation", "`mine`"]);

    // The model itself is still of use.
    let saved = load_edited("adam.keras", |archive| archive.config["compile_config"]["loss"] = function).unwrap();
    assert_says(saved.trainer(), &["edited.keras", "`mine`"]);
}

#[test]
fn claimed_sizes_are_checked_first() {
    let huge = with_second_dense(|layer| layer["config"]["units"] = json!(100_000_000));
    assert_says(huge, &["dense_1", "more weights than the file holds"]);
    let wide =
        |archive: &mut Archive| archive.config["config"]["layers"][0]["config"]["batch_shape"][1] = json!(1u64 << 40);
    assert_says(load_edited("adam.keras", wide), &["batch_shape", "limit"]);
    assert_says(
        with_second_dense(|layer| layer["config"]["units"] = json!(2)),
        &["dense_1/kernel", "[4, 2]", "[4, 3]"],
    );
    assert_says(with_second_dense(|layer| layer["config"]["use_bias"] = json!(false)), &["layers/dense_1/vars/1"]);
    let short = load_edited("adam.keras", |archive| drop(archive.weights.remove("optimizer/vars/5"))).unwrap();
    assert_says(short.trainer(), &["optimizer", "variables"]);
}

struct Doubling;
impl_module!(Doubling {});

impl Layer for Doubling {
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        x * 2.0
    }
}

#[test]
fn what_keras_cannot_hold_is_not_saved_and_the_old_file_stays() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.keras");
    fs::write(&path, "old")?;
    let stack = || Sequential::new([2]);
    assert_says(save_model(&stack().add(Doubling).build()?, &path), &["doubling", "Doubling", "save_weights"]);
    assert_says(save_model(&stack().add(Activation::GeluTanh).build()?, &path), &["activation", "GeluTanh"]);
    assert_says(save_model(&stack().add(Dense::new(2)), &path), &["not built"]);
    let (x, shared) = (Symbol::input("x", [2]), SharedLayer::new(Dense::new(2)).named("both"));
    let across = Functional::new([&x], [x.apply(shared.clone()).apply(stack().add(shared))])?;
    assert_says(save_model(&across, &path), &["both", "shares with another model"]);
    let dense = Dense::new(2).build_for([2])?;
    assert_says(
        save_model(&stack().add(dense.clone()).add(dense.clone()).build()?, &path),
        &["dense_1", "SharedLayer"],
    );
    dense.params()[1].set_trainable(false);
    assert_says(save_model(&stack().add(dense).build()?, &path), &["dense", "a part of one"]);
    assert_says(save_model(&stack().build()?, path.with_extension("h5")), &[".keras"]);
    assert_eq!((fs::read(&path)?, fs::read_dir(folder.path())?.count()), (b"old".to_vec(), 1));
    Ok(())
}

#[test]
fn extras_and_seeds_come_back_and_the_bytes_repeat() -> Result<()> {
    let (folder, mut extras) = (tempfile::tempdir()?, Extras::default());
    extras.insert("columns", 2, json!(["age", "town"]));
    let paths = ["a.keras", "b.keras"].map(|name| folder.path().join(name));
    for path in &paths {
        Save::new(&load_model(fixture("core.keras"))?.model).extras(extras.clone()).write(path)?;
    }
    assert!(fs::read(&paths[0])? == fs::read(&paths[1])?);
    assert!(Archive::read(&paths[0])?.config.to_string().contains(r#""seed":3"#));
    let saved = load_model(&paths[0])?;
    assert_eq!((saved.extras.get("columns", 2)?, saved.extras.get("other", 1)?), (Some(&json!(["age", "town"])), None));
    assert!(saved.extras.get("columns", 1).unwrap_err().to_string().contains("version 2"));
    assert_says(saved.trainer(), &["without an optimizer"]);
    Ok(())
}
