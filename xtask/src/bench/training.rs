//! Times a training workload, through `fit` or in a hand-written loop. Each step takes a new, shuffled batch.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tinsmith::prelude::*;
use tinsmith::profile::waiting_for_input;
use tinsmith::tensor::{Error, ErrorKind};

use super::Arguments;
use super::kernels::{Profiling, operations};
use super::timing::{FEW_STEPS, Figures, milliseconds_a_step};
use super::workloads::Workload;

/// Trains for one pass through the data, waits for it, and returns the loss.
type Epoch<'a> = Box<dyn FnMut(&Dataset) -> Result<f64> + 'a>;

pub fn measure(
    workload: &Workload,
    precision: Precision,
    arguments: &Arguments,
    profiling: &Profiling,
    start: Instant,
) -> Result<Figures> {
    let device = Device::current();
    let epoch = RefCell::new(if arguments.by_hand {
        own_loop(workload, precision, arguments)?
    } else {
        fit(workload, precision)
    });
    let train = |data: &Dataset| match epoch.borrow_mut()(data)? {
        loss if loss.is_finite() => Ok(()),
        loss => Err(Error::new(ErrorKind::Data, "bench", format!("the run does not count: its loss is {loss}"))),
    };
    let last_weight = workload.model.params().into_iter().rfind(Param::is_trainable).expect("a model has weights");
    let initial = last_weight.value().to_vec::<f32>()?;

    let one = workload.data(1)?;
    train(&one)?;
    let first_step_s = start.elapsed().as_secs_f64();
    // Of a later step, with one batch on the device, as the peers have. More data would count towards it.
    train(&one)?;
    let peak_bytes = device.usage().peak_bytes;
    let (few, before) = (workload.data(FEW_STEPS)?, device.usage());
    train(&few)?;
    let dispatches = device.usage().dispatches - before.dispatches;

    let prepare = |steps| workload.data(steps).map(|data| move || train(&data));
    let ms_per_step = milliseconds_a_step(prepare)?;
    profiling.run(ms_per_step, prepare)?;
    if last_weight.value().to_vec::<f32>()? == initial {
        return Err(Error::new(ErrorKind::Data, "bench", "the run does not count: the weights did not move"));
    }
    Ok(Figures {
        ms_per_step,
        first_step_s,
        peak_bytes,
        dispatches: dispatches.div_ceil(FEW_STEPS as u64),
        operations: operations(|| train(&few))? / FEW_STEPS as f64,
    })
}

pub fn fit(workload: &Workload, precision: Precision) -> Epoch<'_> {
    let trainer = match workload.classes {
        Some(_) => Trainer::new(workload.optimizer(), SparseCategoricalCrossentropy::from_logits()),
        None => Trainer::new(workload.optimizer(), MeanSquaredError::default()),
    };
    let mut trainer = trainer.precision(precision).batch_size(workload.batch_size).verbose(false);
    Box::new(move |data| Ok(trainer.fit(&*workload.model, data).run()?.get("loss")?[0]))
}

fn own_loop<'a>(workload: &'a Workload, precision: Precision, arguments: &'a Arguments) -> Result<Epoch<'a>> {
    if precision != Precision::F32 {
        return Err(Error::new(ErrorKind::Argument, "bench", "--loop is for f32 only"));
    }
    let (model, mut adam, mut context) = (&*workload.model, workload.optimizer(), Context::training(0));
    let loss_of = if workload.classes.is_some() { cross_entropy } else { mean_squared_error };
    let mut step = move |batch: &[Tensor]| {
        let (loss, gradients) = value_and_grad(model, || loss_of(&model.forward(&batch[0], &mut context)?, &batch[1]))?;
        adam.step(&gradients).map(|()| vec![loss])
    };
    let (mut shuffles, mut program) = (Random::new(1), None::<Program>);
    Ok(Box::new(move |data| {
        let mut last = vec![Tensor::scalar(f32::NAN)?];
        for batch in data.batches(workload.batch_size).shuffle(shuffles.next_u64()) {
            let batch = batch.map(|Batch { x, y, .. }| [x, y])?;
            if let Some(milliseconds) = arguments.input_delay {
                waiting_for_input(|| std::thread::sleep(Duration::from_millis(milliseconds)));
            }
            last = match &program {
                Some(program) => program.run(&batch)?,
                None if arguments.replay => program.insert(Program::capture(&batch, &mut step)?).run(&batch)?,
                None => step(&batch)?,
            };
        }
        last[0].item()
    }))
}
