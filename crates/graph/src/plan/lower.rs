//! Writes a group of tasks as a kernel, with value ids for slots.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::group::{Form, Group, points};
use super::tasks::{Task, Tasks, Work};
use crate::func::Func;
use crate::graph::{Arg, Operand, Source, ValueId};
use crate::kernel::{Access, Expr, Instr, Kernel, Program, Reg, Store, View, Walk};
use crate::layout::{Dims, Layout, displacement};
use crate::op::{Op, Reducer};
use crate::{Class, DType};

/// `None` for a join, which has no work.
pub(super) fn lower(tasks: &Tasks<'_>, group: &Group) -> Option<Kernel> {
    let members = || group.tasks.iter().map(|&id| &tasks.list[id]);
    let program = |sizes| Writer::new(tasks, group, sizes).write(members());
    match group.form {
        Form::Map => {
            let last = group.cuts.first().copied().unwrap_or(group.points);
            Some(Kernel::Map(program([1, group.points / last, last])))
        }
        Form::Reduce(split) => Some(Kernel::Reduce(program([split.outer, split.extent, split.inner]))),
        Form::Product | Form::Closed => members().find_map(|task| {
            let Work::Node(node) = task.work else { return None };
            let mut views = task.operands.iter().filter_map(view);
            match &node.op {
                Op::Product(op) => {
                    let (a, b) = (views.next()?, views.next()?);
                    Some(Kernel::Product { op: op.clone(), a, b, program: program(op.grid(&node.shape)) })
                }
                Op::Fixed(op) => {
                    let output = |id: ValueId| {
                        let value = tasks.graph.values[id];
                        let whole = || (id, Layout::packed(&[value.elements]));
                        let (slot, layout) = tasks.placed.get(&id).cloned().unwrap_or_else(whole);
                        View { slot, dtype: value.dtype, layout, shift: None }
                    };
                    let outputs = task.results.clone().map(output).collect();
                    let args = task.operands.iter().filter_map(Operand::arg).collect();
                    Some(Kernel::Fixed { op: op.clone(), inputs: views.collect(), args, outputs })
                }
                Op::Map(_) | Op::Gather { .. } | Op::Reduce { .. } | Op::Concat { .. } | Op::Update { .. } => None,
            }
        }),
    }
}

fn view(operand: &Operand) -> Option<View> {
    Some(View { slot: operand.value()?, dtype: operand.dtype, layout: operand.layout.clone(), shift: operand.shift })
}

struct Writer<'a, 'g> {
    tasks: &'a Tasks<'g>,
    group: &'a Group,
    reduces: bool,
    program: Program,
    registers: FxHashMap<ValueId, Reg>,
}

impl<'a, 'g> Writer<'a, 'g> {
    fn new(tasks: &'a Tasks<'g>, group: &'a Group, sizes: [usize; 3]) -> Self {
        let axes = |low: usize, size: usize| -> Dims {
            let inside = group.cuts.iter().copied().filter(|&cut| low < cut && cut < low * size);
            let bounds: Vec<_> = [low].into_iter().chain(inside).chain([low * size]).collect();
            bounds.windows(2).rev().map(|pair| pair[1] / pair[0]).collect()
        };
        let domain = [axes(sizes[1] * sizes[2], sizes[0]), axes(sizes[2], sizes[1]), axes(1, sizes[2])];
        let program = Program { domain, instrs: Vec::new(), stores: Vec::new() };
        Self { tasks, group, reduces: matches!(group.form, Form::Reduce(_)), program, registers: FxHashMap::default() }
    }

    fn write(mut self, members: impl Iterator<Item = &'a Task<'g>>) -> Program {
        for task in members {
            let on_rows = points(task) != self.group.points;
            match &task.work {
                Work::Join => {}
                Work::Part { value, place, shift } => {
                    let reg = self.read(&task.operands[0], on_rows);
                    self.store(reg, *value, place, *shift, on_rows);
                }
                Work::Node(node) => {
                    let value = node.results.start;
                    let reg = self.compute(task, &node.op, self.tasks.graph.values[value].dtype, on_rows);
                    self.registers.insert(value, reg);
                    if self.group.stores(self.tasks, task) {
                        let on_rows = on_rows || matches!(node.op, Op::Reduce { .. });
                        self.store(reg, value, &Layout::packed(&node.shape), None, on_rows);
                    }
                }
            }
        }
        self.program
    }

