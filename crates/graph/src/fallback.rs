//! Internal: whether the CPU may run a graph for which a GPU has no working kernel.
//!
//! It may where Tinsmith chose the GPU. Where the user named it, such a graph is an error.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// One GPU's permits, and how many of its graphs the CPU has run.
#[derive(Debug, Default)]
pub struct CpuFallback {
    permits: AtomicUsize,
    runs: AtomicUsize,
}

/// While this lasts, the CPU runs what the GPU cannot.
#[derive(Debug)]
pub struct FallbackPermit {
    fallback: Arc<CpuFallback>,
    runs_before: usize,
}

impl CpuFallback {
    pub fn permit(self: &Arc<Self>) -> FallbackPermit {
        self.permits.fetch_add(1, Relaxed);
        FallbackPermit { fallback: self.clone(), runs_before: self.runs.load(Relaxed) }
    }

    pub fn is_permitted(&self) -> bool {
        self.permits.load(Relaxed) > 0
    }

    pub fn count_run(&self) {
        self.runs.fetch_add(1, Relaxed);
    }
}

impl FallbackPermit {
    /// Whether the CPU has stood in for the GPU since this was given.
    pub fn was_used(&self) -> bool {
        self.fallback.runs.load(Relaxed) != self.runs_before
    }
}

impl Drop for FallbackPermit {
    fn drop(&mut self) {
        self.fallback.permits.fetch_sub(1, Relaxed);
    }
}
