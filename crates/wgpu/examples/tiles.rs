//! Times products with each tile and several numbers of splits, to study a tile on more shapes than `tune` tries.
//! It prints one line of CSV for each, with the result's distance from that of a plain tile.
//!
//! `cargo run --release -p tinsmith-wgpu --example tiles -- [parts of products' names, with commas between]`

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Instant;

use tinsmith_graph::DType::{self, F16, F32};
use tinsmith_graph::Result;
use tinsmith_graph::backend::{Backend, Buffer, Download, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Operand;
use tinsmith_graph::op::Reducer;
use tinsmith_graph::window::Direction;
use tinsmith_wgpu::build::{Build, square_conv, transposed};
use tinsmith_wgpu::{Gpu, GpuOptions, Tile, all_tiles};

const PLAIN: Tile = Tile::new([32, 32, 64], [4, 4], 4);

/// `[batches, rows, depth, columns]`, and whether each operand is stored as it is or transposed.
/// With a `+`, a matrix is added to the result.
const MATMULS: &[([usize; 4], &str)] = &[
    ([1, 4096, 4096, 4096], "nn"),
    ([1, 4096, 4096, 4096], "nt"),
    ([1, 4096, 4096, 4096], "tn"),
    ([1, 4096, 768, 3072], "nn"),
    ([1, 4096, 768, 3072], "nn+"),
    ([1, 4096, 768, 768], "nn"),
    ([1, 4096, 3072, 768], "nt"),
    ([1, 8192, 768, 2304], "nn"),
    ([1, 8192, 3072, 768], "nn"),
    ([1, 768, 4096, 768], "tn"),
    ([1, 768, 8192, 3072], "tn"),
    ([1, 2048, 768, 50257], "nt"),
    ([1, 2048, 50257, 768], "nn"),
    ([1, 50257, 2048, 768], "tn"),
    ([384, 128, 64, 128], "nt"),
    ([384, 128, 128, 64], "nn"),
    ([1, 100_352, 64, 256], "nn"),
    ([1, 100_352, 256, 64], "nt"),
    ([1, 64, 100_352, 256], "tn"),
    ([1, 103_488, 280, 70], "nn"),
    ([1, 103_488, 70, 280], "nn"),
    ([1, 6272, 1024, 256], "nn"),
    ([1, 1568, 512, 2048], "nn"),
    ([1, 1568, 2048, 512], "nt"),
    ([1, 128, 9216, 128], "nn"),
    ([1, 64, 256, 1024], "nn"),
    ([1, 64, 1024, 256], "nt"),
    ([1, 256, 6400, 1024], "tn"),
    ([1, 500, 256, 256], "nn"),
    ([1, 256, 500, 256], "tn"),
    ([1, 32, 784, 128], "nn"),
    ([1, 784, 32, 128], "tn"),
    ([1, 9, 86528, 32], "tn"),
    ([1, 1, 768, 2304], "nn"),
    ([1, 1, 3072, 768], "nn"),
    ([1, 1, 768, 768], "nn"),
    ([1, 1, 768, 3072], "nt"),
    ([1, 1, 768, 50257], "nt"),
    ([1, 1, 8192, 8192], "nn"),
    ([1, 4, 768, 3072], "nn"),
    ([1, 8192, 4096, 1], "nn"),
];

/// `[batch, size, channels in, channels out]`, the window's side and the stride.
const CONVS: &[([usize; 4], usize, usize)] = &[
    ([128, 24, 32, 64], 3, 1),
    ([129, 24, 35, 70], 3, 1),
    ([33, 56, 70, 70], 3, 1),
    ([33, 28, 141, 141], 3, 1),
    ([33, 14, 282, 282], 3, 1),
    ([32, 224, 3, 64], 7, 2),
    ([32, 56, 64, 64], 3, 1),
    ([32, 56, 128, 128], 3, 2),
    ([32, 14, 256, 256], 3, 1),
    ([32, 7, 512, 512], 3, 1),
];

type Maker = Box<dyn Fn(&mut Build) -> Operand + Sync>;

/// A graph that makes a product several times, each scaled by the first argument.
struct Case {
    name: String,
    dtype: DType,
    /// `[batches, rows, depth, columns]`.
    sizes: [usize; 4],
    copies: usize,
    build: Build,
    inputs: Vec<Buffer>,
    fault: Buffer,
}

impl Case {
    fn new(gpu: &Gpu, name: String, dtype: DType, sizes: [usize; 4], product: &Maker) -> Result<Self> {
        // Small products are repeated to hide the cost of a run. Those of a few rows are bound by memory, so each copy
        // has operands of its own, to outgrow the cache.
        let copies = ((1 << 35) / sizes.iter().product::<usize>()).clamp(1, 12);
        let fresh = sizes[1] <= 4 || name.ends_with('+');
        let mut build = Build::default();
        let scale = build.scalar(dtype, 0, &[1]);
        let mut before = None;
        for copy in 0..copies {
            let product = if copy == 0 || fresh { product(&mut build) } else { first_again(&mut build) };
            let mut scaled = build.map(Func::Mul, &[&product, &spread(&scale, &product)]);
            // Each copy reads an element of the one before, or they would run at the same time.
            if let Some(before) = &before {
                scaled = build.map(Func::Add, &[&scaled, &spread(before, &product)]);
            }
            before = Some(scaled.clone());
            build.hold(&scaled, true);
        }
        let (inputs, fault) = build.upload(gpu)?;
        build.inputs.clear();
        Ok(Self { name, dtype, sizes, copies, build, inputs, fault })
    }

    /// The numbers of splits that are worth timing.
    fn splits(&self, tile: Tile, cores: usize) -> Vec<usize> {
        let [batches, rows, depth, columns] = self.sizes;
        let tiles = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
        let (area, rounds) = (tile.rows * tile.columns, depth.div_ceil(tile.depth));
        let narrow = rows.min(columns) <= 16;
        let mostly_padding = tiles * area > 4 * batches * rows * columns;
        let too_small = !narrow && area < 32 * 64 && tiles * rounds > 30_000;
        if mostly_padding || too_small || (!narrow && tile.rows.min(tile.columns) <= 4) {
            return Vec::new();
        }
        let splits = [0, 1, 2, 4, 6].map(|each| (each * cores / tiles).clamp(1, rounds.div_ceil(2)));
        let mut splits: Vec<_> = splits.into_iter().filter(|&splits| splits > 1 || tiles >= 8).collect();
        splits.dedup();
        splits
    }

    fn result(&self, gpu: &Gpu, scale: f32) -> Result<Buffer> {
        Ok(gpu.compile(&self.build.graph)?.run(&self.inputs, &[scale.to_bits()], &self.fault)?.swap_remove(0))
    }

    /// The greatest difference from `expected` over the greatest element. Each call scales its result differently,
    /// so that what an earlier one left in a buffer cannot pass.
    fn error(&self, gpu: &Gpu, expected: &Buffer) -> Result<f32> {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let scale = 1.125 + (CALLS.fetch_add(1, Ordering::Relaxed) % 7) as f32 / 8.0;
        let shape = [self.build.graph.values[self.build.graph.outputs().next().unwrap_or(0)].elements];
        let mut build = Build::default();
        let empty = || HostData::zeros(self.dtype, 0);
        let [got, plain] = [(); 2].map(|()| build.input(empty(), &shape));
        let [got, plain] = [got, plain].map(|x| build.map(Func::Cast(F32), &[&x]));
        let factor = build.scalar(F32, scale.to_bits(), &shape);
        let scaled = build.map(Func::Mul, &[&plain, &factor]);
        let difference = build.map(Func::Sub, &[&got, &scaled]);
        let [worst, largest] = [difference, scaled].map(|x| {
            let size = build.map(Func::Abs, &[&x]);
            build.reduce(Reducer::Max, &size, 0)
        });
        let ratio = build.map(Func::Div, &[&worst, &largest]);
        build.hold(&ratio, true);
        let inputs = [self.result(gpu, scale)?, expected.clone()];
        let buffer = &gpu.compile(&build.graph)?.run(&inputs, &build.args, &self.fault)?[0];
        Ok(match &gpu.download(&[Download { buffer, dtype: F32, range: 0..1 }])?[0] {
            HostData::F32(ratio) => ratio[0],
            _ => f32::NAN,
        })
    }

    /// Microseconds for one product: the least of three blocks, which keep the GPU busy and so its clock high.
    fn time(&self, gpu: &Gpu) -> Result<f64> {
        let executable = gpu.compile(&self.build.graph)?;
        let block = |runs: usize| {
            let start = Instant::now();
            (0..runs).try_for_each(|_| executable.run(&self.inputs, &[1f32.to_bits()], &self.fault).map(drop))?;
            gpu.wait().map(|()| start.elapsed().as_secs_f64() * 1e6 / runs as f64)
        };
        let runs = (5000.0 / block(1)?) as usize + 1;
        (0..3).try_fold(f64::MAX, |least, _| Ok(least.min(block(runs)? / self.copies as f64)))
    }
}

/// A copy of the first node.
fn first_again(build: &mut Build) -> Operand {
    let node = build.graph.nodes[0].clone();
    let [a, b] = [0, 1].map(|at| build.graph.operands[node.operands.start + at].clone());
    build.node(node.op, &[&a, &b], a.dtype, &node.shape)
}

/// A scalar, or a first element, in the shape of `like`.
fn spread(scalar: &Operand, like: &Operand) -> Operand {
    Operand { layout: tinsmith_graph::layout::Layout::repeated(&like.layout.shape), ..scalar.clone() }
}

fn cases(gpu: &Gpu, filter: &str) -> Result<Vec<Case>> {
    let mut wanted: Vec<(String, DType, [usize; 4], Maker)> = Vec::new();
    for dtype in [F32, F16] {
        for &(sizes @ [batches, rows, depth, columns], form) in MATMULS {
            let product = move |build: &mut Build| {
                let [a, b] = [(0, rows, depth), (1, depth, columns)].map(|(at, down, across)| match &form[at..=at] {
                    "t" => transposed(&build.random(dtype, &[batches, across, down])),
                    _ => build.random(dtype, &[batches, down, across]),
                });
                let product = build.matmul(&a, &b);
                if !form.ends_with('+') {
                    return product;
                }
                let residual = build.random(dtype, &product.layout.shape);
                build.map(Func::Add, &[&product, &residual])
            };
            wanted.push((
                format!("{dtype} {batches}x{rows}x{depth}x{columns} {form}"),
                dtype,
                sizes,
                Box::new(product),
            ));
        }
        for &(shape @ [batch, side, ins, outs], taps, stride) in CONVS {
            let (pixels, window) = (batch * (side / stride).pow(2), taps * taps);
            for (direction, sizes) in [
                (Direction::Response, [1, pixels, window * ins, outs]),
                (Direction::Image, [stride * stride, pixels, window * outs / (stride * stride), ins]),
                (Direction::Filter, [1, window * ins, pixels, outs]),
            ] {
                let name = format!("{dtype} conv {batch}x{side}x{ins}x{outs} {taps}/{stride} {direction:?}");
                let conv = square_conv(shape, taps, stride);
                wanted.push((name, dtype, sizes, Box::new(move |build| build.conv(dtype, direction, &conv))));
            }
        }
    }
    let wanted: Vec<_> = wanted.iter().filter(|(name, ..)| filter.split(',').any(|part| name.contains(part))).collect();
    in_parallel(&wanted, |(name, dtype, sizes, product)| Case::new(gpu, name.clone(), *dtype, *sizes, product))
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let share = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        taken.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")).collect()
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

fn main() -> Result<()> {
    let gpu = Gpu::open(&GpuOptions::default().safeguards(false))?;
    let cases = cases(&gpu, &std::env::args().nth(1).unwrap_or_default())?;
    gpu.force_tile(Some((PLAIN, 1)));
    let expected = in_parallel(&cases, |case| case.result(&gpu, 1.0))?;
    let mut trials: Vec<_> = (0..cases.len()).map(|index| (index, None)).collect();
    for tile in all_tiles() {
        for (index, case) in cases.iter().enumerate() {
            if !tile.uses_matrices() || gpu.matrix_size(case.dtype).is_some() {
                trials.extend(
                    case.splits(tile, gpu.setup().cores).into_iter().map(|splits| (index, Some((tile, splits)))),
                );
            }
        }
    }
    // Neighbours share their shaders, so they are kept apart.
    let mut order: Vec<_> = (0..trials.len()).collect();
    order.sort_by_key(|at| at * 37 % 101);
    in_parallel(&order, |&at| gpu.compile_with(&cases[trials[at].0].build.graph, trials[at].1).map(drop))?;

    // The clock falls while the GPU idles, and takes a while to rise.
    let start = Instant::now();
    while let (Some(case), 0..3) = (cases.first(), start.elapsed().as_secs()) {
        case.time(&gpu)?;
    }
    println!("product,batches,rows,depth,columns,tile,splits,microseconds,error");
    for (index, forced) in trials {
        let case = &cases[index];
        gpu.force_tile(forced);
        let (tile, splits) = forced.map_or(("chosen".into(), 0), |(tile, splits)| (tile.to_string(), splits));
        let [batches, rows, depth, columns] = case.sizes;
        let (error, micros) = (case.error(&gpu, &expected[index])?, case.time(&gpu)?);
        println!("{},{batches},{rows},{depth},{columns},{tile},{splits},{micros:.2},{error:.1e}", case.name);
    }
    Ok(())
}
