//! Mathematics that is composed of many primitives. Its errors on a device are those of the primitives, compounded.

use tinsmith_tensor::{Param, QuantileMethod, Random, Side, cond};

use super::functions::{edges, pairs};
use super::prelude::*;

type Unary = fn(&Tensor) -> Result<Tensor>;
type Scatter = fn(&Tensor, &Tensor, &Tensor, usize) -> Result<Tensor>;

/// Each function, and a range in which it is finite.
const UNARY: [(&str, Unary, f64, f64); 16] = [
    ("asin", Tensor::asin, -0.95, 0.95),
    ("acos", Tensor::acos, -0.95, 0.95),
    ("atan", Tensor::atan, -5.0, 5.0),
    ("sinh", Tensor::sinh, -4.0, 4.0),
    ("cosh", Tensor::cosh, -4.0, 4.0),
    ("asinh", Tensor::asinh, -5.0, 5.0),
    ("acosh", Tensor::acosh, 1.05, 9.0),
    ("atanh", Tensor::atanh, -0.95, 0.95),
    ("erfc", Tensor::erfc, -2.0, 4.0),
    ("erfinv", Tensor::erfinv, -0.98, 0.98),
    ("lgamma", Tensor::lgamma, 0.05, 8.0),
    ("i0", Tensor::i0, -13.0, 13.0),
    ("log2", Tensor::log2, 0.05, 4.0),
    ("log10", Tensor::log10, 0.05, 4.0),
    ("elu", |x| x.elu(0.5), -4.0, 4.0),
    ("squareplus", |x| x.squareplus(4.0), -9.0, 9.0),
];

pub fn cases(cases: &mut Cases) {
    let first = cases.0.len();
    functions(cases);
    picking(cases);
    algebra(cases);
    draws(cases);
    // The primitives' own cases cover the GPU's other configurations.
    for case in &mut cases.0[first..] {
        case.native_only();
    }
}

fn functions(cases: &mut Cases) {
    for (name, function, low, high) in UNARY {
        let apply = move |[x]: [&Tensor; 1]| function(x);
        cases.add(name, [uniform([203], low, high)], apply).measured(Measure::Relative);
        cases.add(format!("{name}: edges"), [edges()], apply).measured(Measure::Relative).values_only();
    }
    cases.add("lgamma: negative", [uniform([203], -3.9, -3.1)], |[x]| x.lgamma());
    cases.add("atan2", [normal([7, 29]), normal([29])], |[y, x]| y.atan2(x)).second_order();
    cases.add("atan2", [normal([35]).of(F16), normal([35]).of(F16)], |[y, x]| y.atan2(x));
    cases.add("logaddexp", [normal([7, 29]), normal([29])], |[a, b]| a.logaddexp(b)).second_order();
    let corners = || pairs(&[0.0, 1e-18, 0.5, 1.0, 3.0, 21.0, 1e18, INF, NAN]);
    cases.add("atan2: edges", corners(), |[y, x]| y.atan2(x)).measured(Measure::Relative).values_only();
    cases.add("logaddexp: edges", corners(), |[a, b]| a.logaddexp(b)).measured(Measure::Relative).values_only();
    cases
        .add("divide: floor of edges", corners(), |[a, b]| a.floor_divide(b))
        .measured(Measure::Relative)
        .values_only();
    cases.add("divide: no NaN", [normal([203]), integers([203], -2..3)], |[a, b]| a.divide_no_nan(b));
    cases.add("compare: signs", [edges()], |[x]| Ok([x.signbit()?, x.is_inf()?]));
    cases.add("round: to decimals", [coarse([35])], |[x]| Ok([x.round_to(1)?, (x * 999)?.round_to(-1)?])).values_only();
    cases.add("gammainc", [uniform([35], 0.2, 9.0), uniform([35], 0.1, 12.0)], |[a, x]| a.gammainc(x));
    cases.add("hard_sigmoid", [uniform([203], -8.0, 8.0)], |[x]| Ok([x.hard_sigmoid()?, x.relu6()?]));
}

