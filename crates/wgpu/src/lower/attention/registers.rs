//! The tiled kernels that every GPU can run: see `attention_tile.wgsl`.

use tinsmith_graph::kernel::View;
use tinsmith_shaders as shaders;
use tinsmith_shaders::fill;

use super::frame::{frame, operand, unroll};
use super::{PANEL, Pass, Problem};
use crate::lower::{Form, Lowered, Target};
use crate::tuning::AttentionTile;

/// The most panels of a result whose sums a workgroup keeps in registers.
const MAX_PANELS: usize = 2;
/// The most threads that share a column of a shallow head's result.
const MAX_FOLDS: usize = 4;

pub(super) fn lower(lowered: &mut Lowered<'_>, problem: Problem<'_>, pass: Pass, outputs: &[View]) {
    let (sizes, target) = (problem.sizes, lowered.target);
    // Each product, as its own operand and its other one, and each operand that is summed.
    let (products, sums, columns, kernel): (&[_], &[_], _, _) = match pass {
        Pass::Forward => (&[["query", "key"]], &["value"], sizes.value_depth, ["", shaders::ATTENTION_FORWARD]),
        Pass::Queries => (
            &[["query", "key"], ["gradient", "value"]],
            &["key"],
            sizes.depth,
            [shaders::ATTENTION_SLOPES, shaders::ATTENTION_QUERIES],
        ),
        Pass::Keys => (
            &[["key", "query"], ["value", "gradient"]],
            &["query", "gradient"],
            sizes.depth.max(sizes.value_depth),
            [shaders::ATTENTION_SLOPES, shaders::ATTENTION_KEYS],
        ),
    };
    let [owned, heads, walked] = pass.walk(&sizes);
    let panels = columns.div_ceil(PANEL).min(MAX_PANELS);
    // The columns that one pair of tokens is multiplied along, over all the products and sums.
    let depth = sizes.depth + (products.len() - 1) * sizes.value_depth + sums.len() * panels * PANEL;
    let tile = choose(target, pass);
    // A software adapter is slow to compile, so it unrolls only as far as its limit on iterations needs.
    let unrolled = match target.max_iterations {
        Some(_) => target.unrolling(walked.div_ceil(PANEL) * depth / 4).min(tile.chunk / 4),
        None => 4,
    };

    let folds = PANEL / sizes.depth.max(sizes.value_depth).next_power_of_two().clamp(PANEL / MAX_FOLDS, PANEL);
    let sums_unrolled = unrolled.min(tile.chunk / folds / 4);

    let mut shader = lowered.shader();
    shader.threads = tile.threads;
    let mut functions: String = pass.operands(problem).map(|(name, view)| operand(&mut shader, name, view)).collect();
    functions += &pass.results(&mut shader, problem, outputs);
    let mut template = frame(&mut shader, problem, &functions) + shaders::ATTENTION_JOB + shaders::ATTENTION_TILE;
    for [own, other] in products {
        template += &fill(shaders::ATTENTION_PRODUCTS, &[("own", own), ("other", other)]);
    }
    for (operand, panel) in sums.iter().flat_map(|operand| (0..panels).map(move |panel| (operand, panel))) {
        template +=
            &fill(shaders::ATTENTION_SUMS, &[("operand", operand), ("sums", &format!("{operand}_sums{panel}"))]);
    }
    template.extend(kernel);
    let fetches = |lines: usize| lines * tile.chunk / 4 / tile.threads;
    let counters = [
        ('u', unrolled),
        ('v', sums_unrolled),
        ('p', panels),
        ('b', tile.blocks()),
        ('o', fetches(tile.rows)),
        ('t', fetches(PANEL)),
    ];
    let template = unroll(&template, &counters);

    let sharers = columns.div_ceil(panels * PANEL);
    let groups = sizes.batch * heads * owned.div_ceil(tile.rows) * sharers;
    let work = (groups * tile.rows).saturating_mul(walked.next_multiple_of(PANEL)).saturating_mul(2 * depth);
    let [sharers, batch] = [sharers, sizes.batch].map(|size| shader.param(size));
    shader.kernel(
        &format!("attention.{pass}.registers.{tile}"),
        groups,
        work,
        &template,
        &[
            ("blocks", &tile.blocks()),
            ("chunk", &tile.chunk),
            ("unrolled", &unrolled),
            ("sums_unrolled", &sums_unrolled),
            ("folds", &folds),
            ("panels", &panels),
            ("sharers", &sharers),
            ("batch", &batch),
        ],
    );
    lowered.push(shader);
}

fn choose(target: &Target, pass: Pass) -> AttentionTile {
    let fits = |tile: &&AttentionTile| {
        let products = (tile.rows + PANEL) * (tile.chunk / 4 + 1);
        let sums = PANEL * (tile.rows / 4 + 2) + tile.chunk * PANEL / 4;
        let maxima = if pass == Pass::Forward { tile.threads * tile.blocks() } else { 0 };
        16 * (products.max(sums) + maxima) <= target.workgroup_bytes
    };
    *target
        .tuning
        .attention
        .iter()
        .find(fits)
        .filter(|_| target.form != Form::Smallest)
        .unwrap_or(&AttentionTile::SMALLEST)
}
