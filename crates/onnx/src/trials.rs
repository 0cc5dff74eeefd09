//! The sizes at which a model is recorded.

use tinsmith_layers::tensor::trace::Whole;
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result, Tensor};
use tinsmith_layers::{ANY, Layer};

use crate::recording::{Id, Op, Recording, Step};
use crate::sizes::{RECORDINGS, unfollowable};

/// None is 1, at which broadcasting and reshaping would leave no trace.
const BATCHES: [usize; RECORDINGS] = [3, 2, 7, 5];

/// What stands for another open size, as a unit and its multiples. The first row at which the model runs is taken.
const ROWS: [Row; 6] = [
    // Odd and even, and far apart.
    (1, [37, 66, 92, 131]),
    // For short texts.
    (1, [9, 14, 4, 11]),
    // For deep stacks of valid convolutions.
    (1, [301, 386, 452, 527]),
    // For a U-Net, whose halved sizes must double to what they were.
    (16, [3, 5, 2, 9]),
    (128, [3, 5, 2, 9]),
    // For sound.
    (1, [4099, 6150, 9208, 13_123]),
];

/// The ways of parting the open axes in two that are tried: all of them, for up to ten axes.
const MOST_PARTINGS: usize = 1 << 9;

/// The furthest bound of a slice that is recorded from both sides.
const LONGEST_REACH: usize = 1 << 13;

type Row = (usize, [usize; RECORDINGS]);

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

pub struct Trials<'a> {
    pub model: &'a dyn Layer,
    pub inputs: &'a [Input],
    pub batch_size: Option<usize>,
}

impl Trials<'_> {
    pub fn recordings(&self) -> Result<Vec<Recording>> {
        let open = self.inputs.iter().flat_map(|input| &input.shape).filter(|&&size| size == ANY).count();
        let mut misfits = Vec::new();
        for &row in &ROWS[..if open == 0 { 1 } else { ROWS.len() }] {
            match self.record_all(row, open) {
                Ok(recordings) => match collapsed_window(&recordings) {
                    Some(error) => misfits.insert(0, error),
                    None => return self.around_bounds(recordings, open),
                },
                Err(error) if error.kind() == ErrorKind::Shape => misfits.push(error),
                Err(error) => return Err(error),
            }
        }
        Err(misfits.swap_remove(0))
    }

    /// Records again if need be, at sizes on both sides of each slice's bounds.
    fn around_bounds(&self, recordings: Vec<Recording>, open: usize) -> Result<Vec<Recording>> {
        let slices = one_sided_slices(&recordings);
        let reaches = || slices.iter().map(|slice| slice.reach);
        let Some((least, most)) = reaches().min().zip(reaches().max()) else { return Ok(recordings) };
        if most > LONGEST_REACH {
            return Err(slices.iter().find(|slice| slice.reach == most).unwrap_or(&slices[0]).error.clone());
        }
        let sizes = [least.max(3) - 1, most + 37, (least * 3 / 4).max(2), most + 130];
        match self.record_all((1, sizes), open) {
            Ok(again) => match one_sided_slices(&again).pop().map(|slice| slice.error).or(collapsed_window(&again)) {
                Some(error) => Err(error),
                None => Ok(again),
            },
            // The model itself counts on inputs that are long enough.
            Err(error) if error.kind() == ErrorKind::Shape => {
                slices.iter().find(|slice| !slice.always_cuts).map_or(Ok(recordings), |slice| Err(slice.error.clone()))
            }
            Err(error) => Err(error),
        }
    }

    /// Each open axis is free if the model allows that, and else has the size of those that it must match.
    fn record_all(&self, row: Row, open: usize) -> Result<Vec<Recording>> {
        let all = |groups: &[usize]| (0..RECORDINGS).map(|run| self.record(row, groups, run)).collect::<Result<_>>();
        match all(&Vec::from_iter(0..open)) {
            Err(error) if error.kind() == ErrorKind::Shape && open > 1 => all(&self.groups(row, open)?),
            outcome => outcome,
        }
    }

    /// A number for each open axis, which is the same for those that no parting in two can separate.
    fn groups(&self, row: Row, open: usize) -> Result<Vec<usize>> {
        self.record(row, &vec![0; open], 0)?;
        let mut sides = vec![Vec::new(); open];
        for bits in 1..MOST_PARTINGS.min(2usize.saturating_pow(open as u32 - 1)) {
            let parting = Vec::from_iter((0..open).map(|axis| bits.unbounded_shr(axis as u32) & 1));
            if self.record(row, &parting, 0).is_ok() {
                sides.iter_mut().zip(parting).for_each(|(sides, side)| sides.push(side));
            }
        }
        Ok(sides.iter().map(|own| sides.iter().take_while(|&other| other != own).count()).collect())
    }

    fn record(&self, (unit, sizes): Row, groups: &[usize], run: usize) -> Result<Recording> {
        // Each group meets the sizes in another order. After every order has been used, they are bent.
        let size = |&group: &usize| unit * (sizes[(run + group) % RECORDINGS] + group / RECORDINGS * run * run);
        let (batch, mut open) = (self.batch_size.unwrap_or(BATCHES[run]), groups.iter().map(size));
        let shapes = Vec::from_iter(self.inputs.iter().map(|input| {
            let sizes = input.shape.iter().map(|&size| if size == ANY { open.next().unwrap_or(1) } else { size });
            Vec::from_iter([batch].into_iter().chain(sizes))
        }));
        // The values differ too, so that what another thread makes of them cannot pass for a constant.
        let sample = |(input, shape): (&Input, &Vec<usize>)| Tensor::full(shape, run % 2)?.cast(input.dtype);
        let samples = self.inputs.iter().zip(&shapes).map(sample).collect::<Result<Vec<_>>>();
        samples.and_then(|samples| Recording::of(self.model, &samples)).map_err(|error| {
            if error.kind() != ErrorKind::Shape || (groups.is_empty() && self.batch_size.is_some()) {
                return error;
            }
            error.within(format_args!("with inputs of {shapes:?} (give an axis that cannot vary a fixed size)"))
        })
    }
}

