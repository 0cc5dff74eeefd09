//! Memory limits, and the copies that a device keeps only while it has room for them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tinsmith_graph::budget::{self, Budget};

use crate::device::Shared;
use crate::{Bytes, Device, Error, ErrorKind, Result, Tensor, runtime};

/// Copies that are kept for speed may together take one part in this many of a device's limit.
const KEPT_SHARE: usize = 8;

static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(crate) fn register(device: &Device) {
    let mut open = OPEN.lock();
    open.retain(|device| device.strong_count() > 0);
    open.push(Arc::downgrade(&device.0));
}

pub(crate) fn open_devices() -> Vec<Device> {
    OPEN.lock().iter().filter_map(Weak::upgrade).map(Device).collect()
}

/// Limits the memory of every device, including those that are opened later. `None` brings back the default.
///
/// The CPU and a GPU with unified memory share the limit; a card with its own memory has all of it. Work that would
/// pass it fails with [`ErrorKind::Memory`] before it runs, and parameters keep their values.
///
/// ```
/// use tinsmith_tensor::{ErrorKind, Tensor, set_memory_limit};
///
/// set_memory_limit(Some("16MiB".parse()?));
/// let refused = Tensor::arange(10_000_000)?.sqrt()?.to_vec::<f32>();
/// assert_eq!(refused.unwrap_err().kind(), ErrorKind::Memory);
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
pub fn set_memory_limit(limit: Option<Bytes>) {
    budget::set_common_limit(limit);
    open_devices().iter().for_each(Device::come_within_limit);
}

impl Device {
    /// Gives this device a limit of its own, in place of [`set_memory_limit`]'s or the default. `None` takes it away.
    pub fn set_memory_limit(&self, limit: Option<Bytes>) {
        self.0.backend.budget().inspect(|budget| budget.set_limit(limit));
        self.come_within_limit();
    }

    /// The most memory that this device may hold.
    pub fn memory_limit(&self) -> Bytes {
        Bytes(self.0.backend.budget().map_or(usize::MAX, Budget::limit))
    }

    /// Internal: until the result is dropped, work must leave a tenth of the limit free.
    #[doc(hidden)]
    pub fn memory_margin(&self) -> Option<budget::Margin<'_>> {
        self.0.backend.budget().map(Budget::margin)
    }

    /// Starts the peaks in [`usage`](Self::usage) again from what is held now.
    pub fn reset_peak(&self) {
        self.0.backend.reset_peak();
    }

    /// Gives the memory that is cached for reuse back to the system. On a GPU, this waits for the running work.
    pub fn free_cache(&self) {
        self.0.backend.free_cache();
    }

    fn come_within_limit(&self) {
        let limit = self.memory_limit().0;
        if self.0.kept.bytes() > limit / KEPT_SHARE {
            self.0.kept.clear();
        }
        // Well within it, since a GPU also needs room for its transfers.
        if self.0.backend.budget().is_some_and(|budget| budget.held() > budget.available() / 2) {
            self.free_cache();
        }
    }

    /// Internal: fails the work that this thread has queued here, as if the device had refused it.
    #[doc(hidden)]
    pub fn refuse_queued(&self, error: &Error) {
        runtime::refuse(self, error);
    }

    /// Internal: what `make` puts on this device, a copy of `bytes` that is good to have, if there is room to spare.
    #[doc(hidden)]
    pub fn keep(&self, bytes: usize, make: impl FnOnce() -> Result<Tensor>) -> Result<Option<Kept>> {
        let limit = self.memory_limit().0;
        let is_spare = bytes.saturating_add(self.0.kept.bytes()) <= limit / KEPT_SHARE;
        if !is_spare || bytes.saturating_add(self.0.backend.counters().active_bytes) > limit {
            return Ok(None);
        }
        let cell = match make() {
            Err(error) if error.kind() == ErrorKind::Memory => return Ok(None),
            tensor => Arc::new(Mutex::new(Some(tensor?))),
        };
        self.0.kept.0.lock().push((bytes, Arc::downgrade(&cell)));
        Ok(Some(Kept(cell)))
    }
}

/// Internal: a tensor that its device lets go of when work needs the room.
#[derive(Debug)]
pub struct Kept(Arc<Cell>);

type Cell = Mutex<Option<Tensor>>;

impl Kept {
    /// The tensor, if it is still there.
    pub fn get(&self) -> Option<Tensor> {
        self.0.lock().clone()
    }
}

/// A device's kept tensors, with their bytes.
#[derive(Default)]
pub(crate) struct Shelf(Mutex<Vec<(usize, Weak<Cell>)>>);

impl Shelf {
    pub fn bytes(&self) -> usize {
        let mut cells = self.0.lock();
        cells.retain(|(_, cell)| cell.strong_count() > 0);
        cells.iter().map(|(bytes, _)| bytes).sum()
    }

    pub fn clear(&self) {
        let cells = std::mem::take(&mut *self.0.lock());
        cells.iter().filter_map(|(_, cell)| cell.upgrade()).for_each(|cell| *cell.lock() = None);
    }
}
