//! The parts of the report that say what an adapter is and how it behaves.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tinsmith::tensor::{DType, Result};
use tinsmith_graph::backend::Backend;
use tinsmith_graph::timing::Clock;
use tinsmith_wgpu::survey::{MatrixVerdict, Probe};
use tinsmith_wgpu::{Adapter, Gpu};

use super::Part;

/// The text names only the features that have a word of these in them. The JSON has them all.
const RELEVANT: [&str; 7] = ["F16", "SUBGROUP", "COOPERATIVE", "IMMEDIATES", "TIMESTAMP", "FLOAT32_ATOMIC", "MAPPABLE"];

const NO_DXC: &str = "halves take 4 bytes here: DX12 has f16 only if dxcompiler.dll, from Microsoft's \
    DirectXShaderCompiler, is beside the program or on the PATH";

pub fn offer(adapter: &Adapter) -> [Part; 3] {
    let offer = adapter.offer();
    let [narrowest, widest] = offer.subgroup_sizes;
    let identity = json!({
        "name": offer.name, "api": offer.api, "kind": offer.kind, "driver": offer.driver,
        "vendor_id": offer.vendor_id, "device_id": offer.device_id, "subgroup_sizes": offer.subgroup_sizes,
    });
    let lines = [
        if offer.driver.is_empty() { "the system's".to_owned() } else { offer.driver.clone() },
        format!("{} {:04x}:{:04x}, subgroups of {narrowest} to {widest}", offer.kind, offer.vendor_id, offer.device_id),
    ];
    let limits: Map<_, _> = offer.limits.iter().map(|&(name, limit)| (name.to_owned(), limit.into())).collect();
    let relevant = offer.features.iter().filter(|name| RELEVANT.iter().any(|word| name.contains(word)));
    [
        Part::new("adapter", identity, "driver", lines),
        Part::new("limits", limits.into(), "limits", offer.limits.iter().map(|(name, n)| format!("{name:<40}{n}"))),
        Part::new("features", json!(offer.features), "offers", in_lines(&relevant.copied().collect::<Vec<_>>())),
    ]
}

fn in_lines(names: &[&str]) -> Vec<String> {
    names.chunks(4).map(|line| line.join(", ")).collect()
}

pub fn setup(gpu: &Gpu, opening: Duration) -> Part {
    let (setup, f16) = (gpu.setup(), gpu.planner().is_some_and(|it| it.half_bytes == 2));
    let [of_halves, of_floats] = [DType::F16, DType::F32].map(|dtype| gpu.matrix_size(dtype));
    let subgroups = setup.subgroups;
    let value = json!({
        "tuning": setup.tuning, "tuning_file": setup.tuning_file.as_ref().map(|path| path.to_string_lossy()),
        "cores": setup.cores, "cores_are": setup.cores_are,
        "features": setup.features, "bindings": setup.bindings, "f16": f16,
        "subgroups": subgroups, "matrix_units": { "f16": of_halves, "f32": of_floats },
        "hardware_rounding": setup.hardware_rounding, "seconds_to_open": opening.as_secs_f64(),
    });
    let tuning = match &setup.tuning_file {
        Some(path) => format!("measured, in {}", path.display()),
        None => format!("the built-in row `{}`; `tinsmith tune` measures one for this GPU", setup.tuning),
    };
    let yes = |answer: bool| if answer { "yes" } else { "no" };
    let [of_halves, of_floats] = [of_halves, of_floats].map(|size| size.map_or("no".into(), |n| format!("{n}×{n}")));
    let lines = [
        format!(
            "f16: {}; subgroups: {}; matrix units: {of_halves} for f16, {of_floats} for f32",
            yes(f16),
            yes(subgroups)
        ),
        format!("{} cores, as {}; tuning: {tuning}", setup.cores, setup.cores_are),
        format!("{} bindings; opened in {:.2} s", setup.bindings, opening.as_secs_f64()),
    ];
    let advice = setup.lacks_dxc.then(|| NO_DXC.to_owned());
    Part::new("in_use", value, "in use", lines.into_iter().chain(advice).chain(in_lines(&setup.features)))
}

