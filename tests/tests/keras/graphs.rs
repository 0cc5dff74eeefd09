//! Graph models in Rust.

use tinsmith_tensor::{DType, Module, Result, Tensor};
use tinsmith_train::layers::*;

use crate::{assert_says, noise};

fn two_towers() -> Result<Functional> {
    let (words, extra) = (Symbol::input_of("words", [ANY], DType::I32), Symbol::input("extra", [4]));
    let shared = SharedLayer::new(Dense::new(300)).named("shared").frozen();
    let text = words.apply(Embedding::new(10, 4)).apply(GlobalAveragePooling1D::new());
    let both = Symbol::join([text.apply(shared.clone()), extra.apply(shared)], Add::new());
    Functional::new([words, extra], [both.apply_named("score", Dense::new(1))])
}

#[test]
fn a_summary_has_each_call_and_counts_shared_weights_once() -> Result<()> {
    let expected = r#"Model: "functional"
Layer (type)                                       Output shape     Params  Connected to
----------------------------------------------------------------------------------------------------
words (InputLayer)                                 [None, None]          0
embedding (Embedding)                              [None, None, 4]      40  words
global_average_pooling1d (GlobalAveragePooling1D)  [None, 4]             0  embedding
extra (InputLayer)                                 [None, 4]             0
shared (Dense)                                     [None, 300]       1,500  global_average_pooling1d
                                                   [None, 300]              extra
add (Add)                                          [None, 300]           0  shared, shared
score (Dense)                                      [None, 1]           301  add
----------------------------------------------------------------------------------------------------
Total params: 1,841 (7.19 KB)
Trainable params: 341
Non-trainable params: 1,500"#;
    assert_eq!(two_towers()?.summary().to_string(), expected);
    Ok(())
}

#[test]
fn inputs_are_named_checked_and_converted() -> Result<()> {
    let (model, mut context) = (two_towers()?, Context::inference());
    let inputs = model.inputs();
    assert_eq!((&inputs[0].name[..], &inputs[0].shape[..], inputs[0].dtype), ("words", &[ANY][..], DType::I32));
    // Tokens as floats, with a last axis of size 1.
    let (words, extra) = (Tensor::ones([2, 7, 1])?, noise(&[2, 4])?);
    assert_eq!(model.forward_all(&[words.clone(), extra.clone()], &mut context)?[0].shape(), [2, 1]);
    assert_says(model.forward_all(&[words, noise(&[2, 5])?], &mut context), &["extra", "[2, 5]", "[4]"]);
    assert_says(model.forward(&extra, &mut context), &["words", "extra", "given 1"]);
    Ok(())
}

#[test]
fn unknown_sizes_survive_layers_that_need_long_inputs() -> Result<()> {
    let model = Sequential::new([ANY, 1]).add(Conv1D::new(2, 100)).add(MaxPooling1D::new(4)).build()?;
    assert!(model.summary().to_string().contains("[None, None, 2]"));
    assert_says(Sequential::new([ANY, 2]).add(Flatten::new()).add(Dense::new(1)).build(), &["dense"]);
    Ok(())
}

#[test]
fn a_bad_graph_is_an_error_that_names_the_layer_and_the_line() {
    let (a, b) = (Symbol::input("a", [2]), Symbol::input("b", [3]));
    let (sum, line) = (Symbol::join([&a, &b], Add::new()), line!());
    let error = Functional::new([&a, &b], [&sum]).unwrap_err().to_string();
    assert!(error.starts_with("add: ") && error.ends_with(&format!("graphs.rs:{line})")), "{error}");
    assert_says(Functional::new([&a], [&sum]), &["`b`", "not among"]);
    assert_says(Functional::new([&sum], [&sum]), &["Symbol::input"]);
    assert_says(Functional::new([&a], [a.apply(Dense::new(1)).output(1)]), &["dense", "no output number 1"]);
    assert_says(Functional::new([&a], [a.apply_named("a", Dense::new(1))]), &["`a`", "unique"]);
    assert_says(Functional::new([&a, &b], [Symbol::join([&a, &b], Dense::new(1))]), &["dense", "one, not 2"]);
    assert_says(Sequential::new([3, 2]).add(GRU::new(2).return_state(true)).build(), &["gru", "several outputs"]);
}

#[test]
fn models_from_the_same_symbols_share_weights_and_any_depth_is_fine() -> Result<()> {
    let x = Symbol::input("x", [2]);
    let code = x.apply(Dense::new(1));
    let whole = Functional::new([&x], [code.apply(Dense::new(2))])?;
    assert_eq!(Functional::new([&x], [&code])?.params(), whole.params()[..2]);

    let one = SharedLayer::new(Activation::Linear);
    let deep = (0..50_000).fold(x.clone(), |y, _| y.apply(one.clone())) + 1.0;
    let y = Functional::new([x], [deep])?.forward(&Tensor::ones([1, 2])?, &mut Context::inference())?;
    assert_eq!(y.to_vec::<f32>()?, [2.0, 2.0]);
    Ok(())
}
