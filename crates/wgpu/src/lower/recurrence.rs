//! An LSTM or a GRU over a whole sequence: each workgroup takes a few samples through every step.

use std::fmt::Display;
use std::ops::Range;

use tinsmith_graph::DType::F32;
use tinsmith_graph::kernel::{Kernel, View};
use tinsmith_graph::op::Fixed;
use tinsmith_graph::recurrence::{Extras, Recurrence, SUMS};
use tinsmith_shaders::{RECURRENCE, RECURRENCE_BACKWARD, RECURRENCE_CELLS, RECURRENCE_FORWARD, fill};

use super::address::{Axes, address};
use super::expr::LANES;
use super::shader::Shader;
use super::{Form, Lowered, THREADS, Target};
use crate::self_test::Subject;

/// More slices of the depth would take longer to add up than they save.
const MOST_SLICES: usize = 4;
/// What a step's barriers and activations cost a core, in floating-point operations.
const STEP_WORK: usize = 200_000;

/// How a workgroup shares out its work.
struct Shares {
    sizes: [usize; 3],
    /// The units, padded to a multiple of 4.
    width: usize,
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
        Self { sizes, width, samples, slices: width.div_ceil(span), span, step_work }
    }

    /// A workgroup cannot be interrupted, so one for each core must fit in a submission.
    fn steps_at_once(&self, target: &Target) -> usize {
        let by_loops = target.max_iterations.map_or(usize::MAX, |most| most / (self.span / 4 + self.slices + 4) - 1);
        (target.tuning.submission_work / target.tuning.cores / self.step_work).min(by_loops).max(1)
    }
}

fn parts(kernel: &Kernel) -> Option<(&Recurrence, &[View], &[View])> {
    let Kernel::Fixed { op: Fixed::Recurrence(op), inputs, outputs, .. } = kernel else { return None };
    Some((op, inputs, outputs))
}

/// Lowers those of a step's kernels that are recurrences, which are of one kind and shape, side by side.
pub(super) fn lower(lowered: &mut Lowered<'_>, kernels: &[Kernel]) {
    let Some((op, inputs, _)) = kernels.iter().find_map(parts) else { return };
    let shares = Shares::new(lowered.target, op, inputs, kernels.len());
    let (steps, at_once) = (shares.sizes[1], shares.steps_at_once(lowered.target));
    lowered.relies_on(Subject::Recurrence { cell: op.cell, is_backward: op.is_backward, samples: shares.samples }, F32);
    for first in (0..steps).step_by(at_once) {
        let mut shader = lowered.shader();
        let mut shared = fill(RECURRENCE_CELLS, &[("samples", &shares.samples), ("gates", &op.cell.gates())]);
        for kernel in kernels.iter().filter_map(parts) {
            add(&mut shader, &shares, kernel, first..steps.min(first + at_once), &std::mem::take(&mut shared));
        }
        lowered.push(shader);
    }
}

fn add(
    shader: &mut Shader<'_>,
    shares: &Shares,
    (op, inputs, outputs): (&Recurrence, &[View], &[View]),
    turns: Range<usize>,
    shared: &str,
) {
    let &Shares { sizes: [batch, steps, units], width, samples, slices, span, step_work } = shares;
    let (Extras { gradient, mask, dropout }, cell) = (op.extras(inputs), op.cell);
    let sizes = [batch, steps, units, width, slices, span, turns.start, turns.end].map(|size| shader.param(size));
    let names = ["batch", "length", "units", "width", "slices", "span", "first", "end"];
    let mut holes = Vec::from_iter(names.into_iter().zip(sizes));
    // Either direction, with one shader.
    let (start, stride) = if op.counts_down() { (steps - 1, usize::MAX) } else { (0, 1) };
    holes.push(("moment", format!("{} + turn * {}", shader.param(start), shader.param(stride))));
    holes.push(("saved", format!("{}u", cell.saved())));

    let rows = [0, 1, 2, 3].map(|row| {
        let start = address(shader, inputs[1].layout.offset, inputs[1].shift, &[]);
        shader.load4(inputs[1].slot, F32, &format!("{start} + at + {row}u * width"))
    });
    holes.push(("weights", rows.join(", ")));
    let state_at = &["output_at".to_owned(), "carry_at".to_owned()][..cell.states()];
    holes.push(("first_state", vector(shader, &inputs[2], state_at, 2)));
    holes.push(("last_state", vector(shader, &outputs[1], state_at, 2)));
    holes.push(("store_state", store(shader, &outputs[1], state_at, "state")));
    let at = Vec::from_iter((0..cell.saved()).map(|block| format!("at + {block}u * units")));
    holes.push(("kept", dropout.map_or("kept".into(), |dropout| vector(shader, dropout, &at[..cell.gates()], 4))));
    holes.push(("is_live", mask.map_or("true".into(), |mask| load(shader, mask, "line") + " != 0")));
    holes.push(("blocks", vector(shader, &inputs[0], &at[..SUMS], 4)));

    let (template, stores) = if let Some(View { slot, layout, shift, .. }) = gradient {
        let axes = [(0, "sample"), (1, "moment"), (2, "unit")]
            .map(|(axis, name)| Axes::new(name, &layout.shape[axis..=axis], &layout.strides[axis..=axis]));
        let place = address(shader, layout.offset, *shift, &axes);
        holes.push(("gradient", shader.load(*slot, F32, &place)));
        holes.push(("old", load(shader, &inputs[0], &at[cell.saved() - 1])));
        (RECURRENCE_BACKWARD, store(shader, &outputs[0], &at[..SUMS], "slopes"))
    } else {
        let stores = [
            store(shader, &outputs[2], &at[..SUMS], "next.blocks"),
            store(shader, &outputs[2], &at[SUMS..], "before"),
            store(shader, &outputs[0], &["line * units + unit".into()], "state"),
        ];
        (RECURRENCE_FORWARD, stores.concat())
    };
    holes.extend([("store", stores), ("shared", shared.to_owned())]);

    let holes = Vec::from_iter(holes.iter().map(|(name, text)| (*name, text as &dyn Display)));
    let whole = fill(RECURRENCE, &[("steps", &template)]);
    let variant = format!("recurrence.{}{}.s{samples}", cell.name(), if op.is_backward { ".gradients" } else { "" });
    let groups = batch.div_ceil(samples);
    shader.kernel(&variant, groups, groups * turns.len() * step_work, &whole, &holes);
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
