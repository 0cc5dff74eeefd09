//! Fills in what every attention kernel shares: its operands, its results and `attention.wgsl`.

use tinsmith_graph::attention::{ROW_SPACING, Sizes};
use tinsmith_graph::kernel::View;
use tinsmith_shaders::{
    ATTENTION, ATTENTION_BIAS, ATTENTION_MATRICES_PIECE, ATTENTION_OPERAND, ATTENTION_RESULT, fill,
};

use super::Problem;
use crate::lower::address::{Axes, address};
use crate::lower::product::width;
use crate::lower::shader::Shader;

fn stride(view: &View, axis: usize) -> usize {
    if view.layout.shape[axis] == 1 { 0 } else { view.layout.strides[axis] as usize }
}

/// How many neighbouring columns can be loaded at once.
fn load_width(view: &View) -> usize {
    width(view, (0..3).map(|axis| stride(view, axis)).chain([view.layout.shape[3]]))
}

/// Defines `NAME_load`, which gives vectors of `f32`, and `NAME_depth`.
pub(super) fn operand(shader: &mut Shader<'_>, name: &str, view: &View) -> String {
    operand_as(shader, name, view, "f32")
}

/// As [`operand`], for vectors as they are stored: converting them at once would wait for each load in turn.
pub(super) fn as_stored(shader: &mut Shader<'_>, name: &str, view: &View) -> String {
    let scalar = shader.stored_type(view.dtype);
    operand_as(shader, name, view, scalar)
}

/// Defines `NAME_piece`, for native halves.
pub(super) fn in_pieces(shader: &mut Shader<'_>, name: &str, view: &View) -> String {
    let aligned = load_width(view) == 8;
    let words = if aligned { shader.load_stored(view.slot, view.dtype, 8, "address") } else { "words".into() };
    as_stored(shader, name, view)
        + &fill(ATTENTION_MATRICES_PIECE, &[("operand", &name), ("aligned", &aligned), ("words", &words)])
}

fn operand_as(shader: &mut Shader<'_>, name: &str, view: &View, scalar: &str) -> String {
    let (layout, vectors) = (&view.layout, load_width(view) > 1);
    let [tokens, depth] = [shader.variable(layout.shape[1]), shader.param(layout.shape[3])];
    let load = if vectors {
        format!("values = vec4<{scalar}>({});", shader.load_stored(view.slot, view.dtype, 4, "address"))
    } else {
        let value = shader.load_stored(view.slot, view.dtype, 1, "address + $nu");
        format!("if (column + $nu < {depth}) {{ values[$n] = {scalar}({value}); }}")
    };
    fill(
        ATTENTION_OPERAND,
        &[
            ("operand", &name),
            ("scalar", &scalar),
            ("origin", &place(shader, view, &[(0, "head.batch"), (2, "head.index")])),
            ("stride", &shader.param(stride(view, 1))),
            ("tokens", &tokens),
            ("depth", &depth),
            ("load", &load),
            ("in_vectors", &vectors),
        ],
    )
}

/// Defines `NAME_store` and `NAME_store_block`, for an output of this shape.
pub(super) fn result(shader: &mut Shader<'_>, name: &str, view: &View, shape: &[usize]) -> String {
    let pitch = if view.layout.is_packed() { shape[2] * shape[3] } else { stride(view, 0) };
    let [tokens, depth, pitch, start] = [shape[1], shape[3], pitch, view.layout.offset].map(|size| shader.param(size));
    let store = if shape[3].is_multiple_of(4) {
        shader.store4(view.slot, view.dtype, "address", "values")
    } else {
        let store = shader.store(view.slot, view.dtype, "address + $nu", "values[$n]");
        format!("if (column + $nu < {depth}) {{ {} }}", store.trim_end())
    };
    fill(
        ATTENTION_RESULT,
        &[
            ("result", &name),
            ("tokens", &tokens),
            ("depth", &depth),
            ("pitch", &pitch),
            ("start", &start),
            ("store", &store),
        ],
    )
}

/// The two outputs of the forward pass, for `tokens` queries.
pub(super) fn forward_results(shader: &mut Shader<'_>, sizes: &Sizes, tokens: usize, outputs: &[View]) -> String {
    let shape = |depth| [sizes.batch, tokens, sizes.heads, depth];
    result(shader, "result", &outputs[0], &shape(sizes.value_depth))
        + &result(shader, "statistics", &outputs[1], &shape(2))
}

/// `attention.wgsl`, around the functions that reach the kernel's operands and results.
pub(super) fn frame(shader: &mut Shader<'_>, problem: Problem<'_>, operands: &str) -> String {
    let mut operands = operands.to_owned();
    let entry = problem.mask.map(|mask| {
        let at = place(shader, mask, &[(0, "head.batch"), (1, "head.index"), (2, "query"), (3, "key")]);
        (shader.load(mask.slot, mask.dtype, &at), mask.dtype.is_float())
    });
    let (allowed, biased) = match entry {
        None => ("true".to_owned(), "products"),
        Some((entry, false)) => (format!("{entry} != 0"), "products"),
        Some((entry, true)) => {
            operands += &fill(ATTENTION_BIAS, &[("bias", &entry)]);
            ("true".to_owned(), "with_bias(head, rows, columns, products)")
        }
    };
    let [scale, offset, rate] = [0, 1, 2].map(|index| shader.param_plus_arg(0, problem.args[index]));
    let [first_key, second_key] = [0, 1].map(|half| match problem.random_keys {
        None => shader.param_plus_arg(0, problem.args[3 + half]),
        Some(keys) => {
            let at = address(shader, keys.layout.offset + half, keys.shift, &[]);
            format!("bitcast<u32>({})", shader.load(keys.slot, keys.dtype, &at))
        }
    });
    let sizes = problem.sizes;
    let counts = |shader: &mut Shader<'_>| [sizes.queries, sizes.heads, sizes.group()].map(|size| shader.param(size));
    let [queries, heads, group] = if sizes.queries == 1 { shader.with_fixed_sizes(counts) } else { counts(shader) };
    fill(
        ATTENTION,
        &[
            ("queries", &queries),
            ("keys", &shader.param(sizes.keys)),
            ("heads", &heads),
            ("group", &group),
            ("scale", &scale),
            ("offset", &offset),
            ("rate", &rate),
            ("first_key", &first_key),
            ("second_key", &second_key),
            ("row_spacing", &ROW_SPACING),
            ("dropout", &problem.dropout),
            ("allowed", &allowed),
            ("biased", &biased),
            ("operands", &operands),
        ],
    )
}

/// A view's address, with the named index along each of some axes.
fn place(shader: &mut Shader<'_>, view: &View, indices: &[(usize, &'static str)]) -> String {
    let layout = &view.layout;
    let axes = |&(axis, index): &(usize, _)| Axes::new(index, &layout.shape[axis..=axis], &layout.strides[axis..=axis]);
    address(shader, layout.offset, view.shift, &indices.iter().map(axes).collect::<Vec<_>>())
}

/// Also counts the vectors in a panel, as `$a`.
pub(super) fn unroll(template: &str, counters: &[(char, usize)]) -> String {
    let lanes = [('m', 4), ('n', 4), ('a', super::PANEL / 4)];
    crate::lower::unroll::unroll(template, &[counters, &lanes].concat())
}
