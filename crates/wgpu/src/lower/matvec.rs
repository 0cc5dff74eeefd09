//! Fills in `matvec.wgsl`: one row times a matrix whose columns are packed.

use tinsmith_graph::Encoding;
use tinsmith_graph::blocks::{BLOCK, Scales};
use tinsmith_graph::kernel::{Expr, Kernel, Program, View};
use tinsmith_graph::op::Product;
use tinsmith_graph::plan::Step;
use tinsmith_shaders::{MATVEC, MATVEC_FLOATS, MATVEC_QUANTIZED, fill};

use super::address::address;
use super::binding::four_halves;
use super::expr::{Indices, Writer, work};
use super::product::prologue;
use super::shader::{ACCESS_WORK, Shader};
use super::unroll::unroll;
use super::{Earlier, Form, Lowered, THREADS, Target};
use crate::self_test::Subject;

/// A smaller result, or a longer sum, is better split among workgroups, as a tile's can be.
const FEWEST_COLUMNS: usize = 64;
const MOST_DEPTH: usize = 1 << 16;
/// The fewest threads that share a sum. They read a whole group of quantized elements.
const FEWEST_LANES: usize = 16;

/// A product that this kernel can run.
#[derive(Clone, Copy)]
pub(super) struct Matvec<'p> {
    row: &'p View,
    matrix: &'p View,
    program: &'p Program,
    depth: usize,
    columns: usize,
}

/// Whether every address that a view can start from is a multiple of `width`.
fn is_aligned(view: &View, width: usize) -> bool {
    view.layout.offset.is_multiple_of(width) && (view.shift.is_none() || width <= 4)
}

impl<'p> Matvec<'p> {
    pub fn of(target: &Target, kernel: &'p Kernel) -> Option<Self> {
        let Kernel::Product { op: Product::Matmul, a: row, b: matrix, program } = kernel else { return None };
        let (&[depth, columns], &[1, stride]) = (&matrix.layout.shape[..], &matrix.layout.strides[..]) else {
            return None;
        };
        let width = if matrix.dtype.is_quantized() { BLOCK } else { 8 };
        let fits = program.sizes()[1] == 1
            && (row.layout.strides[1] == 1 && is_aligned(row, 4) && row.slot != matrix.slot)
            && (is_aligned(matrix, width) && stride > 0 && (depth | stride as usize).is_multiple_of(width))
            && (columns >= FEWEST_COLUMNS && depth <= MOST_DEPTH);
        (fits && target.form != Form::Smallest && target.forced_tile.is_none()).then_some(Self {
            row,
            matrix,
            program,
            depth,
            columns,
        })
    }

    fn pieces(&self) -> usize {
        self.depth / if self.matrix.dtype.is_quantized() { 16 } else { 8 }
    }

    /// Defines the functions of `matvec_floats.wgsl` or `matvec_quantized.wgsl`.
    fn define(&self, shader: &mut Shader<'_>, sum: usize) -> String {
        let (&View { slot, dtype, ref layout, .. }, name) = (self.matrix, format!("matrix{sum}"));
        let [origin, stride] = [layout.offset, layout.strides[1] as usize].map(|size| shader.param(size));
        let template = match dtype.blocks() {
            Some(blocks) => {
                let has_least = matches!(blocks.scales, Scales::Pairs | Scales::Sixes);
                fill(MATVEC_QUANTIZED, &[("index", &shader.bind(slot, dtype)), ("has_least", &has_least)])
            }
            None => {
                let (words, [low, high]) = match shader.target.encoding(dtype) {
                    Encoding::Half => (
                        format!("let words = {};\n", shader.load_stored(slot, dtype, 8, "8u * piece")),
                        ["words.xy", "words.zw"].map(four_halves),
                    ),
                    _ => (
                        String::new(),
                        ["8u * piece", "8u * piece + 4u"].map(|at| shader.load_stored(slot, dtype, 4, at)),
                    ),
                };
                let load = format!("{words}return Eight{name}({low}, {high});");
                fill(MATVEC_FLOATS, &[("scalar", &shader.stored_type(dtype)), ("load", &load)])
            }
        };
        fill(&template, &[("matrix", &name), ("origin", &origin), ("stride", &stride)])
    }

    /// Runs the program on a column's sum. It is the `part`th product of the shader.
    fn finish(&self, shader: &mut Shader<'_>, part: usize) -> String {
        let body = Writer::new(self.program, Indices::Grouped(["batch", "row", "column"]), None).whole(shader);
        let total = format!("total_of({part}u * WAY_COLUMNS + thread % WAY_COLUMNS, thread / WAY_COLUMNS, lanes)");
        let fault = if shader.target.plant_fault { " * 1.01" } else { "" };
        fill("{\n    {{body}}\n}\n", &[("body", &format!("let product = {total}{fault};\n{body}"))])
    }
}

