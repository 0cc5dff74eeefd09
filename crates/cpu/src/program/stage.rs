//! Lowering a program, or a part of one, to operations on blocks.

use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::{Access, Expr, Program, Reg, SlotId, Store, Walk};
use tinsmith_graph::{Class, DType};

use super::address::Address;
use super::tile::{Order, Varies};
use super::{chains, registers};
use crate::backend::Engine;
use crate::simd::Simd;
use crate::simd::fold::{Fold, Folder};
use crate::simd::idioms::{Chain, MAX_OPERANDS};
use crate::simd::lanes::{self, Loop};

/// An index into a stage's values. Each operation makes one.
pub(super) type ValueId = usize;

pub(super) struct Place {
    pub slot: SlotId,
    pub dtype: DType,
    pub address: Address,
}

pub(super) enum Action {
    Arg(Arg),
    /// `in_place` lets the value be the buffer itself.
    Load {
        from: Box<Place>,
        in_place: bool,
    },
    Position(Box<Address>),
    /// One index for each row.
    GatherRows {
        table: Box<Place>,
        stride: isize,
    },
    /// From an index and an address for each element.
    Gather {
        slot: SlotId,
        dtype: DType,
        stride: isize,
    },
    Product,
    /// The result of the reduction with this number, from an earlier stage.
    Total(usize),
    /// Repeats a value along the axes where it does not vary. Holds the axes where it does.
    Expand(Varies),
    Vector(Loop),
    /// Several functions in one loop.
    Chain(unsafe fn(&Chain)),
    Scalar(Func, Class),
    Check,
    Commit,
    Fold {
        fold: unsafe fn(&Fold),
        each_row: bool,
    },
    Store(Box<Place>),
}

pub(super) struct Operation {
    pub action: Action,
    pub varies: Varies,
    /// Those that the action does not use repeat the first, or name the operation itself.
    pub operands: [ValueId; MAX_OPERANDS],
    pub value: ValueId,
    /// The offset of its register in the scratch memory, in words.
    pub register: usize,
    /// The store of its value, as an index into the body, if it may write there instead of to its register.
    pub stored_by: Option<usize>,
}

pub(super) struct Stage {
    pub simd: Simd,
    /// What is the same for every tile.
    pub setup: Vec<Operation>,
    pub body: Vec<Operation>,
    /// The tile's own result for each reduction that was asked for.
    pub partials: Vec<ValueId>,
    /// A register for use within one operation.
    pub spare: usize,
    /// The scratch memory that it needs: a block for each value, and then the registers.
    pub words: usize,
    /// Roughly the time for an element, in additions.
    pub cost: usize,
}

/// What the stages of one kernel share.
#[derive(Clone, Copy)]
pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub engine: &'a Engine,
    pub order: Order,
    /// The most elements in a tile.
    pub tile: usize,
    /// Reductions run along each row of a tile, or else down each column.
    pub each_row: bool,
    /// The reductions that span several tiles, whose results are handed to the stage.
    pub totals: &'a [Reg],
}

