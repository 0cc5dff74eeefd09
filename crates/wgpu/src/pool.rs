//! Device memory, kept for reuse in size classes.
//!
//! A block returns to the pool as soon as the last job that uses it is *queued*. Jobs run in order, so whatever
//! takes the block next cannot disturb them. A block that leaves the pool counts against the limit until the device
//! has finished with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::backend::{Buffer, Counters};
use tinsmith_graph::budget::{Budget, Claim};
use tinsmith_graph::{Error, ErrorKind, Result};
use wgpu::{BufferUsages, MapMode};

use crate::adapter::Opened;
use crate::health::{Fault, Health};

const SMALLEST: usize = 256;
/// A smaller transfer is quicker to copy than to map.
pub(crate) const MAPPED_FROM: usize = 64 << 10;
const LARGE: usize = 1 << 20;
/// Blocks in use and cached may together take one and a half times the peak, and this much more.
const SPARE_BYTES: usize = 32 << 20;
/// The bounds of the pieces in which transfers are staged. Running out of staging memory loses the device.
const CHUNKS: [usize; 2] = [64 << 10, 16 << 20];
/// The most chunks that are staged at once: one for each submission in flight, one for the next, and those of a read.
const STAGED_CHUNKS: usize = 7;
/// For the stream's parameters, their staging, and timestamps.
const STREAM_BYTES: usize = 1 << 20;

/// One buffer on the device.
pub(crate) struct Block {
    pub id: u64,
    pub raw: wgpu::Buffer,
    pub size: usize,
    /// The last submission that uses it.
    pub submission: AtomicU64,
    /// How the host can reach it in place, if it can. Never both ways: Metal would then be slow to read it.
    pub mapping: Option<MapMode>,
    _claim: Claim,
}

/// A block, and how many of its bytes are in use.
#[derive(Clone)]
pub(crate) struct Region {
    pub block: Arc<Block>,
    pub bytes: usize,
}

/// What a tensor holds. Dropping it returns the block.
pub(crate) struct Lease {
    pub region: Region,
    pub pool: Arc<Pool>,
    /// Its contents as the CPU back end holds them, if that has had to stand in for the GPU.
    pub on_cpu: Mutex<Option<Buffer>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.give_back([self.region.block.clone()]);
    }
}

#[derive(Default)]
struct State {
    /// For each size, blocks by falling id, with the time of their return. Always taking the lowest id makes a
    /// loop's steps use the same blocks again, and so the same bind groups.
    free: FxHashMap<usize, Vec<(Arc<Block>, u64)>>,
    clock: u64,
    counters: Counters,
}

pub(crate) struct Pool {
    device: wgpu::Device,
    health: Health,
    /// The most bytes that a shader can reach in one buffer.
    limit: usize,
    padding: usize,
    maps_buffers: bool,
    next_id: AtomicU64,
    state: Mutex<State>,
    pub budget: Arc<Budget>,
    /// Held while room is made and taken, so that no other thread takes it in between.
    pub growing: Mutex<()>,
}

impl Pool {
    /// Blocks are at least `padding` bytes larger than asked for, where the limit allows.
    pub fn new(Opened { device, health, home, maps_buffers, .. }: &Opened, padding: usize) -> Self {
        // Shaders count words in 31 bits.
        let limit = device.limits().max_buffer_size.min(4 << 31) as usize / 16 * 16;
        let (next_id, state, growing) = Default::default();
        Self {
            device: device.clone(),
            health: health.clone(),
            limit,
            padding,
            maps_buffers: *maps_buffers,
            next_id,
            state,
            budget: Budget::new(*home),
            growing,
        }
    }

    /// The most bytes to stage at a time: a power of two, and a small part of the memory limit.
    pub fn chunk(&self) -> usize {
        1 << (self.budget.limit() / 128).clamp(CHUNKS[0], CHUNKS[1]).ilog2()
    }

    /// The part of the limit that blocks must leave free.
    fn reserved(&self) -> usize {
        STAGED_CHUNKS * self.chunk() + STREAM_BYTES
    }

    /// The most that blocks may take: in use, cached, or on their way out.
    fn allowance(&self) -> usize {
        self.budget.available().saturating_sub(self.reserved())
    }

