//! The padding rules of convolution, pooling and resizing, against Keras. The reference back end is given the same
//! geometry as the others, so it cannot vouch for them.

use approx::abs_diff_eq;
use serde_json::Value;
use tinsmith_autograd::value_and_grad_of;
use tinsmith_tensor::{DType, ErrorKind, Interpolation, Padding, Result, Sliding, Tensor};

/// As in `fixtures/windows.py`.
fn pattern(shape: &[usize], salt: usize) -> Result<Tensor> {
    let numbers = (0..shape.iter().product()).map(|index: usize| ((index * 37 + salt) % 101) as f32 - 50.0);
    Tensor::from_vec(numbers.collect(), shape)
}

/// From a list, a number or nothing.
fn sizes(value: &Value) -> Vec<usize> {
    match value {
        Value::Array(values) => values.iter().flat_map(sizes).collect(),
        _ => value.as_u64().into_iter().map(|number| number as usize).collect(),
    }
}

fn apply(case: &Value, x: &Tensor, kernel: &Tensor) -> Result<Tensor> {
    let [size, strides, dilation, extra, groups] =
        ["size", "strides", "dilation", "output_padding", "groups"].map(|name| sizes(&case[name]));
    let padding = match case["padding"].as_str() {
        Some("valid") => Padding::Valid,
        Some("same") => Padding::Same,
        Some("causal") => Padding::Causal,
        _ => Padding::Explicit(sizes(&case["padding"]).chunks(2).map(|pair| (pair[0], pair[1])).collect()),
    };
    let sliding = Sliding::new().strides(&strides[..]).dilation_rate(&dilation[..]).padding(padding.clone());
    match case["op"].as_str().unwrap() {
        "conv" => x.conv(kernel, &sliding.groups(groups.first().copied().unwrap_or(1))),
        "depthwise_conv" => x.depthwise_conv(kernel, &sliding),
        "conv_transpose" if extra.is_empty() => x.conv_transpose(kernel, &sliding),
        "conv_transpose" => x.conv_transpose(kernel, &sliding.output_padding(&extra[..])),
        "max_pool" => x.max_pool(&size[..], &strides[..], padding),
        "average_pool" => x.average_pool(&size[..], &strides[..], padding),
        "nearest" => x.resize(size, Interpolation::Nearest),
        "bilinear" => x.resize(size, Interpolation::Bilinear),
        op => panic!("the fixture has an unknown operation, {op}"),
    }
}

fn agrees(case: &Value) -> Result<bool> {
    let (x, kernel) = (pattern(&sizes(&case["inputs"][0]), 0)?, pattern(&sizes(&case["inputs"][1]), 1)?);
    let output = apply(case, &x, &kernel)?;
    let weights = pattern(output.shape(), 2)?;
    let (_, gradients) = value_and_grad_of([&x, &kernel], |[x, kernel]| (apply(case, x, kernel)? * &weights)?.sum(..))?;
    let mut same = output.shape() == sizes(&case["shape"]);
    let expected = [&case["output"]].into_iter().chain(case["gradients"].as_array().unwrap());
    for (got, expected) in [output].iter().chain(&gradients).zip(expected) {
        let expected: Vec<f32> = serde_json::from_value(expected.clone()).unwrap();
        // The fixture has four decimals, of numbers in the tens.
        same &= abs_diff_eq!(got.to_vec::<f32>()?[..], expected[..], epsilon = 2e-4);
    }
    Ok(same)
}

#[test]
fn shapes_values_and_gradients_are_those_of_keras() {
    let lines: Vec<_> = include_str!("../fixtures/windows.jsonl").lines().collect();
    let failure = |line: &&str| match agrees(&serde_json::from_str(line).unwrap()) {
        Ok(same) => (!same).then(|| line.to_string()),
        Err(error) => Some(format!("{error}: {line}")),
    };
    let failures: Vec<_> = lines.iter().filter_map(failure).collect();
    assert!(lines.len() > 300 && failures.is_empty(), "{}", failures.join("\n"));
}

#[track_caller]
fn refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("it should have been refused with `{words}`") };
    assert!(error.to_string().contains(words) && error.to_string().contains(file!()), "{error}");
}

