//! A device at work: transfers and runs of compiled graphs become jobs for its thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;

use parking_lot::Mutex;
use tinsmith_graph::Result;
use tinsmith_graph::backend::{Buffer, Download, Executable, HostData};
use tinsmith_graph::kernel::SlotId;
use tinsmith_graph::plan::{Options, Plan};
use tinsmith_graph::timing::Timer;
use wgpu::MapMode;

use crate::GpuOptions;
use crate::adapter::{Opened, device_error};
use crate::health::Health;
use crate::pipelines::{Pipelines, Ready};
use crate::pool::{Lease, Pool, Region};
use crate::stream::Stream;
use crate::worker::{Job, Part, Worker};

/// The least padding after a buffer when it is poisoned.
const POISONED_BYTES: usize = 256;

pub(crate) struct Engine {
    pub pipelines: Pipelines,
    pub shared: Arc<Shared>,
}

/// What compiled graphs need as well.
pub(crate) struct Shared {
    worker: Worker,
    pub pool: Arc<Pool>,
    pub health: Health,
    pub dispatches: AtomicU64,
    pub submissions: Arc<AtomicU64>,
    planner: Options,
}

impl Engine {
    pub fn start(opened: &Opened, options: &GpuOptions) -> Result<Self> {
        let pipelines = Pipelines::new(&opened.device, &opened.health, options);
        let pool = Arc::new(Pool::new(opened, if options.poison { POISONED_BYTES } else { 0 }));
        let stream = Stream::new(opened, &pipelines, &pool, options)?;
        opened.health.check()?;
        let (submissions, health) = (stream.submissions.clone(), opened.health.clone());
        let (worker, planner) = (Worker::start(stream, health.clone())?, opened.target.planner);
        let shared = Shared { worker, pool, health, dispatches: AtomicU64::new(0), submissions, planner };
        Ok(Self { pipelines, shared: Arc::new(shared) })
    }
}

impl Shared {
    pub fn upload(&self, data: HostData) -> Result<Buffer> {
        self.health.check()?;
        let stored = self.planner.stored(data.dtype());
        let data = if stored == data.dtype() { data } else { HostData::from_words(stored, data.words()) };
        let bytes = data.bytes().len();
        self.pool.check_size(bytes)?;
        self.pool.admit(self.pool.footprint([&bytes]))?;
        let region = self.take(bytes, MapMode::Write)?;
        self.worker.send(Job::Upload(region.clone(), data));
        Ok(self.lease(region))
    }

    pub fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        let words = parts.iter().map(|Download { buffer, dtype, range }| {
            let (region, bytes) = (self.region(buffer)?, |elements| self.planner.bytes(*dtype, elements));
            if bytes(range.end) > region.bytes {
                return Err(device_error(format!("elements {range:?} lie outside a buffer of {} bytes", region.bytes)));
            }
            Ok((region.block.clone(), bytes(range.start) / 4..bytes(range.end).div_ceil(4)))
        });
        let words = self.read(words.collect::<Result<_>>()?)?;
        let convert = |(&Download { dtype, ref range, .. }, words): (&Download<'_>, Vec<u32>)| {
            if dtype.is_quantized() {
                HostData::Blocks(dtype, range.end, bytemuck::cast_slice(&words).to_vec())
            } else if self.planner.stored(dtype).is_narrow() {
                let bytes = &bytemuck::cast_slice(&words)[dtype.bytes(range.start) % 4..];
                HostData::from_bytes(dtype, &bytes[..dtype.bytes(range.len())])
            } else if dtype.is_narrow() {
                HostData::from_words(dtype, words)
            } else {
                HostData::from_memory(dtype, words)
            }
        };
        Ok(parts.iter().zip(words).map(convert).collect())
    }

    /// Replaces the integers in a buffer, after earlier work.
    pub fn overwrite(&self, buffer: &Buffer, data: HostData) -> Result<()> {
        self.worker.send(Job::Upload(self.region(buffer)?.clone(), data));
        Ok(())
    }

    /// A new block lets the host map it in the given way, where memory is unified.
    fn take(&self, bytes: usize, mode: MapMode) -> Result<Region> {
        if let Some(region) = self.pool.reuse(bytes) {
            return Ok(region);
        }
        let _alone = self.pool.growing.lock();
        self.pool.admit(self.pool.footprint([&bytes]))?;
        let old = self.pool.make_room(bytes);
        if !old.is_empty() {
            self.worker.send(Job::Free(old));
        }
        if !self.pool.has_room(bytes) {
            self.read(Vec::new())?;
        }
        if !self.pool.has_room(bytes) {
            self.free_cache()?;
        }
        self.pool.allocate(bytes, mode).or_else(|_| {
            self.free_cache()?;
            self.pool.allocate(bytes, mode)
        })
    }

    /// Frees every cached block, and waits until they are gone.
    pub fn free_cache(&self) -> Result<()> {
        self.worker.send(Job::Free(self.pool.drain()));
        self.read(Vec::new()).map(drop)
    }

    fn lease(&self, region: Region) -> Buffer {
        Arc::new(Lease { region, pool: self.pool.clone(), on_cpu: Mutex::default() })
    }

    fn region<'b>(&self, buffer: &'b Buffer) -> Result<&'b Region> {
        Ok(&self.lease_of(buffer)?.region)
    }

    pub fn lease_of<'b>(&self, buffer: &'b Buffer) -> Result<&'b Lease> {
        match buffer.downcast_ref::<Lease>() {
            Some(lease) if Arc::ptr_eq(&lease.pool, &self.pool) => Ok(lease),
            _ => Err(device_error("a buffer belongs to another device")),
        }
    }

    pub fn read(&self, parts: Vec<Part>) -> Result<Vec<Vec<u32>>> {
        let (reply, answer) = sync_channel(1);
        self.worker.send(Job::Read(parts, reply));
        self.health.wait_for_thread(|slice| answer.recv_timeout(slice).ok())?
    }
}

