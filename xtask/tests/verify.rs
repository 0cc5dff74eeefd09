//! `verify` as a program: what it prints, how it exits, and that it can fail.

use std::process::Command;

use tinsmith_tests::Processor;

/// Whether it succeeded, and all that it printed.
fn verify(arguments: &[&str], environment: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg("verify").args(arguments).envs(environment.iter().copied()).current_dir(std::env::temp_dir());
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

fn assert_caught(device: &str, filter: &str) {
    let (passed, text) = verify(&["--device", device, filter], &[]);
    assert!(passed && text.ends_with(" passed, 0 failed\n"), "{text}");
    let (passed, text) = verify(&["--device", device, "--plant-fault", filter], &[]);
    assert!(!passed && text.contains(&format!("FAILED [{device}] values of {filter}")), "{text}");
}

#[test]
fn a_wrong_cpu_kernel_is_caught() {
    assert_caught("cpu", "tanh: edges");
}

#[test]
fn a_wrong_gpu_kernel_is_caught() {
    Processor::Gpu.test(|_| {
        assert_caught("gpu", "matmul: special values");
        Ok(())
    });
}

#[test]
fn random_graphs_agree_with_fusion_on_and_off() {
    let (passed, text) = verify(&["--device", "cpu", "random graph"], &[]);
    assert!(passed, "{text}");
}

#[test]
fn known_faults_run_only_when_asked_for() {
    let (passed, text) = verify(&["--device", "cpu", "--long", "known fault: an empty sum"], &[]);
    assert!(passed && text.ends_with("\n1 passed, 0 failed\n"), "{text}");
    let (passed, text) = verify(&["--device", "cpu", "known fault: an empty sum"], &[]);
    assert!(!passed && text.contains("no case has"), "{text}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_gpu_is_skipped_aloud_unless_it_is_wanted() {
    let no_driver =
        |required| [("VK_ICD_FILENAMES", "none"), ("VK_DRIVER_FILES", "none"), ("TINSMITH_REQUIRE_GPU", required)];
    let (passed, text) = verify(&["one_hot"], &no_driver("0"));
    assert!(passed && text.contains("skipped the GPU"), "{text}");
    for (arguments, required) in [(&["one_hot"][..], "1"), (&["--device", "gpu"], "0"), (&["--device", "all"], "0")] {
        let (passed, text) = verify(arguments, &no_driver(required));
        assert!(!passed && text.contains("install"), "{text}");
    }
}
