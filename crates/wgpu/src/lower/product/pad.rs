//! Copies an operand whose lines have an odd length, so that a product can load it in whole vectors.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_shaders::PAD;

use crate::lower::address::{Axes, address};
use crate::lower::shader::ACCESS_WORK;
use crate::lower::{Form, Lowered, THREADS, Target};
use crate::self_test::Subject;

/// Shorter lines would be mostly zeros.
pub(in crate::lower) const FROM_LENGTH: usize = 12;
/// A product with fewer multiplications would not win back the dispatch.
const FROM_MULTIPLICATIONS: usize = 1 << 28;
/// Bounds the memory that a copy adds.
pub(super) const MOST_BYTES: usize = 128 << 20;

/// The length to which lines of `dtype` are padded: a multiple of 16 bytes.
pub(in crate::lower) fn padded(target: &Target, dtype: DType, length: usize) -> usize {
    length.next_multiple_of(16 / target.planner.bytes(dtype, 1))
}

/// Whether a copy of `elements` pays, if each of them is multiplied `uses` times.
pub(in crate::lower) fn pays(target: &Target, dtype: DType, elements: usize, uses: usize) -> bool {
    let bytes = |elements| target.planner.bytes(dtype, elements);
    let is_used_often = uses >= bytes(128) && elements.saturating_mul(uses) >= FROM_MULTIPLICATIONS;
    (is_used_often || target.always_pads)
        && target.form == Form::Fastest
        && bytes(elements) <= MOST_BYTES
        // Padding two axes at most doubles an operand, and the copy must take one binding.
        && 2 * bytes(elements) <= target.planner.binding_bytes
}

/// A packed copy of `view`, whose last two axes are filled up with zeros to `[lines, length]`.
pub(in crate::lower) fn copy(lowered: &mut Lowered<'_>, view: &View, [lines, length]: [usize; 2]) -> View {
    let Layout { shape, strides, offset } = &view.layout;
    let last = shape.len() - 1;
    let layout = Layout::packed(&[&shape[..last - 1], &[lines, length]].concat());
    let count = layout.elements();
    let slot = lowered.scratch(lowered.target.planner.bytes(view.dtype, count) / 4);

    let mut shader = lowered.shader();
    let axes = [("outer", 0..last - 1), ("line", last - 1..last), ("column", last..last + 1)]
        .map(|(index, axes)| Axes::new(index, &shape[axes.clone()], &strides[axes]));
    let from = address(&mut shader, *offset, view.shift, &axes);
    let (load, store) = (shader.load(view.slot, view.dtype, &from), shader.store4(slot, view.dtype, "at", "values"));
    let sizes = [shape[last - 1], shape[last], lines, length, count].map(|size| shader.param(size));
    shader.kernel(
        "pad",
        count.div_ceil(4 * THREADS),
        2 * ACCESS_WORK * count,
        PAD,
        &[
            ("lines", &sizes[0]),
            ("length", &sizes[1]),
            ("padded_lines", &sizes[2]),
            ("padded_length", &sizes[3]),
            ("count", &sizes[4]),
            ("load", &load),
            ("store", &store),
        ],
    );
    lowered.push(shader);
    lowered.relies_on(Subject::Pad, view.dtype);
    View { slot, dtype: view.dtype, layout, shift: None }
}
