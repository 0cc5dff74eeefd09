//! Choosing a device, and surviving one. What depends on the environment or on exiting runs in a child process.

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use tinsmith_autograd::value_and_grad;
use tinsmith_layers::{Activation, Context, Dense, Layer, Precision, Sequential};
use tinsmith_optim::{Adam, SGD};
use tinsmith_tensor::{DType, Device, DeviceChoice, ErrorKind, Param, Result, Tensor};
use tinsmith_tests::Processor;
use tinsmith_train::{load_model, save_model};
use tinsmith_wgpu::{Fault, Gpu, GpuOptions, Profile};

use crate::{normal, values};

const IN_CHILD: &str = "TINSMITH_TEST_CHILD";

/// Runs a test of this file again, in a process of its own where [`role`] gives `role`.
fn child(test: &str, role: &str, environment: &[(&str, &str)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("devices::{test}"), "--nocapture"]);
    command.env(IN_CHILD, role).envs(environment.iter().copied()).output().unwrap()
}

fn role() -> Option<String> {
    std::env::var(IN_CHILD).ok()
}

#[test]
fn names_are_read_strictly_and_written_back() -> Result<()> {
    for choice in [DeviceChoice::Auto, DeviceChoice::Cpu, DeviceChoice::Gpu(0), DeviceChoice::Gpu(12)] {
        assert_eq!(choice.to_string().parse::<DeviceChoice>()?, choice);
    }
    for name in ["", "GPU", "gpu:", "gpu:-1", "gpu:+1", "gpu:1 ", "gpu:99999999999999999999999", "cuda:0"] {
        let error = name.parse::<Device>().unwrap_err();
        assert!(error.kind() == ErrorKind::Argument && error.message().contains("gpu:N. There is "), "{error}");
    }
    Ok(())
}

#[test]
fn a_gpu_is_one_device_under_every_name_and_on_every_thread() {
    Processor::Gpu.test(|_| {
        let other = std::thread::spawn(|| "gpu:0".parse::<Device>());
        assert_eq!(Device::gpu()?, other.join().unwrap()?);
        let error = Device::gpu_at(99).unwrap_err();
        assert!(error.message().contains("there is no gpu:99, only gpu:0 ("), "{error}");
        Ok(())
    });
}

#[test]
fn auto_obeys_the_environment() {
    if role().is_some() {
        return println!("chose {:?}", Device::auto());
    }
    let expect = |value: &str, wanted: &str| {
        let said = child("auto_obeys_the_environment", "", &[("TINSMITH_DEVICE", value)]).stdout;
        let said = String::from_utf8_lossy(&said);
        assert!(said.contains(wanted), "{value}: {said}");
    };
    expect("cpu", "chose Ok(CPU");
    expect("tpu", "chose Err(TINSMITH_DEVICE: `tpu` is not one of");
    Processor::Gpu.test(|gpu| {
        expect("gpu:0", &format!("chose Ok({gpu})"));
        expect("gpu:99", "chose Err(TINSMITH_DEVICE: GPU: there is no gpu:99");
        expect("", if gpu.is_software() { "chose Ok(CPU" } else { "chose Ok(GPU" });
        Ok(())
    });
}

#[test]
fn the_process_can_exit_while_a_thread_opens_the_gpu_or_compiles() {
    if let Some(milliseconds) = role() {
        let compile_for_ever = || -> Result<()> {
            let mut x = Device::gpu()?.scope(|| Tensor::from_vec(vec![0.5; 4], [4]))?;
            for length in 1.. {
                x = (0..length).try_fold(x, |x, _| x.sin())?;
                x.device().wait()?;
            }
            Ok(())
        };
        std::thread::spawn(compile_for_ever);
        return std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
    }
    for milliseconds in ["0", "30", "120", "400"] {
        let test = "the_process_can_exit_while_a_thread_opens_the_gpu_or_compiles";
        let output = child(test, milliseconds, &[("MESA_SHADER_CACHE_DISABLE", "true")]);
        assert!(output.status.success(), "after {milliseconds} ms: {output:?}");
    }
}

/// One step of regression on a batch of `rows`, and its loss, unread.
fn train(model: &Sequential, rows: usize, precision: Precision) -> Result<Tensor> {
    let (x, mut context) = (Device::cpu().scope(|| normal([rows, 4], 1))?, Context::training(0).precision(precision));
    let x = x.to_device(&Device::current())?;
    let (loss, gradients) = value_and_grad(model, || {
        (model.forward(&x, &mut context)?.cast(DType::F32)? - x.sum(tinsmith_tensor::Keep(1)))?.square()?.mean(..)
    })?;
    SGD::new(0.05).step(gradients)?;
    Ok(loss)
}

