//! `cargo xtask bench`: the time of a training step, by the method that the peers in `xtask/peers` also use.

mod decode;
mod kernels;
mod timing;
mod training;
pub mod tunings;
mod workloads;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::ValueEnum;
use serde_json::json;
use tinsmith::prelude::*;
use tinsmith::tensor::Bytes;
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_wgpu::{Gpu, GpuOptions};

use kernels::Profiling;
use timing::{Figures, milliseconds_a_step};
use workloads::{Name, Shapes};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time. Without this: `mlp`, `sigmoid` and `cnn` on the CPU, and everything on a GPU.
    #[arg(value_enum)]
    workloads: Vec<Name>,
    /// Without this: a real GPU if there is one, and otherwise the CPU.
    #[arg(long, value_enum)]
    device: Option<Kind>,
    /// One or both, with a comma between.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "f32")]
    precision: Vec<Floats>,
    /// Makes the batch odd and the layers about a tenth wider, to show that no speed depends on round sizes.
    #[arg(long)]
    nearby: bool,
    /// Trains in a hand-written loop rather than through `fit`.
    #[arg(long = "loop")]
    by_hand: bool,
    /// Captures that loop's step as a `Program`, and replays it.
    #[arg(long, requires = "by_hand")]
    replay: bool,
    /// In that loop, waits this many milliseconds for each batch, as a slow loader would.
    #[arg(long, value_name = "MS", requires = "by_hand")]
    input_delay: Option<u64>,
    /// Also profiles some steps, and prints the table on stderr.
    #[arg(long)]
    kernels: bool,
    /// As `--kernels`, and writes the profile's files to this folder, or to one in it for each of several workloads.
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// The most memory that the device may hold, such as 8GiB.
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<Bytes>,
    /// Prints one JSON object a line.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Floats {
    F32,
    Mixed,
    /// Weights in halves, which `decode` always has.
    #[value(skip)]
    F16,
}

const MATMUL_SIZE: usize = 4096;

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let kind = match arguments.device {
        Some(kind) => kind,
        None if Device::auto()?.is_gpu() => Kind::Gpu,
        None => Kind::Cpu,
    };
    let names = match (&arguments.workloads[..], kind) {
        ([], Kind::Cpu) => &[Name::Mlp, Name::Sigmoid, Name::Cnn],
        ([], Kind::Gpu) => Name::value_variants(),
        (names, _) => names,
    };
    set_memory_limit(arguments.memory_limit);
    let shapes = Shapes { nearby: arguments.nearby };
    for &name in names {
        for &floats in if name == Name::Decode { &[Floats::F16][..] } else { &arguments.precision } {
            let start = Instant::now();
            // A device of its own, so that its first step and its peak owe nothing to an earlier workload.
            let device = match kind {
                Kind::Cpu => Device::from_backend(Cpu::new(&CpuOptions::default())),
                Kind::Gpu => Device::from_backend(Gpu::open(&GpuOptions::default().allow_software(true))?),
            };
            let precision = if floats == Floats::Mixed { Precision::Mixed } else { Precision::F32 };
            let is_alone = names.len() * arguments.precision.len() == 1;
            let label = if floats == Floats::F16 { "f16".into() } else { word(floats) };
            let own = if is_alone { String::new() } else { format!("{}-{label}", word(name)) };
            let folder = arguments.profile.as_ref().map(|folder| folder.join(own));
            let profiling = Profiling { print: arguments.kernels, folder };
            set_seed(0);
            let figures = device.scope(|| match name.workload(shapes)? {
                Some(workload) => training::measure(&workload, precision, arguments, &profiling, start),
                None if name == Name::Decode => decode::measure(shapes, &profiling, start),
                None => matmul(shapes, floats, &profiling, start),
            })?;
            print(arguments, [word(name), word(kind), label], &device, &figures);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn matmul(shapes: Shapes, floats: Floats, profiling: &Profiling, start: Instant) -> Result<Figures> {
    let (device, mut random) = (Device::current(), Random::new(0));
    let dtype = if floats == Floats::Mixed { DType::F16 } else { DType::F32 };
    let (rows, width) = (shapes.batch(MATMUL_SIZE), shapes.width(MATMUL_SIZE));
    let mut draw = |rows| random.normal([rows, width], 0.0, 1.0)?.cast(dtype);
    let (a, b) = (draw(rows)?, draw(width)?);
    let block = |steps: usize| {
        for _ in 0..steps {
            let _held = a.matmul(&b)?;
            device.flush()?;
        }
        device.wait()
    };
    block(1)?;
    let (first_step_s, before) = (start.elapsed().as_secs_f64(), device.usage());
    block(1)?;
    let (peak_bytes, dispatches) = (device.usage().peak_bytes, device.usage().dispatches - before.dispatches);
    let ms_per_step = milliseconds_a_step(|steps| Ok(move || block(steps)))?;
    profiling.run(ms_per_step, |steps| Ok(move || block(steps)))?;
    let operations = (2 * rows * width * width) as f64;
    Ok(Figures { ms_per_step, first_step_s, peak_bytes, dispatches, operations })
}

fn print(arguments: &Arguments, [name, kind, precision]: [String; 3], device: &Device, figures: &Figures) {
    let &Figures { ms_per_step, first_step_s, peak_bytes, dispatches, operations } = figures;
    let tflops = operations / ms_per_step / 1e9;
    if arguments.json {
        let line = json!({
            "workload": name, "device": kind, "precision": precision, "ms_per_step": ms_per_step,
            "first_step_s": first_step_s, "peak_bytes": peak_bytes, "dispatches": dispatches, "tflops": tflops,
            "loop": if arguments.replay { "replayed" } else if arguments.by_hand { "hand-written" } else { "fit" }, "adapter": device.to_string(),
        });
        println!("{line}");
    } else {
        let (label, peak) = (format!("{name} {precision}"), peak_bytes as f64 / f64::from(1 << 20));
        println!(
            "{label:<15}{ms_per_step:9.4} ms a step, {tflops:.4} TFLOP/s, {dispatches} dispatches, peak {peak:.0} MiB, \
             first step after {first_step_s:.2} s, on {device}"
        );
    }
}
