//! Attention, in its tiled and its unfused form.

use tinsmith_tensor::{AttentionOptions, DType, Random};

use super::prelude::*;
use crate::verify::case::Case;

/// The operands are standard normal, so the terms of every sum are about this large. A late query's result is the
/// mean of many values, and far smaller than an early one's.
const TERMS: Measure = Measure::Typical(1.0);

/// `[batch, queries, keys]`, `[heads, kv_heads]` and `[depth, value_depth]`.
#[derive(Clone, Copy)]
struct Shape([usize; 3], [usize; 2], [usize; 2]);

impl Shape {
    fn operands(self, dtype: DType) -> [Input; 3] {
        let Self([batch, queries, keys], [heads, kv_heads], [depth, value_depth]) = self;
        [[batch, queries, heads, depth], [batch, keys, kv_heads, depth], [batch, keys, kv_heads, value_depth]]
            .map(|shape| normal(shape).of(dtype))
    }
}

fn tiled() -> AttentionOptions {
    AttentionOptions::new().force_tiled(true)
}

fn dropping(options: AttentionOptions) -> AttentionOptions {
    options.dropout(0.25, &mut Random::new(7))
}

fn add<'a>(cases: &'a mut Cases, what: &str, inputs: [Input; 3], options: AttentionOptions) -> &'a mut Case {
    cases.add(format!("attention: {what}"), inputs, move |[q, k, v]| q.attention(k, v, &options)).measured(TERMS)
}

fn add_masked<'a>(
    cases: &'a mut Cases,
    what: &str,
    inputs: [Input; 3],
    mask: Input,
    options: AttentionOptions,
) -> &'a mut Case {
    let [query, key, value] = inputs;
    let function = move |[q, k, v, mask]: [&Tensor; 4]| q.attention(k, v, &options.clone().mask(mask));
    cases.add(format!("attention: {what}"), [query, key, value, mask], function).measured(TERMS)
}

pub fn cases(cases: &mut Cases) {
    tiles(cases);
    few_queries(cases);
    forms(cases);
    extremes(cases);
    biases(cases);
}

fn biases(cases: &mut Cases) {
    for (dtype, queries) in [(F32, 67), (F16, 67), (F32, 2)] {
        let [query, key, value] = Shape([2, queries, 70], [4, 2], [16, 8]).operands(dtype);
        let biased = |[q, k, v, bias]: [&Tensor; 4]| q.attention(k, v, &tiled().causal(true).offset(9).bias(bias));
        let inputs = [query, key, value, normal([4, queries, 70]).of(dtype)];
        cases.add("attention: bias", inputs, biased).measured(TERMS).native_only();
    }
    let both = |[q, k, v, bias, mask]: [&Tensor; 5]| {
        let options = dropping(AttentionOptions::new().scale(-0.7).bias(bias).mask(mask));
        let form = |tiled| q.attention(k, v, &options.clone().force_tiled(tiled));
        Ok([form(true)?, form(false)?])
    };
    let [query, key, value] = Shape([2, 9, 11], [4, 2], [5, 3]).operands(F32);
    let inputs = [query.clone(), key.clone(), value.clone(), normal([9, 11]), bools([2, 1, 1, 11])];
    cases.add("attention: bias and mask", inputs, both).measured(TERMS).second_order().for_the_planner();
    // The first query sees no key.
    let hiding = [&[-INF, -3e38].repeat(6)[..11], &[0.5, -INF, -1e9, 2.0, -3e38, 0.0, 1.0]].concat();
    let biased = |[q, k, v, bias]: [&Tensor; 4]| q.attention(k, v, &tiled().bias(bias));
    let inputs = [query, key, value, listed([9, 11], &hiding)];
    cases.add("attention: bias that hides", inputs, biased).measured(TERMS).at_kinks().native_only();
}

