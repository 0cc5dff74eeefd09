//! Internal: how much memory a device may hold, and how much it does.
//!
//! The CPU and a GPU with unified memory draw on the same memory, so they share one limit, unless given their own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Bytes, Error, ErrorKind};

/// Stands for a limit that has not been set.
const UNSET: usize = usize::MAX;

static COMMON_LIMIT: AtomicUsize = AtomicUsize::new(UNSET);
/// What all the devices that have no memory of their own hold.
static HELD_IN_HOST_MEMORY: AtomicUsize = AtomicUsize::new(0);

/// Sets the limit of every device that has none of its own, open or not.
pub fn set_common_limit(limit: Option<Bytes>) {
    store(&COMMON_LIMIT, limit);
}

fn store(cell: &AtomicUsize, limit: Option<Bytes>) {
    cell.store(limit.map_or(UNSET, |Bytes(bytes)| bytes.min(UNSET - 1)), Relaxed);
}

fn load(cell: &AtomicUsize) -> Option<usize> {
    Some(cell.load(Relaxed)).filter(|&limit| limit != UNSET)
}

/// Where a device's buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The host's memory, and how much of it the driver lets a GPU use, if it says.
    Host(Option<usize>),
    /// A card's own memory, and how much there is, if its driver says.
    Card(Option<usize>),
}

/// A device's account. It only counts: the device's pool keeps within [`available`](Self::available).
#[derive(Debug)]
pub struct Budget {
    home: Home,
    own_limit: AtomicUsize,
    /// How many [`Margin`]s there are.
    margins: AtomicUsize,
    held: AtomicUsize,
    /// The part of `held` that carries data to and from the device.
    staged: AtomicUsize,
    peak: AtomicUsize,
}

/// Memory that counts against a budget until this is dropped.
#[derive(Debug)]
pub struct Claim {
    budget: Arc<Budget>,
    bytes: usize,
    is_staging: bool,
}

/// While this lasts, work must leave a tenth of the limit free.
pub struct Margin<'a>(&'a Budget);

impl Drop for Margin<'_> {
    fn drop(&mut self) {
        self.0.margins.fetch_sub(1, Relaxed);
    }
}

/// Why work was refused.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub needed: usize,
    pub limit: usize,
    /// Whether the limit is the default one.
    pub by_default: bool,
    /// What takes the room: this device's tensors, its allowance for transfers, and devices that share its memory.
    pub active: usize,
    pub reserved: usize,
    pub elsewhere: usize,
}

impl Budget {
    pub fn new(home: Home) -> Arc<Self> {
        let (margins, held, staged, peak) = Default::default();
        Arc::new(Self { home, own_limit: AtomicUsize::new(UNSET), margins, held, staged, peak })
    }

    pub fn set_limit(&self, limit: Option<Bytes>) {
        store(&self.own_limit, limit);
    }

    fn chosen_limit(&self) -> Option<usize> {
        load(&self.own_limit).or_else(|| load(&COMMON_LIMIT))
    }

    pub fn limit(&self) -> usize {
        self.chosen_limit().unwrap_or_else(|| match self.home {
            // The driver, the display and the allocator's gaps take the rest.
            Home::Card(Some(bytes)) => bytes / 10 * 9,
            Home::Host(Some(bytes)) => host_limit().min(bytes),
            Home::Card(None) | Home::Host(None) => host_limit(),
        })
    }

    pub fn is_in_host_memory(&self) -> bool {
        matches!(self.home, Home::Host(_))
    }

    /// What other devices hold of this one's limit.
    fn elsewhere(&self) -> usize {
        let shares = self.is_in_host_memory() && load(&self.own_limit).is_none();
        if shares { HELD_IN_HOST_MEMORY.load(Relaxed).saturating_sub(self.held()) } else { 0 }
    }

    /// The most that this device may hold now.
    pub fn available(&self) -> usize {
        self.limit_in_force().saturating_sub(self.elsewhere())
    }

    fn limit_in_force(&self) -> usize {
        let limit = self.limit();
        if self.margins.load(Relaxed) > 0 { limit - limit / 10 } else { limit }
    }

