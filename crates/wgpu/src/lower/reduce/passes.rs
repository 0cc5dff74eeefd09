//! The passes over a row, which are the body of a reducing kernel.

use std::fmt::Write;

use tinsmith_graph::func::Func;
use tinsmith_graph::kernel::{Expr, Instr, Program, Reg, Store};
use tinsmith_graph::op::Reducer;
use tinsmith_graph::{Class, DType};
use tinsmith_shaders::{FOLD, FOLD_SUBGROUPS, fill};

use super::{FINAL_STEPS, Geometry, Partials, Stage, UNROLLED, reductions};
use crate::lower::expr::{Indices, Writer, apply};
use crate::lower::shader::{Shader, scalar_type};

/// The most words that the threads put in workgroup memory at once: 8 KiB.
const FOLDED_AT_ONCE: usize = 2048;

pub(super) fn write(shader: &mut Shader<'_>, program: &Program, geometry: &Geometry, stage: Stage) -> String {
    let wide_group = geometry.wide.then_some(if geometry.across { 2 } else { 1 });
    let writer = Writer::new(program, Indices::Grouped(["outer", "at", "inner"]), wide_group);
    let mut passes = Passes { shader, program, geometry, stage, writer, held: Vec::new(), out: String::new() };
    passes.write();
    passes.out
}

