//! The sizes at which a model is recorded, and those at which the result is checked.

use tinsmith_layers::tensor::{DType, Detail, Error, ErrorKind, Result, Tensor};
use tinsmith_layers::{ANY, Layer};

use crate::recording::{Id, Op, Operation, Recording};
use crate::sizes::{FITTED, cannot_follow_size};

/// None is 1, at which broadcasting and reshaping would leave no trace.
const BATCHES: [usize; FITTED] = [3, 2, 7, 5];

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

/// The sizes of the checks. The first that the model can take is used. Each is a little over a usual limit.
const LARGE_BATCHES: [usize; 3] = [272, 68, 6];
const LONG_AXES: [usize; 3] = [1040, 520, 260];
/// The batch size beside long axes.
const SMALL_BATCH: usize = 4;

/// How many ways of splitting the open axes into two sets are tried: all of them, for up to ten axes.
const MOST_SPLITS: usize = 1 << 9;

/// The furthest bound of a slice that is recorded from both sides.
const LONGEST_REACH: usize = 1 << 13;

type Row = (usize, [usize; FITTED]);

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

impl Input {
    fn open_axes(&self) -> usize {
        self.shape.iter().filter(|&&size| size == ANY).count()
    }
}

pub struct Trials<'a> {
    pub model: &'a dyn Layer,
    pub inputs: &'a [Input],
    pub batch_size: Option<usize>,
}

/// The recordings at one row of sizes.
struct Trial {
    row: Row,
    /// For each open axis, a number that it shares with those that must have its size.
    groups: Vec<usize>,
    recordings: Vec<Recording>,
}

impl Trials<'_> {
    /// The recordings to fit sizes to, and then the checks.
    pub fn recordings(&self) -> Result<Vec<Recording>> {
        let Trial { row: (unit, sizes), groups, mut recordings } = self.first_that_fits()?;
        let (least, most) = (sizes.into_iter().fold(usize::MAX, usize::min), sizes.into_iter().fold(0, usize::max));
        // An image is kept shorter than a text, and a volume shorter still: a long recurrent loop makes the queue run.
        let open_axes = self.inputs.iter().map(Input::open_axes).max().unwrap_or(0);
        let long = LONG_AXES.iter().skip(open_axes.saturating_sub(1)).map(|size| size.div_ceil(unit));
        let lengths = long.filter(|&size| size > most).chain([most + 3, least + 2]);
        let check = |batch, size: usize| self.record(batch, groups.iter().map(|group| unit * (size + group)), 0);
        recordings.push(first_taken(LARGE_BATCHES.into_iter().map(|batch| check(batch, least + 1)))?);
        recordings.push(first_taken(lengths.map(|length| check(SMALL_BATCH, length)))?);
        Ok(recordings)
    }

    fn first_that_fits(&self) -> Result<Trial> {
        let open = self.inputs.iter().map(Input::open_axes).sum();
        let mut misfits = Vec::new();
        for &row in &ROWS[..if open == 0 { 1 } else { ROWS.len() }] {
            match self.record_all(row, open) {
                Ok(trial) => match collapsed_window(&trial.recordings) {
                    Some(error) => misfits.insert(0, error),
                    None => return self.around_bounds(trial, open),
                },
                Err(error) if error.kind() == ErrorKind::Shape => misfits.push(error),
                Err(error) => return Err(error),
            }
        }
        Err(misfits.swap_remove(0))
    }

    /// Records again if need be, at sizes on both sides of each slice's bounds.
    fn around_bounds(&self, trial: Trial, open: usize) -> Result<Trial> {
        let slices = one_sided_slices(&trial.recordings);
        let reaches = || slices.iter().map(|slice| slice.reach);
        let Some((least, most)) = reaches().min().zip(reaches().max()) else { return Ok(trial) };
        if most > LONGEST_REACH {
            return Err(slices.iter().find(|slice| slice.reach == most).unwrap_or(&slices[0]).error.clone());
        }
        let sizes = [least.max(3) - 1, most + 37, (least * 3 / 4).max(2), most + 130];
        match self.record_all((1, sizes), open) {
            Ok(again) => match one_sided_slices(&again.recordings)
                .pop()
                .map(|slice| slice.error)
                .or(collapsed_window(&again.recordings))
            {
                Some(error) => Err(error),
                None => Ok(again),
            },
            // The model itself counts on inputs that are long enough.
            Err(error) if error.kind() == ErrorKind::Shape => {
                slices.iter().find(|slice| !slice.always_cuts).map_or(Ok(trial), |slice| Err(slice.error.clone()))
            }
            Err(error) => Err(error),
        }
    }

    /// Each open axis is free if the model allows that, and else has the size of those that it must match.
    fn record_all(&self, row: Row, open: usize) -> Result<Trial> {
        let all = |groups: Vec<usize>| {
            let recordings = (0..FITTED).map(|run| self.record_run(row, &groups, run)).collect::<Result<_>>()?;
            Result::<_>::Ok(Trial { row, groups, recordings })
        };
        match all(Vec::from_iter(0..open)) {
            Err(error) if error.kind() == ErrorKind::Shape && open > 1 => all(self.groups(row, open)?),
            outcome => outcome,
        }
    }

    /// A number for each open axis, which is the same for those that the model never lets differ.
    fn groups(&self, row: Row, open: usize) -> Result<Vec<usize>> {
        self.record_run(row, &vec![0; open], 0)?;
        let mut sides = vec![Vec::new(); open];
        for bits in 1..MOST_SPLITS.min(2usize.saturating_pow(open as u32 - 1)) {
            let split = Vec::from_iter((0..open).map(|axis| bits.unbounded_shr(axis as u32) & 1));
            if self.record_run(row, &split, 0).is_ok() {
                sides.iter_mut().zip(split).for_each(|(sides, side)| sides.push(side));
            }
        }
        Ok(sides.iter().map(|own| sides.iter().take_while(|&other| other != own).count()).collect())
    }

    fn record_run(&self, (unit, sizes): Row, groups: &[usize], run: usize) -> Result<Recording> {
        // Each group meets the sizes in another order. After every order has been used, an offset keeps them apart.
        let size = |&group: &usize| unit * (sizes[(run + group) % FITTED] + group / FITTED * run * run);
        // The values differ too, so that what another thread makes of them cannot pass for a constant.
        self.record(BATCHES[run], groups.iter().map(size), run % 2)
    }

    fn record(&self, batch: usize, mut open: impl ExactSizeIterator<Item = usize>, value: usize) -> Result<Recording> {
        let (batch, is_fixed) = (self.batch_size.unwrap_or(batch), open.len() == 0 && self.batch_size.is_some());
        let shapes = Vec::from_iter(self.inputs.iter().map(|input| {
            let sizes = input.shape.iter().map(|&size| if size == ANY { open.next().unwrap_or(1) } else { size });
            Vec::from_iter([batch].into_iter().chain(sizes))
        }));
        let sample = |(input, shape): (&Input, &Vec<usize>)| Tensor::full(shape, value)?.cast(input.dtype);
        let samples = self.inputs.iter().zip(&shapes).map(sample).collect::<Result<Vec<_>>>();
        samples.and_then(|samples| Recording::of(self.model, &samples)).map_err(|error| {
            if error.kind() != ErrorKind::Shape || is_fixed {
                return error;
            }
            let inputs = format!("with inputs of {shapes:?} (give an axis that cannot vary a fixed size)");
            error.within(inputs).with_detail(Detail::DynamicAxis)
        })
    }
}

