//! Where each of a stage's values is kept.

use super::stage::{Action, Operation, ValueId};
use crate::simd::lanes::{Block, LANES};

/// Gives each value a register for `tile` elements, and reuses those whose values are dead.
/// Returns the offset of one more register, and the words of scratch memory in all.
pub(super) fn assign(operations: &mut [Operation], constant: &[bool], kept: &[ValueId], tile: usize) -> (usize, usize) {
    let count = constant.len();
    let mut last_use: Vec<usize> = (0..count).collect();
    kept.iter().for_each(|&value| last_use[value] = count);
    for operation in operations.iter().rev() {
        for (index, &operand) in operation.operands.iter().enumerate() {
            let shared = index == 0 && operation.may_be_its_operand();
            let until = if shared { last_use[operation.value] } else { operation.value };
            last_use[operand] = last_use[operand].max(until);
        }
    }

    // Filling a row may run over its end by a group of lanes.
    let register_words = tile.next_multiple_of(LANES) + LANES;
    let mut words = (count * size_of::<Block>() / 4).next_multiple_of(LANES);
    let mut grow = |more: usize| {
        words += more;
        words - more
    };
    let spare = grow(register_words);
    // Each register, and the last operation that reads it.
    let mut registers: Vec<(usize, usize)> = Vec::new();
    for operation in operations {
        let value = operation.value;
        operation.register = if constant[value] {
            grow(LANES)
        } else if let Some(free) = registers.iter_mut().find(|(_, busy_until)| *busy_until < value) {
            free.1 = last_use[value];
            free.0
        } else {
            let register = grow(register_words);
            registers.push((register, last_use[value]));
            register
        };
    }
    (spare, words)
}

/// Lets a vector loop write straight to the buffer where its value is stored, if nothing later reads what was there.
///
/// The machine does so only while no fault is set, so a commit counts as its new value and never reads its old one.
pub(super) fn skip_copies(body: &mut [Operation]) {
    let has = |wanted: fn(&Action) -> bool| body.iter().any(|operation| wanted(&operation.action));
    if has(|action| matches!(action, Action::Check)) && has(|action| matches!(action, Action::Commit)) {
        return;
    }
    for store in 0..body.len() {
        let Action::Store(to) = &body[store].action else { continue };
        let find = |value: ValueId| body.binary_search_by_key(&value, |operation| operation.value).ok();
        let mut source = find(body[store].operands[0]);
        while let Some(commit) = source.filter(|&index| matches!(body[index].action, Action::Commit)) {
            source = find(body[commit].operands[0]);
        }
        let Some(source) = source.filter(|&index| matches!(body[index].action, Action::Vector(_) | Action::Chain(_)))
        else {
            continue;
        };

        // The values that may be the buffer itself, and those that something reads after the source has run.
        let (mut views, mut is_read_later) = (Vec::new(), false);
        for (index, operation) in body.iter().enumerate() {
            let passes_on = operation.may_be_its_operand() && views.contains(&operation.operands[0]);
            let reads = match &operation.action {
                Action::Load { from, .. } if from.slot == to.slot => {
                    views.push(operation.value);
                    // A load that only a commit wants is harmless, however late.
                    false
                }
                Action::GatherRows { table, .. } => table.slot == to.slot,
                Action::Gather { slot, .. } if *slot == to.slot => true,
                Action::Commit => passes_on,
                _ => operation.operands.iter().any(|operand| views.contains(operand)),
            };
            views.extend(passes_on.then_some(operation.value));
            is_read_later |= reads && index > source;
        }
        if !is_read_later {
            body[source].stored_by = Some(store);
        }
    }
}
