//! Puts small, independent kernels side by side, since a dispatch costs more than they do.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::memory::copies_onto_itself;
use super::{Options, Step};
use crate::func::Func;
use crate::graph::Graph;
use crate::kernel::{Expr, Kernel, Program, SlotId};
use crate::op::Fixed;
use crate::recurrence::Cell;

/// A kernel of at most this many elements waits for company until something needs its result.
const SMALL: usize = 1 << 18;
/// Bounds how long it waits, and so how long its inputs are kept.
const MAX_WAITING: usize = 8;
/// How many kernels ahead a recurrence looks for one to run beside.
const TWIN_REACH: usize = 32;
/// How many kernels ahead a cast of an input looks for others, and the most elements that are cast so early.
const CAST_REACH: usize = 256;
const MOST_CAST: usize = 1 << 22;
/// A step of at most this many elements joins an earlier one if it can, and looks back this many steps for it.
const TINY: usize = 1 << 12;
const HOIST_REACH: usize = 64;

/// Each step comes with the places that its kernels had in `kernels`.
pub(super) fn pack(graph: &Graph, kernels: Vec<Kernel>, options: &Options) -> Vec<(Step, Vec<usize>)> {
    let mut steps = Vec::new();
    let mut waiting: VecDeque<Wave> = VecDeque::new();
    let kernels = kernels.into_iter().enumerate().filter(|(_, kernel)| !copies_onto_itself(kernel));
    let mut coming: VecDeque<_> = kernels.map(|(place, kernel)| Wave::of(kernel, place)).collect();
    let joins = options.fuse && options.max_side_by_side > 1;
    while let Some(mut wave) = coming.pop_front() {
        if joins {
            gather_casts(&mut wave, &mut coming, graph, options);
        }
        let is_small = wave.kernels.len() == 1 && wave.is_within(SMALL);
        if let Some(is_held_up) = joins.then(|| find_twin(&wave, &coming, graph, options)).flatten() {
            join_twin(wave, &mut coming, &is_held_up);
            continue;
        }
        let earliest = waiting.iter().rposition(|other| other.conflicts_with(&wave)).map_or(0, |index| index + 1);
        if !(is_small && joins) {
            steps.extend(waiting.drain(..earliest).chain([wave]));
        } else if let Some(host) =
            waiting.iter_mut().skip(earliest).find(|other| other.has_room_for(&wave, graph, options))
        {
            host.absorb(wave);
        } else {
            waiting.push_back(wave);
            steps.extend(waiting.drain(..waiting.len().saturating_sub(MAX_WAITING)));
        }
    }
    steps.extend(waiting);
    if joins { hoist_tiny(steps, graph, options) } else { steps }.into_iter().map(Wave::into_step).collect()
}

/// Some kernels are recorded just before they are needed, though they could have run long before, as the key of each
/// dropout could. Those have had no company to wait for.
fn hoist_tiny(waves: Vec<Wave>, graph: &Graph, options: &Options) -> Vec<Wave> {
    let mut kept: Vec<Wave> = Vec::new();
    for wave in waves {
        // A part of a large concatenation stays, or all of that would take memory early.
        let is_tiny = wave.is_within(TINY) && wave.writes.iter().all(|&value| graph.values[value].elements <= SMALL);
        let reach = if is_tiny { HOIST_REACH } else { 0 };
        let mut passed = kept.iter_mut().rev().take(reach).take_while(|earlier| !earlier.conflicts_with(&wave));
        match passed.find(|earlier| earlier.is_within(SMALL) && earlier.has_room_for(&wave, graph, options)) {
            Some(host) => host.absorb(wave),
            None => kept.push(wave),
        }
    }
    kept
}