#[test]
fn after_any_fault_the_file_that_was_saved_earlier_is_good() {
    use Fault::*;
    Processor::Gpu.test(|_| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.keras");
        let fatal = [LostSubmission, LostUploads, LostDevice, Slow(Duration::MAX), HungDriver, Panic];
        for fault in fatal.into_iter().chain([FullMemory, BadShader, HungCompiler]) {
            let gpu = Arc::new(Gpu::open(&GpuOptions::default().allow_software(true))?);
            Device::from_backend(gpu.clone()).scope(|| {
                let model = Sequential::new([4]).add(Dense::new(1)).build()?;
                train(&model, 8, Precision::F32)?;
                save_model(&model, &path)?;
                let (weights, bytes) = (values(&model)?, std::fs::read(&path)?);

                gpu.inject(Some(fault))?;
                if matches!(fault, Slow(_) | HungDriver | HungCompiler) {
                    gpu.set_patience(Duration::from_millis(300));
                }
                // A larger batch needs new memory and new shaders.
                let stepped = train(&model, if fatal.contains(&fault) { 8 } else { 4096 }, Precision::F32);
                if fatal.contains(&fault) {
                    assert_eq!(save_model(&model, &path).unwrap_err().kind(), ErrorKind::Device, "{fault:?}");
                    assert_eq!(std::fs::read(&path)?, bytes, "{fault:?}");
                } else {
                    // The step never began, so the model is as it was and can still be saved.
                    assert!(stepped.is_err(), "{fault:?}");
                    gpu.set_patience(Duration::from_secs(600));
                    save_model(&model, &path)?;
                }
                assert_eq!(std::fs::read_dir(folder.path())?.count(), 1, "{fault:?}");
                assert_eq!(Device::cpu().scope(|| values(&load_model(&path)?.model))?, weights, "{fault:?}");
                Result::<()>::Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn mixed_precision_without_f16_trains_as_on_the_cpu_and_says_so_once() {
    let losses = || {
        tinsmith_layers::set_seed(1);
        let model = Sequential::new([4]).add(Dense::new(8).activation(Activation::Tanh)).add(Dense::new(1)).build()?;
        (0..5).map(|_| train(&model, 8, Precision::Mixed)?.item::<f32>()).collect::<Result<Vec<_>>>()
    };
    Processor::Gpu.test(|_| {
        if role().is_some() {
            let options = GpuOptions::default().allow_software(true).safeguards(false).profile(Profile::Baseline);
            let device = Device::from_backend(Gpu::open(&options)?);
            let (got, wanted) = (device.scope(losses)?, Device::cpu().scope(losses)?);
            assert!(!device.has_native_f16() && got[4] < got[0] / 2.0, "{got:?}");
            assert!(
                got.iter().zip(&wanted).all(|(got, wanted)| (got / wanted - 1.0).abs() < 2e-3),
                "{got:?} {wanted:?}"
            );
            return Ok(());
        }
        let output = child("mixed_precision_without_f16_trains_as_on_the_cpu_and_says_so_once", "", &[]);
        let notes = String::from_utf8_lossy(&output.stderr).matches("has no f16, so mixed precision").count();
        assert!(output.status.success() && notes == 1, "{output:?}");
        Ok(())
    });
}

#[test]
fn a_tied_table_of_several_bindings_trains_as_on_the_cpu() {
    let trained = || {
        let (table, mut adam) = (Param::new((normal([1400, 16], 1)? * 0.1)?)?, Adam::new(0.01).epsilon(1e-3));
        let words = Tensor::from_vec((0..12).map(|word| word * 127).collect(), [12])?;
        for _ in 0..3 {
            let loss = || {
                let logits = table.value().gather(&words, 0)?.matmul(&table.value().transpose()?)?;
                logits.sparse_cross_entropy(&words.flip(0)?)?.mean(..)
            };
            adam.step(value_and_grad(&table, loss)?.1)?;
        }
        Result::<Tensor>::Ok(table.value())
    };
    Processor::Gpu.test(|_| {
        // The table takes six bindings, as XLM-R's does where they are of 128 MiB.
        let options =
            GpuOptions::default().allow_software(true).safeguards(false).profile(Profile::M1).binding_bytes(16 << 10);
        let got = Device::from_backend(Gpu::open(&options)?).scope(trained)?;
        tinsmith_tests::assert_close(&got, &Device::cpu().scope(trained)?.to_vec()?, 1e-5)
    });
}
