//! Internal: fused kernels, as the planner hands them to a back end.

use crate::func::Func;
use crate::graph::Arg;
use crate::layout::{Dims, Layout, Strides, displacement};
use crate::op::{Fixed, Product, Reducer};
use crate::{Class, DType};

/// An index into a plan's slots, which is to say a buffer.
pub type SlotId = usize;
/// An index into [`Program::instrs`]: the value that an earlier instruction computed.
pub type Reg = usize;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "kernels are made once, with their plan")]
pub enum Kernel {
    /// Runs the program at every element. Its domain is `[[1], leading axes, [last axis]]`.
    Map(Program),
    /// Runs a program that reduces. Its domain is `[outer, reduced, inner]`; a *row* is one `(outer, inner)` pair.
    ///
    /// It may hold several reductions, and store values of each element and of each row. Where `inner` is 1, the
    /// result of a reduction may also feed the elements of its row, and so later reductions: a softmax or a layer
    /// norm is one kernel of several passes. See [`Instr::pass`].
    Reduce(Program),
    /// Runs the program on each result of the product, which it sees as [`Expr::Product`]. Its domain is
    /// [`Product::grid`]. It never stores to a slot that it reads, and never uses the fault record.
    Product { op: Product, a: View, b: View, program: Program },
    /// Outputs are packed, flat and whole, are written in full, and share no slot with an input. Only where a back end
    /// asks for it, one of attention's gradients may be a part of a concatenation: a row for each token, with gaps.
    /// The node's operands are `inputs` where they are in memory, and `args` where they are run-time scalars.
    Fixed { op: Fixed, inputs: Vec<View>, args: Vec<Arg>, outputs: Vec<View> },
}

/// An operand of a product or of a fixed kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub slot: SlotId,
    pub dtype: DType,
    pub layout: Layout,
    /// An argument to add to the layout's offset, a multiple of 4.
    pub shift: Option<Arg>,
}

/// An expression over a domain, in single-assignment form.
///
/// A store may go to a slot that is also loaded. Then both use the same address at each element, and the back end
/// must finish that element's loads, in every pass, before any of its stores.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// Three groups of axes, none empty, whose meaning depends on the kernel. Usually each is one axis;
    /// a group is split where some view needs that.
    pub domain: [Dims; 3],
    pub instrs: Vec<Instr>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instr {
    pub expr: Expr,
    /// The class of the result.
    pub class: Class,
    /// In a reducing kernel: the value is the same along the reduced axes. Always false elsewhere.
    pub per_row: bool,
    /// How many passes over the row must have ended before it is known. A reduction's is its operand's plus one.
    pub pass: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// A run-time scalar.
    Arg(Arg),
    Load(Access),
    /// The address itself, as an integer.
    Position(Walk),
    /// The element `index * stride` past the access's address. It is in range.
    Gather {
        table: Access,
        index: Reg,
        stride: isize,
    },
    /// The product's result at this element.
    Product,
    /// Registers past the function's arity repeat the first.
    Apply(Func, [Reg; 3]),
    /// The operand, folded along the reduced axes. The operand may itself be `per_row`.
    Reduce(Reducer, Reg),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub value: Reg,
    /// Usually packed. A part of a concatenation has gaps, which other kernels fill. Only an update has a shift.
    pub to: Access,
    /// Once for each row of a reducing kernel, rather than for each element.
    pub per_row: bool,
}

/// A buffer as a program reads or writes it. Narrow types are widened and narrowed on the way.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub slot: SlotId,
    pub dtype: DType,
    pub walk: Walk,
}

/// An address, in elements, for each point of a domain.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    pub offset: usize,
    /// An argument to add to the offset, a multiple of 4.
    pub shift: Option<Arg>,
    /// One for each axis of the domain. An axis of size 1 has stride 0.
    pub strides: [Strides; 3],
}

