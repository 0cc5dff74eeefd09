//! Ordering, memory and failures.

use tinsmith_graph::backend::{Backend, Buffer, Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Operand, Source};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Reducer;
use tinsmith_graph::{DType, ErrorKind, Result};
use tinsmith_wgpu::{Gpu, GpuOptions, Profile};

use crate::{gpus, open};
use tinsmith_wgpu::build::Build;

/// Adds its second input to its first, in place.
pub fn accumulate(elements: usize) -> Build {
    let mut build = Build::default();
    let [total, term] = [0, 1].map(|value| build.input(HostData::I32(vec![value; elements]), &[elements]));
    let sum = build.map(Func::Add, &[&total, &term]);
    build.hold(&total, false);
    build.hold(&sum, true);
    build
}

pub fn first(gpu: &Gpu, buffer: &Buffer) -> Result<HostData> {
    Ok(gpu.download(&[Download { buffer, dtype: DType::I32, range: 0..1 }])?.remove(0))
}

#[test]
fn eight_threads_upload_and_run_in_order_and_in_flat_memory() {
    let Some(gpu) = open(GpuOptions::default().profile(Profile::Baseline)) else { return };
    let build = accumulate(5);
    let executable = gpu.compile(&build.graph).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let (inputs, fault) = build.upload(&gpu).unwrap();
                let mut total = inputs[0].clone();
                for step in 1..=200 {
                    let term = gpu.upload(HostData::I32(vec![step; 5])).unwrap();
                    total = executable.run(&[total, term], &[], &fault).unwrap().remove(0);
                }
                assert_eq!(first(&gpu, &total).unwrap(), HostData::I32(vec![200 * 201 / 2]));
            });
        }
    });
    let counters = gpu.counters();
    assert_eq!((counters.active_bytes, counters.dispatches), (0, 1600));
    assert!(counters.cached_bytes <= 8 * 5 * 256, "{counters:?}");
}

#[test]
fn thousands_of_runs_with_one_read() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    let build = accumulate(1);
    let (executable, (mut inputs, fault)) = (gpu.compile(&build.graph).unwrap(), build.upload(&gpu).unwrap());
    for _ in 0..5000 {
        inputs[0] = executable.run(&inputs, &[], &fault).unwrap().remove(0);
    }
    assert_eq!(first(&gpu, &inputs[0]).unwrap(), HostData::I32(vec![5000]));
}

#[test]
fn poison_shows_a_write_into_the_padding() {
    let Some(gpu) = open(GpuOptions::default().poison(true)) else { return };
    let mut build = count_to(5);
    build.graph.values[0].elements = 4;
    let error = build.run(&gpu).unwrap_err();
    assert!(error.message().contains("padding after a buffer of 16 bytes"), "{error}");
}

/// A buffer of 0, 1, 2, ….
fn count_to(elements: usize) -> Build {
    let mut build = Build::default();
    let layout = Layout::packed(&[elements]);
    let all = build.map(Func::Copy, &[&Operand { source: Source::Position, dtype: DType::I32, layout, shift: None }]);
    build.hold(&all, true);
    build
}

#[test]
fn a_launch_past_65535_workgroups_and_a_read_of_many_chunks() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    let elements = 65_536 * 256 + 1;
    assert!(count_to(elements).run(&gpu).unwrap()[0] == HostData::I32((0..elements as i32).collect()));
}

#[test]
fn a_buffer_past_the_limit_gives_both_sizes() {
    let Some(baseline) = gpus().get(1) else { return };
    let error = count_to(80_000_000).run(baseline).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(error.message().contains("320000000") && error.message().contains("268435456"), "{error}");
    baseline.wait().unwrap();
}

#[test]
fn a_buffer_takes_as_many_bindings_as_it_needs_and_the_adapter_has() {
    let options = GpuOptions::default().profile(Profile::Baseline).binding_bytes(1024).poison(true);
    let Some(gpu) = open(options) else { return };
    assert!(count_to(8 * 256).run(&gpu).unwrap()[0] == HostData::I32((0..8 * 256).collect()));
    let error = count_to(8 * 256 + 1).run(&gpu).unwrap_err();
    let sizes = "take 8196 bytes, in 9 bindings, but this adapter allows 8 bindings of 1024 bytes each";
    assert!(error.kind() == ErrorKind::Memory && error.message().contains(sizes), "{error}");

    let mut overrun = count_to(601);
    overrun.graph.values[0].elements = 600;
    assert!(overrun.run(&gpu).unwrap_err().message().contains("padding"));
}

#[test]
fn parts_of_large_uploads_and_of_halves_come_back() {
    let halves = |range: std::ops::Range<u8>| HostData::from_numbers(DType::F16, range.map(f64::from));
    for gpu in gpus() {
        let large = gpu.upload(HostData::I32((0..5_000_000).collect())).unwrap();
        let small = gpu.upload(halves(0..7)).unwrap();
        let parts = [
            Download { buffer: &small, dtype: DType::F16, range: 3..7 },
            Download { buffer: &large, dtype: DType::I32, range: 4_194_302..4_194_306 },
        ];
        let expected = [halves(3..7), HostData::I32((4_194_302..4_194_306).collect())];
        assert_eq!(gpu.download(&parts).unwrap(), expected);
    }
}

#[test]
fn new_shapes_need_no_new_shaders_and_the_cache_is_bounded() {
    let Some(gpu) = open(GpuOptions::default()) else { return };
    for rows in 2..200 {
        let mut build = Build::default();
        let x = build.random(DType::F32, &[rows, 10]);
        let sums = build.reduce(Reducer::Sum, &x, 0);
        build.hold(&sums, true);
        build.run(&gpu).unwrap();
    }
    // The tick, and the sum with a short loop and with an unrolled one.
    assert_eq!(gpu.counters().shaders, 3);
    for step in 1..40 {
        gpu.upload(HostData::I32(vec![1; step * 100_000])).unwrap();
    }
    gpu.wait().unwrap();
    let counters = gpu.counters();
    assert!(counters.cached_bytes <= counters.peak_bytes * 3 / 2 + (32 << 20), "{counters:?}");
}

#[test]
fn unified_memory_is_written_and_read_with_no_staging_copy() {
    const WORDS: usize = 1 << 21;
    for profile in [Profile::M1, Profile::Baseline] {
        let Some(gpu) = open(GpuOptions::default().profile(profile)) else { return };
        let mut build = Build::default();
        let x = build.input(HostData::I32((0..WORDS as i32).collect()), &[WORDS]);
        let doubled = build.map(Func::Add, &[&x, &x]);
        build.hold(&doubled, true);
        let compiled = gpu.compile(&build.graph).unwrap();
        // The second round finds its blocks in the pool.
        for _ in 0..2 {
            let (inputs, fault) = build.upload(&gpu).unwrap();
            let buffer = &compiled.run(&inputs, &[], &fault).unwrap()[0];
            let parts = [3..WORDS, 5..9].map(|range| Download { buffer, dtype: DType::I32, range });
            let wanted =
                parts.each_ref().map(|part| HostData::I32(part.range.clone().map(|at| 2 * at as i32).collect()));
            assert!(gpu.download(&parts).unwrap() == wanted, "{profile:?}");
        }
        let is_unified = profile == Profile::M1 && gpu.description().is_software;
        let staged = gpu.budget().unwrap().peak() - 2 * 4 * WORDS;
        assert!(
            gpu.description().api == "Metal" || (staged < WORDS) == is_unified,
            "{profile:?} staged {staged} bytes"
        );
    }
}