    pub fn margin(&self) -> Margin<'_> {
        self.margins.fetch_add(1, Relaxed);
        Margin(self)
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// What it holds, less its staging buffers.
    pub fn pooled(&self) -> usize {
        self.held().saturating_sub(self.staged.load(Relaxed))
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.held(), Relaxed);
    }

    /// Whether `needed` more bytes fit beside the `active` and `reserved` ones, once the device's cache is empty.
    pub fn admit(&self, needed: usize, active: usize, reserved: usize) -> Result<(), Error> {
        let fits = needed.saturating_add(active + reserved) <= self.available();
        if fits { Ok(()) } else { Err(self.refuse(needed, active, reserved)) }
    }

    #[cold]
    pub fn refuse(&self, needed: usize, active: usize, reserved: usize) -> Error {
        let (limit, elsewhere, by_default) = (self.limit_in_force(), self.elsewhere(), self.chosen_limit().is_none());
        let shortage = Shortage { needed, limit, by_default, active, reserved, elsewhere };
        let [needed, free, limit] = [needed, shortage.free(), limit].map(Bytes);
        let reason = format!("{needed} is needed, but only {free} of the limit of {limit} is free");
        Error::new(ErrorKind::Memory, "out of memory", reason).with_shortage(shortage)
    }

    pub fn claim(self: &Arc<Self>, bytes: usize) -> Claim {
        if self.is_in_host_memory() {
            HELD_IN_HOST_MEMORY.fetch_add(bytes, Relaxed);
        }
        self.peak.fetch_max(self.held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Claim { budget: self.clone(), bytes, is_staging: false }
    }

    pub fn claim_staging(self: &Arc<Self>, bytes: usize) -> Claim {
        self.staged.fetch_add(bytes, Relaxed);
        let mut claim = self.claim(bytes);
        claim.is_staging = true;
        claim
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.budget.is_in_host_memory() {
            HELD_IN_HOST_MEMORY.fetch_sub(self.bytes, Relaxed);
        }
        self.budget.held.fetch_sub(self.bytes, Relaxed);
        if self.is_staging {
            self.budget.staged.fetch_sub(self.bytes, Relaxed);
        }
    }
}

impl Shortage {
    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.active + self.reserved + self.elsewhere)
    }
}

/// It follows from the memory that is installed and not from what is free, so that what fits today fits tomorrow.
fn host_limit() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        let Ok(mut system) = System::new() else { return UNSET / 2 };
        system.refresh_memory();
        let ours = sysinfo::get_current_pid().ok().filter(|_| cfg!(target_os = "linux")).and_then(|us| {
            let nothing = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[us]), false, nothing);
            system.process(us)?.cgroup_limits()
        });
        let group = ours.or_else(|| system.cgroup_limits()).map(|limits| limits.total_memory);
        usize::try_from(default_limit(system.total_memory(), group)).unwrap_or(UNSET - 1)
    })
}

/// The system and other programs keep a third of the machine, up to 16 GiB. In a control group, which other programs
/// are outside of, the rest of this process keeps a quarter.
fn default_limit(installed: u64, group: Option<u64>) -> u64 {
    let share = |total: u64, kept: u64| total - (total / kept).min(16 << 30);
    let machine = if installed == 0 { u64::MAX / 2 } else { share(installed, 3) };
    group.filter(|&bytes| bytes > 0).map_or(machine, |bytes| machine.min(share(bytes, 4)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_leaves_room_for_others() {
        const GIB: u64 = 1 << 30;
        assert_eq!(default_limit(24 * GIB, None), 16 * GIB);
        assert_eq!(default_limit(24 * GIB, Some(24 * GIB)), 16 * GIB);
        assert_eq!(default_limit(128 * GIB, None), 112 * GIB);
        assert_eq!(default_limit(128 * GIB, Some(4 * GIB)), 3 * GIB);
        assert_eq!(Budget::new(Home::Card(Some(1000))).limit(), 900);
        assert_eq!([1000, usize::MAX].map(|most| Budget::new(Home::Host(Some(most))).limit()), [1000, host_limit()]);
    }

    #[test]
    fn devices_in_host_memory_share_a_limit_unless_they_have_their_own() {
        let [cpu, unified, card] = [Home::Host(None), Home::Host(None), Home::Card(Some(1 << 30))].map(Budget::new);
        let claim = cpu.claim(host_limit() / 2);
        assert!(unified.admit(host_limit() / 4 * 3, 0, 0).is_err());
        assert_eq!(card.available(), card.limit());
        unified.set_limit(Some(Bytes(1000)));
        assert_eq!(unified.available(), 1000);
        unified.set_limit(None);
        drop(claim);
        assert!(unified.admit(host_limit() / 4 * 3, 0, 0).is_ok());
        assert_eq!((cpu.held(), cpu.peak()), (0, host_limit() / 2));
    }
}
