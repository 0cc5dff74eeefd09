//! Cuts the log into steps, and shares out each step's time.
//!
//! A GPU runs behind the thread that feeds it, so a step ends when both have finished with it. An instant counts for
//! the device if a kernel was running, and otherwise for what the thread was doing. So the parts add up to the whole.

use std::ops::Range;

use tinsmith_tensor::watch::{Activity, Phase};

use crate::StepTime;
use crate::log::{Log, Mark, milliseconds, ratio};

#[derive(Clone, Debug)]
pub(crate) struct StepSpan {
    pub device: usize,
    pub time: Range<u64>,
    pub runs: Range<usize>,
    /// Whether it made a plan.
    pub is_new: bool,
    /// Whether an optimizer worked in it.
    pub trains: bool,
}

pub(crate) fn cut(log: &Log) -> Vec<StepSpan> {
    // Reads end steps only in a loop that does not flush, which may follow a model's loading, which does.
    let flushed = log.marks.iter().rfind(|mark| mark.is_flush).map_or(0, |mark| mark.runs);
    let by_read = 2 * flushed < log.runs.len();
    let marks = log.marks.iter().copied().filter(|mark| mark.is_flush || (by_read && mark.runs > flushed));
    let mut updates = vec![false; log.runs.len()];
    for lap in &log.laps {
        updates[lap.run as usize] |= log.rows.get(lap.row as usize).is_some_and(|row| row.phase == Phase::Update);
    }
    let whole = log.marks.is_empty().then_some(Mark { time: log.end, runs: log.runs.len(), is_flush: false });
    let (mut steps, mut start, mut first) = (Vec::new(), 0, 0);
    for mark in marks.chain(whole) {
        let runs = &log.runs[first..mark.runs];
        let Some(last) = runs.last() else { continue };
        let (end, is_new) =
            (runs.iter().map(|run| run.end).fold(mark.time.max(start), u64::max), runs.iter().any(|run| run.is_new));
        let trains = updates[first..mark.runs].contains(&true);
        steps.push(StepSpan { device: last.device, time: start..end, runs: first..mark.runs, is_new, trains });
        (start, first) = (end, mark.runs);
    }
    steps
}

/// A device's steps without its warm-up: the first, and those that made a plan, unless most of them did.
/// If any trains, those that only validate or load are left out too.
pub(crate) fn steady(steps: &[StepSpan], device: usize) -> Vec<&StepSpan> {
    let mut steps: Vec<_> = steps.iter().filter(|step| step.device == device).collect();
    if steps.iter().any(|step| step.trains) {
        steps.retain(|step| step.trains);
    }
    if steps.len() > 1 {
        steps.remove(0);
    }
    let new = steps.iter().filter(|step| step.is_new).count();
    if new < steps.len() && (2 * new <= steps.len() || new < 5) {
        steps.retain(|step| !step.is_new);
    }
    steps
}

/// The times at which one device's kernel was running.
pub(crate) struct Busy {
    /// In order and apart, each with the length of all before it.
    spells: Vec<(Range<u64>, u64)>,
}

impl Busy {
    pub fn new(log: &Log, device: usize) -> Self {
        let own = log.laps.iter().filter(|lap| log.runs[lap.run as usize].device == device);
        let mut laps: Vec<_> = own.map(|lap| lap.time.clone()).collect();
        laps.sort_by_key(|lap| lap.start);
        let mut spells: Vec<(Range<u64>, u64)> = Vec::new();
        for lap in laps {
            match spells.last_mut() {
                Some((last, _)) if lap.start <= last.end => last.end = last.end.max(lap.end),
                last => {
                    let before = last.map_or(0, |(last, before)| *before + last.end - last.start);
                    spells.push((lap, before));
                }
            }
        }
        Self { spells }
    }

    fn until(&self, time: u64) -> u64 {
        let started = &self.spells[..self.spells.partition_point(|(spell, _)| spell.start < time)];
        started.last().map_or(0, |(spell, before)| before + spell.end.min(time) - spell.start)
    }

    fn within(&self, time: &Range<u64>) -> u64 {
        self.until(time.end) - self.until(time.start)
    }
}

