//! Choosing a device, and leaving one behind. What depends on the environment or on exiting runs in a child process.

use std::process::{Command, Output};
use std::time::Duration;

use tinsmith_tensor::{Device, DeviceChoice, ErrorKind, Result, Tensor};
use tinsmith_tests::Processor;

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
    for milliseconds in ["0", "10", "30", "60", "120", "250", "500"] {
        let test = "the_process_can_exit_while_a_thread_opens_the_gpu_or_compiles";
        let output = child(test, milliseconds, &[("MESA_SHADER_CACHE_DISABLE", "true")]);
        assert!(output.status.success(), "after {milliseconds} ms: {output:?}");
    }
}