impl Lowering<'_> {
    /// A stage that folds each tile for `reductions`, and then makes `stores`.
    pub fn stage(self, reductions: &[Reg], stores: &[&Store]) -> Stage {
        let instrs = &self.program.instrs;
        let mut needed = vec![false; instrs.len()];
        let folded = reductions.iter().flat_map(|&reg| instrs[reg].expr.operands());
        folded.chain(stores.iter().map(|store| &store.value)).for_each(|&reg| needed[reg] = true);
        for reg in (0..instrs.len()).rev() {
            if needed[reg] && !self.totals.contains(&reg) {
                instrs[reg].expr.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }

        let [_, rows, columns] = self.order.map(|group| self.program.sizes()[group] > 1);
        let mut builder = Builder {
            lowering: self,
            whole: Varies { rows, columns },
            reduced: Varies { rows: rows && self.each_row, columns: columns && !self.each_row },
            operations: Vec::new(),
            constant: Vec::new(),
            funcs: Vec::new(),
            of_reg: vec![0; instrs.len()],
            cost: 1,
        };
        for reg in (0..instrs.len()).filter(|&reg| needed[reg]) {
            builder.of_reg[reg] = match self.totals.iter().position(|&total| total == reg) {
                Some(number) => builder.push(Action::Total(number), builder.reduced, &[]),
                None => builder.lower(reg),
            };
        }
        let partials: Vec<_> = reductions.iter().map(|&reg| builder.lower(reg)).collect();
        stores.iter().for_each(|store| builder.store(store));
        let Builder { mut operations, constant, funcs, cost, .. } = builder;
        let is_joined = chains::join(&mut operations, &funcs, &partials, self.engine.simd);
        operations.retain(|operation| !is_joined[operation.value]);
        let (spare, words) = registers::assign(&mut operations, &constant, &partials, self.tile);
        let (setup, mut body): (_, Vec<_>) = operations.into_iter().partition(|operation| constant[operation.value]);
        registers::skip_copies(&mut body);
        Stage { simd: self.engine.simd, setup, body, partials, spare, words, cost }
    }
}

struct Builder<'a> {
    lowering: Lowering<'a>,
    /// How a value of each element varies, and how a reduction's result does.
    whole: Varies,
    reduced: Varies,
    operations: Vec<Operation>,
    /// For each operation, whether it gives the same for every tile.
    constant: Vec<bool>,
    /// For each operation, its function, if it is one of floats that differs from tile to tile.
    funcs: Vec<Option<Func>>,
    of_reg: Vec<ValueId>,
    cost: usize,
}

