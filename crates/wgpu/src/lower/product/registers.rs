//! Fills in `matmul_registers.wgsl`. The loop is unrolled into named variables, since an array may end up in memory.

use std::fmt::Write;

use tinsmith_shaders::{MATMUL_REGISTERS, MATMUL_ROUND, MATMUL_ROUND_AHEAD, MATMUL_SLICES, MATMUL_TURNS, fill};

use super::Loop;
use super::fetch::Fetcher;
use super::finish::Finish;
use crate::lower::expr::LANES;
use crate::tile::Tile;

/// The most instructions that a thread's epilogues may take together without a loop.
const MOST_UNROLLED: usize = 400;
/// The rows that each turn of that loop finishes.
const ROWS_IN_TURN: usize = 2;

/// Each thread's sums. Its rows and columns come in fours, spread over the tile so that neighbours read neighbouring
/// vectors.
pub(super) struct Sums {
    tile: Tile,
    share: [usize; 2],
    pub threads_down: usize,
    pub threads_across: usize,
    pub slices: usize,
}

impl Sums {
    pub fn new(tile: Tile, share: [usize; 2]) -> Self {
        let (threads_down, threads_across) = (tile.rows / share[0], tile.columns / share[1]);
        Self { tile, share, threads_down, threads_across, slices: tile.threads / (threads_down * threads_across) }
    }

    /// Each row, with each four columns.
    fn each(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let quads = self.share[1] / 4;
        (0..self.share[0]).flat_map(move |row| (0..quads).map(move |quad| (row, quad)))
    }

    pub fn declare(&self) -> String {
        self.each().map(|(row, quad)| format!("var sum{row}_{quad} = vec4<f32>();\n")).collect()
    }

    /// The vectors of `staged` that it takes to add up the slices.
    pub fn shared_vectors(&self) -> usize {
        if self.slices > 1 { self.slices * self.tile.rows * self.tile.columns / 4 } else { 1 }
    }

    pub fn results(&self) -> String {
        let lines = self.each().map(|(row, quad)| {
            let sum = format!("sum{row}_{quad}");
            let row = format!("{}u * down + {}u", self.share[0].min(4), row / 4 * 4 * self.threads_down + row % 4);
            let quad = format!("across + {}u", quad * self.threads_across);
            match self.slices {
                1 => format!("finish(layer, corner.x + {row}, corner.y + 4u * ({quad}), {sum});\n"),
                _ => format!("staged[slice * QUADS + ({row}) * (TILE_COLUMNS / 4u) + {quad}] = {sum};\n"),
            }
        });
        let lines: String = lines.collect();
        if self.slices == 1 { lines } else { fill(MATMUL_SLICES, &[("publish", &lines)]) }
    }

    /// `None` unless the epilogue is so long that a copy for each sum would take longer to fetch than a loop does to run.
    fn results_in_turns(&self, finish: &Finish) -> Option<String> {
        let [rows, columns] = self.share;
        if self.slices > 1 || finish.length * rows * columns <= MOST_UNROLLED {
            return None;
        }
        let [mut warm, mut calls, mut shift] = [const { String::new() }; 3];
        for (row, quad) in self.each() {
            let column = format!("corner.y + 4u * (across + {}u)", quad * self.threads_across);
            if row < ROWS_IN_TURN {
                _ = writeln!(calls, "finish(layer, row + {row}u, {column}, sum{row}_{quad});");
            } else {
                _ = writeln!(shift, "sum{}_{quad} = sum{row}_{quad};", row - ROWS_IN_TURN);
            }
            if row < ROWS_IN_TURN && finish.loads_matrices {
                _ = writeln!(warm, "warm += sample_inputs(layer, next + {row}u, {column});");
            }
        }
        Some(fill(
            MATMUL_TURNS,
            &[("own_rows", &rows), ("at_once", &ROWS_IN_TURN), ("warm", &warm), ("calls", &calls), ("shift", &shift)],
        ))
    }

