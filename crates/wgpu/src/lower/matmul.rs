//! Matrix products: operands with any strides, for the product template.

use tinsmith_graph::kernel::{Program, View};
use tinsmith_shaders::{MATMUL_OPERAND, fill};

use super::address::{Axes, address};
use super::expr::LANES;
use super::product::{self, Operand};
use super::shader::Shader;

pub(super) fn lower(shader: &mut Shader<'_>, a: &View, b: &View, program: &Program) {
    let (a_rank, b_rank) = (a.layout.shape.len(), b.layout.shape.len());
    let operands = [operand(shader, "a", a, a_rank - 2, a_rank - 1), operand(shader, "b", b, b_rank - 1, b_rank - 2)];
    product::lower(shader, "matmul", operands, a.layout.shape[a_rank - 1], program);
}

/// `side` is the axis of the result's rows or columns, and `depth` the one that is summed over.
fn operand(shader: &mut Shader<'_>, name: &str, view: &View, side: usize, depth: usize) -> Operand {
    let layout = &view.layout;
    let batch_axes = layout.shape.len() - 2;
    let batch = Axes::new("batch", &layout.shape[..batch_axes], &layout.strides[..batch_axes]);
    let stride = |axis: usize| if layout.shape[axis] == 1 { 0 } else { layout.strides[axis] };
    // Loads follow the axis whose elements lie closest together.
    let distance = |axis| stride(axis).unsigned_abs().wrapping_sub(1);
    let along_depth = distance(depth) <= distance(side);
    let (near, far) = if along_depth { (depth, side) } else { (side, depth) };
    let vectors = stride(near) == 1
        && layout.shape[near].is_multiple_of(4)
        && stride(far) % 4 == 0
        && layout.offset.is_multiple_of(4)
        && batch.is_aligned();

    let [side_stride, depth_stride] = [side, depth].map(|axis| shader.factor(stride(axis)));
    let load = if vectors {
        format!("values = {};", shader.load4(view.slot, view.dtype, "address"))
    } else {
        let (axis, step) = if along_depth { ('y', &depth_stride) } else { ('x', &side_stride) };
        let lane = |(lane, name)| {
            let value = shader.load(view.slot, view.dtype, &format!("address + {lane}u * {step}"));
            format!("if (at.{axis} + {lane}u < size.{axis}) {{ values.{name} = {value}; }}\n")
        };
        LANES.into_iter().enumerate().map(lane).collect()
    };
    let wgsl = fill(
        MATMUL_OPERAND,
        &[
            ("operand", &name),
            ("origin", &address(shader, layout.offset, view.shift, &[batch])),
            ("side", &shader.param(layout.shape[side])),
            ("depth", &shader.param(layout.shape[depth])),
            ("side_stride", &side_stride),
            ("depth_stride", &depth_stride),
            ("load", &load),
        ],
    );
    Operand { wgsl, along_depth }
}
