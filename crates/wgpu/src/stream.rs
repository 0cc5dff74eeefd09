//! Encodes dispatches and copies into short submissions, and proves on each read that they all ran.

mod timed;
mod transfers;

use std::collections::VecDeque;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tinsmith_graph::Result;
use tinsmith_graph::budget::Claim;
use tinsmith_graph::timing::Timer;
use wgpu::BufferUsages;

use crate::GpuOptions;
use crate::adapter::{Opened, device_error};
use crate::bind_groups::BindGroups;
use crate::exit::InDriver;
use crate::health::{Fault, Health, hang};
use crate::lower::service;
use crate::pipelines::{PARAMS_WINDOW, Pipelines, Ready};
use crate::pool::{Block, Pool, Region, create_buffer};
use crate::stopwatch::{Stopwatch, Ticket};
use crate::tuning::Tuning;

const MOST_IN_FLIGHT: usize = 4;
/// A submission with this many dispatches is sent off, so that the GPU need not wait for the rest to be encoded.
/// It goes by the submissions in flight: after a read there is none, and the GPU is idle until the next.
const MOST_DISPATCHES: [usize; MOST_IN_FLIGHT + 1] = [48, 96, 192, 256, 256];
const FIRST_STAGING_BYTES: usize = 64 << 10;
const PARAMS_BYTES: usize = 128 << 10;
/// The largest alignment that an adapter may ask of a uniform buffer's offset.
const PARAMS_ALIGNMENT: usize = 256;
/// The status record: what `tick.wgsl` has counted, the size of a buffer whose padding was overwritten, and the receipt.
const STATUS_BYTES: usize = 16;
/// Uploads run in a command buffer of their own, which can be killed alone. So they end by writing 1 here.
const RECEIPT: u64 = 8;

/// A submission that is being put together.
struct Open {
    pass: wgpu::ComputePass<'static>,
    encoder: wgpu::CommandEncoder,
    dispatches: usize,
    work: usize,
    /// How many of the dispatches came before the last timestamp.
    stamped: usize,
}

impl Open {
    fn ensure<'a>(open: &'a mut Option<Self>, device: &wgpu::Device) -> &'a mut Self {
        open.get_or_insert_with(|| {
            let mut encoder = device.create_command_encoder(&Default::default());
            let pass = encoder.begin_compute_pass(&Default::default()).forget_lifetime();
            Self { pass, encoder, dispatches: 0, work: 0, stamped: 0 }
        })
    }
}

/// Memory that is given back when a submission has ended: freed blocks, and the staging of its writes.
#[derive(Default)]
struct Leaving {
    blocks: Vec<Arc<Block>>,
    staging: Vec<Claim>,
}

pub(crate) struct Stream {
    device: wgpu::Device,
    queue: wgpu::Queue,
    tuning: &'static Tuning,
    health: Health,
    /// See [`service::kernels`]. Only the first is there unless buffers are poisoned.
    services: Arc<[Ready]>,
    status: Region,
    bind_groups: BindGroups,
    window_bytes: usize,
    params_buffer: wgpu::Buffer,
    params_group: wgpu::BindGroup,
    /// Host-visible memory for reads, which grows up to a chunk.
    staging: wgpu::Buffer,
    /// Counts that and the buffer of parameters.
    own_memory: Claim,
    pool: Arc<Pool>,
    stopwatch: Stopwatch,

    open: Option<Open>,
    /// What goes with the next submission: parameters, the size of its uploads, and what to free after it.
    params: Vec<u8>,
    uploaded: usize,
    leaving: Leaving,
    words: Vec<u32>,
    /// What the status record should have counted.
    ticks: u32,
    /// How many submissions there have been.
    submitted: u64,
    /// The same count, for other threads.
    pub submissions: Arc<AtomicU64>,
    in_flight: VecDeque<(wgpu::SubmissionIndex, Leaving)>,
    /// Held while work may be running, since a software adapter compiles and runs it in this process.
    running: Option<InDriver>,
}

