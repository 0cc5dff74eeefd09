//! Sorting and top-k.

use super::prelude::*;

/// The order, rising and falling.
fn orders([x]: [&Tensor; 1]) -> Result<[Tensor; 2]> {
    Ok([x.argsort(-1)?, x.top_k(x.dim(-1)?)?.1])
}

pub fn cases(cases: &mut Cases) {
    // Long rows take no merge, one, an even number and an odd number. Ties show whether the order is stable.
    for shape in [[5, 1], [700, 3], [33, 100], [3, 1024], [3, 1025], [2, 4000], [2, 5000], [2, 50_257], [0, 4], [4, 0]]
    {
        cases.add("argsort", [normal(shape)], orders).values_only();
        cases.add("argsort: ties", [coarse(shape)], orders).values_only().native_only();
    }
    cases.add("argsort", [normal([81_920, 9])], orders).values_only().long();
    cases.add("argsort", [normal([1, 3_000_001])], orders).values_only().long();
    let special = [NAN, 0.0, -INF, -0.0, 1.0, -NAN, INF, 0.0, -1.0, 6e-8, -6e-8];
    let limits = [i32::MAX, -1, i32::MIN, 0, 1, i32::MAX, i32::MIN + 1].map(f64::from);
    for shape in [[3, 23], [1, 2500]] {
        for input in [listed(shape, &special), listed(shape, &special).of(F16), listed(shape, &limits).of(I32)] {
            cases.add("argsort: special values", [input], orders).values_only().exact();
        }
    }
    cases.add("argsort", [bools([3, 23])], orders).values_only().native_only();
    for view in [View::Shifted, View::Flipped, View::Broadcast] {
        cases.add("argsort", [normal([3, 23]).seen(view)], orders).values_only().native_only();
    }
    cases.add("sort: every axis", [normal([4, 9, 5])], |[x]| Ok([x.sort(0)?, x.sort(1)?, x.sort(2)?])).exact();
    cases.add("top_k", [normal([2, 50_257])], |[x]| x.top_k(40).map(<[_; 2]>::from)).exact().native_only();
    cases.add("top_k", [normal([3, 4, 10])], |[x]| x.top_k(3)?.0.softmax(-1)).second_order().native_only();
}
