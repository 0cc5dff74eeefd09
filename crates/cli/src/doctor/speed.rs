//! Measures latency, bandwidth and the rate of products, as a program that uses tensors would see them.

use std::time::Instant;

use serde_json::{Map, json};
use tinsmith::tensor::{DType, Device, Random, Result, Tensor};

use super::{Part, Status};

/// About how long a block of runs takes. The quickest of three counts.
const BLOCK_SECONDS: f64 = 0.03;

/// Its key in the JSON, its name, its unit, and how to take it on the current device.
type Measurement = (&'static str, &'static str, &'static str, fn(&Device) -> Result<f64>);

const MEASUREMENTS: [Measurement; 7] = [
    ("dispatch_us", "dispatch", "µs", dispatch),
    ("round_trip_us", "dispatch and read", "µs", round_trip),
    ("bandwidth_gb_s", "bandwidth", "GB/s", bandwidth),
    ("upload_gb_s", "upload", "GB/s", upload),
    ("download_gb_s", "download", "GB/s", download),
    ("matmul_f32_gflop_s", "matmul rate, f32", "GFLOP/s", |device| matmul(device, DType::F32)),
    ("matmul_f16_gflop_s", "matmul rate, f16", "GFLOP/s", |device| matmul(device, DType::F16)),
];

pub fn names() -> [&'static str; 7] {
    MEASUREMENTS.map(|(_, name, ..)| name)
}

pub fn run(device: &Device, only: &str) -> Part {
    let (mut values, mut lines, mut status) = (Map::new(), Vec::new(), Status::Ok);
    for (key, name, unit, measure) in MEASUREMENTS.into_iter().filter(|(_, name, ..)| name.contains(only)) {
        let (value, text) = match device.scope(|| measure(device)) {
            Ok(figure) => (json!(figure), format!("{figure:>9.1} {unit}")),
            Err(error) => {
                status = Status::Failed;
                (json!({ "error": error.message() }), format!("FAILED: {}", error.message()))
            }
        };
        values.insert(key.to_owned(), value);
        lines.push(format!("{name:<24}{text}"));
    }
    Part::new("speed", values.into(), "speed", lines).with(status)
}

/// Compiles the slowest shaders ahead. A failure will come again in [`run`].
pub fn warm_up(device: &Device, only: &str) {
    for dtype in [DType::F16, DType::F32].into_iter().filter(|_| only.is_empty()) {
        _ = device.scope(|| random(&[matmul_sizes(device)[0]; 2], dtype).and_then(|x| x.matmul(&x)?.device().flush()));
    }
}

/// The seconds that `work` takes once it is compiled. Each result is held until its work has started.
fn time<T>(device: &Device, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    let mut block = |runs: usize| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| work().and_then(|_held| device.flush()))?;
        device.wait().map(|()| start.elapsed().as_secs_f64() / runs as f64)
    };
    block(1)?;
    let once = block(1)?;
    let runs = |seconds: f64| (BLOCK_SECONDS / seconds).clamp(1.0, 10_000.0) as usize;
    (0..3).try_fold(once, |least, _| Ok(least.min(block(runs(least))?)))
}

fn random(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let x = Random::new(1).uniform(shape, -1.0, 1.0)?.cast(dtype)?;
    x.device().flush().map(|()| x.clone())
}

fn is_real_gpu(device: &Device) -> bool {
    device.is_gpu() && !device.is_software()
}

/// One of a chain of tiny kernels, each of which needs the one before.
fn dispatch(device: &Device) -> Result<f64> {
    let start = Tensor::from_vec(vec![0.5f32; 4], [4])?;
    let chain = || (0..100).try_fold(start.clone(), |x, _| x.flip(0)? + &x);
    let before = device.usage().dispatches;
    chain()?.to_vec::<f32>()?;
    let dispatches = device.usage().dispatches - before;
    Ok(time(device, chain)? * 1e6 / dispatches as f64)
}

fn round_trip(device: &Device) -> Result<f64> {
    let x = Tensor::from_vec(vec![0.5f32], [])?;
    Ok(time(device, || (&x + 1.0)?.item::<f32>())? * 1e6)
}

/// Bytes read and written by an elementwise kernel, on more memory than the caches hold.
fn bandwidth(device: &Device) -> Result<f64> {
    let x = random(&[if is_real_gpu(device) { 32 << 20 } else { 8 << 20 }], DType::F32)?;
    Ok(8.0 * x.size() as f64 / time(device, || &x + 1.0)? / 1e9)
}

const TRANSFERRED: usize = 4 << 20;

fn upload(device: &Device) -> Result<f64> {
    let values = vec![1f32; TRANSFERRED];
    Ok(4.0 * TRANSFERRED as f64 / time(device, || Tensor::from_vec(values.clone(), [TRANSFERRED]))? / 1e9)
}

fn download(device: &Device) -> Result<f64> {
    let x = random(&[TRANSFERRED], DType::F32)?;
    Ok(4.0 * TRANSFERRED as f64 / time(device, || x.to_vec::<f32>())? / 1e9)
}

fn matmul_sizes(device: &Device) -> &'static [usize] {
    if is_real_gpu(device) { &[2048, 4096] } else { &[512] }
}

/// The rate for square matrices. A device that is quick with one size goes on to the next.
fn matmul(device: &Device, dtype: DType) -> Result<f64> {
    let mut rate = 0.0;
    for &size in matmul_sizes(device) {
        let x = random(&[size, size], dtype)?;
        let seconds = time(device, || x.matmul(&x))?;
        rate = 2.0 * (size as f64).powi(3) / seconds / 1e9;
        if 8.0 * seconds > BLOCK_SECONDS {
            break;
        }
    }
    Ok(rate)
}