    fn compute(&mut self, task: &Task<'_>, op: &Op, dtype: DType, on_rows: bool) -> Reg {
        let expr = match *op {
            Op::Map(Func::Copy) => return self.read(&task.operands[0], on_rows),
            Op::Map(func) => {
                let regs: Vec<_> = task.operands.iter().map(|operand| self.read(operand, on_rows)).collect();
                Expr::Apply(func, [0, 1, 2].map(|index| regs.get(index).copied().unwrap_or(regs[0])))
            }
            Op::Gather { stride } => {
                let table = &task.operands[0];
                let Source::Value(slot) = table.source else { unreachable!("a gather's table is in memory") };
                let table = Access { slot, dtype: table.dtype, walk: self.walk(&table.layout, table.shift, on_rows) };
                Expr::Gather { table, index: self.read(&task.operands[1], on_rows), stride }
            }
            Op::Reduce { reducer, .. } => Expr::Reduce(reducer, self.read(&task.operands[0], false)),
            Op::Product(_) => Expr::Product,
            Op::Concat { .. } | Op::Update { .. } | Op::Fixed(_) => {
                unreachable!("these are never members of a fused group")
            }
        };
        let may_overflow = match expr {
            Expr::Apply(func, _) => func.may_overflow(),
            Expr::Reduce(reducer, _) => matches!(reducer, Reducer::Sum | Reducer::Prod),
            _ => false,
        };
        let reg = self.push(expr, dtype.class());
        // A narrow integer wraps after each operation, so that fusion cannot change a result.
        if may_overflow && dtype.is_integer() && dtype.is_narrow() {
            return self.push(Expr::Apply(Func::Cast(dtype), [reg; 3]), dtype.class());
        }
        reg
    }

    fn read(&mut self, operand: &Operand, on_rows: bool) -> Reg {
        if let Some(&reg) = operand.value().and_then(|value| self.registers.get(&value)) {
            return reg;
        }
        let walk = || self.walk(&operand.layout, operand.shift, on_rows);
        let expr = match operand.source {
            Source::Arg(arg) => Expr::Arg(arg),
            Source::Position => Expr::Position(walk()),
            Source::Value(slot) => Expr::Load(Access { slot, dtype: operand.dtype, walk: walk() }),
        };
        self.push(expr, operand.dtype.class())
    }

    fn store(&mut self, value: Reg, slot: ValueId, layout: &Layout, shift: Option<Arg>, per_row: bool) {
        let to = Access { slot, dtype: self.tasks.graph.values[slot].dtype, walk: self.walk(layout, shift, per_row) };
        self.program.stores.push(Store { value, to, per_row });
    }

    /// Adds an instruction, unless the same one is there already.
    fn push(&mut self, expr: Expr, class: Class) -> Reg {
        let instrs = &mut self.program.instrs;
        if let Some(reg) = instrs.iter().position(|instr| instr.expr == expr && instr.class == class) {
            return reg;
        }
        let operands = || expr.operands().iter().map(|&reg| &instrs[reg]);
        let is_reduction = matches!(expr, Expr::Reduce(..));
        let walks_the_row = match &expr {
            Expr::Load(Access { walk, .. })
            | Expr::Position(walk)
            | Expr::Gather { table: Access { walk, .. }, .. } => walk.strides[1].iter().any(|&stride| stride != 0),
            Expr::Arg(_) | Expr::Product | Expr::Apply(..) | Expr::Reduce(..) => false,
        };
        let per_row = is_reduction || (self.reduces && !walks_the_row && operands().all(|instr| instr.per_row));
        let pass = operands().map(|instr| instr.pass).max().unwrap_or(0) + usize::from(is_reduction);
        instrs.push(Instr { expr, class, per_row, pass });
        instrs.len() - 1
    }

    /// A view's strides along the domain's axes. A view of rows has no elements along the reduced ones.
    fn walk(&self, layout: &Layout, shift: Option<Arg>, on_rows: bool) -> Walk {
        let mut strides = self.program.domain.each_ref().map(|axes| smallvec![0; axes.len()]);
        let mut step = 1;
        for group in [2, 1, 0].into_iter().filter(|&group| !(on_rows && group == 1)) {
            let axes = self.program.domain[group].iter().enumerate().rev();
            for (axis, &size) in axes.filter(|&(_, &size)| size > 1) {
                strides[group][axis] = displacement(step, &layout.shape, &layout.strides);
                step *= size;
            }
        }
        Walk { offset: layout.offset, shift, strides }
    }
}
