//! Our layers for the cases in `make_fixture.py`.

use std::rc::Rc;

use tinsmith_autograd::grad;
use tinsmith_layers::Activation::{HardSigmoid, Softmax, Softsign, Tanh};
use tinsmith_layers::*;
use tinsmith_tensor::Padding::{Causal, Same};
use tinsmith_tensor::{INFER, Interpolation, Module, Result, Tensor};

type Call = dyn Fn(&[Tensor], &mut Context) -> Result<Vec<Tensor>>;

pub struct Case {
    pub layer: Box<dyn Module>,
    pub call: Box<Call>,
}

struct Shared<M>(Rc<M>);

impl<M: Module> Module for Shared<M> {
    fn visit(&self, visitor: &mut tinsmith_tensor::Visitor) {
        self.0.visit(visitor);
    }
}

fn called<M: Module + 'static>(
    layer: M,
    call: impl Fn(&M, &[Tensor], &mut Context) -> Result<Vec<Tensor>> + 'static,
) -> Result<Case> {
    let layer = Rc::new(layer);
    Ok(Case { layer: Box::new(Shared(layer.clone())), call: Box::new(move |x, context| call(&layer, x, context)) })
}

fn with_state((y, state): (Tensor, Vec<Tensor>)) -> Vec<Tensor> {
    [vec![y], state].concat()
}

/// The case with this name, built for samples of this shape.
pub fn named(name: &str, sample: &[usize]) -> Result<Case> {
    let stack = || Sequential::new(sample);
    macro_rules! resumed {
        ($layer:ident) => {
            called($layer::new(2).return_sequences(true).build_for(sample)?, |layer, x, context| {
                layer.forward_from(&x[0], &x[1..], context).map(with_state)
            })
        };
    }
    let penalty = |first: Sequential| {
        called(first.add(Flatten::new()).add(Dense::new(1).activation(Tanh)).build()?, |critic, x, context| {
            // Keras's inner pass cannot write state either.
            Ok(vec![grad(&x[0], |x| critic.forward(x, &mut context.replay())?.sum(..))?])
        })
    };
    match name {
        "batch inference" => called(BatchNormalization::new().build_for(sample)?, |layer, x, _| {
            Ok(vec![layer.forward(&x[0], &mut Context::inference())?])
        }),
        "self masked dropout" => {
            called(MultiHeadAttention::new(2, 2).dropout(0.5).build_for(sample)?, |layer, x, _| {
                Ok(vec![layer.forward(&x[0], &mut Context::inference())?])
            })
        }
        "cross" => {
            let layer = MultiHeadAttention::new(2, 3).value_dim(2).output_shape([2, 2]);
            called(layer.value_features(2).key_features(5).build_for(sample)?, |layer, x, context| {
                Ok(vec![layer.attend(&x[0], &x[1], Some(&x[2]), Some(&x[3]), context)?])
            })
        }
        "simple state" => resumed!(SimpleRNN),
        "lstm state" => resumed!(LSTM),
        "gru state" => resumed!(GRU),
        "two layers both ways" => {
            let layer = |features| Bidirectional::new(LSTM::new(5).return_sequences(true)).build_for([4, features]);
            called([layer(5)?, layer(10)?], |[lower, upper], x, context| {
                let (y, first) = lower.forward_from(&x[0], &x[1..5], context)?;
                let (y, second) = upper.forward_from(&y, &x[5..], context)?;
                Ok([vec![y], first, second].concat())
            })
        }
        "mask to loss" => {
            let tagger = (stack().add(Embedding::new(5, 3).mask_zero(true)).add(Dense::new(4)))
                .add(Dropout::new(0.0))
                .add(LayerNormalization::new())
                .add(Tanh)
                .add(GRU::new(2).return_sequences(true))
                .add(Dense::new(3).activation(Softmax));
            called(tagger.build()?, |tagger, x, context| {
                Ok(vec![SparseCategoricalCrossentropy::default().compute(
                    &tagger.forward(&x[0], context)?,
                    &x[1],
                    None,
                )?])
            })
        }
        "penalty dense" => penalty(stack().add(Dense::new(4).activation(Tanh)).add(LayerNormalization::new())),
        "penalty conv" => penalty(
            (stack().add(Conv2D::new(4, 3).strides(2).padding(Same).activation(Tanh)))
                .add(GroupNormalization::new(2))
                .add(MaxPooling2D::new(2)),
        ),
        "penalty batch" => penalty(
            (stack().add(Conv1DTranspose::new(3, 2).strides(2).activation(Tanh)))
                .add(BatchNormalization::new())
                .add(RMSNormalization::new())
                .add(AveragePooling1D::new(2)),
        ),
        _ => {
            let model = plain(name, stack()).build()?;
            model.set_trainable(name != "batch frozen");
            called(model, |model, x, context| Ok(vec![model.forward(&x[0], context)?]))
        }
    }
}

