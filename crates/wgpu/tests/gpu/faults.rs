//! Each thing that can go wrong on a device is an error: never stale data, a panic or an endless wait.

use std::time::Duration;

use tinsmith_graph::ErrorKind;
use tinsmith_graph::backend::{Backend, Download, HostData};
use tinsmith_graph::{DType, Result};
use tinsmith_wgpu::{Fault, Gpu, GpuOptions};

use crate::device::{accumulate, first};
use crate::open;

const SHORT: Duration = Duration::from_millis(200);

/// Adds a new upload of 1 to a total `runs` times, with `before` called once everything is compiled.
fn count(gpu: &Gpu, runs: i32, before: impl FnOnce()) -> Result<()> {
    let build = accumulate(1);
    let (executable, (inputs, record)) = (gpu.compile(&build.graph)?, build.upload(gpu)?);
    let mut total = inputs[0].clone();
    before();
    for _ in 0..runs {
        total = executable.run(&[total, gpu.upload(HostData::I32(vec![1]))?], &[], &record)?.remove(0);
    }
    assert_eq!(first(gpu, &total)?, HostData::I32(vec![runs]));
    Ok(())
}

#[test]
fn a_device_that_fails_says_why_and_stays_failed() {
    let faults = [
        (Fault::LostSubmission, "did not run"),
        (Fault::LostUploads, "did not run"),
        (Fault::LostDevice, "GPU: "),
        (Fault::Slow(Duration::MAX), "did not finish within 0.2 s"),
        (Fault::HungDriver, "a call to the driver did not finish within 0.2 s"),
        (Fault::Panic, "the driver failed: an injected panic"),
    ];
    // One run is waited for by a read. Many fill the queue of jobs first.
    for ((fault, message), runs) in faults.into_iter().flat_map(|fault| [(fault, 1), (fault, 3000)]) {
        let Some(gpu) = open(GpuOptions::default()) else { return };
        let inject = || {
            gpu.inject(Some(fault)).unwrap();
            if matches!(fault, Fault::Slow(_) | Fault::HungDriver) {
                gpu.set_patience(SHORT);
            }
        };
        let error = count(&gpu, runs, inject).unwrap_err();
        assert!(error.kind() == ErrorKind::Device && error.message().contains(message), "{fault:?}: {error}");
        assert_eq!(gpu.wait().unwrap_err().message(), error.message());
        assert_eq!(count(&gpu, 1, || {}).unwrap_err().message(), error.message());
    }
}

#[test]
fn a_read_that_did_not_run_is_an_error() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    let buffer = gpu.upload(HostData::I32(vec![7])).unwrap();
    first(&gpu, &buffer).unwrap();
    gpu.inject(Some(Fault::LostSubmission)).unwrap();
    assert!(first(&gpu, &buffer).unwrap_err().message().contains("did not run"));
}

#[test]
fn work_that_is_slow_but_moving_may_take_longer_than_the_limit() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    let counted = || HostData::I32((0..200_000).collect());
    let buffer = gpu.upload(counted()).unwrap();
    let read = || gpu.download(&[Download { buffer: &buffer, dtype: DType::I32, range: 0..200_000 }]).unwrap();
    // Short of memory, the read takes thirteen trips.
    gpu.inject(Some(Fault::FullMemory)).unwrap();
    assert!(read() == [counted()]);

    // And so it does under a low limit: 4 s in all.
    gpu.budget().unwrap().set_limit(Some("8MiB".parse().unwrap()));
    gpu.inject(Some(Fault::Slow(Duration::from_millis(320)))).unwrap();
    gpu.set_patience(Duration::from_secs(3));
    assert!(read() == [counted()]);
}

#[test]
fn the_device_outlives_a_failed_allocation_or_shader() {
    let faults = [
        (Fault::FullMemory, ErrorKind::Memory, "out of memory for a buffer of 256 bytes"),
        (Fault::BadShader, ErrorKind::Device, "the kernel map did not compile: the driver says"),
    ];
    for (fault, kind, message) in faults {
        let Some(gpu) = open(GpuOptions::default()) else { return };
        gpu.inject(Some(fault)).unwrap();
        let error = count(&gpu, 1, || {}).unwrap_err();
        assert!(error.kind() == kind && error.message().contains(message), "{fault:?}: {error}");
        gpu.inject(None).unwrap();
        count(&gpu, 3, || {}).unwrap();
        assert_eq!(gpu.counters().active_bytes, 0);
    }
}

#[test]
fn a_compiler_that_hangs_is_left_behind() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    gpu.inject(Some(Fault::HungCompiler)).unwrap();
    gpu.set_patience(SHORT);
    // The second attempt finds the first still at it.
    for _ in 0..2 {
        let error = count(&gpu, 1, || {}).unwrap_err();
        assert!(error.message().contains("the compiler did not finish"), "{error}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn exit_handlers_run_only_if_the_driver_is_idle() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn like_a_drivers_destructor() {
        eprintln!("destroyed");
    }
    const STATE: &str = "TINSMITH_TEST_DRIVER";
    let Some(gpu) = open(GpuOptions::default()) else { return };
    if let Ok(state) = std::env::var(STATE) {
        if state == "busy" {
            gpu.inject(Some(Fault::HungCompiler)).unwrap();
            gpu.set_patience(5 * SHORT);
            count(&gpu, 1, || {}).unwrap_err();
        }
        // The latest handler is the first to run.
        return assert_eq!(atexit(like_a_drivers_destructor), 0);
    }
    for state in ["busy", "idle"] {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["exit_handlers", "--nocapture"]).env(STATE, state).output().unwrap();
        let destroyed = String::from_utf8_lossy(&output.stderr).contains("destroyed");
        assert!(output.status.success() && destroyed == (state == "idle"), "{state}: {output:?}");
    }
}
