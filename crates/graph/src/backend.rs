//! Internal: what a device must do.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::budget::Budget;
use crate::fallback::CpuFallback;
use crate::graph::Graph;
pub use crate::host_data::HostData;
use crate::timing::Timer;
use crate::tuning::Tunable;
use crate::{DType, Result, plan};

/// A back end's own handle to device memory, which returns to its pool when the last clone is dropped.
pub type Buffer = Arc<dyn Any + Send + Sync>;

/// The number of `i32` words in a fault record: site, index, limit and a spare. See [`crate::func::Func::Check`].
pub const FAULT_WORDS: usize = 4;

/// A part of a buffer to bring to the host.
pub struct Download<'a> {
    pub buffer: &'a Buffer,
    pub dtype: DType,
    /// In elements; never empty. For a quantized type it starts at 0.
    pub range: Range<usize>,
}

/// What a device is.
#[derive(Clone, Debug)]
pub struct Description {
    pub is_gpu: bool,
    /// A GPU that is imitated on the CPU.
    pub is_software: bool,
    /// The adapter or the processor, such as `Apple M1`.
    pub name: String,
    /// How it is driven, such as `Metal`, `Vulkan` or `AVX2, 2 threads`.
    pub api: String,
}

/// Counters since the device was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Bytes in buffers that tensors or running plans hold.
    pub active_bytes: usize,
    /// Bytes kept in pools for reuse.
    pub cached_bytes: usize,
    /// The most that `active_bytes` has been.
    pub peak_bytes: usize,
    /// Dispatches on a GPU; kernels on the CPU.
    pub dispatches: u64,
    /// Shaders compiled.
    pub shaders: u64,
}

/// A device. Any thread may call it, and calls take effect in the order in which they were made.
pub trait Backend: Send + Sync {
    fn description(&self) -> &Description;

    /// Copies at least one element to the device.
    fn upload(&self, data: HostData) -> Result<Buffer>;

    /// Waits for earlier work and copies the parts to the host, in one round trip.
    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>>;

    /// Prepares a graph to be run many times. The result holds no tensor memory between runs.
    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>>;

    /// Waits until all earlier work has run.
    fn wait(&self) -> Result<()>;

    fn counters(&self) -> Counters;

    /// Its account of memory, if it keeps one.
    fn budget(&self) -> Option<&Budget> {
        None
    }

    /// Refuses a new buffer of this size if it would pass the limit, as [`upload`](Self::upload) would.
    fn admit(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Gives the cached memory back to the system.
    fn free_cache(&self) {}

    /// Starts the peaks again from what is held now.
    fn reset_peak(&self) {}

    /// What it plans graphs with, if it plans them.
    fn planner(&self) -> Option<plan::Options> {
        None
    }

    /// Its tuning, if it has one.
    fn tunable(&self) -> Option<&dyn Tunable> {
        None
    }

    /// Who lets the CPU run the graphs that this device cannot, if there can be such graphs.
    fn cpu_fallback(&self) -> Option<&Arc<CpuFallback>> {
        None
    }
}

/// A compiled graph. Several threads may run it at once.
pub trait Executable: Send + Sync {
    /// Runs the graph, or promises to, and returns a buffer for each of [`Graph::outputs`].
    ///
    /// `inputs` follow [`Graph::inputs`]; one that is not held may be overwritten and returned as an output.
    /// `fault` is an uploaded record of [`FAULT_WORDS`] integers, which the run may change.
    /// After an error the inputs are untouched, unless the device itself is lost.
    fn run(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer) -> Result<Vec<Buffer>>;

    /// As [`run`](Self::run), telling `timer` how long each kernel took.
    fn run_timed(
        &self,
        inputs: &[Buffer],
        args: &[u32],
        fault: &Buffer,
        _timer: Arc<dyn Timer>,
    ) -> Result<Vec<Buffer>> {
        self.run(inputs, args, fault)
    }

    /// The bytes that a run takes beside its inputs.
    fn needs(&self) -> usize {
        0
    }
}

/// Lets a check keep a handle to the back end that it gives to a device.
impl<B: Backend + ?Sized> Backend for Arc<B> {
    fn description(&self) -> &Description {
        (**self).description()
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        (**self).upload(data)
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        (**self).download(parts)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        (**self).compile(graph)
    }

    fn wait(&self) -> Result<()> {
        (**self).wait()
    }

    fn counters(&self) -> Counters {
        (**self).counters()
    }

    fn budget(&self) -> Option<&Budget> {
        (**self).budget()
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        (**self).admit(bytes)
    }

    fn free_cache(&self) {
        (**self).free_cache();
    }

    fn reset_peak(&self) {
        (**self).reset_peak();
    }

    fn planner(&self) -> Option<plan::Options> {
        (**self).planner()
    }

    fn tunable(&self) -> Option<&dyn Tunable> {
        (**self).tunable()
    }

    fn cpu_fallback(&self) -> Option<&Arc<CpuFallback>> {
        (**self).cpu_fallback()
    }
}
