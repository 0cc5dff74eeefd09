//! Compiles and times kernels for `tune`, with memory and shaders apart from the user's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tinsmith_graph::backend::{Backend, Buffer, Executable, FAULT_WORDS, HostData};
use tinsmith_graph::budget::Home;
use tinsmith_graph::func::random;
use tinsmith_graph::plan::Plan;
use tinsmith_graph::timing::{Clock, Lap, Timer};
use tinsmith_graph::{Bytes, DType, ErrorKind, Result};

use crate::adapter::Opened;
use crate::build::Build;
use crate::engine::Compiled;
use crate::health::Health;
use crate::lower::{Launch, Lowered, Source, Target};
use crate::pipelines::Ready;
use crate::self_test::{Case, SelfTests};
use crate::{Gpu, GpuOptions};

/// The buffers of each type: as many as attention's gradients read.
const BUFFERS: usize = 5;
/// How many times a run repeats its kernels, to hide the cost of starting and of timing it.
const COPIES: usize = 4;
/// The host's clock times runs for about this long at once, which hides the wait for their end.
const BLOCK: Duration = Duration::from_millis(3);
const MOST_RUNS: u32 = 64;

pub(super) struct Bench {
    gpu: Gpu,
    operands: Vec<(DType, Vec<Buffer>)>,
    fault: Buffer,
    /// Whether the GPU has timestamps that need no pass of their own.
    has_timestamps: bool,
}

/// A graph as it would be dispatched.
pub(super) struct Draft {
    build: Build,
    plan: Plan,
    scratch: Vec<usize>,
    pub launches: Vec<(Source, Launch)>,
}

impl Draft {
    pub fn new(build: Build, target: &Target) -> Self {
        let plan = Plan::new(&build.graph, &target.planner);
        let Lowered { scratch, launches, .. } = Lowered::new(&plan, |_| target);
        let scratch = scratch.sizes();
        Self { build, plan, scratch, launches }
    }
}

pub(super) struct Trial {
    compiled: Compiled,
    inputs: Vec<Buffer>,
    args: Vec<u32>,
    /// The least time so far.
    pub seconds: Option<f64>,
}

#[derive(Default)]
struct Total(Mutex<Duration>);

impl Timer for Total {
    fn lap(&self, lap: Lap<'_>) {
        *self.0.lock() += lap.length;
    }
}

impl Bench {
    /// With operands of so many `elements`.
    pub fn new(opened: &Opened, types: &[DType], elements: usize) -> Result<Self> {
        let apart = Opened { health: Health::new(opened.health.patience()), home: Home::Card(None), ..opened.clone() };
        let gpu = Gpu::on(apart, &GpuOptions::default())?;
        // Room for results and split sums too. Without a limit the pool would keep a buffer of each size.
        let bytes = 4 * elements * (2 * BUFFERS + 12) + (64 << 20);
        gpu.budget().inspect(|budget| budget.set_limit(Some(Bytes(bytes))));
        // Not zeros, which draw less power, so that the GPU would run faster on them than on a model.
        let pattern = Vec::from_iter((0..65_521).map(|at| (2.0 * random(at, 7, 0) - 1.0).to_bits()));
        let upload = |&dtype: &DType| {
            let data = HostData::from_words(dtype, pattern.iter().copied().cycle().take(elements));
            Ok((dtype, (0..BUFFERS).map(|_| gpu.upload(data.clone())).collect::<Result<_>>()?))
        };
        let operands = types.iter().map(upload).collect::<Result<_>>()?;
        let fault = gpu.upload(HostData::I32(vec![0; FAULT_WORDS]))?;
        let has_timestamps = matches!(gpu.probe_clock()?, Some((Clock::InsidePasses, _)));
        Ok(Self { gpu, operands, fault, has_timestamps })
    }

    /// Why one of the cases fails its self-test, if any does.
    pub fn test(&self, target: &Target, cases: &[Case]) -> Result<Option<String>> {
        let (opened, options) = (&self.gpu.opened, GpuOptions::default().cache_folder(None));
        let tests = SelfTests::new(opened, &options);
        tests.run(opened, &tests.untried(target, cases.iter()))?;
        Ok(cases.iter().find_map(|case| tests.failure(case)).map(|refusal| refusal.reason))
    }

    /// The trials, or the driver's words about a shader that it refused.
    pub fn compile(&self, drafts: Vec<Draft>) -> Result<Result<Vec<Trial>, String>> {
        let engine = &self.gpu.engine;
        let sources = drafts.iter().flat_map(|draft| &draft.launches).map(|(source, _)| source);
        let mut pipelines = match engine.pipelines.compile(sources)?.into_iter().collect::<Result<Vec<_>>>() {
            Ok(pipelines) => pipelines.into_iter(),
            Err(error) if error.kind() == ErrorKind::Memory => return Err(error),
            Err(error) => return Ok(Err(format!("did not compile: {}", error.message()))),
        };
        let trial = |Draft { build, plan, scratch, launches }| {
            let ready =
                launches.into_iter().zip(&mut pipelines).map(|((_, launch), pipeline)| Ready { pipeline, launch });
            let ready = vec![Vec::from_iter(ready); COPIES].concat();
            let input = |(at, data): (usize, &HostData)| {
                let (_, buffers) = self.operands.iter().find(|(dtype, _)| *dtype == data.dtype())?;
                buffers.get(at).cloned()
            };
            let inputs = build.inputs.iter().enumerate().filter_map(input).collect();
            let mut compiled = Compiled::new(&engine.shared, &plan, &scratch, ready);
            compiled.is_one_lap = true;
            Trial { compiled, inputs, args: build.args, seconds: None }
        };
        Ok(Ok(drafts.into_iter().map(trial).collect()))
    }

    /// Times each trial once more. Other work on the GPU can only add to a time, so the least is kept.
    pub fn time(&self, trials: &mut [Trial]) -> Result<()> {
        let lengths = match self.has_timestamps {
            true => self.by_timestamps(trials)?,
            false => trials.iter().map(|trial| self.by_waiting(trial)).collect::<Result<_>>()?,
        };
        for (trial, length) in trials.iter_mut().zip(lengths) {
            let seconds = length.as_secs_f64().max(1e-9) / COPIES as f64;
            trial.seconds = Some(trial.seconds.map_or(seconds, |least| least.min(seconds)));
        }
        Ok(())
    }

    fn by_timestamps(&self, trials: &[Trial]) -> Result<Vec<Duration>> {
        let start = |trial: &Trial| {
            let total = Arc::new(Total::default());
            trial.compiled.run_timed(&trial.inputs, &trial.args, &self.fault, total.clone()).map(|_| total)
        };
        let totals = trials.iter().map(start).collect::<Result<Vec<_>>>()?;
        self.gpu.wait()?;
        Ok(totals.iter().map(|total| *total.0.lock()).collect())
    }

    fn by_waiting(&self, trial: &Trial) -> Result<Duration> {
        let block = |runs: u32| {
            let start = Instant::now();
            for _ in 0..runs {
                trial.compiled.run(&trial.inputs, &trial.args, &self.fault)?;
            }
            self.gpu.wait().map(|()| start.elapsed() / runs)
        };
        let runs = |seconds: f64| ((BLOCK.as_secs_f64() / seconds).ceil() as u32).clamp(1, MOST_RUNS);
        match trial.seconds {
            Some(seconds) => block(runs(seconds * COPIES as f64)),
            None => block(1).and_then(|first| if first < BLOCK { block(runs(first.as_secs_f64())) } else { Ok(first) }),
        }
    }
}
