//! The back end as its callers see it: calls become jobs for the device's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use half::f16;
use parking_lot::Mutex;
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::budget::Budget;
use tinsmith_graph::graph::Graph;
use tinsmith_graph::kernel::SlotId;
use tinsmith_graph::plan::{self, Plan};
use tinsmith_graph::timing::Timer;
use tinsmith_graph::{DType, Result};

use crate::adapter::{self, Opened, device_error};
use crate::health::{Fault, Health};
use crate::lower::{Lowered, Target, check_bindings};
use crate::patience::Patience;
use crate::pipelines::{Pipelines, Ready};
use crate::pool::{Lease, Pool, Region};
use crate::stream::Stream;
use crate::tester::Tester;
use crate::worker::{Job, Part, Worker};
use crate::{GpuOptions, Tile};

/// The least padding after a buffer when it is poisoned.
const POISONED_BYTES: usize = 256;

/// An open GPU.
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    description: Description,
    target: Mutex<Target>,
    pub(crate) tester: Tester,
    pub(crate) pipelines: Pipelines,
    /// Last, so that it is the device's thread that drops the queue.
    shared: Arc<Shared>,
}

/// What compiled graphs need as well.
struct Shared {
    worker: Worker,
    pool: Arc<Pool>,
    health: Health,
    dispatches: AtomicU64,
    submissions: Arc<AtomicU64>,
}

impl Gpu {
    /// Opens an adapter. The best is a discrete GPU, else an integrated one, else a software one if that is allowed.
    ///
    /// With none, the error says what to install.
    pub fn open(options: &GpuOptions) -> Result<Self> {
        let options = options.clone();
        Patience::HARDWARE.watch("opening the device", move || Self::open_here(&options))
    }

    fn open_here(options: &GpuOptions) -> Result<Self> {
        let opened = adapter::open(options)?;
        let pipelines = Pipelines::new(&opened.device, &opened.health, options);
        let padding = if options.poison { POISONED_BYTES } else { 0 };
        let pool = Arc::new(Pool::new(&opened.device, &opened.health, padding, opened.home));
        let stream = Stream::new(&opened, &pipelines, &pool, options)?;
        opened.health.check()?;
        let submissions = stream.submissions.clone();
        let worker = Worker::start(stream, opened.health.clone())?;
        let shared =
            Arc::new(Shared { worker, pool, health: opened.health, dispatches: AtomicU64::new(0), submissions });
        let Opened { device, description, target, tester, .. } = opened;
        Ok(Self { device, description, target: Mutex::new(target), tester, pipelines, shared })
    }

    /// Internal: the name and the WGSL of each cached shader; with `keep_shaders`, of all that were ever compiled.
    #[doc(hidden)]
    pub fn shaders(&self) -> Vec<(String, String)> {
        self.pipelines.sources()
    }

    /// Internal: how many submissions have gone to the device.
    #[doc(hidden)]
    pub fn submissions(&self) -> u64 {
        self.shared.submissions.load(Ordering::Relaxed)
    }

    /// Internal: waits for earlier work, and then lets a fault happen. `None` ends one that the device survives.
    #[doc(hidden)]
    pub fn inject(&self, fault: Option<Fault>) -> Result<()> {
        self.wait()?;
        if fault == Some(Fault::LostDevice) {
            self.device.destroy();
        }
        self.shared.health.inject(fault);
        Ok(())
    }

    /// Internal: how long one submission or one shader may take from now on.
    #[doc(hidden)]
    pub fn set_patience(&self, patience: Duration) {
        self.shared.health.set_patience(Patience(patience));
    }

    /// Internal: makes graphs that are compiled from now on use one tile, where it fits, and one number of splits
    /// for every product, to test or time them.
    #[doc(hidden)]
    pub fn force_tile(&self, tile: Option<(Tile, usize)>) {
        self.target.lock().forced_tile = tile;
    }

    /// Internal: the size of the cooperative matrices that take `dtype`, if there are any and they pass their test.
    #[doc(hidden)]
    pub fn matrix_size(&self, dtype: DType) -> Option<usize> {
        self.target().matrices(dtype).map(|matrices| matrices.size)
    }

    /// Internal: compiles a graph as if after [`Self::force_tile`].
    #[doc(hidden)]
    pub fn compile_with(&self, graph: &Graph, forced_tile: Option<(Tile, usize)>) -> Result<Box<dyn Executable>> {
        self.shared.health.check()?;
        let target = Target { forced_tile, ..self.target() };
        let plan = Plan::new(graph, &target.planner);
        // A plan that cannot run is refused before any shader is written or compiled.
        let pool = &self.shared.pool;
        plan.slots.iter().try_for_each(|&bytes| pool.check_size(bytes))?;
        pool.admit(pool.footprint(&plan.slots[plan.inputs..]))?;
        let Lowered { scratch, launches, .. } = Lowered::new(&plan, &target);
        scratch.iter().try_for_each(|&bytes| pool.check_size(bytes))?;
        let slots = [&plan.slots[..], &[0], &scratch].concat();
        launches.iter().try_for_each(|launch| check_bindings(&target, launch, &slots))?;
        let needs = pool.footprint(plan.slots[plan.inputs..].iter().chain(&scratch));
        pool.admit(needs)?;
        let launches: Arc<[Ready]> = self.pipelines.prepare(launches)?.into();
        let patches = launches.iter().flat_map(|ready| &ready.launch.patches);
        Ok(Box::new(Compiled {
            shared: self.shared.clone(),
            args: patches.map(|&(_, arg)| arg + 1).max().unwrap_or(0),
            dispatches: launches.iter().map(|ready| ready.launch.dispatches().len() as u64).sum(),
            launches,
            needs,
            temporaries: (plan.inputs..plan.slots.len())
                .filter(|slot| !plan.outputs.contains(slot))
                .chain((1..=scratch.len()).map(|index| plan.slots.len() + index))
                .collect(),
            fault: plan.slots.len(),
            slots,
            inputs: plan.inputs,
            outputs: plan.outputs,
        }))
    }

