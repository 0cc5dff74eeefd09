//! Kernels that pass over each row several times: softmax, its relatives, and normalization.

use super::prelude::*;

const SHAPES: [[usize; 2]; 8] =
    [[1, 1], [32, 10], [67, 131], [20, 768], [81_920, 3], [3, 50_257], [64, 16_500], [0, 5]];

fn layer_norm([x, scale, offset]: [&Tensor; 3]) -> Result<Tensor> {
    let centred = (x - x.mean(Keep(-1)))?;
    let spread = (centred.square()?.mean(Keep(-1))? + 1e-3)?.rsqrt()?;
    centred * spread * scale + offset
}

pub fn cases(cases: &mut Cases) {
    for shape @ [rows, classes] in SHAPES {
        let softmax = cases.add("softmax", [normal(shape)], |[x]| x.softmax(-1));
        if rows * classes > 1_000_000 {
            softmax.values_only();
            continue;
        }
        let inputs = [normal(shape), indices([rows], classes)];
        cases.add("cross-entropy", inputs, |[x, labels]| x.sparse_cross_entropy(labels));
    }
    cases.add("softmax", [normal([1, 6_000_001])], |[x]| x.softmax(-1)).values_only().long();
    for shape @ [_, width] in [[5, 7], [20, 768]] {
        cases.add("log_softmax", [normal(shape)], |[x]| x.log_softmax(-1)).second_order().native_only();
        cases.add("logsumexp", [normal(shape)], |[x]| x.logsumexp(-1)).second_order().native_only();
        cases.add("layer norm", [normal(shape), normal([width]), normal([width])], layer_norm).also_unfused();
    }
    cases.add("layer norm", [normal([2, 3, 5]), normal([5]), normal([5])], layer_norm).second_order().native_only();
    cases.add("softmax: inner axes", [normal([3, 5, 7])], |[x]| Ok([x.softmax(0)?, x.softmax(1)?])).second_order();
    cases.add("logsumexp: several axes", [normal([3, 5, 7])], |[x]| x.logsumexp([0, 2])).native_only();
    for view in View::STRIDED {
        cases.add("softmax", [normal([9, 36]).seen(view)], |[x]| x.softmax(-1)).values_only().native_only();
    }
    let inputs = [normal([3, 5, 7]).seen(View::Transposed), indices([3, 5], 7).seen(View::Sliced)];
    cases.add("cross-entropy: mean", inputs, |[x, labels]| x.sparse_cross_entropy(labels)?.mean(..)).second_order();

    let relatives = |[x]: [&Tensor; 1]| Ok([x.softmax(-1)?, x.log_softmax(-1)?, x.logsumexp(-1)?]);
    for shape @ [rows, classes] in [[5, 7], [20, 768]] {
        cases.add("softmax", [normal(shape).of(F16)], |[x]| x.softmax(-1));
        cases.add("cross-entropy", [normal(shape).of(F16), indices([rows], classes)], |[x, y]| {
            x.sparse_cross_entropy(y)
        });
    }
    cases.add("softmax: relatives", [normal([5, 7]).of(F16)], relatives).measured(Measure::Typical(1.0));
    cases.add("softmax: huge logits", [uniform([9, 33], -1e4, 1e4)], relatives).values_only();
    // Contracted with the subtraction of the maximum, the product would leave a huge remainder in the exponent.
    let scaled = |[x]: [&Tensor; 1]| (x * 0.3)?.softmax(-1);
    cases.add("softmax: huge scaled logits", [uniform([9, 33], -1e12, 1e12)], scaled).values_only();
    let masked = [0.5, -INF, 1.0, -INF, -INF, -INF, 2.0, NAN, 1.0, INF, 0.0, 1.0, -1e30, -1e30, -1e30];
    cases.add("softmax: special values", [listed([5, 3], &masked)], relatives).values_only();
    cases.add("softmax: masked", [normal([2, 9, 9])], |[x]| {
        let positions = Tensor::arange(9)?;
        positions.expand_dims(1)?.greater_equal(&positions)?.select(x * 0.5, f32::NEG_INFINITY)?.softmax(-1)
    });
}
