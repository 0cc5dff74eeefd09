//! Times products with each tile, and the kernels that memory bounds, to fill in the tuning table for a GPU.
//!
//! `cargo run --release -p tinsmith-wgpu --example tiles`

#[allow(dead_code)]
#[path = "../tests/gpu/build.rs"]
mod build;

use std::time::Instant;

use build::{Build, broadcast, transposed};
use tinsmith_graph::DType::F32;
use tinsmith_graph::Result;
use tinsmith_graph::backend::{Backend, Buffer};
use tinsmith_graph::func::Func;
use tinsmith_graph::op::{Fixed, Op, Reducer};
use tinsmith_wgpu::{Gpu, GpuOptions, Tile};

const TILES: &[Tile] = &[
    Tile::new([128, 128, 32], [8, 8], 1),
    Tile::new([64, 64, 16], [8, 8], 1),
    Tile::new([64, 64, 32], [8, 8], 1),
    Tile::new([64, 64, 32], [8, 8], 2),
    Tile::new([64, 64, 16], [8, 4], 1),
    Tile::new([32, 32, 64], [4, 4], 4),
    Tile::new([32, 32, 64], [4, 4], 8),
    Tile::new([32, 32, 128], [4, 4], 8),
    Tile::new([32, 32, 64], [8, 4], 8),
    Tile::new([32, 32, 128], [8, 4], 8),
    Tile::new([32, 32, 16], [4, 4], 2),
    Tile::new([16, 32, 128], [4, 4], 8),
    Tile::new([16, 32, 128], [8, 4], 16),
    Tile::new([16, 32, 256], [4, 4], 16),
    Tile::new([16, 16, 128], [4, 4], 16),
    Tile::new([8, 8, 256], [4, 4], 64),
    Tile::new([8, 8, 512], [4, 4], 128),
];

/// `[m, k, n]`, and whether each operand is stored transposed.
const PRODUCTS: &[([usize; 3], [bool; 2])] = &[
    ([32, 784, 128], [false, false]),
    ([32, 128, 10], [false, false]),
    ([784, 32, 128], [true, false]),
    ([500, 256, 256], [false, false]),
    ([500, 256, 256], [false, true]),
    ([256, 500, 256], [true, false]),
    ([1024, 1024, 1024], [false, false]),
    ([4096, 4096, 4096], [false, false]),
    ([4096, 4096, 4096], [false, true]),
    ([4096, 4096, 4096], [true, false]),
];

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

fn products(gpu: &Gpu) -> Result<()> {
    let mut cases = Vec::new();
    print!("{:22}", "µs");
    for &([m, k, n], flips) in PRODUCTS {
        let mut build = Build::default();
        let [a, b] = [([m, k], flips[0]), ([k, n], flips[1])].map(|([rows, columns], flip)| match flip {
            true => transposed(&build.random(F32, &[columns, rows])),
            false => build.random(F32, &[rows, columns]),
        });
        let product = build.matmul(&a, &b);
        build.hold(&product, true);
        print!(" {m}x{k}x{n}{}", flips.map(|flip| if flip { "t" } else { "n" }).concat());
        cases.push((build.upload(gpu)?, build, m * n));
    }
    for tile in TILES.iter().copied().map(Some).chain([None]) {
        gpu.force_tile(tile);
        std::thread::scope(|scope| cases.iter().for_each(|case| _ = scope.spawn(|| gpu.compile(&case.1.graph))));
        print!("\n{:22}", tile.map_or("chosen".into(), |tile| tile.to_string()));
        for (buffers, build, results) in &cases {
            let far_too_small = tile.is_some_and(|tile| results / (tile.rows * tile.columns) > 10_000);
            // A tile may need more threads or workgroup memory than this adapter has.
            match (!far_too_small).then(|| time(gpu, build, buffers)) {
                Some(Ok(micros)) => print!(" {micros:8.2}"),
                _ => print!(" {:>8}", "-"),
            }
        }
    }
    println!();
    gpu.wait()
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
    let gpu = Gpu::open(&GpuOptions::default())?;
    println!("{} through {}", gpu.description().name, gpu.description().api);
    memory_bound(&gpu)?;
    products(&gpu)
}
