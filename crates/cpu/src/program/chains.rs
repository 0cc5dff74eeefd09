//! Finding idioms among a stage's operations.

use tinsmith_graph::func::Func;

use super::stage::{Action, Operation, ValueId};
use crate::simd::Simd;
use crate::simd::idioms::{IDIOMS, MAX_OPERANDS, Pattern};

/// Makes each idiom one operation. Returns, for each operation, whether it is now a part of a later one.
///
/// `funcs` has the function of each operation on floats, and `kept` the values that are read from outside.
pub(super) fn join(operations: &mut [Operation], funcs: &[Option<Func>], kept: &[ValueId], simd: Simd) -> Vec<bool> {
    let mut uses = vec![0; operations.len()];
    kept.iter().for_each(|&value| uses[value] += 1);
    for (operation, func) in operations.iter().zip(funcs) {
        operation.operands[..func.map_or(MAX_OPERANDS, Func::arity)].iter().for_each(|&value| uses[value] += 1);
    }
    let mut is_joined = vec![false; operations.len()];
    for root in (0..operations.len()).rev() {
        if is_joined[root] {
            continue;
        }
        let search = Search { operations, funcs, uses: &uses, root };
        let fitting = IDIOMS.iter().find_map(|idiom| Some((idiom, search.fit(idiom.pattern, root, Found::default())?)));
        let Some((idiom, found)) = fitting else { continue };
        found.inner.iter().for_each(|&value| is_joined[value] = value != root);
        operations[root].action = Action::Chain((idiom.pick)(simd));
        operations[root].operands = found.operands.map(|value| value.or(found.operands[0]).expect("it has operands"));
    }
    is_joined
}

struct Search<'a> {
    operations: &'a [Operation],
    funcs: &'a [Option<Func>],
    uses: &'a [usize],
    root: ValueId,
}

#[derive(Clone, Default)]
struct Found {
    operands: [Option<ValueId>; MAX_OPERANDS],
    inner: Vec<ValueId>,
}

impl Search<'_> {
    /// What has been found, and this part of the pattern too, if it fits the value.
    fn fit(&self, pattern: Pattern, value: ValueId, mut found: Found) -> Option<Found> {
        let (func, parts) = match pattern {
            Pattern::Operand(index) => return (*found.operands[index].get_or_insert(value) == value).then_some(found),
            Pattern::Apply(func, parts) => (func, parts),
        };
        if self.funcs[value] != Some(func) || (value != self.root && self.uses[value] > 1) {
            return None;
        }
        found.inner.push(value);
        let [a, b, ..] = self.operations[value].operands;
        let in_order = |order: [ValueId; 2]| {
            parts.iter().zip(order).try_fold(found.clone(), |so_far, (&part, value)| self.fit(part, value, so_far))
        };
        in_order([a, b]).or_else(|| matches!(func, Func::Add | Func::Mul).then(|| in_order([b, a]))?)
    }
}
