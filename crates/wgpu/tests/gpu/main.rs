//! The GPU back end against the reference. With no adapter the tests skip, unless `TINSMITH_REQUIRE_GPU=1`.

mod device;
mod faults;
mod functions;
mod kernels;
mod products;
mod safeguards;

use std::io::Write;
use std::sync::OnceLock;

use tinsmith_reference::Reference;
use tinsmith_wgpu::build::Build;
use tinsmith_wgpu::{Gpu, GpuOptions, Profile};

/// With no safeguards, which would put another kernel in the place of a faulty one.
fn open(options: GpuOptions) -> Option<Gpu> {
    open_as_given(options.safeguards(false))
}

fn open_as_given(options: GpuOptions) -> Option<Gpu> {
    match Gpu::open(&options.allow_software(true)) {
        Ok(gpu) => Some(gpu),
        Err(error) => {
            let required = std::env::var("TINSMITH_REQUIRE_GPU").is_ok_and(|value| value == "1");
            assert!(!required && error.message().contains("no adapter"), "{error}");
            // Not `eprintln!`, which the test harness would swallow.
            std::io::stderr().write_all(b"skipped a GPU test: no adapter\n").unwrap();
            None
        }
    }
}

/// A poisoning GPU for each profile.
fn gpus() -> &'static [Gpu] {
    static GPUS: OnceLock<Vec<Gpu>> = OnceLock::new();
    let open = |profile| open(GpuOptions::default().profile(profile).poison(true));
    GPUS.get_or_init(|| [Profile::Native, Profile::Baseline, Profile::M1].into_iter().filter_map(open).collect())
}

/// The first element further from the reference than `relative` of its size plus `absolute`. Integers must be equal.
fn mismatch(gpu: &Gpu, build: &Build, relative: f64, absolute: f64) -> Option<String> {
    let expected = build.run(&Reference::default()).unwrap();
    for (output, (got, expected)) in build.run(gpu).unwrap().iter().zip(&expected).enumerate() {
        let exact = !expected.dtype().is_float();
        let (got, expected) = (got.numbers(), expected.numbers());
        assert_eq!(got.len(), expected.len());
        for (at, (got, expected)) in got.zip(expected).enumerate() {
            let near = !exact && expected.is_finite() && (got - expected).abs() <= relative * expected.abs() + absolute;
            if !(near || got == expected || got.is_nan() && expected.is_nan()) {
                return Some(format!("output {output}, element {at}: {got:e}, expected {expected:e}"));
            }
        }
    }
    None
}

/// Compares on the native profile and on the baseline.
#[track_caller]
fn check(what: impl std::fmt::Debug, build: &Build, relative: f64, absolute: f64) {
    for (profile, gpu) in gpus().iter().take(2).enumerate() {
        assert_eq!(mismatch(gpu, build, relative, absolute), None, "{what:?}, profile {profile}");
    }
}
