//! Tensors that are larger than one binding. With bindings of 16 KiB these take from two to six.

use super::prelude::*;

pub fn cases(cases: &mut Cases) {
    let tied = |[table, words]: [&Tensor; 2]| {
        table.gather(words, 0)?.tanh()?.matmul(&table.transpose()?)?.sparse_cross_entropy(&words.flip(0)?)
    };
    let table = |shape: [usize; 2]| uniform(shape, -0.5, 0.5);
    // Rows of 13 straddle the windows' edges, and rows of 16 are loaded several elements at a time.
    for (shape, dtype) in [([1001, 13], F32), ([1400, 16], F32), ([1400, 16], F16)] {
        let inputs = [table(shape).of(dtype), indices([40], shape[0])];
        cases.add("windows: an embedding", inputs, |[table, words]| table.gather(words, 0)).exact().in_windows();
        cases.add("windows: tied", [table(shape).of(dtype), indices([12], shape[0])], tied).in_windows();
    }
    cases
        .add("windows: casts", [table([1001, 13])], |[x]| Ok([x.cast(F16)?, (x * 99.0)?.cast(I32)?]))
        .values_only()
        .in_windows();
    cases.add("windows: casts", [table([1400, 16]).of(F16)], |[x]| x.cast(F32)).exact().in_windows();
    let many = [(); 4].map(|()| table([1400, 16]));
    let update = |[weight, gradient, mean, variance]: [&Tensor; 4]| {
        let (mean, variance) = ((mean * 0.9 + (gradient * 0.1)?)?, (variance.abs()? + gradient.square()?)?);
        Ok([(weight - (&mean / (variance.sqrt()? + 0.1)?)?)?, mean, variance])
    };
    cases.add("windows: more than fit one kernel", many.clone(), update).values_only().in_windows();
    cases.add("windows: in place", many.map(Input::dropped), update).values_only().in_windows();
    let others = |[x]: [&Tensor; 1]| {
        let joined = Tensor::concat([&x.slice(0, 900..)?, &x.transpose()?.reshape(x.shape())?], 0)?;
        Ok([joined, x.sum(0)?, x.square()?.sum(..)?, x.cumsum(0)?])
    };
    cases.add("windows: other kernels", [table([1001, 13])], others).values_only().in_windows();

    // GPT-2's table, which passes the 128 MiB that some adapters allow.
    cases.add("gather: a tied embedding", [uniform([50_257, 768], -0.1, 0.1), indices([2], 50_257)], tied).long();
}
