//! The forward pass for a few queries. A long cache is cut into spans, so that it fills the GPU.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{Kernel, View};
use tinsmith_graph::layout::Layout;
use tinsmith_shaders::{ATTENTION_MERGE, ATTENTION_SINGLE, ATTENTION_SINGLE_SUM, fill};

use super::frame::{as_stored, forward_results, frame, operand, unroll};
use super::{PANEL, Problem, prologue};
use crate::lower::shader::{ACCESS_WORK, Shader};
use crate::lower::{Form, Lowered, THREADS};
use crate::self_test::Subject;

/// Up to this many rounds, a second dispatch would cost more than spans save.
const FEW_ROUNDS: usize = 6;
/// As in `attention_single.wgsl`.
const THREADS_A_KEY: usize = 2;
const MOST_THREADS: usize = 512;
/// Bounds the loop that merges the spans.
const MAX_SPANS: usize = 32;

pub(super) fn lower(lowered: &mut Lowered<'_>, problem: Problem<'_>, outputs: &[View], maps: &[Kernel]) {
    let sizes = problem.sizes;
    let (rows, panels) = (sizes.batch * sizes.queries * sizes.heads, sizes.value_depth.div_ceil(PANEL));
    let to_fill = (2 * lowered.target.tuning.cores / (rows * panels)).clamp(1, MAX_SPANS);
    // With cores to spare, a large workgroup takes the place of spans. Metal would refuse it its registers.
    let (target, is_few) = (lowered.target, |threads| sizes.keys <= FEW_ROUNDS * threads / THREADS_A_KEY);
    let may_be_large = target.vulkan && target.form == Form::Fastest && target.max_threads >= MOST_THREADS;
    let threads =
        if may_be_large && to_fill > 1 && !is_few(THREADS) && is_few(MOST_THREADS) { MOST_THREADS } else { THREADS };
    let span = sizes.keys.div_ceil(if is_few(threads) { 1 } else { to_fill }).next_multiple_of(THREADS);
    let spans = sizes.keys.div_ceil(span);
    let parts = (spans > 1).then(|| {
        [sizes.value_depth, 2].map(|depth| {
            let layout = Layout::packed(&[sizes.batch, sizes.queries * spans, sizes.heads, depth]);
            View { slot: lowered.scratch(layout.elements()), dtype: DType::F32, layout, shift: None }
        })
    });

    let mut shader = lowered.shader();
    shader.threads = threads;
    let names = ["query", "key", "value"].into_iter().zip(problem.inputs);
    let define = |shader: &mut Shader<'_>| names.map(|(name, view)| as_stored(shader, name, view)).collect();
    // Only where the cache is added to are its strides known not to follow its length.
    let mut operands: String = if maps.is_empty() { define(&mut shader) } else { shader.with_fixed_sizes(define) };
    let results = parts.as_ref().map_or(outputs, |parts| parts);
    operands += &forward_results(&mut shader, &sizes, sizes.queries * spans, results);
    let sum_over_way = match target.shuffle_width() {
        Some(16..) => "sums += subgroupShuffleXor(sums, 1u << $nu);",
        _ => ATTENTION_SINGLE_SUM,
    };
    let kernel = fill(ATTENTION_SINGLE, &[("sum_over_way", &sum_over_way)]);
    let template = unroll(&(frame(&mut shader, problem, &operands) + &kernel), &[('h', 2)]);
    let prologue = shader.with_fixed_sizes(|shader| prologue::write(shader, maps, problem.inputs));
    if !maps.is_empty() {
        lowered.relies_on(Subject::CacheUpdate, problem.inputs[0].dtype);
    }
    let params =
        [if spans == 1 { Shader::fixed(1) } else { shader.param(spans) }, shader.param(span), Shader::fixed(panels)];
    let work = (rows * panels).saturating_mul(sizes.keys).saturating_mul(ACCESS_WORK * (sizes.depth + PANEL));
    let holes = [
        ("spans", &params[0] as _),
        ("span", &params[1] as _),
        ("panels", &params[2] as _),
        ("prologue", &prologue as _),
    ];
    shader.kernel(
        if maps.is_empty() { "attention.single" } else { "map into attention.single" },
        rows * spans * panels,
        work,
        &template,
        &holes,
    );
    lowered.push(shader);

    let Some([part, known]) = &parts else { return };
    let mut shader = lowered.shader();
    let operands = operand(&mut shader, "part", part)
        + &operand(&mut shader, "known", known)
        + &forward_results(&mut shader, &sizes, sizes.queries, outputs);
    let plain = Problem { mask: None, random_keys: None, dropout: false, ..problem };
    let template = unroll(&(frame(&mut shader, plain, &operands) + ATTENTION_MERGE), &[]);
    let [spans, batch] = [spans, sizes.batch].map(|size| shader.param(size));
    let groups = (rows * sizes.value_depth.div_ceil(4)).div_ceil(THREADS);
    let work = ACCESS_WORK * part.layout.elements();
    shader.kernel("attention.merge", groups, work, &template, &[("spans", &spans), ("batch", &batch)]);
    lowered.push(shader);
}
