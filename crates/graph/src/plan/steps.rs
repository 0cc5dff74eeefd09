//! Puts small, independent kernels side by side, since a dispatch costs more than they do.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::memory::copies_onto_itself;
use super::{Options, Step};
use crate::func::Func;
use crate::graph::Graph;
use crate::kernel::{Expr, Kernel, SlotId};

/// A kernel of at most this many elements waits for company until something needs its result.
const SMALL: usize = 1 << 18;
/// Bounds how long it waits, and so how long its inputs are kept.
const MAX_WAITING: usize = 8;

/// Each step comes with the places that its kernels had in `kernels`.
pub(super) fn pack(graph: &Graph, kernels: Vec<Kernel>, options: &Options) -> Vec<(Step, Vec<usize>)> {
    let mut steps = Vec::new();
    let mut waiting: VecDeque<Wave> = VecDeque::new();
    for (place, kernel) in kernels.into_iter().enumerate().filter(|(_, kernel)| !copies_onto_itself(kernel)) {
        let is_small = matches!(&kernel, Kernel::Map(program) | Kernel::Reduce(program)
            if program.sizes().iter().product::<usize>() <= SMALL);
        let wave = Wave::of(kernel, place);
        let earliest = waiting.iter().rposition(|other| other.conflicts_with(&wave)).map_or(0, |index| index + 1);
        if !(is_small && options.fuse && options.max_side_by_side > 1) {
            steps.extend(waiting.drain(..earliest).chain([wave]).map(Wave::into_step));
        } else if let Some(host) =
            waiting.iter_mut().skip(earliest).find(|other| other.has_room_for(&wave, graph, options))
        {
            host.absorb(wave);
        } else {
            waiting.push_back(wave);
            steps.extend(waiting.drain(..waiting.len().saturating_sub(MAX_WAITING)).map(Wave::into_step));
        }
    }
    steps.extend(waiting.into_iter().map(Wave::into_step));
    steps
}

/// A step that is still being filled.
struct Wave {
    kernels: Vec<Kernel>,
    places: Vec<usize>,
    reads: FxHashSet<SlotId>,
    writes: FxHashSet<SlotId>,
    checks: bool,
    commits: bool,
}

impl Wave {
    fn of(kernel: Kernel, place: usize) -> Self {
        let instrs = || kernel.program().into_iter().flat_map(|program| &program.instrs);
        let applies = |wanted: Func| instrs().any(|instr| matches!(instr.expr, Expr::Apply(func, _) if func == wanted));
        let (checks, commits) = (applies(Func::Check), applies(Func::Commit));
        // An update writes over what another kernel wrote, so it must follow that one as a reader would.
        let stores = kernel.program().into_iter().flat_map(|program| &program.stores);
        let updated = stores.filter(|store| store.to.walk.shift.is_some()).map(|store| store.to.slot);
        Self {
            reads: kernel.reads().chain(updated).collect(),
            writes: kernel.writes().collect(),
            checks,
            commits,
            kernels: vec![kernel],
            places: vec![place],
        }
    }

    /// Two writers of one slot, neither reading it, are parts of a concatenation and do not conflict.
    fn conflicts_with(&self, other: &Self) -> bool {
        let spoils = |a: &Self, b: &Self| !a.writes.is_disjoint(&b.reads) || (a.checks && b.commits);
        spoils(self, other) || spoils(other, self)
    }

    fn has_room_for(&self, other: &Self, graph: &Graph, options: &Options) -> bool {
        let slots: FxHashSet<_> = [self, other].into_iter().flat_map(|wave| wave.reads.union(&wave.writes)).collect();
        let fault = self.checks || self.commits || other.checks || other.commits;
        let bindings: usize = slots.into_iter().map(|&value| options.bindings_of(&graph.values[value])).sum();
        self.kernels.len() < options.max_side_by_side && bindings + usize::from(fault) <= options.max_bindings
    }

    fn absorb(&mut self, other: Self) {
        self.kernels.extend(other.kernels);
        self.places.extend(other.places);
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.checks |= other.checks;
        self.commits |= other.commits;
    }

    fn into_step(self) -> (Step, Vec<usize>) {
        (Step { kernels: self.kernels }, self.places)
    }
}
