//! Fills in `matmul_registers.wgsl`. The loop is unrolled into named variables, since an array may end up in memory.

use std::fmt::Write;

use tinsmith_shaders::{MATMUL_REGISTERS, MATMUL_ROUND, MATMUL_SLICES, fill};

use super::Loop;
use crate::lower::expr::LANES;
use crate::tile::Tile;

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

    /// A round's multiplications, from layers of these sizes.
    fn multiply(&self, layers: [usize; 2]) -> String {
        let mut out = String::new();
        for step in 0..self.tile.depth / self.slices {
            out += "{\n";
            let operands = [('a', self.tile.rows, self.threads_down), ('b', self.tile.columns, self.threads_across)];
            for (index, (name, side, threads)) in operands.into_iter().enumerate() {
                for quad in 0..self.share[index] / 4 {
                    let at = step / 4 * self.slices * layers[index] + step % 4 * side / 4 + quad * threads;
                    _ = writeln!(out, "    let {name}{quad} = staged[{name}_first + {at}u];");
                }
            }
            for (row, quad) in self.each() {
                let sum = format!("sum{row}_{quad}");
                _ = writeln!(out, "    {sum} = fma(vec4(a{}.{}), b{quad}, {sum});", row / 4, LANES[row % 4]);
            }
            out += "}\n";
        }
        out
    }
}

pub(super) fn write(Loop { shader, tile, mut operands, unrolling }: Loop<'_, '_>, share: [usize; 2]) -> String {
    let sums = Sums::new(tile, share);
    let sides = [tile.rows, tile.columns];
    let stage_vectors = |layers: [usize; 2]| tile.depth / 4 * (layers[0] + layers[1]);
    // Transposed stores would otherwise fall on one bank.
    let mut layers = [0, 1].map(|at| sides[at] + if operands[at].along_depth { (32 / tile.depth).max(1) } else { 0 });
    if 16 * stage_vectors(layers) > shader.target.workgroup_bytes {
        layers = sides;
    }

    let deals = [0, 1].map(|at| operands[at].deal([sides[at], tile.depth], [4, 4], tile.threads));
    // Where no thread serves both operands, they share their registers.
    let shared = deals[0].threads + deals[1].threads <= tile.threads;
    let [mut declare, mut first_fetch, mut fetch, mut stage] = [const { String::new() }; 4];
    for (index, (operand, deal)) in operands.iter_mut().zip(&deals).enumerate() {
        let name = operand.name;
        let (mut loads, mut puts) = (String::new(), String::new());
        for (block, &offset) in deal.offsets.iter().enumerate() {
            let lines = [0, 1, 2, 3].map(|line| format!("{}_next{block}_{line}", if shared { 'a' } else { name }));
            for (line, next) in lines.iter().enumerate() {
                if index == 0 || !shared {
                    _ = writeln!(declare, "var {next} = vec4<{}>();", operand.scalar);
                }
                _ = writeln!(loads, "{next} = {};", operand.load_four(offset, line));
            }
            let lines = format!("mat4x4({})", lines.map(|next| format!("vec4<f32>({next})")).join(", "));
            let steps = if operand.along_depth { format!("transpose({lines})") } else { lines };
            let at = offset[1] / 4 * layers[index] + offset[0] / 4;
            _ = writeln!(puts, "put({name}_put + {at}u, {}u, {steps});", sides[index] / 4);
        }
        declare += &operand.declare(&deal.at);
        let start = index * tile.depth / 4 * layers[0];
        _ = writeln!(declare, "let {name}_put = {start}u + {name}_at.y / 4u * {}u + {name}_at.x / 4u;", layers[index]);
        first_fetch += &deal.guard(&loads);
        fetch += &deal.guard(&(operand.advance() + &loads));
        stage += &deal.guard(&puts);
    }

    let round = fill(MATMUL_ROUND, &[("stage", &stage), ("fetch", &fetch), ("multiply", &sums.multiply(layers))]);
    fill(
        MATMUL_REGISTERS,
        &[
            ("threads_down", &sums.threads_down),
            ("threads_across", &sums.threads_across),
            ("a_layer", &layers[0]),
            ("b_layer", &layers[1]),
            ("staged", &stage_vectors(layers).max(sums.shared_vectors())),
            ("declare", &(declare + &first_fetch + &sums.declare())),
            ("rounds", &round.repeat(unrolling)),
            ("results", &sums.results()),
        ],
    )
}
