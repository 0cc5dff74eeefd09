//! `tinsmith doctor`, on a few of its checks.

use std::mem::discriminant;
use std::process::Command;

use serde_json::Value;

/// The exit code and the report. The arguments are parted by spaces.
fn doctor(line: &str, environment: &[(&str, &str)]) -> (Option<i32>, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tinsmith"));
    let output = command.args(["doctor", "--json"]).args(line.split(' ')).envs(environment.iter().copied()).output();
    let output = output.unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

fn has_gpu(report: &Value) -> bool {
    let found = report["adapters"][0].is_object();
    assert!(found || std::env::var("TINSMITH_REQUIRE_GPU").as_deref() != Ok("1"), "{report}");
    found
}

/// That a report has each field of a fixture from `make_formats.py`, with the same kind of value.
fn assert_keeps(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        // Only a machine without a GPU gets advice.
        (Value::Object(old), Value::Object(new)) => {
            old.iter().filter(|field| field.0 != "advice").for_each(|(key, old)| {
                assert_keeps(
                    old,
                    new.get(key).unwrap_or_else(|| panic!("{path} lacks {key}")),
                    &format!("{path}.{key}"),
                );
            })
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).for_each(|(old, new)| assert_keeps(old, new, path))
        }
        _ => assert!(old.is_null() || discriminant(old) == discriminant(new), "{path} was {old}, and is {new}"),
    }
}

#[test]
fn the_report_keeps_the_fields_of_version_1() {
    let old = serde_json::from_str(include_str!("fixtures/doctor-1-cpu.json")).unwrap();
    assert_keeps(&old, &doctor("--device cpu --time-limit 600", &[]).1, "");
}

#[test]
fn a_wrong_kernel_fails_the_examination() {
    let (code, report) = doctor("--only row", &[]);
    assert_eq!((code, &report["ok"], &report["format_version"]), (Some(0), &true.into(), &1.into()), "{report}");
    assert_keeps(&serde_json::from_str(include_str!("fixtures/doctor-1.json")).unwrap(), &report, "");
    if has_gpu(&report) {
        let gpu = &report["adapters"][0];
        assert_eq!(gpu["self_test"].as_array().unwrap().iter().filter(|check| check["status"] == "ok").count(), 2);
        assert!(gpu["limits"]["max_buffer_size"].as_u64() >= Some(1 << 28) && gpu["in_use"]["f16"].is_boolean());
        assert!(gpu["fast_math"].as_array().unwrap().iter().any(|probe| probe["agrees"] == true), "{gpu}");

        let (code, report) = doctor("--only row --device gpu --plant-fault", &[]);
        assert_eq!((code, &report["adapters"][0]["status"]), (Some(1), &"wrong".into()), "{report}");
    }
    let (code, report) = doctor("--only elementwise --device cpu --plant-fault", &[]);
    assert_eq!((code, &report["cpu"]["status"]), (Some(1), &"wrong".into()), "{report}");
}

#[test]
fn a_device_that_crashes_does_not_hide_the_next() {
    let (code, report) = doctor("--only bad --plant-crash cpu", &[]);
    assert_eq!((code, &report["cpu"]["status"]), (Some(1), &"failed".into()), "{report}");
    assert!(!has_gpu(&report) || report["adapters"][0]["status"] == "ok", "{report}");
}

#[test]
fn drivers_that_crash_as_they_load_do_not_hide_the_rest() {
    let (code, report) = doctor("--only bad --plant-crash auto", &[]);
    assert_eq!((code, &report["cpu"]["status"], &report["complete"]), (Some(1), &"ok".into(), &true.into()));
    assert!(report["drivers"]["error"].is_string(), "{report}");
}

#[test]
#[cfg(target_os = "linux")]
fn having_no_gpu_is_no_fault_and_gets_advice() {
    let (code, report) = doctor("--only dispatch", &[("VK_ICD_FILENAMES", "none"), ("VK_DRIVER_FILES", "none")]);
    assert_eq!((code, &report["adapters"]), (Some(0), &Value::Array(Vec::new())), "{report}");
    assert!(report["advice"].as_str().unwrap().contains("libvulkan1"));
    assert!(report["cpu"]["speed"]["dispatch_us"].as_f64() > Some(0.0), "{report}");
}
