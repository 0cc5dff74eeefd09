//! The types that WGSL lacks, and `u32`, through every kind of kernel; and the bitwise operations.

use tinsmith_tensor::DType::{self, BF16, I8, I16, U8, U16, U32};
use tinsmith_tensor::{AttentionOptions, Padding, Sliding};

use super::prelude::*;

const INTEGERS: [DType; 5] = [I8, U8, I16, U16, U32];

/// Values from the whole range of an integer type, or standard normal floats.
fn any(shape: impl AsRef<[usize]>, dtype: DType) -> Input {
    let (least, most) = dtype.range().into_inner();
    if dtype.is_float() { normal(shape) } else { integers(shape, least as i64..most as i64 + 1) }.of(dtype)
}

/// A column and a row, which broadcast to every pair of an integer type's extremes and of small counts.
fn edge_pairs(dtype: DType) -> [Input; 2] {
    let (least, most) = dtype.range().into_inner();
    let middle = (most / 2.0).floor();
    let mut edges = vec![least, least + 1.0, middle, middle + 1.0, most - 1.0, most];
    edges.extend([-7.0, -1.0, 0.0, 1.0, 2.0, 7.0, 8.0, 16.0, 31.0, 32.0].into_iter().filter(|&edge| edge >= least));
    [listed([edges.len(), 1], &edges).of(dtype), listed([edges.len()], &edges).of(dtype)]
}

pub fn cases(cases: &mut Cases) {
    for dtype in INTEGERS {
        arithmetic(cases, dtype);
    }
    for dtype in INTEGERS.into_iter().chain([I32]) {
        cases.add("types, bits", edge_pairs(dtype), |[a, b]| {
            let logic = [a.bitwise_and(b)?, a.bitwise_or(b)?, a.bitwise_xor(b)?, a.bitwise_invert()?];
            Ok([&logic[..], &[a.left_shift(b)?, a.right_shift(b)?]].concat())
        });
    }
    cases.add("types, bits", [bools([35]), bools([35])], |[a, b]| Ok([a.bitwise_xor(b)?, a.bitwise_invert()?]));
    for dtype in INTEGERS.into_iter().chain([BF16]) {
        memory(cases, dtype);
    }
    casts(cases);
    bfloats(cases);
}

fn arithmetic(cases: &mut Cases, dtype: DType) {
    let every = |[a, b]: [&Tensor; 2]| {
        let ring = [(a + b)?, (a - b)?, (a * b)?, (-a)?, a.abs()?, a.sign()?, a.floor_divide(b)?, (a % b)?];
        let order = [a.maximum(b)?, a.minimum(b)?, a.less(b)?, a.greater_equal(b)?, a.equal(b)?];
        // The sum must wrap before it is divided, though it never reaches memory.
        Ok([&ring[..], &order, &[(a + b)?.floor_divide(2)?]].concat())
    };
    cases.add("types, arithmetic", edge_pairs(dtype), every);
    let mixed = |[a, b]: [&Tensor; 2]| Ok([(a + b)?, (a * 3)?, (a - 1000)?, (a / 255.0)?]);
    cases.add("types, arithmetic: promoted", [any([4100], dtype), any([4100], I8)], mixed).native_only();
    for cube in [[67, 131, 1], [2, 33, 10], [1, 70_001, 1]] {
        let reductions = |[x]: [&Tensor; 1]| Ok([x.sum(1)?, x.max(1)?, x.min(1)?, x.argmax(1)?]);
        cases.add("types, reductions", [any(cube, dtype)], reductions).native_only();
    }
    cases.add("types, reductions: running", [any([3, 301], dtype)], |[x]| x.cumsum(1)).native_only();
    let inputs = [any([7, 5], dtype), indices([50], 7), any([50, 5], dtype)];
    cases.add("types, scatter_add", inputs, |[table, at, updates]| table.scatter_add(at, updates, 0)).native_only();
}

