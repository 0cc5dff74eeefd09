//! Each kernel, at shapes that reach each of its variants.

use tinsmith_graph::DType::{F16, F32, I32};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Operand, Source};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Reducer};
use tinsmith_wgpu::GpuOptions;

use crate::{check, gpus, mismatch, open};
use tinsmith_wgpu::build::{Build, broadcast, transposed};

#[test]
fn maps_read_any_view() {
    for (dtype, [rows, columns]) in [(F32, [3, 5]), (F32, [64, 68]), (F32, [68, 65]), (F16, [64, 68]), (F16, [3, 5])] {
        let mut build = Build::default();
        let shape = [rows, columns];
        let x = build.random(dtype, &[rows + 4, columns]);
        let view = |strides: &[isize], offset| Operand {
            layout: Layout { shape: shape[..].into(), strides: strides.into(), offset },
            ..x.clone()
        };
        let step = columns as isize;
        build.args.push(8);
        let views = [
            view(&[step, 1], 1),
            view(&[-step, -1], rows * columns),
            Operand { shift: Some(0), ..view(&[step, 1], 4) },
            transposed(&build.random(dtype, &[columns, rows])),
            broadcast(&build.random(dtype, &[1, columns]), &shape),
            broadcast(&build.random(dtype, &[rows, 1]), &shape),
        ];
        let sum = views.iter().fold(view(&[step, 1], 0), |sum, view| build.map(Func::Add, &[&sum, view]));
        let position = build.map(Func::Copy, &[&Operand { source: Source::Position, dtype: I32, ..view(&[1, 7], 3) }]);
        let joined = build.node(Op::Concat { axis: 1 }, &[&views[0], &views[3]], dtype, &[rows, 2 * columns]);
        let index = broadcast(&build.indices(rows, &[rows, 1]), &shape);
        let picked = build.node(Op::Gather { stride: step }, &[&view(&[0, 1], 0), &index], dtype, &shape);
        [sum, position, joined, picked].iter().for_each(|result| build.hold(result, true));
        check((dtype, shape), &build, 0.0, if dtype == F16 { 8e-3 } else { 1e-6 });
    }
}

#[test]
fn many_updates_in_place_share_dispatches() {
    let mut build = Build::default();
    for size in 1..40 {
        let shape = [size * 128];
        let (x, rate) = (build.random(F32, &shape), build.scalar(F32, (size as f32).to_bits(), &shape));
        let scaled = build.map(Func::Mul, &[&x, &rate]);
        build.hold(&x, false);
        build.hold(&scaled, true);
    }
    check("updates", &build, 1e-7, 0.0);
}

#[test]
fn reductions_along_any_axis() {
    let shapes = [
        [5, 3, 1],
        [70, 130, 1],
        [9, 1000, 1],
        [1, 300_001, 1],
        [2, 33, 10],
        [2, 500, 256],
        [1, 20_000, 3],
        [1, 9000, 32],
    ];
    for (shape, dtype) in shapes.into_iter().flat_map(|shape| [(shape, F32), (shape, I32)]) {
        let mut build = Build::default();
        let x = build.random(dtype, &shape);
        let square = build.map(Func::Mul, &[&x, &x]);
        build.hold(&square, true);
        let sum = build.reduce(Reducer::Sum, &square, 1);
        let before = build.random(dtype, &sum.layout.shape);
        let total = build.map(Func::Add, &[&sum, &before]);
        build.hold(&before, false);
        build.hold(&total, true);
        for reducer in [Reducer::Max, Reducer::Min, Reducer::Prod] {
            let result = build.reduce(reducer, &x, 1);
            build.hold(&result, true);
        }
        check((dtype, shape), &build, 1e-5, 1e-6);
    }
}

#[test]
fn a_softmax_takes_several_passes_in_place() {
    for shape in [[32, 10], [81_920, 3], [20, 768], [3, 50_257], [1, 6_000_001]] {
        let mut build = Build::default();
        let x = build.random(F32, &shape);
        let largest = broadcast(&build.reduce(Reducer::Max, &x, 1), &shape);
        let shifted = build.map(Func::Sub, &[&x, &largest]);
        let exp = build.map(Func::Exp, &[&shifted]);
        let sum = broadcast(&build.reduce(Reducer::Sum, &exp, 1), &shape);
        let softmax = build.map(Func::Div, &[&exp, &sum]);
        build.hold(&x, false);
        build.hold(&softmax, true);
        check(shape, &build, 1e-5, 0.0);
    }
}

