//! Composed operations and their gradients against NumPy, SciPy, JAX and Keras: see `make_mathematics.py`.

use std::f64::consts::TAU;

use tinsmith_autograd::grad;
use tinsmith_reference::Reference;
use tinsmith_tensor::{DType, Device, QuantileMethod, Result, Side, Tensor};

use crate::fixture::{Array, arrays};
use crate::vector;

/// Functions of each element, whose every result must be accurate, however small.
fn elementwise(function: &str, option: &str, x: &[Tensor]) -> Option<Result<Tensor>> {
    Some(match function {
        "asin" => x[0].asin(),
        "acos" => x[0].acos(),
        "atan" => x[0].atan(),
        "atan2" => x[0].atan2(&x[1]),
        "sinh" => x[0].sinh(),
        "cosh" => x[0].cosh(),
        "asinh" => x[0].asinh(),
        "acosh" => x[0].acosh(),
        "atanh" => x[0].atanh(),
        "erfc" => x[0].erfc(),
        "erfinv" => x[0].erfinv(),
        "lgamma" => x[0].lgamma(),
        "gammainc" => x[0].gammainc(&x[1]),
        "i0" => x[0].i0(),
        "log2" => x[0].log2(),
        "log10" => x[0].log10(),
        "logaddexp" => x[0].logaddexp(&x[1]),
        "floor_divide" => x[0].floor_divide(&x[1]),
        "divide_no_nan" => x[0].divide_no_nan(&x[1]),
        "round_to" => x[0].round_to(option.parse().unwrap()),
        "is_inf" => x[0].is_inf(),
        "signbit" => x[0].signbit(),
        "relu6" => x[0].relu6(),
        "hard_sigmoid" => x[0].hard_sigmoid(),
        "elu" => x[0].elu(0.5),
        "squareplus" => x[0].squareplus(3.0),
        _ => return None,
    })
}

fn other(function: &str, option: &str, x: &[Tensor]) -> Result<Tensor> {
    let stacked = |(real, imaginary): (Tensor, Tensor)| Tensor::stack([real, imaginary], 0);
    let parts = || x[0].unstack(0);
    match function {
        "cumprod" => x[0].cumprod(1),
        "cummax" => x[0].cummax(1),
        "cummin" => x[0].cummin(1),
        "scatter_set" => x[0].scatter_set(&x[1], &x[2], 1),
        "scatter_max" => x[0].scatter_max(&x[1], &x[2], 1),
        "scatter_min" => x[0].scatter_min(&x[1], &x[2], 1),
        "scatter_prod" => x[0].scatter_prod(&x[1], &x[2], 1),
        "searchsorted" => x[0].searchsorted(&x[1], if option == "left" { Side::Left } else { Side::Right }),
        "slice_at" => x[0].slice_at(1, &x[1], 3),
        "slice_update_at" => x[0].slice_update_at(1, &x[1], &x[2]),
        "quantile" => {
            use QuantileMethod::*;
            let mut methods = [Linear, Lower, Higher, Midpoint, Nearest].into_iter();
            x[0].quantile(&x[1], 1, methods.find(|method| format!("{method:?}").to_lowercase() == option).unwrap())
        }
        "move_axis" => x[0].move_axis(0, -1),
        "repeat" => x[0].repeat(2, 0),
        "tile" => x[0].tile([2, 1, 2]),
        "roll" => x[0].roll(-9, 1),
        "tril" => x[0].tril(-1),
        "triu" => x[0].triu(1),
        "diagonal" => x[0].diagonal(option.parse().unwrap(), 1, 0),
        "einsum" => Tensor::einsum(option, x),
        "tensordot" => x[0].tensordot(&x[1], [2, 0], [0, 1]),
        "slogdet" => stacked(x[0].slogdet()?),
        "sparsemax" => x[0].sparsemax(1),
        "adaptive_average_pool" => x[0].adaptive_average_pool([2, 3]),
        "adaptive_max_pool" => x[0].adaptive_max_pool([2, 3]),
        "ctc_loss" => x[0].ctc_loss(&x[1], &x[2], &x[3], 1),
        "fft" => stacked(Tensor::fft((&parts()?[0], &parts()?[1]))?),
        "ifft" => stacked(Tensor::ifft((&parts()?[0], &parts()?[1]))?),
        "fft2" => stacked(Tensor::fft2((&parts()?[0], &parts()?[1]))?),
        "ifft2" => stacked(Tensor::ifft2((&parts()?[0], &parts()?[1]))?),
        "rfft" => stacked(x[0].rfft(option.parse().ok())?),
        "irfft" => Tensor::irfft((&parts()?[0], &parts()?[1]), option.parse().ok()),
        _ => panic!("no function is called {function}"),
    }
}

