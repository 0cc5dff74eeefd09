//! A kernel that the driver refuses, or gets wrong, costs speed and not the run.

use std::fs;
use std::path::Path;

use tinsmith_graph::DType::{F32, I32};
use tinsmith_graph::ErrorKind;
use tinsmith_graph::backend::{Backend, Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_wgpu::build::Build;
use tinsmith_wgpu::{Family, Form, Gpu, GpuOptions, Sabotage};

use crate::device::{accumulate, first};
use crate::kernels::dense;
use crate::{mismatch, open_as_given};

fn faulty(family: Family, through: Form, compiles: bool) -> GpuOptions {
    GpuOptions::default().cache_folder(None).sabotage(Sabotage { family, through, compiles })
}

fn product() -> Build {
    dense(F32, [1, 40, 24, 36], [false; 2])
}

#[test]
fn without_safeguards_the_injected_faults_are_real() {
    let [Some(wrong), Some(refusing)] =
        [true, false].map(|compiles| crate::open(faulty(Family::Matmul, Form::Fastest, compiles)))
    else {
        return;
    };
    assert!(mismatch(&wrong, &product(), 0.0, 0.5).is_some());
    assert!(product().run(&refusing).is_err());
}

#[test]
fn a_plainer_form_takes_over_with_one_warning() {
    for (through, compiles, words) in [(Form::Fastest, true, "was wrong"), (Form::Plain, false, "an_injected_mistake")]
    {
        let Some(gpu) = open_as_given(faulty(Family::Matmul, through, compiles)) else { return };
        for build in [product(), dense(F32, [1, 40, 24, 36], [true; 2])] {
            assert_eq!(mismatch(&gpu, &build, 0.0, 1e-5), None);
        }
        let [warning] = &gpu.warnings()[..] else { panic!("{:?}", gpu.warnings()) };
        let says = ["the kernel matmul", words, "A plainer kernel", "tinsmith doctor"];
        assert!(says.iter().all(|words| warning.contains(words)) && !warning.contains('\n'), "{warning}");
    }
}

#[test]
fn with_no_form_left_it_is_an_error_unless_the_cpu_is_permitted() {
    for (compiles, words) in [(true, "where the CPU has"), (false, "an_injected_mistake")] {
        let Some(gpu) = open_as_given(faulty(Family::Matmul, Form::Smallest, compiles)) else { return };
        let (build, error) = (product(), product().run(&gpu).unwrap_err());
        let names_both = error.message().contains("the kernel matmul") && error.message().contains(words);
        assert!(error.kind() == ErrorKind::Device && names_both && gpu.warnings().is_empty(), "{error}");

        let permit = gpu.cpu_fallback().unwrap().permit();
        let compiled = gpu.compile(&build.graph).unwrap();
        assert!(!permit.was_used());
        assert_eq!(mismatch(&gpu, &build, 0.0, 1e-5), None);
        assert!(permit.was_used() && matches!(&gpu.warnings()[..], [line] if line.contains("the CPU does the work")));
        drop(permit);
        assert_eq!(build.run_compiled(&gpu, &*compiled).unwrap_err().message(), error.message());
    }
}

#[test]
fn the_cpu_sees_what_the_gpu_has_overwritten_and_reports_a_bad_index() {
    let Some(gpu) = open_as_given(faulty(Family::CumSum, Form::Smallest, false)) else { return };
    let _permit = gpu.cpu_fallback().unwrap().permit();
    let (add, mut build) = (accumulate(1), Build::default());
    let x = build.input(HostData::I32(vec![0]), &[1, 1, 1]);
    let [limit, site] = [2, 7].map(|word| build.scalar(I32, word, &[1, 1, 1]));
    let checked = build.map(Func::Check, &[&x, &limit, &site]);
    build.fixed(tinsmith_graph::op::Fixed::CumSum, &[&checked], &[(I32, &[1, 1, 1])]);

    let [on_gpu, on_cpu] = [&add, &build].map(|build| gpu.compile(&build.graph).unwrap());
    let (mut inputs, fault) = add.upload(&gpu).unwrap();
    for wanted in [0, 1, 0] {
        let sums = on_cpu.run(&inputs[..1], &build.args, &fault).unwrap();
        assert_eq!(first(&gpu, &sums[0]).unwrap(), HostData::I32(vec![wanted]));
        inputs[0] = on_gpu.run(&inputs, &[], &fault).unwrap().remove(0);
    }
    let record = gpu.download(&[Download { buffer: &fault, dtype: I32, range: 0..3 }]).unwrap();
    assert_eq!(record, [HostData::I32(vec![7, 2, 2])]);
}

/// Opens a device anew, runs a product rightly, and gives the number of self-tests and of warnings that it took.
fn tests_and_warnings(options: &GpuOptions, folder: &Path) -> Option<[usize; 2]> {
    let gpu: Gpu = open_as_given(options.clone().cache_folder(Some(folder.to_owned())))?;
    assert_eq!(mismatch(&gpu, &product(), 0.0, 1e-5), None);
    Some([gpu.self_tests_run(), gpu.warnings().len()])
}

#[test]
fn a_verdict_is_stored_and_a_bad_store_only_costs_the_test() {
    let (folder, sound) = (tempfile::tempdir().unwrap(), GpuOptions::default());
    let run = |options| tests_and_warnings(options, folder.path());
    let Some(first) = run(&sound) else { return };
    assert_eq!([Some(first), run(&sound)], [Some([1, 0]), Some([0, 0])]);
    // The plainer form's shader is the sound one, which is known by now.
    let wrong = faulty(Family::Matmul, Form::Fastest, true);
    assert_eq!([run(&wrong), run(&wrong)], [Some([1, 1]), Some([0, 1])]);

    let file = fs::read_dir(folder.path().join("self-tests")).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(&file).unwrap();
    let verdict = text.lines().last().unwrap().split('\t').nth(2).unwrap();
    fs::write(&file, text.replace(verdict, "passed")).unwrap();
    assert_eq!(run(&wrong), Some([1, 1]));
    for damaged in [&text.as_bytes()[..30], &[0xff, 0, b'\t', 0xfe], &[]] {
        fs::write(&file, damaged).unwrap();
        assert_eq!([run(&sound), run(&sound)], [Some([1, 0]), Some([0, 0])]);
    }
    // Nobody, not even root, can make a folder inside a file.
    assert_eq!([(); 2].map(|()| tests_and_warnings(&sound, &file)), [Some([1, 0]); 2]);
}
