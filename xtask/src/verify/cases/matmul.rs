//! Matrix products, in every transposition, with what fuses into their results.

use super::prelude::*;

const FLIPS: [[View; 2]; 4] = [
    [View::Packed, View::Packed],
    [View::Packed, View::Transposed],
    [View::Transposed, View::Packed],
    [View::Transposed, View::Transposed],
];

fn product([a, b]: [&Tensor; 2]) -> Result<Tensor> {
    a.matmul(b)
}

/// Coarse operands and a bias between their steps keep every sum off the kink.
fn dense([x, weight, bias]: [&Tensor; 3]) -> Result<Tensor> {
    (x.matmul(weight)? + bias)?.relu()
}

pub fn cases(cases: &mut Cases) {
    shapes(cases);
    epilogues(cases);
}

fn shapes(cases: &mut Cases) {
    let sizes = [
        [1, 1, 1],
        [3, 5, 7],
        [32, 784, 128],
        [32, 128, 10],
        [1, 300, 257],
        [257, 300, 1],
        [130, 1, 67],
        [4, 20_001, 5],
        [257, 129, 263],
        [0, 3, 4],
        [3, 0, 4],
    ];
    for [m, k, n] in sizes {
        cases.add("matmul", [normal([m, k]), normal([k, n])], product);
    }
    // Large enough for the largest tiles, whole and ragged. Gradients are the other transpositions.
    for [m, k, n] in [[1024, 64, 1024], [1283, 35, 1411]] {
        cases.add("matmul", [normal([m, k]), normal([k, n])], product).values_only();
    }
    for ([a, b], [m, k, n]) in
        FLIPS.into_iter().flat_map(|flips| [(flips, [2048, 512, 2048]), (flips, [2051, 259, 2181])])
    {
        cases.add("matmul", [normal([m, k]).seen(a), normal([k, n]).seen(b)], product).values_only().long();
    }
    for view in View::STRIDED {
        cases.add("matmul of views", [normal([36, 20]).seen(view), normal([20, 44]).seen(view)], product).values_only();
    }
    let batches: [[&[usize]; 2]; 8] = [
        [&[3, 5, 7], &[3, 7, 4]],
        [&[2, 3, 36, 20], &[20, 12]],
        [&[5, 7], &[3, 7, 4]],
        [&[2, 1, 5, 7], &[3, 7, 4]],
        [&[7], &[7]],
        [&[7], &[2, 7, 3]],
        [&[2, 3, 7], &[7]],
        [&[0, 5, 7], &[0, 7, 4]],
    ];
    for [a, b] in batches {
        cases.add("batched matmul", [normal(a), normal(b)], product).native_only();
    }
    cases.add("batched matmul", [normal([81_920, 2, 3]), normal([81_920, 3, 2])], product).values_only().long();
    cases.add("batched matmul: heads", [normal([2, 9, 3, 8]), normal([2, 9, 3, 8])], |[q, k]| {
        (q.permute([0, 2, 1, 3])?.matmul(&k.permute([0, 2, 3, 1])?)? * 0.35)?.softmax(-1)
    });
    cases.add("matmul: with itself", [normal([9, 13])], |[x]| x.matmul(&x.transpose()?)).second_order();
    // Padding that is multiplied by zero, rather than skipped, would spread these.
    let mut rare = vec![0.5; 101];
    (rare[7], rare[100]) = (INF, NAN);
    cases.add("matmul: special values", [listed([35, 19], &rare), coarse([19, 37])], product).exact().values_only();
    for [m, k, n] in [[3, 5, 7], [36, 132, 68], [4, 5000, 5]] {
        cases.add("matmul", [normal([m, k]).of(F16), normal([k, n]).of(F16)], product);
    }
}

fn epilogues(cases: &mut Cases) {
    for [a, b] in FLIPS {
        for [m, k, n] in [[67, 35, 41], [64, 128, 96]] {
            let inputs = [coarse([m, k]).seen(a), coarse([k, n]).seen(b), uniform([n], 0.001, 0.003)];
            cases.add("dense", inputs, dense).also_unfused();
        }
        let inputs = [normal([35, 20]).seen(a), normal([20, 12]).seen(b), normal([12])].map(|input| input.of(F16));
        cases.add("dense", inputs, dense).values_only();
    }
    let layer = || [uniform([33, 20], -0.5, 0.5), normal([20, 12]), normal([12])];
    cases.add("dense: gelu", layer(), |[x, w, b]| (x.matmul(w)? + b)?.gelu()).second_order();
    cases.add("dense: keeps every stage", layer(), |[x, w, b]| {
        let product = x.matmul(w)?;
        let sum = (&product + b)?;
        Ok([sum.tanh()?, sum.greater(0.0)?, sum, product])
    });
    let inputs = [normal([33, 20]), normal([20, 12]), normal([33, 12]).seen(View::Transposed), normal([33, 1])];
    cases.add("dense: residual", inputs, |[x, w, skip, scale]| x.matmul(w)? * scale + skip);
    cases.add("dense: reshaped", [normal([12, 7]), normal([7, 10]), normal([4, 1, 2, 1])], |[x, w, b]| {
        x.matmul(w)?.reshape([4, 3, 2, 5])? + b
    });
    let inputs = [normal([36, 36]).dropped(), normal([36, 36]).dropped()];
    cases.add("dense: adds its own operand", inputs, |[x, w]| x.matmul(w)? + x + w).values_only();
    let inputs =
        [coarse([32, 784]), coarse([784, 128]), uniform([128], 0.001, 0.003), normal([128, 10]), indices([32], 10)];
    cases
        .add("dense: a whole model", inputs, |[x, w, b, out, labels]| {
            let hidden = dense([x, w, b])?.dropout(0.2, &mut tinsmith_tensor::Random::new(0))?;
            (hidden.matmul(out)? * 0.02)?.sparse_cross_entropy(labels)?.mean(..)
        })
        .also_unfused();
}
