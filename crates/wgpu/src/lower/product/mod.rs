//! Fills in `matmul.wgsl` for any product: chooses its tile, and plugs in its operands, inner loop and epilogue.

pub(super) mod dequantize;
mod direct;
mod fetch;
mod finish;
mod matrices;
pub(super) mod pad;
pub(super) mod prologue;
mod registers;
#[cfg(test)]
mod tests;

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{Kernel, Program, View};
use tinsmith_shaders::{MATMUL, MATMUL_COMBINE, fill};

use super::expr::work;
use super::shader::{ACCESS_WORK, Shader};
use super::{Form, Lowered, THREADS};
use crate::self_test::{Subject, Tiling};
use crate::tile::{Inner, Tile};
use crate::tuning::{Job, SMALLEST_TILE};
use fetch::Fetcher;

/// How an operand's elements lie in memory.
#[derive(Clone, Copy)]
pub(super) struct Operand<'v> {
    pub view: &'v View,
    /// Whether loads should follow the depth, rather than the rows or columns.
    pub along_depth: bool,
    /// How many neighbours that way can be loaded at once: 1, 4 or 8.
    pub width: usize,
}

/// The greatest of 8, 4 and 1 that divides the view's first address and all of `multiples`.
pub(super) fn width(view: &View, multiples: impl IntoIterator<Item = usize>) -> usize {
    let first = view.layout.offset | if view.shift.is_some() { 4 } else { 0 };
    let bits = multiples.into_iter().fold(first, |bits, multiple| bits | multiple);
    [8, 4].into_iter().find(|&width| bits.is_multiple_of(width)).unwrap_or(1)
}

/// Sums of products, seen as batches of `[rows, depth] × [depth, columns]`.
pub(super) trait Product {
    fn name(&self) -> String;

    /// What a self-test of this product should try.
    fn subject(&self, tiling: Tiling) -> Subject;

    /// `[batches, rows, columns]`.
    fn sizes(&self) -> [usize; 3];

    /// The most terms in a sum, and the mean.
    fn depths(&self) -> [usize; 2];

    /// Whether all sums have the same number of terms.
    fn is_even(&self) -> bool {
        true
    }

