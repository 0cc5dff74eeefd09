//! Reductions by row, by column and split between workers, with what fuses into them; and running sums.

use super::prelude::*;

/// `[outer, extent, inner]`, reduced along the middle: short and long rows, narrow and wide columns, and few long ones.
const CUBES: [[usize; 3]; 11] = [
    [1, 2, 1],
    [5, 3, 1],
    [67, 131, 1],
    [9, 1024, 1],
    [81_920, 3, 1],
    [1, 300_001, 1],
    [3, 40_000, 1],
    [2, 33, 10],
    [2, 500, 256],
    [1, 20_001, 3],
    [1, 9000, 32],
];

pub fn cases(cases: &mut Cases) {
    plain(cases);
    fused(cases);
    running_sums(cases);
}

fn plain(cases: &mut Cases) {
    for cube in CUBES {
        let terms = Measure::Typical((cube[1] as f64).sqrt());
        cases.add("sum", [normal(cube)], |[x]| x.sum(1)).measured(terms);
        cases.add("max and min", [normal(cube)], |[x]| Ok([x.max(1)?, x.min(1)?])).exact().native_only();
        // Integers show any element that is missed or counted twice, and odd ones keep a product from reaching 0.
        let every = |[x]: [&Tensor; 1]| Ok([x.sum(1)?, x.max(1)?, x.min(1)?, ((x * 2)? + 1)?.prod(1)?]);
        cases.add("reduce integers", [integers(cube, -1_000_000..1_000_000)], every);
    }
    for cube in [[5, 3, 1], [9, 1024, 1], [1, 300_001, 1], [2, 33, 10], [1, 9000, 32]] {
        cases.add("sum", [normal(cube).of(F16)], |[x]| Ok([x.sum(1)?, x.max(1)?])).values_only();
    }
    cases.add("sum: past the last whole half", [listed([5000], &[1.0]).of(F16)], |[x]| x.sum(..)).exact();
    cases.add("sum", [uniform([20_000_003], 0.0, 1.0)], |[x]| x.sum(..)).values_only().long();
    cases.add("sum", [uniform([3_000_001, 4], 0.0, 1.0)], |[x]| x.sum(0)).values_only().long();
    cases.add("sum: of one sign", [uniform([1_000_003], 0.0, 1.0)], |[x]| x.sum(..)).values_only();
    cases.add("sum: of one sign", [uniform([250_001, 4], 0.0, 1.0)], |[x]| x.sum(0)).values_only();
    for view in View::STRIDED {
        cases.add("sum of views", [normal([36, 68]).seen(view)], |[x]| Ok([x.sum(0)?, x.sum(1)?])).native_only();
        cases.add("sum of views: all", [coarse([3, 5, 7]).seen(view)], |[x]| x.sum(..)).exact().values_only();
    }
    cases.add("sum: apart", [normal([3, 4, 5, 6])], |[x]| Ok([x.sum([0, 2])?, x.sum(Keep([1, 3]))?])).second_order();
    cases.add("norm", [normal([5, 7])], |[x]| x.norm(-1)).second_order().native_only();
    cases.add("sum: empty", [normal([0, 3])], |[x]| Ok([x.sum(0)?, x.sum(1)?, x.prod(0)?, x.max(1)?]));
    cases.add("sum: rank 0", [normal([])], |[x]| Ok([x.sum(..)?, x.mean(..)?, x.max(..)?]));

    cases.add("prod", [uniform([7, 9, 5], 0.5, 1.5)], |[x]| Ok([x.prod(1)?, x.prod(2)?])).second_order();
    cases.add("prod: zeros", [integers([40, 4], -2..3).of(F32)], |[x]| x.prod(1)).exact();
    cases.add("max and min: ties", [integers([9, 33], 0..4).of(F32)], |[x]| Ok([x.max(1)?, x.min(0)?])).at_kinks();
    let mut rare = vec![1.5; 211];
    (rare[3], rare[100], rare[150], rare[210]) = (-INF, NAN, INF, -2.0);
    for (shape, axis) in [([31, 37], 1), ([37, 31], 0), ([2, 40_000], 1)] {
        let every = move |[x]: [&Tensor; 1]| Ok([x.sum(axis)?, x.max(axis)?, x.min(axis)?, x.argmax(axis)?]);
        cases.add("max and min: special values", [listed(shape, &rare)], every).exact().values_only();
    }
    cases
        .add("max and min: all infinite", [listed([2, 1], &[-INF, INF])], |[x]| {
            let wide = x.broadcast_to([2, 37])?;
            Ok([wide.max(1)?, wide.min(1)?])
        })
        .exact()
        .values_only();
    for input in [normal([33, 10]), normal([3, 40_000]), integers([67, 131], 0..9), coarse([9, 12]).of(F16)] {
        cases.add("argmax and argmin", [input], |[x]| Ok([x.argmax(1)?, x.argmin(0)?]));
    }
    // Each pass works the values out again, and must get the same bits for the greatest to be found.
    for shape in [[67, 10], [9, 1024]] {
        let inputs = [normal(shape), normal(shape), normal([shape[1]])];
        cases.add("argmax and argmin: computed", inputs, |[a, b, c]| (a * b + c)?.argmax(1));
    }
    cases.add("any and all", [bools([67, 3])], |[x]| Ok([x.any(1)?, x.all(1)?, x.sum(0)?, x.max(..)?]));
}

fn fused(cases: &mut Cases) {
    for (shape, axis) in [([32, 10], 1), ([32, 128], 0), ([67, 131], 0), ([3, 40_000], 1), ([20_001, 3], 0)] {
        let inputs = || [normal(shape), normal(shape)];
        let error = move |[a, b]: [&Tensor; 2]| (a - b)?.square()?.mean(axis)?.sqrt();
        cases.add(format!("fused reduce: before and after, along {axis}"), inputs(), error).also_unfused();
        cases
            .add(format!("fused reduce: keeps its elements, along {axis}"), inputs(), move |[a, b]| {
                let product = (a * b)?;
                Ok([product.abs()?.sum(axis)?, product.max(axis)?, product])
            })
            .values_only();
    }
    for input in [normal([9, 33]), normal([4, 6, 8]), normal([9, 33]).of(F16)] {
        cases.add("mean and variance", [input], |[x]| Ok([x.mean(0)?, x.var(-1)?, x.std(..)?]));
    }
    cases.add("mean and variance: large mean", [uniform([9, 768], 999.0, 1001.0)], |[x]| x.var(1)).values_only();
    cases.add("fused reduce: of a broadcast", [normal([9, 1]), normal([33])], |[a, b]| {
        Ok([(a * b)?.cos()?.sum(1)?, a.exp()?.broadcast_to([9, 33])?.sum(1)?])
    });
}

fn running_sums(cases: &mut Cases) {
    for cube in [[1, 1, 1], [3, 7, 5], [67, 131, 1], [2, 300, 260], [0, 3, 2]] {
        cases.add("cumsum", [normal(cube)], |[x]| x.cumsum(1)).second_order();
    }
    for input in [integers([2, 70_001], -99..99), integers([81_920, 3], -99..99), bools([3, 9])] {
        cases.add("cumsum", [input], |[x]| x.cumsum(1));
    }
    cases.add("cumsum", [normal([3, 301]).of(F16)], |[x]| x.cumsum(1));
    cases.add("cumsum: of one sign", [uniform([100_003], 0.0, 1.0)], |[x]| x.cumsum(0)).values_only();
    for view in [View::Transposed, View::Shifted] {
        cases.add("cumsum", [normal([5, 7]).seen(view)], |[x]| x.cumsum(0));
    }
}
