//! A second CPU stands in for the GPU, so a job that moves must give the bits of one that does not. The decisions get
//! made-up times, so that no test depends on the clock.

use std::cell::RefCell;
use std::sync::Mutex;

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_data::Dataset;
use tinsmith_layers::*;
use tinsmith_optim::Adam;
use tinsmith_tensor::{DType, Random, Tensor, Visitor};

use super::*;
use crate::{Accuracy, Trainer, predict};

/// The stand-in, and the seconds that a step is said to take on the CPU and on it.
#[derive(Clone)]
pub(super) struct FakeGpu {
    pub gpu: Device,
    pub seconds: [f64; 2],
}

thread_local!(pub(super) static FAKE_GPU: RefCell<Option<FakeGpu>> = const { RefCell::new(None) });

fn fake_gpu(seconds: [f64; 2]) -> Device {
    let gpu = Device::from_backend(Cpu::new(&CpuOptions::default()));
    FAKE_GPU.set(Some(FakeGpu { gpu: gpu.clone(), seconds }));
    gpu
}

/// Notes the device of each full batch, and may refuse all but the CPU.
struct Spy {
    model: Sequential,
    seen: Mutex<Vec<bool>>,
    refuses: Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Refusal {
    None,
    AtOnce,
    /// Only when the step has run, after its writes were queued.
    Late,
    /// The move itself.
    NoRoom,
}

impl Module for Spy {
    fn visit(&self, visitor: &mut Visitor) {
        self.model.visit(visitor);
    }
}

impl Layer for Spy {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (y, has_moved) = (self.model.forward(x, context)?, *x.device() != Device::cpu());
        let mut seen = self.seen.lock().unwrap();
        if seen.last() != Some(&has_moved) {
            seen.push(has_moved);
        }
        match self.refuses {
            Refusal::AtOnce if has_moved => y.reshape([7]),
            Refusal::Late if has_moved => y.gather(&Tensor::from_vec(vec![99; y.dim(0)?], [y.dim(0)?])?, 0),
            _ => Ok(y),
        }
    }
}

/// The same each time, though `set_seed` has not been called on this thread.
fn unseeded(refuses: Refusal) -> (Spy, Trainer, Dataset) {
    let make = move || {
        set_seed(1);
        let model = Sequential::new([4]).add(Dense::new(8)).add(BatchNormalization::new()).add(Dropout::new(0.3));
        let spy = Spy { model: model.add(Dense::new(3)).build()?, seen: Mutex::default(), refuses };
        let trainer = Trainer::new(Adam::new(0.01).ema(0.9), SparseCategoricalCrossentropy::from_logits());
        let data = Dataset::new(Random::new(1).normal([402, 4], 0.0, 1.0)?, Vec::from_iter((0..402).map(|at| at % 3)))?;
        Device::cpu().flush()?;
        Result::<_>::Ok((spy, trainer.metric(Accuracy).batch_size(4).verbose(false), data))
    };
    thread::spawn(make).join().unwrap().unwrap()
}

/// Where `fit`, `evaluate` and `predict` each went.
type Routes = [Vec<bool>; 3];

/// With the weights and predictions, and the scores.
fn work(refuses: Refusal) -> Result<(Routes, Vec<f64>, Vec<f64>)> {
    let (spy, mut trainer, data) = unseeded(refuses);
    let seen = || std::mem::take(&mut *spy.seen.lock().unwrap());
    let (history, of_fit) = (trainer.fit(&spy, &data).epochs(2).validation_split(0.1).run()?, seen());
    let (scores, of_evaluate) = (trainer.evaluate(&spy, &data)?, seen());
    let (predictions, of_predict) = (predict(&spy, data.x()).batch_size(4).verbose(false).run()?, seen());
    let mut numbers = Vec::from_iter(predictions.mapv(f64::from));
    for param in [spy.params(), trainer.optimizer().params()].concat() {
        assert_eq!(*param.value().device(), Device::cpu());
        numbers.extend(param.value().cast(DType::F32)?.to_vec::<f64>()?);
    }
    let scores = history.epochs().iter().chain([&scores]).flat_map(|scores| scores.iter().map(|(_, score)| score));
    Ok(([of_fit, of_evaluate, of_predict], numbers, scores.collect()))
}

