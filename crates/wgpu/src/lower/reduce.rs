//! Reducing kernels: how rows are shared among threads, and the passes over them.

use std::fmt::Write;

use tinsmith_graph::func::Func;
use tinsmith_graph::kernel::{Expr, Program, Reg, SlotId, Store};
use tinsmith_graph::op::Reducer;
use tinsmith_graph::{Class, DType};
use tinsmith_shaders::{FOLD, REDUCE, fill};

use super::expr::{Indices, Writer, apply, work};
use super::map::WIDE_FROM;
use super::shader::{Shader, scalar_type};
use super::{Lowered, THREADS, Target};
use crate::tuning::Tuning;

/// The most words that the threads put in workgroup memory at once: 8 KiB.
const FOLDED_AT_ONCE: usize = 2048;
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
    Whole,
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
            // So many neighbouring threads, if there are rows for them, read a cache line or two.
            let neighbours = if wide { 16 } else { 32 };
            to_fill_gpu.min(threads / thread_rows.next_power_of_two().min(neighbours))
        } else {
            // Few steps a thread keep a row in the cache from one pass to the next.
            to_fill_gpu.max(steps.div_ceil(4).next_power_of_two())
        };
        let lanes = lanes.min(steps.next_power_of_two()).min(threads);
        Self { extent, across, wide, lanes, groups: thread_rows.div_ceil(threads / lanes), parts: 1 }
    }

    fn element_width(&self) -> usize {
        if self.wide && !self.across { 4 } else { 1 }
    }

    fn row_width(&self) -> usize {
        if self.wide && self.across { 4 } else { 1 }
    }

    /// The steps that a thread takes in a pass.
    fn steps(&self) -> usize {
        self.extent.div_ceil(self.lanes * self.element_width()).div_ceil(self.parts)
    }

    /// The elements in a part.
    fn span(&self) -> usize {
        self.steps() * self.lanes * self.element_width()
    }

    fn split(&mut self, tuning: &Tuning) {
        let steps = self.steps();
        if steps > SPLIT_FROM_STEPS {
            let to_fill_gpu = 2 * tuning.busy_threads() / (self.groups * THREADS);
            self.parts = to_fill_gpu.min(steps / 4).max(steps.div_ceil(MOST_STEPS));
            self.parts = self.extent.div_ceil(self.span());
        }
    }
}

/// The threads of a workgroup, for a kernel that has its dispatch to itself.
pub(super) fn threads_alone(target: &Target, program: &Program) -> usize {
    let is_long = program.revisits_rows() && program.sizes()[1] >= LONG_ROW;
    if is_long { 1 << target.max_threads.min(MOST_THREADS).ilog2() } else { THREADS }
}

fn geometry_of(shader: &Shader<'_>, program: &Program) -> Geometry {
    let tuning = shader.target.tuning;
    let [outer, extent, inner] = program.sizes();
    let (rows, across) = (outer * inner, inner > 1);
    let wide = match across {
        true => inner.is_multiple_of(4) && rows * extent >= 2 * tuning.busy_threads(),
        false => extent.is_multiple_of(4) && (rows * extent >= WIDE_FROM || extent > THREADS),
    };
    Geometry::new(tuning, shader.threads, rows, extent, across, wide)
}

/// Adds the kernel with no row split among workgroups.
pub(super) fn whole(shader: &mut Shader<'_>, program: &Program) {
    kernel(shader, program, &geometry_of(shader, program), Stage::Whole);
}

