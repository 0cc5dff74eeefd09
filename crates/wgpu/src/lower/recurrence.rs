//! An LSTM or a GRU over a whole sequence. With a small cell each workgroup takes a few samples through every step.
//! A large one is shared among workgroups, and takes a dispatch for each step.

use std::fmt::Display;
use std::ops::Range;

use tinsmith_graph::DType::F32;
use tinsmith_graph::kernel::{Kernel, View};
use tinsmith_graph::op::Fixed;
use tinsmith_graph::recurrence::{Extras, Recurrence, SUMS};
use tinsmith_shaders::{
    MAP, RECURRENCE, RECURRENCE_BACKWARD, RECURRENCE_CELLS, RECURRENCE_FORWARD, RECURRENCE_LARGE, RECURRENCE_MEMORY,
    RECURRENCE_ROUND, fill,
};

use super::address::{Axes, address};
use super::expr::LANES;
use super::shader::{ACCESS_WORK, Shader};
use super::{Form, Lowered, THREADS, Target};
use crate::self_test::Subject;

/// More slices of the depth would take longer to add up than they save.
const MOST_SLICES: usize = 4;
/// What a step's barriers and activations cost a core, in floating-point operations.
const STEP_WORK: usize = 200_000;

/// The samples, and the units, that a workgroup takes through a step of a large cell.
pub(crate) const LARGE_SIDE: usize = 16;

/// The operation, its inputs and its outputs.
type Parts<'a> = (&'a Recurrence, &'a [View], &'a [View]);
type Holes = Vec<(&'static str, String)>;

/// How a workgroup shares out its work.
struct Shares {
    sizes: [usize; 3],
    samples: usize,
    /// The number of slices of the depth, and the length of one.
    slices: usize,
    span: usize,
    step_work: usize,
}

impl Shares {
    fn new(target: &Target, op: &Recurrence, inputs: &[View], side_by_side: usize) -> Self {
        let sizes @ [batch, _, units] = Recurrence::sizes(&inputs[0].layout.shape, &inputs[2].layout.shape);
        let (width, gates) = (units.next_multiple_of(4), op.cell.gates());
        let has_room = |samples: usize| {
            samples * width <= THREADS && THREADS * (16 * samples + 4 * gates) < target.workgroup_bytes
        };
        // Samples that share a workgroup share its loads of the weights, but every core should have work first.
        let pays =
            |samples: usize| target.form != Form::Smallest && side_by_side * batch > samples / 2 * target.tuning.cores;
        let wanted = |samples: usize| target.forced_samples.map_or(pays(samples), |forced| samples <= forced);
        let samples = [4, 2].into_iter().find(|&samples| has_room(samples) && wanted(samples)).unwrap_or(1);
        let span = 4 * (width / 4).div_ceil((THREADS / (gates * width / 4)).min(MOST_SLICES));
        let step_work = STEP_WORK + 16 * gates * width * width;
        Self { sizes, samples, slices: width.div_ceil(span), span, step_work }
    }

    /// A workgroup cannot be interrupted, so one for each core must fit in a submission.
    fn steps_at_once(&self, target: &Target) -> usize {
        let by_loops = target.max_iterations.map_or(usize::MAX, |most| most / (self.span / 4 + self.slices + 4) - 1);
        (target.tuning.submission_work / target.tuning.cores / self.step_work).min(by_loops).max(1)
    }
}

fn parts(kernel: &Kernel) -> Option<Parts<'_>> {
    let Kernel::Fixed { op: Fixed::Recurrence(op), inputs, outputs, .. } = kernel else { return None };
    Some((op, inputs, outputs))
}

/// Lowers those of a step's kernels that are recurrences, which are of one kind and shape, side by side.
pub(super) fn lower(lowered: &mut Lowered<'_>, kernels: &[Kernel]) {
    let Some((op, inputs, _)) = kernels.iter().find_map(parts) else { return };
    if !op.cell.fits(inputs[2].layout.shape[2]) || lowered.target.forced_samples == Some(LARGE_SIDE) {
        return kernels.iter().filter_map(parts).for_each(|kernel| large(lowered, kernel));
    }
    let shares = Shares::new(lowered.target, op, inputs, kernels.len());
    let (steps, at_once) = (shares.sizes[1], shares.steps_at_once(lowered.target));
    lowered.relies_on(Subject::Recurrence { cell: op.cell, is_backward: op.is_backward, samples: shares.samples }, F32);
    for first in (0..steps).step_by(at_once) {
        let mut shader = lowered.shader();
        let shared = [RECURRENCE_CELLS, RECURRENCE_MEMORY].join("\n");
        let mut shared = fill(&shared, &[("samples", &shares.samples), ("gates", &op.cell.gates())]);
        for kernel in kernels.iter().filter_map(parts) {
            add(&mut shader, &shares, kernel, first..steps.min(first + at_once), &std::mem::take(&mut shared));
        }
        lowered.push(shader);
    }
}

