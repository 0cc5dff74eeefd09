//! Aligned buffers, and a bounded pool of those that are free.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::Mutex;
use tinsmith_graph::backend::{Buffer, Counters};
use tinsmith_graph::budget::{Budget, Claim, Home};
use tinsmith_graph::{Error, ErrorKind, Result};

/// A cache line. Buffers start on one, and at least one of padding follows them.
pub(crate) const LINE: usize = 64;
/// All ones is NaN both as an `f32` and as a half.
const POISON: u8 = 0xff;
/// Sizes are rounded up to one of this many in each doubling, so that buffers of similar shapes serve each other.
const SIZES_PER_DOUBLING: usize = 8;
/// Active and free memory together may pass the peak by half of it, and by this much.
const SLACK_BYTES: usize = 1 << 20;
/// A free block goes back to the system once this many requests have passed it over.
const MAX_AGE: u64 = 1 << 16;
/// A block of this size is mapped by itself. The allocator would keep its pages when it is freed, beyond any limit.
const MAPPED_BYTES: usize = 256 << 10;
#[cfg(target_os = "linux")]
const HUGE_BYTES: usize = 4 << 20;

/// Memory from the system.
struct Block {
    base: NonNull<u8>,
    capacity: usize,
    /// `None` if it came from the allocator.
    map: Option<MmapMut>,
    _claim: Claim,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Block {}
// SAFETY: a shared block hands out only a raw pointer, whose users answer for what they do with it.
unsafe impl Sync for Block {}

impl Block {
    /// Aligned by hand: asked for more alignment, the allocator would touch every page to clear it.
    fn layout(capacity: usize) -> Option<Layout> {
        Layout::from_size_align(capacity.checked_add(LINE)?, 1).ok()
    }

    fn new(capacity: usize, budget: &Arc<Budget>) -> Option<Self> {
        let layout = Self::layout(capacity)?;
        let mut map = (capacity >= MAPPED_BYTES).then(|| MmapMut::map_anon(layout.size())).transpose().ok()?;
        // Rows that are picked at random from a data set would each miss the cache of pages. It is only a hint.
        #[cfg(target_os = "linux")]
        if let Some(map) = map.as_ref().filter(|_| capacity >= HUGE_BYTES) {
            _ = map.advise(memmap2::Advice::HugePage);
        }
        // SAFETY: the size is not zero.
        let base = map.as_mut().map_or_else(|| unsafe { alloc::alloc_zeroed(layout) }, |map| map.as_mut_ptr());
        Some(Self { base: NonNull::new(base)?, capacity, map, _claim: budget.claim(capacity) })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let (None, Some(layout)) = (&self.map, Self::layout(self.capacity)) {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.base.as_ptr(), layout) };
        }
    }
}

/// A buffer, which returns to its pool when it is dropped.
pub(crate) struct Memory {
    block: ManuallyDrop<Block>,
    bytes: usize,
    pool: Arc<Pool>,
}

impl Memory {
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        buffer.downcast_ref().ok_or_else(|| Error::new(ErrorKind::Device, "cpu", "a buffer belongs to another device"))
    }

    pub fn start(&self) -> *mut u8 {
        self.block.base.as_ptr().map_addr(|address| address.next_multiple_of(LINE))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn padding(&self) -> Range<usize> {
        self.bytes..self.block.capacity
    }

    /// Fills the buffer and its padding with NaN.
    ///
    /// # Safety
    /// Nothing else may be using the memory.
    pub unsafe fn poison(&self) {
        // SAFETY: the block has `capacity` bytes from its aligned start.
        unsafe { self.start().write_bytes(POISON, self.block.capacity) };
    }

    /// Whether these bytes are as [`Self::poison`] left them.
    ///
    /// # Safety
    /// They lie in the buffer or its padding, and nothing is writing to them.
    pub unsafe fn is_poisoned(&self, range: Range<usize>) -> bool {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts(self.start().add(range.start), range.len()) }.iter().all(|&b| b == POISON)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        let mut state = self.pool.state.lock();
        state.active -= block.capacity;
        state.cached += block.capacity;
        let now = state.requests;
        state.free[list_of(block.capacity)].push_back((now, block));
    }
}

pub(crate) struct Pool {
    state: Mutex<State>,
    pub budget: Arc<Budget>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { state: Mutex::default(), budget: Budget::new(Home::Host(None)) }
    }
}

#[derive(Default)]
struct State {
    /// For each size, the free blocks and when each was freed, oldest first.
    free: Vec<VecDeque<(u64, Block)>>,
    requests: u64,
    active: usize,
    cached: usize,
    peak: usize,
}

