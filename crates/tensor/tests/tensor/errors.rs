//! Errors name the operation, the shapes, the rule and the caller's line.

use std::str::FromStr;

use tinsmith_reference::Reference;
use tinsmith_tensor::ErrorKind::{Argument, DType, Index, Shape};
use tinsmith_tensor::{Device, ErrorKind, INFER, Keep, Param, Random, Result, Side, Tensor};

use crate::vector;

/// Asserts that the result is an error that blames the line of this call.
#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, message: &str) {
    let (error, here) = (result.err().expect("an error"), std::panic::Location::caller());
    assert_eq!((error.kind(), error.to_string()), (kind, format!("{message} ({}:{})", here.file(), here.line())));
}

#[test]
#[rustfmt::skip]
fn composed_operations() -> Result<()> {
    let (x, w, at) = (Tensor::ones([2, 3])?, Tensor::ones([4, 5])?, vector(&[0, 1, 0])?);
    fails(x.atan2(&w), Shape, "atan2: [2, 3] and [4, 5] do not broadcast: sizes 3 and 5 differ");
    fails(x.cumprod(2), Shape, "cumprod: [2, 3]: there is no axis 2 among 2");
    fails(x.scatter_max(&at, &x, 0), Shape, "scatter_max: [2, 3]: indices [3] need updates [3, 3], not [2, 3]");
    fails(x.searchsorted(&w, Side::Left), Shape, "searchsorted: [2, 3]: [4, 5] differs from it outside axis 1");
    fails(x.slice_at(1, &at, 1), Shape, "slice_at: [2, 3]: the start must be one integer, not [3]");
    fails(x.slice_at(1, &vector(&[0])?, 4), Shape, "slice_at: [2, 3]: axis 1 is shorter than 4");
    fails(x.slice_at(1, &vector(&[0f32])?, 1), DType, "slice_at: needs i32 indices, but [] holds f32");
    fails(x.diagonal(0, 1, -1), Shape, "diagonal: [2, 3]: axis 1 is given twice");
    fails(at.tril(0), Shape, "tril: [3]: it needs at least two axes");
    fails(x.slogdet(), Shape, "slogdet: [2, 3]: its last two axes must be of one size");
    fails(x.tensordot(&w, 1, 0), Shape, "tensordot: [2, 3]: its axes [1] do not match the axes [0] of [4, 5]");
    fails(Tensor::einsum("ij,jk", [&x, &w]), Shape, "einsum: `ij,jk`: an axis has the sizes 3 and 4");
    fails(Tensor::einsum("ii", [&x]), Shape, "einsum: `ii`: an axis has the sizes 2 and 3");
    fails(Tensor::einsum("ijk", [&x]), Shape, "einsum: `ijk`: `ijk` does not fit [2, 3]");
    fails(Tensor::einsum("ij,jk", [&x]), Argument, "einsum: `ij,jk`: it does not fit 1 operands");
    fails(Tensor::einsum("ij->k", [&x]), Argument, "einsum: `ij->k`: the result must have letters of the operands that differ");
    fails(Tensor::fft((&x, &w)), Shape, "fft: [2, 3]: the imaginary part, [4, 5], differs from it");
    fails(x.rfft(Some(0)), Shape, "rfft: [2, 3]: a transform's length must be from 1 to 268435456, not 0");
    let mut random = Random::new(0);
    fails(random.gamma([2], 0), Argument, "gamma: alpha must be positive and finite, not 0");
    fails(random.beta([2], 1, &x), Shape, "beta: [2]: beta, [2, 3], does not broadcast to it");
    fails(random.binomial([2], 2.5, 0.5), Argument, "binomial: the count must be a whole number from 0 to 2²⁴, not 2.5");
    fails(random.binomial([2], 2, 1.5), Argument, "binomial: the probability must be from 0 to 1, not 1.5");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn composed_operations_check_values_on_the_device() -> Result<()> {
    let (x, read) = (Tensor::ones([2, 3])?, |y: Result<Tensor>| y?.cast(tinsmith_tensor::DType::F32)?.to_vec::<f32>());
    let (at, start) = (vector(&[0, 2])?, vector(&[2])?);
    fails(read(x.scatter_set(&at, &x, 0)), Index, "scatter_set: index 2 is outside the range 0..2");
    fails(read(x.slice_at(1, &start, 2)), Index, "slice_at: start 2 is outside the range 0..2");
    fails(read(x.slice_update_at(1, &start, &x)), Index, "slice_update_at: start 2 is outside the range 0..1");
    let reason = "quantile: a fraction is not from 0 to 1, so place -1 is outside the range 0..3";
    fails(read(x.quantile(1.01, 1, Default::default())), Index, reason);
    let reason = "categorical: a row of logits has no softmax (it holds NaN or +inf, or only -inf), so class -1 is outside the range 0..2";
    for bad in [[0.0, f32::NAN], [0.0, f32::INFINITY], [f32::NEG_INFINITY; 2]] {
        fails(read(Random::new(0).categorical(&vector(&bad)?, 3)), Index, reason);
    }
    Ok(())
}

#[test]
#[rustfmt::skip]
fn shapes() -> Result<()> {
    let (x, w, at) = (Tensor::ones([2, 3])?, Tensor::ones([4, 5])?, vector(&[0, 1, 0])?);
    fails(x.matmul(&w), Shape, "matmul: [2, 3] × [4, 5]: inner sizes 3 and 4 differ");
    fails(x.matmul(&x.sum(..)?), Shape, "matmul: [2, 3] × []: both need at least one axis");
    fails(&x + &w, Shape, "add: [2, 3] and [4, 5] do not broadcast: sizes 3 and 5 differ");
    fails(x.exp() * &w, Shape, "multiply: [2, 3] and [4, 5] do not broadcast: sizes 3 and 5 differ");
    fails(x.maximum(&w), Shape, "maximum: [2, 3] and [4, 5] do not broadcast: sizes 3 and 5 differ");
    fails(x.reshape([4]), Shape, "reshape: [2, 3]: 6 elements cannot become [4], of 4");
    fails(x.reshape([4, INFER]), Shape, "reshape: [2, 3]: no one size fits its elements beside [4]");
    fails(x.sum(2), Shape, "sum: [2, 3]: there is no axis 2 among 2");
    fails(x.softmax(-3), Shape, "softmax: [2, 3]: there is no axis -3 among 2");
    fails(x.mean(Keep([1, -1])), Shape, "mean: [2, 3]: axis 1 is given twice");
    fails(x.permute([0]), Shape, "permute: [2, 3]: [0] must name every axis");
    fails(x.squeeze(0), Shape, "squeeze: [2, 3]: axis 0 is not of size 1");
    fails(x.slice(1, 1..4), Shape, "slice: [2, 3]: 1..4 is not within axis 1, of size 3");
    fails(x.slice_step(1, 0.., 0), Shape, "slice: [2, 3]: the step must be at least 1");
    fails(x.index(1, 3), Shape, "index: [2, 3]: 3 is not within axis 1, of size 3");
    fails(x.broadcast_to([3]), Shape, "broadcast_to: [2, 3]: it does not broadcast to [3]");
    fails(x.split(2, 1), Shape, "split: [2, 3]: axis 1 does not divide into 2 equal parts");
    fails(x.pad([(1, 1)], 0), Shape, "pad: [2, 3]: [(1, 1)] must give one pair of widths for each axis");
    fails(Tensor::concat([&x, &w], 0), Shape, "concat: [2, 3]: [4, 5] differs from it outside axis 0");
    fails(Tensor::concat([&x; 0], 0), Shape, "concat: there are no tensors to join");
    fails(Tensor::stack([&x, &w], 0), Shape, "stack: [2, 3]: [4, 5] differs from it");
    fails(Tensor::zeros([0, 3])?.max(0), Shape, "max: [0, 3]: an empty axis has no extreme");
    fails(Tensor::from_vec(vec![1, 2], [3]), Shape, "from_vec: [3] has 3 elements, but 2 were given");
    fails(x.item::<f32>(), Shape, "item: [2, 3]: it must have exactly one element");
    fails(x.scatter_add(&at, &w, 0), Shape, "scatter_add: [2, 3]: indices [3] need updates [3, 3], not [4, 5]");
    fails(x.take_along_axis(&at, 0), Shape, "take_along_axis: [2, 3]: the indices [3] differ from it outside axis 0");
    fails(Param::new(x)?.assign(&w), Shape, "assign: [4, 5] f32 cannot replace [2, 3] f32");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn types_and_arguments() -> Result<()> {
    let (x, n, mut random) = (Tensor::ones([2])?, vector(&[-1, 300])?, Random::new(0));
    fails(n.matmul(&x), DType, "matmul: needs floats, but [2] holds i32");
    fails(&x & &x, DType, "and: needs bools, but [2] holds f32");
    fails(x.select(1, 2), DType, "select: needs a condition of bools, but [2] holds f32");
    fails(x.gather(&x, 0), DType, "gather: needs i32 indices, but [2] holds f32");
    fails(x.to_vec::<i32>(), DType, "read: a tensor of f32 cannot be read as i32");
    fails(n.to_vec::<u8>(), DType, "read: -1 cannot be read as u8");
    fails(Tensor::from_vec(vec![1i64 << 40], [1]), DType, "from_vec: 1099511627776 does not fit in an i32");
    fails(Param::new(n), DType, "Param::new: a trainable weight must hold floats, not i32");
    fails(x.dropout(1.0, &mut random), Argument, "dropout: the rate must be in [0, 1), not 1");
    fails(random.uniform([2], 1.0, 1.0), Argument, "uniform: 1..1 is not a finite range");
    fails(random.normal([2], 0.0, -1.0), Argument, "normal: mean 0 and stddev -1 describe no distribution");
    fails(random.bernoulli([2], f32::NAN), Argument, "bernoulli: NaN is not a probability");
    // The rest of the message lists this machine's adapters.
    let (error, line) = (Device::from_str("tpu").unwrap_err().to_string(), line!());
    assert!(error.starts_with("device: `tpu` is not one of auto, cpu, gpu and gpu:N."), "{error}");
    assert!(error.ends_with(&format!("({}:{line})", file!())), "{error}");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn a_bad_index_is_blamed_on_the_operation_and_not_on_the_read() -> Result<()> {
    let (x, at) = (Tensor::ones([2, 3])?, vector(&[1, 3])?);
    let read = |result: Result<Tensor>| result?.to_vec::<f32>();
    fails(read(x.gather(&at, 1)), Index, "gather: index 3 is outside the range 0..3");
    fails(read(at.one_hot(2)), Index, "one_hot: index 3 is outside the range 0..2");
    fails(read(x.scatter_add(&at, &x, 0)), Index, "scatter_add: index 3 is outside the range 0..2");
    fails(read(x.sparse_cross_entropy(&at)), Index, "cross-entropy: label 3 is outside the range 0..3");
    fails(read(x.gather(&Tensor::scalar(-1)?, 0)), Index, "gather: index -1 is outside the range 0..2");
    fails(Tensor::zeros([0])?.gather(&at, 0), Index, "gather: every index is outside the range 0..0");
    Ok(())
}

#[test]
fn operands_on_two_devices_are_refused() -> Result<()> {
    let other = Device::from_backend(Reference::default());
    let (here, at) = (vector(&[1.0, 2.0])?, vector(&[1, 0])?);
    let there = here.to_device(&other)?;
    let attempts = [
        &here + &there,
        here.matmul(&there),
        there.gather(&at, 0),
        here.scatter_add(&at, &there, 0),
        Tensor::concat([&here, &there], 0),
        at.equal(0)?.select(&there, 0.0),
    ];
    for attempt in attempts {
        assert!(attempt.is_err_and(|error| error.kind() == ErrorKind::Device && error.message().contains("to_device")));
    }
    assert_eq!((there.to_device(here.device())? + &here)?.to_vec::<f32>()?, [2.0, 4.0]);
    Ok(())
}

#[test]
fn billions_of_parts() -> Result<()> {
    let message = "unstack: [0, 2000000000]: 2000000000 parts are more than the 1048576 allowed";
    fails(Tensor::zeros([0, 2_000_000_000])?.unstack(1), Shape, message);
    Ok(())
}
