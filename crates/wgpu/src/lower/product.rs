//! Fills in `matmul.wgsl`: the tiles, the unrolled inner loop and the epilogue of any product.

use std::fmt::Write;

use tinsmith_graph::kernel::Program;
use tinsmith_shaders::{MATMUL, MATMUL_SLICES, fill};

use super::expr::{Indices, LANES, Writer, work};
use super::shader::Shader;
use crate::tuning::Tile;

/// How a product reads one operand.
pub(super) struct Operand {
    /// Defines `a_origin` and `a_load`, or `b_origin` and `b_load`, as `matmul_operand.wgsl` does.
    pub wgsl: String,
    /// Whether a load's four values follow each other in depth, rather than along the rows or columns.
    pub along_depth: bool,
}

/// Adds the product whose results `program` takes, with `depth` terms in each sum.
pub(super) fn lower(shader: &mut Shader<'_>, name: &str, [a, b]: [Operand; 2], depth: usize, program: &Program) {
    let target = shader.target;
    let [batches, rows, columns] = program.sizes();
    let tile = target
        .forced_tile
        .unwrap_or_else(|| target.tuning.tile([batches, rows, columns], depth, target.workgroup_bytes));
    shader.threads = tile.threads();

    // Transposed stores would otherwise fall on one bank.
    let layers = tile.depth / 4;
    let mut padding = [&a, &b].map(|operand| if operand.along_depth { (8 / layers).max(1) } else { 0 });
    let vectors = |padding: [usize; 2]| layers * (tile.rows + tile.columns + padding[0] + padding[1]);
    if 16 * vectors(padding) > target.workgroup_bytes {
        padding = [0; 2];
    }
    let slice_vectors = if tile.slices > 1 { tile.slices * tile.rows * tile.columns / 4 } else { 0 };

    let wide = columns.is_multiple_of(4);
    let indices = Indices::Grouped(["batch", "row", "column"]);
    let epilogue = Writer::new(program, indices, wide.then_some(2)).whole(shader);
    let [rows_param, columns_param, depth_param] = [rows, columns, depth].map(|size| shader.param(size));
    let sums = if target.plant_fault {
        format!("(sums * select(1.0, 1.01, row + 1u == {rows_param}))")
    } else {
        "sums".into()
    };
    let finish = if wide {
        format!("finish_inside(batch, row, column, {sums});")
    } else {
        let each = "finish_inside(batch, row, column + lane, {{sums}}[lane]);";
        format!("for (var lane = 0u; lane < min(4u, columns - column); lane++) {{\n    {each}\n}}")
            .replace("{{sums}}", &sums)
    };

    let blocks = Blocks::new(tile, padding);
    let rounds = blocks.round(&depth_param).repeat(target.unrolling(depth.div_ceil(tile.depth)));
    let groups = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
    let operations = (groups * tile.rows * tile.columns).saturating_mul(2 * depth);
    let [a_order, b_order] = [a.along_depth, !b.along_depth].map(|plain| if plain { 'n' } else { 't' });
    shader.kernel(
        &format!("{name}.{a_order}{b_order}.{tile}"),
        groups,
        operations.saturating_add(work(program)),
        MATMUL,
        &[
            ("tile_rows", &tile.rows),
            ("tile_columns", &tile.columns),
            ("tile_depth", &tile.depth),
            ("threads_down", &blocks.threads_down),
            ("threads_across", &blocks.threads_across),
            ("a_along_depth", &a.along_depth),
            ("b_along_depth", &b.along_depth),
            ("a_padding", &padding[0]),
            ("b_padding", &padding[1]),
            ("staged", &vectors(padding).max(slice_vectors)),
            ("operands", &format!("{}\n{}", a.wgsl, b.wgsl)),
            ("product_type", &if wide { "vec4<f32>" } else { "f32" }),
            ("epilogue", &epilogue),
            ("finish", &finish),
            ("rows", &rows_param),
            ("columns", &columns_param),
            ("batch", &if batches > 1 { "group / (tiles_down * tiles_across)" } else { "0u" }),
            ("declare", &blocks.declare()),
            ("rounds", &rounds),
            ("results", &blocks.results()),
        ],
    );
}

