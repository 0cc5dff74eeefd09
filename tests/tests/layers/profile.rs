//! The profiler: its layers, its clocks, its verdicts and its files.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use tinsmith_autograd::value_and_grad;
use tinsmith_layers::{Activation, Context, Dense, Layer, Sequential, SharedLayer, mean_squared_error, set_seed};
use tinsmith_models::{BertClassifier, TransformerConfig};
use tinsmith_optim::SGD;
use tinsmith_profile::{Bound, Clock, Pass, Profile, profile, waiting_for_input};
use tinsmith_tensor::{Device, Module, Result, Tensor};
use tinsmith_tests::Processor;
use tinsmith_wgpu::{Gpu, GpuOptions};

use crate::{normal, values};

const HOSTILE: &str = "<script>alert(\"&\")\u{1b}";
const STEPS: usize = 6;

fn model() -> Result<Sequential> {
    set_seed(0);
    let hidden = SharedLayer::new(Dense::new(128).activation(Activation::Tanh)).named(HOSTILE);
    Sequential::new([64]).add(hidden).add(Dense::new(8)).build()
}

fn train(model: &Sequential, mut load: impl FnMut()) -> Result<()> {
    let (x, y, mut sgd) = (normal([32, 64], 1)?, normal([32, 8], 2)?, SGD::new(0.1));
    for _ in 0..STEPS {
        waiting_for_input(&mut load);
        sgd.step(value_and_grad(model, || mean_squared_error(&model.forward(&x, &mut Context::training(0))?, &y))?.1)?;
    }
    Ok(())
}

fn profile_of_training() -> Result<Profile> {
    let model = model()?;
    Ok(profile(|| train(&model, || {}))?.1)
}

fn check(report: &Profile, clock: Clock) {
    let [device] = &report.devices[..] else { panic!("{report}") };
    assert_eq!((device.clock, device.steps), (clock, STEPS), "{report}");
    let find = |name: &str| report.kernels.iter().find(|kernel| kernel.name.starts_with(name)).expect(name);
    let (forward, weight_gradient) = (find("matmul 32×64×128 + add, tanh"), find("matmul 64×32×128"));
    assert_eq!((&*forward.layer, forward.pass, forward.calls), (HOSTILE, Pass::Forward, STEPS as u64));
    assert_eq!((&*weight_gradient.layer, weight_gradient.pass), (HOSTILE, Pass::Backward));
    assert_eq!(find("matmul 32×128×8").layer, "dense");
    assert!(forward.source.contains("profile.rs:") && weight_gradient.source == forward.source, "{forward:?}");

    // A multiplication and an addition for each term, and then the bias and the activation.
    let per_call = |rate: f64| (rate * forward.total_ms * 1e6 / STEPS as f64).round() as usize;
    assert_eq!(per_call(forward.gflops), 32 * 128 * (2 * 64 + 2));
    assert!((4 * (32 * 64 + 64 * 128 + 128 + 32 * 128)..64_000 + 4 * 32 * 128).contains(&per_call(forward.gb_per_s)));
    let total: f64 = report.kernels.iter().map(|kernel| kernel.total_ms).sum();
    assert!(total <= report.wall_ms && device.busy_share > 0.0 && device.busy_share <= 1.0, "{report}");
    let kernel = format!("{HOSTILE}/kernel");
    assert!(device.memory.largest_at_peak.iter().any(|it| it.name == kernel && it.shape == [64, 128]), "{report}");
    assert!(device.memory.peak_bytes >= 4 * 64 * 128);
}

#[test]
fn the_cpu_is_profiled_and_no_result_changes() {
    Processor::Cpu.test(|device| {
        let (plain, profiled) = (model()?, model()?);
        train(&plain, || {})?;
        let plans = device.usage().plans;
        check(&profile(|| train(&profiled, || {}))?.1, Clock::Host);
        assert_eq!((values(&plain)?, plans), (values(&profiled)?, device.usage().plans));
        Ok(())
    });
}

#[test]
fn a_gpu_is_profiled_by_whatever_clock_it_has() {
    use tinsmith_wgpu::Profile::{Baseline, M1, Native};
    let situations = [
        (Native, false, Clock::TimestampsInsidePasses),
        (M1, false, Clock::TimestampsAtPassBoundaries),
        (M1, true, Clock::HostAroundSubmissions),
        (Baseline, false, Clock::HostAroundSubmissions),
    ];
    Processor::Gpu.test(|any| {
        for (limits, zeroes, clock) in situations {
            let options = GpuOptions::default().allow_software(true).profile(limits).zero_timestamps(zeroes);
            let report = Device::from_backend(Gpu::open(&options)?).scope(profile_of_training)?;
            // A real GPU may have a worse clock than the one allowed.
            check(
                &report,
                if any.is_software() || clock == Clock::HostAroundSubmissions {
                    clock
                } else {
                    report.devices[0].clock
                },
            );
        }
        Ok(())
    });
}

