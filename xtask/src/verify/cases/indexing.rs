//! Gathers, scatter-adds and updates of a slice.

use super::prelude::*;

pub fn cases(cases: &mut Cases) {
    // The table, the axis and the indices' shape. Each gradient is a scatter-add.
    let gathers: [(&[usize], usize, &[usize]); 9] = [
        (&[7], 0, &[]),
        (&[7], 0, &[33]),
        (&[1, 5], 0, &[3]),
        (&[65, 256], 0, &[16, 50]),
        (&[5000, 3], 0, &[9]),
        (&[3, 7, 5], 1, &[2, 4]),
        (&[9, 33], 1, &[70]),
        (&[3, 2], 0, &[81_920]),
        (&[4, 3], 0, &[0]),
    ];
    for (table, axis, shape) in gathers {
        cases.add("gather", [normal(table), indices(shape, table[axis])], move |[x, at]| x.gather(at, axis)).exact();
    }
    for table in [normal([9, 5]).of(F16), normal([9, 64]).of(F16), integers([9, 5], -99..99), bools([9, 5])] {
        cases.add("gather", [table, indices([21], 9)], |[x, at]| x.gather(at, 0)).exact();
    }
    for view in View::STRIDED {
        let inputs = [normal([9, 12]).seen(view), indices([3, 7], 9).seen(view)];
        cases.add("gather of views", inputs, |[x, at]| x.gather(at, 0)).exact().native_only();
    }
    let inputs = || [normal([9, 12]), indices([21], 9), normal([12])];
    cases.add("gather: fused", inputs(), |[x, at, b]| (x.gather(at, 0)? + b)?.softmax(1)).second_order().also_unfused();
    cases.add("gather: computed", inputs(), |[x, at, _]| x.exp()?.gather(&((at + 5)? % 9)?, 0)?.sum(0));
    cases.add("gather: of itself", [indices([700], 700).dropped()], |[x]| x.gather(x, 0)? + x);
    for (axis, shape) in [(0, [4, 7, 5]), (1, [3, 9, 5]), (2, [3, 7, 1])] {
        let inputs = [normal([3, 7, 5]), indices(shape, [3, 7, 5][axis])];
        cases.add("take_along_axis", inputs, move |[x, at]| x.take_along_axis(at, axis)).exact();
    }
    cases.add("take_along_axis: argmax", [normal([33, 10])], |[x]| x.take_along_axis(&x.argmax(1)?.expand_dims(1)?, 1));
    cases.add("one_hot", [indices([5, 7], 11)], |[at]| at.one_hot(11)).exact();

    // The base, the axis, where the part starts and its size there.
    let updates = [([2, 9, 16], 1, 5, 1), ([2, 9, 5], 1, 3, 4), ([3, 4, 70], 2, 65, 5), ([4, 3, 8], 0, 0, 4)];
    for (base, axis, start, size) in updates {
        let mut part = base;
        part[axis] = size;
        let update = move |[base, part]: [&Tensor; 2]| base.slice_update(axis, start, part);
        cases.add("slice_update", [normal(base), normal(part)], update).exact();
        cases.add("slice_update: in place", [normal(base).of(F16).dropped(), normal(part).of(F16)], update).exact();
    }
    let inputs = [normal([40, 32]).dropped(), normal([16, 24]), normal([24, 32])];
    cases.add("slice_update: of a product", inputs, |[x, a, b]| x.slice_update(0, 7, &a.matmul(b)?)).also_unfused();
    cases.add("slice_update: overlapping", [normal([9, 6]).dropped(), normal([3, 6])], |[x, part]| {
        let once = x.slice_update(0, 2, &part.softmax(1)?)?;
        once.slice_update(0, 3, part)?.slice_update(0, 1, &x.slice(0, 0..4)?)? + once.sum(0)
    });

    // Each column's indices are sorted by themselves.
    for rows in [2, 900] {
        let inputs = [normal([2, rows, 3]), indices([2, 2500, 3], rows)];
        cases.add("take_along_axis: many", inputs, |[x, at]| x.take_along_axis(at, 1)).exact();
    }

    // `[outer, count, inner]`, and the number of rows.
    let scatters = [
        ([1, 33, 1], 10),
        ([2, 50, 6], 7),
        ([1, 3000, 64], 65),
        ([2, 30, 1100], 40),
        ([1, 30, 8], 3000),
        ([1, 70_001, 2], 1),
        // These are sorted first, with no merge and with several, and the last has long runs.
        ([2, 33, 3], 20_001),
        ([1, 5000, 8], 30_000),
        ([3, 70_001, 5], 3),
    ];
    for (cube @ [outer, count, inner], rows) in scatters {
        let inputs = |make: fn([usize; 3]) -> Input| [make([outer, rows, inner]), indices([count], rows), make(cube)];
        let scatter = |[table, at, updates]: [&Tensor; 3]| table.scatter_add(at, updates, 1);
        cases.add("scatter_add", inputs(normal), scatter).native_only();
        cases.add("scatter_add", inputs(|shape| integers(shape, -999..999)), scatter);
        cases.add("scatter_add", inputs(|shape| normal(shape).of(F16)), scatter).values_only();
    }
}