fn picking(cases: &mut Cases) {
    cases.add("cumprod", [uniform([3, 11, 5], 0.5, 1.5)], |[x]| x.cumprod(1)).second_order();
    cases.add("cumprod: zeros", [integers([9, 5], -1..3).of(F32)], |[x]| x.cumprod(1)).exact();
    cases.add("cummax", [normal([3, 11])], |[x]| Ok([x.cummax(1)?, x.cummin(0)?])).exact();
    cases.add("cummax: long", [integers([70_001], -999_999..999_999)], |[x]| x.cummax(0));
    let scatters: [(&str, Scatter); 4] = [
        ("scatter_set", Tensor::scatter_set),
        ("scatter_max", Tensor::scatter_max),
        ("scatter_min", Tensor::scatter_min),
        ("scatter_prod", Tensor::scatter_prod),
    ];
    for (name, scatter) in scatters {
        let inputs = [normal([2, 9, 5]), indices([3, 4], 9), normal([2, 3, 4, 5])];
        cases.add(name, inputs, move |[x, at, updates]| scatter(x, at, updates, 1)).measured(Measure::Relative);
        let inputs = [integers([300_000], -9..9), indices([500_000], 300_000), integers([500_000], -9..9)];
        cases.add(name, inputs, move |[x, at, updates]| scatter(x, at, updates, 0)).long();
    }
    for (sorted, values) in [(coarse([3, 21]), coarse([3, 40])), (edges(), edges())] {
        cases.add("searchsorted", [sorted, values], |[x, values]| {
            let sorted = x.sort(-1)?;
            Ok([sorted.searchsorted(values, Side::Left)?, sorted.searchsorted(values, Side::Right)?])
        });
    }
    cases.add("quantile", [normal([3, 12]), uniform([4], 0.0, 1.0)], |[x, q]| x.quantile(q, 1, QuantileMethod::Linear));
    let inputs = || [normal([2, 9, 5]), indices([1], 7), normal([2, 3, 5])];
    cases.add("slice_at", inputs(), |[x, start, _]| x.slice_at(1, start, 3)).exact();
    cases.add("slice_update_at", inputs(), |[x, start, part]| x.slice_update_at(1, start, part)).exact();
    let rearranged = |[x]: [&Tensor; 1]| {
        Ok([x.roll(2, 1)?, x.tril(1)?, x.triu(0)?, x.diagonal(1, 0, 2)?, x.repeat(2, 1)?, x.tile([2, 1])?])
    };
    cases.add("rearrange", [normal([3, 4, 5])], rearranged).exact();
    for taken in [0..1, 1..2] {
        cases.add("cond", [normal([35]), integers([1], taken)], |[x, flag]| {
            let count = Param::state(flag.clone())?;
            let counted = || count.assign(&(count.value() + 2)?).and_then(|()| Ok(vec![x.square()?]));
            let mut results = cond(&flag.reshape([])?.greater(0)?, counted, || Ok(vec![x.sin()?]))?;
            results.push(count.value());
            Ok(results)
        });
    }
}

fn algebra(cases: &mut Cases) {
    let inputs = [normal([2, 5, 7]), normal([7, 3, 3]), normal([3])];
    cases.add("einsum", inputs, |[a, b, c]| Tensor::einsum("...j,jkk,k->...k", [a, b, c]));
    cases.add("einsum", [integers([5, 7], -999..999), integers([7, 3], -999..999)], |[a, b]| a.tensordot(b, 1, 0));
    cases.add("slogdet", [uniform([5, 3, 3], -1.0, 1.0)], |[x]| {
        (x + Tensor::eye(3)?.flip(0)? * 4)?.slogdet().map(<[_; 2]>::from)
    });
    cases.add("sparsemax", [normal([9, 13])], |[x]| x.sparsemax(1)).measured(Measure::Typical(1.0));
    cases.add("adaptive pooling", [normal([2, 5, 6, 3])], |[x]| {
        Ok([x.adaptive_average_pool([2, 3])?, x.adaptive_max_pool([2, 3])?])
    });
    let inputs = [normal([4, 5, 6]), integers([4, 2], 1..6), indices([4], 3), integers([4], 3..6)];
    cases.add("ctc_loss", inputs, |[x, labels, label_lengths, lengths]| x.ctc_loss(labels, label_lengths, lengths, 0));
    // One matrix, a split and a prime.
    for length in [12, 100, 67, 1 << 20, 100_003] {
        let fft = |[real, imaginary]: [&Tensor; 2]| Tensor::fft((real, imaginary)).map(<[_; 2]>::from);
        cases.add("fft", [normal([2, length]), normal([2, length])], fft).long = length > 100;
    }
    cases.add("fft: inverse in two axes", [normal([5, 6]), normal([5, 6])], |[real, imaginary]| {
        Tensor::ifft2((real, imaginary)).map(<[_; 2]>::from)
    });
    cases.add("fft: two axes, and back along one", [normal([5, 6]), normal([5, 6])], |[real, imaginary]| {
        let (real, imaginary) = Tensor::fft2((real, imaginary))?;
        Tensor::ifft((&real, &imaginary)).map(<[_; 2]>::from)
    });
    for x in [normal([3, 10]), normal([3, 10]).of(F16)] {
        cases.add("fft: real", [x], |[x]| {
            let (real, imaginary) = x.rfft(Some(16))?;
            Ok([Tensor::irfft((&real, &imaginary), Some(9))?, real, imaginary])
        });
    }
}

fn draws(cases: &mut Cases) {
    let shapes = || uniform([203], 0.5, 5.0);
    cases.add("random: gamma", [shapes()], |[alpha]| Random::new(5).gamma([203], alpha)).values_only();
    cases.add("random: beta", [shapes(), shapes()], |[a, b]| Random::new(6).beta([203], a, b)).values_only();
    let inputs = [integers([203], 0..200), uniform([203], 0.0, 1.0)];
    cases.add("random: binomial", inputs, |[n, p]| Random::new(7).binomial([203], n, p)).exact().values_only();
    cases.add("random: categorical", [normal([3, 70])], |[x]| Random::new(8).categorical(x, 40)).values_only();
}
