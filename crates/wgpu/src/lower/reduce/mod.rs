//! Reducing kernels: how rows are shared among threads.

mod passes;

use tinsmith_graph::kernel::{Expr, Program, Reg, SlotId};
use tinsmith_graph::op::Reducer;
use tinsmith_shaders::REDUCE;

use super::expr::work;
use super::map::WIDE_FROM;
use super::scratch::Purpose;
use super::shader::Shader;
use super::{Form, Lowered, THREADS, Target};
use crate::tuning::Tuning;

/// A row this long that is read several times gets the largest workgroup. Then fewer rows are under way at once, and
/// they stay in the cache.
const LONG_ROW: usize = 16_384;
const MOST_THREADS: usize = 1024;
/// A thread that would take more steps than this has its row split, if that fills the GPU better.
const SPLIT_FROM_STEPS: usize = 32;
/// And one that would take more than this always has, which also bounds the rounding error of a sum.
const MOST_STEPS: usize = 1024;
/// A long loop takes this many steps at a time, so that their loads wait for memory together.
const UNROLLED: usize = 4;
/// The partial results that a thread folds at a time.
const FINAL_STEPS: usize = 5;
/// The elements that neighbouring threads read across rows: at best a cache line or two, and at the least a part of one.
/// Fewer neighbours leave more lanes for each row, which can save splitting it.
const NEIGHBOURING: [usize; 4] = [64, 32, 16, 8];

/// The rows that one step splits. Their partial results share a scratch buffer, and a second dispatch folds them.
pub(super) struct Splits<'a> {
    pub finals: Shader<'a>,
    scratch: Option<SlotId>,
    words: usize,
}

impl<'a> Splits<'a> {
    pub fn new(finals: Shader<'a>) -> Self {
        Self { finals, scratch: None, words: 0 }
    }
}

/// Partial results, as `[part, reduction, row]` from `start`.
#[derive(Clone, Copy)]
struct Partials {
    slot: SlotId,
    start: usize,
}

#[derive(Clone, Copy)]
enum Stage {
    Unsplit,
    Partial(Partials),
    Final(Partials),
}

/// How the work is shared out. See `reduce.wgsl`.
struct Geometry {
    extent: usize,
    across: bool,
    /// Whether a thread takes four rows (across) or four elements (along) at a time.
    wide: bool,
    lanes: usize,
    /// Workgroups for each part.
    groups: usize,
    parts: usize,
}

impl Geometry {
    fn new(tuning: &Tuning, threads: usize, rows: usize, extent: usize, across: bool, wide: bool) -> Self {
        let (thread_rows, steps) = match (wide, across) {
            (false, _) => (rows, extent),
            (true, true) => (rows / 4, extent),
            (true, false) => (rows, extent / 4),
        };
        let to_fill_gpu = tuning.busy_threads().div_ceil(thread_rows).next_power_of_two();
        let lanes = if across {
            let lanes_beside = |elements: usize| {
                let neighbours = if wide { elements / 4 } else { elements.min(32) };
                to_fill_gpu.min(threads / thread_rows.next_power_of_two().min(neighbours))
            };
            // The last workgroup's threads should not be mostly idle.
            let is_filled = |lanes: usize| 8 * thread_rows >= 7 * thread_rows.next_multiple_of(threads / lanes);
            let choices = NEIGHBOURING.map(lanes_beside);
            let choices = &choices[usize::from(!is_filled(choices[0]))..];
            choices.iter().copied().find(|&lanes| steps <= SPLIT_FROM_STEPS * lanes).unwrap_or(choices[0])
        } else {
            // Few steps a thread keep a row in the cache from one pass to the next.
            to_fill_gpu.max(steps.div_ceil(4).next_power_of_two())
        };
        let lanes = lanes.min(steps.next_power_of_two()).min(threads);
        Self { extent, across, wide, lanes, groups: thread_rows.div_ceil(threads / lanes), parts: 1 }
    }

    /// For folding the results of `parts` parts. They are few, so what counts is that no thread waits for many in turn.
    fn of_parts(rows: usize, parts: usize) -> Self {
        let lanes = parts.div_ceil(FINAL_STEPS).next_power_of_two().min(THREADS);
        Self { extent: parts, across: rows > 1, wide: false, lanes, groups: rows.div_ceil(THREADS / lanes), parts: 1 }
    }

    fn element_width(&self) -> usize {
        if self.wide && !self.across { 4 } else { 1 }
    }

    fn row_width(&self) -> usize {
        if self.wide && self.across { 4 } else { 1 }
    }

    /// The steps that a thread takes in a pass.
    fn steps(&self) -> usize {
        let steps = self.extent.div_ceil(self.lanes * self.element_width()).div_ceil(self.parts);
        if self.parts > 1 { steps.next_multiple_of(UNROLLED) } else { steps }
    }

