//! Elementwise kernels: shapes, views, broadcasting, joining, updates in place, and kernels side by side.

use tinsmith_tensor::Param;

use super::prelude::*;

fn chain([a, b]: [&Tensor; 2]) -> Result<Tensor> {
    (a * b)?.tanh()? + a
}

pub fn cases(cases: &mut Cases) {
    shapes(cases);
    joins(cases);
    updates(cases);
}

fn shapes(cases: &mut Cases) {
    let shapes: [&[usize]; 9] =
        [&[], &[0], &[3, 0, 2], &[1], &[7], &[64, 64], &[33, 67], &[81_920, 3], &[2, 3, 1, 5, 2, 3]];
    for shape in shapes {
        cases.add("map", [normal(shape), normal(shape)], chain).also_unfused();
    }
    for shape in [[1, 1], [5, 7], [64, 68]] {
        cases.add("map", [coarse(shape).of(F16), uniform(shape, -1.0, 1.0).of(F16)], chain);
    }
    // More than 65,535 workgroups, with or without vectors.
    for size in [17_000_001, 68_000_000] {
        cases.add("map", [integers([size], -9..9)], |[x]| x + 1).long();
    }
    for (view, shape) in View::STRIDED.into_iter().flat_map(|view| [(view, [5, 7]), (view, [68, 132])]) {
        cases.add("map of views", [normal(shape).seen(view), normal(shape)], chain);
    }
    let every_view = |x: &[Tensor]| Ok(vec![x[1..].iter().try_fold(x[0].clone(), |sum, x| sum + x)?]);
    for input in [coarse([5, 7]).of(F16), coarse([68, 132]).of(F16), integers([9, 12], -99..99), bools([9, 12])] {
        let inputs = View::STRIDED.map(|view| input.clone().seen(view));
        cases.add_many("map of views", inputs.into(), Box::new(every_view)).exact();
    }
    let pairs: [[&[usize]; 2]; 6] = [
        [&[5, 7], &[]],
        [&[64, 128], &[128]],
        [&[67, 33], &[67, 1]],
        [&[9, 1], &[1, 12]],
        [&[2, 1, 4, 1, 3], &[3, 1, 5, 1]],
        [&[0, 3], &[3]],
    ];
    for [a, b] in pairs {
        cases.add("broadcast", [normal(a), normal(b)], chain).second_order();
    }

    cases.add("copy: permute", [normal([3, 4, 5, 6])], |[x]| x.permute([2, 0, 3, 1])?.flatten()).exact();
    cases.add("copy: transpose", [normal([515, 260])], |[x]| x.transpose()).exact();
    cases.add("copy: reshape", [normal([6, 10]).seen(View::Sliced)], |[x]| x.reshape([4, 15])?.transpose()).exact();
    cases.add("copy: index", [normal([4, 5, 6])], |[x]| x.index(1, -2)?.flip(0)?.slice_step(1, 1.., 3)).exact();
    cases.add("copy: overlapping", [normal([101])], |[x]| x.slice(0, 1..)? * x.slice(0, ..100)).second_order();
    cases.add("map: mixed cuts", [normal([6, 4]), normal([4, 6])], |[a, b]| {
        (a.transpose()?.exp()? + b)?.reshape([3, 8])?.transpose()?.sin()? * b.reshape([8, 3])
    });
    let deep = |[x]: [&Tensor; 1]| (0..100).try_fold(x.clone(), |y, _| (y * 0.5)? + x);
    cases.add("map: longer than one kernel", [normal([35])], deep).values_only();
    let wide = |x: &[Tensor]| Ok(vec![x[1..].iter().try_fold(x[0].clone(), |sum, x| sum + x)?]);
    cases.add_many("map: more inputs than bindings", vec![coarse([35]); 70], Box::new(wide)).exact().values_only();
}

