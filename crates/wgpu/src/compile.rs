//! From a graph to something that runs, whatever the driver makes of our shaders.
//!
//! A step whose shader does not compile, or whose self-test fails, is lowered again in a plainer [`Form`]. When no form
//! is left, the CPU runs the graph if that is permitted, and otherwise the graph is an error.

use std::sync::Arc;

use tinsmith_graph::backend::Executable;
use tinsmith_graph::fallback::CpuFallback;
use tinsmith_graph::graph::Graph;
use tinsmith_graph::plan::Plan;
use tinsmith_graph::{ErrorKind, Result};

use crate::adapter::Opened;
use crate::engine::Compiled;
use crate::lower::{Form, Lowered, Target, check_bindings};
use crate::on_cpu::{OnCpu, StandIn};
use crate::pipelines::Ready;
use crate::self_test::SelfTests;
use crate::warnings::{Refusal, Remedy, Warnings};
use crate::{Gpu, GpuOptions};

pub(crate) struct Safeguards {
    pub self_tests: SelfTests,
    pub warnings: Warnings,
    pub fallback: Arc<CpuFallback>,
    stand_in: StandIn,
}

impl Safeguards {
    pub fn new(opened: &Opened, options: &GpuOptions) -> Self {
        let (fallback, stand_in) = Default::default();
        let warnings = Warnings::new(&opened.description.name);
        Self { self_tests: SelfTests::new(opened, options), warnings, fallback, stand_in }
    }
}

pub(crate) fn compile(gpu: &Gpu, graph: &Graph, target: &Target) -> Result<Box<dyn Executable>> {
    let shared = &gpu.engine.shared;
    shared.health.check()?;
    let plan = Plan::new(graph, &target.planner);
    // A plan that cannot run is refused before any shader is written or compiled.
    plan.slots.iter().try_for_each(|&bytes| shared.pool.check_size(bytes))?;
    shared.pool.admit(shared.pool.footprint(&plan.slots[plan.inputs..]))?;

    let targets = Form::ALL.map(|form| Target { form, ..target.clone() });
    let (mut forms, mut survived) = (vec![target.form; plan.steps.len()], Vec::new());
    loop {
        let lowered = Lowered::new(&plan, |step| &targets[*forms.get(step).unwrap_or(&target.form) as usize]);
        let mut refusals = match attempt(gpu, &plan, lowered)? {
            Ok(compiled) => {
                for (safeguards, refusal) in gpu.safeguards.iter().cycle().zip(&survived) {
                    safeguards.warnings.print(refusal, Remedy::Plainer);
                }
                return Ok(Box::new(compiled));
            }
            Err(refusals) => refusals,
        };
        refusals.sort_by_key(|&(step, _)| step);
        refusals.dedup_by_key(|&mut (step, _)| step);
        for (step, refusal) in refusals {
            let Some(safeguards) = &gpu.safeguards else { return Err(refusal.into_error()) };
            match forms[step].plainer() {
                Some(form) => forms[step] = form,
                None if safeguards.fallback.is_permitted() => {
                    safeguards.warnings.print(&refusal, Remedy::Cpu);
                    let (cpu, fallback) = (&safeguards.stand_in, &safeguards.fallback);
                    return Ok(Box::new(OnCpu::new(graph, shared, cpu, fallback, refusal.into_error())?));
                }
                None => return Err(refusal.into_error()),
            }
            survived.push(refusal);
        }
    }
}

/// The steps that cannot run as they were lowered, each with a reason.
type Refusals = Vec<(usize, Refusal)>;

fn attempt(gpu: &Gpu, plan: &Plan, lowered: Lowered<'_>) -> Result<Result<Compiled, Refusals>> {
    let (Lowered { scratch, launches, cases, .. }, engine) = (lowered, &gpu.engine);
    let (pool, scratch) = (&engine.shared.pool, scratch.sizes());
    scratch.iter().try_for_each(|&bytes| pool.check_size(bytes))?;
    let slots = [&plan.slots[..], &[0], &scratch].concat();
    launches.iter().try_for_each(|launch| check_bindings(&gpu.opened.target, launch, &slots))?;
    pool.admit(pool.footprint(plan.slots[plan.inputs..].iter().chain(&scratch)))?;

    let self_tests = gpu.safeguards.as_ref().map(|safeguards| &safeguards.self_tests);
    let failed = || -> Refusals {
        let each = cases.iter().enumerate().flat_map(|(step, cases)| cases.iter().map(move |case| (step, case)));
        each.filter_map(|(step, case)| Some((step, self_tests?.failure(case)?))).collect()
    };
    let untried = self_tests.map(|tests| (tests, tests.untried(&gpu.target(), cases.iter().flatten())));
    if let known @ [_, ..] = &failed()[..] {
        return Ok(Err(known.to_vec()));
    }
    let prepare = || engine.pipelines.compile(launches.iter().map(|(source, _)| source));
    let pipelines = match untried.filter(|(_, untried)| !untried.is_empty()) {
        Some((tests, untried)) => side_by_side(prepare, || tests.run(&gpu.opened, &untried))?,
        None => prepare()?,
    };
    engine.shared.health.check()?;

    let (mut ready, mut refusals) = (Vec::new(), Vec::new());
    for (pipeline, (source, launch)) in pipelines.into_iter().zip(launches) {
        match pipeline {
            Ok(pipeline) => ready.push(Ready { pipeline, launch }),
            Err(error) if error.kind() == ErrorKind::Memory => return Err(error),
            Err(error) => refusals.push((launch.step, Refusal::not_compiled(&source.name, &error))),
        }
    }
    refusals.extend(failed());
    Ok(if refusals.is_empty() { Ok(Compiled::new(&engine.shared, plan, &scratch, ready)) } else { Err(refusals) })
}

/// Both spend their time in the driver's compiler, which has cores to spare for a few shaders.
fn side_by_side<T>(main: impl FnOnce() -> Result<T>, other: impl Fn() -> Result<()> + Sync) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("tinsmith-self-test".into()).spawn_scoped(scope, &other);
        let value = main();
        match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            Err(_) => other()?,
        }
        value
    })
}
