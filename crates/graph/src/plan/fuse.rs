//! Decides which tasks share a kernel, and the order of the kernels.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Options;
use super::group::{Form, Group};
use super::tasks::{Link, TaskId, Tasks};
use crate::op::Op;

/// Two joined groups run at the later one's place, and so must whatever follows from the earlier one.
/// Moving more than this many would lose the recorded order, which is what keeps memory low.
const MAX_MOVED: usize = 24;
/// A product or reduction of this many elements is not delayed past `MAX_DELAY` nodes, as its inputs would wait too.
const LARGE: usize = 1 << 18;
const MAX_DELAY: usize = 128;
/// Room between the ranks of neighbouring nodes, for groups that are moved behind one.
const SPACING: usize = 1 << 10;

/// The groups, in the order in which they run.
pub(super) fn fuse(tasks: &Tasks<'_>, options: &Options) -> Vec<Group> {
    let mut fuser = Fuser::new(tasks, options);
    if options.fuse {
        // Joins that save a whole store come first, as each join can rule others out.
        while fuser.join_sole_consumers() || fuser.join_any_consumers() || fuser.join_sibling_reductions() {}
        fuser.join_copies_to_readers();
    }
    let mut order: Vec<_> =
        fuser.groups.into_iter().zip(fuser.ranks).filter_map(|(g, rank)| Some((rank, g?))).collect();
    order.sort_by_key(|&(rank, _)| rank);
    order.into_iter().map(|(_, group)| group).collect()
}

type GroupId = usize;

struct Fuser<'a, 'g> {
    tasks: &'a Tasks<'g>,
    options: &'a Options,
    /// `None` once joined to another.
    groups: Vec<Option<Group>>,
    /// For each group; greater than the rank of every group that it depends on.
    ranks: Vec<usize>,
    /// For each task.
    homes: Vec<GroupId>,
}

impl<'a, 'g> Fuser<'a, 'g> {
    fn new(tasks: &'a Tasks<'g>, options: &'a Options) -> Self {
        let count = tasks.list.len();
        let mut ranks: Vec<_> = tasks.list.iter().map(|task| task.position * SPACING).collect();
        for (id, task) in tasks.list.iter().enumerate() {
            for edge in &task.consumers {
                ranks[edge.to] = ranks[edge.to].max(ranks[id] + 1);
            }
        }
        let groups = (0..count).map(|id| Some(Group::of(tasks, id))).collect();
        Self { tasks, options, groups, ranks, homes: (0..count).collect() }
    }

    fn join_sole_consumers(&mut self) -> bool {
        let mut changed = false;
        for (id, task) in self.tasks.list.iter().enumerate().rev() {
            let held = task.results.clone().any(|value| self.tasks.graph.values[value].held);
            let mut readers = task.consumers.iter().filter(|edge| !(task.uses_fault() && edge.link == Link::Apart));
            if let Some(first) = readers.next()
                && !held
                && readers.all(|edge| self.homes[edge.to] == self.homes[first.to])
            {
                changed |= self.join(id, first.to);
            }
        }
        changed
    }

    fn join_any_consumers(&mut self) -> bool {
        let mut changed = false;
        for (id, task) in self.tasks.list.iter().enumerate().rev() {
            for edge in task.consumers.iter().filter(|edge| edge.link != Link::Apart) {
                changed |= self.join(id, edge.to);
            }
        }
        changed
    }

    /// Reductions of one shape that read the same value can read it once.
    fn join_sibling_reductions(&mut self) -> bool {
        let mut changed = false;
        let mut last_readers = FxHashMap::default();
        for (id, task) in self.tasks.list.iter().enumerate() {
            let Some(&Group { form: Form::Reduce(split), points, .. }) = self.groups[self.homes[id]].as_ref() else {
                continue;
            };
            let values = task.operands.iter().filter_map(|operand| operand.value());
            for value in values.filter(|&value| self.tasks.graph.values[value].elements == points) {
                if let Some(sibling) = last_readers.insert((value, split), id) {
                    changed |= self.join(sibling, id);
                }
            }
        }
        changed
    }

    /// A part of a concatenation that is only a copy, as in a DenseNet, is made by a map that reads the same value.
    fn join_copies_to_readers(&mut self) {
        let tasks = self.tasks;
        let mut copies = FxHashMap::default();
        for (id, task) in tasks.list.iter().enumerate().filter(|(_, task)| tasks.is_concatenated(task)) {
            let is_alone = self.groups[self.homes[id]].as_ref().is_some_and(|group| group.tasks.len() == 1);
            copies.extend(tasks.whole_value(&task.operands[0]).filter(|_| is_alone).map(|value| (value, id)));
        }
        for (id, task) in tasks.list.iter().enumerate().filter(|(_, task)| matches!(task.op(), Some(Op::Map(_)))) {
            for value in task.operands.iter().filter_map(|operand| tasks.whole_value(operand)) {
                let is_map = self.groups[self.homes[id]].as_ref().is_some_and(|group| group.form == Form::Map);
                if let Some(&copy) = copies.get(&value)
                    && is_map
                    && self.ranks[self.homes[copy]] < self.ranks[self.homes[id]]
                    && self.join(copy, id)
                {
                    copies.remove(&value);
                }
            }
        }
    }

    /// Joins the groups of two tasks, if they may be.
    fn join(&mut self, a: TaskId, b: TaskId) -> bool {
        let (a, b) = (self.homes[a], self.homes[b]);
        let (early, late) = if self.ranks[a] <= self.ranks[b] { (a, b) } else { (b, a) };
        let (Some(first), Some(second)) = (&self.groups[early], &self.groups[late]) else { return false };
        if early == late || (self.ranks[late] - self.ranks[early] > MAX_DELAY * SPACING && self.is_large(first)) {
            return false;
        }
        let Some(joined) = first.joined(second, self.tasks, self.options) else { return false };
        if !self.can_move(early, late) {
            return false;
        }
        joined.tasks.iter().for_each(|&task| self.homes[task] = late);
        (self.groups[early], self.groups[late]) = (None, Some(joined));
        self.push_followers_back(late);
        true
    }

    fn is_large(&self, group: &Group) -> bool {
        let mut operands = group.tasks.iter().flat_map(|&task| self.tasks.list[task].operands);
        group.form != Form::Map && operands.any(|operand| operand.layout.elements() >= LARGE)
    }

    fn followers(&self, group: GroupId) -> impl Iterator<Item = GroupId> + '_ {
        (self.groups[group].iter().flat_map(|members| &members.tasks))
            .flat_map(|&task| &self.tasks.list[task].consumers)
            .map(|edge| self.homes[edge.to])
            .filter(move |&follower| follower != group)
    }

    /// Whether `early` can run at `late`'s place: no third group stands between them, and few others must move.
    fn can_move(&self, early: GroupId, late: GroupId) -> bool {
        let mut moved = FxHashSet::default();
        let mut open = vec![early];
        while let Some(group) = open.pop() {
            for follower in self.followers(group) {
                if follower == late && group != early {
                    return false;
                }
                if self.ranks[follower] < self.ranks[late] && moved.insert(follower) {
                    open.push(follower);
                }
            }
            if moved.len() > MAX_MOVED {
                return false;
            }
        }
        true
    }

    fn push_followers_back(&mut self, moved: GroupId) {
        let mut open = vec![moved];
        while let Some(group) = open.pop() {
            let rank = self.ranks[group];
            let overtaken: FxHashSet<_> = self.followers(group).filter(|&next| self.ranks[next] <= rank).collect();
            for follower in overtaken {
                self.ranks[follower] = rank + 1;
                open.push(follower);
            }
        }
    }
}
