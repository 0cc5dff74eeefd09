//! Gives values their buffers: in place of an input where a kernel allows it, and shared between values by lifetime.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Options, Plan, Step};
use crate::func::Func;
use crate::graph::{Graph, ValueId};
use crate::kernel::{Expr, Kernel, Program, Reg, Store};
use crate::op::Fixed;

/// Redirects stores to values that the same kernel reads for the last time.
/// Returns, for each value, the value whose buffer it lives in.
pub(super) fn work_in_place(graph: &Graph, kernels: &mut [Kernel]) -> Vec<ValueId> {
    let mut last_readers = vec![usize::MAX; graph.values.len()];
    for (index, kernel) in kernels.iter().enumerate() {
        kernel.reads().for_each(|value| last_readers[value] = index);
    }
    let mut homes: Vec<ValueId> = (0..graph.values.len()).collect();
    for (index, kernel) in kernels.iter_mut().enumerate() {
        if let Kernel::Map(program) | Kernel::Reduce(program) = kernel {
            let mut taken = Vec::new();
            // Commits choose first, so that each parameter keeps its own buffer from step to step.
            let mut stores: Vec<&Store> = program.stores.iter().collect();
            stores.sort_by_key(|store| committed_over(program, store).is_none());
            for store in stores {
                let donor = committed_over(program, store).into_iter().chain(0..program.instrs.len()).find_map(|reg| {
                    let value = overwritable(graph, program, store, reg)?;
                    (last_readers[value] == index && !taken.contains(&value)).then_some(value)
                });
                if let Some(value) = donor {
                    taken.push(value);
                    homes[store.to.slot] = homes[value];
                }
            }
        }
        kernel.rename_slots(|value| homes[value]);
    }
    homes
}

/// Whether working in place has left it nothing to do.
pub(super) fn copies_onto_itself(kernel: &Kernel) -> bool {
    let Kernel::Map(Program { instrs, stores, .. }) = kernel else { return false };
    stores.len() == 1
        && matches!(&instrs[..], [only] if matches!(&only.expr, Expr::Load(from) if *from == stores[0].to))
}

fn committed_over(program: &Program, store: &Store) -> Option<Reg> {
    match program.instrs[store.value].expr {
        Expr::Apply(Func::Commit, [_, old, _]) => Some(old),
        _ => None,
    }
}

/// The value that `reg` loads, if `store` could go to the same addresses without spoiling another element's read.
fn overwritable(graph: &Graph, program: &Program, store: &Store, reg: Reg) -> Option<ValueId> {
    let Expr::Load(load) = &program.instrs[reg].expr else { return None };
    let (old, new) = (graph.values[load.slot], graph.values[store.to.slot]);
    let [outer, middle, inner] = program.sizes();
    let written = outer * inner * if store.per_row { 1 } else { middle };
    let reads = program.instrs.iter().filter(|instr| instr.expr.access().is_some_and(|other| other.slot == load.slot));
    (!old.held
        && (old.dtype, old.elements, new.elements) == (new.dtype, written, written)
        && load.walk == store.to.walk
        && reads.count() == 1
        && !(store.per_row && reaches_elements(program, reg)))
    .then_some(load.slot)
}

/// Whether a row's value is used at its elements, where other workers may still need it.
fn reaches_elements(program: &Program, source: Reg) -> bool {
    let mut follows = vec![false; program.instrs.len()];
    follows[source] = true;
    for (reg, instr) in program.instrs.iter().enumerate().skip(source + 1) {
        follows[reg] = instr.expr.operands().iter().any(|&operand| follows[operand]);
        if follows[reg] && (!instr.per_row || matches!(instr.expr, Expr::Reduce(..))) {
            return true;
        }
    }
    program.stores.iter().any(|store| !store.per_row && follows[store.value])
}

const FOR_EVER: usize = usize::MAX;

/// For each value that is in memory, the first and the last step that need it there.
pub(super) fn lives<'a>(
    graph: &Graph,
    homes: &[ValueId],
    steps: impl Iterator<Item = &'a Step>,
) -> Vec<Option<(usize, usize)>> {
    let mut lives = vec![None; graph.values.len()];
    for (index, step) in steps.enumerate() {
        for value in step.kernels.iter().flat_map(|kernel| kernel.reads().chain(kernel.writes())) {
            lives[value].get_or_insert((index, index)).1 = index;
        }
    }
    for output in graph.outputs() {
        lives[homes[output]].iter_mut().for_each(|life| life.1 = FOR_EVER);
    }
    lives
}

/// Replaces value ids with slots. Values whose lives do not overlap share one, the largest choosing first.
pub(super) fn assign_slots(graph: &Graph, homes: &[ValueId], mut steps: Vec<Step>, options: &Options) -> Plan {
    let bytes = |value: ValueId| options.bytes(graph.values[value].dtype, graph.values[value].elements);
    let mut lives = lives(graph, homes, steps.iter());
    let mut slot_of = vec![0; graph.values.len()];
    let mut slots = Vec::new();
    for input in graph.inputs() {
        slot_of[input] = slots.len();
        slots.push(bytes(input));
        lives[input] = None;
    }
    let inputs = slots.len();

    let mut waiting: Vec<_> = lives.iter().enumerate().filter_map(|(value, life)| Some((value, (*life)?))).collect();
    waiting.sort_by_key(|&(value, (first, _))| (Reverse(bytes(value)), first));
    // For each slot past the inputs: the first and last step of each of its tenants.
    let mut tenancies: Vec<BTreeMap<usize, usize>> = Vec::new();
    // A back end may run such a step together with the one before it, whose inputs must then outlast both.
    let has_one_query = |step: usize| {
        matches!(steps.get(step).map(|step| &step.kernels[..]),
            Some([Kernel::Fixed { op: Fixed::Attention { .. }, inputs, .. }]) if inputs[0].layout.shape[1] == 1)
    };
    for (value, (first, last)) in waiting {
        // An output keeps its whole slot after the run, so it must nearly fill it.
        let fits = |slot: usize| last != FOR_EVER || slots[inputs + slot] <= bytes(value) + bytes(value) / 8;
        // A shader binds the whole of a slot, and the value's kernels have room only for its own bindings.
        let fits = |slot: usize| fits(slot) && options.bindings(slots[inputs + slot]) == options.bindings(bytes(value));
        let last = if has_one_query(last.saturating_add(1)) { last + 1 } else { last };
        let is_free = |slot: usize| tenancies[slot].range(..=last).next_back().is_none_or(|(_, &end)| end < first);
        let slot = (0..tenancies.len()).rev().find(|&slot| fits(slot) && is_free(slot)).unwrap_or(tenancies.len());
        if slot == tenancies.len() {
            tenancies.push(BTreeMap::new());
            slots.push(bytes(value));
        }
        tenancies[slot].insert(first, last);
        slot_of[value] = inputs + slot;
    }

    steps.iter_mut().flat_map(|step| &mut step.kernels).for_each(|kernel| kernel.rename_slots(|value| slot_of[value]));
    Plan { slots, inputs, steps, outputs: graph.outputs().map(|output| slot_of[homes[output]]).collect() }
}
