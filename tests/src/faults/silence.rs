//! Failures that nobody is told of: work that does not run, and indices out of range.

use std::sync::Arc;

use tinsmith_autograd::value_and_grad;
use tinsmith_optim::Adam;
use tinsmith_tensor::{Device, ErrorKind, Param, Result, Tensor};
use tinsmith_wgpu::Fault;

use crate::{assert_close, open_gpu};

pub fn five_thousand_additions_all_run(device: &Device) -> Result<()> {
    for flushes in [false, true] {
        let mut total = Tensor::from_vec(vec![0.0], [])?;
        for _ in 0..5000 {
            total = (total + 1.0)?;
            if flushes {
                device.flush()?;
            }
        }
        assert_eq!(total.item::<f32>()?, 5000.0);
    }
    Ok(())
}

pub fn a_lost_submission_is_an_error(_: &Device) -> Result<()> {
    let gpu = Arc::new(open_gpu(Default::default())?);
    let device = Device::from_backend(gpu.clone());
    let x = device.scope(|| Tensor::from_vec(vec![1.0, 2.0], [2]))?;
    // This leaves a plausible result in the buffer that the lost work would have used.
    assert_eq!(x.square()?.sum(..)?.item::<f32>()?, 5.0);
    gpu.inject(Some(Fault::LostSubmission))?;
    for _ in 0..2 {
        let loss = x.square().and_then(|squares| squares.sum(..)?.item::<f32>());
        assert_eq!(loss.map_err(|error| error.kind()), Err(ErrorKind::Device));
    }
    Ok(())
}

pub fn a_long_step_is_split_into_short_submissions(_: &Device) -> Result<()> {
    let gpu = Arc::new(open_gpu(Default::default())?);
    let device = Device::from_backend(gpu.clone());
    // Seconds of work for a software adapter, or for a laptop's GPU, in few enough dispatches for one submission.
    let (size, products) = if device.is_software() { (1024, 6) } else { (4096, 24) };
    let x = device.scope(|| (Tensor::arange(size * size)? % 1001)?.reshape([size, size])? * 1.0)?;
    let reverser = device.scope(|| Tensor::eye(size)?.flip(0))?;
    device.wait()?;
    let before = gpu.submissions();
    let y = (0..products).try_fold(x.clone(), |y, _| y.matmul(&reverser))?;
    assert!(y.equal(&x)?.all(..)?.item::<bool>()?);
    assert!(gpu.submissions() - before >= 5, "there were {} submissions", gpu.submissions() - before);
    Ok(())
}

/// Trains on a bad index and then a good one, with no read between them, and expects `message` at the next read.
fn assert_spared(loss: impl Fn(&Tensor, &Tensor) -> Result<Tensor>, bad: i32, message: &str) -> Result<()> {
    let (weight, mut adam) = (Param::new(Tensor::ones([3, 3])?)?, Adam::new(0.1));
    let mut step = |index: i32| {
        let indices = Tensor::from_vec(vec![0, index, 2], [3])?;
        adam.step(value_and_grad(&weight, || loss(&weight.value(), &indices)?.mean(..))?.1)
    };
    step(1)?;
    let before = weight.value().to_vec::<f32>()?;
    step(bad)?;
    step(1)?;
    let error = weight.value().to_vec::<f32>().expect_err("the bad index is reported");
    assert_eq!((error.kind(), error.message()), (ErrorKind::Index, message));
    assert_close(&weight.value(), &before, 0.0)?;
    step(1)?;
    assert_ne!(weight.value().to_vec::<f32>()?, before);
    assert_eq!(adam.iterations()?, 2);
    Ok(())
}

pub fn a_bad_label_is_named_and_spares_the_weights(_: &Device) -> Result<()> {
    assert_spared(Tensor::sparse_cross_entropy, 5, "cross-entropy: label 5 is outside the range 0..3")?;
    assert_spared(Tensor::sparse_cross_entropy, -1, "cross-entropy: label -1 is outside the range 0..3")
}

pub fn a_bad_index_is_named_and_spares_the_table(_: &Device) -> Result<()> {
    let look_up = |table: &Tensor, indices: &Tensor| table.gather(indices, 0);
    assert_spared(look_up, 3, "gather: index 3 is outside the range 0..3")?;
    assert_spared(look_up, i32::MAX, "gather: index 2147483647 is outside the range 0..3")
}
