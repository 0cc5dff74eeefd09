//! What cannot be exported is named, and the old file stays.

use std::fs;
use std::sync::atomic::{AtomicU8, Ordering};

use tinsmith_layers::tensor::{DType, Result, Tensor};
use tinsmith_layers::{ANY, Activation, Context, LSTM, Sequential};
use tinsmith_onnx::Export;

use crate::own;

#[track_caller]
fn assert_refuses(export: Export<'_>, words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, "old").unwrap();
    let error = export.write(&path).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "`{error}` lacks one of {words:?}");
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()), (b"old".into(), 1));
}

#[track_caller]
fn assert_refuses_layer(layer: impl Fn(&Tensor, &mut Context) -> Result<Tensor> + Send + Sync + 'static, words: &str) {
    let model = Sequential::new([4]).add(own(move |x, context| Ok(vec![layer(x, context)?]))).build().unwrap();
    assert_refuses(Export::new(&model), &["own: ", words]);
}

#[test]
fn reading_a_value() {
    assert_refuses_layer(|x, _| x * x.sum(..)?.item::<f32>()?, "reads a tensor's value");
    let model = own(|x, _| Ok(vec![(x * x.sum(..)?.item::<f32>().unwrap_or(1.0))?]));
    assert_refuses(Export::new(&model).input("x", [4], DType::F32), &["reads a tensor's value", "refusals.rs"]);
}

#[test]
fn what_cannot_follow_the_batch_size() {
    assert_refuses_layer(|x, _| x * (1.0 / x.dim(0)? as f32), "a constant that was");
    assert_refuses_layer(|x, _| x * (x.dim(0)? / 2) as f32, "a constant that was");
    assert_refuses_layer(|x, _| x + Tensor::from_vec(vec![1.0; x.size()], x.shape()), "its shape depends");
    assert_refuses_layer(|x, _| x + Tensor::from_vec(vec![x.size() as f32; 4], [4]), "its values differ");
    assert_refuses_layer(|x, _| Tensor::stack(x.unstack(0)?, 0), "which operations it runs");
    assert_refuses_layer(|x, _| if x.dim(0)? > 4 { x.sin() } else { x.cos() }, "which operations it runs");
}

#[test]
fn what_only_sizes_beyond_the_recorded_ones_show() {
    assert_refuses_layer(|x, _| if x.dim(0)? > 100 { x.sin() } else { x.cos() }, "which operations it runs");
    assert_refuses_layer(|x, _| x / x.dim(0)?.min(32) as f32, "a constant that was");
    let model = own(|x, _| Ok(vec![x.slice(1, ..x.dim(1)?.min(512))?]));
    assert_refuses(Export::new(&model).input("x", [ANY], DType::F32), &["512] in turn", "refusals.rs"]);
    let model = own(|x, _| Ok(vec![(x * (1 + x.dim(2)? / 300) as f32)?]));
    assert_refuses(Export::new(&model).input("x", [ANY, ANY], DType::F32), &["a constant that was"]);
}

#[test]
fn what_changes_from_pass_to_pass() -> Result<()> {
    static PASSES: AtomicU8 = AtomicU8::new(0);
    assert_refuses_layer(|x, _| x * f32::from(PASSES.fetch_add(1, Ordering::Relaxed)), "a constant that was");
    assert_refuses_layer(|x, context| x + context.random().normal([4], 0.0, 1.0), "a random draw");
    assert_refuses_layer(|x, context| x.dropout(0.5, context.random()), "a random draw");
    let elsewhere = |x: &Tensor| std::thread::scope(|scope| scope.spawn(|| x.max(0)).join().unwrap());
    assert_refuses_layer(move |x, _| x + elsewhere(&x.sin()?), "another thread");
    let model = Sequential::new([3, 2]).batch_size(2).add(LSTM::new(2).stateful(true)).build()?;
    assert_refuses(Export::new(&model), &["lstm", "stateful"]);
    assert_refuses(Export::new(&model).batch_size(2), &["keeps state"]);
    Ok(())
}

#[test]
fn unrolling_needs_a_length() -> Result<()> {
    let model = Sequential::new([ANY, 2]).add(LSTM::new(2).activation(Activation::Elu)).build()?;
    assert_refuses(Export::new(&model), &["lstm: ", "a fixed size"]);
    Ok(())
}

#[test]
fn bad_settings() {
    let model = own(|x, _| Ok(vec![x.clone()]));
    assert_refuses(Export::new(&model), &["Export::input"]);
    assert_refuses(Export::new(&model).input("x", [0], DType::F32), &["no size may be 0"]);
    assert_refuses(Export::new(&model).input("x", [1], DType::F32).output_names(["a", "b"]), &["cannot name"]);
    assert_refuses(Export::new(&model).input("x", [1], DType::F32).output_names(["x"]), &["must differ"]);
    let model = own(|x, _| Ok(vec![x.reshape([2, 8])?]));
    assert_refuses(Export::new(&model).input("x", [4], DType::F32), &["inputs of [[3, 4]]", "a fixed size"]);
}

#[test]
fn over_two_gibibytes() {
    let model = own(|x, _| Ok(vec![x.matmul(&Tensor::ones([1 << 15, 1 << 15])?)?]));
    assert_refuses(Export::new(&model).input("x", [1 << 15], DType::F32), &["take 4.00 GiB", "2 GiB"]);
}
