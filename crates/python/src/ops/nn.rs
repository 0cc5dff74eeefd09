//! The operations that layers are made of. Images have their channels last.

use pyo3::prelude::*;
use tinsmith::layers::{Context, GRU, LSTM, Masked, RecurrentWeights};
use tinsmith::tensor::{self as engine, AttentionOptions, Interpolation, Padding, Random, Sliding, Tensor};

use super::array::joint;
use super::functions;
use crate::add_functions;
use crate::device::{gather_all, together};
use crate::error::{Result, invalid};
use crate::tensor::{PyDType, PyTensor, unwrap_all, wrap, wrap_all};

/// `"valid"`, `"same"`, or `(before, after)` for each spatial axis.
struct PyPadding(Padding);

impl FromPyObject<'_, '_> for PyPadding {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match object.extract::<&str>() {
            Ok("valid") => Padding::Valid,
            Ok("same") => Padding::Same,
            Ok(other) => return Err(invalid(format!("the padding must be 'valid' or 'same', not {other:?}")).into()),
            Err(_) => Padding::Explicit(object.extract::<Vec<[usize; 2]>>()?.into_iter().map(Into::into).collect()),
        }))
    }
}

fn sliding(strides: &[usize], padding: PyPadding, dilation: &[usize]) -> Sliding {
    Sliding::new().strides(strides).padding(padding.0).dilation_rate(dilation)
}

functions! { register_plain:
    softmax(x, axis: isize) = x.softmax(axis);
    log_softmax(x, axis: isize) = x.log_softmax(axis);
    sparsemax(x, axis: isize) = x.sparsemax(axis);
    one_hot(x, depth: usize) = x.one_hot(depth);
    sparse_cross_entropy(x, labels: &PyTensor) = joint(x, [labels], |it| it[0].sparse_cross_entropy(&it[1]));
    ctc_loss(x, labels: &PyTensor, label_lengths: &PyTensor, logit_lengths: &PyTensor, blank: usize) =
        joint(x, [labels, label_lengths, logit_lengths], |it| it[0].ctc_loss(&it[1], &it[2], &it[3], blank));
    conv(x, kernel: &PyTensor, strides: Vec<usize>, padding: PyPadding, dilation: Vec<usize>, groups: usize) =
        joint(x, [kernel], |it| it[0].conv(&it[1], &sliding(&strides, padding, &dilation).groups(groups)));
    depthwise_conv(x, kernel: &PyTensor, strides: Vec<usize>, padding: PyPadding, dilation: Vec<usize>) =
        joint(x, [kernel], |it| it[0].depthwise_conv(&it[1], &sliding(&strides, padding, &dilation)));
    conv_transpose(
        x, kernel: &PyTensor, strides: Vec<usize>, padding: PyPadding, dilation: Vec<usize>, extra: Option<Vec<usize>>
    ) = {
        let sliding = extra.iter().fold(sliding(&strides, padding, &dilation), |it, extra| it.output_padding(&extra[..]));
        joint(x, [kernel], |it| it[0].conv_transpose(&it[1], &sliding))
    };
    max_pool(x, size: Vec<usize>, strides: Vec<usize>, padding: PyPadding) = x.max_pool(&size[..], &strides[..], padding.0);
    average_pool(x, size: Vec<usize>, strides: Vec<usize>, padding: PyPadding) =
        x.average_pool(&size[..], &strides[..], padding.0);
    adaptive_max_pool(x, sizes: Vec<usize>) = x.adaptive_max_pool(sizes);
    adaptive_average_pool(x, sizes: Vec<usize>) = x.adaptive_average_pool(sizes);
    resize(x, sizes: Vec<usize>, bilinear: bool) =
        x.resize(sizes, if bilinear { Interpolation::Bilinear } else { Interpolation::Nearest });
}

