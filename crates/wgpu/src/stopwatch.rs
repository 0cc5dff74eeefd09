//! Internal: times each dispatch on the device, for tuning. It needs timestamps inside passes, which Apple's GPUs lack.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tinsmith_graph::Result;
use wgpu::{BufferUsages, Features};

use crate::adapter::device_error;
use crate::pool::create_buffer;

pub(crate) const FEATURES: Features = Features::TIMESTAMP_QUERY.union(Features::TIMESTAMP_QUERY_INSIDE_PASSES);

/// Internal: where a GPU that was opened with it adds up its kernels' times.
#[derive(Clone, Debug, Default)]
pub struct KernelTimes(Arc<Mutex<Option<Totals>>>);

/// By the shader's name and the number of workgroups: the calls, and the seconds that they took.
type Totals = BTreeMap<(String, usize), (usize, f64)>;

impl KernelTimes {
    /// Times what is submitted while `work` runs, which must end by waiting for the device.
    /// Each submission is then waited for, so the wall time means nothing.
    pub fn during(&self, work: impl FnOnce() -> Result<()>) -> Result<Totals> {
        *self.0.lock() = Some(Totals::new());
        let outcome = work();
        let totals = self.0.lock().take().unwrap_or_default();
        outcome.map(|()| totals)
    }
}

pub(crate) struct Stopwatch {
    times: KernelTimes,
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    /// The dispatches of the open submission, or `None` if it is not being timed.
    laps: Option<Vec<(String, usize)>>,
}

impl Stopwatch {
    pub fn new(device: &wgpu::Device, times: KernelTimes, most_dispatches: usize) -> Result<Self> {
        let (count, ty) = (most_dispatches + 1, wgpu::QueryType::Timestamp);
        Ok(Self {
            times,
            queries: device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count: count as u32 }),
            resolved: create_buffer(device, 8 * count, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
            readable: create_buffer(device, 8 * count, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
            laps: None,
        })
    }

    pub fn start(&mut self, pass: &mut wgpu::ComputePass<'_>) {
        self.laps = self.times.0.lock().is_some().then(|| pass.write_timestamp(&self.queries, 0)).map(|()| Vec::new());
    }

    pub fn lap(&mut self, pass: &mut wgpu::ComputePass<'_>, name: &str, groups: usize) {
        if let Some(laps) = &mut self.laps {
            laps.push((name.to_owned(), groups));
            pass.write_timestamp(&self.queries, laps.len() as u32);
        }
    }

    pub fn stop(&self, encoder: &mut wgpu::CommandEncoder) {
        if let Some(laps) = &self.laps {
            encoder.resolve_query_set(&self.queries, 0..laps.len() as u32 + 1, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, self.readable.size());
        }
    }

    /// Waits for the submission that was just made, if it was timed, and adds up its times.
    pub fn collect(&mut self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<()> {
        let Some(laps) = self.laps.take() else { return Ok(()) };
        self.readable.map_async(wgpu::MapMode::Read, .., |_| {});
        device.poll(wgpu::PollType::wait_indefinitely()).map_err(device_error)?;
        let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&self.readable.get_mapped_range(..).map_err(device_error)?);
        self.readable.unmap();
        if let Some(totals) = &mut *self.times.0.lock() {
            for (kernel, ticks) in laps.into_iter().zip(ticks.windows(2)) {
                let (calls, seconds) = totals.entry(kernel).or_default();
                *calls += 1;
                *seconds += ticks[1].saturating_sub(ticks[0]) as f64 * f64::from(queue.get_timestamp_period()) / 1e9;
            }
        }
        Ok(())
    }
}
