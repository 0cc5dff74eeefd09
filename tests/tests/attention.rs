//! Attention against PyTorch, and what it promises beyond its values.

use serde_json::Value;
use tinsmith_autograd::value_and_grad_of;
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_reference::Reference;
use tinsmith_tensor::{AttentionOptions, DType, Device, ErrorKind, Random, Result, Tensor};
use tinsmith_wgpu::{Gpu, GpuOptions, Profile};

/// New devices, whose counters no other test moves.
fn devices() -> Vec<Device> {
    devices_as(Profile::Native)
}

fn devices_as(profile: Profile) -> Vec<Device> {
    let mut devices = vec![Device::from_backend(Cpu::new(&CpuOptions::default()))];
    match Gpu::open(&GpuOptions::default().allow_software(true).safeguards(false).profile(profile)) {
        Ok(gpu) => devices.push(Device::from_backend(gpu)),
        Err(error) => assert!(!tinsmith_tests::gpu_is_required(), "{error}"),
    }
    devices
}

fn on_each(devices: impl IntoIterator<Item = Device>, test: impl Fn(&Device) -> Result<()>) {
    for device in devices {
        device.scope(|| test(&device)).unwrap_or_else(|error| panic!("{device}: {error}"));
    }
}

/// The result, and the gradients of its weighted sum.
fn with_gradients(operands: &[Tensor; 3], options: &AttentionOptions, weights: &Tensor) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let (_, gradients) = value_and_grad_of(operands.each_ref(), |[query, key, value]| {
        results.push(query.attention(key, value, options)?);
        (&results[0] * weights)?.sum(..)
    })?;
    results.extend(gradients);
    Ok(results)
}

fn normals(shape: [usize; 4]) -> Result<[Tensor; 3]> {
    let mut random = Random::new(1);
    Ok([random.normal(shape, 0.0, 1.0)?, random.normal(shape, 0.0, 1.0)?, random.normal(shape, 0.0, 1.0)?])
}

fn assert_close(got: &Tensor, want: &Tensor, limit: f32, what: &str) -> Result<()> {
    assert_eq!(got.shape(), want.shape(), "{what}");
    for (got, want) in got.cast(DType::F32)?.to_vec::<f32>()?.into_iter().zip(want.to_vec::<f32>()?) {
        assert!((got - want).abs() <= limit * (1.0 + want.abs()), "{what}: {got} should be {want}");
    }
    Ok(())
}

fn tensor(stored: &Value) -> Result<Tensor> {
    let numbers = |name: &str| stored[name].as_array().unwrap().iter().map(|number| number.as_f64().unwrap());
    let shape: Vec<_> = numbers("shape").map(|size| size as usize).collect();
    Tensor::from_vec(numbers("values").map(|value| value as f32).collect::<Vec<_>>(), shape)
}

#[test]
fn values_and_gradients_are_pytorchs() {
    let cases: Value = serde_json::from_str(include_str!("../fixtures/attention.json")).unwrap();
    on_each(devices().into_iter().chain([Device::from_backend(Reference::default())]), |device| {
        // Shaders are slow to compile, and `cargo xtask verify` holds the GPU to the reference in all the rest.
        let wanted = |name: &str| !device.is_gpu() || name == "a query sees no key";
        for (name, case) in cases.as_object().unwrap().iter().filter(|(name, _)| wanted(name)) {
            let offset = case["offset"].as_u64().unwrap() as usize;
            let mut options = AttentionOptions::new().causal(case["causal"] == true).offset(offset);
            if let Some(scale) = case["scale"].as_f64() {
                options = options.scale(scale as f32);
            }
            if !case["mask"].is_null() {
                options = options.mask(&tensor(&case["mask"])?.cast(DType::Bool)?);
            }
            for (tiled, dtype, limit) in [(false, DType::F32, 2e-6), (true, DType::F32, 2e-6), (true, DType::F16, 2e-3)]
            {
                let operand = |index: usize| tensor(&case["operands"][index])?.cast(dtype);
                let (operands, weights) = ([operand(0)?, operand(1)?, operand(2)?], tensor(&case["weights"])?);
                let results = with_gradients(&operands, &options.clone().force_tiled(tiled), &weights)?;
                for (index, result) in results.iter().enumerate() {
                    let what = format!("{name} on the {device}, {dtype}, tiled: {tiled}, result {index}");
                    assert_eq!(result.dtype(), dtype, "{what}");
                    assert_close(result, &tensor(&case["expected"][index])?, limit, &what)?;
                }
            }
        }
        Ok(())
    });
}

/// With a mask, the backward kernels need all the bindings that the baseline has.
#[test]
fn both_forms_drop_the_same_probabilities() {
    on_each(devices_as(Profile::Baseline), |_| {
        let (operands, options) = (normals([2, 70, 2, 4])?, AttentionOptions::new().dropout(0.4, &mut Random::new(2)));
        let options = options.mask(&Tensor::arange(70)?.less(60)?);
        let form = |tiled| with_gradients(&operands, &options.clone().force_tiled(tiled), &operands[0]);
        form(true)?.iter().zip(&form(false)?).try_for_each(|(a, b)| assert_close(a, b, 1e-5, "dropout"))
    });
}