/// What is wrong with `got`, if any error is over `limit` times the element's size plus `floor`.
fn mismatch(got: &Tensor, want: &Array, limit: f32, floor: f32) -> Result<Option<String>> {
    if (got.dtype(), got.shape()) != (want.dtype, &want.shape[..]) {
        return Ok(Some(format!("{}{:?} should be {}{:?}", got.dtype(), got.shape(), want.dtype, want.shape)));
    }
    let limit = if want.dtype.is_float() { limit } else { 0.0 };
    let is_close = |a: f32, b: f32| {
        a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= limit * (b.abs() + floor))
    };
    let pairs = got.cast(DType::F32)?.to_vec::<f32>()?.into_iter().zip(&want.elements).enumerate();
    let wrong = pairs.filter(|&(_, (a, &b))| !is_close(a, b)).map(|(at, (a, b))| format!("[{at}] {a:e} for {b:e}"));
    Ok(Some(wrong.collect::<Vec<_>>().join(", ")).filter(|wrong| !wrong.is_empty()))
}

fn agrees_with_the_fixture() -> Result<()> {
    let fixture = arrays(include_str!("mathematics.txt"));
    let (mut failures, mut compared) = (Vec::new(), 0);
    for (&case, want) in fixture.iter().filter(|(name, _)| !name.contains(':')) {
        let inputs: Vec<_> = (0..).map_while(|at| fixture.get(&*format!("{case}:{at}"))).map(Array::tensor).collect();
        let call = case.split(", ").next().unwrap();
        let (function, option) = call.split_once(' ').unwrap_or((call, ""));
        let run = |x: &[Tensor]| elementwise(function, option, x).unwrap_or_else(|| other(function, option, x));
        // Sums leave the rounding errors of their largest terms in their smallest results.
        let is_elementwise = elementwise(function, option, &inputs).is_some();
        let floor = |want: &Array| match is_elementwise {
            true => 1e-32,
            false => want.elements.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most)),
        };
        let limit = if case.ends_with("exact") { 0.0 } else { 1e-5 };
        failures.extend(mismatch(&run(&inputs)?, want, limit, floor(want))?.map(|why| format!("{case}: {why}")));
        for at in 0..inputs.len() {
            let Some(want) = fixture.get(&*format!("{case}:d{at}")) else { continue };
            let gradient = grad(&inputs[at], |x| {
                let y = run(&[&inputs[..at], std::slice::from_ref(x), &inputs[at + 1..]].concat())?.flatten()?;
                (Tensor::arange(y.size())?.cos()? + 2.0)?.matmul(&y)
            })?;
            let why = mismatch(&gradient, want, limit, floor(want))?;
            failures.extend(why.map(|why| format!("{case}, gradient {at}: {why}")));
            compared += 1;
        }
    }
    assert_eq!(compared, fixture.keys().filter(|name| name.contains(":d")).count());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn the_cpu_agrees_with_the_fixture() -> Result<()> {
    agrees_with_the_fixture()
}

#[test]
fn the_reference_agrees_with_the_fixture() -> Result<()> {
    Device::from_backend(Reference::default()).scope(agrees_with_the_fixture)
}

#[test]
fn angles_keep_the_sign_of_zero() -> Result<()> {
    let zeros = vector(&[0f32, -0.0])?;
    for result in [zeros.atan2(1.0)?, zeros.atan2(0.0)?, zeros.asin()?, zeros.atan()?] {
        assert_eq!(result.to_vec::<f32>()?.into_iter().map(f32::to_bits).collect::<Vec<_>>(), [0, 1 << 31]);
    }
    Ok(())
}

/// Squares of places in a prime length of this size overflow an `i32`.
#[test]
fn long_transforms_find_a_tone() -> Result<()> {
    for length in [1 << 17, 50_021, 3 * 5 * 7 * 11 * 71] {
        let angles = (0..length).map(|at: usize| TAU * (at * 12_345 % length) as f64 / length as f64);
        let (real, imaginary): (Vec<_>, Vec<_>) = angles.map(|angle| (angle.cos(), angle.sin())).unzip();
        let (real, imaginary) = Tensor::fft((&vector(&real)?, &vector(&imaginary)?))?;
        let error = ((real / length as f32)? - Tensor::arange(length)?.equal(12_345))?.abs()?;
        let worst = (error + imaginary.abs()? / length as f32)?.max(..)?.item::<f32>()?;
        assert!(worst < 2e-6, "{length}: {worst}");
    }
    Ok(())
}

/// A cost that grew as the square of these sizes would take hours.
#[test]
fn long_scatters_and_scans_are_right() -> Result<()> {
    const SIZE: usize = 200_000;
    let places = Tensor::arange(SIZE)?;
    let at = ((&places * 7)? % (SIZE / 2) as i32)?;
    let mut wanted = vec![-1; SIZE];
    (0..SIZE).for_each(|place| wanted[place * 7 % (SIZE / 2)] = place as i32);
    let base = Tensor::full([SIZE], -1)?;
    assert_eq!(base.scatter_set(&at, &places, 0)?.to_vec::<i32>()?, wanted);
    assert_eq!(base.scatter_max(&at, &places, 0)?.to_vec::<i32>()?, wanted);
    assert_eq!(places.flip(0)?.cummax(0)?.min(..)?.item::<usize>()?, SIZE - 1);
    Ok(())
}
