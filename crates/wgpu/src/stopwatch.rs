//! The device's timestamps: written around dispatches, and read once their submission has ended, without waiting.
//!
//! They are resolved by a later submission, since Metal may give zeros or older stamps to the one that takes them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tinsmith_graph::Result;
use tinsmith_graph::timing::{Clock, Lap, Timer};
use wgpu::{BufferUsages, Features};

use crate::Profile;
use crate::adapter::device_error;
use crate::pipelines::Pipeline;
use crate::pool::create_buffer;

/// The most timestamps in a submission.
pub(crate) const MOST_STAMPS: u32 = 512;

/// The features to ask for, where the adapter has them. Apple's GPUs have no timestamps inside passes.
pub(crate) fn features(profile: Profile) -> Features {
    match profile {
        Profile::Native => Features::TIMESTAMP_QUERY | Features::TIMESTAMP_QUERY_INSIDE_PASSES,
        Profile::M1 => Features::TIMESTAMP_QUERY,
        Profile::Baseline => Features::empty(),
    }
}

/// A dispatch that somebody wants the time of.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub timer: Arc<dyn Timer>,
    pub step: usize,
    pub pipeline: Arc<Pipeline>,
}

impl Ticket {
    pub fn report(&self, start: Instant, length: Duration, clock: Clock) {
        self.timer.lap(Lap { step: self.step, variant: &self.pipeline.name, start, length, clock });
    }
}

/// The ticks at the start and at the end of a dispatch.
type Span = (u64, u64);

/// One submission's timestamps.
pub(crate) struct Sheet {
    pub queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    /// When the host heard that its submission had ended.
    ended: Arc<OnceLock<Instant>>,
    is_mapped: Arc<AtomicBool>,
    clock: Clock,
    pub stamps: u32,
    /// Each dispatch, with the timestamp before it. The next one is after it.
    pub laps: Vec<(Option<Ticket>, u32)>,
    submitted: Instant,
}

pub(crate) struct Stopwatch {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Nanoseconds in a tick.
    period: f64,
    /// The best clock that has not been seen to fail.
    pub clock: Clock,
    /// What a submission that does nothing takes, once `clock` has been tried.
    pub latency: Option<Duration>,
    /// A tick, and when that was on the host.
    anchor: Option<(u64, Instant)>,
    zeroes: bool,
    pub open: Option<Sheet>,
    /// The latest start and end of the sheet before. A stamp that is no later is left over from an earlier use.
    newest: Span,
    running: VecDeque<Sheet>,
    resolving: VecDeque<Sheet>,
    spare: Vec<Sheet>,
}