/// The mean of some steps.
pub(crate) fn mean(log: &Log, busy: &Busy, steps: &[&StepSpan]) -> StepTime {
    let [mut wall, mut device, mut input, mut compile, mut launch, mut read] = [0; 6];
    for StepSpan { time, .. } in steps {
        wall += time.end - time.start;
        device += busy.within(time);
        let later = &log.spans[log.spans.partition_point(|(_, span)| span.end <= time.start)..];
        for (activity, span) in later.iter().take_while(|(_, span)| span.start < time.end) {
            let span = span.start.max(time.start)..span.end.min(time.end);
            *match activity {
                Activity::Input => &mut input,
                Activity::Compile => &mut compile,
                Activity::Launch => &mut launch,
                Activity::Read => &mut read,
            } += span.end - span.start - busy.within(&span);
        }
    }
    let host = wall - device - input - compile - launch - read;
    let [wall_ms, input_ms, host_ms, compile_ms, launch_ms, device_ms, read_back_ms] =
        [wall, input, host, compile, launch, device, read].map(|total| ratio(milliseconds(total), steps.len() as f64));
    StepTime { wall_ms, input_ms, host_ms, compile_ms, launch_ms, device_ms, read_back_ms }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{LapLog, Row, RunLog};

    /// A run of 10 ns for each entry: its device, its pass, and whether a flush or else a read follows, if either does.
    fn log_of(entries: &[(usize, Phase, Option<bool>)]) -> Log {
        let mut log = Log::default();
        for (at, &(device, phase, is_flush)) in entries.iter().enumerate() {
            let (start, end) = (10 * at as u64, 10 * at as u64 + 10);
            let (name, layer, line, shaders, calls, operations, bytes) = Default::default();
            log.rows.push(Row { device, name, layer, phase, line, shaders, calls, operations, bytes });
            log.runs.push(RunLog { device, start, end, is_new: false, active_bytes: 0, held_bytes: 0 });
            log.laps.push(LapLog { row: at as u32, run: at as u32, time: start..end });
            log.marks.extend(is_flush.map(|is_flush| Mark { time: end, runs: at + 1, is_flush }));
        }
        log
    }

    #[test]
    fn validation_and_another_devices_kernels_do_not_count_towards_a_training_step() {
        let step = [(0, Phase::Forward, None), (1, Phase::Update, Some(true)), (1, Phase::Forward, Some(true))];
        let log = log_of(&step.repeat(3));
        let steps = cut(&log);
        let time = mean(&log, &Busy::new(&log, 1), &steady(&steps, 1));
        assert_eq!((steady(&steps, 1).len(), time.wall_ms, time.device_ms), (2, 20e-6, 10e-6));
    }

    #[test]
    fn a_loop_that_only_reads_has_steps_after_a_flush() {
        let read = (0, Phase::Forward, Some(false));
        assert_eq!(cut(&log_of(&[(0, Phase::Forward, Some(true)), read, read, read])).len(), 4);
    }

    /// The thread loads for 2 ms and records for 1 ms a step, and the device is 4 ms behind after the second step.
    #[test]
    fn time_that_the_device_hides_is_the_devices() {
        let ms = |from: u64, to: u64| from * 1_000_000..to * 1_000_000;
        let laps = [ms(3, 4), ms(6, 10), ms(10, 12), ms(16, 17)];
        let run = |lap: &Range<u64>| RunLog {
            device: 0,
            start: 0,
            end: lap.end,
            is_new: false,
            active_bytes: 0,
            held_bytes: 0,
        };
        let mark = |(runs, time): (usize, u64)| Mark { time: time * 1_000_000, runs, is_flush: true };
        let inputs = [ms(0, 2), ms(3, 5), ms(6, 8)].map(|span| (Activity::Input, span));
        let log = Log {
            runs: laps.iter().map(run).collect(),
            laps: laps.map(|time| LapLog { row: 0, run: 0, time }).into(),
            spans: inputs.into_iter().chain([(Activity::Read, ms(9, 13)), (Activity::Input, ms(13, 15))]).collect(),
            marks: (1..).zip([3, 6, 9, 16]).map(mark).collect(),
            ..Log::default()
        };
        let steps = cut(&log);
        assert_eq!(
            Vec::from_iter(steps.iter().map(|step| step.time.clone())),
            [ms(0, 4), ms(4, 10), ms(10, 12), ms(12, 17)]
        );
        let time = mean(&log, &Busy::new(&log, 0), &steady(&steps, 0));
        let thirds = [time.wall_ms, time.device_ms, time.input_ms, time.host_ms, time.read_back_ms];
        assert_eq!(thirds.map(|mean| (3.0 * mean).round()), [13.0, 7.0, 3.0, 2.0, 1.0]);
    }
}
