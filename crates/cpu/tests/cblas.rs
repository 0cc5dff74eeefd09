//! Products that go to a CBLAS: Accelerate on macOS, and elsewhere OpenBLAS, with the feature `openblas`.
#![cfg(any(target_os = "macos", feature = "openblas"))]

use std::sync::{Arc, Mutex};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::DType;
use tinsmith_graph::backend::{Backend, Download, FAULT_WORDS, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Op, Product};
use tinsmith_graph::timing::{Lap, Timer};

/// For each kernel, whether it was a library's.
#[derive(Default)]
struct Kernels(Mutex<Vec<bool>>);

impl Timer for Kernels {
    fn lap(&self, lap: Lap<'_>) {
        self.0.lock().unwrap().push(!lap.variant.is_empty());
    }
}

/// A batch of matrices that starts three elements into its buffer.
fn matrices(shape: [usize; 3], [by_row, by_column]: [usize; 2]) -> Layout {
    let strides = [shape[1] * by_row + shape[2] * by_column, by_row, by_column].map(|stride| stride as isize);
    Layout { shape: shape[..].into(), strides: strides[..].into(), offset: 3 }
}

/// Compares `a × b`, or that plus a bias, with sums in `f64`. Says whether the library made it.
fn check(a: Layout, b: Layout, has_bias: bool) -> bool {
    let shape @ [batches, m, n] = [a.shape[0], a.shape[1], b.shape[2]];
    let (depth, elements, dtype) = (a.shape[2], batches * m * n, DType::F32);
    let layouts = [a, b, Layout::packed(&[n]).stretched(&shape), Layout::packed(&shape)];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let data = [0, 1, 2].map(|id| {
        let size = layouts[id].offset
            + layouts[id]
                .shape
                .iter()
                .zip(&layouts[id].strides)
                .map(|(&size, &stride)| size * stride as usize)
                .sum::<usize>();
        Vec::from_iter((0..size).map(|_| rng.random_range(-1.0f32..1.0)))
    });

    let input = |values: &Vec<f32>| Value { dtype, elements: values.len(), is_input: true, held: true };
    let results = [!has_bias, has_bias].map(|held| Value { dtype, elements, is_input: false, held });
    let operand = |id: usize| Operand { source: Source::Value(id), dtype, layout: layouts[id].clone(), shift: None };
    let node =
        |op, at: usize| Node { op, operands: 2 * at..2 * at + 2, results: at + 3..at + 4, shape: shape[..].into() };
    let graph = Graph {
        values: data.iter().map(input).chain(results).collect(),
        nodes: vec![node(Op::Product(Product::Matmul), 0), node(Op::Map(Func::Add), 1)],
        operands: (0..4).map(operand).collect(),
    };

    let kernels = Arc::<Kernels>::default();
    let [one, three] = [1, 3].map(|threads| {
        let cpu = Cpu::new(&CpuOptions::default().threads(threads).poison(true));
        let inputs = data.each_ref().map(|values| cpu.upload(HostData::F32(values.clone())).unwrap());
        let fault = cpu.upload(HostData::I32(vec![0; FAULT_WORDS])).unwrap();
        let outputs = cpu.compile(&graph).unwrap().run_timed(&inputs, &[], &fault, kernels.clone()).unwrap();
        cpu.download(&[Download { buffer: &outputs[0], dtype, range: 0..elements }]).unwrap().remove(0)
    });
    assert!(one == three, "our threads change the result for {layouts:?}");
    let HostData::F32(found) = one else { panic!("the result holds floats") };
    let at = |id: usize, index: [usize; 3]| {
        let moved: usize =
            index.iter().zip(&layouts[id].strides).map(|(&index, &stride)| index * stride as usize).sum();
        f64::from(data[id][layouts[id].offset + moved])
    };
    // A large result is sampled. An element that nothing wrote is NaN, and has failed the comparison above.
    for index in (0..elements).rev().step_by(1 + elements / 5000) {
        let (batch, row, column) = (index / (m * n), index / n % m, index % n);
        let product: f64 = (0..depth).map(|step| at(0, [batch, row, step]) * at(1, [batch, step, column])).sum();
        let expected = product + if has_bias { at(2, [batch, row, column]) } else { 0.0 };
        let error = (f64::from(found[index]) - expected).abs();
        assert!(error <= 1e-6 + 1e-7 * depth as f64, "[{index}] is {}, not {expected}: {layouts:?}", found[index]);
    }
    let kernels = kernels.0.lock().unwrap();
    assert_eq!(kernels.len(), 2, "each run is one kernel, with the bias fused");
    kernels[0]
}

#[test]
fn factors_may_be_transposed_padded_and_batched() {
    let (m, k, n) = (67, 130, 129);
    for a in [[k, 1], [k + 5, 1], [1, m + 2]] {
        for (b, has_bias) in [([n, 1], false), ([n + 1, 1], true), ([1, k], true), ([1, k + 3], false)] {
            assert!(check(matrices([2, m, k], a), matrices([2, k, n], b), has_bias));
        }
    }
}

#[test]
fn a_large_result_is_made_in_blocks() {
    for has_bias in [false, true] {
        assert!(check(matrices([1, 1031, 16], [16, 1]), matrices([1, 16, 2051], [2051, 1]), has_bias));
    }
}

#[test]
fn small_thin_and_scattered_products_stay_our_own() {
    assert!(!check(matrices([1, 32, 32], [32, 1]), matrices([1, 32, 32], [32, 1]), true));
    assert!(!check(matrices([1, 8, 400], [400, 1]), matrices([1, 400, 400], [400, 1]), true));
    for a in [[260, 2], [0, 1]] {
        assert!(!check(matrices([1, 67, 130], a), matrices([1, 130, 129], [129, 1]), true));
    }
}