pub(crate) struct Compiled {
    shared: Arc<Shared>,
    launches: Arc<[Ready]>,
    /// The bytes of the plan's slots, the fault record and the scratch buffers.
    slots: Vec<usize>,
    inputs: usize,
    fault: SlotId,
    outputs: Vec<SlotId>,
    /// The slots that go back to the pool after a run.
    temporaries: Vec<SlotId>,
    args: usize,
    dispatches: u64,
    /// What the slots past the inputs take from the pool.
    needs: usize,
    /// Whether a timer hears of one lap for a whole run, which must then be short.
    pub is_one_lap: bool,
}

impl Executable for Compiled {
    fn run(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer) -> Result<Vec<Buffer>> {
        self.start(inputs, args, fault, None)
    }

    fn run_timed(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer, timer: Arc<dyn Timer>) -> Result<Vec<Buffer>> {
        self.start(inputs, args, fault, Some(timer))
    }

    fn needs(&self) -> usize {
        self.needs
    }
}

impl Compiled {
    pub fn new(shared: &Arc<Shared>, plan: &Plan, scratch: &[usize], launches: Vec<Ready>) -> Self {
        let patches = launches.iter().flat_map(|ready| &ready.launch.patches);
        Self {
            shared: shared.clone(),
            args: patches.map(|&(_, arg)| arg + 1).max().unwrap_or(0),
            dispatches: launches.iter().map(|ready| ready.launch.dispatches().len() as u64).sum(),
            launches: launches.into(),
            needs: shared.pool.footprint(plan.slots[plan.inputs..].iter().chain(scratch)),
            temporaries: (plan.inputs..plan.slots.len())
                .filter(|slot| !plan.outputs.contains(slot))
                .chain((1..=scratch.len()).map(|index| plan.slots.len() + index))
                .collect(),
            fault: plan.slots.len(),
            slots: [&plan.slots[..], &[0], scratch].concat(),
            inputs: plan.inputs,
            outputs: plan.outputs.clone(),
            is_one_lap: false,
        }
    }

    fn start(
        &self,
        inputs: &[Buffer],
        args: &[u32],
        fault: &Buffer,
        timer: Option<Arc<dyn Timer>>,
    ) -> Result<Vec<Buffer>> {
        let shared = &*self.shared;
        shared.health.check()?;
        let mut regions = Vec::with_capacity(self.slots.len());
        for input in inputs {
            regions.push(shared.region(input)?.clone());
        }
        // Shaders do not check their addresses, so a buffer that is too small must not reach them.
        let fits = regions.iter().zip(&self.slots).all(|(region, &bytes)| region.bytes >= bytes);
        if inputs.len() != self.inputs || args.len() < self.args || !fits {
            return Err(device_error("a run's inputs do not match its graph"));
        }
        let record = shared.region(fault)?;
        shared.pool.admit(self.needs)?;
        for (slot, &bytes) in self.slots.iter().enumerate().skip(self.inputs) {
            match if slot == self.fault { Ok(record.clone()) } else { shared.take(bytes, MapMode::Read) } {
                Ok(region) => regions.push(region),
                Err(error) => {
                    let taken = (self.inputs..slot).filter(|&slot| slot != self.fault);
                    shared.pool.give_back(taken.map(|slot| regions[slot].block.clone()));
                    return Err(error);
                }
            }
        }

        let output = |&slot: &SlotId| match inputs.get(slot) {
            Some(overwritten) => {
                overwritten.downcast_ref::<Lease>().inspect(|lease| *lease.on_cpu.lock() = None);
                overwritten.clone()
            }
            None => shared.lease(regions[slot].clone()),
        };
        let outputs = self.outputs.iter().map(output).collect();
        let temporaries: Vec<_> = self.temporaries.iter().map(|&slot| regions[slot].block.clone()).collect();
        let (launches, args) = (self.launches.clone(), args[..self.args].to_vec());
        shared.worker.send(Job::Run {
            launches,
            regions,
            inputs: self.inputs,
            fault: self.fault,
            args,
            timer,
            is_one_lap: self.is_one_lap,
        });
        shared.pool.give_back(temporaries);
        shared.dispatches.fetch_add(self.dispatches, Ordering::Relaxed);
        Ok(outputs)
    }
}
