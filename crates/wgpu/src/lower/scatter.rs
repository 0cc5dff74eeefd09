//! Scatter-add. Each result gathers its own updates, so there are no float atomics and the order is fixed.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_shaders::{SCATTER_ELEMENTS, SCATTER_ROWS};

use super::address::{Axes, address};
use super::shader::{ACCESS_WORK, scalar_type};
use super::{Lowered, THREADS};

/// Up to this many entries, each thread may as well look through them all.
const FEW_ENTRIES: usize = 32;
/// The most entries that one thread adds in a dispatch. More are taken in turns, with the sums kept between them.
const ENTRIES_AT_ONCE: usize = 16384;

pub(super) fn lower(lowered: &mut Lowered<'_>, updates: &View, indices: &View, output: &View, rows: usize) {
    let [outer, count, inner] = [0, 1, 2].map(|axis| updates.layout.shape[axis]);
    let elements = outer * rows * inner;
    let whole_rows = count > FEW_ENTRIES && (inner == 1 || indices.layout.strides[2] == 0);

    // With few rows, narrower workgroups fill the GPU, and share the many entries of a row among more threads.
    let mut lanes = inner.div_ceil(4).next_power_of_two().min(THREADS);
    let groups_in_row = |lanes: usize| inner.div_ceil(4 * lanes);
    while lanes > 8 && outer * rows * groups_in_row(lanes) * THREADS < lowered.target.tuning.busy_threads() {
        lanes /= 2;
    }
    let at_once = if whole_rows { ENTRIES_AT_ONCE * (THREADS / lanes) } else { ENTRIES_AT_ONCE };
    // Sums of narrow floats stay in 32 bits until the last turn.
    let kept = match output.dtype {
        dtype if dtype.is_narrow_float() && count > at_once => (lowered.scratch(elements), DType::F32),
        dtype => (output.slot, dtype),
    };

    for first in (0..count).step_by(at_once) {
        let end = count.min(first + at_once);
        let mut shader = lowered.shader();
        let kind = scalar_type(updates.dtype.class());
        let axes = [(0, "outer"), (1, "entry"), (2, "column")].map(|(axis, name)| {
            Axes::new(name, &indices.layout.shape[axis..=axis], &indices.layout.strides[axis..=axis])
        });
        let at = address(&mut shader, indices.layout.offset, indices.shift, &axes);
        let index = shader.load(indices.slot, indices.dtype, &at);
        let start = address(&mut shader, updates.layout.offset, updates.shift, &[]);
        let at = format!("{start} + (outer * {} + entry) * inner + column", shader.param(count));
        let update = shader.load(updates.slot, updates.dtype, &at);
        let so_far = if first == 0 { format!("{kind}()") } else { shader.load(kept.0, kept.1, "to") };
        let (slot, dtype) = if end == count { (output.slot, output.dtype) } else { kept };
        let store = shader.store(slot, dtype, "to", "sum");

        let (variant, template, groups, comparisons) = if whole_rows {
            let groups = outer * rows * groups_in_row(lanes);
            ("scatter_add.rows", SCATTER_ROWS, groups, groups * (end - first))
        } else {
            ("scatter_add.elements", SCATTER_ELEMENTS, elements.div_ceil(THREADS), elements * (end - first))
        };
        let sizes = [elements, inner, rows, first, end, lanes, groups_in_row(lanes)].map(|size| shader.param(size));
        shader.kernel(
            variant,
            groups,
            16 * comparisons + ACCESS_WORK * (elements + outer * (end - first) * inner),
            template,
            &[
                ("elements", &sizes[0]),
                ("inner", &sizes[1]),
                ("rows", &sizes[2]),
                ("first", &sizes[3]),
                ("end", &sizes[4]),
                ("lanes", &sizes[5]),
                ("groups_in_row", &sizes[6]),
                ("type", &kind),
                ("index", &index),
                ("update", &update),
                ("so_far", &so_far),
                ("store", &store),
            ],
        );
        lowered.push(shader);
    }
}
