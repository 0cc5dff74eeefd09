//! Pooling and resizing.

use tinsmith_tensor::Interpolation::{Bilinear, Nearest};
use tinsmith_tensor::Padding::{self, Explicit, Same, Valid};

use super::prelude::*;

/// The input's shape, the window's, the strides and the padding.
type Pooling = (&'static [usize], &'static [usize], &'static [usize], Padding);

pub fn cases(cases: &mut Cases) {
    pooling(cases);
    resizing(cases);
}

fn pooling(cases: &mut Cases) {
    let rows: [Pooling; _] = [
        (&[9, 24, 24, 64], &[2], &[2], Valid),
        (&[2, 11, 9, 5], &[3], &[2], Same),
        (&[2, 12, 12, 8], &[3], &[2], Explicit(vec![(1, 1); 2])),
        (&[2, 7, 8, 1], &[2, 4], &[1], Same),
        (&[2, 11, 11, 4], &[2], &[4, 3], Valid),
        (&[2, 3, 4, 1100], &[2], &[1], Valid),
        (&[3, 41, 12], &[5], &[3], Same),
        (&[2, 5, 6, 7, 3], &[2, 3, 2], &[2, 1, 2], Same),
        (&[0, 4, 4, 3], &[2], &[2], Valid),
    ];
    for (index, (shape, size, strides, padding)) in rows.into_iter().enumerate() {
        let detail = format!("{size:?} by {strides:?} {padding:?}");
        for dtype in [F32, F16].into_iter().take(if index < 2 { 2 } else { 1 }) {
            let (input, [first, second]) = (normal(shape).of(dtype), [padding.clone(), padding.clone()]);
            let max = move |[x]: [&Tensor; 1]| x.max_pool(size, strides, first.clone());
            let average = move |[x]: [&Tensor; 1]| x.average_pool(size, strides, second.clone());
            cases.add(format!("max_pool: {detail}"), [input.clone()], max).exact();
            let case = cases.add(format!("average_pool: {detail}"), [input], average);
            if index >= 2 {
                case.native_only();
            }
        }
    }
    let overlapping = |x: &Tensor| x.max_pool(3, 2, Same);
    cases.add("max_pool: ties", [coarse([2, 9, 9, 4])], move |[x]| overlapping(x)).exact().at_kinks().native_only();
    // Which element won shows in the gradient.
    let special = [-INF, -INF, -INF, -0.0, 0.0, -1.0, NAN, 2.0, -NAN, INF, INF, -3.0, -INF];
    for channels in [1, 4] {
        let input = listed([2, 39, channels], &special);
        cases.add("max_pool: special values", [input], |[x]| x.max_pool(2, 1, Same)).exact().at_kinks();
    }
    let input = || normal([2, 7, 6, 4]);
    cases.add("max_pool: tanh", [input()], move |[x]| overlapping(&x.tanh()?)?.square()).second_order().native_only();
    cases.add("average_pool: tanh", [input()], |[x]| x.average_pool(3, 2, Same)?.tanh()).second_order().native_only();
    for input in [input().seen(View::Transposed), normal([2, 3, 5, 3]).seen(View::Shifted)] {
        cases.add("max_pool", [input], move |[x]| overlapping(x)).exact().native_only();
    }
    // More taps than some drivers let a loop go round.
    let whole = || [uniform([1, 260, 260, 4], 0.0, 1.0)];
    cases.add("max_pool: one window", whole(), |[x]| x.max_pool(260, 1, Valid)).exact().values_only().native_only();
    cases.add("average_pool: one window", whole(), |[x]| x.average_pool(260, 1, Valid)).values_only().long();
}

fn resizing(cases: &mut Cases) {
    let rows: [(&[usize], &[usize]); _] =
        [(&[2, 5, 4, 8], &[10, 12]), (&[2, 9, 4, 3], &[4, 7]), (&[2, 1, 3], &[5]), (&[1, 3, 4, 5, 2], &[4, 4, 2])];
    for (interpolation, kernel) in [(Nearest, "resize nearest"), (Bilinear, "resize bilinear")] {
        for (index, (shape, sizes)) in rows.into_iter().enumerate() {
            let resize = move |[x]: [&Tensor; 1]| x.resize(sizes, interpolation);
            let case = cases.add(format!("{kernel}: to {sizes:?}"), [normal(shape)], resize).native_only();
            if index >= 2 {
                case.for_the_planner();
            }
            if index == 0 {
                let far = move |[x]: [&Tensor; 1]| x.resize([47, 3], interpolation)?.tanh();
                cases.add(format!("{kernel}: to [47, 3]"), [normal([1, 5, 17, 2])], far).second_order().native_only();
            }
            if index == 1 {
                let input = normal(shape).of(F16).seen(View::Transposed);
                cases.add(format!("{kernel}: to {sizes:?}"), [input], resize).native_only();
            }
        }
    }
}