/// `relu(a · b + bias)`, where `flips` says which operands are stored transposed.
pub fn dense(dtype: tinsmith_graph::DType, [batch, m, k, n]: [usize; 4], flips: [bool; 2]) -> Build {
    let mut build = Build::default();
    let mut operand = |batch, rows, columns, flip| match flip {
        true => transposed(&build.random(dtype, &[batch, columns, rows])),
        false => build.random(dtype, &[batch, rows, columns]),
    };
    let (a, b) = (operand(batch, m, k, flips[0]), operand(1, k, n, flips[1]));
    let product = build.matmul(&a, &broadcast(&b, &[batch, k, n]));
    let bias = broadcast(&build.random(dtype, &[1, 1, n]), &[batch, m, n]);
    let sum = build.map(Func::Add, &[&product, &bias]);
    let zero = build.scalar(dtype, 0, &[batch, m, n]);
    let relu = build.map(Func::Max, &[&sum, &zero]);
    build.hold(&relu, true);
    build
}

#[test]
fn products_of_any_shape() {
    let shapes =
        [[1, 32, 784, 128], [1, 32, 128, 10], [3, 7, 5, 1], [1, 1, 1, 9], [2, 300, 40, 260], [70_000, 2, 3, 2]];
    for (shape, flips) in shapes.into_iter().zip([[false, false], [true, false], [false, true]].into_iter().cycle()) {
        check(shape, &dense(F32, shape, flips), 0.0, 5e-5);
    }
    check("halves", &dense(F16, [2, 20, 36, 12], [false, true]), 2e-3, 4e-3);
    if let Some(m1) = gpus().get(2) {
        assert_eq!(mismatch(m1, &dense(F32, [1, 500, 64, 256], [false; 2]), 0.0, 5e-5), None);
    }
}

#[test]
fn a_planted_fault_is_seen() {
    let Some(gpu) = open(GpuOptions::default().plant_fault(true)) else { return };
    assert!(mismatch(&gpu, &dense(F32, [1, 8, 8, 8], [false; 2]), 0.0, 5e-5).is_some());
}

#[test]
fn running_sums() {
    for (dtype, shape) in [(F32, [3, 7, 5]), (I32, [2, 70_000, 1]), (F32, [2, 300, 3]), (F16, [1, 300, 3])] {
        let mut build = Build::default();
        let x = build.random(dtype, &shape);
        let sums = build.node(Op::Fixed(Fixed::CumSum), &[&x], dtype, &shape);
        build.hold(&sums, true);
        check((dtype, shape), &build, if dtype == F16 { 1e-3 } else { 0.0 }, 2e-5);
    }
}

#[test]
fn scatter_adds() {
    let cases = [
        (F32, [32, 1, 1], 10, false),
        (F32, [2, 50, 6], 7, true),
        (F32, [1, 6400, 256], 65, false),
        (F32, [2, 100, 1100], 300, false),
        (I32, [1, 100_000, 1], 3, false),
        (I32, [1, 70_000, 2], 1, true),
        (F16, [1, 17_000, 2], 3, true),
    ];
    for (dtype, shape @ [outer, count, inner], rows, each_column) in cases {
        let mut build = Build::default();
        let updates = build.random(dtype, &shape);
        let indices = broadcast(&build.indices(rows, &[outer, count, if each_column { inner } else { 1 }]), &shape);
        let sums =
            build.node(Op::Fixed(Fixed::ScatterAdd { rows }), &[&updates, &indices], dtype, &[outer, rows, inner]);
        build.hold(&sums, true);
        check((dtype, shape), &build, if dtype == F16 { 1e-3 } else { 0.0 }, 2e-5);
    }
}

#[test]
fn shaders_translate_to_metal() {
    use naga::back::msl;
    let Some(gpu) = gpus().get(2) else { return };
    dense(F16, [2, 20, 36, 12], [false, true]).run(gpu).unwrap();
    let shaders = gpu.shaders();
    assert!(shaders.iter().any(|(name, _)| name.starts_with("matmul.nt.")));
    for (name, wgsl) in shaders {
        let module = naga::front::wgsl::parse_str(&wgsl).unwrap();
        let mut validator =
            naga::valid::Validator::new(naga::valid::ValidationFlags::all(), msl::supported_capabilities());
        let info = validator.validate(&module).unwrap();
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        let (metal, _) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(metal.contains("kernel void"), "{name}");
    }
}
