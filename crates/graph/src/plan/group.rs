//! A set of tasks that will be one kernel, and the rules for joining two.

use rustc_hash::FxHashSet;

use super::Options;
use super::tasks::{Link, Task, TaskId, Tasks, Work};
use crate::layout::Layout;
use crate::op::{Op, Split};

/// Keeps expressions within a GPU's registers and shaders quick to compile.
const MAX_TASKS: usize = 64;
/// Each cut costs a division at every element.
const MAX_CUTS: usize = 5;
/// A row that is revisited cannot be shared between workers, so rows must be many or short.
const MANY_ROWS: usize = 64;
const SHORT_ROW: usize = 16_384;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Map,
    Product,
    Reduce(Split),
    /// A fixed kernel or a join.
    Closed,
}

pub(super) struct Group {
    /// In rising order.
    pub tasks: Vec<TaskId>,
    pub form: Form,
    /// The size of the domain. In a reducing group, a task with fewer points works on rows.
    pub points: usize,
    /// The flat indices, rising, at which some view starts a new axis. Each divides the next, so that they split the
    /// domain into axes along which every view has plain strides.
    pub cuts: Vec<usize>,
}

/// The number of elements that a task visits.
pub(super) fn points(task: &Task<'_>) -> usize {
    match &task.work {
        Work::Node(node) if matches!(node.op, Op::Reduce { .. }) => task.operands[0].layout.elements(),
        Work::Node(node) => node.shape.iter().product(),
        Work::Part { place, .. } => place.elements(),
        Work::Join => 0,
    }
}

fn cuts_of(layout: &Layout) -> impl Iterator<Item = usize> {
    layout.collapsed().shape.into_iter().rev().scan(1, |product, size| {
        *product *= size;
        Some(*product)
    })
}

/// Sorts the cuts and drops those that cut nothing.
fn tidy(mut cuts: Vec<usize>, points: usize) -> Vec<usize> {
    cuts.retain(|&cut| 1 < cut && cut < points);
    cuts.sort_unstable();
    cuts.dedup();
    cuts
}

impl Group {
    pub fn of(tasks: &Tasks<'_>, id: TaskId) -> Self {
        let task = &tasks.list[id];
        let views = || task.operands.iter().flat_map(|operand| cuts_of(&operand.layout));
        let (form, cuts) = match &task.work {
            Work::Join => (Form::Closed, Vec::new()),
            Work::Part { place, .. } => (Form::Map, views().chain(cuts_of(place)).collect()),
            Work::Node(node) => match &node.op {
                Op::Map(_) | Op::Gather { .. } => (Form::Map, views().collect()),
                &Op::Reduce { split, .. } => {
                    (Form::Reduce(split), views().chain([split.inner, split.inner * split.extent]).collect())
                }
                Op::Product(product) => {
                    let [_, rows, columns] = product.grid(&node.shape);
                    (Form::Product, vec![columns, rows * columns])
                }
                Op::Fixed(_) | Op::Concat { .. } | Op::Update { .. } => (Form::Closed, Vec::new()),
            },
        };
        let points = points(task);
        Self { tasks: vec![id], form, points, cuts: tidy(cuts, points) }
    }

    pub fn contains(&self, task: TaskId) -> bool {
        self.tasks.binary_search(&task).is_ok()
    }

    /// Whether the task's result must be written to memory.
    pub fn stores(&self, tasks: &Tasks<'_>, task: &Task<'_>) -> bool {
        let only_orders = |to: TaskId| task.uses_fault() && matches!(tasks.list[to].work, Work::Join);
        matches!(task.work, Work::Part { .. })
            || task.results.clone().any(|value| tasks.graph.values[value].held)
            || task.consumers.iter().any(|edge| !self.contains(edge.to) && !only_orders(edge.to))
    }

    /// The two as one kernel, if that can be written. Whether it can be scheduled is not asked here.
    pub fn joined(&self, other: &Self, tasks: &Tasks<'_>, options: &Options) -> Option<Self> {
        let (host, guest) = if self.form == Form::Map { (other, self) } else { (self, other) };
        let same_size = host.points == guest.points;
        let stretch = match (host.form, guest.form) {
            (Form::Map | Form::Product | Form::Reduce(_), Form::Map) if same_size => None,
            (Form::Reduce(ours), Form::Reduce(theirs)) if ours == theirs => None,
            (Form::Reduce(split), Form::Map) if guest.points == split.outer * split.inner => Some(split),
            _ => return None,
        };
        if host.tasks.len() + guest.tasks.len() > MAX_TASKS {
            return None;
        }
        let guest_cuts = guest.cuts.iter().map(|&cut| match stretch {
            Some(split) if cut >= split.inner => cut * split.extent,
            _ => cut,
        });
        let cuts = tidy(host.cuts.iter().copied().chain(guest_cuts).collect(), host.points);
        let mut members = [&host.tasks[..], &guest.tasks[..]].concat();
        members.sort_unstable();
        let joined = Self { tasks: members, form: host.form, points: host.points, cuts };
        (joined.cuts.len() <= MAX_CUTS.max(host.cuts.len())
            && joined.cuts.windows(2).all(|pair| pair[1] % pair[0] == 0)
            && joined.links_hold(tasks)
            && joined.bindings(tasks, options) <= options.max_bindings)
            .then_some(joined)
    }

    fn members<'a, 'g>(&'a self, tasks: &'a Tasks<'g>) -> impl Iterator<Item = &'a Task<'g>> {
        self.tasks.iter().map(|&id| &tasks.list[id])
    }

    /// Whether everything that passes between its tasks can pass in registers.
    fn links_hold(&self, tasks: &Tasks<'_>) -> bool {
        if self.form == Form::Product && self.members(tasks).any(Task::uses_fault) {
            return false;
        }
        self.members(tasks).flat_map(|task| &task.consumers).filter(|edge| self.contains(edge.to)).all(
            |edge| match edge.link {
                Link::Same => true,
                Link::Spread { rows, extent } => {
                    self.form == Form::Reduce(Split { outer: rows, extent, inner: 1 })
                        && (rows >= MANY_ROWS || extent <= SHORT_ROW)
                }
                Link::Apart => false,
            },
        )
    }

    fn bindings(&self, tasks: &Tasks<'_>, options: &Options) -> usize {
        let reads: FxHashSet<_> = (self.members(tasks).flat_map(|task| task.operands))
            .filter_map(|operand| operand.value())
            .filter(|&value| !tasks.producers[value].is_some_and(|producer| self.contains(producer)))
            .collect();
        let writes = self.members(tasks).filter(|task| self.stores(tasks, task)).map(|task| task.written());
        let each = reads.into_iter().chain(writes).map(|value| options.bindings_of(&tasks.graph.values[value]));
        each.sum::<usize>() + usize::from(self.members(tasks).any(Task::uses_fault))
    }
}
