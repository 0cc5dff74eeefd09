//! Each elementwise function, on ordinary and on special values.

use tinsmith_tensor::Random;

use super::prelude::*;

type Unary = fn(&Tensor) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Each function, and a range in which it is finite.
const UNARY: [(&str, Unary, f64, f64); 17] = [
    ("negate", |x| -x, -4.0, 4.0),
    ("abs", Tensor::abs, -4.0, 4.0),
    ("sign", Tensor::sign, -4.0, 4.0),
    ("floor", Tensor::floor, -4.0, 4.0),
    ("ceil", Tensor::ceil, -4.0, 4.0),
    ("round", Tensor::round, -4.0, 4.0),
    ("sqrt", Tensor::sqrt, 0.05, 9.0),
    ("rsqrt", Tensor::rsqrt, 0.05, 9.0),
    ("exp", Tensor::exp, -4.0, 4.0),
    ("expm1", Tensor::expm1, -2.0, 2.0),
    ("log", Tensor::log, 0.05, 4.0),
    ("log1p", Tensor::log1p, -0.9, 3.0),
    ("sin", Tensor::sin, -10.0, 10.0),
    ("cos", Tensor::cos, -10.0, 10.0),
    ("tanh", Tensor::tanh, -2.5, 2.5),
    ("sigmoid", Tensor::sigmoid, -4.0, 4.0),
    ("erf", Tensor::erf, -3.0, 3.0),
];

const COMPOSED: [(&str, Unary); 7] = [
    ("relu", Tensor::relu),
    ("gelu", Tensor::gelu),
    ("gelu_tanh", Tensor::gelu_tanh),
    ("silu", Tensor::silu),
    ("softplus", Tensor::softplus),
    ("tan", |x| (x * 0.25)?.tan()),
    ("clip", |x| x.clip(-0.5, 0.75)),
];

const ARITHMETIC: [(&str, Binary); 7] = [
    ("add", |a, b| a + b),
    ("subtract", |a, b| a - b),
    ("multiply", |a, b| a * b),
    ("divide", |a, b| a / b),
    ("remainder", |a, b| a % b),
    ("maximum", |a, b| a.maximum(b)),
    ("minimum", |a, b| a.minimum(b)),
];

/// Where functions overflow, saturate, change method or are undefined. Each is taken with both signs.
const EDGES: [f64; 25] = [
    0.0,
    1e-30,
    1e-7,
    1e-3,
    0.49,
    0.5,
    0.999,
    1.0,
    1.001,
    1.5,
    2.0,
    2.5,
    3.0,
    9.5,
    20.0,
    44.0,
    45.0,
    87.0,
    88.5,
    89.0,
    1e4,
    8_388_609.0,
    3e38,
    INF,
    NAN,
];
const PAIRED_EDGES: [f64; 10] = [0.0, 1e-20, 0.5, 1.0, 2.0, 3.0, 21.0, 1e20, INF, NAN];
const INTEGER_EDGES: [f64; 9] = [0.0, 1.0, 2.0, 3.0, 7.0, 65_536.0, 16_777_217.0, 2_147_483_647.0, 2_147_483_648.0];

fn signed(sizes: &[f64]) -> Vec<f64> {
    sizes.iter().flat_map(|&size| [size, -size]).collect()
}

pub(super) fn edges() -> Input {
    listed([2 * EDGES.len()], &signed(&EDGES))
}

/// A column and a row, which broadcast to every pair.
pub(super) fn pairs(sizes: &[f64]) -> [Input; 2] {
    let values = signed(sizes);
    [listed([values.len(), 1], &values), listed([values.len()], &values)]
}

fn comparisons([a, b]: [&Tensor; 2]) -> Result<[Tensor; 6]> {
    Ok([a.equal(b)?, a.not_equal(b)?, a.less(b)?, a.less_equal(b)?, a.greater(b)?, a.greater_equal(b)?])
}

pub fn cases(cases: &mut Cases) {
    floats(cases);
    integers_and_bools(cases);
    draws(cases);
}

