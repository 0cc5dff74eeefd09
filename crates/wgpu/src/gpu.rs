//! The back end as its callers see it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::budget::Budget;
use tinsmith_graph::fallback::CpuFallback;
use tinsmith_graph::graph::Graph;
use tinsmith_graph::tuning::Tunable;
use tinsmith_graph::{DType, Result, plan};

use crate::adapter::{self, Opened};
use crate::compile::Safeguards;
use crate::engine::Engine;
use crate::health::Fault;
use crate::lower::Target;
use crate::patience::Patience;
use crate::tuning::Tuning;
use crate::{GpuOptions, Tile};

/// An open GPU.
pub struct Gpu {
    pub(crate) opened: Opened,
    forced_tile: Mutex<Option<(Tile, usize)>>,
    pub(crate) tuning: Mutex<&'static Tuning>,
    pub(crate) safeguards: Option<Safeguards>,
    /// Last, so that it is the device's thread that drops the queue.
    pub(crate) engine: Engine,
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
        let safeguards = options.safeguards.then(|| Safeguards::new(&opened, options));
        Ok(Self { safeguards, ..Self::on(opened, options)? })
    }

    /// With memory, shaders and a thread of its own, and no safeguards.
    pub(crate) fn on(opened: Opened, options: &GpuOptions) -> Result<Self> {
        let (engine, tuning) = (Engine::start(&opened, options)?, Mutex::new(opened.target.tuning));
        Ok(Self { engine, opened, tuning, forced_tile: Mutex::default(), safeguards: None })
    }

    /// Internal: the warnings that it has printed about kernels that do not work here.
    #[doc(hidden)]
    pub fn warnings(&self) -> Vec<String> {
        self.safeguards.iter().flat_map(|safeguards| safeguards.warnings.printed()).collect()
    }

    /// Internal: how many self-tests it has run, as their verdicts were not stored.
    #[doc(hidden)]
    pub fn self_tests_run(&self) -> usize {
        self.safeguards.as_ref().map_or(0, |safeguards| safeguards.self_tests.count_run())
    }

    /// Internal: runs a self-test of every kind, in every form, and gives each one's name and any complaint.
    #[doc(hidden)]
    pub fn run_all_self_tests(&self) -> Result<Vec<(String, Option<String>)>> {
        crate::self_test::run_all(&self.opened)
    }

    /// Internal: the name and the WGSL of each cached shader; with `keep_shaders`, of all that were ever compiled.
    #[doc(hidden)]
    pub fn shaders(&self) -> Vec<(String, String)> {
        self.engine.pipelines.sources()
    }

    /// Internal: how many submissions have gone to the device.
    #[doc(hidden)]
    pub fn submissions(&self) -> u64 {
        self.engine.shared.submissions.load(Ordering::Relaxed)
    }

    /// Internal: waits for earlier work, and then lets a fault happen. `None` ends one that the device survives.
    #[doc(hidden)]
    pub fn inject(&self, fault: Option<Fault>) -> Result<()> {
        self.wait()?;
        if fault == Some(Fault::LostDevice) {
            self.opened.device.destroy();
        }
        self.engine.shared.health.inject(fault);
        Ok(())
    }

    /// Internal: how long one submission or one shader may take from now on.
    #[doc(hidden)]
    pub fn set_patience(&self, patience: Duration) {
        self.engine.shared.health.set_patience(Patience(patience));
    }

    /// Internal: makes graphs that are compiled from now on use one tile, where it fits, and one number of splits
    /// for every product, to test or time them.
    #[doc(hidden)]
    pub fn force_tile(&self, tile: Option<(Tile, usize)>) {
        *self.forced_tile.lock() = tile;
    }

    /// Internal: the size of the cooperative matrices that take `dtype`, if there are any and they pass their test.
    #[doc(hidden)]
    pub fn matrix_size(&self, dtype: DType) -> Option<usize> {
        self.target().matrices(dtype).map(|matrices| matrices.size)
    }

    /// Internal: compiles a graph as if after [`Self::force_tile`].
    #[doc(hidden)]
    pub fn compile_with(&self, graph: &Graph, forced_tile: Option<(Tile, usize)>) -> Result<Box<dyn Executable>> {
        crate::compile::compile(self, graph, &Target { forced_tile, ..self.target() })
    }

    pub(crate) fn target(&self) -> Target {
        Target { tuning: *self.tuning.lock(), ..self.opened.target.clone() }
    }
}

impl Backend for Gpu {
    fn description(&self) -> &Description {
        &self.opened.description
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        self.engine.shared.upload(data)
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        self.engine.shared.download(parts)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        let forced_tile = *self.forced_tile.lock();
        self.compile_with(graph, forced_tile)
    }

    fn wait(&self) -> Result<()> {
        self.engine.shared.read(Vec::new()).map(drop)
    }

    fn counters(&self) -> Counters {
        let dispatches = self.engine.shared.dispatches.load(Ordering::Relaxed);
        Counters { dispatches, shaders: self.engine.pipelines.compiled(), ..self.engine.shared.pool.counters() }
    }

    fn budget(&self) -> Option<&Budget> {
        Some(&self.engine.shared.pool.budget)
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        self.engine.shared.pool.admit(self.engine.shared.pool.footprint([&bytes]))
    }

    fn free_cache(&self) {
        // A device that has failed says so at its next use.
        _ = self.engine.shared.free_cache();
    }

    fn reset_peak(&self) {
        self.engine.shared.pool.reset_peak();
    }

    fn planner(&self) -> Option<plan::Options> {
        Some(self.opened.target.planner)
    }

    fn tunable(&self) -> Option<&dyn Tunable> {
        Some(self)
    }

    fn cpu_fallback(&self) -> Option<&Arc<CpuFallback>> {
        self.safeguards.as_ref().map(|safeguards| &safeguards.fallback)
    }
}