/// The inner loop on registers. It is unrolled into named variables, since an array may end up in memory.
///
/// A thread's rows and columns come in fours, spread over the tile so that neighbours read neighbouring vectors.
struct Blocks {
    tile: Tile,
    padding: [usize; 2],
    threads_down: usize,
    threads_across: usize,
    /// The blocks of 4 × 4 that a thread fetches in a round.
    fetches: usize,
}

impl Blocks {
    fn new(tile: Tile, padding: [usize; 2]) -> Self {
        Self {
            tile,
            padding,
            threads_down: tile.rows / tile.thread_rows,
            threads_across: tile.columns / tile.thread_columns,
            fetches: ((tile.rows + tile.columns) * tile.depth / 16).div_ceil(tile.threads()),
        }
    }

    /// A thread's sums: each row, with each four columns.
    fn sums(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let quads = self.tile.thread_columns / 4;
        (0..self.tile.thread_rows).flat_map(move |row| (0..quads).map(move |quad| (row, quad)))
    }

    fn fetch(&self, prefix: &str) -> String {
        let line = |n| format!("{prefix}next{n} = fetch(thread + {n}u * THREADS, origins, corner, depth);\n");
        (0..self.fetches).map(line).collect()
    }

    fn declare(&self) -> String {
        let mut out = self.fetch("var ");
        out.extend(self.sums().map(|(row, quad)| format!("var sum{row}_{quad} = vec4<f32>();\n")));
        out
    }

    fn round(&self, depth: &str) -> String {
        let tile = self.tile;
        let mut out: String =
            (0..self.fetches).map(|n| format!("stage(thread + {n}u * THREADS, next{n});\n")).collect();
        out += "workgroupBarrier();\ndepth += TILE_DEPTH;\n";
        out += &fill("if (depth < {{end}}) {\n    {{fetch}}\n}\n", &[("end", &depth), ("fetch", &self.fetch(""))]);
        for step in 0..tile.depth / tile.slices {
            out += "{\n";
            let operands = [
                ('a', tile.rows, self.padding[0], tile.thread_rows, self.threads_down),
                ('b', tile.columns, self.padding[1], tile.thread_columns, self.threads_across),
            ];
            for (name, side, padding, taken, threads) in operands {
                for quad in 0..taken / 4 {
                    let at = step / 4 * tile.slices * (side + padding) + step % 4 * side / 4 + quad * threads;
                    _ = writeln!(out, "    let {name}{quad} = staged[{name}_first + {at}u];");
                }
            }
            for (row, quad) in self.sums() {
                let sum = format!("sum{row}_{quad}");
                _ = writeln!(out, "    {sum} = fma(vec4(a{}.{}), b{quad}, {sum});", row / 4, LANES[row % 4]);
            }
            out += "}\n";
        }
        out + &format!("workgroupBarrier();\nif (depth >= {depth}) {{ break; }}\n")
    }

    fn results(&self) -> String {
        let lines = self.sums().map(|(row, quad)| {
            let sum = format!("sum{row}_{quad}");
            let row = format!("4u * down + {}u", row / 4 * 4 * self.threads_down + row % 4);
            let quad = format!("across + {}u", quad * self.threads_across);
            match self.tile.slices {
                1 => format!("finish(batch, corner.x + {row}, corner.y + 4u * ({quad}), {sum});\n"),
                _ => format!("staged[slice * QUADS + ({row}) * (TILE_COLUMNS / 4u) + {quad}] = {sum};\n"),
            }
        });
        let lines: String = lines.collect();
        if self.tile.slices == 1 { lines } else { fill(MATMUL_SLICES, &[("publish", &lines)]) }
    }
}
