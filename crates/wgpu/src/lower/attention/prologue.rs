//! Lets one query's attention run the maps that rotate that query and add to the cache, which would otherwise cost a dispatch.
//!
//! Each workgroup runs them for the elements of its own head. Those that share a head write the same values to it.

use std::fmt::Write;

use tinsmith_graph::attention::Sizes;
use tinsmith_graph::kernel::{Kernel, Program, View};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Fixed;
use tinsmith_graph::plan::Step;

use crate::lower::binding::is_packed;
use crate::lower::expr::{Indices, Writer};
use crate::lower::shader::Shader;
use crate::lower::{Form, Lowered};

/// The threads of each map. They take four elements each.
const THREADS: usize = 64;

/// Which of the query, the key and the value a kernel makes one whole token of, if that is all that it does.
fn operand_of<'p>(kernel: &'p Kernel, inputs: &[View]) -> Option<(usize, &'p Program)> {
    let Kernel::Map(program @ Program { stores, domain, .. }) = kernel else { return None };
    let [store] = &stores[..] else { return None };
    let mut stored_to = inputs.iter().enumerate().filter(|(_, view)| view.slot == store.to.slot);
    let ((operand @ 0..3, view), None) = (stored_to.next()?, stored_to.next()) else { return None };
    let (walk, token) = (&store.to.walk, view.layout.shape[2] * view.layout.shape[3]);
    let (shape, strides) =
        (domain.iter().flatten().copied().collect(), walk.strides.iter().flatten().copied().collect());
    let written = Layout { shape, strides, offset: walk.offset };
    let is_a_token = written.is_packed() && (written.offset, written.elements()) == (0, token);
    let starts_its_buffer = (view.layout.offset, view.shift) == (0, None);
    let fits = view.layout.shape[3].is_multiple_of(4) && view.layout.shape[3] <= 4 * THREADS;
    (is_a_token && starts_its_buffer && fits && !program.uses_fault()).then_some((operand, program))
}

/// The kernels of `step`, if the attention that is the `next` step can run them first.
pub(in crate::lower) fn find<'p>(lowered: &Lowered<'_>, step: &'p Step, next: &Step) -> Option<&'p [Kernel]> {
    let [attention @ Kernel::Fixed { op: Fixed::Attention { .. }, inputs, .. }] = &next.kernels[..] else {
        return None;
    };
    let (target, maps) = (lowered.target, &step.kernels[..]);
    let sizes = Sizes::of([0, 1, 2].map(|index| &inputs[index].layout.shape[..]));
    let may_fuse = target.planner.fuse && target.form == Form::Fastest && !is_packed(target.encoding(inputs[0].dtype));
    let suits = (sizes.batch, sizes.queries) == (1, 1)
        && inputs[..3].iter().all(|view| view.layout.is_packed())
        && maps.len() <= 3
        && maps.iter().all(|kernel| operand_of(kernel, inputs).is_some());
    if !(may_fuse && suits) {
        return None;
    }
    // Workgroups run in any order, so none may overwrite what another has yet to read.
    let written = || maps.iter().chain([attention]).flat_map(Kernel::writes);
    let is_apart = maps.iter().flat_map(Kernel::reads).all(|slot| written().all(|written| written != slot));
    let slots = maps.iter().chain([attention]).flat_map(Kernel::reads).chain(written());
    let bindings: usize = slots.map(|slot| target.planner.bindings(lowered.slots[slot])).sum();
    (is_apart && bindings <= target.max_bindings).then_some(maps)
}

/// The statements that run the maps.
pub(super) fn write(shader: &mut Shader<'_>, maps: &[Kernel], inputs: &[View]) -> String {
    let mut out = String::new();
    for (number, (operand, program)) in maps.iter().filter_map(|kernel| operand_of(kernel, inputs)).enumerate() {
        let shape = &inputs[operand].layout.shape;
        let [depth, token] = [shape[3], shape[2] * shape[3]].map(|size| shader.param(size));
        let (head, own) = (if operand == 0 { "head" } else { "key_head" }, format!("thread % {THREADS}u * 4u"));
        // Only a run knows where the token goes, and so which of its elements fall to this head.
        let shift = program.stores[0].to.walk.shift.map_or("0u".to_owned(), |arg| shader.param_plus_arg(0, arg));
        let at = format!("({head}.index * {depth} + {own} + {token} - {shift} % {token}) % {token}");
        let body = Writer::new(program, Indices::Flat("at"), Some(0)).whole(shader).replace('\n', "\n    ");
        let is_own = format!("(thread / {THREADS}u == {number}u) & ({own} < {depth})");
        _ = writeln!(out, "if ({is_own}) {{\n    let at = {at};\n    {}\n}}", body.trim_end());
    }
    if out.is_empty() { out } else { out + "storageBarrier();\n" }
}