fn tiles(cases: &mut Cases) {
    let plain = Shape([2, 150, 150], [2, 2], [64, 64]);
    let ragged = Shape([2, 67, 131], [4, 2], [7, 70]);
    for dtype in [F32, F16] {
        add(cases, "causal", plain.operands(dtype), tiled().causal(true)).native_only();
        let everything = dropping(tiled().causal(true).offset(37).scale(0.3));
        add_masked(cases, "every option", ragged.operands(dtype), bools([2, 4, 67, 131]), everything);
    }
    add(cases, "deep", Shape([2, 70, 33], [3, 3], [136, 132]).operands(F32), tiled()).native_only();
    add(cases, "deep", Shape([2, 70, 33], [3, 3], [136, 132]).operands(F16), tiled()).long();
    // Later keys score far more than earlier ones, so the sums are rescaled again and again.
    let rising =
        |[query, key, value, growth]: [&Tensor; 4]| query.abs()?.attention(&(key.abs()? * growth)?, value, &tiled());
    let [query, key, value] = Shape([1, 40, 160], [2, 2], [16, 16]).operands(F16);
    let growth = listed([160, 1, 1], &[[0.25; 32], [1.0; 32], [4.0; 32], [1.0; 32], [8.0; 32]].concat()).of(F16);
    cases.add("attention: rising scores", [query, key, value, growth], rising).measured(TERMS).values_only();
    // Two threads share each column of this head's result, and four those of a shallower one.
    add(cases, "shallow", Shape([2, 70, 131], [2, 1], [32, 20]).operands(F32), dropping(tiled()));
    for (dtype, queries) in [(F32, 67), (F16, 67), (F32, 2)] {
        let [query, key, value] = Shape([2, queries, 70], [2, 2], [16, 16]).operands(dtype);
        let seeded = |[q, k, v, seed]: [&Tensor; 4]| {
            let options = AttentionOptions::new().dropout(0.25, &mut Random::keyed(seed)?);
            Ok([
                q.attention(k, v, &options.clone().force_tiled(true))?,
                q.attention(k, v, &options.force_tiled(false))?,
            ])
        };
        let inputs = [query, key, value, integers([2], -99..99)];
        cases.add("attention: a seed on the device", inputs, seeded).measured(TERMS).native_only();
    }
    // The gradients go straight to their places in that of the whole, unless those are not aligned for vectors.
    for (dtype, depth, kv_heads) in [(F32, 16, 1), (F16, 16, 2), (F32, 40, 2), (F32, 6, 2), (F32, 5, 1)] {
        let projected = move |[x]: [&Tensor; 1]| {
            let part = |first: usize, heads: usize| {
                x.slice(2, first * depth..(first + heads) * depth)?.reshape([2, 70, heads, depth])
            };
            part(0, 2)?.attention(&part(2, kv_heads)?, &part(2 + kv_heads, kv_heads)?, &tiled())
        };
        let whole = normal([2, 70, (2 + 2 * kv_heads) * depth]).of(dtype);
        cases.add("attention: parts of one tensor", [whole], projected).measured(TERMS).native_only();
    }
    let tall = Shape([2, 200, 9], [2, 2], [8, 8]);
    add(cases, "more queries than keys", tall.operands(F32), tiled().causal(true)).native_only();
    add_masked(cases, "padding", plain.operands(F32), bools([2, 1, 1, 150]), dropping(tiled())).native_only();
    let fused = |[x]: [&Tensor; 1]| {
        let parts = x.unstack(2)?;
        parts[0].attention(&parts[1], &parts[2], &tiled().causal(true))
    };
    cases.add("attention: slices of one projection", [normal([2, 70, 3, 2, 16])], fused).measured(TERMS).native_only();
    for view in View::STRIDED {
        let inputs = Shape([2, 9, 12], [2, 2], [8, 4]).operands(F32).map(|input| input.seen(view));
        add_masked(cases, "views", inputs, bools([9, 12]).seen(view), tiled()).for_the_planner();
    }
    let many = Shape([3, 5, 5], [22_000, 22_000], [4, 4]);
    add(cases, "more heads than workgroups", many.operands(F32), tiled()).values_only().long();
    for dtype in [F32, F16] {
        add(cases, "long", Shape([1, 1024, 1024], [2, 2], [64, 64]).operands(dtype), tiled().causal(true)).long();
    }
}

fn few_queries(cases: &mut Cases) {
    for dtype in [F32, F16] {
        let cache = Shape([1, 1, 3000], [4, 2], [64, 64]).operands(dtype);
        add(cases, "one query, part of a long cache", cache, tiled().causal(true).offset(1700))
            .values_only()
            .native_only();
    }
    add(cases, "one query", Shape([2, 1, 300], [2, 2], [8, 8]).operands(F32), tiled()).native_only();
    // One token of a language model. Its projection is a result here, so that its buffer is free for another.
    for (dtype, keys, depth) in [(F32, 40, 24), (F16, 700, 128), (F32, 2000, 8)] {
        let token = move |[x, keys, values]: [&Tensor; 3]| {
            let parts = x.cumsum(2)?.split_sizes([4, 2, 2], 2)?;
            let turned = |part: &Tensor| (part - part.flip(3)?)? * 0.25;
            let (keys, values) =
                (keys.slice_update(1, 37, &turned(&parts[1])?)?, values.slice_update(1, 37, &parts[2])?);
            Ok([turned(&parts[0])?.attention(&keys, &values, &tiled().causal(true).offset(37))?, keys, values])
        };
        let cache = normal([1, keys, 2, depth]).of(dtype).dropped();
        let inputs = [coarse([1, 1, 8, depth]).of(dtype), cache.clone(), cache];
        cases.add("attention: one query, and its place in a cache", inputs, token).measured(TERMS).values_only();
    }
    let inputs = Shape([1, 3, 1100], [2, 1], [67, 70]).operands(F32);
    let everything = dropping(tiled().causal(true).offset(1090));
    add_masked(cases, "a few queries, every option", inputs, bools([3, 1100]), everything).values_only();
}

fn forms(cases: &mut Cases) {
    let [query, key, value] = Shape([2, 9, 11], [4, 2], [5, 3]).operands(F32);
    let options = dropping(AttentionOptions::new().causal(true).offset(1).scale(-0.7));
    let both = move |[q, k, v, mask]: [&Tensor; 4]| {
        let form = |tiled| q.attention(k, v, &options.clone().mask(mask).force_tiled(tiled));
        Ok([form(true)?, form(false)?])
    };
    let inputs = [query, key, value, bools([2, 1, 9, 11])];
    cases.add("attention: both forms", inputs, both).measured(TERMS).second_order().native_only();
    let itself = |[x]: [&Tensor; 1]| x.attention(x, x, &tiled());
    cases.add("attention: one tensor in every part", [normal([2, 6, 2, 4])], itself).second_order().for_the_planner();
    for sizes in [[0, 3, 3], [2, 0, 3], [2, 3, 0]] {
        add(cases, "empty", Shape(sizes, [2, 1], [4, 4]).operands(F32), AttentionOptions::new()).for_the_planner();
    }
}

fn extremes(cases: &mut Cases) {
    for queries in [2, 70] {
        let [query, key, value] = Shape([2, queries, 70], [2, 2], [8, 8]).operands(F32);
        add(cases, "a scale of 0", [query.clone(), key.clone(), value.clone()], tiled().causal(true).scale(0.0))
            .native_only();
        // Coarse operands have exact products, so equal scores stay equal.
        let inputs = [coarse(&query.shape), coarse(&key.shape), value];
        add(cases, "huge scores", inputs, tiled().scale(1e12)).values_only().native_only();
    }
}
