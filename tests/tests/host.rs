//! The library in someone else's process: across a `fork`, and with no exit handler of ours. Each runs in a child.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use tinsmith_tensor::{Device, ErrorKind, Result, Tensor, close_gpus, leave_exit_to_host};
use tinsmith_tests::Processor;
use tinsmith_wgpu::{Fault, Gpu, GpuOptions};

const ROLE: &str = "TINSMITH_TEST_ROLE";

unsafe extern "C" {
    fn fork() -> i32;
    fn waitpid(pid: i32, status: *mut i32, options: i32) -> i32;
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
    safe fn atexit(handler: extern "C" fn()) -> i32;
}

fn child(test: &str, role: &str) -> Output {
    Command::new(std::env::current_exe().unwrap()).args([test, "--nocapture"]).env(ROLE, role).output().unwrap()
}

fn product() -> Result<f32> {
    let x = Tensor::from_vec(vec![1.0; 512 * 512], [512, 512])?;
    x.matmul(&x)?.mean(..)?.item()
}

#[test]
fn a_forked_child_gets_an_error_and_the_parent_goes_on() {
    if std::env::var_os(ROLE).is_none() {
        let output = child("a_forked_child", "parent");
        return assert!(output.status.success(), "{output:?}");
    }
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|device| {
            let (made, mut status) = (Tensor::from_vec(vec![product()?], [])?, -1);
            // SAFETY: the child ends with `_exit`, and is killed if it hangs.
            let pid = unsafe { fork() };
            if pid == 0 {
                alarm(60);
                let errors = [
                    product().err(),
                    made.item::<f32>().err(),
                    made.sin().and_then(|y| y.item::<f32>()).err(),
                    device.wait().err(),
                ];
                let says_why = errors.iter().all(|it| {
                    it.as_ref().is_some_and(|it| it.kind() == ErrorKind::Device && it.message().contains("forked"))
                });
                let has_cpu = Processor::Cpu.open().and_then(|new| new.scope(product)).is_ok();
                _exit(i32::from(!(says_why && has_cpu)));
            }
            // SAFETY: the status is a live integer.
            unsafe { waitpid(pid, &raw mut status, 0) };
            assert_eq!((status, product()?), (0, 512.0));
            Ok(())
        });
    }
}

#[test]
fn a_host_that_sees_to_its_own_exit_keeps_its_handlers() {
    extern "C" fn the_hosts() {
        eprintln!("the host's handler ran");
    }
    let Ok(role) = std::env::var(ROLE) else {
        return Processor::Gpu.test(|_| {
            for (role, runs) in [("host", true), ("plain", false)] {
                let output = child("a_host_that_sees", role);
                let has_run = String::from_utf8_lossy(&output.stderr).contains("the host's handler ran");
                assert!(output.status.success() && has_run == runs, "{role}: {output:?}");
            }
            Ok(())
        });
    };
    if role == "host" {
        leave_exit_to_host();
    }
    // A compiler that never returns keeps the driver busy to the end.
    let gpu = Arc::new(Gpu::open(&GpuOptions::default().allow_software(true).safeguards(false)).unwrap());
    gpu.inject(Some(Fault::HungCompiler)).unwrap();
    gpu.set_patience(Duration::from_secs(1));
    assert!(Device::from_backend(gpu).scope(product).is_err() && !close_gpus(Duration::from_millis(20)));
    assert_eq!(atexit(the_hosts), 0);
}

#[test]
fn closing_the_gpus_waits_for_their_work() {
    if std::env::var_os(ROLE).is_none() {
        return Processor::Gpu.test(|_| {
            let output = child("closing_the_gpus", "host");
            assert!(output.status.success(), "{output:?}");
            Ok(())
        });
    }
    leave_exit_to_host();
    let (gpu, x) = (Device::gpu().unwrap(), Tensor::from_vec(vec![1.0; 512 * 512], [512, 512]).unwrap());
    let _unread = x.to_device(&gpu).and_then(|x| x.matmul(&x)).unwrap();
    gpu.flush().unwrap();
    assert!(close_gpus(Duration::from_secs(60)));
}
