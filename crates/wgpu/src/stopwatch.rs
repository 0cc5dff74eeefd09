//! The device's timestamps: written around dispatches, and read once their submission has ended, without waiting.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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

/// One submission's timestamps.
pub(crate) struct Sheet {
    pub queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    is_mapped: Arc<AtomicBool>,
    clock: Clock,
    pub stamps: u32,
    /// Each dispatch, with the timestamp before it. The next one is after it.
    pub laps: Vec<(Option<Ticket>, u32)>,
    submitted: Instant,
}

pub(crate) struct Stopwatch {
    device: wgpu::Device,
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
    in_flight: VecDeque<Sheet>,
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
        let (latency, anchor, open, in_flight, spare) = Default::default();
        let period = queue.get_timestamp_period().into();
        Self { device: device.clone(), period, clock, latency, anchor, zeroes, open, in_flight, spare }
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

    /// Has the submission that `encoder` ends bring its timestamps to the host.
    pub fn close(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let Some(mut sheet) = self.open.take() else { return };
        if !self.zeroes {
            encoder.resolve_query_set(&sheet.queries, 0..sheet.stamps, &sheet.resolved, 0);
        }
        encoder.copy_buffer_to_buffer(&sheet.resolved, 0, &sheet.readable, 0, 8 * u64::from(sheet.stamps));
        let is_mapped = sheet.is_mapped.clone();
        let tell = move |outcome: Result<_, _>| is_mapped.store(outcome.is_ok(), Ordering::Release);
        encoder.map_buffer_on_submit(&sheet.readable, wgpu::MapMode::Read, .., tell);
        sheet.submitted = Instant::now();
        self.in_flight.push_back(sheet);
    }

    /// Reports the laps of the submissions that are known to have ended.
    pub fn collect(&mut self) -> Result<()> {
        while let Some(mut sheet) = self.in_flight.pop_front_if(|sheet| sheet.is_mapped.swap(false, Ordering::Acquire))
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
        // A timestamp that was not taken reads as zero, or on Metal as all ones.
        let span = |at: u32| {
            Some((ticks[at as usize], ticks[at as usize + 1]))
                .filter(|&(from, to)| 0 < from && from <= to && to < u64::MAX)
        };
        let spans = || sheet.laps.iter().filter_map(|&(_, at)| span(at));
        let (now, period) = (Instant::now(), self.period);
        let length = |ticks: u64| Duration::from_nanos((ticks as f64 * period) as u64);
        let (first, last) = (spans().map(|span| span.0).min(), spans().map(|span| span.1).max());
        let Some((first, last)) = first.zip(last).filter(|_| period > 0.0) else {
            (self.clock, self.latency) = (Clock::Waits, None);
            let tickets = sheet.laps.iter().filter_map(|(ticket, _)| ticket.as_ref());
            return tickets.for_each(|ticket| ticket.report(sheet.submitted, Duration::ZERO, sheet.clock));
        };
        // The two clocks drift apart, but work starts after it is submitted and has ended by now.
        let latest = now.checked_sub(length(last - first)).unwrap_or(sheet.submitted);
        let expected = self.anchor.and_then(|(tick, time)| time.checked_add(length(first.checked_sub(tick)?)));
        let start = expected.unwrap_or(latest).min(latest).max(sheet.submitted);
        self.anchor = Some((first, start));
        for (ticket, at) in &sheet.laps {
            let (from, to) = span(*at).unwrap_or((first, first));
            ticket.iter().for_each(|it| it.report(start + length(from - first), length(to - from), sheet.clock));
        }
    }
}
