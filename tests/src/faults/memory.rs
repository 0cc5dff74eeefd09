//! Memory, plans and shaders that grow without bound.

use tinsmith_autograd::value_and_grad;
use tinsmith_data::Dataset;
use tinsmith_layers::{
    Activation, Context, Dense, Dropout, Embedding, Layer, Sequential, SparseCategoricalCrossentropy, cross_entropy,
    set_seed,
};
use tinsmith_optim::Adam;
use tinsmith_tensor::{AttentionOptions, Device, Param, Program, Random, Result, Tensor};
use tinsmith_train::Trainer;

use crate::assert_close;

/// Less than the smallest allocation, 32 bytes, lost at each of 200,000 steps.
const MOST_GROWTH: usize = 4 << 20;

/// What wgpu and NVIDIA's driver take in a program of plain wgpu, `driver_memory` in `tinsmith-wgpu`: one block, all at
/// once, when the host runs ahead; and some memory for each shader, of which a device keeps a bounded number.
const DRIVER_ONCE: usize = 9 << 19;
const DRIVER_PER_SHADER: usize = 3 << 18;
/// A rare shape may need a tile that no earlier one did, but there are few tiles.
const MOST_LATE_SHADERS: usize = 24;

/// The bytes of this process that are in the machine's memory.
pub(super) fn resident() -> usize {
    memory_stats::memory_stats().expect("the system reports memory").physical_mem
}

/// Runs the steps, and asserts that memory never passes what it reached in the first fifth of them.
fn assert_flat(steps: usize, step: impl FnMut(usize) -> Result<()>) -> Result<()> {
    assert_flat_after(steps / 5, steps, step)
}

/// Both as the system counts it and as the current device does.
fn assert_flat_after(warm_up: usize, steps: usize, mut step: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let device = Device::current();
    let (mut early, mut most, mut early_shaders, mut shaders, mut largest_jump) = ([0; 2], [0; 2], 0, 0, 0);
    for index in 0..steps {
        step(index)?;
        if (index + 1).is_multiple_of(steps.div_ceil(2000)) {
            let (usage, now) = (device.usage(), most[0].max(resident()));
            if index >= warm_up && usage.shaders == shaders {
                largest_jump = largest_jump.max(now - most[0]);
            }
            (most, shaders) = ([now, usage.peak_held_bytes], usage.shaders);
        }
        if index < warm_up {
            (early, early_shaders) = (most, shaders);
        }
    }
    let (late_shaders, is_real_gpu) = ((shaders - early_shaders) as usize, device.is_gpu() && !device.is_software());
    let drivers = if is_real_gpu { largest_jump.min(DRIVER_ONCE) + late_shaders * DRIVER_PER_SHADER } else { 0 };
    let [from, to] = [early, most].map(|pair| pair.map(|bytes| bytes as f64 / 1e6));
    println!(
        "resident memory went from {:.1} to {:.1} MB, with {late_shaders} more shaders, and the device's from {:.1} to {:.1}",
        from[0], to[0], from[1], to[1]
    );
    assert!(late_shaders <= MOST_LATE_SHADERS, "{late_shaders} shaders came after the first {early_shaders}");
    assert!(
        most[0] <= early[0] + MOST_GROWTH + drivers && most[1] <= early[1] + MOST_GROWTH,
        "it grew from {early:?} to {most:?}, of which the driver may have taken {drivers}"
    );
    Ok(())
}

pub fn memory_is_flat_over_50_epochs_with_validation(device: &Device) -> Result<()> {
    let [pixels, hidden] = if device.is_software() { [16, 8] } else { [784, 512] };
    set_seed(0);
    let model = Sequential::new([pixels]).add(Dense::new(hidden).activation(Activation::Relu)).add(Dropout::new(0.2));
    let model = model.add(Dense::new(10)).build()?;
    // Both have a short last batch.
    let data = |samples: usize| {
        let images = Random::new(samples as u64).normal([samples, pixels], 0.0, 1.0)?;
        Dataset::new(images.clone(), images.slice(1, ..10)?.argmax(1)?)
    };
    let (train, validation, mut losses) = (data(6000)?, data(1000)?, Vec::new());
    let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::from_logits()).verbose(false);
    assert_flat_after(1, 50, |_| {
        losses.extend(trainer.fit(&model, &train).validation_data(&validation).run()?.get("loss")?);
        Ok(())
    })?;
    assert!(losses[49] < losses[0] * 0.6, "the losses were {losses:?}");
    Ok(())
}

pub fn memory_is_flat_over_2000_sequence_lengths(device: &Device) -> Result<()> {
    let [batch, width] = if device.is_software() { [1, 4] } else { [4, 32] };
    set_seed(0);
    let model = (Embedding::new(50, width).build_for([1])?, Dense::new(50).build_for([width])?);
    let (mut adam, mut context) = (Adam::default(), Context::training(0));
    assert_flat(2000, |step| {
        // Each length once, in a scattered order.
        let length = 1 + step * 773 % 2000;
        let tokens = Tensor::from_vec(Vec::from_iter((0..batch * length).map(|at| at % 50)), [batch, length])?;
        let loss = || {
            let mut x = model.0.forward(&tokens, &mut context)?;
            // A software adapter would take an hour over this.
            if !device.is_software() {
                let heads = x.expand_dims(2)?;
                x = (heads.attention(&heads, &heads, &AttentionOptions::new().causal(true))?.reshape(x.shape())? + x)?;
            }
            cross_entropy(&model.1.forward(&x, &mut context)?, &tokens)
        };
        adam.step(value_and_grad(&model, loss)?.1)
    })?;
    assert_eq!(adam.iterations()?, 2000);
    assert!(device.usage().plans >= 2000);
    Ok(())
}

