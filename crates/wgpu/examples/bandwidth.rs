//! Times the kernels that memory bounds.
//!
//! `cargo run --release -p tinsmith-wgpu --example bandwidth`

use std::time::Instant;

use tinsmith_graph::DType::F32;
use tinsmith_graph::Result;
use tinsmith_graph::backend::{Backend, Buffer};
use tinsmith_graph::func::Func;
use tinsmith_graph::op::{Fixed, Op, Reducer};
use tinsmith_wgpu::build::{Build, broadcast};
use tinsmith_wgpu::{Gpu, GpuOptions};

/// Microseconds for a run: the least of three blocks.
fn time(gpu: &Gpu, build: &Build, buffers: &(Vec<Buffer>, Buffer)) -> Result<f64> {
    let executable = gpu.compile(&build.graph)?;
    let block = |runs: usize| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| executable.run(&buffers.0, &build.args, &buffers.1).map(drop))?;
        gpu.wait().map(|()| start.elapsed().as_secs_f64() * 1e6 / runs as f64)
    };
    block(1)?;
    let runs = (20_000.0 / block(4)?) as usize * 2 + 2;
    (0..3).try_fold(f64::MAX, |least, _| Ok(least.min(block(runs)?)))
}

fn memory_bound(gpu: &Gpu) -> Result<()> {
    let cases = [
        ("negate", [1, 1, 4], 2),
        ("negate", [1, 8192, 4096], 2),
        ("negate", [1, 8191, 4095], 2),
        ("tanh", [1, 8192, 4096], 2),
        ("sum", [1, 1 << 25, 1], 1),
        ("sum", [32768, 768, 1], 1),
        ("sum", [1, 32768, 768], 1),
        ("sum", [1, 500, 256], 1),
        ("softmax", [32, 10, 1], 2),
        ("softmax", [32768, 768, 1], 2),
        ("softmax", [1024, 50257, 1], 2),
        ("cumsum", [1, 1 << 24, 1], 2),
        ("scatter", [50257, 8192, 768], 0),
        ("scatter", [65, 6400, 256], 0),
    ];
    for (name, sizes, transfers) in cases {
        let mut build = Build::default();
        let shape = if name == "scatter" { [1, sizes[1], sizes[2]] } else { sizes };
        let x = build.random(F32, &shape);
        let result = match name {
            "negate" => build.map(Func::Neg, &[&x]),
            "tanh" => build.map(Func::Tanh, &[&x]),
            "sum" => build.reduce(Reducer::Sum, &x, 1),
            "cumsum" => build.node(Op::Fixed(Fixed::CumSum), &[&x], F32, &shape),
            "scatter" => {
                let (rows, result) = (sizes[0], [1, sizes[0], sizes[2]]);
                let indices = broadcast(&build.indices(rows, &[1, sizes[1], 1]), &shape);
                build.node(Op::Fixed(Fixed::ScatterAdd { rows }), &[&x, &indices], F32, &result)
            }
            _ => {
                let largest = broadcast(&build.reduce(Reducer::Max, &x, 1), &shape);
                let shifted = build.map(Func::Sub, &[&x, &largest]);
                let exp = build.map(Func::Exp, &[&shifted]);
                let sum = broadcast(&build.reduce(Reducer::Sum, &exp, 1), &shape);
                build.map(Func::Div, &[&exp, &sum])
            }
        };
        build.hold(&result, true);
        let micros = time(gpu, &build, &build.upload(gpu)?)?;
        let bytes = 4 * if transfers == 0 { result.layout.elements() } else { transfers * x.layout.elements() };
        println!("{name} {sizes:?}: {micros:.2} µs, {:.0} GB/s", bytes as f64 / micros / 1e3);
    }
    Ok(())
}

fn main() -> Result<()> {
    let gpu = Gpu::open(&GpuOptions::default().safeguards(false))?;
    println!("{} through {}", gpu.description().name, gpu.description().api);
    memory_bound(&gpu)
}