    /// Reads both operands for one of a thread's steps of depth.
    fn read(&self, stages: &[Stage; 2], step: usize, binding: &str) -> String {
        let mut out = String::new();
        for (index, (name, threads)) in [('a', self.threads_down), ('b', self.threads_across)].into_iter().enumerate() {
            for quad in 0..self.share[index] / 4 {
                let at = stages[index].offset([0, step / 4 * 4 * self.slices + step % 4]) + quad * threads;
                _ = writeln!(out, "{binding}{name}{step}_{quad} = staged[half + {name}_first + {at}u];");
            }
        }
        out
    }

    fn multiply(&self, step: usize) -> String {
        let (mut out, [rows, columns]) = (String::new(), self.share);
        let a = |row: usize| format!("a{step}_{}.{}", row / 4, LANES[row % 4]);
        if !self.tile.ahead {
            for (row, quad) in self.each() {
                _ = writeln!(out, "sum{row}_{quad} = fma(vec4({}), b{step}_{quad}, sum{row}_{quad});", a(row));
            }
            return out;
        }
        // To and fro, so that each multiplication shares an operand with the one before, and need not read it again.
        for (row, at) in (0..rows).flat_map(|row| (0..columns).map(move |at| (row, at))) {
            let column = if row % 2 == 0 { at } else { columns - 1 - at };
            let four = format!("{}.{}", column / 4, LANES[column % 4]);
            _ = writeln!(out, "sum{row}_{four} = fma({}, b{step}_{four}, sum{row}_{four});", a(row));
        }
        out
    }
}

/// What a thread moves into workgroup memory at once.
#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// 4 × 4 elements, which it transposes if it must.
    Block,
    /// Four neighbours along the side.
    Vector,
    /// Four neighbours along the depth, each to a part of another vector. Only Vulkan keeps such stores apart.
    Parts,
}

/// How one operand gets into workgroup memory, where it lies in vectors along its side.
#[derive(Clone, Copy)]
struct Stage {
    piece: Piece,
    /// The vectors from one step of depth to the next, and from one *layer* of four steps to the next.
    step: usize,
    layer: usize,
}

impl Stage {
    /// The padding keeps the stores of an operand that is transposed on its way off each other's banks.
    fn new(operand: &Fetcher, side: usize, tile: Tile, vulkan: bool, padded: bool) -> Self {
        let piece = match (tile.ahead, operand.along_depth && operand.width > 1) {
            (true, false) => Piece::Vector,
            (true, true) if vulkan => Piece::Parts,
            _ => Piece::Block,
        };
        let (step, layer) = match piece {
            _ if !(padded && operand.along_depth) => (0, 0),
            Piece::Vector => (1, 0),
            Piece::Block | Piece::Parts => (0, (32 / tile.depth).max(1)),
        };
        Self { piece, step: side / 4 + step, layer: side + 4 * step + layer }
    }

    fn offset(&self, [side, depth]: [usize; 2]) -> usize {
        depth / 4 * self.layer + depth % 4 * self.step + side / 4
    }
}