#[test]
fn bad_settings_are_errors_that_name_the_rule() -> Result<()> {
    let (x, kernel, plain) = (Tensor::zeros([2, 5, 5, 4])?, Tensor::zeros([3, 3, 4, 4])?, Sliding::new);
    refused(x.conv(&Tensor::zeros([3, 3, 3, 4])?, &plain()), "the input has 4 channels, but the kernel takes 3");
    refused(x.conv(&Tensor::zeros([3, 4, 4])?, &plain()), "the same number of spatial axes");
    refused(x.conv(&Tensor::zeros([6, 3, 4, 4])?, &plain()), "spans 6 does not fit spatial axis 0, of size 5");
    refused(x.conv(&Tensor::zeros([0, 3, 4, 4])?, &plain()), "the window's size [0, 3]");
    refused(x.conv(&kernel, &plain().strides(0)), "strides [0]");
    refused(x.conv(&kernel, &plain().strides([1, 1, 1])), "one for each of the 2 spatial axes");
    refused(x.conv(&kernel, &plain().dilation_rate(3)), "spans 7");
    refused(x.conv(&kernel, &plain().groups(0)), "0 groups");
    refused(x.conv(&kernel, &plain().groups(3)), "3 groups");
    refused(x.conv(&kernel, &plain().output_padding(1)), "only a transposed convolution");
    refused(x.conv(&kernel, &plain().padding(Padding::Explicit(vec![(1, 1)]))), "pair for each of the 2");
    refused(x.cast(DType::I32)?.conv(&kernel, &plain()), "floats");
    refused(x.depthwise_conv(&Tensor::zeros([3, 3, 1, 4])?, &plain()), "[taps.., channels, multiplier]");
    refused(x.conv_transpose(&kernel, &plain().strides(2).output_padding(2)), "less than the stride");
    refused(x.conv_transpose(&kernel, &plain().padding(Padding::Causal)), "no causal padding");
    refused(x.conv_transpose(&kernel, &plain().padding(Padding::Explicit(vec![(4, 3); 2]))), "nothing is left");
    refused(x.max_pool(0, 1, Padding::Valid), "the pool's size [0]");
    refused(x.max_pool(6, 1, Padding::Valid), "does not fit");
    refused(x.max_pool(30_000, 1, Padding::Same), "far larger than the image");
    refused(x.average_pool(2, 1, Padding::Explicit(vec![(2, 0); 2])), "nothing but padding");
    refused(Tensor::zeros([5, 5])?.max_pool(2, 2, Padding::Valid), "1 to 3 spatial axes");
    refused(x.resize([4], Interpolation::Nearest), "each spatial axis");
    refused(x.resize([4, 0], Interpolation::Bilinear), "none may be 0");
    refused(x.top_k(5), "fewer than 5");
    refused(x.sort(4), "axis");
    refused(Tensor::scalar(1.0)?.top_k(1), "top_k");
    refused(x.normalized(-1, &Tensor::zeros([5])?, &Tensor::zeros([4])?, 1e-3, true), "does not fit");
    Ok(())
}

#[test]
fn a_long_signal_is_resized_exactly() -> Result<()> {
    let ramp = Tensor::arange(100_000)?.reshape([1, 100_000, 1])?;
    let halved = ramp.resize([50_000], Interpolation::Bilinear)?.to_vec::<f32>()?;
    assert!(halved.into_iter().eq((0..50_000).map(|index| 2.0 * index as f32 + 0.5)));
    refused(ramp.resize([99_999], Interpolation::Nearest), "too fine");
    Ok(())
}

/// Each result that is small enough is also computed, with its gradient, since kernels do arithmetic on the settings.
#[test]
fn extreme_settings_work_or_are_refused() -> Result<()> {
    let mut outcomes = [0; 2];
    let mut attempt = |x: &Tensor, operation: &dyn Fn(&Tensor) -> Result<Tensor>| {
        match operation(x) {
            Ok(y) if y.size() > 10_000 => {}
            Ok(_) => {
                let (total, [gradient]) = value_and_grad_of([x], |[x]| operation(x)?.sum(..)).unwrap();
                assert!(total.item::<f32>().unwrap().is_finite() && gradient.shape() == x.shape());
                assert!(gradient.to_vec::<f32>().unwrap().iter().all(|slope| slope.is_finite()));
                outcomes[0] += 1;
            }
            Err(error) => {
                assert!(![ErrorKind::Device, ErrorKind::Memory].contains(&error.kind()), "{error}");
                outcomes[1] += 1;
            }
        };
    };
    let numbers = [0, 1, 2, 1 << 20, 1 << 29, i32::MAX as usize, usize::MAX];
    for shape in [[2, 3, 4, 2], [0, 3, 4, 2], [2, 0, 4, 2], [2, 3, 4, 0]] {
        let (x, kernel) = (pattern(&shape, 0)?, pattern(&[2, 2, shape[3], shape[3]], 1)?);
        for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
            for padding in [Padding::Valid, Padding::Same, Padding::Causal, Padding::Explicit(vec![(b, a); 2])] {
                let sliding = Sliding::new().strides(a).dilation_rate(b).padding(padding.clone());
                attempt(&x, &|x| x.conv(&kernel, &sliding));
                attempt(&x, &|x| x.conv(&kernel, &sliding.clone().groups(b)));
                attempt(&x, &|x| x.depthwise_conv(&kernel, &sliding));
                attempt(&x, &|x| x.conv_transpose(&kernel, &sliding));
                attempt(&x, &|x| x.conv_transpose(&kernel, &sliding.clone().output_padding(b)));
                attempt(&x, &|x| x.max_pool([b, 1], a, padding.clone()));
                attempt(&x, &|x| x.average_pool([1, b], a, padding.clone()));
            }
            attempt(&x, &|x| x.resize([a, b], Interpolation::Nearest));
            attempt(&x, &|x| x.resize([a, b], Interpolation::Bilinear));
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
    Ok(())
}