pub(super) fn lower(lowered: &mut Lowered<'_>, shader: &mut Shader<'_>, splits: &mut Splits<'_>, program: &Program) {
    let (tuning, [outer, _, inner]) = (shader.target.tuning, program.sizes());
    let (rows, mut geometry) = (outer * inner, geometry_of(shader, program));
    let reductions = reductions(program).count();
    if !program.revisits_rows() && reductions > 0 {
        geometry.split(tuning);
    }
    if geometry.parts == 1 {
        return kernel(shader, program, &geometry, Stage::Whole);
    }
    let slot = *splits.scratch.get_or_insert_with(|| lowered.scratch(0));
    let partials = Partials { slot, start: splits.words };
    splits.words += geometry.parts * reductions * rows;
    lowered.grow_scratch(slot, splits.words);
    kernel(shader, program, &geometry, Stage::Partial(partials));
    let geometry = Geometry::new(tuning, THREADS, rows, geometry.parts, rows > 1, false);
    kernel(&mut splits.finals, program, &geometry, Stage::Final(partials));
}

/// [`UNROLLED`] steps, each inside the one before. No load then follows a store, for which it would have to wait
/// where a kernel works in place.
fn loads_first(body: &str, writes: &str) -> String {
    let enclose = |inner: String, step: usize| {
        let body = format!("let at = start + {step}u * step;\n{body}{inner}{writes}");
        fill("{\n    {{body}}\n}\n", &[("body", &body)])
    };
    format!("let start = at;\n{}at += {UNROLLED}u * step;\n", (0..UNROLLED).rev().fold(String::new(), enclose))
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
    let wide_group = geometry.wide.then_some(if geometry.across { 2 } else { 1 });
    let writer = Writer::new(program, Indices::Grouped(["outer", "at", "inner"]), wide_group);
    let mut passes = Passes { shader, program, geometry, stage, writer, held: Vec::new(), out: String::new() };
    passes.write();
    let passes = passes.out;

    let extent = shader.param(geometry.extent);
    let (parts, span) = match stage {
        Stage::Partial(_) => (shader.param(geometry.parts), shader.param(geometry.span())),
        _ => ("1u".to_owned(), extent.clone()),
    };
    let (suffix, work) = match stage {
        Stage::Whole => ("", work(program)),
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

/// Writes the body of a reducing kernel. Values of a row are computed once, between the passes; values of an
/// element are computed again in each pass that needs them.
struct Passes<'s, 't, 'p> {
    shader: &'s mut Shader<'t>,
    program: &'p Program,
    geometry: &'p Geometry,
    stage: Stage,
    writer: Writer<'p>,
    /// The values of its element that a thread keeps through all the passes.
    held: Vec<Reg>,
    out: String,
}

impl Passes<'_, '_, '_> {
    fn write(&mut self) {
        let program = self.program;
        let pass_of = |reg: Reg| program.instrs[reg].pass;
        let (row_stores, element_stores): (Vec<&Store>, Vec<&Store>) = program.stores.iter().partition(|s| s.per_row);
        let folding_passes = reductions(program).map(|(reg, ..)| pass_of(reg)).max().unwrap_or(0);
        // Elements are stored in the last pass, since a store may overwrite what an earlier pass loads.
        let storing_pass = match self.stage {
            Stage::Final(_) => None,
            _ => element_stores.iter().map(|store| pass_of(store.value).max(folding_passes.saturating_sub(1))).max(),
        };
        let steps = self.geometry.steps();
        let copies = if steps > UNROLLED { UNROLLED } else { 1 };
        let copies = copies.max(self.shader.target.unrolling(steps * (folding_passes + 1)));

        if steps == 1 && program.revisits_rows() {
            self.hold_loads();
        }
        for pass in 0..=folding_passes {
            if let (Stage::Partial(partials), 1) = (self.stage, pass) {
                return self.store_partials(partials);
            }
            self.row_values(pass);
            let folds: Vec<_> = reductions(program).filter(|&(reg, ..)| pass_of(reg) == pass + 1).collect();
            let stores = if storing_pass == Some(pass) { &element_stores[..] } else { &[] };
            if !folds.is_empty() || !stores.is_empty() {
                self.pass(&folds, stores, copies);
                self.fold_lanes(&folds);
            }
        }

        let is_loaded =
            |slot| program.instrs.iter().any(|instr| matches!(&instr.expr, Expr::Load(from) if from.slot == slot));
        if row_stores.iter().any(|store| is_loaded(store.to.slot)) {
            self.out += "storageBarrier();\n";
        }
        let stores: String = row_stores.iter().map(|store| self.writer.store(self.shader, store)).collect();
        self.once_a_row(&stores);
    }

    /// Where a thread takes one step, it loads everything at the start, so that no later pass waits for memory.
    fn hold_loads(&mut self) {
        let mut loads = String::new();
        for (reg, instr) in self.program.instrs.iter().enumerate() {
            if !instr.per_row && matches!(instr.expr, Expr::Load(_)) {
                _ = writeln!(loads, "r{reg} = {};", self.writer.value(self.shader, reg));
                _ = writeln!(self.out, "var r{reg}: {};", self.writer.type_of(reg));
                self.held.push(reg);
            }
        }
        self.out += &fill("if (at < end) {\n    {{loads}}\n}\n", &[("loads", &loads)]);
    }

    fn once_a_row(&mut self, body: &str) {
        self.out += &fill("if (live & (lane == 0u)) {\n    {{body}}\n}\n", &[("body", &body)]);
    }

    fn row_values(&mut self, pass: usize) {
        for (reg, instr) in self.program.instrs.iter().enumerate() {
            if instr.per_row && instr.pass == pass && !matches!(instr.expr, Expr::Reduce(..)) {
                let value = self.writer.value(self.shader, reg);
                _ = writeln!(self.out, "var r{reg}: {};\nif (live) {{ r{reg} = {value}; }}", self.writer.type_of(reg));
            }
        }
    }

    /// One loop over a thread's share of its row.
    fn pass(&mut self, folds: &[(Reg, Reducer, Reg)], stores: &[&Store], copies: usize) {
        let instrs = &self.program.instrs;
        for &(reg, reducer, _) in folds {
            self.writer.wide[reg] = self.geometry.row_width() == 4;
            let start = identity(reducer, instrs[reg].class);
            _ = writeln!(self.out, "var r{reg} = {}({start});", self.writer.type_of(reg));
        }
        let (mut body, mut writes) = (String::new(), String::new());
        if let Stage::Final(partials) = self.stage {
            for (&(reg, reducer, _), address) in folds.iter().zip(self.partial_addresses(partials, "at")) {
                let class = instrs[reg].class;
                let word = self.shader.load(partials.slot, DType::I32, &address);
                let value = format!("bitcast<{}>({word})", scalar_type(class));
                _ = writeln!(body, "r{reg} = {};", combine(reducer, class, &format!("r{reg}"), &value));
            }
        } else {
            let mut needed = vec![false; instrs.len()];
            folds.iter().map(|fold| fold.2).chain(stores.iter().map(|s| s.value)).for_each(|reg| needed[reg] = true);
            for reg in (0..instrs.len()).rev() {
                needed[reg] &= !instrs[reg].per_row && !self.held.contains(&reg);
                if needed[reg] {
                    instrs[reg].expr.operands().iter().for_each(|&operand| needed[operand] = true);
                }
            }
            body.extend((0..instrs.len()).filter(|&reg| needed[reg]).map(|reg| self.writer.define(self.shader, reg)));
            for &(reg, reducer, operand) in folds {
                let join = |a: &str, b: &str| combine(reducer, instrs[reg].class, a, b);
                let values = [0, 1, 2, 3].map(|lane| self.writer.lane(operand, lane));
                for lane in 0..self.geometry.row_width() {
                    let value = match self.geometry.element_width() {
                        4 => join(&join(&values[0], &values[1]), &join(&values[2], &values[3])),
                        _ => values[lane].clone(),
                    };
                    let total = self.writer.lane(reg, lane);
                    _ = writeln!(body, "{total} = {};", join(&total, &value));
                }
            }
            writes.extend(stores.iter().map(|store| self.writer.store(self.shader, store)));
        }
        let step = fill("{\n    {{body}}\n    at += step;\n}\n", &[("body", &format!("{body}{writes}"))]);
        self.out += "at = first;\n";
        if copies > 1 {
            let steps = if copies == UNROLLED && !writes.is_empty() {
                loads_first(&body, &writes)
            } else {
                step.repeat(copies)
            };
            let unrolled = "while (at + {{more}}u * step < end) {\n    {{steps}}\n}\n";
            self.out += &fill(unrolled, &[("more", &(copies - 1)), ("steps", &steps)]);
        }
        _ = write!(self.out, "{} (at < end) {step}", if self.held.is_empty() { "while" } else { "if" });
    }

    fn fold_lanes(&mut self, folds: &[(Reg, Reducer, Reg)]) {
        let width = self.geometry.row_width();
        let words: Vec<_> = folds.iter().flat_map(|fold| (0..width).map(move |lane| (fold, lane))).collect();
        for words in words.chunks(FOLDED_AT_ONCE / self.shader.threads) {
            self.shader.partial_words = self.shader.partial_words.max(words.len());
            let [mut publish, mut second, mut rest, mut collect] = [const { String::new() }; 4];
            for (index, &(&(reg, reducer, _), lane)) in words.iter().enumerate() {
                let class = self.program.instrs[reg].class;
                let total = self.writer.lane(reg, lane);
                let of = |thread| format!("bitcast<{}>(partials[{index}u * THREADS + {thread}])", scalar_type(class));
                _ = writeln!(publish, "partials[{index}u * THREADS + thread] = bitcast<u32>({total});");
                _ = writeln!(second, "{total} = {};", combine(reducer, class, &total, &of("thread + gap")));
                let pair = combine(reducer, class, &of("thread + 2u * gap"), &of("thread + 3u * gap"));
                _ = writeln!(rest, "{total} = {};", combine(reducer, class, &total, &pair));
                _ = writeln!(collect, "{total} = {};", of("thread - lane * lane_gap"));
            }
            self.out +=
                &fill(FOLD, &[("publish", &publish), ("second", &second), ("rest", &rest), ("collect", &collect)]);
        }
    }

    /// Where each reduction's result for this row and the part `part` lies.
    fn partial_addresses(&mut self, partials: Partials, part: &str) -> Vec<String> {
        let (start, count) = (self.shader.param(partials.start), reductions(self.program).count());
        (0..count).map(|index| format!("{start} + ({part} * {count}u + {index}u) * rows + row")).collect()
    }

    fn store_partials(&mut self, partials: Partials) {
        let mut stores = String::new();
        for ((reg, ..), address) in reductions(self.program).zip(self.partial_addresses(partials, "part")) {
            for lane in 0..self.geometry.row_width() {
                let word = format!("bitcast<i32>({})", self.writer.lane(reg, lane));
                stores += &self.shader.store(partials.slot, DType::I32, &format!("{address} + {lane}u"), &word);
            }
        }
        self.once_a_row(&stores);
    }
}

fn identity(reducer: Reducer, class: Class) -> &'static str {
    match (reducer, class) {
        (Reducer::Sum, _) => "0",
        (Reducer::Prod, _) => "1",
        (Reducer::Max, Class::Float) => "minus_infinity()",
        (Reducer::Min, Class::Float) => "infinity()",
        (Reducer::Max, _) => "-2147483648",
        (Reducer::Min, _) => "2147483647",
    }
}

fn combine(reducer: Reducer, class: Class, a: &str, b: &str) -> String {
    let func = match reducer {
        Reducer::Sum => Func::Add,
        Reducer::Prod => Func::Mul,
        Reducer::Max => Func::Max,
        Reducer::Min => Func::Min,
    };
    apply(func, class, [a, b, a])
}