impl Stream {
    pub fn new(opened: &Opened, pipelines: &Pipelines, pool: &Arc<Pool>, options: &GpuOptions) -> Result<Self> {
        let device = &opened.device;
        let mut services = service::kernels(&opened.target);
        if !options.poison {
            services.truncate(1);
        }
        let compiled = pipelines.compile(services.iter().map(|(source, _)| source))?.into_iter().zip(services);
        let services =
            compiled.map(|(pipeline, (_, launch))| Ok(Ready { pipeline: pipeline?, launch })).collect::<Result<_>>()?;
        let params_size = PARAMS_BYTES + 2 * PARAMS_WINDOW as usize;
        let params_buffer = create_buffer(device, params_size, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let window = wgpu::BufferBinding { buffer: &params_buffer, offset: 0, size: NonZero::new(PARAMS_WINDOW) };
        let params_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: pipelines.params(),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: wgpu::BindingResource::Buffer(window) }],
        });
        Ok(Self {
            stopwatch: Stopwatch::new(device, &opened.queue, options.zero_timestamps),
            own_memory: pool.budget.claim_staging(params_size + FIRST_STAGING_BYTES),
            pool: pool.clone(),
            device: device.clone(),
            queue: opened.queue.clone(),
            tuning: opened.target.tuning,
            health: opened.health.clone(),
            services,
            status: Region { block: pool.unpooled(STATUS_BYTES)?, bytes: STATUS_BYTES },
            bind_groups: BindGroups::new(opened.target.planner.binding_bytes),
            window_bytes: opened.target.planner.binding_bytes,
            params_buffer,
            params_group,
            staging: create_buffer(device, FIRST_STAGING_BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
            open: None,
            params: Vec::new(),
            uploaded: 0,
            leaving: Leaving::default(),
            words: Vec::new(),
            ticks: 0,
            submitted: 0,
            submissions: Arc::default(),
            in_flight: VecDeque::new(),
            running: None,
        })
    }

    fn poisons(&self) -> bool {
        self.services.len() > 1
    }

    pub fn run(
        &mut self,
        launches: &[Ready],
        regions: &[Region],
        inputs: usize,
        fault: usize,
        args: &[u32],
        timer: Option<&Arc<dyn Timer>>,
    ) -> Result<()> {
        if self.poisons() {
            let mut fresh = (inputs..regions.len()).filter(|&slot| slot != fault);
            fresh.try_for_each(|slot| self.treat(1, &regions[slot]))?;
        }
        launches.iter().try_for_each(|ready| self.launch(ready, regions, args, timer))?;
        if self.poisons() {
            regions.iter().try_for_each(|region| self.treat(2, region))?;
        }
        Ok(())
    }

    /// Runs one of the poison kernels on a buffer.
    fn treat(&mut self, service: usize, region: &Region) -> Result<()> {
        let mut ready = self.services[service].clone();
        for (window, start) in (0..region.bytes).step_by(self.window_bytes).enumerate() {
            let [size, used] = [region.block.size, region.bytes].map(|end| self.window_bytes.min(end - start) as u32);
            ready.launch.windows[1] = window..window + 1;
            self.launch(&ready, &[self.status.clone(), region.clone()], &[size / 4, used], None)?;
        }
        Ok(())
    }

    fn launch(
        &mut self,
        ready: &Ready,
        regions: &[Region],
        args: &[u32],
        timer: Option<&Arc<dyn Timer>>,
    ) -> Result<()> {
        for groups in ready.launch.dispatches() {
            let (work, most) = (self.work(ready, &groups), self.tuning.submission_work);
            if self.open.as_ref().is_some_and(|open| open.work.saturating_add(work) > most) {
                self.submit(|_| {})?;
            }
            if let Some(timer) = timer {
                let ticket = Ticket { timer: timer.clone(), step: ready.launch.step, pipeline: ready.pipeline.clone() };
                self.dispatch_timed(ready, regions, args, groups, ticket)?;
            } else {
                self.dispatch(ready, regions, args, groups);
            }
            let most_dispatches = MOST_DISPATCHES[self.in_flight.len().min(MOST_IN_FLIGHT)];
            let is_full = |open: &Open| open.dispatches >= most_dispatches || open.work >= most;
            if self.open.as_ref().is_some_and(is_full) || self.params.len() >= PARAMS_BYTES {
                self.submit(|_| {})?;
            }
        }
        Ok(())
    }

    /// A dispatch that leaves cores idle takes as long as one that does not.
    fn work(&self, ready: &Ready, groups: &Range<usize>) -> usize {
        groups.len().max(self.tuning.cores).saturating_mul(ready.launch.group_work)
    }

    fn dispatch(&mut self, ready: &Ready, regions: &[Region], args: &[u32], groups: Range<usize>) {
        let work = self.work(ready, &groups);
        let Ready { pipeline, launch } = ready;
        let open = Open::ensure(&mut self.open, &self.device);
        self.words.clone_from(&launch.words);
        self.words[0] = groups.start as u32;
        for &(word, arg) in &launch.patches {
            self.words[word] = self.words[word].wrapping_add(args[arg]);
        }
        for &slot in &launch.slots {
            regions[slot].block.submission.store(self.submitted + 1, Ordering::Relaxed);
        }
        open.pass.set_pipeline(&pipeline.raw);
        open.pass.set_bind_group(0, &self.bind_groups.get(&self.device, ready, regions), &[]);
        if pipeline.uses_immediates {
            open.pass.set_immediates(0, bytemuck::cast_slice(&self.words));
        } else {
            open.pass.set_bind_group(1, &self.params_group, &[self.params.len() as u32]);
            self.params.extend_from_slice(bytemuck::cast_slice(&self.words));
            self.params.resize(self.params.len().next_multiple_of(PARAMS_ALIGNMENT), 0);
        }
        open.pass.dispatch_workgroups(groups.len() as u32, 1, 1);
        open.dispatches += 1;
        open.work = open.work.saturating_add(work);
    }

    /// Sends off what there is. Uploads alone wait for the work that needs them.
    pub fn start_pending(&mut self) -> Result<()> {
        if self.open.is_some() || !self.leaving.blocks.is_empty() { self.submit(|_| {}) } else { Ok(()) }
    }

    /// Counts a pass. It is a dispatch of its own because only that shows that the last kernel ran to its end.
    fn tick(&mut self) {
        let status = [self.status.clone()];
        self.dispatch(&self.services.clone()[0], &status, &[], 0..1);
        self.ticks = self.ticks.wrapping_add(1);
    }

    /// Ends the pass with a tick, lets `copies` follow it, and submits.
    fn submit(&mut self, copies: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        self.tick();
        let Some(Open { pass, mut encoder, .. }) = self.open.take() else { return Ok(()) };
        drop(pass);
        copies(&mut encoder);
        self.stopwatch.close(&mut encoder);
        if self.uploaded > 0 || !self.params.is_empty() {
            if !self.params.is_empty() {
                self.queue.write_buffer(&self.params_buffer, 0, &self.params);
                self.leaving.staging.push(self.pool.budget.claim_staging(self.params.len()));
                self.params.clear();
            }
            self.write(&self.status.block.raw, RECEIPT, &1u32.to_le_bytes());
            self.ticks = self.ticks.wrapping_add(1);
        }
        let commands = self.sabotaged(encoder.finish());
        self.running.get_or_insert_with(InDriver::enter);
        let index = self.queue.submit(commands).ok_or_else(|| device_error("a submission was refused"))?;
        self.submitted += 1;
        self.submissions.store(self.submitted, Ordering::Relaxed);
        self.uploaded = 0;
        self.leaving.blocks.iter().for_each(|block| block.raw.destroy());
        self.in_flight.push_back((index, std::mem::take(&mut self.leaving)));
        if self.in_flight.len() > MOST_IN_FLIGHT {
            self.wait_for(Some(self.in_flight[0].0.clone()))?;
            self.in_flight.pop_front();
        }
        self.stopwatch.collect()
    }

    /// The commands, unless an injected fault gets in their way.
    fn sabotaged(&self, commands: wgpu::CommandBuffer) -> Option<wgpu::CommandBuffer> {
        match self.health.injected() {
            Some(Fault::HungDriver) => hang(),
            Some(Fault::Panic) => panic!("an injected panic"),
            Some(fault @ (Fault::LostSubmission | Fault::LostUploads)) => {
                self.health.inject(None);
                (fault == Fault::LostUploads).then_some(commands)
            }
            _ => Some(commands),
        }
    }

    fn write(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) {
        if self.health.injected() != Some(Fault::LostUploads) {
            self.queue.write_buffer(buffer, offset, bytes);
        }
    }

    /// Waits for a submission, or for them all.
    fn wait_for(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let patience = self.health.patience();
        let delay = if let Some(Fault::Slow(delay)) = self.health.injected() { delay } else { Duration::ZERO };
        let start = Instant::now();
        let outcome = patience.wait(|slice| {
            self.health.beat();
            if start.elapsed() < delay {
                std::thread::sleep(slice);
                return None;
            }
            let wait = wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(slice) };
            // wgpu would panic over a device that is known to be lost.
            match self.health.check().map(|()| self.device.poll(wait)) {
                Ok(Err(wgpu::PollError::Timeout)) => None,
                Ok(polled) => Some(polled.map(drop).map_err(device_error)),
                Err(failure) => Some(Err(failure)),
            }
        });
        outcome.unwrap_or_else(|| Err(patience.lost("work that should take a moment")))
    }

    pub fn free(&mut self, blocks: Vec<Arc<Block>>) {
        self.leaving.blocks.extend(blocks);
    }
}
