//! Elementwise kernels.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{Expr, Program};
use tinsmith_shaders::{MAP, MAP_ROWS, fill};

use super::expr::{Indices, Writer, work};
use super::shader::Shader;
use super::{Form, Lowered, THREADS};
use crate::self_test::Subject;

/// Below this many elements, more threads beat wider ones.
pub(super) const WIDE_FROM: usize = 4096;

pub(super) fn lower(lowered: &mut Lowered<'_>, shader: &mut Shader<'_>, program: &Program) {
    let count: usize = program.sizes().iter().product();
    let wide = count >= WIDE_FROM && count.is_multiple_of(4) && shader.target.form != Form::Smallest;
    if let Some(each) = wide.then(|| rows_each(shader, program)).flatten() {
        lowered.relies_on(Subject::MapInRows, DType::F32);
        return in_rows(shader, program, each);
    }
    let (variant, width) = if wide { ("map.vec4", 4) } else { ("map", 1) };
    let body = Writer::new(program, Indices::Flat("at"), wide.then_some(0)).whole(shader);
    let end = shader.param(count);
    let groups = count.div_ceil(width * THREADS);
    shader.kernel(variant, groups, work(program), MAP, &[("width", &width), ("count", &end), ("body", &body)]);
}

/// How many rows a thread should take, in a large map that loads several values for each column, as a norm's does.
fn rows_each(shader: &Shader<'_>, program: &Program) -> Option<usize> {
    let [_, rows, columns] = program.sizes();
    let of_columns = program.instrs.iter().filter(|instr| match &instr.expr {
        Expr::Load(access) => access.walk.strides[1].iter().all(|&it| it == 0) && access.walk.strides[2][..] == [1],
        _ => false,
    });
    let fills_gpu = |each: usize| rows / each * columns / 4 >= shader.target.tuning.busy_threads();
    let fills_gpu = |each: usize| fills_gpu(each) || shader.target.always_in_rows;
    let suits = of_columns.count() > 1 && columns.is_multiple_of(4) && !program.uses_fault();
    [4, 2].into_iter().find(|&each| suits && rows.is_multiple_of(each) && fills_gpu(each))
}

fn in_rows(shader: &mut Shader<'_>, program: &Program, each: usize) {
    let [_, rows, columns] = program.sizes();
    let mut writer = Writer::new(program, Indices::Grouped(["0u", "row", "column"]), Some(2));
    let values: String = (0..program.instrs.len()).map(|reg| writer.define(shader, reg)).collect();
    let stores: String = program.stores.iter().map(|store| writer.store(shader, store)).collect();
    // Each row inside the one before, so that no load follows a store, for which it would have to wait.
    let body = (0..each).rev().fold(String::new(), |inner, step| {
        let body = format!("let row = first + {step}u * apart;\n{values}{inner}{stores}");
        fill("{\n    {{body}}\n}\n", &[("body", &body)])
    });
    let [apart, vectors] = [rows / each, columns / 4].map(|size| shader.param(size));
    let groups = (rows / each * columns / 4).div_ceil(THREADS);
    let holes = [("apart", &apart as _), ("vectors", &vectors as _), ("body", &body as _)];
    shader.kernel("map.rows", groups, work(program), MAP_ROWS, &holes);
}
