//! Models of stock layers.

use tinsmith_layers::Activation::{Relu, Softmax, Softsign};
use tinsmith_layers::tensor::{DType, Padding, Result, Tensor, impl_module};
use tinsmith_layers::*;

use tinsmith_onnx::Export;

use crate::{hand_over, hand_over_declared, noise, own};

#[test]
fn mlp() -> Result<()> {
    let model =
        Sequential::new([28, 28]).add(Flatten::new()).add(Dense::new(128).activation(Relu)).add(Dropout::new(0.2));
    hand_over_declared("mlp", &model.add(Dense::new(10).activation(Softmax)).build()?)
}

#[test]
fn cnn() -> Result<()> {
    let model = Sequential::new([28, 28, 1])
        .add(Conv2D::new(8, 3).activation(Relu))
        .add(MaxPooling2D::new(2))
        .add(Conv2D::new(16, 3))
        .add(BatchNormalization::new())
        .add(Relu)
        .add(AveragePooling2D::new(2))
        .add(Flatten::new())
        .add(Dense::new(10));
    hand_over_declared("cnn", &model.build()?)
}

#[test]
fn images_of_any_size() -> Result<()> {
    let image = Symbol::input("image", [ANY, ANY, 3]);
    let small = image.apply(Conv2D::new(4, 3).strides(2).padding(Padding::Same));
    let outputs = [
        small.apply(Conv2DTranspose::new(2, 3).strides(2).padding(Padding::Same)),
        small.apply(Conv2DTranspose::new(2, 2).strides(3)),
        small.apply(MaxPooling2D::new(3).padding(Padding::Same)),
        small.apply(AveragePooling2D::new(3).padding(Padding::Same)),
        small.apply(UpSampling2D::new(2)),
        image.apply(Resizing::new(8, 37)),
        small.apply(ZeroPadding2D::new(1)).apply(DepthwiseConv2D::new(3)),
        small.apply(GroupNormalization::new(2)),
        small.apply(GlobalAveragePooling2D::new()),
        small.apply(GlobalMaxPooling2D::new()),
    ];
    hand_over_declared("any_image", &Functional::new([image], outputs)?)
}

#[test]
fn lstm() -> Result<()> {
    let model = Sequential::new([ANY, 3]).add(LSTM::new(8).return_sequences(true)).add(GRU::new(5)).add(Dense::new(2));
    hand_over_declared("lstm", &model.build()?)
}

#[test]
fn an_unusual_activation_is_unrolled() -> Result<()> {
    hand_over_declared("unrolled", &Sequential::new([5, 3]).add(LSTM::new(4).activation(Softsign)).build()?)
}

/// Calls a layer directly, so that it heeds a mask although it is given a first state.
struct Direct(Box<dyn Layer>);
impl_module!(Direct { 0 });

impl Layer for Direct {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.0.forward(x, context)
    }

    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        self.0.forward_all(inputs, context)
    }
}

fn direct(layer: impl Layer + 'static) -> Result<Direct> {
    Ok(Direct(Box::new(layer.build_for([1, 4])?)))
}

/// A third of the tokens are padding, anywhere in a text, and one text is nothing else.
#[test]
fn masks_with_gaps() -> Result<()> {
    let [text, other] = ["text", "other"].map(|name| Symbol::input_of(name, [ANY], DType::I32));
    let embed = |text: &Symbol| text.apply(Embedding::new(3, 4).mask_zero(true));
    let (words, start) = (embed(&text), other.apply(Embedding::new(3, 3)).apply(GlobalAveragePooling1D::new()));
    let mut outputs = vec![embed(&other).apply(Bidirectional::new(LSTM::new(3).return_sequences(true)))];
    for flags in 0..8 {
        let [sequences, backwards, zeros] = [1, 2, 4].map(|bit| flags & bit != 0);
        macro_rules! with_options {
            ($layer:expr) => {
                $layer
                    .return_sequences(sequences)
                    .go_backwards(backwards)
                    .zero_output_for_mask(zeros)
                    .return_state(true)
            };
        }
        let lstm = Symbol::join([&words, &start, &(&start * 0.5)], direct(with_options!(LSTM::new(3)))?);
        let gru = Symbol::join([&words, &start], direct(with_options!(GRU::new(3).reset_after(zeros)))?);
        let simple = words.apply(with_options!(SimpleRNN::new(3).use_bias(zeros)));
        outputs.extend([lstm.output(1), lstm.output(2), lstm, gru.output(1), gru, simple.output(1), simple]);
    }
    hand_over_declared("gaps", &Functional::new([text, other], outputs)?)
}

#[test]
fn a_u_net_takes_any_size_that_it_can() -> Result<()> {
    let image = Symbol::input("image", [ANY, ANY, 1]);
    let small = image.apply(Conv2D::new(2, 3).strides(2).padding(Padding::Same)).apply(MaxPooling2D::new(2));
    let joined = Symbol::join([&image, &small.apply(UpSampling2D::new(4))], Concatenate::new());
    let model = Functional::new([image], [joined])?;
    hand_over("u_net", Export::new(&model), &model, |batch, open| Ok(vec![noise(&[batch, 4 * open, 12, 1])?]))
}

#[test]
fn a_long_stride_leaves_the_length_open() -> Result<()> {
    let model = Sequential::new([ANY, 1]).add(Conv1D::new(2, 160).strides(160).padding(Padding::Same));
    let model = model.add(UpSampling1D::new(2)).build()?;
    hand_over("sound", Export::new(&model), &model, |batch, open| Ok(vec![noise(&[batch, 50 * open, 1])?]))
}

#[test]
fn only_the_axes_that_must_match_are_tied() -> Result<()> {
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| Symbol::input(name, [ANY, 1]));
    let count = || own(|x, _| Ok(vec![(x * x.dim(1)? as f32)?]));
    let outputs = [(&a + &c).apply(count()), (&b + &d).apply(count())];
    let model = Functional::new([a, b, c, d], outputs)?;
    hand_over("two_pairs", Export::new(&model), &model, |batch, open| {
        [open, 5, open, 5].iter().map(|&length| noise(&[batch, length, 1])).collect()
    })
}

#[test]
fn a_kernel_that_every_step_uses_is_stored_once() -> Result<()> {
    let (model, folder) = (Sequential::new([8, 3, 16]).add(ConvLSTM1D::new(32, 3)).build()?, tempfile::tempdir()?);
    Export::new(&model).write(folder.path().join("model.onnx"))?;
    let weights = 4 * 3 * (16 + 32) * 4 * 32;
    assert!((weights..2 * weights).contains(&std::fs::metadata(folder.path().join("model.onnx"))?.len()));
    Ok(())
}