impl Pool {
    /// A buffer with any contents.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        let (capacity, mut state) = (footprint(bytes), self.state.lock());
        self.budget.admit(capacity, state.active, 0)?;
        let block = state.take(capacity, &self.budget).ok_or_else(|| out_of_memory(bytes))?;
        Ok(Memory { block: ManuallyDrop::new(block), bytes, pool: self.clone() })
    }

    /// Refuses work for which buffers of this [`footprint`] in all would pass the limit.
    pub fn admit(&self, needs: usize) -> Result<()> {
        self.budget.admit(needs, self.state.lock().active, 0)
    }

    pub fn free_cache(&self) {
        let mut state = self.state.lock();
        state.free.iter_mut().for_each(VecDeque::clear);
        state.cached = 0;
    }

    pub fn reset_peak(&self) {
        let mut state = self.state.lock();
        state.peak = state.active;
        self.budget.reset_peak();
    }

    pub fn counters(&self) -> Counters {
        let state = self.state.lock();
        Counters {
            active_bytes: state.active,
            cached_bytes: state.cached,
            peak_bytes: state.peak,
            ..Counters::default()
        }
    }
}

impl State {
    fn take(&mut self, capacity: usize, budget: &Arc<Budget>) -> Option<Block> {
        self.requests += 1;
        if self.requests.is_multiple_of(MAX_AGE / 4) {
            while self.release_oldest(self.requests.saturating_sub(MAX_AGE)) {}
        }
        let list = list_of(capacity);
        if self.free.len() <= list {
            self.free.resize_with(list + 1, VecDeque::new);
        }
        let block = if let Some((_, block)) = self.free[list].pop_back() {
            self.cached -= capacity;
            block
        } else {
            let active = self.active.checked_add(capacity)?;
            let peak = self.peak.max(active);
            let room =
                (peak - active).saturating_add(peak / 2 + SLACK_BYTES).min(budget.available().saturating_sub(active));
            while self.cached > room && self.release_oldest(u64::MAX) {}
            Block::new(capacity, budget).or_else(|| {
                while self.release_oldest(u64::MAX) {}
                Block::new(capacity, budget)
            })?
        };
        self.active += capacity;
        self.peak = self.peak.max(self.active);
        Some(block)
    }

    /// Gives the block that has been free for longest back to the system, if it was freed before a time.
    fn release_oldest(&mut self, before: u64) -> bool {
        let fronts = self.free.iter_mut().filter_map(|list| Some((list.front()?.0, list)));
        let oldest = fronts.filter(|&(time, _)| time < before).min_by_key(|&(time, _)| time);
        let Some((_, block)) = oldest.and_then(|(_, list)| list.pop_front()) else { return false };
        self.cached -= block.capacity;
        true
    }
}

/// What a buffer of this size takes from a pool.
pub(crate) fn footprint(bytes: usize) -> usize {
    let padded = bytes.saturating_add(LINE);
    padded.checked_next_multiple_of(((1 << padded.ilog2()) / SIZES_PER_DOUBLING).max(LINE)).unwrap_or(usize::MAX)
}

fn list_of(capacity: usize) -> usize {
    let doubling = capacity.ilog2() as usize;
    doubling * SIZES_PER_DOUBLING + capacity / ((1 << doubling) / SIZES_PER_DOUBLING) - SIZES_PER_DOUBLING
}

pub(crate) fn out_of_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::Memory, "cpu", format!("out of memory: could not allocate {bytes} bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_padded_and_reused() {
        let pool = Arc::<Pool>::default();
        for bytes in [0, 1, 64, 65, 1000, 4096, 1_000_003] {
            let memory = pool.take(bytes).unwrap();
            let start = memory.start();
            assert_eq!(start.addr() % LINE, 0);
            assert!((LINE..=2 * LINE + bytes / 7).contains(&memory.padding().len()));
            drop(memory);
            assert_eq!(pool.take(bytes).unwrap().start(), start);
        }
        assert_eq!(pool.counters().active_bytes, 0);
    }

    #[test]
    fn many_sizes_cache_little_more_than_the_largest() {
        let pool = Arc::<Pool>::default();
        (1..4000).for_each(|rows| drop(pool.take(rows * 4096).unwrap()));
        let Counters { cached_bytes, peak_bytes, .. } = pool.counters();
        assert!(cached_bytes <= peak_bytes * 3 / 2 + SLACK_BYTES, "{cached_bytes} cached, {peak_bytes} at the peak");
    }

    #[test]
    fn a_block_that_nobody_wants_is_released() {
        let pool = Arc::<Pool>::default();
        drop(pool.take(1 << 24).unwrap());
        (0..2 * MAX_AGE).for_each(|_| drop(pool.take(100).unwrap()));
        assert!(pool.counters().cached_bytes < 1000);
    }

    #[test]
    fn too_much_is_an_error() {
        let pool = Arc::<Pool>::default();
        for bytes in [1 << 60, usize::MAX - 100, usize::MAX] {
            assert_eq!(pool.take(bytes).err().map(|error| error.kind()), Some(ErrorKind::Memory));
        }
        assert_eq!(pool.counters().peak_bytes, 0);
    }
}