#[test]
fn dropout_has_its_rate_and_no_pattern() -> Result<()> {
    // With equal scores and the identity for values, the result is the weights themselves.
    let (zeros, identity) = (Tensor::zeros([1, 256, 2, 1])?, Tensor::eye(256)?.reshape([1, 256, 1, 256])?);
    let mut random = Random::new(3);
    let mut kept = || {
        let options = AttentionOptions::new().dropout(0.25, &mut random).force_tiled(true);
        let weights = zeros.attention(&zeros.slice(2, ..1)?, &identity, &options)?;
        assert!((weights.max(..)?.item::<f32>()? * 256.0 * 0.75 - 1.0).abs() < 1e-6);
        weights.greater(0.0)?.cast(DType::F32)? - 0.75
    };
    let (first, second) = (kept()?, kept()?);
    let mut means = vec![first.mean(..)?, (&first * &second)?.mean(..)?];
    for axis in 1..4 {
        means.push((first.slice(axis, 1..)? * first.slice(axis, ..-1)?)?.mean(..)?);
    }
    // Each has a standard deviation of at most 0.0012.
    for mean in means {
        assert!(mean.item::<f32>()?.abs() < 0.005, "{mean}");
    }
    Ok(())
}

#[test]
fn a_new_offset_scale_or_draw_costs_no_plan() {
    on_each(devices(), |device| {
        let ([query, key, value], mut random) = (normals([1, 40, 2, 8])?, Random::new(4));
        let query = query.slice(1, ..1)?;
        device.wait()?;
        let mut plans = Vec::new();
        for offset in 0..40 {
            let options =
                AttentionOptions::new().causal(true).offset(offset).scale(offset as f32).dropout(0.1, &mut random);
            query.attention(&key, &value, &options)?.to_vec::<f32>()?;
            plans.push(device.usage().plans);
        }
        assert_eq!(plans[0], plans[39]);
        Ok(())
    });
}

#[test]
fn the_scores_are_never_stored() {
    on_each(devices(), |device| {
        let tokens = 1024;
        let (operands, padding) = (normals([1, tokens, 1, 4])?, Tensor::arange(tokens)?.less(1000)?);
        let options = AttentionOptions::new().causal(true).mask(&padding).dropout(0.1, &mut Random::new(5));
        let results = with_gradients(&operands, &options, &operands[0])?;
        device.wait()?;
        assert!(results[1].abs()?.max(..)?.item::<f32>()? > 0.0);
        assert!(device.usage().peak_bytes < tokens * tokens, "{:?}", device.usage());
        Ok(())
    });
}

#[test]
fn the_number_of_threads_changes_no_bit() -> Result<()> {
    let run = |threads| {
        Device::from_backend(Cpu::new(&CpuOptions::default().threads(threads))).scope(|| {
            let operands = normals([2, 200, 3, 16])?;
            let results = with_gradients(&operands, &AttentionOptions::new().causal(true), &operands[0])?;
            Tensor::concat(results, 0)?.to_vec::<f32>()
        })
    };
    assert_eq!(run(1)?, run(3)?);
    Ok(())
}

#[test]
fn a_nan_reaches_the_queries_that_see_it() {
    on_each(devices(), |_| {
        for (queries, tiled) in [(3, true), (6, true), (6, false)] {
            let [query, key, value] = normals([1, queries, 1, 4])?;
            let key = Tensor::arange(queries)?.reshape([1, queries, 1, 1])?.equal(2)?.select(f32::NAN, &key)?;
            let result = query.attention(&key, &value, &AttentionOptions::new().causal(true).force_tiled(tiled))?;
            let spoiled: Vec<_> = result.index(3, 0)?.to_vec::<f32>()?.into_iter().map(f32::is_nan).collect();
            assert_eq!(spoiled, (0..queries).map(|query| query >= 2).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn bad_operands_and_options_are_named() -> Result<()> {
    let refused = |shapes: [&[usize]; 3], options: AttentionOptions, kind: ErrorKind, words: &str| {
        let [query, key, value] = shapes.map(|shape| Tensor::zeros(shape).unwrap());
        let error = query.attention(&key, &value, &options).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    };
    let (good, new): (&[usize], _) = (&[2, 5, 4, 8], AttentionOptions::new);
    refused([&[2, 5, 8], good, good], new(), ErrorKind::Shape, "four axes");
    refused([good, good, &[2, 6, 4, 8]], new(), ErrorKind::Shape, "differ before their last axis");
    refused([&[3, 5, 4, 8], good, good], new(), ErrorKind::Shape, "batch sizes 3 and 2");
    refused([&[2, 5, 4, 7], good, good], new(), ErrorKind::Shape, "depths 7 and 8");
    refused([&[2, 5, 6, 8], good, good], new(), ErrorKind::Shape, "6 heads are not a multiple of the key's 4");
    refused([good; 3], new().mask(&Tensor::full([2, 5], true)?), ErrorKind::Shape, "does not broadcast");
    refused([good; 3], new().mask(&Tensor::ones([5])?), ErrorKind::DType, "a mask of bools");
    refused([good; 3], new().dropout(1.0, &mut Random::new(0)), ErrorKind::Argument, "[0, 1), not 1");
    refused([good; 3], new().scale(f32::NAN), ErrorKind::Argument, "finite");
    refused([good; 3], new().offset(3), ErrorKind::Argument, "needs causal(true)");
    Ok(())
}