/// The kernel of `step`, if the `next` step multiplies the same row by a matrix of the same shape and can run it too, as
/// with a gate and what it multiplies. `row` is the kernel that makes that row, if it is to run there as well.
pub(super) fn find_twin<'p>(
    lowered: &Lowered<'_>,
    row: Option<&Kernel>,
    step: &'p Step,
    next: &Step,
) -> Option<&'p Kernel> {
    let ([first], [second], target) = (&step.kernels[..], &next.kernels[..], lowered.target) else { return None };
    let (one, other) = (Matvec::of(target, first)?, Matvec::of(target, second)?);
    let is_alike = one.row == other.row
        && (one.pieces(), one.depth, &one.program.domain) == (other.pieces(), other.depth, &other.program.domain);
    // A thread may read what it has just stored, and nothing else that this dispatch writes.
    let is_written = |slot| first.writes().any(|written| written == slot);
    let reads_its_own = other.program.instrs.iter().all(|instr| match &instr.expr {
        Expr::Load(access) => {
            one.program.stores.iter().all(|store| store.to.slot != access.slot || store.to == *access)
        }
        expr => !expr.access().is_some_and(|access| is_written(access.slot)),
    });
    let earlier = || row.into_iter().chain([first]).flat_map(|kernel| kernel.reads().chain(kernel.writes()));
    let is_apart = !is_written(other.matrix.slot)
        && earlier().all(|slot| second.writes().all(|written| written != slot))
        && (row.is_none() || second.reads().filter(|&slot| slot == one.row.slot).count() == 1);
    let slots = earlier().chain(second.reads()).chain(second.writes());
    let bindings: usize = slots.map(|slot| target.planner.bindings(lowered.slots[slot])).sum();
    let may_fuse = target.planner.fuse && target.form == Form::Fastest;
    (may_fuse && is_alike && reads_its_own && is_apart && bindings <= target.max_bindings).then_some(first)
}

pub(super) fn lower(lowered: &mut Lowered<'_>, last: Matvec<'_>, earlier: Earlier<'_>) {
    let target = lowered.target;
    let parts = Vec::from_iter(earlier.twin.and_then(|twin| Matvec::of(target, twin)).into_iter().chain([last]));
    let Matvec { row, depth, columns, .. } = last;
    for part in &parts {
        let subject = Subject::Matvec { matrix: part.matrix.dtype, is_fused: earlier.row.is_some() || parts.len() > 1 };
        lowered.relies_on(subject, row.dtype);
        if part.matrix.dtype.is_quantized() {
            lowered.relies_on(Subject::Type, part.matrix.dtype);
        }
    }

    let way_columns = 4 / parts.len();
    // A sum is shared more widely until the GPU is full, so long as no more than an eighth of the threads would idle.
    let to_fill_gpu = (target.tuning.busy_threads() * 3 / 8).div_ceil(columns.div_ceil(way_columns));
    let mut lanes = to_fill_gpu.next_power_of_two().clamp(FEWEST_LANES, THREADS);
    while lanes > FEWEST_LANES && 8 * last.pieces().next_multiple_of(lanes) > 9 * last.pieces() {
        lanes /= 2;
    }

    let mut shader = lowered.shader();
    let prologue = earlier.row.map(|kernel| prologue::add(&mut shader, kernel, row.slot)).unwrap_or_default();
    let matrices: Vec<_> = (0..4).map(|sum| parts[sum / way_columns].define(&mut shader, sum)).collect();
    let origin = address(&mut shader, row.layout.offset, row.shift, &[]);
    let row_quad = shader.load4(row.slot, row.dtype, &format!("{origin} + at"));
    let finish: String = parts.iter().enumerate().map(|(at, part)| part.finish(&mut shader, at)).collect();
    let shuffle = if target.shuffle_width().is_some() { "subgroupShuffleXor(sums, gap)" } else { "0.0" };
    let params = [lanes.ilog2() as usize, last.pieces(), columns].map(|size| shader.param(size));
    let template = fill(MATVEC, &[("matrices", &matrices.join("\n")), ("shuffle", &shuffle)]);
    let names = Vec::from_iter(parts.iter().map(|part| part.matrix.dtype.to_string()));
    let reading = |part: &Matvec<'_>| part.matrix.dtype.bytes(depth * columns).saturating_mul(ACCESS_WORK / 4);
    shader.kernel(
        &format!("matvec.{}", names.join(".")),
        columns.div_ceil(THREADS / lanes * way_columns),
        parts.iter().fold(0, |sum: usize, part| sum.saturating_add(reading(part)).saturating_add(work(part.program))),
        &unroll(&template, &[('n', 4)]),
        &[
            ("way_columns", &way_columns),
            ("shuffled", &target.shuffle_width().unwrap_or(1)),
            ("row", &row_quad),
            ("lane_bits", &params[0]),
            ("pieces", &params[1]),
            ("columns", &params[2]),
            ("prologue", &prologue),
            ("finish", &finish),
        ],
    );
    lowered.push(shader);
}
