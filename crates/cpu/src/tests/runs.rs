//! What a run promises besides its values.

use std::hint::black_box;

use tinsmith_graph::ErrorKind;

use super::*;

/// Replaces slot 0 with a function of itself and an argument.
fn in_place(func: Func, values: &[f64], arg: f32) -> (Case, Kernel) {
    let mut case = Case::new(0, [&[1], &[1], &[values.len()]]);
    let view = case.packed(DType::F32, &[1, 1, values.len()]);
    case.slots[0].1 = values.to_vec();
    let to = case.access_of(view);
    let operands = [case.load(&to), case.scalar(arg.to_bits(), Class::Float)];
    let value = case.apply(func, Class::Float, &operands[..func.arity()]);
    case.program.stores.push(Store { value, to, per_row: false });
    let kernel = Kernel::Map(case.program.clone());
    (case, kernel)
}

#[test]
fn denormals_are_flushed_only_during_a_run() {
    let (case, kernel) = in_place(Func::Mul, &vec![f32::MIN_POSITIVE.into(); 100_000], 0.5);
    assert!(case.results(&kernel).iter().all(|results| results[0].iter().all(|&x| x == 0.0)));
    assert!(black_box(f32::MIN_POSITIVE) * 0.5 > 0.0);
}

#[test]
fn the_planted_fault_is_small_but_there() {
    let (case, kernel) = in_place(Func::Tanh, &[0.5], 0.0);
    let got = case.run(&kernel, &Cpu::new(&CpuOptions::default().plant_fault(true)))[0][0];
    assert!((got / 0.5f64.tanh() - 1.001).abs() < 1e-6);
}

#[test]
fn nothing_is_written_after_a_fault_or_an_error() {
    let cpu = Cpu::new(&CpuOptions::default());
    let (mut case, _) = in_place(Func::Add, &[1.0, 2.0], 10.0);
    case.program.stores[0].value = case.apply(Func::Commit, Class::Float, &[2, 0]);
    let mut plan = case.plan(&Kernel::Map(case.program.clone()));
    let run = |plan: &Plan, args: &[u32], site: i32| {
        let buffer = cpu.upload(HostData::F32(vec![1.0, 2.0])).unwrap();
        let fault = cpu.upload(HostData::I32(vec![site, 0, 0, 0])).unwrap();
        let result =
            Compiled::new(plan, &cpu.engine).and_then(|it| it.run(std::slice::from_ref(&buffer), args, &fault));
        let values = cpu.download(&[Download { buffer: &buffer, dtype: DType::F32, range: 0..2 }]).unwrap();
        (result.err().map(|error| error.kind()), values == [HostData::F32(vec![1.0, 2.0])])
    };
    assert_eq!(run(&plan, &case.args, 0), (None, false));
    assert_eq!(run(&plan, &case.args, 1), (None, true));
    assert_eq!(run(&plan, &[], 0), (Some(ErrorKind::Device), true));
    plan.slots.push(1 << 60);
    assert_eq!(run(&plan, &case.args, 0), (Some(ErrorKind::Memory), true));
    plan.slots = vec![4];
    assert_eq!(run(&plan, &case.args, 0), (Some(ErrorKind::Device), true));
    assert_eq!(cpu.counters().active_bytes, 0);
}

#[test]
fn poison_shows_unwritten_outputs_and_overruns() {
    let cpu = Cpu::new(&CpuOptions::default().poison(true));
    let fault = cpu.upload(HostData::I32(vec![0; 4])).unwrap();
    let run = |plan: &Plan, args: &[u32]| Compiled::new(plan, &cpu.engine).unwrap().run(&[], args, &fault);
    let outputs = run(&Plan { slots: vec![12], inputs: 0, steps: Vec::new(), outputs: vec![0] }, &[]).unwrap();
    let values = cpu.download(&[Download { buffer: &outputs[0], dtype: DType::F32, range: 0..3 }]).unwrap();
    assert!(matches!(&values[0], HostData::F32(values) if values.iter().all(|x| x.is_nan())));

    // A scatter that is given too small an output writes into its padding.
    for outputs in [vec![], vec![1]] {
        let view = |slot, shape: &[usize]| View { slot, dtype: DType::I32, layout: Layout::packed(shape), shift: None };
        let op = tinsmith_graph::op::Fixed::ScatterAdd { rows: 5 };
        let kernel =
            Kernel::Fixed { op, inputs: vec![view(0, &[1; 3]); 2], args: Vec::new(), outputs: vec![view(1, &[3])] };
        let plan = Plan { slots: vec![4, 12], inputs: 0, steps: vec![Step { kernels: vec![kernel] }], outputs };
        assert!(run(&plan, &[]).unwrap_err().message().contains("past the end"));
    }
}