    /// What buffers of these sizes take from the pool.
    pub fn footprint<'a>(&self, sizes: impl IntoIterator<Item = &'a usize>) -> usize {
        sizes.into_iter().map(|&bytes| self.class(bytes)).sum()
    }

    /// Refuses work of a [`footprint`](Self::footprint) that would pass the limit even with nothing cached.
    pub fn admit(&self, needs: usize) -> Result<()> {
        self.budget.admit(needs, self.counters().active_bytes, self.reserved())
    }

    /// Whether a new block for `bytes` would be within the limit now.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.budget.pooled() + self.class(bytes) <= self.allowance()
    }

    pub fn reset_peak(&self) {
        let counters = &mut self.state.lock().counters;
        counters.peak_bytes = counters.active_bytes;
        self.budget.reset_peak();
    }

    pub fn counters(&self) -> Counters {
        self.state.lock().counters
    }

    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes <= self.limit {
            return Ok(());
        }
        let reason = format!("a tensor needs {bytes} bytes, but this adapter allows {} in one buffer", self.limit);
        Err(Error::new(ErrorKind::Memory, "GPU", reason))
    }

    /// Eight classes to each doubling, so at most an eighth is wasted; and 32 for large blocks, which make the peak.
    fn class(&self, bytes: usize) -> usize {
        let bytes = (bytes + self.padding).max(SMALLEST);
        let classes = if bytes < LARGE { 8 } else { 32 };
        bytes.next_multiple_of((1 << bytes.ilog2()) / classes).min(self.limit)
    }

    /// A cached block for `bytes`, if there is one.
    pub fn reuse(&self, bytes: usize) -> Option<Region> {
        let state = &mut *self.state.lock();
        let (block, _) = state.free.get_mut(&self.class(bytes))?.pop()?;
        state.counters.cached_bytes -= block.size;
        state.activate(block.size);
        Some(Region { block, bytes })
    }

    /// A new block for `bytes`. If it is large and memory is unified, the host can map it in the given way.
    pub fn allocate(&self, bytes: usize, mode: MapMode) -> Result<Region> {
        let mapping = (self.maps_buffers && bytes >= MAPPED_FROM).then_some(mode);
        let block = self.block(self.class(bytes), mapping, Budget::claim)?;
        self.state.lock().activate(block.size);
        Ok(Region { block, bytes })
    }

    /// A block of zeros for the stream's own use, which never comes back.
    pub fn unpooled(&self, size: usize) -> Result<Arc<Block>> {
        self.block(size, None, Budget::claim_staging)
    }

    fn block(
        &self,
        size: usize,
        mapping: Option<MapMode>,
        claim: fn(&Arc<Budget>, usize) -> Claim,
    ) -> Result<Arc<Block>> {
        if self.health.injected() == Some(Fault::FullMemory) {
            return Err(out_of_memory(size));
        }
        let raw = create_buffer(&self.device, size, storage_usage(mapping))?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Block { id, raw, size, submission: AtomicU64::new(0), mapping, _claim: claim(&self.budget, size) }))
    }

    pub fn give_back(&self, blocks: impl IntoIterator<Item = Arc<Block>>) {
        let state = &mut *self.state.lock();
        for block in blocks {
            state.clock += 1;
            state.counters.active_bytes -= block.size;
            state.counters.cached_bytes += block.size;
            let free = state.free.entry(block.size).or_default();
            free.insert(free.partition_point(|(other, _)| other.id > block.id), (block, state.clock));
        }
    }

    /// Takes out the blocks that have lain longest, until the cache is within its bound with `bytes` more in use.
    pub fn make_room(&self, bytes: usize) -> Vec<Arc<Block>> {
        let state = &mut *self.state.lock();
        let active = state.counters.active_bytes + self.class(bytes);
        let peak = state.counters.peak_bytes.max(active);
        let (bound, allowance) = (peak + peak / 2 + SPARE_BYTES, self.allowance());
        // Room that the limit forces costs a wait, so some more is made while at it.
        let is_forced = state.counters.cached_bytes + active > allowance;
        state.shrink_to(if is_forced { bound.min(allowance - allowance / 16) } else { bound }.saturating_sub(active))
    }

    /// Takes out every cached block.
    pub fn drain(&self) -> Vec<Arc<Block>> {
        self.state.lock().shrink_to(0)
    }
}

impl State {
    fn activate(&mut self, bytes: usize) {
        self.counters.active_bytes += bytes;
        self.counters.peak_bytes = self.counters.peak_bytes.max(self.counters.active_bytes);
    }

    fn shrink_to(&mut self, bytes: usize) -> Vec<Arc<Block>> {
        if self.counters.cached_bytes <= bytes {
            return Vec::new();
        }
        let mut ages: Vec<_> = self.free.values().flatten().map(|(block, returned)| (*returned, block.size)).collect();
        ages.sort_unstable();
        let mut newest = 0;
        for (returned, size) in ages {
            if self.counters.cached_bytes > bytes {
                self.counters.cached_bytes -= size;
                newest = returned;
            }
        }
        let old = self.free.values_mut().flat_map(|free| free.extract_if(.., |(_, returned)| *returned <= newest));
        old.map(|(block, _)| block).collect()
    }
}

pub(crate) fn storage_usage(mapping: Option<MapMode>) -> BufferUsages {
    let mapped = match mapping {
        Some(MapMode::Read) => BufferUsages::MAP_READ,
        Some(MapMode::Write) => BufferUsages::MAP_WRITE,
        None => BufferUsages::empty(),
    };
    BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST | mapped
}

/// A buffer, or an error if the device has no room for it.
pub(crate) fn create_buffer(device: &wgpu::Device, size: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
    let scope = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let descriptor = wgpu::BufferDescriptor { label: None, size: size as u64, usage, mapped_at_creation: false };
    let buffer = device.create_buffer(&descriptor);
    match pollster::block_on(scope.pop()) {
        None => Ok(buffer),
        Some(_) => Err(out_of_memory(size)),
    }
}

fn out_of_memory(size: usize) -> Error {
    Error::new(ErrorKind::Memory, "GPU", format!("out of memory for a buffer of {size} bytes"))
}
