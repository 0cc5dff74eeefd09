//! Devices, and the one on which this thread creates tensors.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::backend::{Backend, Description};
use tinsmith_graph::fallback::FallbackPermit;
use tinsmith_graph::fork::Process;

use crate::record::Finally;
use crate::runtime::{self, Plans};
use crate::{DeviceChoice, Error, Result, choice, scopes};

/// A CPU or a GPU. Clones are the same device.
///
/// Operands must be on one device, and the result stays there: no tensor moves by itself.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub backend: Box<dyn Backend>,
    pub plans: Plans,
    pub kept: crate::limit::Shelf,
    pub runs: crate::tuning::Runs,
    process: Process,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Closing the back end would wait for threads that a forked child does not have.
        if !self.process.is_current() {
            std::mem::forget(std::mem::replace(&mut self.backend, Box::new(Cpu::new(&CpuOptions::default()))));
        }
    }
}

/// What a device has used and done since it was opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes that tensors and running work hold.
    pub active_bytes: usize,
    /// Bytes kept for reuse.
    pub cached_bytes: usize,
    /// The most that `active_bytes` has been, since the device was opened or [`Device::reset_peak`] was called.
    pub peak_bytes: usize,
    /// All that counts against the limit: active and cached bytes, staging, and buffers that wait to be freed.
    pub held_bytes: usize,
    /// The most that `held_bytes` has been, over the same time as `peak_bytes`.
    pub peak_held_bytes: usize,
    /// Dispatches on a GPU; kernels run on the CPU.
    pub dispatches: u64,
    /// Plans made. A steady loop makes no new ones.
    pub plans: u64,
    /// Shaders compiled.
    pub shaders: u64,
}

fn replace_current(device: Option<Device>) -> Option<Device> {
    scopes::with(|scopes| std::mem::replace(&mut scopes.device, device))
}

impl Device {
    /// The processor, with a thread for each core, or as many as `TINSMITH_THREADS` says.
    pub fn cpu() -> Self {
        static CPU: OnceLock<Device> = OnceLock::new();
        CPU.get_or_init(|| Self::from_backend(Cpu::new(&CpuOptions::default().threads(choice::threads())))).clone()
    }

    /// The best GPU, which is `gpu:0`. If there is only a software adapter it takes that, and
    /// [`Device::is_software`] says so.
    #[track_caller]
    pub fn gpu() -> Result<Self> {
        Self::gpu_at(choice::own_gpu())
    }

    /// The adapter that `tinsmith doctor` lists as `gpu:number`. Each is opened once, by whichever thread asks first.
    #[track_caller]
    pub fn gpu_at(number: usize) -> Result<Self> {
        let caller = std::panic::Location::caller();
        choice::named_gpu(number).map_err(|error| error.at(caller))
    }

    /// The device that `TINSMITH_DEVICE` names. If it names none: a real GPU if one can be opened, and otherwise the
    /// CPU, never a software adapter.
    ///
    /// If such a GPU turns out to have no working kernel for some work, the CPU does that work, and a warning says so.
    #[track_caller]
    pub fn auto() -> Result<Self> {
        DeviceChoice::Auto.open()
    }

    /// A new device, distinct from every other.
    #[doc(hidden)]
    pub fn from_backend(backend: impl Backend + 'static) -> Self {
        let (plans, kept, runs) = Default::default();
        let device =
            Self(Arc::new(Shared { backend: Box::new(backend), plans, kept, runs, process: Process::current() }));
        crate::limit::register(&device);
        device
    }

    /// Internal: lets the CPU run what this GPU cannot, for as long as the permit is kept.
    #[doc(hidden)]
    pub fn permit_cpu_fallback(&self) -> Option<FallbackPermit> {
        Some(self.0.backend.cpu_fallback()?.permit())
    }

    /// The device on which this thread creates tensors: the CPU, until another is made current.
    pub fn current() -> Self {
        scopes::with(|scopes| scopes.device.clone()).unwrap_or_else(Self::cpu)
    }

    /// Internal: whether this thread has made a device current.
    #[doc(hidden)]
    pub fn is_named() -> bool {
        scopes::with(|scopes| scopes.device.is_some())
    }

    /// Makes this the device on which this thread creates tensors.
    pub fn make_current(&self) {
        replace_current(Some(self.clone()));
    }

    /// Makes this the current device while `work` runs.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut outer = replace_current(Some(self.clone()));
        let _restore = Finally(|| drop(replace_current(outer.take())));
        work()
    }

    /// The adapter's or the processor's own name, such as `Apple M1`.
    pub fn name(&self) -> &str {
        &self.description().name
    }

    /// Whether this is a GPU, real or imitated.
    pub fn is_gpu(&self) -> bool {
        self.description().is_gpu
    }

    /// Whether this is a GPU imitated on the CPU, which is right but slow.
    pub fn is_software(&self) -> bool {
        self.description().is_software
    }

    /// Starts the work that this thread has queued here, without waiting for it.
    ///
    /// Reading a value and an optimizer's step do this. Call it in a loop that does neither, so that each turn
    /// reuses one plan.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        runtime::flush(self)
    }

    /// Runs the work that this thread has queued here, waits for it, and reports any failure in it.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        runtime::read(self, None)?;
        let _span = crate::watch::span(crate::watch::Activity::Read);
        self.0.backend.wait()
    }

    /// Memory and work so far.
    pub fn usage(&self) -> Usage {
        let (counters, budget) = (self.0.backend.counters(), self.0.backend.budget());
        Usage {
            active_bytes: counters.active_bytes,
            cached_bytes: counters.cached_bytes,
            peak_bytes: counters.peak_bytes,
            held_bytes: budget.map_or(0, |budget| budget.held()),
            peak_held_bytes: budget.map_or(0, |budget| budget.peak()),
            dispatches: counters.dispatches,
            plans: self.0.plans.made(),
            shaders: counters.shaders,
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.0.process.check()
    }

    fn description(&self) -> &Description {
        self.0.backend.description()
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// Reads `auto`, `cpu`, `gpu` or `gpu:N`, and opens that device.
impl std::str::FromStr for Device {
    type Err = Error;

    #[track_caller]
    fn from_str(name: &str) -> Result<Self> {
        DeviceChoice::from_str(name)?.open()
    }
}

/// Such as `GPU (Apple M1, Metal)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { is_gpu, is_software, name, api, .. } = self.description();
        let kind = match (is_gpu, is_software) {
            (false, _) => "CPU",
            (true, false) => "GPU",
            (true, true) => "software GPU",
        };
        write!(f, "{kind} ({name}, {api})")
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
