//! The settings of a CPU device.

/// More threads than any processor has would only waste memory.
const MAX_THREADS: usize = 1024;

/// How a [`Cpu`](crate::Cpu) runs. The default is the fastest.
#[derive(Clone, Debug)]
pub struct CpuOptions {
    pub(crate) threads: usize,
    pub(crate) simd: bool,
    pub(crate) fuse: bool,
    pub(crate) poison: bool,
    pub(crate) plant_fault: bool,
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self { threads: available_cores(), simd: true, fuse: true, poison: false, plant_fault: false }
    }
}

impl CpuOptions {
    /// The most threads that work on one kernel, the caller's included. 0 means the default: one for each core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: if threads == 0 { available_cores() } else { threads.min(MAX_THREADS) }, ..self }
    }

    /// Whether to use the widest vector instructions that the processor has, or else portable code.
    #[must_use]
    pub fn simd(self, simd: bool) -> Self {
        Self { simd, ..self }
    }

    /// Whether neighbouring operations may share one kernel.
    #[must_use]
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// Fills outputs, scratch memory and padding with NaN before each run, and fails a run that writes to padding.
    #[doc(hidden)]
    #[must_use]
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Makes `tanh` too large by one part in a thousand, to show that a check notices.
    #[doc(hidden)]
    #[must_use]
    pub fn plant_fault(self, plant_fault: bool) -> Self {
        Self { plant_fault, ..self }
    }
}

fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
}