fn joins(cases: &mut Cases) {
    for axis in 0..3 {
        let part = |size| normal([0, 1, 2].map(|other| if other == axis { size } else { other + 3 }));
        let join = move |[a, b, c]: [&Tensor; 3]| Tensor::concat([a.exp()?, b.clone(), (c * 2)?, a.clone()], axis);
        cases.add("concat", [part(1), part(0), part(5)], join).second_order().also_unfused();
    }
    let odd = [normal([3, 5]).of(F16), normal([3, 3]).of(F16), integers([3, 5], -9..9), bools([3, 5])];
    for input in odd.into_iter().chain([normal([64, 128]), normal([301, 515]).seen(View::Transposed)]) {
        cases.add("concat: halves of it", [input], |[x]| Tensor::concat([x, &x.flip(0)?], -1)).exact();
    }
    cases.add("concat: of products and sums", [normal([9, 12]), normal([12, 8])], |[x, w]| {
        Tensor::concat([x.matmul(w)?.tanh()?, x.sum(Keep(1))?, x.softmax(1)?, Tensor::ones([9, 2])?], 1)
    });
    cases.add("concat: nested", [normal([4, 6])], |[x]| {
        let inner = Tensor::concat([x.sin()?, x.cos()?], 0)?;
        Tensor::concat([inner.square()?, inner], 1)
    });
    cases
        .add_many("concat: many", vec![normal([3, 2]); 70], Box::new(|x| Ok(vec![Tensor::concat(x, 1)?])))
        .values_only();
    cases.add("stack", [normal([4, 5]), normal([4, 5])], |[a, b]| Tensor::stack([a, b, a], -1)).exact();
    cases.add("stack", [normal([]), normal([])], |[a, b]| Tensor::stack([a, b], 0)).exact();
    cases.add("pad", [normal([3, 4, 5])], |[x]| x.pad([(1, 0), (0, 0), (2, 3)], -1.5)).exact();
    cases.add("split", [normal([6, 16])], |[x]| {
        let gates = x.split(4, 1)?;
        gates[0].sigmoid()? * gates[3].tanh()? + &gates[1]
    });
    cases.add("split: unstack", [normal([3, 5])], |[x]| x.unstack(0)).exact();
}

fn updates(cases: &mut Cases) {
    for input in [normal([7]), normal([64, 128]), normal([600, 600]), normal([5, 7]).of(F16)] {
        cases
            .add("in place", [input.clone().dropped(), input.dropped()], |[a, b]| Ok([(a + b)?, (a - b)?]))
            .values_only();
    }
    // In each of these, writing over the input would spoil a later read.
    let square = || [normal([260, 260]).dropped()];
    cases.add("in place: transposed", square(), |[x]| x + x.transpose()).values_only();
    cases.add("in place: flipped", square(), |[x]| x.flip(0)? * 2).values_only();
    cases.add("in place: first row", square(), |[x]| x - x.index(0, 0)).values_only();
    cases.add("in place: read again", square(), |[x]| (x * 0.1)?.matmul(x)).values_only();
    cases.add("in place: column means", square(), |[x]| x - x.mean(0)).values_only();
    cases.add("in place: softmax", square(), |[x]| Ok([x.softmax(1)?, x.max(1)?])).values_only();
    for (shape, axis) in [([260, 260], 0), ([260, 260], 1), ([2, 100_000], 1)] {
        let inputs = [normal(shape).dropped(), normal([shape[1 - axis]]).dropped()];
        let running = move |[x, mean]: [&Tensor; 2]| (x - mean.expand_dims(axis))?.square()?.mean(axis)? + mean;
        cases.add(format!("in place: running mean along {axis}"), inputs, running).values_only();
    }

    let shapes: [&[usize]; 6] = [&[784, 128], &[128], &[128, 10], &[10], &[], &[3, 5]];
    let state = |shape| [normal(shape), normal(shape), normal(shape), uniform(shape, 0.1, 1.0)].map(Input::dropped);
    cases.add_many("side by side: Adam", shapes.into_iter().flat_map(state).collect(), Box::new(adam)).values_only();
    let inputs = vec![normal([9, 33]), normal([700]), normal([40, 12]), integers([5, 5], -9..9), normal([3, 40_000])];
    let mixed = |x: &[Tensor]| Ok(vec![x[0].softmax(1)?, x[1].exp()?, x[2].sum(0)?, x[3].max(1)?, x[4].sum(1)?]);
    cases.add_many("side by side: maps and reductions", inputs, Box::new(mixed));
    let many = (1..40).map(|size| normal([size * 3]).dropped()).collect();
    cases.add_many("side by side: many", many, Box::new(|x| x.iter().map(|x| x * 3).collect())).values_only();
}

/// Takes a weight, its gradient and two moments at a time.
fn adam(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    for [weight, gradient, mean, square] in inputs.as_chunks().0 {
        let [weight, mean, square] = [weight, mean, square].map(|x| Param::new(x.clone()));
        let (weight, mean, square) = (weight?, mean?, square?);
        mean.assign(&(mean.value() + (gradient - mean.value())? * 0.1)?)?;
        square.assign(&(square.value() + (gradient.square()? - square.value())? * 0.001)?)?;
        weight.assign(&(weight.value() - (mean.value() * 0.01)? / (square.value().sqrt()? + 1e-7))?)?;
        results.extend([weight, mean, square].map(|param| param.value()));
    }
    Ok(results)
}