    pub(crate) fn target(&self) -> Target {
        self.target.lock().clone()
    }

    /// The number of elements of `dtype` in a 32-bit word.
    fn per_word(&self, dtype: DType) -> usize {
        if dtype == DType::F16 && self.description.native_f16 { 2 } else { 1 }
    }
}

impl Shared {
    fn take(&self, bytes: usize) -> Result<Region> {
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
        self.pool.allocate(bytes).or_else(|_| {
            self.free_cache()?;
            self.pool.allocate(bytes)
        })
    }

    /// Frees every cached block, and waits until they are gone.
    fn free_cache(&self) -> Result<()> {
        self.worker.send(Job::Free(self.pool.drain()));
        self.read(Vec::new()).map(drop)
    }

    fn lease(&self, region: Region) -> Buffer {
        Arc::new(Lease { region, pool: self.pool.clone() })
    }

    fn region<'b>(&self, buffer: &'b Buffer) -> Result<&'b Region> {
        match buffer.downcast_ref::<Lease>() {
            Some(lease) if Arc::ptr_eq(&lease.pool, &self.pool) => Ok(&lease.region),
            _ => Err(device_error("a buffer belongs to another device")),
        }
    }

    fn read(&self, parts: Vec<Part>) -> Result<Vec<Vec<u32>>> {
        let (reply, answer) = sync_channel(1);
        self.worker.send(Job::Read(parts, reply));
        self.health.wait_for_thread(|slice| answer.recv_timeout(slice).ok())?
    }
}

impl Backend for Gpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        self.shared.health.check()?;
        let data = match data {
            HostData::F16(values) if !self.description.native_f16 => {
                HostData::F32(values.into_iter().map(f16::to_f32).collect())
            }
            data => data,
        };
        let bytes = match &data {
            HostData::F32(values) => size_of_val(&values[..]),
            HostData::F16(values) => size_of_val(&values[..]),
            HostData::I32(values) => size_of_val(&values[..]),
        };
        self.shared.pool.check_size(bytes)?;
        self.admit(bytes)?;
        let region = self.shared.take(bytes)?;
        self.shared.worker.send(Job::Upload(region.clone(), data));
        Ok(self.shared.lease(region))
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        let words = parts.iter().map(|Download { buffer, dtype, range }| {
            let (region, per_word) = (self.shared.region(buffer)?, self.per_word(*dtype));
            if range.end * (4 / per_word) > region.bytes {
                return Err(device_error(format!("elements {range:?} lie outside a buffer of {} bytes", region.bytes)));
            }
            Ok((region.block.clone(), range.start / per_word..range.end.div_ceil(per_word)))
        });
        let words = self.shared.read(words.collect::<Result<_>>()?)?;
        let convert = |(part, words): (&Download<'_>, Vec<u32>)| match part.dtype {
            DType::F16 if self.description.native_f16 => {
                HostData::F16(bytemuck::cast_slice(&words)[part.range.start % 2..][..part.range.len()].to_vec())
            }
            DType::F16 => HostData::F16(words.into_iter().map(|word| f16::from_f32(f32::from_bits(word))).collect()),
            DType::F32 => HostData::F32(bytemuck::cast_vec(words)),
            _ => HostData::I32(bytemuck::cast_vec(words)),
        };
        Ok(parts.iter().zip(words).map(convert).collect())
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        let forced_tile = self.target.lock().forced_tile;
        self.compile_with(graph, forced_tile)
    }

    fn wait(&self) -> Result<()> {
        self.shared.read(Vec::new()).map(drop)
    }

    fn counters(&self) -> Counters {
        let dispatches = self.shared.dispatches.load(Ordering::Relaxed);
        Counters { dispatches, shaders: self.pipelines.compiled(), ..self.shared.pool.counters() }
    }

    fn budget(&self) -> Option<&Budget> {
        Some(&self.shared.pool.budget)
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        self.shared.pool.admit(self.shared.pool.footprint([&bytes]))
    }

    fn free_cache(&self) {
        // A device that has failed says so at its next use.
        _ = self.shared.free_cache();
    }

    fn reset_peak(&self) {
        self.shared.pool.reset_peak();
    }

    fn planner(&self) -> Option<plan::Options> {
        Some(self.target.lock().planner)
    }
}

struct Compiled {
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
            match if slot == self.fault { Ok(record.clone()) } else { shared.take(bytes) } {
                Ok(region) => regions.push(region),
                Err(error) => {
                    let taken = (self.inputs..slot).filter(|&slot| slot != self.fault);
                    shared.pool.give_back(taken.map(|slot| regions[slot].block.clone()));
                    return Err(error);
                }
            }
        }

        let output = |&slot: &SlotId| inputs.get(slot).cloned().unwrap_or_else(|| shared.lease(regions[slot].clone()));
        let outputs = self.outputs.iter().map(output).collect();
        let temporaries: Vec<_> = self.temporaries.iter().map(|&slot| regions[slot].block.clone()).collect();
        let (launches, args) = (self.launches.clone(), args[..self.args].to_vec());
        shared.worker.send(Job::Run { launches, regions, inputs: self.inputs, fault: self.fault, args, timer });
        shared.pool.give_back(temporaries);
        shared.dispatches.fetch_add(self.dispatches, Ordering::Relaxed);
        Ok(outputs)
    }
}
