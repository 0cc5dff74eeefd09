//! Tensors that are larger than one binding. With bindings of 16 KiB these take from two to six.

use super::prelude::*;

pub fn cases(cases: &mut Cases) {
    let tied = |[table, words]: [&Tensor; 2]| {
        table.gather(words, 0)?.tanh()?.matmul(&table.transpose()?)?.sparse_cross_entropy(&words.flip(0)?)
    };
    let table = |shape: [usize; 2]| uniform(shape, -0.5, 0.5);
    // Rows of 13 straddle the windows' edges, and rows of 16 are loaded several elements at a time.
    let embed = |[table, words]: [&Tensor; 2]| table.gather(words, 0);
    for table in [table([1001, 13]), table([1400, 16]).of(F16)] {
        let words = indices([40], table.shape[0]);
        cases.add("windows: an embedding", [table, words], embed).exact().in_windows();
    }
    cases.add("windows: tied", [table([1400, 16]), indices([12], 1400)], tied).in_windows();
    cases.add("windows: tied", [table([1001, 13]), indices([12], 1001)], tied).in_windows().long();
    // One operation, since the roundings of a chain of halves add up to more than the limit on any device.
    let inputs = [table([12, 16]).of(F16), table([1400, 16]).of(F16)];
    cases.add("windows: an output layer", inputs, |[x, table]| x.matmul(&table.transpose()?)).in_windows();
    cases.add("windows: a cast", [table([1400, 16])], |[x]| x.cast(F16)).values_only().in_windows();
    let many = [(); 4].map(|()| table([1400, 16]));
    let update = |[weight, gradient, mean, variance]: [&Tensor; 4]| {
        let (mean, variance) = ((mean * 0.9 + (gradient * 0.1)?)?, (variance.abs()? + gradient.square()?)?);
        Ok([(weight - (&mean / (variance.sqrt()? + 0.1)?)?)?, mean, variance])
    };
    cases.add("windows: more than fit one kernel", many.clone(), update).values_only().in_windows().long();
    cases.add("windows: in place", many.map(Input::dropped), update).values_only().in_windows();
    let others = |[x]: [&Tensor; 1]| {
        let joined = Tensor::concat([&x.slice(0, 900..)?, &x.transpose()?.reshape(x.shape())?], 0)?;
        Ok([joined, x.sum(0)?, x.square()?.sum(..)?, x.cumsum(0)?])
    };
    cases.add("windows: other kernels", [table([1001, 13])], others).values_only().in_windows();
}
