//! Jobs that grow past the machine's memory, or that leave a broken model when they are stopped.

use tinsmith_autograd::value_and_grad;
use tinsmith_data::{Array, Dataset};
use tinsmith_layers::{Context, Dense, Layer, MeanSquaredError, set_seed};
use tinsmith_optim::Adam;
use tinsmith_tensor::{Bytes, Device, ErrorKind, Module, Param, Result, Tensor};
use tinsmith_train::Trainer;

use super::memory::resident;
use crate::assert_close;

const MIB: usize = 1 << 20;

fn ones(mebibytes: f64) -> Result<Tensor> {
    let elements = (mebibytes * MIB as f64) as usize / 4;
    Tensor::from_vec(vec![1.0; elements], [elements])
}

pub fn a_step_that_does_not_fit_is_refused_and_leaves_no_trace(device: &Device) -> Result<()> {
    let train = |refusals: bool| {
        set_seed(0);
        // The weights and Adam's moments take 3 MiB, which the limit has no room to hold twice.
        let (dense, mut adam) = (Dense::new(4096).use_bias(false).build_for([64])?, Adam::default());
        device.set_memory_limit(Some(Bytes(if device.is_gpu() { 15 * MIB / 2 } else { 6 * MIB })));
        let mut step = |rows: usize| {
            let x = Tensor::from_vec(vec![0.5; rows * 64], [rows, 64])?;
            let loss = || dense.forward(&x, &mut Context::training(0))?.square()?.mean(..);
            adam.step(value_and_grad(&dense, loss)?.1)
        };
        step(8)?;
        if refusals {
            let before = device.usage();
            let error = step(1024).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Memory);
            for part in ["the work needs", "weights and optimizer state 3.00 MiB", "[1024, 4096] f32", "smaller batch"]
            {
                assert!(error.message().contains(part), "{error}");
            }
            let after = device.usage();
            assert_eq!(
                (after.plans, after.shaders, after.dispatches),
                (before.plans, before.shaders, before.dispatches)
            );
        }
        let plans = device.usage().plans;
        step(8)?;
        assert_eq!((adam.iterations()?, device.usage().plans), (2, plans));
        dense.params()[0].value().to_vec::<f32>()
    };
    assert_eq!(train(true)?, train(false)?);
    assert!(device.usage().peak_held_bytes <= device.memory_limit().0, "{:?}", device.usage());
    Ok(())
}

pub fn a_fit_that_is_refused_can_go_on_with_smaller_batches(device: &Device) -> Result<()> {
    let model = tinsmith_layers::Sequential::new([1]).add(Dense::new(2048)).add(Dense::new(1)).build()?;
    let data = |rows: usize| Dataset::new(Array::from_vec(vec![1f32; rows], [rows, 1])?, vec![0f32; rows]);
    let mut trainer = Trainer::new(Adam::default(), MeanSquaredError::default()).verbose(false);
    device.set_memory_limit(Some(Bytes(4 * MIB)));
    let refused = trainer.fit(&model, &data(1024)?).batch_size(1024).run();
    assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::Memory));
    assert!(trainer.fit(&model, &data(8)?).batch_size(4).run()?.get("loss")?[0].is_finite());
    assert_eq!(trainer.optimizer().iterations()?, 2);
    Ok(())
}

pub fn a_step_with_no_room_for_the_optimizer_changes_no_state(device: &Device) -> Result<()> {
    let (weight, seen) = (Param::new(ones(4.0)?)?, Param::state(Tensor::from_vec(vec![0.0], [1])?)?);
    device.set_memory_limit(Some(Bytes(10 * MIB)));
    seen.assign(&(seen.value() + 1.0)?)?;
    let gradients = value_and_grad(&weight, || weight.value().sum(..))?.1;
    assert_eq!(Adam::default().step(gradients).unwrap_err().kind(), ErrorKind::Memory);
    assert_close(&seen.value(), &[0.0], 0.0)
}

pub fn caches_make_way_and_the_peak_stays_under_the_limit(device: &Device) -> Result<()> {
    let limit = 32 * MIB;
    device.set_memory_limit(Some(Bytes(limit)));
    // Each size leaves a cached buffer that the next cannot use.
    for mebibytes in [9.0, 11.0, 13.0, 15.0, 18.0, 24.0, 10.0] {
        assert_close(&ones(mebibytes)?.slice(0, 5..7)?, &[1.0; 2], 0.0)?;
    }
    let error = ones(33.0).unwrap_err();
    assert!(error.kind() == ErrorKind::Memory && error.message().contains("limit of 32.0 MiB"), "{error}");
    assert!((24 * MIB..=limit).contains(&device.usage().peak_held_bytes), "{:?}", device.usage());

    device.free_cache();
    device.reset_peak();
    let usage = device.usage();
    assert!(usage.cached_bytes == 0 && usage.peak_bytes < MIB && usage.peak_held_bytes < MIB, "{usage:?}");
    Ok(())
}

pub fn a_data_set_is_on_the_device_only_while_there_is_room(device: &Device) -> Result<()> {
    device.set_memory_limit(Some(Bytes(32 * MIB)));
    let data = |rows: usize| Dataset::new(Array::from_vec(vec![2f32; rows * 256], [rows, 256])?, vec![0; rows]);
    let held_after_a_batch = |data: &Dataset| -> Result<usize> {
        assert_close(&data.batches(1).next().expect("there are samples")?.x, &[2.0; 256], 0.0)?;
        Ok(device.usage().active_bytes / MIB)
    };
    let (large, small) = (data(5 * 1024)?, data(3 * 1024)?);
    assert_eq!((held_after_a_batch(&large)?, held_after_a_batch(&small)?), (0, 3));
    // A refusal that the copy is not to blame for leaves it there.
    assert!(ones(40.0).unwrap_err().message().contains("copies of data sets 3.0"));
    assert_eq!(held_after_a_batch(&small)?, 3);
    drop(ones(if device.is_gpu() { 27.0 } else { 29.0 })?);
    assert_eq!(held_after_a_batch(&small)?, 0);
    Ok(())
}

pub fn resident_memory_stays_under_a_limit(device: &Device) -> Result<()> {
    const LIMIT: usize = 192 * MIB;
    let work = |elements: usize| -> Result<_> {
        let y = (Tensor::arange(elements)? * 0.5)?;
        device.wait().map(|()| y)
    };
    // The driver and the shader come first: they are not under the limit.
    work(1000)?;
    let (before, mut most) = (resident(), 0);
    tinsmith_tensor::set_memory_limit(Some(Bytes(LIMIT)));
    let (mut held, mut refusals) = (std::collections::VecDeque::new(), 0);
    for turn in 0..200 {
        match work((1 + turn * 37 % 61) * MIB / 4) {
            Ok(y) => held.push_back(y),
            Err(error) if error.kind() == ErrorKind::Memory => (_, refusals) = (held.pop_front(), refusals + 1),
            Err(error) => return Err(error),
        }
        most = most.max(resident().saturating_sub(before));
    }
    let counted = device.usage().peak_held_bytes;
    println!("under {}, the process grew by {} and the device held {}", Bytes(LIMIT), Bytes(most), Bytes(counted));
    assert!(refusals > 0 && counted <= LIMIT, "{refusals} refusals, {:?}", device.usage());
    assert!(most <= LIMIT, "the process grew by {most} bytes");
    Ok(())
}
