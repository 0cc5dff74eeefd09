//! Scatter-add. Each result gathers its own updates, so there are no float atomics and the order is fixed.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{SlotId, View};
use tinsmith_shaders::{SCATTER_ELEMENTS, SCATTER_ROWS, SCATTER_WITNESS};

use super::address::{Axes, address};
use super::shader::{ACCESS_WORK, Shader, scalar_type};
use super::{Lowered, THREADS};

/// Up to this many entries, each thread may as well look through them all.
const FEW_ENTRIES: usize = 32;
/// The most entries that one thread adds in a dispatch. More are taken in turns, with the sums kept between them.
const ENTRIES_AT_ONCE: usize = 16384;
/// From so many rows on, and twice as many as entries, it is worth a dispatch to spare most of them the search.
const MANY_ROWS: usize = 4096;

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
    // Sums of halves stay in 32 bits until the last turn.
    let kept = match output.dtype {
        DType::F16 if count > at_once => (lowered.scratch(elements), DType::F32),
        dtype => (output.slot, dtype),
    };

    let is_sparse = whole_rows && rows >= MANY_ROWS.max(2 * count);
    let witnesses = is_sparse.then(|| find_witnesses(lowered, indices, [outer, count, rows]));

    for first in (0..count).step_by(at_once) {
        let end = count.min(first + at_once);
        let mut shader = lowered.shader();
        let kind = scalar_type(updates.dtype.class());
        let index = load_index(&mut shader, indices);
        let is_named = witnesses.map_or("true".into(), |slot| {
            format!(
                "row_at(outer, min(u32({}), {})) == row",
                shader.load(slot, DType::I32, "line"),
                shader.param(count - 1)
            )
        });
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
                ("is_named", &is_named),
                ("update", &update),
                ("so_far", &so_far),
                ("store", &store),
            ],
        );
        lowered.push(shader);
    }
}

fn load_index(shader: &mut Shader<'_>, indices: &View) -> String {
    let axes = [(0, "outer"), (1, "entry"), (2, "column")]
        .map(|(axis, name)| Axes::new(name, &indices.layout.shape[axis..=axis], &indices.layout.strides[axis..=axis]));
    let at = address(shader, indices.layout.offset, indices.shift, &axes);
    shader.load(indices.slot, indices.dtype, &at)
}

/// Returns a buffer of `[outer, rows]`: see `scatter_witness.wgsl`.
fn find_witnesses(lowered: &mut Lowered<'_>, indices: &View, [outer, count, rows]: [usize; 3]) -> SlotId {
    let (slot, mut shader, total) = (lowered.scratch(outer * rows), lowered.shader(), outer * count);
    let index = load_index(&mut shader, indices);
    let sizes = [total, count, rows].map(|size| shader.param(size));
    let store = shader.store(slot, DType::I32, &format!("outer * {} + row", sizes[2]), "i32(entry)");
    shader.kernel(
        "scatter_add.witness",
        total.div_ceil(THREADS),
        2 * ACCESS_WORK * total,
        SCATTER_WITNESS,
        &[("total", &sizes[0]), ("count", &sizes[1]), ("rows", &sizes[2]), ("index", &index), ("store", &store)],
    );
    lowered.push(shader);
    slot
}
