//! Every function, at ordinary values and at awkward ones.

use tinsmith_graph::DType;
use tinsmith_graph::backend::HostData;
use tinsmith_graph::func::Func::{self, *};

use crate::check;
use tinsmith_wgpu::build::{Build, broadcast};

fn floats() -> Vec<f32> {
    let awkward = [0.0, 1e-20, 3e-8, 1e-4, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 21.0, 44.0, 45.0, 80.0, 100.0, 1e4];
    let large = [65519.0, 65520.0, 2147483648.0, 1e12, f32::INFINITY, f32::NAN, 0.999, std::f32::consts::PI];
    let ordinary = (1..40).map(|step| step as f32 * 0.1137);
    awkward.into_iter().chain(large).chain(ordinary).flat_map(|value| [value, -value]).collect()
}

/// `func` of every pair of `values`.
fn of_pairs(func: Func, values: HostData, count: usize) -> Build {
    let mut build = Build::default();
    let a = broadcast(&build.input(values.clone(), &[count, 1]), &[count, count]);
    let b = broadcast(&build.input(values, &[1, count]), &[count, count]);
    let result = build.map(func, &[&a, &b, &a][..func.arity()]);
    build.hold(&result, true);
    build
}

#[test]
fn float_functions_are_accurate_and_keep_special_values() {
    let casts = [Cast(DType::F16), Cast(DType::I32), Cast(DType::Bool)];
    let exact = [Neg, Abs, Sign, Min, Max, Floor, Ceil, Round, IsNan, IsFinite, Eq, Ne, Lt, Le];
    let close = [Add, Sub, Mul, Div, Rem, Sqrt, Rsqrt, Log, Log1p, Sin, Cos, Tanh, Erf];
    // The error of an exponential grows with its argument.
    let groups = [(&casts[..], 0.0), (&exact, 0.0), (&close, 1e-6), (&[Exp, Expm1, Sigmoid], 1e-5), (&[Pow], 3e-5)];
    for (funcs, tolerance) in groups {
        for &func in funcs {
            check(func, &of_pairs(func, HostData::F32(floats()), floats().len()), tolerance, 2e-38);
        }
    }
}

#[test]
fn integer_functions_wrap_and_never_trap() {
    let values = vec![0, 1, -1, 2, -2, 7, -7, 21, -100, 70000, i32::MAX, i32::MIN, i32::MIN + 1];
    let casts = [Cast(DType::F32), Cast(DType::F16), Cast(DType::Bool)];
    for func in [Neg, Abs, Sign, Add, Sub, Mul, Div, Rem, Min, Max, Eq, Ne, Lt, Le, Random].into_iter().chain(casts) {
        check(func, &of_pairs(func, HostData::I32(values.clone()), values.len()), 0.0, 0.0);
    }
}

#[test]
fn bools_combine_and_select() {
    let mut build = Build::default();
    let [x, y, z] = [(); 3].map(|()| build.random(DType::F32, &[50]));
    let (low, high) = (build.map(Lt, &[&x, &y]), build.map(Le, &[&y, &z]));
    let (both, either) = (build.map(And, &[&low, &high]), build.map(Or, &[&low, &high]));
    let neither = build.map(Not, &[&either]);
    let picked = build.map(Select, &[&both, &x, &z]);
    [neither, picked].iter().for_each(|result| build.hold(result, true));
    check("bools", &build, 0.0, 0.0);
}

#[test]
fn a_bad_index_is_reported_and_stops_a_commit() {
    for last in [2, 5, -1] {
        let mut build = Build::default();
        let index = build.input(HostData::I32(vec![0, 1, last]), &[3]);
        let (limit, site) = (build.scalar(DType::I32, 3, &[3]), build.scalar(DType::I32, 9, &[3]));
        let checked = build.map(Check, &[&index, &limit, &site]);
        let old = build.random(DType::I32, &[3]);
        let committed = build.map(Commit, &[&checked, &old]);
        [checked, committed].iter().for_each(|result| build.hold(result, true));
        check(last, &build, 0.0, 0.0);
    }
}
