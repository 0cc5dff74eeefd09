//! Lets a product of one row make that row itself, as each norm in a generated token would otherwise cost a dispatch.
//!
//! Every workgroup runs the row's kernel into workgroup memory, and the first also stores it, for later readers.

use tinsmith_graph::kernel::{Kernel, SlotId};
use tinsmith_graph::op::Product;
use tinsmith_graph::plan::Step;

use crate::lower::binding::is_packed;
use crate::lower::matvec::Matvec;
use crate::lower::shader::Shader;
use crate::lower::{Form, Lowered, matmul, reduce};

/// The longest row. With the product's own sums it takes under 32 KiB of workgroup memory.
const MOST_ELEMENTS: usize = 4096;
/// With more workgroups of a tile on each core, the repeated work would cost more than the dispatch.
const MOST_GROUPS_A_CORE: usize = 4;

/// The kernel of `step`, if the product that is the `next` step can run it first.
pub(in crate::lower) fn find<'p>(lowered: &Lowered<'_>, step: &'p Step, next: &Step) -> Option<&'p Kernel> {
    let ([first @ Kernel::Reduce(row)], [second @ Kernel::Product { op: Product::Matmul, a, b, program }]) =
        (&step.kernels[..], &next.kernels[..])
    else {
        return None;
    };
    let (target, [outer, length, inner], [store]) = (lowered.target, row.sizes(), &row.stores[..]) else { return None };
    let (walk, [batches, rows, columns]) = (&store.to.walk, program.sizes());
    let is_the_operand = (outer * inner, batches * rows, store.to.slot) == (1, 1, a.slot)
        && (walk.offset, walk.shift, &walk.strides[1][..], store.per_row) == (0, None, &[1], false)
        && (a.layout.offset, a.shift, a.layout.elements(), a.layout.strides.last()) == (0, None, length, Some(&1));
    // Workgroups run in any order, so none may overwrite what another has yet to read.
    let is_apart = first.reads().all(|slot| slot != a.slot && second.writes().all(|written| written != slot))
        && second.reads().filter(|&slot| slot == a.slot).count() == 1;
    let may_fuse = target.planner.fuse && target.form == Form::Fastest && !is_packed(target.encoding(a.dtype));
    if !(may_fuse && is_the_operand && is_apart && row.revisits_rows() && !row.uses_fault()) {
        return None;
    }
    let slots = first.reads().chain(second.reads()).chain(second.writes());
    let bindings: usize = slots.map(|slot| target.planner.bindings(lowered.slots[slot])).sum();
    let fits = length <= MOST_ELEMENTS
        && length.is_multiple_of(4)
        && bindings <= target.max_bindings
        && target.workgroup_bytes >= 32 << 10;
    let tile_suits = || {
        let (tile, splits) = matmul::tiling(lowered, a, b, program);
        (tile.rows, splits) == (1, 1) && columns.div_ceil(tile.columns) <= MOST_GROUPS_A_CORE * target.tuning.cores
    };
    (fits && (Matvec::of(target, second).is_some() || tile_suits())).then_some(first)
}

/// Adds the row's kernel to the product's shader, and gives the statements that run it.
pub(in crate::lower) fn add(shader: &mut Shader<'_>, row: &Kernel, slot: SlotId) -> String {
    let row = row.program().expect("it is a reduction");
    reduce::whole(shader, row);
    // Few sizes, so that rows of like lengths share a shader.
    shader.mirror(slot, row.sizes()[1].next_multiple_of(MOST_ELEMENTS / 2));
    shader.make_prologue();
    "prologue(0u, thread);\nworkgroupBarrier();\n".to_owned()
}