pub fn memory_is_flat_over_200000_training_steps(device: &Device) -> Result<()> {
    train_200000_steps(device, false)
}

pub fn memory_is_flat_over_200000_replayed_steps(device: &Device) -> Result<()> {
    train_200000_steps(device, true)
}

fn train_200000_steps(device: &Device, replays: bool) -> Result<()> {
    // A software adapter would take an hour at MNIST's sizes. The steps and their kernels are the same.
    let [pixels, hidden] = if device.is_software() { [16, 8] } else { [784, 128] };
    set_seed(0);
    let model = Sequential::new([pixels])
        .add(Dense::new(hidden).activation(Activation::Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10))
        .build()?;
    let images = Random::new(0).normal([3200, pixels], 0.0, 1.0)?;
    let labels = images.slice(1, ..10)?.argmax(1)?;
    let (mut adam, mut context, mut losses) = (Adam::default(), Context::training(0), Vec::new());
    let batch = |step: usize| {
        let rows = step % 100 * 32..step % 100 * 32 + 32;
        Result::<_>::Ok([images.slice(0, rows.clone())?, labels.slice(0, rows)?])
    };
    let mut train = |batch: &[Tensor]| {
        let (loss, gradients) =
            value_and_grad(&model, || cross_entropy(&model.forward(&batch[0], &mut context)?, &batch[1]))?;
        adam.step(gradients).map(|()| vec![loss])
    };
    let program = Program::capture(&batch(0)?, &mut train)?;
    assert_flat(200_000, |step| {
        let outputs = if replays { program.run(&batch(step)?)? } else { train(&batch(step)?)? };
        if step % 10_000 == 0 {
            losses.push(outputs[0].item::<f32>()?);
        }
        Ok(())
    })?;
    assert_eq!(adam.iterations()?, 200_000);
    assert!(losses[19] < losses[0] * 0.6, "the losses were {losses:?}");
    Ok(())
}

pub fn memory_is_flat_over_200000_unread_steps(_: &Device) -> Result<()> {
    // Nothing here flushes, so the queue must run by itself.
    let counter = Param::new(Tensor::zeros([16])?)?;
    assert_flat(200_000, |_| counter.assign(&(counter.value() + Tensor::from_vec(vec![1.0; 16], [16]))?))?;
    assert_close(&counter.value(), &[200_000.0; 16], 0.0)
}

pub fn memory_is_flat_over_100000_matmuls(device: &Device) -> Result<()> {
    let x = Tensor::from_vec(vec![0.5; 16 * 16], [16, 16])?;
    let mut before = 0;
    assert_flat(100_000, |step| {
        if step == 0 {
            before = device.usage().dispatches;
        }
        let _product = x.matmul(&x)?;
        device.flush()
    })?;
    device.wait()?;
    assert!(device.usage().dispatches - before >= 100_000);
    Ok(())
}

fn clip_and_step(weight: &Param, adam: &mut Adam, step: usize) -> Result<()> {
    let bound = 1.0 + step as f32 * 1e-4;
    adam.set_learning_rate(1e-3 / f64::from(bound));
    adam.step(value_and_grad(weight, || weight.value().clip(-bound, bound)?.square()?.sum(..))?.1)
}

pub fn new_bounds_and_rates_need_no_new_plan(device: &Device) -> Result<()> {
    let (weight, mut adam) = (Param::new(Tensor::from_vec(vec![0.5, 9.0], [2])?)?, Adam::default());
    let mut usage_after = |steps: std::ops::Range<usize>| -> Result<_> {
        steps.into_iter().try_for_each(|step| clip_and_step(&weight, &mut adam, step))?;
        device.wait()?;
        let usage = device.usage();
        Ok((usage.plans, usage.shaders, usage.active_bytes, usage.cached_bytes))
    };
    assert_eq!(usage_after(0..5)?, usage_after(5..10_000)?);
    assert_close(&weight.value(), &[0.0, 9.0], 1e-2)
}

pub fn memory_is_flat_over_10000_bounds(device: &Device) -> Result<()> {
    let (weight, mut adam) = (Param::new(Tensor::ones([1000])?)?, Adam::default());
    assert_flat(10_000, |step| clip_and_step(&weight, &mut adam, step))?;
    device.wait()
}

pub fn new_batch_sizes_need_no_more_memory_or_shaders(device: &Device) -> Result<()> {
    const LARGEST_BYTES: usize = 2000 * 32 * 4;
    let (weight, bias) = (Tensor::from_vec(vec![0.5; 32 * 32], [32, 32])?, Tensor::from_vec(vec![1.0; 32], [32])?);
    let mut most_held = 0;
    for rows in 1..=2000 {
        let y = (Tensor::from_vec(vec![1.0; rows * 32], [rows, 32])?.matmul(&weight)? + &bias)?;
        assert_close(&y, &vec![17.0; rows * 32], 0.0)?;
        most_held = most_held.max(device.usage().active_bytes + device.usage().cached_bytes);
    }
    // Keeping a buffer of each size would take 2,000 times the largest.
    assert!(most_held <= 64 * LARGEST_BYTES, "{most_held} bytes were held");
    assert!(device.usage().shaders <= 16, "{:?}", device.usage());
    Ok(())
}
