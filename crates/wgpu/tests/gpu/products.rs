//! Every tile in the tuning table, whatever the adapter would choose.

use tinsmith_graph::DType::{self, F16, F32};
use tinsmith_graph::backend::Backend;
use tinsmith_graph::func::Func;
use tinsmith_graph::window::{Conv, Direction, Window};
use tinsmith_wgpu::{Gpu, GpuOptions, Tile, all_tiles};

use crate::kernels::dense;
use crate::{mismatch, open};
use tinsmith_wgpu::build::{Build, square_conv};

/// The type that a tile is tried on, unless the adapter cannot run it.
fn dtype_for(gpu: &Gpu, tile: Tile) -> Option<DType> {
    // A software adapter never takes the largest tiles on registers, and is slow to compile them.
    let too_slow = gpu.description().is_software && tile.rows * tile.columns > 64 * 64;
    if tile.uses_matrices() { gpu.matrix_size(F16).map(|_| F16) } else { (!too_slow).then_some(F32) }
}

#[track_caller]
fn check(gpu: &Gpu, (tile, splits): (Tile, usize), dtype: DType, what: impl std::fmt::Debug, build: &Build) {
    gpu.force_tile(Some((tile, splits)));
    let (relative, absolute) = if dtype == F16 { (2e-3, 4e-3) } else { (0.0, 5e-5) };
    assert_eq!(mismatch(gpu, build, relative, absolute), None, "{tile} in {splits}, {what:?}");
}

/// Stands in for the large tiles that stage ahead.
const AHEAD: Tile = Tile::new([32, 32, 16], [4, 4], 1).ahead();

#[test]
fn every_tile_handles_ragged_edges() {
    let Some(gpu) = open(GpuOptions::default().poison(true)) else { return };
    for tile in all_tiles().into_iter().chain([AHEAD]) {
        let Some(dtype) = dtype_for(&gpu, tile) else { continue };
        for (shape, flips, splits) in [([2, 132, 576, 136], [false, false], 2), ([1, 261, 35, 133], [true, true], 1)] {
            check(&gpu, (tile, splits), dtype, shape, &dense(dtype, shape, flips));
        }
    }
}

#[test]
fn a_long_epilogue_reaches_every_sum_of_a_thread() {
    let Some(gpu) = open(GpuOptions::default().poison(true)) else { return };
    for (size, share, columns) in [([48, 32, 16], [12, 8], 68), ([64, 64, 8], [8, 4], 71), ([32, 32, 16], [4, 4], 36)] {
        let mut build = Build::default();
        let [a, b, residual] = [[101, 20], [20, columns], [101, columns]].map(|shape| build.random(F32, &shape));
        let product = build.matmul(&a, &b);
        let squashed = build.map(Func::Erf, &[&product]);
        let result = build.map(Func::Add, &[&squashed, &residual]);
        [product, result].iter().for_each(|result| build.hold(result, true));
        check(&gpu, (Tile::new(size, share, 1), 1), F32, columns, &build);
    }
}

#[test]
fn every_inner_loop_convolves_in_every_direction() {
    let Some(gpu) = open(GpuOptions::default().poison(true)) else { return };
    let window = Window {
        input: [5, 7, 9],
        output: [3, 4, 3],
        taps: [2, 3, 4],
        stride: [2, 2, 3],
        dilation: [1, 2, 2],
        before: [0, 2, 3],
    };
    let odd = Conv { batch: 2, window, in_channels: 6, out_channels: 10, groups: 2 };
    let convs = [(square_conv([2, 9, 16, 24], 3, 1), 1), (square_conv([3, 11, 8, 40], 3, 2), 2), (odd, 1)];
    let on_registers = [Tile::new([32, 32, 16], [4, 4], 2), AHEAD, Tile::new([64, 48, 16], [4, 12], 1).ahead()];
    for tile in on_registers.into_iter().chain([Tile::direct([4, 16, 256], 64), Tile::matrices([64, 64, 64], 128)]) {
        let Some(dtype) = dtype_for(&gpu, tile) else { continue };
        for (conv, splits) in &convs {
            for direction in [Direction::Response, Direction::Image, Direction::Filter] {
                let mut build = Build::default();
                let result = build.conv(dtype, direction, conv);
                build.hold(&result, true);
                check(&gpu, (tile, *splits), dtype, (direction, conv), &build);
            }
        }
    }
}