/// The cases with one input and one output.
fn plain(name: &str, model: Sequential) -> Sequential {
    let both_ways = |mode| Bidirectional::new(GRU::new(2)).merge_mode(mode);
    match name {
        "conv1d causal" => model.add(Conv1D::new(3, 3).padding(Causal).dilation_rate(2)),
        "conv2d" => model.add(Conv2D::new(3, [3, 2]).strides(2).padding(Same).activation(Tanh)),
        "conv2d groups" => model.add(Conv2D::new(4, 2).groups(2).use_bias(false)),
        "conv3d" => model.add(Conv3D::new(2, 2).strides([1, 2, 1])),
        "conv1d transpose" => model.add(Conv1DTranspose::new(3, 3).strides(2).output_padding(1)),
        "conv2d transpose" => model.add(Conv2DTranspose::new(1, [4, 3]).strides(2).padding(Same)),
        "conv3d transpose" => model.add(Conv3DTranspose::new(1, 2)),
        "depthwise1d" => model.add(DepthwiseConv1D::new(3).strides(2)),
        "depthwise2d" => model.add(DepthwiseConv2D::new(3).padding(Same).depth_multiplier(2)),
        "max1d" => model.add(MaxPooling1D::new(2)),
        "max2d" => model.add(MaxPooling2D::new(2)),
        "max3d" => model.add(MaxPooling3D::new(2)),
        "average1d" => model.add(AveragePooling1D::new(3).strides(2).padding(Same)),
        "average2d" => model.add(AveragePooling2D::new(3).strides(2).padding(Same)),
        "average3d" => model.add(AveragePooling3D::new(3).strides(2).padding(Same)),
        "global max1d" => model.add(GlobalMaxPooling1D::new().keepdims(true)),
        "global max2d" => model.add(GlobalMaxPooling2D::new().keepdims(true)),
        "global max3d" => model.add(GlobalMaxPooling3D::new().keepdims(true)),
        "global average1d" | "global average masked" => model.add(GlobalAveragePooling1D::new()),
        "global average2d" => model.add(GlobalAveragePooling2D::new()),
        "global average3d" => model.add(GlobalAveragePooling3D::new()),
        "up1d" => model.add(UpSampling1D::new(2)),
        "up2d" => model.add(UpSampling2D::new(2)),
        "up3d" => model.add(UpSampling3D::new(2)),
        "up2d bilinear" => model.add(UpSampling2D::new([2, 3]).interpolation(Interpolation::Bilinear)),
        "pad1d" => model.add(ZeroPadding1D::new(1)),
        "pad2d" => model.add(ZeroPadding2D::new(1)),
        "pad3d" => model.add(ZeroPadding3D::new(1)),
        "pad2d uneven" => model.add(ZeroPadding2D::uneven([(0, 1), (2, 0)])),
        "resizing" => model.add(Resizing::new(3, 6)),
        "reshape" => model.add(Reshape::new([INFER, 7])),
        "leaky relu" => model.add(LeakyReLU::default()),
        "batch" => model.add(BatchNormalization::new().momentum(0.8)),
        "batch axis" => model.add(BatchNormalization::new().axis(1).center(false).epsilon(0.1)),
        "batch masked" => model.add(BatchNormalization::new().momentum(0.5)),
        "batch frozen" => model.add(BatchNormalization::new()),
        "layer" => model.add(LayerNormalization::new()),
        "layer axes" => model.add(LayerNormalization::new().axes([1, 3]).scale(false)),
        "rms" => model.add(RMSNormalization::new()),
        "group" => model.add(GroupNormalization::new(2)),
        "group axis" => model.add(GroupNormalization::new(2).axis(1)),
        "instance" => model.add(GroupNormalization::instance()),
        "self masked" | "self image" => model.add(MultiHeadAttention::new(2, 2)),
        "self causal" => model.add(MultiHeadAttention::new(2, 4).use_bias(false).use_causal_mask(true)),
        "grouped" => model.add(GroupQueryAttention::new(2, 4, 2).use_causal_mask(true)),
        "simple" => model.add(SimpleRNN::new(2)),
        "lstm" => model.add(LSTM::new(2).use_bias(false).activation(Softsign).recurrent_activation(HardSigmoid)),
        "lstm backwards" => model.add(LSTM::new(2).go_backwards(true).return_sequences(true)),
        "gru reset before" => model.add(GRU::new(2).reset_after(false).go_backwards(true)),
        "both ways" => model.add(Bidirectional::new(LSTM::new(2).return_sequences(true))),
        "both ways sum" => model.add(both_ways(MergeMode::Sum)),
        "both ways mul" => model.add(both_ways(MergeMode::Mul)),
        "both ways ave" => model.add(both_ways(MergeMode::Ave)),
        "embedding" => model.add(Embedding::new(5, 3)),
        "mask to pooling" => (model.add(Embedding::new(5, 3).mask_zero(true)))
            .add(BatchNormalization::new())
            .add(GlobalAveragePooling1D::new()),
        _ => panic!("no layer for the case `{name}`"),
    }
}
