//! The tiled kernels: which engine multiplies, how large its tile is, and what each pass asks of it.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_shaders as shaders;
use tinsmith_shaders::fill;

use super::frame::{forward_results, frame, operand, result, unroll};
use super::{PANEL, Problem};
use crate::lower::{Lowered, Target};
use crate::matrices::Matrices;
use crate::tuning::AttentionTile;

const INPUTS: [&str; 4] = ["query", "key", "value", "gradient"];
/// The most panels of a result whose sums a workgroup keeps in registers.
const MAX_PANELS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Forward,
    Queries,
    Keys,
}

impl Pass {
    /// Each product, as its own operand and its other one, and each operand that is summed.
    fn uses(self) -> (&'static [[&'static str; 2]], &'static [&'static str]) {
        match self {
            Self::Forward => (&[["query", "key"]], &["value"]),
            Self::Queries => (&[["query", "key"], ["gradient", "value"]], &["key"]),
            Self::Keys => (&[["key", "query"], ["value", "gradient"]], &["query", "gradient"]),
        }
    }
}

pub(super) fn lower(lowered: &mut Lowered<'_>, problem: Problem<'_>, pass: Pass, outputs: &[View]) {
    let (sizes, inputs) = (problem.sizes, problem.inputs);
    let (owned, heads, walked, columns) = match pass {
        Pass::Forward => (sizes.queries, sizes.heads, sizes.keys, sizes.value_depth),
        Pass::Queries => (sizes.queries, sizes.heads, sizes.keys, sizes.depth),
        Pass::Keys => (sizes.keys, sizes.kv_heads, sizes.queries * sizes.group(), sizes.depth.max(sizes.value_depth)),
    };
    let (products, sums) = pass.uses();
    let panels = columns.div_ceil(PANEL).min(MAX_PANELS);
    // The columns that one pair of tokens is multiplied along, over all the products and sums.
    let depth = sizes.depth + (products.len() - 1) * sizes.value_depth + sums.len() * panels * PANEL;
    let engine = Engine::on_matrices(lowered.target, inputs[0].dtype, pass)
        .unwrap_or_else(|| Engine::on_registers(lowered.target, pass, walked.div_ceil(PANEL) * depth / 4));
    let tile = engine.tile;

    let mut shader = lowered.shader();
    shader.threads = tile.threads;
    if engine.scalar == "f16" {
        shader.use_matrices();
    }
    let names = INPUTS.into_iter().zip(inputs).take(if pass == Pass::Forward { 3 } else { 4 });
    let mut operands: String = names.map(|(name, view)| operand(&mut shader, name, view, engine.scalar)).collect();
    if pass != Pass::Forward {
        operands += &operand(&mut shader, "statistics", &inputs[4], "f32");
    }
    let mut gradient = |name, index: usize| result(&mut shader, name, &outputs[index], &inputs[index].layout.shape);
    let (variant, results, kernel) = match pass {
        Pass::Queries => ("queries", gradient("result", 0), [shaders::ATTENTION_SLOPES, shaders::ATTENTION_QUERIES]),
        Pass::Keys => {
            ("keys", gradient("keys", 1) + &gradient("values", 2), [shaders::ATTENTION_SLOPES, shaders::ATTENTION_KEYS])
        }
        Pass::Forward => {
            ("forward", forward_results(&mut shader, &sizes, sizes.queries, outputs), ["", shaders::ATTENTION_FORWARD])
        }
    };

    let mut template = frame(&mut shader, problem, &(operands + &results)) + shaders::ATTENTION_TILE + &engine.shared;
    template.extend(products.iter().map(|[own, other]| fill(&engine.products, &[("own", own), ("other", other)])));
    for (operand, panel) in sums.iter().flat_map(|operand| (0..panels).map(move |panel| (operand, panel))) {
        template += &fill(&engine.sums, &[("operand", operand), ("sums", &format!("{operand}_sums{panel}"))]);
    }
    template.extend(kernel);
    let fetches = |lines: usize| lines * tile.chunk / 4 / tile.threads;
    let counters = [('p', panels), ('b', tile.blocks()), ('o', fetches(tile.rows)), ('t', fetches(PANEL))];
    let template = unroll(&template, &[&engine.counters[..], &counters].concat());

    let sharers = columns.div_ceil(panels * PANEL);
    let groups = sizes.batch * heads * owned.div_ceil(tile.rows) * sharers;
    let work = (groups * tile.rows).saturating_mul(walked.next_multiple_of(PANEL)).saturating_mul(2 * depth);
    let [sharers, batch] = [sharers, sizes.batch].map(|size| shader.param(size));
    shader.kernel(
        &format!("attention.{variant}.{}.{tile}", engine.name),
        groups,
        work,
        &template,
        &[
            ("blocks", &tile.blocks()),
            ("chunk", &tile.chunk),
            ("panels", &panels),
            ("sharers", &sharers),
            ("batch", &batch),
        ],
    );
    lowered.push(shader);
}