impl Walk {
    /// The address at a row-major index within each of the domain's groups.
    #[inline]
    pub fn address(&self, domain: &[Dims; 3], at: [usize; 3], args: &[u32]) -> usize {
        let moved: isize = (0..3).map(|group| displacement(at[group], &domain[group], &self.strides[group])).sum();
        (self.offset + self.shift.map_or(0, |arg| args[arg] as usize)).wrapping_add_signed(moved)
    }
}

impl Kernel {
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Map(program) | Self::Reduce(program) | Self::Product { program, .. } => Some(program),
            Self::Fixed { .. } => None,
        }
    }

    /// The slots that it reads, some perhaps twice.
    pub fn reads(&self) -> impl Iterator<Item = SlotId> + '_ {
        let views = match self {
            Self::Map(_) | Self::Reduce(_) => Vec::new(),
            Self::Product { a, b, .. } => vec![a, b],
            Self::Fixed { inputs, .. } => inputs.iter().collect(),
        };
        let loads = self.program().into_iter().flat_map(|program| &program.instrs).filter_map(|i| i.expr.access());
        views.into_iter().map(|view| view.slot).chain(loads.map(|access| access.slot))
    }

    /// The slots in which it writes over a part of what another kernel wrote. It must follow that one as a reader would.
    pub fn updates(&self) -> impl Iterator<Item = SlotId> + '_ {
        let stores = self.program().into_iter().flat_map(|program| &program.stores);
        stores.filter(|store| store.to.walk.shift.is_some()).map(|store| store.to.slot)
    }

    /// The slots that it writes, some perhaps twice.
    pub fn writes(&self) -> impl Iterator<Item = SlotId> + '_ {
        let outputs = if let Self::Fixed { outputs, .. } = self { &outputs[..] } else { &[] };
        let stores = self.program().into_iter().flat_map(|program| &program.stores);
        outputs.iter().map(|view| view.slot).chain(stores.map(|store| store.to.slot))
    }

    pub(crate) fn rename_slots(&mut self, rename: impl Fn(SlotId) -> SlotId) {
        let (views, program) = match self {
            Self::Map(program) | Self::Reduce(program) => (Vec::new(), Some(program)),
            Self::Product { a, b, program, .. } => (vec![a, b], Some(program)),
            Self::Fixed { inputs, outputs, .. } => (inputs.iter_mut().chain(outputs).collect(), None),
        };
        views.into_iter().for_each(|view| view.slot = rename(view.slot));
        let Some(program) = program else { return };
        for instr in &mut program.instrs {
            if let Expr::Load(access) | Expr::Gather { table: access, .. } = &mut instr.expr {
                access.slot = rename(access.slot);
            }
        }
        program.stores.iter_mut().for_each(|store| store.to.slot = rename(store.to.slot));
    }
}

impl Expr {
    /// The buffer that it reads, if it reads one.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Gather { table: access, .. } => Some(access),
            Self::Arg(_) | Self::Position(_) | Self::Product | Self::Apply(..) | Self::Reduce(..) => None,
        }
    }

    /// The registers that it reads.
    pub fn operands(&self) -> &[Reg] {
        match self {
            Self::Arg(_) | Self::Load(_) | Self::Position(_) | Self::Product => &[],
            Self::Gather { index: reg, .. } | Self::Reduce(_, reg) => std::slice::from_ref(reg),
            Self::Apply(func, regs) => &regs[..func.arity()],
        }
    }
}

impl Program {
    /// The number of points in each group of the domain.
    pub fn sizes(&self) -> [usize; 3] {
        self.domain.each_ref().map(|axes| axes.iter().product())
    }

    /// Whether it checks indices or commits a write, and so needs the fault record.
    pub fn uses_fault(&self) -> bool {
        self.instrs.iter().any(|instr| matches!(instr.expr, Expr::Apply(func, _) if func.uses_fault()))
    }

    /// Whether a reduction's result goes back to the elements, so that a row cannot be split between workers.
    pub fn revisits_rows(&self) -> bool {
        let late = |reg: Reg| self.instrs[reg].pass > 0;
        self.instrs.iter().any(|instr| instr.pass > 1) || self.stores.iter().any(|s| !s.per_row && late(s.value))
    }
}
