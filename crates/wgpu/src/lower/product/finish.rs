//! Fills in `matmul_finish.wgsl`: what becomes of a product's sums.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{Expr, Program, SlotId};
use tinsmith_shaders::{MATMUL_FINISH, fill};

use crate::lower::expr::{Indices, Writer, length};
use crate::lower::shader::Shader;

pub(super) struct Finish {
    pub wgsl: String,
    /// Whether `finish_some` takes four sums.
    pub wide: bool,
    /// Whether it reads anything that differs from row to row, such as a residual.
    pub loads_matrices: bool,
    /// About how many instructions it takes for each sum.
    pub length: usize,
}

/// Runs the program on each sum, at the place that the product gives it.
pub(super) fn with_program(shader: &mut Shader<'_>, program: &Program, rows: usize, columns: usize) -> Finish {
    let wide = columns.is_multiple_of(4);
    let mut writer = Writer::new(program, Indices::Grouped(["batch", "row", "column"]), wide.then_some(2));
    let values: String = (0..program.instrs.len()).map(|reg| writer.define(shader, reg)).collect();
    let stores: String = program.stores.iter().map(|store| writer.store(shader, store)).collect();
    let (mut samples, mut loads_matrices) = (String::new(), false);
    for (reg, instr) in program.instrs.iter().enumerate() {
        let Expr::Load(access) = &instr.expr else { continue };
        let by_row = access.walk.strides[1].iter().any(|&stride| stride != 0);
        loads_matrices |= by_row;
        if by_row || rows == 1 {
            samples += &format!("{}sample += f32({});\n", writer.define(shader, reg), writer.lane(reg, 0));
        }
    }
    let product = if shader.target.plant_fault { "sums * select(1.0, 1.01, sum_row + 1u == size.x)" } else { "sums" };
    Finish {
        loads_matrices,
        length: length(program),
        ..write(shader, [rows, columns], "place", [product, &values, &stores, &samples])
    }
}

/// Stores the sums as `[layers, rows, pitch]`.
pub(super) fn to_scratch(shader: &mut Shader<'_>, scratch: SlotId, rows: usize, pitch: usize) -> Finish {
    let store = shader.store4(scratch, DType::F32, "(batch * size.x + row) * size.y + column", "product");
    write(shader, [rows, pitch], "in_place", ["sums", "", &store, ""])
}

fn write(
    shader: &mut Shader<'_>,
    size: [usize; 2],
    place: &str,
    [product, values, stores, samples]: [&str; 4],
) -> Finish {
    let wide = size[1].is_multiple_of(4);
    let (width, sums, finish) = match wide {
        true => (4, "vec4<f32>", "finish_some(layer, row, column, sums);"),
        false => {
            (1, "f32", "for (var lane = 0u; lane < 4u; lane++) { finish_some(layer, row, column + lane, sums[lane]); }")
        }
    };
    let wgsl = fill(
        MATMUL_FINISH,
        &[
            ("width", &width),
            ("type", &sums),
            ("rows", &shader.param(size[0])),
            ("columns", &shader.param(size[1])),
            ("place", &place),
            ("product", &product),
            ("values", &values),
            ("stores", &stores),
            ("samples", &samples),
            ("finish", &finish),
        ],
    );
    Finish { wgsl, wide, loads_matrices: false, length: 0 }
}