/// How the products are computed: see `attention_tile.wgsl`.
struct Engine {
    name: &'static str,
    /// What operands are staged as.
    scalar: &'static str,
    tile: AttentionTile,
    shared: String,
    products: String,
    sums: String,
    counters: Vec<(char, usize)>,
}

impl Engine {
    /// `steps` is how many times a thread multiplies its blocks.
    fn on_registers(target: &Target, pass: Pass, steps: usize) -> Self {
        let fits = |tile: &&AttentionTile| {
            let products = (tile.rows + PANEL) * (tile.chunk / 4 + 1);
            let sums = PANEL * (tile.rows / 4 + 2) + tile.chunk * PANEL / 4;
            16 * products.max(sums) + bytes_for_maxima(tile, pass) <= target.workgroup_bytes
        };
        let tile = *target.tuning.attention.iter().find(fits).unwrap_or(&AttentionTile::SMALLEST);
        // A software adapter is slow to compile, so it unrolls only as far as its limit on iterations needs.
        let unrolled =
            if target.max_iterations.is_some() { target.unrolling(steps).min(tile.chunk / 4) } else { tile.chunk / 16 };
        Self {
            name: "registers",
            scalar: "f32",
            tile,
            shared: shaders::ATTENTION_REGISTERS.into(),
            products: fill(shaders::ATTENTION_REGISTERS_PRODUCTS, &[("unrolled", &unrolled)]),
            sums: fill(shaders::ATTENTION_REGISTERS_SUMS, &[("unrolled", &unrolled)]),
            counters: vec![('u', unrolled)],
        }
    }

    /// `None` unless the operands are halves, and the adapter has matrices that a tile can be shared out among.
    fn on_matrices(target: &Target, dtype: DType, pass: Pass) -> Option<Self> {
        let Matrices { size, subgroup } = (dtype == DType::F16).then(|| target.matrices(dtype))??;
        let fits = |tile: &&AttentionTile| {
            (PANEL + 8) * (2 * (tile.rows + PANEL) + 4 * tile.rows) + bytes_for_maxima(tile, pass)
                <= target.workgroup_bytes
        };
        let mut tile = AttentionTile { chunk: PANEL, ..*target.tuning.attention.iter().find(fits)? };
        // Measured: the queries' gradient is quicker with fewer threads, which each have more to do.
        if pass == Pass::Queries {
            tile.threads = tile.threads.min(128);
        }
        let subgroups = tile.threads / subgroup;
        let down = (subgroups / 2).clamp(1, tile.rows / size);
        let across = subgroups / down;
        let part = [tile.rows / down, PANEL / across];
        let shared = fill(
            shaders::ATTENTION_MATRICES,
            &[("size", &size), ("subgroups_across", &across), ("part_rows", &part[0]), ("part_columns", &part[1])],
        );
        (part[1] >= size).then(|| Self {
            name: "matrices",
            scalar: "f16",
            tile,
            shared,
            products: shaders::ATTENTION_MATRICES_PRODUCTS.into(),
            sums: shaders::ATTENTION_MATRICES_SUMS.into(),
            counters: vec![('i', part[0] / size), ('j', part[1] / size)],
        })
    }
}

/// The workgroup memory that the forward pass adds to its engine's.
fn bytes_for_maxima(tile: &AttentionTile, pass: Pass) -> usize {
    if pass == Pass::Forward { 16 * tile.threads * tile.blocks() } else { 0 }
}