/// A failure here is no fault: kernels then do without.
pub fn matrices(gpu: &Gpu, adapter: &Adapter) -> Part {
    let describe = |MatrixVerdict { shape, outcome, in_use }| {
        let (verdict, detail) = match outcome {
            None => ("not_tested", "not tested, as no kernel would use it".to_owned()),
            Some(Ok(width)) => ("passed", format!("passed, with subgroups of {width}")),
            Some(Err(error)) => ("failed", format!("failed: {}", error.message())),
        };
        let line = format!("{shape:<24}{detail}{}", if in_use { "; in use" } else { "" });
        (json!({ "shape": shape, "verdict": verdict, "detail": detail, "in_use": in_use }), line)
    };
    let (values, mut lines): (Vec<_>, Vec<_>) = gpu.test_matrices(adapter).into_iter().map(describe).unzip();
    lines.extend(values.is_empty().then(|| "none offered".to_owned()));
    Part::new("matrices", values.into(), "matrices", lines)
}

pub fn math(gpu: &Gpu) -> Part {
    probes("fast_math", "fast math", gpu.probe_math())
}

pub fn rounding(gpu: &Gpu) -> Part {
    probes("f16_rounding", "halves", gpu.probe_rounding())
}

/// Kernels guard against all of these, which the self-test's special values check, so none is a fault.
fn probes(key: &str, label: &str, probes: Result<Vec<Probe>>) -> Part {
    let probes = match probes {
        Ok(probes) => probes,
        Err(error) => return Part::failure(key, label, error.message()),
    };
    // As text, since JSON has no NaN or infinity.
    let value = |probe @ Probe { expression, got, standard }: &Probe| {
        let [got, standard] = [got, standard].map(|number| format!("{number:?}"));
        json!({ "expression": expression, "got": got, "standard": standard, "agrees": probe.is_standard() })
    };
    let odd: Vec<_> = probes.iter().filter(|probe| !probe.is_standard()).collect();
    let heading = match (probes.len(), odd.len()) {
        (0, _) => "none in hardware".to_owned(),
        (all, 0) => format!("all {all} edge cases are standard"),
        (all, odd) => format!("{odd} of {all} edge cases are not standard, which kernels allow for:"),
    };
    let lines = odd.iter().map(|probe| format!("{} is {:?}, not {:?}", probe.expression, probe.got, probe.standard));
    Part::new(key, probes.iter().map(value).collect(), label, [heading].into_iter().chain(lines))
}

pub fn timestamps(gpu: &Gpu) -> Part {
    let (clock, length) = match gpu.probe_clock() {
        Ok(Some(lap)) => lap,
        Ok(None) => return Part::failure("timestamps", "timestamps", "a kernel that was timed gave no time"),
        Err(error) => return Part::failure("timestamps", "timestamps", error.message()),
    };
    let (name, words) = match clock {
        Clock::InsidePasses => ("inside_passes", "between dispatches"),
        Clock::PassBoundaries => ("pass_boundaries", "at the ends of passes"),
        Clock::Waits | Clock::Host => ("host", "none that work, so profiles use the host's clock"),
    };
    let microseconds = length.as_secs_f64() * 1e6;
    let line = format!("{words}; filling 4 MiB took {microseconds:.1} µs");
    Part::new("timestamps", json!({ "clock": name, "fill_4_mib_us": microseconds }), "timestamps", [line])
}

pub fn shaders(gpu: &Gpu) -> Part {
    let (count, [total, slowest]) = (gpu.counters().shaders, gpu.compile_times().map(|time| time.as_secs_f64() * 1e3));
    let mean = total / count as f64;
    let value: Value = json!({ "count": count, "mean_ms": mean, "slowest_ms": slowest });
    let line = format!("{count} compiled, several at a time: {mean:.0} ms each, and {slowest:.0} ms for the slowest");
    Part::new("shaders", value, "shaders", [line])
}