/// The first recording whose sizes the model can take, or else the last one's error.
fn first_taken(mut attempts: impl Iterator<Item = Result<Recording>>) -> Result<Recording> {
    let is_too_large = |error: &Error| matches!(error.kind(), ErrorKind::Shape | ErrorKind::Index | ErrorKind::Memory);
    let mut outcome = attempts.next().expect("there is a size to try");
    while outcome.as_ref().is_err_and(is_too_large)
        && let Some(next) = attempts.next()
    {
        outcome = next;
    }
    outcome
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
    let mut windows = recordings[0].steps.iter().enumerate().filter(|(_, step)| matches!(step.op, Op::Windowed(..)));
    let (_, step) = windows.find(|&(at, step)| {
        let mut axes = (1..step.results[0].shape.len()).filter_map(|axis| sizes(recordings, at, axis));
        axes.any(|[input, output]| varies(&input) && !varies(&output))
    })?;
    Some(step.place.blame(cannot_follow_size("a window", "the number of its places")))
}

/// A slice of an open axis whose length would pass for a fixed one, or for the axis's own.
struct OneSidedSlice {
    reach: usize,
    always_cuts: bool,
    error: Error,
}

fn one_sided_slices(recordings: &[Recording]) -> Vec<OneSidedSlice> {
    let judge = |(at, step): (usize, &Operation)| {
        let Op::ClampedSlice { axis, bounds, step: stride } = step.op else { return None };
        let [input, output] = sizes(recordings, at, axis).filter(|[input, _]| varies(input))?;
        let reach = bounds.into_iter().flatten().chain([stride]).map(isize::unsigned_abs).max()?;
        let is_beyond = input.iter().all(|&size| size <= reach) || output.iter().all(|&size| size == 0);
        // No axis is recorded at a size of 1, so one or two elements are taken to be there.
        let always_cuts = !is_beyond && !varies(&output) && output[0] > 2;
        let error = cannot_follow_size(format!("a slice with a bound or a step of {reach}"), "its length");
        (is_beyond || always_cuts).then(|| OneSidedSlice { reach, always_cuts, error: step.place.blame(error) })
    };
    recordings[0].steps.iter().enumerate().filter_map(judge).collect()
}