pub(super) fn write(
    Loop { shader, tile, mut operands, unrolling, .. }: Loop<'_, '_>,
    share: [usize; 2],
    finish: &Finish,
) -> String {
    let sums = Sums::new(tile, share);
    let (sides, halves) = ([tile.rows, tile.columns], 1 + usize::from(tile.ahead));
    let stages = |padded| [0, 1].map(|at| Stage::new(&operands[at], sides[at], tile, shader.target.vulkan, padded));
    let vectors = |stages: [Stage; 2]| tile.depth / 4 * (stages[0].layer + stages[1].layer);
    let stages = stages(16 * halves * vectors(stages(true)) <= shader.target.workgroup_bytes);

    let deals = [0, 1].map(|at| {
        let piece = match stages[at].piece {
            Piece::Block => [4, 4],
            Piece::Vector => operands[at].oriented([4, 1]),
            Piece::Parts => [4, 1],
        };
        operands[at].deal([sides[at], tile.depth], piece, tile.threads)
    });
    // Where no thread serves both operands, they share their registers.
    let shared = !tile.ahead && deals[0].threads + deals[1].threads <= tile.threads;
    let [mut declare, mut first_fetch, mut fetch, mut stage] = [const { String::new() }; 4];
    for (index, (operand, deal)) in operands.iter_mut().zip(&deals).enumerate() {
        let (name, Stage { piece, step, layer }) = (operand.name, stages[index]);
        let (mut loads, mut puts) = (String::new(), String::new());
        for (count, &offset) in deal.offsets.iter().enumerate() {
            let mut lines = Vec::new();
            for line in 0..if piece == Piece::Block { 4 } else { 1 } {
                let next = format!("{}_next{count}_{line}", if shared { 'a' } else { name });
                if index == 0 || !shared {
                    _ = writeln!(declare, "var {next} = vec4<{}>();", operand.scalar);
                }
                let load = if piece == Piece::Vector {
                    operand.load_along_side(offset)
                } else {
                    operand.load_four(offset, line)
                };
                _ = writeln!(loads, "{next} = {load};");
                lines.push(format!("vec4<f32>({next})"));
            }
            let (at, lines) = (format!("half + {name}_put + {}u", stages[index].offset(offset)), lines.join(", "));
            _ = match piece {
                Piece::Block if operand.along_depth => {
                    writeln!(puts, "put({at}, {step}u, transpose(mat4x4({lines})));")
                }
                Piece::Block => writeln!(puts, "put({at}, {step}u, mat4x4({lines}));"),
                Piece::Parts => (0..4).try_for_each(|lane| {
                    writeln!(puts, "staged[{at} + {}u][{name}_at.x % 4u] = {lines}[{lane}];", lane * step)
                }),
                Piece::Vector => writeln!(puts, "staged[{at}] = {lines};"),
            };
        }
        declare += &operand.declare(&deal.at);
        let start = index * tile.depth / 4 * stages[0].layer;
        let place = format!("{name}_at.y / 4u * {layer}u + {name}_at.y % 4u * {step}u + {name}_at.x / 4u");
        _ = writeln!(declare, "let {name}_put = {start}u + {place};");
        first_fetch += &deal.guard(&loads);
        fetch += &deal.guard(&(operand.advance(tile.ahead) + &loads));
        stage += &deal.guard(&puts);
    }
    declare += &(first_fetch + &sums.declare());

    let steps = tile.depth / sums.slices;
    let round = if tile.ahead {
        // Each step reads the next one's operands, so that no multiplication waits for them, even at the barrier.
        declare += &format!("{stage}workgroupBarrier();\n{}", sums.read(&stages, 0, "var "));
        let multiply: String =
            (1..steps).map(|step| sums.read(&stages, step, "let ") + &sums.multiply(step - 1)).collect();
        let last = sums.read(&stages, 0, "") + &sums.multiply(steps - 1);
        fill(MATMUL_ROUND_AHEAD, &[("stage", &stage), ("fetch", &fetch), ("multiply", &multiply), ("last", &last)])
    } else {
        let multiply: String = (0..steps).map(|step| sums.read(&stages, step, "let ") + &sums.multiply(step)).collect();
        fill(MATMUL_ROUND, &[("stage", &stage), ("fetch", &fetch), ("multiply", &multiply)])
    };
    fill(
        MATMUL_REGISTERS,
        &[
            ("threads_down", &sums.threads_down),
            ("threads_across", &sums.threads_across),
            ("a_layer", &stages[0].layer),
            ("b_layer", &stages[1].layer),
            ("staged", &(halves * vectors(stages)).max(sums.shared_vectors())),
            ("declare", &declare),
            ("rounds", &fill("{\n    {{round}}\n}\n", &[("round", &round)]).repeat(unrolling)),
            ("results", &sums.results_in_turns(finish).unwrap_or_else(|| sums.results())),
        ],
    )
}
