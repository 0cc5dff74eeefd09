//! The small graphs that speak for a language model's weights: their loads, and the products that read them as they lie.

use tinsmith_graph::DType::{self, F32};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Operand;
use tinsmith_graph::layout::Layout;

use super::case::softmax;
use crate::build::{Build, transposed};

/// In vectors, and an element at a time.
pub(super) fn casts(b: &mut Build, dtype: DType) -> Vec<Operand> {
    let all = b.random(dtype, &[4608]);
    let some = Operand { layout: Layout { offset: 3, ..Layout::packed(&[301]) }, ..all.clone() };
    [all, some].map(|x| b.map(Func::Cast(F32), &[&x])).into()
}

/// With few rows, and with enough for a copy.
pub(super) fn products(b: &mut Build, dtype: DType, matrix: DType) -> Vec<Operand> {
    let weight = transposed(&b.random(matrix, &[40, 64]));
    [9, 200].map(|rows| b.random(dtype, &[rows, 64])).map(|x| b.matmul(&x, &weight)).into()
}

pub(super) fn matvec(b: &mut Build, dtype: DType, matrix: DType, is_fused: bool) -> Operand {
    let x = b.random(dtype, &[1, 1280]);
    let [gate, up] = [(); 2].map(|()| transposed(&b.random(matrix, &[70, 1280])));
    if !is_fused {
        return b.matmul(&x, &gate);
    }
    // Scaled up, since halves round small numbers coarsely.
    let (shares, count) = (softmax(b, &x), b.scalar(dtype, 64f32.to_bits(), &[1, 1280]));
    let row = b.map(Func::Mul, &[&shares, &count]);
    let [gate, up] = [gate, up].map(|weight| b.matmul(&row, &weight));
    b.map(Func::Mul, &[&gate, &up])
}