#[test]
fn a_job_that_moves_loses_and_repeats_no_step() -> Result<()> {
    let (_, numbers, scores) = Device::cpu().scope(|| work(Refusal::None))?;
    let cases: [(_, _, &[bool]); 6] = [
        ([0.04, 0.001], Refusal::None, &[false, true]),
        ([0.04, 0.05], Refusal::None, &[false, true, false]),
        ([0.04, 0.001], Refusal::AtOnce, &[false, true, false]),
        ([0.04, 0.001], Refusal::Late, &[false, true, false]),
        ([0.04, 0.001], Refusal::NoRoom, &[false]),
        ([0.0001, 0.00001], Refusal::None, &[false]),
    ];
    for (seconds, refuses, route) in cases {
        fake_gpu(seconds).set_memory_limit((refuses == Refusal::NoRoom).then(|| "200B".parse()).transpose()?);
        let (routes, moved_numbers, moved_scores) = work(refuses)?;
        assert_eq!(routes, [route; 3], "{seconds:?} {refuses:?}");
        assert!(moved_numbers == numbers, "{seconds:?}");
        approx::assert_relative_eq!(moved_scores[..], scores[..], max_relative = 1e-6);
    }
    Ok(())
}

#[test]
fn a_named_device_and_a_seeded_run_never_move() -> Result<()> {
    fake_gpu([0.04, 0.001]);
    assert_eq!(Device::cpu().scope(|| work(Refusal::None))?.0, [[false]; 3]);
    let (spy, mut trainer, data) = unseeded(Refusal::None);
    spy.move_to(&Device::cpu())?;
    trainer.fit(&spy, &data).run()?;
    assert_eq!(*spy.seen.lock().unwrap(), [false]);
    set_seed(1);
    assert_eq!(work(Refusal::None)?.0, [[false]; 3]);
    Ok(())
}

#[test]
fn a_stateful_model_predicts_where_it_is() -> Result<()> {
    let gpu = fake_gpu([0.04, 0.001]);
    let model = Sequential::new([2, 1]).batch_size(3).add(SimpleRNN::new(2).stateful(true)).build()?;
    predict(&model, Tensor::ones([300, 2, 1])?).batch_size(3).verbose(false).run()?;
    assert_eq!(gpu.usage().peak_bytes, 0);
    Ok(())
}

#[test]
fn plain_cases_go_by_estimate_and_a_resumed_run_keeps_its_device() -> Result<()> {
    let gpu = fake_gpu([1.0; 2]);
    let choose = |flops, may_move, was_on_gpu| {
        let (model, cost) = (Dropout::new(0.1), move || Cost { flops, ..Cost::default() });
        let mut placement =
            Placement::resume(&Job { model: &model, steps: 1000, stays: false, may_move, cost: &cost }, was_on_gpu)?;
        Result::<_>::Ok(placement.take_report().map(|line| (placement.device == gpu, line.contains("by estimate"))))
    };
    assert_eq!(choose(1e13, true, None)?, Some((true, true)));
    assert_eq!(choose(1e3, true, None)?, None);
    assert_eq!(choose(1e3, false, None)?, Some((false, true)));
    assert_eq!(choose(1e3, true, Some(true))?, Some((true, false)));
    assert_eq!(choose(1e13, true, Some(false))?, Some((false, false)));
    Ok(())
}

#[test]
fn a_pass_is_counted_without_running() -> Result<()> {
    let model = Sequential::new([6, 6, 2]).add(Conv2D::new(5, 3)).add(Flatten::new()).add(Dense::new(7)).build()?;
    let data = Dataset::new(Tensor::ones([50, 6, 6, 2])?, vec![0; 50])?;
    Device::cpu().wait()?;
    let products = 4 * 4 * 5 * (3 * 3 * 2) + 80 * 7;
    assert_eq!(Cost::of_model(&model, data.inputs(), 10).flops, f64::from(2 * 10 * products));
    Ok(())
}

#[test]
fn times_have_two_or_three_digits() {
    assert_eq!([7e-5, 2.14e-4, 0.0123, 2.5, 600.0].map(duration), ["0.070 ms", "0.21 ms", "12 ms", "2.5 s", "10 min"]);
}
