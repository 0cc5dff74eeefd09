//! Products and fixed kernels.

use tinsmith_graph::op::{Fixed, Product};

use super::*;
use DType::{F16, F32, I32};

#[test]
fn random_matmuls() {
    let sizes = [
        [1, 1, 1],
        [32, 784, 128],
        [32, 128, 10],
        [200, 32, 128],
        [530, 5, 40],
        [13, 900, 21],
        [7, 40, 270],
        [5, 64, 64],
        [100, 33, 2],
        [50, 1, 50],
        [1, 1100, 131],
        [1, 40, 2100],
        [300, 500, 1],
        [1, 3000, 1],
        [64, 64, 24],
        [2, 9, 3],
        [51, 400, 17],
        [9, 1701, 283],
        [70, 390, 131],
    ];
    for seed in 0..10 * sizes.len() {
        let [m, k, n] = sizes[seed % sizes.len()];
        let batch: &[usize] = if m * k * n < 150_000 && seed % 2 == 0 { &[2, 3] } else { &[1] };
        let mut case = Case::new(seed as u64, [batch, &[m], &[n]]);
        let dtype = case.pick(&[F32, F32, F16]);
        let [a, b] = [[m, k], [k, n]].map(|matrix| {
            let shape = [batch, &matrix].concat();
            let repeats: Vec<bool> = shape.iter().map(|_| case.rng.random_bool(0.05)).collect();
            case.view(dtype, &shape, &repeats)
        });
        let product = case.push(Expr::Product, Class::Float, false);
        case.store(product, dtype, false);
        if seed % 3 == 0 {
            let floats = case.expression(vec![product]);
            case.store_some(&floats);
        }
        let kernel = Kernel::Product { op: Product::Matmul, a, b, program: case.program.clone() };
        case.check(&kernel, 1e-6 + 1e-7 * k as f64);
    }
}

const SPLITS: [[usize; 3]; 6] = [[1, 1, 1], [3, 700, 1], [2, 100, 7], [2, 60, 600], [1, 9, 256], [3, 2, 6000]];

#[test]
fn running_sums() {
    for (shape, dtype) in SPLITS.into_iter().flat_map(|shape| [F32, F16, I32].map(|dtype| (shape, dtype))) {
        let mut case = Case::new(0, [&[1]; 3]);
        let (inputs, outputs) = (vec![case.packed(dtype, &shape)], vec![case.packed(dtype, &[shape.iter().product()])]);
        case.check(&Kernel::Fixed { op: Fixed::CumSum, inputs, args: Vec::new(), outputs }, 1e-7);
    }
}

#[test]
fn scatter_adds() {
    for (shape, dtype) in SPLITS.into_iter().flat_map(|shape| [F32, F16, I32].map(|dtype| (shape, dtype))) {
        for repeats in [[true, false, true], [false; 3]] {
            let mut case = Case::new(shape[1] as u64, [&[1]; 3]);
            let inputs = vec![case.packed(dtype, &shape), case.view(I32, &shape, &repeats)];
            let outputs = vec![case.packed(dtype, &[shape[0] * 4 * shape[2]])];
            case.check(&Kernel::Fixed { op: Fixed::ScatterAdd { rows: 4 }, inputs, args: Vec::new(), outputs }, 1e-5);
        }
    }
}
