//! Scatter-add. Each result gathers its own updates, so there are no float atomics and the order is fixed.
//!
//! Where there are few rows or few entries, each result looks through all the indices. Otherwise they are sorted first.

mod sorted;

use tinsmith_graph::kernel::View;
use tinsmith_shaders::{SCATTER_ELEMENTS, SCATTER_ROWS};

use super::address::{Axes, address};
use super::shader::{ACCESS_WORK, Shader, scalar_type};
use super::window::{element, vector};
use super::{Lowered, THREADS};
use crate::self_test::Subject;

/// Up to this many entries, each thread may as well look through them all.
const FEW_ENTRIES: usize = 32;
/// The most entries that one thread may have to add up by itself.
const MOST_ENTRIES: usize = 2048;
/// The dispatches of a sort take as long as this many comparisons by each thread of a busy GPU.
const SORT_COMPARISONS: usize = 256;

/// `[outer, count, inner]` updates and indices, and `[outer, rows, inner]` results.
#[derive(Clone, Copy)]
struct Scatter<'a> {
    updates: &'a View,
    indices: &'a View,
    output: &'a View,
    rows: usize,
}

impl Scatter<'_> {
    fn sizes(self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.updates.layout.shape[axis])
    }

    /// Whether all the columns of an entry go to one row.
    fn has_whole_rows(self) -> bool {
        self.sizes()[2] == 1 || self.indices.layout.strides[2] == 0
    }

    /// The index of `entry`, for `outer` and `column`, which are WGSL expressions.
    fn index(self, shader: &mut Shader<'_>, names: [&'static str; 3]) -> String {
        let View { slot, dtype, layout, shift } = self.indices;
        let axes =
            [0, 1, 2].map(|axis| Axes::new(names[axis], &layout.shape[axis..=axis], &layout.strides[axis..=axis]));
        let at = address(shader, layout.offset, *shift, &axes);
        shader.load(*slot, *dtype, &at)
    }

    /// The update at `outer`, `entry` and `column`, or if `wide` the four from there.
    fn update(self, shader: &mut Shader<'_>, wide: bool) -> String {
        let at = format!("(outer * {} + entry) * inner + column", shader.param(self.sizes()[1]));
        if wide { vector(shader, self.updates, &at, true) } else { element(shader, self.updates, &at) }
    }
}

pub(super) fn lower(lowered: &mut Lowered<'_>, updates: &View, indices: &View, output: &View, rows: usize) {
    let scatter = Scatter { updates, indices, output, rows };
    let [outer, count, inner] = scatter.sizes();
    let (elements, busy) = (outer * rows * inner, lowered.target.tuning.busy_threads());

    // With few rows, narrower workgroups fill the GPU, and share the many entries of a row among more threads.
    let mut lanes = inner.div_ceil(4).next_power_of_two().min(THREADS);
    let groups_in_row = |lanes: usize| inner.div_ceil(4 * lanes);
    while lanes > 8 && outer * rows * groups_in_row(lanes) * THREADS < busy {
        lanes /= 2;
    }
    let (variant, template, groups, comparisons, ways) = if count > FEW_ENTRIES && scatter.has_whole_rows() {
        let groups = outer * rows * groups_in_row(lanes);
        // However few the entries, all the threads of a workgroup meet several times.
        ("scatter_add.rows", SCATTER_ROWS, groups, groups.saturating_mul(count.max(8 * THREADS)), THREADS / lanes)
    } else {
        ("scatter_add.elements", SCATTER_ELEMENTS, elements.div_ceil(THREADS), elements.saturating_mul(count), 1)
    };
    let sorts = count > FEW_ENTRIES && (comparisons > SORT_COMPARISONS * busy || count > MOST_ENTRIES * ways);
    lowered.relies_on(Subject::Scatter { sorts }, updates.dtype);
    if sorts {
        return sorted::lower(lowered, scatter);
    }

    let mut shader = lowered.shader();
    let (index, update) =
        (scatter.index(&mut shader, ["outer", "entry", "column"]), scatter.update(&mut shader, false));
    let store = shader.store(output.slot, output.dtype, "to", "sum");
    let sizes = [elements, inner, rows, count, lanes, groups_in_row(lanes)].map(|size| shader.param(size));
    shader.kernel(
        variant,
        groups,
        16 * comparisons + ACCESS_WORK * (elements + outer * count * inner),
        template,
        &[
            ("elements", &sizes[0]),
            ("inner", &sizes[1]),
            ("rows", &sizes[2]),
            ("count", &sizes[3]),
            ("lanes", &sizes[4]),
            ("groups_in_row", &sizes[5]),
            ("type", &scalar_type(updates.dtype.class())),
            ("index", &index),
            ("update", &update),
            ("store", &store),
        ],
    );
    lowered.push(shader);
}
