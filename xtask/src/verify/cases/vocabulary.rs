//! What language models do with large tables, and with weights that they use many times.

use super::prelude::*;

const WORDS: usize = 50_257;

pub fn cases(cases: &mut Cases) {
    let loss = |[x, labels]: [&Tensor; 2]| x.sparse_cross_entropy(labels)?.mean(..);
    for dtype in [F32, F16] {
        let inputs = [uniform([2, 3, WORDS], -12.0, 12.0).of(dtype), indices([2, 3], WORDS)];
        cases.add("cross-entropy: a vocabulary", inputs, loss).native_only();
    }

    // Some words are far more common than others.
    let common = [0.0, 50_256.0, 262.0, 11.0, 262.0, 262.0, 40_000.0];
    let embed = |[table, words]: [&Tensor; 2]| table.gather(words, 0);
    for words in [indices([8, 256], WORDS), listed([7, 300], &common).of(I32)] {
        cases.add("gather: an embedding", [normal([WORDS, 8]), words.clone()], embed).exact().native_only();
        cases.add("gather: an embedding", [normal([WORDS, 384]), words], embed).exact().long();
    }
    let tied = |[table, words]: [&Tensor; 2]| {
        table.gather(words, 0)?.tanh()?.matmul(&table.transpose()?)?.sparse_cross_entropy(&words.flip(0)?)
    };
    cases.add("gather: a tied embedding", [uniform([5000, 16], -0.5, 0.5), indices([12], 5000)], tied).native_only();

    // The tape gathers the gradients of a much-used weight into one product.
    let recur =
        |state: &Tensor, weight: &Tensor| (0..6).try_fold(state.clone(), |state, _| state.matmul(weight)?.tanh());
    let inputs = |rows| [normal([rows, 12]), uniform([12, 12], -0.4, 0.4)];
    let name = |detail: &str| format!("matmul, shared weight: {detail}");
    cases.add(name("a loop"), inputs(5), move |[x, weight]| recur(x, weight)).second_order().native_only();
    cases.add(name("halves"), inputs(5).map(|input| input.of(F16)), |[x, weight]| {
        (0..5).map(|row| x.slice(0, row..)?.matmul(weight)).collect::<Result<Vec<_>>>()
    });
    let computed = move |[x, weight]: [&Tensor; 2]| recur(x, &weight.sin()?.transpose()?);
    cases.add(name("computed"), inputs(5), computed).second_order().for_the_planner();
    let mixed = move |[x, weight]: [&Tensor; 2]| {
        let unused = x.matmul(weight)?;
        Ok([
            recur(&x.slice(0, ..3)?, weight)?,
            x.matmul(weight)?,
            weight.matmul(weight)?,
            unused.stop_gradient().zeros_like(),
        ])
    };
    cases.add(name("short, tall, unused and on the left"), inputs(1100), mixed).for_the_planner();
}