fn add(
    shader: &mut Shader<'_>,
    shares: &Shares,
    kernel @ (op, inputs, _): Parts<'_>,
    turns: Range<usize>,
    shared: &str,
) {
    let &Shares { sizes: [batch, ..], samples, slices, span, step_work, .. } = shares;
    let mut holes = holes(shader, kernel);
    let sizes = [slices, span, turns.start, turns.end].map(|size| shader.param(size));
    holes.extend(["slices", "span", "first", "end"].into_iter().zip(sizes));
    holes.extend([("first_state", vector(shader, &inputs[2], &state_places(op), 2)), ("shared", shared.to_owned())]);
    let (turn, rounds) = (turn(op, "{{name}}_multiply(thread, job, place, row)"), RECURRENCE_ROUND.repeat(4));
    let whole = fill(RECURRENCE, &[("turn", &turn), ("round", &RECURRENCE_ROUND), ("four_rounds", &rounds)]);
    let groups = batch.div_ceil(samples);
    finish(shader, &format!("{}.s{samples}", name(op)), [groups, groups * turns.len() * step_work], &whole, &holes);
}

fn large(lowered: &mut Lowered<'_>, kernel @ (op, inputs, outputs): Parts<'_>) {
    lowered.relies_on(Subject::Recurrence { cell: op.cell, is_backward: op.is_backward, samples: LARGE_SIDE }, F32);
    let [batch, steps, units] = Recurrence::sizes(&inputs[0].layout.shape, &inputs[2].layout.shape);
    let (padded_batch, width, gates) = (batch.next_multiple_of(LARGE_SIDE), units.next_multiple_of(4), op.cell.gates());
    let kinds = if op.is_backward || op.has_dropout { gates } else { 1 };
    let rows = lowered.scratch(2 * kinds * padded_batch * width);

    // The steps carry the state on in the result. Without the first state they fit the fewest bindings that a GPU has.
    let (mut shader, count) = (lowered.shader(), inputs[2].layout.elements());
    let first = load(&mut shader, &inputs[2], "at");
    let body = shader.store(outputs[1].slot, F32, "at", &first);
    let copy = vec![("body", body), ("width", "1".to_owned()), ("count", shader.param(count))];
    finish(&mut shader, "recurrence.start", [count.div_ceil(THREADS), 2 * ACCESS_WORK * count], MAP, &copy);
    lowered.push(shader);

    let mut shader = lowered.shader();
    let mut holes = holes(&mut shader, kernel);
    holes.extend([
        ("shared", fill(RECURRENCE_CELLS, &[("gates", &gates)])),
        ("kinds", kinds.to_string()),
        ("padded_batch", shader.param(padded_batch)),
        ("factors", shader.load4(rows, F32, "at")),
        ("publish", shader.store4(rows, F32, "at", "values")),
    ]);
    let whole = fill(RECURRENCE_LARGE, &[("turn", &turn(op, "multiply(thread, corner, done)"))]);
    let in_step = padded_batch / LARGE_SIDE * units.div_ceil(LARGE_SIDE);
    let groups = in_step * (steps + 1);
    let work = groups.saturating_mul(STEP_WORK + 4 * LARGE_SIDE * LARGE_SIDE * gates * width);
    shader.groups_in_turn = Some(in_step);
    finish(&mut shader, &format!("{}.large", name(op)), [groups, work], &whole, &holes);
    lowered.push(shader);
}

/// The body of a step, around an expression for the recurrent product.
fn turn(op: &Recurrence, product: &str) -> String {
    fill(if op.is_backward { RECURRENCE_BACKWARD } else { RECURRENCE_FORWARD }, &[("product", &product)])
}

