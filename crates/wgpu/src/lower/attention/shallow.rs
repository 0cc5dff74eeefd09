//! The kernels for heads that fit in one thread's registers: see `attention_shallow.wgsl`.

use tinsmith_graph::kernel::View;
use tinsmith_shaders as shaders;
use tinsmith_shaders::fill;

use super::frame::{frame, operand, unroll};
use super::{Pass, Problem};
use crate::lower::{Form, Lowered, Target};

const THREADS: usize = 64;
const OTHERS: usize = 32;

/// The floats of its own tokens that a thread may keep. A GPU whose tile gives a thread two blocks has registers to spare.
fn room(target: &Target) -> usize {
    64 * target.tuning.attention.first().map_or(1, |tile| tile.blocks().clamp(1, 2))
}

fn depth(problem: Problem<'_>) -> usize {
    problem.sizes.depth.max(problem.sizes.value_depth).next_multiple_of(16)
}

pub(super) fn suits(target: &Target, problem: Problem<'_>, pass: Pass) -> bool {
    // Neighbouring threads would read a mask's rows far apart.
    let is_mask_by_key = problem.mask.is_none_or(|mask| mask.layout.strides[2] == 0);
    target.form == Form::Fastest
        && 4 * depth(problem) <= room(target)
        && (is_mask_by_key || pass == Pass::Keys)
        && target.unrolling(2 * pass.walk(&problem.sizes)[2]) == 1
}

pub(super) fn lower(lowered: &mut Lowered<'_>, problem: Problem<'_>, pass: Pass, outputs: &[View]) {
    let of_key = "vec4(key_word(first + thread))";
    // The lines that a thread keeps for each token, and what is staged.
    let (lines, [first, second, note], kernel) = match pass {
        Pass::Forward => (2, ["key", "value", of_key], shaders::ATTENTION_SHALLOW_FORWARD),
        Pass::Queries => (3, ["key", "value", of_key], shaders::ATTENTION_SHALLOW_QUERIES),
        Pass::Keys => {
            let statistics = "bitcast<vec4<u32>>(statistics_load(head, first + thread % OTHERS, 0u))";
            (4, ["query", "gradient", statistics], shaders::ATTENTION_SHALLOW_KEYS)
        }
    };
    let (depth, [owned, heads, walked]) = (depth(problem), pass.walk(&problem.sizes));
    let own = (room(lowered.target) / (lines * depth)).min(owned.div_ceil(2 * THREADS)).min(2);

    let mut shader = lowered.shader();
    shader.threads = THREADS;
    let mut functions: String = pass.operands(problem).map(|(name, view)| operand(&mut shader, name, view)).collect();
    functions += &pass.results(&mut shader, problem, outputs);
    let template = frame(&mut shader, problem, &functions)
        + shaders::ATTENTION_JOB
        + &fill(shaders::ATTENTION_SHALLOW, &[("own", &own), ("others", &OTHERS), ("quads", &(depth / 4))])
        + &fill(shaders::ATTENTION_SHALLOW_ROUND, &[("first", &first), ("second", &second), ("note", &note)])
        + kernel;
    let template = unroll(&template, &[('o', own), ('d', depth / 4), ('t', OTHERS * depth / 4 / THREADS)]);

    let groups = problem.sizes.batch * heads * owned.div_ceil(own * THREADS);
    let work = (groups * own * THREADS).saturating_mul(walked).saturating_mul(2 * (lines + 1) * depth);
    let batch = shader.param(problem.sizes.batch);
    let name = format!("attention.{pass}.shallow.{own}x{depth}");
    shader.kernel(&name, groups, work, &template, &[("sharers", &"1u"), ("batch", &batch)]);
    lowered.push(shader);
}
