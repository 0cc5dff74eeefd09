//! Models that were built in Rust, saved for Keras.

use tinsmith_tensor::{DType, Module, Padding, Result, Tensor};
use tinsmith_train::formats::files::Arrays;
use tinsmith_train::layers::Activation::{Relu, Softmax, Tanh};
use tinsmith_train::layers::*;
use tinsmith_train::optim::{Adam, SGD};
use tinsmith_train::{Accuracy, Trainer, save_weights};

use crate::noise;
use crate::parity::{array, for_keras, hand_over};

fn data(arrays: &[(&str, Tensor)]) -> Result<Arrays> {
    arrays.iter().map(|(key, tensor)| Ok((key.to_string(), array(tensor)?))).collect()
}

fn integers(top: f32, shape: &[usize]) -> Result<Tensor> {
    (noise(shape)?.abs()? * top)?.cast(DType::I32)
}

#[test]
fn a_stack_with_its_trainer() -> Result<()> {
    set_seed(1);
    let twice = SharedLayer::new(Dense::new(4).activation(Tanh)).named("twice");
    let model = Sequential::new([6, 6, 2])
        .add(Conv2D::new(3, 3).padding(Padding::Same).use_bias(false))
        .add(BatchNormalization::new())
        .add(Relu)
        .add(MaxPooling2D::new(2))
        .add(Sequential::default().add(Flatten::new()).add(Recomputed::new(Dense::new(4).activation(Tanh))))
        .add(twice.clone())
        .add(SharedLayer::new(Dense::new(4)).frozen())
        .add(twice)
        .add_named("classes", Dense::new(3).activation(Softmax))
        .build()?;
    let trainer = Trainer::new(Adam::new(0.01), SparseCategoricalCrossentropy::default()).metric(Accuracy);
    let data = data(&[("x/0", noise(&[8, 6, 6, 2])?), ("y/0", integers(3.0, &[8])?)])?;
    hand_over("rust_stack", &model, Some(trainer.verbose(false)), Precision::F32, &data)
}

/// Keras's own `Sequential` cannot call attention, so this one becomes a graph.
#[test]
fn a_stack_with_attention_and_sequences_of_any_length() -> Result<()> {
    set_seed(2);
    let model = Sequential::new([ANY])
        .input_dtype(DType::I32)
        .add(Embedding::new(5, 4).mask_zero(true))
        .add(MultiHeadAttention::new(2, 2).use_causal_mask(true))
        .add(Bidirectional::new(GRU::new(2)))
        .build()?;
    let trainer = Trainer::new(SGD::new(0.1).momentum(0.9), MeanSquaredError::default()).verbose(false);
    let data = data(&[("x/0", integers(5.0, &[8, 4])?), ("y/0", noise(&[8, 4])?)])?;
    hand_over("rust_attention", &model, Some(trainer), Precision::F32, &data)
}

/// What only a file that Keras wrote would hold otherwise: seeds, names of inner layers, lists for single values.
#[test]
fn a_stack_with_preprocessing_wrappers_and_penalties() -> Result<()> {
    set_seed(5);
    let x = (noise(&[8, 5, 5, 2])? * 9.0)?;
    let (l2, norm) = (Regularizer::l2(0.01), Constraint::max_norm(0.5));
    let model = Sequential::new([5, 5, 2])
        .add(Normalization::new().adapt([Ok(x.clone())])?)
        .add(Rescaling::per_channel([1.0, 2.0], [0.5, 0.0]))
        .add(RandomZoom::new((0.2, 0.2)).fill_mode(FillMode::Wrap))
        .add(CenterCrop::new(4, 4))
        .add(SeparableConv2D::new(3, 2).pointwise_regularizer(l2).depthwise_constraint(norm.clone().axes([0, 1])))
        .add(PReLU::new().shared_axes([1, 2]).alpha_constraint(Constraint::non_neg()))
        .add(SpatialDropout2D::new(0.0))
        .add(ConvLSTM1D::new(2, 2).return_sequences(true))
        .add(TimeDistributed::new(Sequential::default().add(Flatten::new()).add(Dense::new(3).kernel_constraint(norm))))
        .add(Attention::new().use_scale(true).use_causal_mask(true))
        .add(EinsumDense::new("abc,cd->abd", [ANY, 2]).bias_axes("d").activity_regularizer(l2))
        .add(SoftmaxAlong::new([1]))
        .add(Bidirectional::new(GRU::new(1).recurrent_regularizer(l2).activity_regularizer(Regularizer::l1(0.1))))
        .add(SpectralNormalization::new(Dense::new(2)))
        .build()?;
    let trainer = Trainer::new(SGD::new(0.1), MeanSquaredError::default()).verbose(false);
    hand_over("rust_wrappers", &model, Some(trainer), Precision::F32, &data(&[("x/0", x), ("y/0", noise(&[8, 2])?)])?)
}

/// The layers are written in another order than the one in which Keras lists them and the optimizer's state.
#[test]
fn a_graph_that_shares_a_layer_and_a_nested_model() -> Result<()> {
    set_seed(3);
    let shared = SharedLayer::new(Dense::new(3).activation(Tanh));
    let inner = Symbol::input("inner", [3]);
    let inner = SharedLayer::new(Functional::new([&inner], [inner.apply(Dense::new(2)).apply(Dense::new(3))])?);
    let x = Symbol::input("x", [3]);
    let short = x.apply(shared.clone()).apply(Dense::new(3));
    let long = x.apply(Dense::new(5)).apply(Dense::new(3)).apply(shared).apply(inner.clone());
    let y = (Symbol::join([&short, &long], Multiply::new()) + 1.0 - short / 2.0).apply(inner);
    let model = Functional::new([x], [y])?;
    let trainer = Trainer::new(Adam::new(0.01), MeanSquaredError::default()).verbose(false);
    let data = data(&[("x/0", noise(&[8, 3])?), ("y/0", (-noise(&[8, 3])?)?)])?;
    hand_over("rust_shared", &model, Some(trainer), Precision::F32, &data)
}

#[test]
fn a_graph_with_several_inputs_and_outputs_and_its_weights_alone() -> Result<()> {
    set_seed(4);
    let (source, target) = (Symbol::input("source", [ANY, 2]), Symbol::input("target", [ANY, 3]));
    let encoded = source.apply(LSTM::new(4).return_sequences(true).return_state(true));
    let decoded = Symbol::join([&target, &encoded.output(1), &encoded.output(2)], LSTM::new(4).return_sequences(true));
    let attended = Symbol::join([&decoded, &encoded], GroupQueryAttention::new(2, 2, 1));
    let scores = Symbol::join([&attended, &encoded], Dot::new([2, 2]));
    let model = Functional::new([source, target], [scores, encoded.output(2)])?;
    model.layer("lstm")?.set_trainable(false);
    save_weights(&model, for_keras("rust_translator.weights.h5")?)?;
    let data = data(&[("x/0", noise(&[8, 5, 2])?), ("x/1", noise(&[8, 3, 3])?)])?;
    hand_over("rust_translator", &model, None, Precision::F32, &data)
}