#[pyfunction]
fn normalize(
    x: &PyTensor,
    axes: Vec<isize>,
    scale_and_shift: (PyTensor, PyTensor),
    epsilon: f32,
    centered: bool,
    dtype: PyDType,
    moments: Option<(PyTensor, PyTensor)>,
) -> Result<Vec<PyTensor>> {
    let mut all = vec![x.0.clone(), scale_and_shift.0.0, scale_and_shift.1.0];
    all.extend(moments.into_iter().flat_map(|(mean, variance)| [mean.0, variance.0]));
    gather_all(&mut all)?;
    let moments = all.get(3).zip(all.get(4)).map(Into::into);
    Ok(wrap_all(all[0].normalized_by(moments, axes, [&all[1], &all[2]], epsilon, centered, dtype.0)?))
}

#[pyfunction]
fn attention(
    query_key_value: (PyTensor, PyTensor, PyTensor),
    mask: Option<&PyTensor>,
    bias: Option<&PyTensor>,
    scale: Option<f32>,
    causal: bool,
    dropout: Option<(f32, PyTensor)>,
) -> Result<PyTensor> {
    let (query, key, value) = query_key_value;
    let [query, key, value] = together([&query.0, &key.0, &value.0])?;
    let beside = |x: &PyTensor| x.0.to_device(query.device());
    let mut options = scale.into_iter().fold(AttentionOptions::new().causal(causal), AttentionOptions::scale);
    options = mask.map(beside).transpose()?.iter().fold(options, AttentionOptions::mask);
    options = bias.map(beside).transpose()?.iter().fold(options, AttentionOptions::bias);
    if let Some((rate, seed)) = dropout {
        options = options.dropout(rate, &mut Random::keyed(&beside(&seed)?)?);
    }
    wrap(query.attention(&key, &value, &options))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct RecurrentOptions {
    return_sequences: bool,
    go_backwards: bool,
    zero_output_for_mask: bool,
    reset_after: bool,
}

/// An LSTM, if there are two states, and otherwise a GRU, with Keras's default activations.
/// `dropout` has the masks of the input and of the state: none, or one for each gate.
#[pyfunction]
fn recur(
    x: &PyTensor,
    weights: (PyTensor, PyTensor, Option<PyTensor>),
    state: Vec<PyTensor>,
    mask: Option<&PyTensor>,
    dropout: [Vec<PyTensor>; 2],
    options: RecurrentOptions,
) -> Result<(PyTensor, Vec<PyTensor>)> {
    let (kernel, recurrent_kernel, bias) = weights;
    let [x, kernel, recurrent_kernel] = together([&x.0, &kernel.0, &recurrent_kernel.0])?;
    let beside = |other: &Tensor| other.to_device(x.device());
    let all_beside = |others: Vec<PyTensor>| unwrap_all(others).iter().map(beside).collect::<engine::Result<Vec<_>>>();
    let (state, [of_input, of_state]) = (all_beside(state)?, dropout.map(all_beside));
    let (units, bias) = (recurrent_kernel.dim(0)?, bias.map(|bias| beside(&bias.0)).transpose()?);
    let weights = RecurrentWeights { kernel, recurrent_kernel, bias, masks: [of_input?, of_state?] };
    let masked = x.clone().with_mask(mask.map(|mask| beside(&mask.0)).transpose()?.as_ref());
    let RecurrentOptions { return_sequences, go_backwards, zero_output_for_mask: zeros, reset_after } = options;
    let context = &mut Context::inference();
    let (y, state) = match state.len() {
        1 => (GRU::new(units).reset_after(reset_after).return_sequences(return_sequences))
            .go_backwards(go_backwards)
            .zero_output_for_mask(zeros)
            .unroll(&masked, &weights, state, context),
        2 => (LSTM::new(units).return_sequences(return_sequences))
            .go_backwards(go_backwards)
            .zero_output_for_mask(zeros)
            .unroll(&masked, &weights, state, context),
        count => return Err(invalid(format!("a GRU has one state and an LSTM two, not {count}"))),
    }?;
    Ok((PyTensor(y), wrap_all(state)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: normalize attention recur);
    register_plain(module)
}