    /// The elements in a part.
    fn span(&self) -> usize {
        self.steps() * self.lanes * self.element_width()
    }

    fn split(&mut self, tuning: &Tuning) {
        let steps = self.steps();
        if steps > SPLIT_FROM_STEPS {
            let to_fill_gpu = tuning.busy_threads() / (self.groups * THREADS);
            self.parts = to_fill_gpu.min(steps / 8).max(steps.div_ceil(MOST_STEPS));
            self.parts = self.extent.div_ceil(self.span());
        }
    }
}

/// The threads of a workgroup, for a kernel that has its dispatch to itself.
pub(super) fn threads_alone(target: &Target, program: &Program) -> usize {
    let is_long = program.revisits_rows() && program.sizes()[1] >= LONG_ROW && target.form != Form::Smallest;
    if is_long { 1 << target.max_threads.min(MOST_THREADS).ilog2() } else { THREADS }
}

fn geometry_of(shader: &Shader<'_>, program: &Program) -> Geometry {
    let tuning = shader.target.tuning;
    let [outer, extent, inner] = program.sizes();
    let (rows, across) = (outer * inner, inner > 1);
    let wide = match across {
        _ if shader.target.form == Form::Smallest => false,
        true => inner.is_multiple_of(4) && rows * extent >= 2 * tuning.busy_threads(),
        false => extent.is_multiple_of(4) && (rows * extent >= WIDE_FROM || extent > THREADS),
    };
    Geometry::new(tuning, shader.threads, rows, extent, across, wide)
}

/// Adds the kernel with no row split among workgroups.
pub(super) fn whole(shader: &mut Shader<'_>, program: &Program) {
    kernel(shader, program, &geometry_of(shader, program), Stage::Unsplit);
}

pub(super) fn lower(lowered: &mut Lowered<'_>, shader: &mut Shader<'_>, splits: &mut Splits<'_>, program: &Program) {
    let (tuning, [outer, _, inner]) = (shader.target.tuning, program.sizes());
    let (rows, mut geometry) = (outer * inner, geometry_of(shader, program));
    let reductions = reductions(program).count();
    if !program.revisits_rows() && reductions > 0 {
        geometry.split(tuning);
    }
    if geometry.parts == 1 {
        return kernel(shader, program, &geometry, Stage::Unsplit);
    }
    let slot = *splits.scratch.get_or_insert_with(|| lowered.scratch.take(Purpose::Partials));
    let partials = Partials { slot, start: splits.words };
    splits.words += geometry.parts * reductions * rows;
    lowered.scratch.grow(slot, splits.words);
    kernel(shader, program, &geometry, Stage::Partial(partials));
    let geometry = Geometry::of_parts(rows, geometry.parts);
    kernel(&mut splits.finals, program, &geometry, Stage::Final(partials));
}

/// Each reduction's register, reducer and operand.
fn reductions(program: &Program) -> impl Iterator<Item = (Reg, Reducer, Reg)> + '_ {
    program.instrs.iter().enumerate().filter_map(|(reg, instr)| match instr.expr {
        Expr::Reduce(reducer, operand) => Some((reg, reducer, operand)),
        _ => None,
    })
}

fn kernel(shader: &mut Shader<'_>, program: &Program, geometry: &Geometry, stage: Stage) {
    let [outer, _, inner] = program.sizes();
    let passes = passes::write(shader, program, geometry, stage);

    let extent = shader.param(geometry.extent);
    let (parts, span) = match stage {
        Stage::Partial(_) => (shader.param(geometry.parts), shader.param(geometry.span())),
        _ => ("1u".to_owned(), extent.clone()),
    };
    let (suffix, work) = match stage {
        Stage::Unsplit => ("", work(program)),
        Stage::Partial(_) => (".partial", work(program)),
        Stage::Final(_) => (".final", 0),
    };
    let direction = if geometry.across { "columns" } else { "rows" };
    let variant = format!("reduce.{direction}{}{suffix}", if geometry.wide { ".vec4" } else { "" });
    let lane_bits = shader.param(geometry.lanes.ilog2() as usize);
    let (rows, inner) = (shader.param(outer * inner), shader.factor(inner as isize));
    shader.kernel(
        &variant,
        geometry.groups * geometry.parts,
        work,
        REDUCE,
        &[
            ("lane_bits", &lane_bits),
            ("across", &geometry.across),
            ("parts", &parts),
            ("rows", &rows),
            ("inner", &inner),
            ("span", &span),
            ("extent", &extent),
            ("row_width", &geometry.row_width()),
            ("element_width", &geometry.element_width()),
            ("passes", &passes),
        ],
    );
}
