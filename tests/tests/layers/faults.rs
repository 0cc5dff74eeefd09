//! Faults that other frameworks have had, and bad input.

use tinsmith_autograd::{value_and_grad, value_and_grad_with};
use tinsmith_layers::Masked;
use tinsmith_layers::*;
use tinsmith_optim::Adam;
use tinsmith_tensor::{Device, ErrorKind, Padding, Param, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::{normal, values};

on_every_device!(every_parameter_moves, a_permuted_input_is_as_its_packed_copy, a_bad_token_changes_nothing);

fn every_parameter_moves(_: &Device) -> Result<()> {
    set_seed(1);
    let model = Sequential::new([4]).add(Dense::new(6)).add(LayerNormalization::new()).add(Dense::new(2)).build()?;
    let (x, y, before) = (normal([8, 4], 1)?, normal([8, 2], 2)?, values(&model)?);
    let loss = || mean_squared_error(&model.forward(&x, &mut Context::training(0))?, &y);
    Adam::new(0.1).step(value_and_grad(&model, loss)?.1)?;
    assert_eq!(before.len(), 6);
    // Adam's first step is the learning rate, whatever the gradient's size.
    for (old, new) in before.concat().iter().zip(values(&model)?.concat()) {
        assert!(((new - old).abs() - 0.1).abs() < 0.01, "{old} became {new}");
    }
    Ok(())
}

fn a_permuted_input_is_as_its_packed_copy(_: &Device) -> Result<()> {
    let channels_first = Param::new(normal([2, 3, 5, 4], 1)?)?;
    let permuted = || channels_first.value().permute([0, 2, 3, 1]);
    let packed = Param::new(Tensor::from_vec(permuted()?.to_vec::<f32>()?, [2, 5, 4, 3])?)?;
    let layers: [Box<dyn Layer>; 2] =
        [Box::new(BatchNormalization::new().build_for([5, 4, 3])?), Box::new(Conv2D::new(2, 3).build_for([5, 4, 3])?)];
    for layer in &layers {
        // The output, the input's gradient and the weights'.
        let results = |input: &Param, x: &dyn Fn() -> Result<Tensor>| {
            let (_, y, gradients) = value_and_grad_with(&(input, layer), || {
                let y = layer.forward(&x()?, &mut Context::training(0))?;
                Ok(((&y * normal(y.shape(), 2)?)?.sum(..)?, y))
            })?;
            Result::<Vec<_>>::Ok([y].into_iter().chain(gradients.iter().map(|(_, g)| g.clone())).collect())
        };
        let (mut got, want) = (results(&channels_first, &permuted)?, results(&packed, &|| Ok(packed.value()))?);
        got[1] = got[1].permute([0, 2, 3, 1])?;
        assert_eq!(got.len(), 4);
        for (got, want) in got.iter().zip(want) {
            assert_close(got, &want.to_vec()?, 1e-4)?;
        }
    }
    Ok(())
}

fn a_bad_token_changes_nothing(_: &Device) -> Result<()> {
    let model = Sequential::new([2]).add(Embedding::new(3, 4)).add(BatchNormalization::new()).build()?;
    let (tokens, before) = (Tensor::from_vec(vec![1, 3], [1, 2])?, values(&model)?);
    let mut context = Context::training(0).precision(Precision::Mixed);
    let mut adam = Adam::default().loss_scaling(true).initial_scale(2.0);
    let (loss, gradients) =
        value_and_grad(&model, || adam.scale_loss(&model.forward(&tokens, &mut context)?.square()?.mean(..)?))?;
    adam.step(gradients)?;
    let error = loss.item::<f32>().unwrap_err();
    assert!(error.message().contains("3") && error.message().contains("0..3"), "{error}");
    assert_eq!((values(&model)?, adam.iterations()?), (before, 0));
    Ok(())
}

#[test]
fn bad_settings_name_the_layer_and_the_rule() {
    let (image, steps) = (|| Sequential::new([8, 8, 3]), || Sequential::new([5, 4]));
    let cases = [
        (image().add(Conv2D::new(0, 3)), "conv2d: filters"),
        (image().add(Conv2D::new(4, 9)), "does not fit"),
        (image().add(Conv2D::new(4, usize::MAX)), "kernel_size"),
        (image().add(Conv2D::new(4, [3, 3, 3])), "kernel_size"),
        (image().add(Conv2D::new(4, 3).groups(2)), "groups"),
        (image().add(Conv2D::new(4, 3).strides(2).dilation_rate(2)), "strides"),
        (image().add(Conv2D::new(4, 3).padding(Padding::Causal)), "causal"),
        (
            steps().add(Conv2DTranspose::new(4, 3)),
            "conv2d_transpose: input: a sample must be [height, width, channels]",
        ),
        (image().add(DepthwiseConv2D::new(3).depth_multiplier(0)), "depthwise_conv2d: depth_multiplier"),
        (image().add(MaxPooling2D::new(0)), "max_pooling2d"),
        (image().add(GlobalAveragePooling1D::new()), "global_average_pooling1d: input"),
        (image().add(UpSampling2D::new(1 << 30)), "up_sampling2d"),
        (image().add(ZeroPadding2D::new(usize::MAX)), "zero_padding2d: padding"),
        (image().add(Resizing::new(usize::MAX, 1)), "resizing"),
        (image().add(Reshape::new([7])), "reshape"),
        (image().add(LeakyReLU::new(f32::NAN)), "leaky_re_lu: negative_slope"),
        (image().add(BatchNormalization::new().axis(0)), "batch_normalization: axis"),
        (image().add(BatchNormalization::new().momentum(1.5)), "momentum"),
        (image().add(LayerNormalization::new().axes([3, -1])), "axis"),
        (image().add(RMSNormalization::new().axis(isize::MIN)), "rms_normalization: axis"),
        (image().add(GroupNormalization::new(2)), "3 channels do not divide into 2 groups"),
        (steps().add(Embedding::new(0, 4)), "embedding: vocabulary"),
        (steps().add(GroupQueryAttention::new(4, 4, 3)), "heads"),
        (steps().add(GroupQueryAttention::new(4, 4, 0)), "heads"),
        (steps().add(MultiHeadAttention::new(2, 0)), "multi_head_attention: key_dim"),
        (image().add(LSTM::new(4)), "lstm: input"),
        (steps().add(GRU::new(usize::MAX)), "gru: units"),
        (steps().add(SimpleRNN::new(4).recurrent_dropout(1.0)), "simple_rnn: recurrent_dropout"),
        (steps().add(Bidirectional::new(GRU::new(4).go_backwards(true))), "bidirectional: go_backwards"),
        (steps().add(Recomputed::new(LSTM::new(0))), "lstm: units"),
    ];
    for (model, wanted) in cases {
        let error = model.build().expect_err(wanted).to_string();
        assert!(error.contains(wanted) && error.contains(file!()), "`{error}` lacks `{wanted}` or this file");
    }
}

#[test]
fn inputs_that_do_not_fit_are_errors() -> Result<()> {
    let (x, context) = (Tensor::ones([2, 5, 4])?, &mut Context::training(0));
    let lstm = LSTM::new(3).build_for([5, 4])?;
    let outcomes = [
        lstm.forward_from(&x, &[Tensor::zeros([2, 3])?], context).map(|(y, _)| y),
        lstm.forward(&x.clone().with_mask(Some(&Tensor::full([2, 4], true)?)), context),
        lstm.forward(&x.slice(1, ..0)?, context),
        // One channel would broadcast.
        LayerNormalization::new().build_for([1])?.forward(&x, context),
        BatchNormalization::new().build_for([4])?.forward(&x.slice(2, ..1)?, context),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Shape; 5]);
    Ok(())
}

#[test]
fn an_empty_batch_passes_through() -> Result<()> {
    let model = (Sequential::new([6]).add(Embedding::new(5, 4).mask_zero(true)))
        .add(Bidirectional::new(GRU::new(2).return_sequences(true)))
        .add(MultiHeadAttention::new(2, 2))
        .add(Conv1D::new(4, 2))
        .add(BatchNormalization::new())
        .add(GroupNormalization::new(2))
        .add(MaxPooling1D::new(2))
        .add(GlobalAveragePooling1D::new())
        .build()?;
    let before = values(&model)?;
    assert_eq!(model.forward(&Tensor::zeros([0, 6])?, &mut Context::training(0))?.shape(), [0, 4]);
    assert_eq!(values(&model)?, before);
    Ok(())
}
