//! Dispatches that are timed, by the best clock that the adapter has.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tinsmith_graph::Result;
use tinsmith_graph::timing::{Clock, Timer};

use super::{Open, Stream};
use crate::pipelines::Ready;
use crate::pool::Region;
use crate::stopwatch::{MOST_STAMPS, Ticket};

/// On Metal a pass is two command buffers, and a queue holds only so many.
const MOST_PASSES: usize = 64;
const TRIALS: usize = 3;

impl Stream {
    pub(super) fn dispatch_timed(
        &mut self,
        ready: &Ready,
        regions: &[Region],
        args: &[u32],
        groups: Range<usize>,
        ticket: Ticket,
    ) -> Result<()> {
        while self.stopwatch.latency.is_none() {
            self.try_clock()?;
        }
        self.time(Some(ticket), |stream| stream.dispatch(ready, regions, args, groups))
    }

    /// Times a few short launches together, since a timestamp takes longer than a small kernel does.
    pub fn run_as_one_lap(
        &mut self,
        launches: &[Ready],
        regions: &[Region],
        args: &[u32],
        timer: Arc<dyn Timer>,
    ) -> Result<()> {
        while self.stopwatch.latency.is_none() {
            self.try_clock()?;
        }
        let ticket = launches.first().map(|first| Ticket { timer, step: 0, pipeline: first.pipeline.clone() });
        self.time(ticket, |stream| {
            for ready in launches {
                ready.launch.dispatches().for_each(|groups| stream.dispatch(ready, regions, args, groups));
            }
        })?;
        self.submit(|_| {}).map(drop)
    }

    /// Times a few ticks. That ties the device's clock to the host's, or shows that it does not work.
    fn try_clock(&mut self) -> Result<()> {
        self.finish()?;
        self.stopwatch.latency = Some(Duration::ZERO);
        let mut least = Duration::MAX;
        for _ in 0..TRIALS {
            let start = Instant::now();
            self.time(None, Self::tick)?;
            self.finish()?;
            if self.stopwatch.latency.is_none() {
                return Ok(());
            }
            least = least.min(start.elapsed());
        }
        self.stopwatch.latency = Some(least);
        Ok(())
    }

    fn time(&mut self, ticket: Option<Ticket>, dispatch: impl FnOnce(&mut Self)) -> Result<()> {
        let clock = self.stopwatch.clock;
        if clock == Clock::Waits {
            self.finish()?;
            let start = Instant::now();
            dispatch(self);
            self.finish()?;
            let latency = self.stopwatch.latency.unwrap_or_default();
            let length = start.elapsed().saturating_sub(latency);
            ticket.inspect(|ticket| ticket.report(start + latency / 2, length, clock));
            return Ok(());
        }
        let sheet = self.stopwatch.sheet()?;
        let (queries, mut before) = (sheet.queries.clone(), sheet.stamps);
        if clock == Clock::PassBoundaries {
            self.begin_timed_pass(&queries, before);
            dispatch(self);
        } else {
            let open = Open::ensure(&mut self.open, &self.device);
            // The timestamp after one dispatch is the timestamp before the next.
            if before > 0 && open.stamped == open.dispatches {
                before -= 1;
            } else {
                open.pass.write_timestamp(&queries, before);
            }
            dispatch(self);
            let open = Open::ensure(&mut self.open, &self.device);
            open.pass.write_timestamp(&queries, before + 1);
            open.stamped = open.dispatches;
        }
        let sheet = self.stopwatch.sheet()?;
        sheet.stamps = before + 2;
        sheet.laps.push((ticket, before));
        if sheet.stamps + 2 > MOST_STAMPS || (clock == Clock::PassBoundaries && sheet.laps.len() >= MOST_PASSES) {
            self.submit(|_| {})?;
        }
        Ok(())
    }

    /// Ends the open pass and begins one with a timestamp at each end.
    fn begin_timed_pass(&mut self, queries: &wgpu::QuerySet, first: u32) {
        // Metal may kill one pass and run the next, so each needs its own proof.
        if self.open.is_some() {
            self.tick();
        }
        let (mut encoder, dispatches, work) = match self.open.take() {
            Some(Open { pass, encoder, dispatches, work, .. }) => {
                drop(pass);
                (encoder, dispatches, work)
            }
            None => (self.device.create_command_encoder(&Default::default()), 0, 0),
        };
        let writes = wgpu::ComputePassTimestampWrites {
            query_set: queries,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        };
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) };
        let pass = encoder.begin_compute_pass(&descriptor).forget_lifetime();
        self.open = Some(Open { pass, encoder, dispatches, work, stamped: 0 });
    }

    /// Submits what there is and waits for it.
    fn finish(&mut self) -> Result<()> {
        if self.open.is_some() || self.uploaded > 0 {
            self.submit(|_| {})?;
        }
        self.wait_for(None)?;
        self.collect_all_laps()
    }

    /// Once all work has ended. Its timestamps then take one more trip to the host.
    pub(super) fn collect_all_laps(&mut self) -> Result<()> {
        let patience = self.health.patience();
        let start = Instant::now();
        self.stopwatch.collect()?;
        // Another thread that polls the device may be the one to tell that a submission has ended.
        while self.stopwatch.is_waiting() {
            if start.elapsed() > patience.0 {
                return Err(patience.lost("reading timestamps"));
            }
            self.wait_for(None)?;
            self.stopwatch.collect()?;
        }
        Ok(())
    }
}
