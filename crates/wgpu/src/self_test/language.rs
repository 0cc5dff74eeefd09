//! The small graphs that speak for a language model's own kernels: quantized loads, and what one token takes.

use tinsmith_graph::DType::{self, F32, I32};
use tinsmith_graph::attention::Scalars;
use tinsmith_graph::backend::HostData;
use tinsmith_graph::blocks::Scales;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Operand;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op};

use super::case::softmax;
use crate::build::{Build, transposed};

/// In vectors, an element at a time, and with a subnormal scale.
pub(super) fn casts(b: &mut Build, dtype: DType) -> Vec<Operand> {
    let all = b.random(dtype, &[4608]);
    let some = Operand { layout: Layout { offset: 3, ..Layout::packed(&[301]) }, ..all.clone() };
    if let Some((HostData::Blocks(_, _, bytes), blocks)) = b.inputs.last_mut().zip(dtype.blocks()) {
        let halves = if blocks.scales == Scales::Bytes { 16..18 } else { 0..4 };
        bytes.get_mut(halves).into_iter().flatten().skip(1).step_by(2).for_each(|high| *high &= 0x83);
    }
    let tiny = Operand { layout: Layout::packed(&[32]), ..all.clone() };
    [all, some, tiny].map(|x| b.map(Func::Cast(F32), &[&x])).into()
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

pub(super) fn cache_update(b: &mut Build, dtype: DType) -> Vec<Operand> {
    let (asking, token, cache, place) = ([1, 1, 4, 24], [1, 1, 2, 24], [1, 40, 2, 24], 30);
    let [query, key, value] =
        [asking, token, token].map(|shape| b.random(dtype, &shape)).map(|x| b.map(Func::Neg, &[&x]));
    let [keys, values] = [key, value].map(|part| {
        let (old, shift) = (b.random(dtype, &cache), b.scalar(I32, place * 48, &[]));
        b.node(Op::Update { offset: 0 }, &[&old, &part, &shift], dtype, &cache)
    });
    let words = Scalars { scale: 0.2, offset: place as usize, rate: 0.0, random_keys: [0; 2] }.to_words();
    let scalars = Vec::from_iter(Scalars::TYPES.into_iter().zip(words).map(|(dtype, word)| b.scalar(dtype, word, &[])));
    let operands = Vec::from_iter([&query, &keys, &values].into_iter().chain(&scalars));
    let results = b.fixed(Fixed::Attention { dropout: false }, &operands, &[(dtype, &asking), (F32, &[1, 1, 4, 2])]);
    b.hold(&results[1], false);
    vec![results[0].clone(), keys, values]
}