impl Builder<'_> {
    fn lower(&mut self, reg: Reg) -> ValueId {
        let Lowering { program, engine, each_row, .. } = self.lowering;
        match &program.instrs[reg].expr {
            Expr::Arg(arg) => self.push(Action::Arg(*arg), Varies::NOT, &[]),
            Expr::Load(access) => {
                let from = self.place(access);
                let varies = from.address.varies();
                self.push(Action::Load { from, in_place: true }, varies, &[])
            }
            Expr::Position(walk) => self.position(walk),
            &Expr::Gather { ref table, index, stride } => {
                let (place, index) = (self.place(table), self.of_reg[index]);
                let varies = place.address.varies().or(self.operations[index].varies);
                if varies.columns && !self.operations[index].varies.columns {
                    let index = self.expanded(index, Varies { columns: false, ..varies });
                    return self.push(Action::GatherRows { table: place, stride }, varies, &[index]);
                }
                let address = self.position(&table.walk);
                self.elementwise(Action::Gather { slot: table.slot, dtype: table.dtype, stride }, &[index, address])
            }
            Expr::Product => self.push(Action::Product, self.whole, &[]),
            &Expr::Apply(func, regs) => {
                self.apply(func, program.instrs[regs[0]].class, &regs.map(|reg| self.of_reg[reg])[..func.arity()])
            }
            &Expr::Reduce(reducer, operand) => {
                let fold = Folder::new(engine.simd, reducer, program.instrs[reg].class).fold;
                let operand = self.expanded(self.of_reg[operand], self.whole);
                self.push(Action::Fold { fold, each_row }, self.reduced, &[operand])
            }
        }
    }

    fn apply(&mut self, func: Func, class: Class, operands: &[ValueId]) -> ValueId {
        let engine = self.lowering.engine;
        let action = match (func, class) {
            (Func::Copy, _) | (Func::Cast(DType::F32), Class::Float) => return operands[0],
            (Func::Cast(DType::I32 | DType::U32), Class::Int | Class::Uint | Class::Bool) => return operands[0],
            (Func::Cast(to), Class::Int | Class::Uint | Class::Bool) if to.is_narrow_float() => {
                let float = self.apply(Func::Cast(DType::F32), class, operands);
                return self.apply(func, Class::Float, &[float]);
            }
            (Func::Check, _) => Action::Check,
            (Func::Commit, _) => Action::Commit,
            (Func::Tanh, _) if engine.options.plant_fault => Action::Vector(lanes::wrong_tanh()),
            _ => lanes::vectorized(engine.simd, func, class).map_or(Action::Scalar(func, class), Action::Vector),
        };
        let cost = match func {
            _ if matches!(action, Action::Scalar(..)) => 200,
            Func::Exp | Func::Expm1 | Func::Log | Func::Log1p | Func::Tanh | Func::Sigmoid | Func::Erf => 10,
            Func::Sin | Func::Cos => 20,
            Func::Random | Func::Div | Func::Sqrt | Func::Rsqrt | Func::Check => 4,
            _ => 0,
        };
        let value = self.elementwise(action, operands);
        self.funcs[value] = (class == Class::Float && !self.constant[value]).then_some(func);
        self.cost += if self.operations[value].varies == self.whole { cost } else { 0 };
        value
    }

    fn store(&mut self, store: &Store) {
        let varies = if store.per_row { self.reduced } else { self.whole };
        let value = self.expanded(self.of_reg[store.value], varies);
        // A value that is a buffer itself would change under an earlier store to that buffer.
        let mut source = value;
        while self.operations[source].may_be_its_operand() {
            source = self.operations[source].operands[0];
        }
        if let Action::Load { from, in_place } = &mut self.operations[source].action {
            *in_place &= self.lowering.program.stores.iter().all(|store| store.to.slot != from.slot);
        }
        self.push(Action::Store(self.place(&store.to)), varies, &[value]);
    }

    fn place(&self, access: &Access) -> Box<Place> {
        let address = Address::new(&access.walk, self.lowering.program, self.lowering.order);
        Box::new(Place { slot: access.slot, dtype: access.dtype, address })
    }

    fn position(&mut self, walk: &Walk) -> ValueId {
        let address = Address::new(walk, self.lowering.program, self.lowering.order);
        let varies = address.varies();
        self.push(Action::Position(Box::new(address)), varies, &[])
    }

    /// An operation whose operands must all have its own shape.
    fn elementwise(&mut self, action: Action, operands: &[ValueId]) -> ValueId {
        let varies = operands.iter().fold(Varies::NOT, |all, &operand| all.or(self.operations[operand].varies));
        let operands: Vec<_> = operands.iter().map(|&operand| self.expanded(operand, varies)).collect();
        self.push(action, varies, &operands)
    }

    fn expanded(&mut self, value: ValueId, to: Varies) -> ValueId {
        let from = self.operations[value].varies;
        if from == to {
            return value;
        }
        let same =
            |op: &Operation| matches!(op.action, Action::Expand(_)) && op.operands[0] == value && op.varies == to;
        self.operations.iter().position(same).unwrap_or_else(|| self.push(Action::Expand(from), to, &[value]))
    }

    fn push(&mut self, action: Action, varies: Varies, operands: &[ValueId]) -> ValueId {
        let value = self.operations.len();
        let from_constants = operands.iter().all(|&operand| self.constant[operand]);
        let constant = match &action {
            Action::Arg(_) => true,
            Action::Load { from, .. } => from.address.is_constant(),
            Action::Position(address) => address.is_constant(),
            Action::Expand(from) => from_constants && *from == Varies::NOT,
            Action::Vector(_) | Action::Scalar(..) | Action::Check | Action::Gather { .. } => {
                from_constants && varies == Varies::NOT
            }
            _ => false,
        };
        if !constant && varies == self.whole {
            self.cost += match action {
                Action::Gather { .. } | Action::GatherRows { .. } => 10,
                Action::Load { .. } | Action::Store(_) => 3,
                _ => 1,
            };
        }
        let operands = std::array::from_fn(|index| *operands.get(index).or(operands.first()).unwrap_or(&value));
        self.operations.push(Operation { action, varies, operands, value, register: 0, stored_by: None });
        self.constant.push(constant);
        self.funcs.push(None);
        value
    }
}

impl Operation {
    /// Whether its value may be its first operand's memory, rather than a copy.
    pub fn may_be_its_operand(&self) -> bool {
        matches!(self.action, Action::Expand(_) | Action::Commit | Action::Fold { .. })
    }
}