/// Stores that begin and end within a word, whose other elements must survive.
fn memory(cases: &mut Cases, dtype: DType) {
    let parts = [[33, 1], [33, 6], [33, 4]].map(|shape| any(shape, dtype));
    cases.add("types, concat", parts, |parts| Tensor::concat(parts, 1)).exact().values_only();
    let parts = [[4100], [3]].map(|shape| any(shape, dtype));
    cases
        .add("types, concat: vectors and single elements", parts, |parts| Tensor::concat(parts, 0))
        .exact()
        .values_only();
    let update = |[base, part]: [&Tensor; 2]| base.slice_update(1, 3, part);
    cases.add("types, slice_update", [any([5, 9], dtype).dropped(), any([5, 3], dtype)], update).exact().values_only();
    for shape in [[7, 9], [64, 68]] {
        let inputs = [any(shape, dtype).dropped(), any(shape, dtype).seen(View::Sliced)];
        cases.add("types, in place", inputs, |[a, b]| a.maximum(b)).exact().values_only().native_only();
    }
    let inputs = [any([9, 5], dtype), indices([21], 9)];
    cases.add("types, gather", inputs, |[x, at]| x.gather(at, 0)).exact().native_only();
    cases.add("types, sort", [any([2, 1100], dtype)], |[x]| x.argsort(1)).values_only().native_only();
    for count in [20_000, 20_001] {
        cases
            .add("types, windows", [any([count], dtype)], |[x]| x.maximum(x.flip(0)))
            .exact()
            .values_only()
            .in_windows();
    }
}

fn casts(cases: &mut Cases) {
    let to_all = |[x]: [&Tensor; 1]| DType::all().map(|dtype| x.cast(dtype)).collect::<Result<Vec<_>>>();
    let sizes =
        [0.0, 0.9, 1.003_906_25, 1.011_718_75, 127.5, 128.0, 255.9, 257.0, 4e4, 7e4, 3e9, 5e9, 3.4e38, INF, NAN];
    let floats = listed([2 * sizes.len()], &[sizes, sizes.map(|size| -size)].concat());
    let whole = INTEGERS.into_iter().chain([I32]).map(|dtype| edge_pairs(dtype)[1].clone());
    for input in whole.chain([floats.clone().of(BF16), floats, bools([9])]) {
        cases.add("types, cast", [input], to_all).exact().values_only();
    }
    let there_and_back = |[x]: [&Tensor; 1]| x.cast(BF16)?.cast(F32);
    cases.add("types, cast: rounds inside a kernel", [normal([1003])], there_and_back).exact().values_only();
}

fn bfloats(cases: &mut Cases) {
    let of = |shape: &[usize]| any(shape, BF16);
    let terms = Measure::Typical(1.0);
    cases.add("types, map", [of(&[1003]), of(&[1003])], |[a, b]| (a * b)?.tanh()).measured(terms);
    cases.add("types, softmax", [of(&[33, 10])], |[x]| x.softmax(1)).measured(terms);
    for cube in [[9, 1024, 1], [1, 70_001, 1], [2, 33, 10]] {
        cases.add("types, reductions", [of(&cube)], |[x]| Ok([x.sum(1)?, x.max(1)?])).values_only().native_only();
    }
    cases.add("types, reductions: running", [of(&[3, 301])], |[x]| x.cumsum(1)).native_only();
    for [rows, depth, columns] in [[64, 96, 72], [33, 47, 21], [1, 520, 136], [8, 3000, 8]] {
        let inputs = [of(&[rows, depth]), of(&[depth, columns])];
        cases.add("types, matmul", inputs, |[a, b]| a.matmul(b)).native_only();
    }
    let same = || Sliding::new().padding(Padding::Same);
    for [inputs, outputs] in [[8, 16], [3, 5]] {
        let operands = [of(&[2, 9, 10, inputs]), of(&[3, 3, inputs, outputs])];
        cases.add("types, conv", operands, move |[x, filter]| x.conv(filter, &same())).native_only();
    }
    let operands = [of(&[2, 9, 10, 5]), of(&[3, 3, 5, 1])];
    cases.add("types, conv: depthwise", operands, move |[x, filter]| x.depthwise_conv(filter, &same())).native_only();
    cases.add("types, max_pool", [of(&[2, 9, 9, 5])], |[x]| x.max_pool(3, 2, Padding::Same)).exact().native_only();
    for (queries, depth) in [(40, 16), (2, 7)] {
        let operands = [queries, 50, 50].map(|tokens| of(&[1, tokens, 2, depth]));
        let attend = |[q, k, v]: [&Tensor; 3]| q.attention(k, v, &AttentionOptions::new().force_tiled(true));
        cases.add("types, attention", operands, attend).measured(terms).native_only();
    }
}
