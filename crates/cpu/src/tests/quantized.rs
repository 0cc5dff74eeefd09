//! Loads of quantized elements, and products whose right factor is of another type than the left.

use tinsmith_graph::op::Product;

use super::*;
use DType::{BF16, F16, F32};

#[test]
fn loads_are_exact_through_any_view() {
    for (seed, dtype) in DType::quantized().cycle().take(7 * 12).enumerate() {
        let [rows, columns] = [[1, 1], [3, 700], [40, 32], [9, 45]][seed % 4];
        let mut case = Case::new(seed as u64, [&[1], &[rows], &[columns]]);
        let access = case.access(dtype, [false; 3]);
        let value = case.load(&access);
        case.store(value, F32, false);
        case.check(&Kernel::Map(case.program.clone()), 0.0);
    }
}

fn check_product(mut case: Case, a: View, b: View) {
    let (product, depth) = (case.push(Expr::Product, Class::Float, false), b.layout.shape[0]);
    case.store(product, F32, false);
    case.check(
        &Kernel::Product { op: Product::Matmul, a, b, program: case.program.clone() },
        1e-6 + 1e-7 * depth as f64,
    );
}

#[test]
fn products_with_a_matrix_as_a_model_holds_it() {
    for dtype in DType::quantized().chain([F16, BF16]) {
        for [m, k, n] in [[1, 576, 270], [1, 32, 64], [1, 8288, 33], [7, 800, 45], [2, 64, 416]] {
            for is_transposed in [true, false] {
                let mut case = Case::new(k as u64, [&[1], &[m], &[n]]);
                let (a, mut b) = (case.packed(F32, &[m, k]), case.packed(dtype, &[k + 3, n]));
                b.layout.shape[0] = k;
                b.layout.strides.copy_from_slice(&if is_transposed { [1, k as isize] } else { [n as isize, 1] });
                b.shift = Some(case.argument(if n == 64 { 4 } else { 96 }));
                check_product(case, a, b);
            }
        }
    }
}

#[test]
fn products_of_mixed_types_with_any_strides() {
    let sizes = [[1, 1, 1], [1, 300, 40], [30, 70, 1], [13, 400, 21], [5, 9, 150], [12, 900, 200], [1, 64, 64]];
    for (seed, dtype) in DType::quantized().chain([F16, BF16]).cycle().take(9 * 14).enumerate() {
        let [m, k, n] = sizes[seed % sizes.len()];
        let mut case = Case::new(seed as u64, [&[1], &[m], &[n]]);
        let left = if dtype.is_quantized() { case.pick(&[F32, F16, BF16]) } else { F32 };
        let (a, b) = (case.view(left, &[m, k], &[false; 2]), case.view(dtype, &[k, n], &[false; 2]));
        check_product(case, a, b);
    }
}
