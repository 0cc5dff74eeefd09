//! Checks that a plan stays inside its buffers, so that kernels need not check each address.

use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::{Access, Expr, Kernel, Program, SlotId, View};
use tinsmith_graph::plan::Plan;
use tinsmith_graph::{DType, Error, ErrorKind, Result};

/// What a run's arguments must satisfy.
#[derive(Default)]
pub(crate) struct Bounds {
    args: usize,
    /// The largest value for each argument that shifts an address.
    shifts: Vec<(Arg, usize)>,
}

impl Bounds {
    pub fn new(plan: &Plan) -> Result<Self> {
        let mut bounds = Self::default();
        for kernel in plan.steps.iter().flat_map(|step| &step.kernels) {
            match kernel {
                Kernel::Map(program) | Kernel::Reduce(program) => bounds.program(plan, program)?,
                Kernel::Product { a, b, program, .. } => {
                    [a, b].into_iter().try_for_each(|view| bounds.view(plan, view))?;
                    bounds.program(plan, program)?;
                }
                Kernel::Fixed { inputs, args, outputs, .. } => {
                    bounds.args = args.iter().fold(bounds.args, |count, arg| count.max(arg + 1));
                    inputs.iter().chain(outputs).try_for_each(|view| bounds.view(plan, view))?;
                }
            }
        }
        Ok(bounds)
    }

    pub fn check(&self, args: &[u32]) -> Result<()> {
        let fits = args.len() >= self.args && self.shifts.iter().all(|&(arg, most)| args[arg] as usize <= most);
        if fits { Ok(()) } else { Err(misfit("the arguments do not fit the plan")) }
    }

    fn program(&mut self, plan: &Plan, program: &Program) -> Result<()> {
        let mut accesses: Vec<&Access> = program.stores.iter().map(|store| &store.to).collect();
        for instr in &program.instrs {
            match &instr.expr {
                Expr::Arg(arg) => self.args = self.args.max(arg + 1),
                Expr::Load(access) | Expr::Gather { table: access, .. } => accesses.push(access),
                Expr::Position(_) | Expr::Product | Expr::Apply(..) | Expr::Reduce(..) => {}
            }
        }
        accesses.into_iter().try_for_each(|Access { slot, dtype, walk }| {
            let axes = program.domain.iter().flatten().zip(walk.strides.iter().flatten());
            self.reach(plan, (*slot, *dtype), walk.offset, walk.shift, axes)
        })
    }

    fn view(&mut self, plan: &Plan, View { slot, dtype, layout, shift }: &View) -> Result<()> {
        self.reach(plan, (*slot, *dtype), layout.offset, *shift, layout.shape.iter().zip(&layout.strides))
    }

    fn reach<'a>(
        &mut self,
        plan: &Plan,
        (slot, dtype): (SlotId, DType),
        offset: usize,
        shift: Option<Arg>,
        axes: impl Iterator<Item = (&'a usize, &'a isize)>,
    ) -> Result<()> {
        let (mut lowest, mut highest) = (offset as isize, offset as isize);
        for (&size, &stride) in axes {
            *(if stride < 0 { &mut lowest } else { &mut highest }) += (size as isize - 1) * stride;
        }
        let elements = dtype.elements_in(plan.slots[slot]);
        // A view that walks backwards may owe its whole offset to the shift.
        if (lowest < 0 && shift.is_none()) || highest >= elements as isize {
            return Err(misfit(format!("a kernel reaches elements {lowest}..={highest} of a buffer of {elements}")));
        }
        if let Some(arg) = shift {
            self.args = self.args.max(arg + 1);
            self.shifts.push((arg, elements - 1 - highest as usize));
        }
        Ok(())
    }
}

/// An error that only a bug in Tinsmith can cause.
pub(crate) fn misfit(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, "cpu: internal error", reason)
}