/// The sizes of an axis of a step's input and of its result. Recordings that differ are refused later.
fn sizes(recordings: &[Recording], at: usize, axis: usize) -> Option<[Vec<usize>; 2]> {
    let both = |recording: &Recording| {
        let size = |(step, result): Id| recording.steps[step].results[result].shape.get(axis).copied();
        size(*recording.steps.get(at)?.inputs.first()?).zip(size((at, 0)))
    };
    recordings.iter().map(both).collect::<Option<(_, _)>>().map(Into::into)
}

fn varies(sizes: &[usize]) -> bool {
    sizes.iter().any(|&size| size != sizes[0])
}

/// The error for a window whose stride is so long that an open axis seems to become a fixed one.
fn collapsed_window(recordings: &[Recording]) -> Option<Error> {
    let mut windows =
        recordings[0].steps.iter().enumerate().filter(|(_, step)| matches!(step.op, Op::Whole(Whole::Slide(..))));
    let (_, step) = windows.find(|&(at, step)| {
        let mut axes = (1..step.results[0].shape.len()).filter_map(|axis| sizes(recordings, at, axis));
        axes.any(|[input, output]| varies(&input) && !varies(&output))
    })?;
    Some(step.place.blame(unfollowable("a window", "the number of its places")))
}

/// A slice of an open axis whose length would pass for a fixed one, or for the axis's own.
struct OneSided {
    reach: usize,
    always_cuts: bool,
    error: Error,
}

fn one_sided_slices(recordings: &[Recording]) -> Vec<OneSided> {
    let judge = |(at, step): (usize, &Step)| {
        let Op::Whole(Whole::Clamped { axis, bounds, step: stride }) = step.op else { return None };
        let [input, output] = sizes(recordings, at, axis).filter(|[input, _]| varies(input))?;
        let reach = bounds.into_iter().flatten().chain([stride]).map(isize::unsigned_abs).max()?;
        let is_beyond = input.iter().all(|&size| size <= reach) || output.iter().all(|&size| size == 0);
        // No axis is recorded at a size of 1, so one or two elements are taken to be there.
        let always_cuts = !is_beyond && !varies(&output) && output[0] > 2;
        let error = unfollowable(format!("a slice with a bound or a step of {reach}"), "its length");
        (is_beyond || always_cuts).then(|| OneSided { reach, always_cuts, error: step.place.blame(error) })
    };
    recordings[0].steps.iter().enumerate().filter_map(judge).collect()
}
