//! The MNIST model on the bundled sample, on each device. With no adapter the GPU is skipped, unless
//! `TINSMITH_REQUIRE_GPU=1`.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use tinsmith::prelude::*;

/// The devices, for one test at a time, since the tests read their counters.
fn devices() -> (MutexGuard<'static, ()>, Vec<Device>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let gpu = Device::gpu().inspect_err(|error| {
        assert!(std::env::var_os("TINSMITH_REQUIRE_GPU").is_none_or(|value| value != "1"), "{error}");
        // Not `eprintln!`, which the test harness would swallow.
        _ = writeln!(std::io::stderr(), "skipped a GPU test: {}", error.message());
    });
    (turn, [Device::cpu()].into_iter().chain(gpu).collect())
}

fn sample() -> Result<(Dataset, Dataset)> {
    datasets::mnist(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/mnist-sample"))
}

fn first(samples: usize) -> Result<Dataset> {
    let train = sample()?.1;
    Dataset::new(train.x().rows(0..samples)?, train.y().rows(0..samples)?)
}

fn model(device: &Device, seed: u64) -> Result<(Sequential, Trainer)> {
    device.make_current();
    set_seed(seed);
    let model = Sequential::new([28, 28])
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10).activation(Softmax))
        .build()?;
    let trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default());
    Ok((model, trainer.metric(Accuracy).verbose(false)))
}

fn bits(model: &Sequential) -> Result<Vec<u32>> {
    let weights = model.params().iter().map(|param| param.value().to_vec::<f32>()).collect::<Result<Vec<_>>>()?;
    Ok(weights.concat().into_iter().map(f32::to_bits).collect())
}

#[test]
fn the_sample_is_learned() -> Result<()> {
    let ((_turn, devices), (train, test)) = (devices(), sample()?);
    for device in devices {
        let (model, mut trainer) = model(&device, 0)?;
        trainer.fit(&model, &train).epochs(if device.is_software() { 2 } else { 5 }).run()?;
        let accuracy = trainer.evaluate(&model, &test)?.get("accuracy")?;
        assert!(accuracy >= 0.88, "{device}: {accuracy}");
    }
    Ok(())
}

#[test]
fn one_seed_gives_the_same_bits_also_on_eight_threads_at_once() -> Result<()> {
    let ((_turn, devices), data) = (devices(), first(200)?);
    for device in devices {
        let train = |seed| {
            let (model, mut trainer) = model(&device, seed)?;
            Result::<_>::Ok((trainer.fit(&model, &data).epochs(2).run()?, bits(&model)?))
        };
        let alone = train(1)?;
        assert!(train(2)?.1 != alone.1);
        for together in thread::scope(|scope| [(); 8].map(|()| scope.spawn(|| train(1))).map(|run| run.join())) {
            assert!(together.unwrap()? == alone, "{device}");
        }
    }
    Ok(())
}

#[test]
fn every_step_is_the_same_plan_of_a_few_dispatches() -> Result<()> {
    let ((_turn, devices), data) = (devices(), first(480)?);
    for device in devices {
        let (model, mut trainer) = model(&device, 0)?;
        let start = device.usage();
        // A batch size that no other test has planned for.
        trainer.fit(&model, &data).batch_size(24).run()?;
        let warm = device.usage();
        trainer.fit(&model, &data).batch_size(24).epochs(2).run()?;
        let end = device.usage();
        // The step's plan, and the one that creates the optimizer's state.
        assert!(warm.plans - start.plans <= 2, "{device}: {start:?} {warm:?}");
        assert_eq!((end.plans, end.shaders, end.active_bytes), (warm.plans, warm.shaders, warm.active_bytes));
        assert!(!device.is_gpu() || (end.dispatches - warm.dispatches) / 40 <= 12, "{warm:?} {end:?}");
    }
    Ok(())
}

#[test]
fn a_bad_label_in_a_loop_of_ones_own_leaves_the_weights_alone() -> Result<()> {
    let ((_turn, devices), data) = (devices(), first(32)?);
    for device in devices {
        let (model, _) = model(&device, 0)?;
        let (mut adam, mut context, before) = (Adam::default(), Context::training(0), bits(&model)?);
        let (x, y) = (data.x().rows(0..32)?, Tensor::from_vec([vec![3; 31], vec![12]].concat(), [32])?);
        let (loss, gradients) = value_and_grad(&model, || cross_entropy(&model.forward(&x, &mut context)?, &y))?;
        adam.step(gradients)?;
        let error = loss.item::<f32>().unwrap_err();
        assert_eq!(error.message(), "cross-entropy: label 12 is outside the range 0..10");
        assert!(error.to_string().contains(file!()) && bits(&model)? == before, "{device}: {error}");
    }
    Ok(())
}