/// Values of a row are computed once, between the passes; values of an element are computed again in each pass
/// that needs them.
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
        let storing_pass =
            element_stores.iter().map(|store| pass_of(store.value).max(folding_passes.saturating_sub(1))).max();
        let steps = self.geometry.steps();
        let copies = if steps > UNROLLED { UNROLLED } else { 1 };
        let copies = copies.max(self.shader.target.unrolling(steps * (folding_passes + 1)));

        // All loads come first, so that they wait for memory together.
        self.row_values(|instr| matches!(instr.expr, Expr::Load(_)));
        if steps == 1 && program.revisits_rows() {
            self.hold_loads();
        }
        if let Stage::Final(partials) = self.stage {
            self.load_partials(partials);
        }
        for pass in 0..=folding_passes {
            if let (Stage::Partial(partials), 1) = (self.stage, pass) {
                return self.store_partials(partials);
            }
            self.row_values(|instr| instr.pass == pass && !matches!(instr.expr, Expr::Load(_) | Expr::Reduce(..)));
            let folds: Vec<_> = reductions(program).filter(|&(reg, ..)| pass_of(reg) == pass + 1).collect();
            let stores = if storing_pass == Some(pass) { &element_stores[..] } else { &[] };
            if !matches!(self.stage, Stage::Final(_)) && folds.len() + stores.len() > 0 {
                self.pass(&folds, stores, copies);
            }
            self.fold_lanes(&folds);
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

    /// Works out those of a row's values that `is_due` picks.
    fn row_values(&mut self, is_due: impl Fn(&Instr) -> bool) {
        let mut values = String::new();
        for (reg, _) in self.program.instrs.iter().enumerate().filter(|(_, instr)| instr.per_row && is_due(instr)) {
            _ = writeln!(values, "r{reg} = {};", self.writer.value(self.shader, reg));
            _ = writeln!(self.out, "var r{reg}: {};", self.writer.type_of(reg));
        }
        if !values.is_empty() {
            self.out += &fill("if (live) {\n    {{values}}\n}\n", &[("values", &values)]);
        }
    }

    fn start_total(&mut self, reg: Reg, reducer: Reducer) {
        self.writer.wide[reg] = self.geometry.row_width() == 4;
        let start = identity(reducer, self.program.instrs[reg].class);
        _ = writeln!(self.out, "var r{reg} = {}({start});", self.writer.type_of(reg));
    }

    /// Folds a thread's share of the partial results. Past the end it loads the last again, since a branch would make
    /// each load wait for the one before.
    fn load_partials(&mut self, partials: Partials) {
        let (program, mut step) = (self.program, String::new());
        for ((reg, reducer, _), address) in
            reductions(program).zip(self.partial_addresses(partials, "min(at, end - 1u)"))
        {
            self.start_total(reg, reducer);
            let class = program.instrs[reg].class;
            let value =
                format!("bitcast<{}>({})", scalar_type(class), self.shader.load(partials.slot, DType::I32, &address));
            let total = combine(reducer, class, &format!("r{reg}"), &value);
            _ = writeln!(step, "r{reg} = select(r{reg}, {total}, at < end);");
        }
        let steps = (step + "at += step;\n").repeat(FINAL_STEPS);
        self.out += &fill("while (at < end) {\n    {{steps}}\n}\n", &[("steps", &steps)]);
    }

    /// One loop over a thread's share of its row.
    fn pass(&mut self, folds: &[(Reg, Reducer, Reg)], stores: &[&Store], copies: usize) {
        let instrs = &self.program.instrs;
        folds.iter().for_each(|&(reg, reducer, _)| self.start_total(reg, reducer));
        let mut needed = vec![false; instrs.len()];
        folds.iter().map(|fold| fold.2).chain(stores.iter().map(|s| s.value)).for_each(|reg| needed[reg] = true);
        for reg in (0..instrs.len()).rev() {
            needed[reg] &= !instrs[reg].per_row && !self.held.contains(&reg);
            if needed[reg] {
                instrs[reg].expr.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        let mut body: String =
            (0..instrs.len()).filter(|&reg| needed[reg]).map(|reg| self.writer.define(self.shader, reg)).collect();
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
        let writes: String = stores.iter().map(|store| self.writer.store(self.shader, store)).collect();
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
            let [mut publish, mut second, mut rest, mut collect, mut shuffle, mut lowest, mut next] =
                [const { String::new() }; 7];
            for (index, &(&(reg, reducer, _), lane)) in words.iter().enumerate() {
                let class = self.program.instrs[reg].class;
                let total = self.writer.lane(reg, lane);
                let of = |thread| format!("bitcast<{}>(partials[{index}u * THREADS + {thread}])", scalar_type(class));
                let take = |value: &str| format!("{total} = {};\n", combine(reducer, class, &total, value));
                _ = writeln!(publish, "partials[{index}u * THREADS + thread] = bitcast<u32>({total});");
                second += &take(&of("thread + gap"));
                rest += &take(&combine(reducer, class, &of("thread + 2u * gap"), &of("thread + 3u * gap")));
                _ = writeln!(collect, "{total} = {};", of("thread - lane * lane_gap"));
                shuffle += &take(&format!("subgroupShuffleXor({total}, gap)"));
                _ = writeln!(lowest, "{total} = {};", of("lowest"));
                next += &take(&of("lowest + next"));
            }
            let fold = match self.shader.target.shuffle_width() {
                Some(width) => fill(
                    FOLD_SUBGROUPS,
                    &[("subgroup", &width), ("shuffle", &shuffle), ("lowest", &lowest), ("next", &next)],
                ),
                None => fill(FOLD, &[("second", &second), ("rest", &rest), ("collect", &collect)]),
            };
            self.out += &fill(&fold, &[("publish", &publish)]);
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
        (Reducer::Max, Class::Uint) => "0",
        (Reducer::Min, Class::Uint) => "-1",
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

/// [`UNROLLED`] steps, each inside the one before. No load then follows a store, for which it would have to wait
/// where a kernel works in place.
fn loads_first(body: &str, writes: &str) -> String {
    let enclose = |inner: String, step: usize| {
        let body = format!("let at = start + {step}u * step;\n{body}{inner}{writes}");
        fill("{\n    {{body}}\n}\n", &[("body", &body)])
    };
    format!("let start = at;\n{}at += {UNROLLED}u * step;\n", (0..UNROLLED).rev().fold(String::new(), enclose))
}
