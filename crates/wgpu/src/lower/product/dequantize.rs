//! Copies a quantized operand into the product's own type, where so many rows use it that decoding it in every tile costs more.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_shaders::DEQUANTIZE;

use super::pad::MOST_BYTES;
use crate::lower::address::address;
use crate::lower::shader::ACCESS_WORK;
use crate::lower::{Form, Lowered, THREADS};

const FROM_ROWS: usize = 192;

/// `None` if the matrix is better read as it is.
pub(in crate::lower) fn copy(lowered: &mut Lowered<'_>, matrix: &View, dtype: DType, rows: usize) -> Option<View> {
    let (target, Layout { shape, strides, offset }) = (lowered.target, &matrix.layout);
    let count = matrix.layout.elements();
    let bytes = target.planner.bytes(dtype, count);
    let pays = matrix.dtype.is_quantized()
        && rows >= FROM_ROWS
        && target.form == Form::Fastest
        && bytes <= MOST_BYTES.min(target.planner.binding_bytes);
    let is_dense = || strides[..] == [shape[1] as isize, 1] || strides[..] == [1, shape[0] as isize];
    if !(pays && is_dense() && (offset | count).is_multiple_of(4)) {
        return None;
    }
    let (slot, mut shader) = (lowered.scratch(bytes / 4), lowered.shader());
    let from = address(&mut shader, *offset, matrix.shift, &[]) + " + at";
    let (load, store) = (shader.load4(matrix.slot, matrix.dtype, &from), shader.store4(slot, dtype, "at", "values"));
    let holes = [("count", &shader.param(count) as _), ("load", &load as _), ("store", &store as _)];
    shader.kernel("dequantize", count.div_ceil(4 * THREADS), ACCESS_WORK * count, DEQUANTIZE, &holes);
    lowered.push(shader);
    Some(View { slot, dtype, layout: Layout { offset: 0, ..matrix.layout.clone() }, shift: None })
}