#[test]
fn work_that_moves_is_reported_for_each_device() {
    Processor::Gpu.test(|gpu| {
        let cpu = Processor::Cpu.open()?;
        let model = cpu.scope(model)?;
        let ((), report) = profile(|| {
            cpu.scope(|| train(&model, || {}))?;
            model.move_to(gpu)?;
            train(&model, || {})
        })?;
        let devices = report.devices.iter().map(|device| (device.name.clone(), device.steps));
        assert_eq!(Vec::from_iter(devices), [(cpu.to_string(), STEPS), (gpu.to_string(), STEPS)]);
        for device in 0..2 {
            let shares = report.kernels.iter().filter(|kernel| kernel.device == device).map(|kernel| kernel.share);
            assert!((shares.sum::<f64>() - 1.0).abs() < 1e-9, "{report}");
        }
        Ok(())
    });
}

#[test]
fn a_slow_loader_and_a_slow_loop_are_told_apart() -> Result<()> {
    let (model, nap) = (model()?, || std::thread::sleep(Duration::from_millis(40)));
    let ((), report) = profile(|| train(&model, nap))?;
    assert_eq!(report.verdict.as_ref().map(|verdict| verdict.bound), Some(Bound::Input), "{report}");
    assert!(report.devices[0].step.input_ms >= 40.0);

    let x = normal([4], 0)?;
    let read = |_| (nap(), x.exp()?.to_vec::<f32>()).1.map(drop);
    let ((), report) = profile(|| (0..3).try_for_each(read))?;
    assert_eq!((report.devices[0].steps, report.verdict.map(|verdict| verdict.bound)), (3, Some(Bound::Overhead)));
    Ok(())
}

#[test]
fn a_struct_of_layers_gets_paths_from_its_weights() -> Result<()> {
    let mut config = TransformerConfig::bert_base();
    (config.vocabulary, config.width, config.inner_width, config.heads, config.layers) = (50, 8, 24, 2, 2);
    let (model, tokens) = (BertClassifier::new(&config, 3)?, Tensor::from_vec(vec![1; 5 * 20], [5, 20])?);
    let loss = || model.forward(&tokens, &mut Context::training(0))?.square()?.sum(..);
    let ((), report) = profile(|| SGD::new(0.1).step(value_and_grad(&model, loss)?.1))?;
    let layers = |name: &str, pass: Pass| {
        let kernels = report.kernels.iter().filter(|kernel| kernel.name.starts_with(name) && kernel.pass == pass);
        Vec::from_iter(BTreeSet::from_iter(kernels.map(|kernel| kernel.layer.as_str())))
    };
    assert_eq!(layers("matmul 100×24×8", Pass::Forward), ["encoder/blocks/0/down", "encoder/blocks/1/down"]);
    assert_eq!(layers("matmul 24×100×8", Pass::Backward), ["encoder/blocks/0/down", "encoder/blocks/1/down"]);
    assert_eq!(layers("attention ", Pass::Forward), ["encoder/blocks/0", "encoder/blocks/1"]);
    assert_eq!(layers("attention_gradients", Pass::Backward), ["encoder/blocks/0", "encoder/blocks/1"]);
    assert_eq!(layers("map 50×8", Pass::Update), ["encoder/tokens"]);
    assert_eq!(layers("matmul 5×8×3", Pass::Forward), ["head"]);
    Ok(())
}

/// Every path to a value, with the kind of value there.
fn fields(value: &Value, path: String, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, value)| fields(value, format!("{path}.{key}"), found)),
        Value::Array(items) => items.iter().for_each(|item| fields(item, format!("{path}[]"), found)),
        leaf => _ = found.insert(format!("{path}: {:?}", std::mem::discriminant(leaf))),
    }
}

#[test]
fn the_files_keep_their_format_and_a_layers_name_stays_text() -> Result<()> {
    let (report, folder) = (profile_of_training()?, tempfile::tempdir()?);
    report.write(folder.path().join("new"))?;
    let read = |name: &str| std::fs::read_to_string(folder.path().join("new").join(name));
    let json = |text: &str| serde_json::from_str::<Value>(text).expect("it is JSON");

    // Written by `bench mlp --profile` on a GPU, with its lists cut short.
    let fixture = include_str!("profile-1.json");
    let [mut old, mut new] = [BTreeSet::new(), BTreeSet::new()];
    fields(&json(fixture), String::new(), &mut old);
    fields(&json(&read("profile.json")?), String::new(), &mut new);
    // Only a GPU has shaders.
    assert_eq!(Vec::from_iter(old.difference(&new).filter(|field| !field.contains(".shaders"))), [""; 0]);
    assert_eq!(json(fixture)["format_version"], json(&read("profile.json")?)["format_version"]);

    let trace = json(&read("trace.json")?);
    let slices = trace["traceEvents"].as_array().into_iter().flatten().filter(|event| event["ph"] == "X");
    let ours =
        slices.filter(|event| event["name"] == "matmul 32×64×128 + add, tanh" && event["args"]["layer"] == HOSTILE);
    assert_eq!(ours.count(), STEPS);

    let page = read("report.html")?;
    assert!(
        page.contains("&#60;script&#62;alert(&#34;&#38;&#34;)") && !page.contains("<script") && !page.contains("http:")
    );
    assert!(!report.to_string().contains('\u{1b}'));
    assert!(report.write(folder.path().join("new/report.html")).is_err());
    assert!(profile(|| Ok(()))?.1.to_string().contains("No tensor operation ran"));
    Ok(())
}
