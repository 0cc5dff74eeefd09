//! Scatter-add at a cost in step with what it touches: sort the entries by their rows, and add up each run.

use tinsmith_graph::kernel::View;
use tinsmith_graph::{Class, DType};
use tinsmith_shaders::{SCATTER_SORTED, SCATTER_SORTED_BLOCK, SCATTER_SORTED_RUN, ZEROS, fill};

use super::Scatter;
use crate::lower::shader::{ACCESS_WORK, Shader, scalar_type};
use crate::lower::sort::{Runs, sort};
use crate::lower::{Lowered, THREADS};

/// A block holds two to this power of the blocks of the level below.
const LEVEL_BITS: usize = 5;

pub(super) fn lower(lowered: &mut Lowered<'_>, scatter: Scatter<'_>) {
    let ([outer, count, inner], output) = (scatter.sizes(), scatter.output);
    // Each *line* of indices is sorted by itself. Columns that share their indices share a line.
    let columns = if scatter.has_whole_rows() { 1 } else { inner };
    let [rows, entries] = [(); 2].map(|()| lowered.scratch(outer * columns * count));
    let key = |shader: &mut Shader<'_>| {
        let (index, columns) = (scatter.index(shader, ["OUTER", "here.y", "COLUMN"]), shader.factor(columns as isize));
        let index = index.replace("OUTER", &format!("(here.x / {columns})"));
        format!("key_of_u32({})", index.replace("COLUMN", &format!("(here.x % {columns})")))
    };
    sort(lowered, "scatter_add.sort", [outer * columns, count], &key, Runs { keys: Some(rows), indices: entries });

    // The top level has no more blocks than a block has parts.
    let levels = ((count - 1).ilog2() as usize / LEVEL_BITS).max(1);
    let blocks = lowered.scratch(outer * 2 * (count >> LEVEL_BITS) * inner);
    let class = scatter.updates.dtype.class();
    let wide = if class == Class::Float { DType::F32 } else { DType::I32 };
    let width = if columns == 1 && inner.is_multiple_of(4) { 4 } else { 1 };
    for level in (1..=levels).chain([0]) {
        let mut shader = lowered.shader();
        let jobs = outer * (count >> (level * LEVEL_BITS)) * inner / width;
        let sizes = [count, inner, scatter.rows, jobs, level, levels].map(|size| shader.param(size));
        let sizes = ["count", "inner", "rows", "jobs", "level", "levels"].into_iter().zip(&sizes);
        let mut holes: Vec<(&str, &dyn std::fmt::Display)> = sizes.map(|(name, size)| (name, size as _)).collect();
        let (variant, body, to, dtype) = match level {
            0 => ("scatter_add.runs", SCATTER_SORTED_RUN, output.slot, output.dtype),
            _ => ("scatter_add.blocks", SCATTER_SORTED_BLOCK, blocks, wide),
        };
        let (store, block, kind) = match width {
            1 => (shader.store(to, dtype, "to", "sum"), shader.load(blocks, wide, "at"), scalar_type(class).to_owned()),
            _ => (
                shader.store4(to, dtype, "to", "sum"),
                shader.load4(blocks, wide, "at"),
                format!("vec4<{}>", scalar_type(class)),
            ),
        };
        let line = if columns == 1 { "outer".into() } else { format!("outer * {} + column", shader.param(columns)) };
        let [row, entry] = [rows, entries].map(|slot| shader.load(slot, DType::I32, "at"));
        let (update, body) = (scatter.update(&mut shader, width == 4), fill(body, &holes));
        holes.extend([
            ("level_bits", &LEVEL_BITS as _),
            ("width", &width as _),
            ("type", &kind as _),
            ("line", &line as _),
            ("row", &row as _),
            ("entry", &entry as _),
            ("block", &block as _),
            ("update", &update as _),
            ("body", &body as _),
            ("store", &store as _),
        ]);
        let work = ACCESS_WORK * jobs * width * if level == 0 { 4 } else { 1 << LEVEL_BITS };
        shader.kernel(variant, jobs.div_ceil(THREADS), work, SCATTER_SORTED, &holes);
        if level == 1 {
            zeros(&mut shader, output, outer * scatter.rows * inner);
        }
        lowered.push(shader);
    }
}

/// For the rows that no index names.
fn zeros(shader: &mut Shader<'_>, output: &View, elements: usize) {
    let kind = scalar_type(output.dtype.class());
    let store4 = shader.store4(output.slot, output.dtype, "first", &format!("vec4<{kind}>()"));
    // A buffer that is stored to element by element cannot be bound as vectors.
    let store = match elements % 4 {
        0 => String::new(),
        _ => shader.store(output.slot, output.dtype, "to", &format!("{kind}()")),
    };
    let (groups, count) = (elements.div_ceil(4 * THREADS), shader.param(elements));
    let holes = [("elements", &count as _), ("store4", &store4 as _), ("store", &store as _)];
    shader.kernel("zeros", groups, ACCESS_WORK * elements, ZEROS, &holes);
}
