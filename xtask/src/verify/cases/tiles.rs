//! Products at sizes for which a GPU takes its special tiles: split sums, a few rows or columns, and matrix units.

use tinsmith_tensor::{Padding, Sliding};

use super::prelude::*;

fn layer([x, weight, bias]: [&Tensor; 3]) -> Result<Tensor> {
    x.matmul(weight)? + bias
}

pub fn cases(cases: &mut Cases) {
    use View::{Packed, Transposed};
    let rows = [
        ("long sums", [9, 20_000, 32], [Transposed, Packed], F32),
        ("long sums", [64, 6000, 63], [Transposed, Packed], F32),
        ("long sums", [64, 8192, 128], [Transposed, Packed], F16),
        ("one row", [1, 768, 520], [Packed, Packed], F32),
        ("one row", [1, 768, 521], [Packed, Transposed], F16),
        ("one row", [1, 40_001, 16], [Packed, Packed], F16),
        ("a few rows", [3, 520, 520], [Packed, Transposed], F32),
        ("a few rows", [4, 515, 520], [Transposed, Packed], F16),
        ("one column", [520, 768, 1], [Packed, Packed], F32),
        ("a few columns", [521, 515, 3], [Transposed, Packed], F32),
        ("narrow", [8500, 72, 44], [Packed, Packed], F32),
        ("narrow", [8500, 67, 45], [Transposed, Transposed], F32),
        ("narrow", [16_500, 64, 90], [Packed, Transposed], F16),
        ("narrow", [16_500, 64, 40], [Packed, Packed], F16),
        ("padded", [643, 645, 651], [Packed, Transposed], F32),
        ("matrix units", [512, 256, 512], [Packed, Packed], F16),
        ("matrix units", [500, 264, 509], [Packed, Transposed], F16),
        ("matrix units", [509, 257, 500], [Transposed, Packed], F16),
        ("matrix units", [1020, 28, 64], [Packed, Transposed], F16),
        ("matrix units", [250, 128, 120], [Transposed, Transposed], F16),
        ("matrix units", [60, 200, 120], [Packed, Packed], F16),
    ];
    for (detail, [m, k, n], [a, b], dtype) in rows {
        let inputs = [normal([m, k]).seen(a), normal([k, n]).seen(b), normal([n])].map(|input| input.of(dtype));
        cases.add(format!("product tiles: {detail}"), inputs, layer).values_only();
    }

    let inputs = [normal([701, 643]).seen(Transposed), normal([643, 603]), normal([603])].map(|input| input.of(F16));
    cases.add("product tiles: padded", inputs, layer).values_only().long();
    // So many rows and terms take a card's tile of 96 rows.
    for (depth, order) in [(2048, Transposed), (2051, Packed)] {
        let inputs = [normal([4200, depth]), normal([depth, 766]).seen(order), normal([766])];
        cases.add("product tiles: tall", inputs, layer).values_only().long();
    }
    let inputs = [normal([3, 20, 4000]), normal([3, 4000, 12]), normal([3, 1, 12])];
    cases.add("product tiles: batches of long sums", inputs, layer).values_only();
    // The epilogue reads an operand that the product loads eight halves at a time.
    let inputs = [normal([256, 256]).of(F16), normal([256, 256]).of(F16)];
    cases.add("product tiles: residual", inputs, |[x, weight]| x.matmul(weight)? + x).values_only();
    // A card takes its largest tiles for the first two, and finishes their sums in a loop.
    for ([m, k, n], is_long) in [([16_300, 256, 256], true), ([4200, 3072, 768], true), ([8500, 40, 60], false)] {
        // Scaled as a layer's weights are. Far larger sums would round by more than the limit allows where GELU makes them small.
        let bound = (3.0 / k as f64).sqrt();
        let inputs = [normal([m, k]), uniform([k, n], -bound, bound), normal([n]), normal([m, n])];
        let block = |[x, weight, bias, residual]: [&Tensor; 4]| layer([x, weight, bias])?.gelu()? + residual;
        cases.add("product tiles: a long epilogue", inputs, block).values_only().long = is_long;
    }
    // Split sums are added up beside later kernels: those that need none of them, or that fill the same tensor.
    for dtype in [F32, F16] {
        let sums = |[x, y]: [&Tensor; 2]| {
            let [first, second] = [x.transpose()?.matmul(y)?, y.transpose()?.matmul(&x.tanh()?)?];
            let joined = Tensor::concat([&y.sum(Keep(0))?, &first, &x.square()?.sum(Keep(0))?, &second], 0)?;
            let updated = x.transpose()?.matmul(x)?.slice_update(0, 4, &y.max(Keep(0))?)?;
            Ok([joined, updated, (x * y.mean(Keep(0))?)?])
        };
        let inputs = [normal([9000, 32]).of(dtype), normal([9000, 32]).of(dtype)];
        cases.add("product tiles: split sums among other work", inputs, sums).values_only();
    }
    // The product makes its own row, and a later kernel reads that too.
    for (length, dtype) in [(768, F16), (1284, F32), (40, F32)] {
        let inputs = [normal([1, length]), normal([length, 250]), normal([250])].map(|input| input.of(dtype));
        let normed = |[x, weight, bias]: [&Tensor; 3]| {
            let row = x.softmax(1)?;
            Ok([layer([&row, weight, bias])?, row, x.clone()])
        };
        cases.add("product tiles: one row, made on the way", inputs, normed).values_only();
    }
    let mut rare = vec![0.5; 1001];
    (rare[7], rare[1000]) = (INF, NAN);
    let inputs = [listed([250, 72], &rare).of(F16), coarse([72, 120]).of(F16)];
    cases.add("product tiles: special values", inputs, |[a, b]| a.matmul(b)).exact().values_only();

    for (x, filter, stride) in [([4, 20, 20, 32], [3, 3, 32, 64], 2), ([4, 24, 24, 3], [5, 5, 3, 64], 1)] {
        let sliding = Sliding::new().padding(Padding::Same).strides(stride);
        let inputs = [normal(x).of(F16), normal(filter).of(F16)];
        cases.add("product tiles: conv", inputs, move |[x, filter]| x.conv(filter, &sliding));
    }
    let sliding = Sliding::new().padding(Padding::Same).strides(2);
    let inputs = [normal([22, 30, 30, 35]).of(F16), normal([3, 3, 35, 45]).of(F16)];
    cases.add("product tiles: padded conv", inputs, move |[x, filter]| x.conv(filter, &sliding)).long();
}
