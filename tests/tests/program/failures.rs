//! A bad index, a lost device and a memory limit do to a replay what they do to eager code.

use std::sync::Arc;

use tinsmith_autograd::value_and_grad;
use tinsmith_optim::Adam;
use tinsmith_tensor::{Device, ErrorKind, Param, Program, Result, Tensor, debug_nan};
use tinsmith_tests::Processor;
use tinsmith_wgpu::{Fault, Gpu, GpuOptions};

use crate::{bits_of, normal, on_every_device};

type TrainStep<'a> = &'a mut dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>>;

fn rows(indices: [i32; 3]) -> Result<[Tensor; 1]> {
    Ok([Tensor::from_vec(indices.into(), [3])?])
}

/// Plays the same story with the eager step and with its program, and compares what they tell and leave.
fn goes_the_same_way<T: PartialEq + std::fmt::Debug>(story: impl Fn(TrainStep<'_>) -> Result<T>) -> Result<T> {
    let play = |replays: bool| {
        let (table, mut adam) = (Param::new(normal([50, 400], 1)?)?, Adam::new(0.1));
        let mut step = |inputs: &[Tensor]| {
            let loss = || {
                let picked = table.value().gather(&inputs[0], 0)?;
                // A second stage, which inherits the doubt about the index.
                Device::current().flush()?;
                picked.transpose()?.matmul(&picked)?.tanh()?.mean(..)
            };
            let (loss, gradients) = value_and_grad(&table, loss)?;
            adam.step(gradients).map(|()| vec![loss])
        };
        step(&rows([0, 1, 2])?)?[0].item::<f32>()?;
        let program = Program::capture(&rows([0; 3])?, &mut step)?;
        let told = if replays { story(&mut |inputs| program.run(inputs))? } else { story(&mut step)? };
        Result::<_>::Ok((told, bits_of(&table)?, bits_of(&adam)?))
    };
    let (eager, replayed) = (play(false)?, play(true)?);
    assert_eq!(eager.0, replayed.0);
    assert!(eager == replayed, "the weights or the optimizer differ");
    Ok(eager.0)
}

fn told(outputs: Result<Vec<Tensor>>) -> Result<f32, (ErrorKind, String)> {
    outputs.and_then(|outputs| outputs[0].item()).map_err(|error| (error.kind(), error.message().to_owned()))
}

#[test]
fn a_bad_index_is_named_and_spares_the_weights() {
    on_every_device(|| {
        let story = goes_the_same_way(|step| {
            let unread = [[3, 4, 5], [6, 77, 8], [9, 10, 11]].map(|indices| step(&rows(indices)?));
            Ok((unread.map(told), told(step(&rows([1, 2, 3])?))))
        })?;
        assert!(matches!(&story.0[1], Err((ErrorKind::Index, message)) if message.contains("77")) && story.1.is_ok());
        Ok(())
    });
}

#[test]
fn work_beyond_the_memory_limit_is_refused_and_can_be_tried_again() {
    on_every_device(|| {
        let device = Device::current();
        let story = goes_the_same_way(|step| {
            let inputs = rows([3, 4, 5])?;
            device.set_memory_limit(Some(if device.is_gpu() { "2MiB" } else { "500KiB" }.parse()?));
            let refused = told(step(&inputs)).map_err(|(kind, _)| kind);
            device.set_memory_limit(None);
            Ok((refused, told(step(&inputs))))
        })?;
        assert!(story.0 == Err(ErrorKind::Memory) && story.1.is_ok(), "{story:?}");
        Ok(())
    });
}

#[test]
fn a_lost_device_is_an_error_from_then_on() {
    Processor::Gpu.test(|_| {
        for fault in [Fault::LostSubmission, Fault::LostDevice] {
            let gpu = Arc::new(Gpu::open(&GpuOptions::default().allow_software(true).safeguards(false))?);
            Device::from_backend(gpu.clone()).scope(|| {
                let (total, x) = (Param::state(normal([4], 1)?)?, [normal([4], 2)?]);
                let step = Program::capture(&x, |x| {
                    total.assign(&(total.value() + &x[0])?).map(|()| vec![x[0].sum(..).unwrap()])
                })?;
                step.run(&x)?[0].item::<f32>()?;
                gpu.inject(Some(fault))?;
                for _ in 0..2 {
                    assert!(matches!(told(step.run(&x)), Err((ErrorKind::Device, _))), "{fault:?}");
                }
                assert_eq!(total.value().to_vec::<f32>().unwrap_err().kind(), ErrorKind::Device);
                Result::<()>::Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn the_check_for_nan_sees_into_a_run() -> Result<()> {
    let x = |value: f32| Tensor::from_vec(vec![value], []).map(|x| [x]);
    let error =
        debug_nan(|| Program::capture(&x(1.0)?, |x| Ok(vec![(x[0].sqrt()? + 1.0)?]))?.run(&x(-1.0)?)).unwrap_err();
    assert!(error.kind() == ErrorKind::NotFinite && error.message().contains("`sqrt`"), "{error}");
    Ok(())
}