/// In mixed precision each layer casts its weights just before it needs them. The first such cast takes later ones along.
fn gather_casts(wave: &mut Wave, coming: &mut VecDeque<Wave>, graph: &Graph, options: &Options) {
    let Some(mut elements) = wave.cast_elements(graph) else { return };
    let (mut at, mut touched) = (0, FxHashSet::default());
    while at < coming.len().min(CAST_REACH) && wave.kernels.len() < options.max_side_by_side {
        let other = &coming[at];
        if let Some(more) = other.cast_elements(graph)
            && elements + more <= MOST_CAST
            && other.reads.is_disjoint(&touched)
            && wave.has_room_for(other, graph, options)
        {
            elements += more;
            wave.absorb(coming.remove(at).expect("it was just seen"));
        } else {
            touched.extend(&other.writes);
            at += 1;
        }
    }
}

/// A recurrence leaves most of a large GPU idle, so two that are alike, such as the directions of one layer, share a step.
/// If `wave` has such a twin, this says for each wave between them whether it has to wait for `wave`.
fn find_twin(wave: &Wave, coming: &VecDeque<Wave>, graph: &Graph, options: &Options) -> Option<Vec<bool>> {
    let (kind, mut held_up, mut flags) = (wave.recurrence()?, vec![wave], Vec::new());
    for other in coming.iter().take(TWIN_REACH) {
        let waits = held_up.iter().any(|earlier| earlier.conflicts_with(other));
        if !waits && other.recurrence() == Some(kind) && wave.has_room_for(other, graph, options) {
            return Some(flags);
        }
        held_up.extend(waits.then_some(other));
        flags.push(waits);
    }
    None
}

/// Puts the joined step back, behind what the twin may need and before what needs `wave`.
fn join_twin(mut wave: Wave, coming: &mut VecDeque<Wave>, is_held_up: &[bool]) {
    let (after, before): (Vec<_>, Vec<_>) = coming.drain(..is_held_up.len()).zip(is_held_up).partition(|&(_, &is)| is);
    wave.absorb(coming.pop_front().expect("the twin comes next"));
    let [before, after] = [before, after].map(|waves| waves.into_iter().map(|(wave, _)| wave));
    before.chain([wave]).chain(after).rev().for_each(|wave| coming.push_front(wave));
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
        Self {
            reads: kernel.reads().chain(kernel.updates()).collect(),
            writes: kernel.writes().collect(),
            checks,
            commits,
            kernels: vec![kernel],
            places: vec![place],
        }
    }

    /// Whether it has only maps and reductions, each of at most so many elements.
    fn is_within(&self, elements: usize) -> bool {
        self.kernels.iter().all(|kernel| {
            matches!(kernel, Kernel::Map(program) | Kernel::Reduce(program)
                if program.sizes().iter().product::<usize>() <= elements)
        })
    }

    /// If it only casts an input of the run to a new value of another type, the elements of that value.
    fn cast_elements(&self, graph: &Graph) -> Option<usize> {
        let [Kernel::Map(program @ Program { instrs, stores, .. })] = &self.kernels[..] else { return None };
        let ([load, cast], [store]) = (&instrs[..], &stores[..]) else { return None };
        let (Expr::Load(from), Expr::Apply(Func::Cast(_), _)) = (&load.expr, &cast.expr) else { return None };
        let (elements, is_update) = (graph.values[store.to.slot].elements, store.to.walk.shift.is_some());
        let is_new = from.dtype != store.to.dtype && !is_update && elements == program.sizes().iter().product();
        (is_new && graph.values[from.slot].is_input).then_some(elements)
    }

    /// If it is one recurrence, what another must share to run beside it.
    fn recurrence(&self) -> Option<(Cell, bool, &[usize])> {
        let [Kernel::Fixed { op: Fixed::Recurrence(op), inputs, .. }] = &self.kernels[..] else { return None };
        Some((op.cell, op.is_backward, &inputs[0].layout.shape))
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
        self.kernels.len() + other.kernels.len() <= options.max_side_by_side
            && bindings + usize::from(fault) <= options.max_bindings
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