    fn operands(&self) -> [Operand<'_>; 2];

    /// Defines `begin` and `place`, as `matmul_batches.wgsl` does, for rounds of `round` terms.
    fn define_batches(&self, shader: &mut Shader<'_>, round: usize) -> String;

    /// Defines each operand's functions, as `matmul_operand.wgsl` does.
    fn define_operands(&self, shader: &mut Shader<'_>) -> String;

    /// An expression for the terms in each sum of the batch that has begun.
    fn depth(&self, shader: &mut Shader<'_>) -> String {
        shader.param(self.depths()[0])
    }
}

/// What an inner loop is written from.
struct Loop<'s, 't> {
    shader: &'s mut Shader<'t>,
    tile: Tile,
    operands: [Fetcher; 2],
    /// How many copies of a round the loop holds.
    unrolling: usize,
    /// What makes the first operand, if this shader does.
    prologue: String,
}

/// Adds the dispatches of a product whose results `program` takes. `row` is from [`prologue::find`].
pub(super) fn lower(lowered: &mut Lowered<'_>, product: &dyn Product, program: &Program, row: Option<&Kernel>) {
    let target = lowered.target;
    let [batches, rows, columns] = product.sizes();
    let [depth, mean_depth] = product.depths();
    let [a, b] = product.operands();
    let dtype = a.view.dtype;
    let (tile, splits) = choose(lowered, product);
    let split_depth = depth.div_ceil(splits).next_multiple_of(tile.depth);
    let splits = depth.div_ceil(split_depth);
    let tiling = Tiling { tile, is_split: splits > 1, in_vectors: [a.width > 1, b.width > 1] };
    lowered.relies_on(product.subject(tiling), dtype);
    if row.is_some() {
        lowered.relies_on(Subject::Prologue(tile), dtype);
    }

    let mut shader = lowered.shader();
    shader.threads = tile.threads;
    let prologue = row.map(|row| prologue::add(&mut shader, row, a.view.slot)).unwrap_or_default();
    let pitch = columns.next_multiple_of(4);
    let count = batches * rows * pitch;
    let scratch = (splits > 1).then(|| lowered.scratch(splits * count));
    let finish = match scratch {
        Some(scratch) => finish::to_scratch(&mut shader, scratch, rows, pitch),
        None => finish::with_program(&mut shader, program, rows, columns),
    };

    let most_width = if tile.uses_matrices() && lowered.target.staged(dtype).is_narrow() { 8 } else { 4 };
    let one_row = tile.rows == 1 && !a.along_depth;
    let fetchers = [
        Fetcher::new(&mut shader, 'a', a, dtype, rows, if one_row { 1 } else { most_width }),
        Fetcher::new(&mut shader, 'b', b, dtype, columns, most_width),
    ];
    // Leaving out the test for the last round's end gains up to a tenth, which is worth a shader only for large tiles.
    let whole_rounds = tile.rows * tile.columns >= 64 * 64 && product.is_even() && depth.is_multiple_of(tile.depth);
    let [a_load, b_load] = fetchers.each_ref().map(|fetcher| fetcher.define(whole_rounds));
    let operands = [product.define_operands(&mut shader), a_load, b_load].join("\n");
    let orders: String = [a.along_depth, !b.along_depth].map(|plain| if plain { 'n' } else { 't' }).iter().collect();
    let unrolling = target.unrolling(split_depth / tile.depth);
    let inner = Loop { shader: &mut shader, tile, operands: fetchers, unrolling, prologue };
    let inner = match tile.inner {
        Inner::Registers(share) => registers::write(inner, share, &finish),
        Inner::Direct(share) => direct::write(inner, share),
        Inner::Matrices => matrices::write(inner, dtype, &finish),
    };

    let tiles = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
    let operations = (tiles * tile.rows * tile.columns).saturating_mul(2 * mean_depth);
    let [rows_param, columns_param, split_depth] = [rows, columns, split_depth].map(|size| shader.param(size));
    let batch_count = if splits > 1 && batches > 1 { shader.param(batches) } else { "1u".to_owned() };
    let (batches_wgsl, depth) = (product.define_batches(&mut shader, tile.depth), product.depth(&mut shader));
    shader.kernel(
        &format!("{}.{orders}.{tile}{}", product.name(), if splits > 1 { ".split" } else { "" }),
        splits * tiles,
        operations.saturating_add(work(program)),
        MATMUL,
        &[
            ("tile_rows", &tile.rows),
            ("tile_columns", &tile.columns),
            ("tile_depth", &tile.depth),
            ("batches", &batches_wgsl),
            ("operands", &operands),
            ("finish", &finish.wgsl),
            ("inner", &inner),
            ("one_row", &(rows == 1)),
            ("rows", &rows_param),
            ("columns", &columns_param),
            ("layer", &if splits * batches > 1 { "group / (tiles_down * tiles_across)" } else { "0u" }),
            ("split", &if splits > 1 { format!("layer / {batch_count}") } else { "0u".to_owned() }),
            ("batch_count", &batch_count),
            ("split_depth", &split_depth),
            ("depth", &depth),
        ],
    );
    lowered.push(shader);
    if let Some(scratch) = scratch {
        lowered.end_product(|shader| combine(shader, product, program, scratch, splits));
    }
}

/// The tile, and the number of workgroups among which to split each sum.
pub(super) fn choose(lowered: &Lowered<'_>, product: &dyn Product) -> (Tile, usize) {
    let (target, [a, b]) = (lowered.target, product.operands());
    let (dtype, in_vectors) = (a.view.dtype, a.width.min(b.width) > 1);
    let element_bytes = target.staged(dtype).bytes(1);
    let (sizes, depth) = (product.sizes(), product.depths()[1]);
    let job = &Job { sizes, depth, element_bytes, in_vectors, along_depth: a.along_depth };
    if target.form == Form::Smallest && target.forced_tile.is_none() {
        return (SMALLEST_TILE, target.tuning.splits_of_smallest(job));
    }
    let fits = |tile: Tile| {
        let matrices = if tile.uses_matrices() { target.matrices(dtype) } else { None };
        // Elsewhere operands are staged in blocks, of which a narrow strip has too few for the threads.
        (target.vulkan || (tile.rows * tile.columns).is_power_of_two())
            && tile.threads <= target.max_threads
            && tile.workgroup_bytes(job.element_bytes, matrices).is_some_and(|bytes| bytes <= target.workgroup_bytes)
    };
    target.forced_tile.filter(|&(tile, _)| fits(tile)).unwrap_or_else(|| target.tuning.choose(job, fits))
}

fn combine(shader: &mut Shader<'_>, product: &dyn Product, program: &Program, scratch: usize, splits: usize) {
    let [batches, rows, columns] = product.sizes();
    let pitch = columns.next_multiple_of(4);
    let count = batches * rows * pitch;
    let spare = shader.target.tuning.busy_threads() / (count / 4);
    let lanes = 1 << spare.min(splits / 4).clamp(1, 32).ilog2();

    let finish = finish::with_program(shader, program, rows, columns);
    let batches = product.define_batches(shader, 1);
    let load = shader.load4(scratch, DType::F32, "split * count + at");
    let params = [lanes, count, splits, pitch, rows].map(|value| shader.param(value));
    let template = fill(MATMUL_COMBINE, &[("batches", &batches), ("finish", &finish.wgsl), ("load", &load)]);
    shader.kernel(
        &format!("{}.combine", product.name()),
        (count / 4 * lanes).div_ceil(THREADS),
        work(program).saturating_add(splits * count * ACCESS_WORK),
        &template,
        &[
            ("lanes", &params[0]),
            ("count", &params[1]),
            ("splits", &params[2]),
            ("pitch", &params[3]),
            ("rows", &params[4]),
        ],
    );
}