impl Stopwatch {
    /// It takes nothing from the device until it is used. With `zeroes`, every timestamp reads as zero.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue, zeroes: bool) -> Self {
        let clock = match device.features() {
            has if !has.contains(Features::TIMESTAMP_QUERY) => Clock::Waits,
            has if has.contains(Features::TIMESTAMP_QUERY_INSIDE_PASSES) => Clock::InsidePasses,
            _ => Clock::PassBoundaries,
        };
        let (latency, anchor, open, newest, running, resolving, spare) = Default::default();
        let period = queue.get_timestamp_period().into();
        let (device, queue) = (device.clone(), queue.clone());
        Self { device, queue, period, clock, latency, anchor, zeroes, open, newest, running, resolving, spare }
    }

    /// The open submission's sheet.
    pub fn sheet(&mut self) -> Result<&mut Sheet> {
        let sheet = match self.open.take().or_else(|| self.spare.pop()) {
            Some(sheet) => sheet,
            None => {
                let (ty, bytes) = (wgpu::QueryType::Timestamp, 8 * MOST_STAMPS as usize);
                Sheet {
                    queries: (self.device).create_query_set(&wgpu::QuerySetDescriptor {
                        label: None,
                        ty,
                        count: MOST_STAMPS,
                    }),
                    resolved: create_buffer(&self.device, bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
                    readable: create_buffer(&self.device, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
                    ended: Arc::default(),
                    is_mapped: Arc::default(),
                    clock: self.clock,
                    stamps: 0,
                    laps: Vec::new(),
                    submitted: Instant::now(),
                }
            }
        };
        Ok(self.open.insert(sheet))
    }

    /// Ends the sheet of the submission that `encoder` ends.
    pub fn close(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let Some(mut sheet) = self.open.take() else { return };
        let ended = Arc::<OnceLock<_>>::default();
        (sheet.ended, sheet.submitted) = (ended.clone(), Instant::now());
        encoder.on_submitted_work_done(move || _ = ended.set(Instant::now()));
        self.running.push_back(sheet);
    }

    /// Whether any submitted laps have yet to be reported.
    pub fn is_waiting(&self) -> bool {
        !self.running.is_empty() || !self.resolving.is_empty()
    }

    fn resolve(&mut self, sheet: Sheet) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        if !self.zeroes {
            encoder.resolve_query_set(&sheet.queries, 0..sheet.stamps, &sheet.resolved, 0);
        }
        encoder.copy_buffer_to_buffer(&sheet.resolved, 0, &sheet.readable, 0, 8 * u64::from(sheet.stamps));
        let is_mapped = sheet.is_mapped.clone();
        let tell = move |outcome: Result<_, _>| is_mapped.store(outcome.is_ok(), Ordering::Release);
        encoder.map_buffer_on_submit(&sheet.readable, wgpu::MapMode::Read, .., tell);
        self.queue.submit([encoder.finish()]).ok_or_else(|| device_error("a submission was refused"))?;
        self.resolving.push_back(sheet);
        Ok(())
    }

    /// Asks for the timestamps of the submissions that are known to have ended, and reports those that have come.
    pub fn collect(&mut self) -> Result<()> {
        while let Some(sheet) = self.running.pop_front_if(|sheet| sheet.ended.get().is_some()) {
            self.resolve(sheet)?;
        }
        while let Some(mut sheet) = self.resolving.pop_front_if(|sheet| sheet.is_mapped.swap(false, Ordering::Acquire))
        {
            let view = sheet.readable.get_mapped_range(..8 * u64::from(sheet.stamps)).map_err(device_error)?;
            let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&view);
            drop(view);
            sheet.readable.unmap();
            self.report(&sheet, &ticks);
            sheet.laps.clear();
            sheet.stamps = 0;
            self.spare.push(sheet);
        }
        Ok(())
    }

    fn report(&mut self, sheet: &Sheet, ticks: &[u64]) {
        let (ended, period) = (sheet.ended.get().copied().unwrap_or(sheet.submitted), self.period);
        let spans = sheet.laps.iter().map(|&(_, at)| (ticks[at as usize], ticks[at as usize + 1]));
        let Some(spans) = sound(spans.collect(), &mut self.newest).filter(|_| period > 0.0) else {
            // From now on the host's clock times each dispatch. These can only share what their submission took.
            (self.clock, self.latency) = (Clock::Waits, None);
            let each = ended.saturating_duration_since(sheet.submitted) / sheet.laps.len() as u32;
            for ((ticket, _), at) in sheet.laps.iter().zip(0..) {
                ticket.iter().for_each(|ticket| ticket.report(sheet.submitted + at * each, each, Clock::Waits));
            }
            return;
        };
        let length = |ticks: u64| Duration::from_nanos((ticks as f64 * period) as u64);
        let (first, last) = (spans.iter().map(|span| span.0).min().unwrap_or(0), self.newest.1);
        // The two clocks drift apart, but work starts after it is submitted, and had ended when the host heard so.
        let latest = ended.checked_sub(length(last - first)).unwrap_or(sheet.submitted);
        let expected = self.anchor.and_then(|(tick, time)| time.checked_add(length(first.checked_sub(tick)?)));
        let start = expected.unwrap_or(latest).min(latest).max(sheet.submitted);
        self.anchor = Some((first, start));
        for ((ticket, _), (from, to)) in sheet.laps.iter().zip(spans) {
            ticket.iter().for_each(|it| it.report(start + length(from - first), length(to - from), sheet.clock));
        }
    }
}

/// The spans, if every one was really taken, and after `newest`, which they then replace.
fn sound(spans: Vec<Span>, newest: &mut Span) -> Option<Vec<Span>> {
    // A timestamp that was not taken reads as zero, or on Metal as all ones, or as it did the last time.
    let is_sound = |&(from, to): &Span| newest.0 < from && newest.1 < to && from <= to && to < u64::MAX;
    spans.iter().all(is_sound).then(|| {
        *newest = spans.iter().fold(*newest, |newest, span| (newest.0.max(span.0), newest.1.max(span.1)));
        spans
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stamp_that_is_missing_or_left_over_spoils_its_sheet() {
        let mut newest = (0, 0);
        assert!(sound(vec![(10, 20), (20, 35)], &mut newest).is_some());
        for bad in [(0, 0), (20, 35), (20, 60), (50, 35), (50, u64::MAX)] {
            assert_eq!(sound(vec![(40, 50), bad], &mut newest), None, "{bad:?}");
        }
        // A pass may begin before the one before it has ended.
        assert!(sound(vec![(30, 50), (50, 50)], &mut newest).is_some());
    }
}