fn floats(cases: &mut Cases) {
    for (name, function, low, high) in UNARY {
        let apply = move |[x]: [&Tensor; 1]| function(x);
        cases.add(name, [uniform([1003], low, high)], apply).measured(Measure::Relative).second_order().native_only();
        cases.add(format!("{name}: edges"), [edges()], apply).measured(Measure::Relative).values_only().native_only();
    }
    for (name, function) in COMPOSED {
        cases.add(name, [normal([1003])], move |[x]| function(x)).second_order().native_only();
    }
    for (name, function) in ARITHMETIC {
        let apply = move |[a, b]: [&Tensor; 2]| function(a, b);
        cases.add(name, [coarse([17, 59]), uniform([17, 59], -1.0, -0.1)], apply).second_order().native_only();
        let on_edges = cases.add(format!("{name}: edges"), pairs(&PAIRED_EDGES), apply);
        on_edges.measured(Measure::Relative).values_only().native_only();
    }
    cases.add("pow", [uniform([17, 59], 0.2, 3.0), normal([17, 59])], |[a, b]| a.pow(b)).second_order().native_only();
    cases.add("pow: whole", [normal([1003])], |[x]| Ok([x.pow(2)?, x.pow(3)?, x.pow(17)?])).native_only();
    cases.add("pow: edges", pairs(&PAIRED_EDGES), |[a, b]| a.pow(b)).measured(Measure::Relative).values_only();
    let whole = |range| integers([40, 50], range).of(F32);
    cases.add("divide: floor", [whole(-99..99), whole(1..12)], |[a, b]| a.floor_divide(b)).exact().values_only();
    let ties = |[a, b]: [&Tensor; 2]| Ok([a.maximum(b)?, a.minimum(b)?, a.relu()?, a.abs()?, a.clip(-1, 1)?]);
    cases.add("maximum: ties", [whole(-2..3), whole(-2..3)], ties).exact().at_kinks().native_only();
    let far = listed([12], &signed(&[0.0, 10.5, 14.0, 45.0, 100.0, 1e4]));
    let saturating = |[x]: [&Tensor; 1]| Ok([x.gelu()?, x.gelu_tanh()?, x.silu()?, x.softplus()?, x.tanh()?]);
    cases.add("gelu: far from zero", [far], saturating).measured(Measure::Typical(1.0)).at_kinks();

    // Halves are computed on as `f32`s, so one kernel can check how each function's results are loaded and stored.
    let every = |[x]: [&Tensor; 1]| UNARY.iter().map(|(_, function, ..)| function(x)).collect::<Result<Vec<_>>>();
    cases.add("unary: edges", [edges().of(F16)], every).measured(Measure::Relative).values_only();
    let terms = Measure::Typical(4.0);
    cases.add("unary", [uniform([1003], 0.5, 2.0).of(F16)], every).measured(terms).native_only();
    let every = |[x]: [&Tensor; 1]| COMPOSED.iter().map(|(_, function)| function(x)).collect::<Result<Vec<_>>>();
    cases.add("activations", [normal([1003]).of(F16)], every).measured(Measure::Typical(1.0)).native_only();
    let every =
        |[a, b]: [&Tensor; 2]| ARITHMETIC.iter().map(|(_, f)| f(a, b)).chain([a.pow(b)]).collect::<Result<Vec<_>>>();
    let halves = pairs(&PAIRED_EDGES).map(|input| input.of(F16));
    cases.add("binary: edges", halves, every).measured(Measure::Relative).values_only();

    for dtype in [F32, F16] {
        cases.add("compare", pairs(&PAIRED_EDGES).map(|input| input.of(dtype)), comparisons);
        cases.add("compare: classes", [edges().of(dtype)], |[x]| Ok([x.is_nan()?, x.is_finite()?]));
        let inputs = [bools([7, 1]), normal([7, 9]).of(dtype), normal([9]).of(dtype)];
        cases.add("select", inputs, |[c, a, b]| c.select(a, b)).exact();
        let inputs = [bools([50]), edges().of(dtype), edges().of(dtype).seen(View::Flipped)];
        cases.add("select: edges", inputs, |[c, a, b]| c.select(a, b)).exact().values_only();
    }
}

fn integers_and_bools(cases: &mut Cases) {
    let edges_of_i32 = || pairs(&INTEGER_EDGES).map(|input| input.of(I32));
    for inputs in [edges_of_i32(), [integers([33, 36], -1000..1000), integers([33, 36], -9..9)]] {
        cases.add("integers", inputs.clone(), |[a, b]| Ok([(a + b)?, (a - b)?, (a * b)?, (-a)?, a.abs()?, a.sign()?]));
        cases.add("integers: division", inputs.clone(), |[a, b]| Ok([a.floor_divide(b)?, (a % b)?, (a / b)?]));
        cases.add("integers: order", inputs, |[a, b]| Ok([a.maximum(b)?, a.minimum(b)?, a.less(0)?.select(a, b)?]));
    }
    cases.add("compare", edges_of_i32(), comparisons);
    cases.add("compare", [bools([35]), bools([35])], comparisons);
    cases
        .add("bools", [bools([35]), bools([35])], |[a, b]| Ok([(a & b)?, (a | b)?, (!a)?, a.select(b, !b)?, (a + b)?]));

    let casts = |[x]: [&Tensor; 1]| Ok([x.cast(F32)?, x.cast(F16)?, x.cast(I32)?, x.cast(Bool)?]);
    let roundings = listed([16], &signed(&[2049.0, 2051.0, 65_504.0, 65_519.0, 65_520.0, 3e9, 6e-5, 1e-7]));
    for input in [edges(), edges().of(F16), roundings, edges_of_i32()[1].clone(), bools([9])] {
        cases.add("cast", [input], casts).exact().values_only();
    }
    let there_and_back = |[x]: [&Tensor; 1]| x.cast(F16)?.cast(F32);
    cases.add("cast: rounds inside a kernel", [normal([1003])], there_and_back).exact().values_only();
    cases.add("cast", [normal([35]).of(F16), normal([35])], |[a, b]| (a * b)?.cast(F16));
}

fn draws(cases: &mut Cases) {
    for shape in [[7, 11], [300, 1000]] {
        cases.add(format!("random: uniform {shape:?}"), [], move |[]| Random::new(1).uniform(shape, 0.0, 1.0)).exact();
        cases.add(format!("random: normal {shape:?}"), [], move |[]| Random::new(2).normal(shape, 0.5, 2.0));
        cases.add(format!("random: bernoulli {shape:?}"), [], move |[]| Random::new(3).bernoulli(shape, 0.3));
    }
    for input in [normal([32, 128]), normal([5, 7]).seen(View::Transposed), normal([32, 128]).of(F16)] {
        cases.add("dropout", [input], |[x]| x.dropout(0.2, &mut Random::new(4)));
    }
    cases.add("create", [], |[]| Ok([Tensor::arange(1003)?, Tensor::eye(7)?, Tensor::full([3, 5], true)?])).exact();
    cases.add("create: linspace", [], |[]| Tensor::linspace(-1.0, 2.0, 101));
}