fn name(op: &Recurrence) -> String {
    format!("recurrence.{}{}", op.cell.name(), if op.is_backward { ".gradients" } else { "" })
}

fn finish(shader: &mut Shader<'_>, variant: &str, [groups, work]: [usize; 2], template: &str, holes: &Holes) {
    let holes = Vec::from_iter(holes.iter().map(|(name, text)| (*name, text as &dyn Display)));
    shader.kernel(variant, groups, work, template, &holes);
}

fn state_places(op: &Recurrence) -> Vec<String> {
    ["output_at", "carry_at"][..op.cell.states()].iter().map(|&at| at.to_owned()).collect()
}

/// The sizes, loads and stores that both forms have.
fn holes(shader: &mut Shader<'_>, (op, inputs, outputs): Parts<'_>) -> Holes {
    let [batch, steps, units] = Recurrence::sizes(&inputs[0].layout.shape, &inputs[2].layout.shape);
    let (Extras { gradient, mask, dropout }, cell) = (op.extras(inputs), op.cell);
    let sizes = [batch, steps, units, units.next_multiple_of(4)].map(|size| shader.param(size));
    let mut holes = Vec::from_iter(["batch", "length", "units", "width"].into_iter().zip(sizes));
    // Either direction, with one shader.
    let (start, stride) = if op.counts_down() { (steps - 1, usize::MAX) } else { (0, 1) };
    holes.push(("moment", format!("{} + turn * {}", shader.param(start), shader.param(stride))));
    holes.extend([("saved", format!("{}u", cell.saved())), ("is_backward", op.is_backward.to_string())]);

    let rows = [0, 1, 2, 3].map(|row| {
        let start = address(shader, inputs[1].layout.offset, inputs[1].shift, &[]);
        shader.load4(inputs[1].slot, F32, &format!("{start} + at + {row}u * width"))
    });
    holes.push(("weights", rows.join(", ")));
    let state_at = &state_places(op);
    holes.push(("last_state", vector(shader, &outputs[1], state_at, 2)));
    holes.push(("store_state", store(shader, &outputs[1], state_at, "state")));
    let at = Vec::from_iter((0..cell.saved()).map(|block| format!("at + {block}u * units")));
    holes.push(("kept", dropout.map_or("kept".into(), |dropout| vector(shader, dropout, &at[..cell.gates()], 4))));
    holes.push(("is_live", mask.map_or("true".into(), |mask| load(shader, mask, "line") + " != 0")));
    holes.push(("blocks", vector(shader, &inputs[0], &at[..SUMS], 4)));

    let stores = if let Some(View { slot, layout, shift, .. }) = gradient {
        let axes = [(0, "sample"), (1, "moment"), (2, "unit")]
            .map(|(axis, name)| Axes::new(name, &layout.shape[axis..=axis], &layout.strides[axis..=axis]));
        let place = address(shader, layout.offset, *shift, &axes);
        holes.push(("gradient", shader.load(*slot, F32, &place)));
        holes.push(("old", load(shader, &inputs[0], &at[cell.saved() - 1])));
        store(shader, &outputs[0], &at[..SUMS], "row")
    } else {
        let stores = [
            store(shader, &outputs[2], &at[..SUMS], "next.blocks"),
            store(shader, &outputs[2], &at[SUMS..], "before"),
            store(shader, &outputs[0], &["line * units + unit".into()], "state"),
        ];
        stores.concat()
    };
    holes.push(("store", stores));
    holes
}

fn load(shader: &mut Shader<'_>, view: &View, at: &str) -> String {
    let start = address(shader, view.layout.offset, view.shift, &[]);
    shader.load(view.slot, view.dtype, &format!("{start} + {at}"))
}

/// The elements at these places, and then zeros.
fn vector(shader: &mut Shader<'_>, view: &View, places: &[String], length: usize) -> String {
    let lanes = (0..length).map(|lane| places.get(lane).map_or("0.0".into(), |at| load(shader, view, at)));
    format!("vec{length}({})", Vec::from_iter(lanes).join(", "))
}

/// Stores the first lanes of a vector at these places.
fn store(shader: &mut Shader<'_>, view: &View, places: &[String], vector: &str) -> String {
    places.iter().zip(LANES).map(|(at, lane)| shader.store(view.slot, F32, at, &format!("{vector}.{lane}"))).collect()
}
