//! `cargo xtask verify`: every kernel on every device, against the reference back end.
//!
//! To check a new operation, add a line to a file in `cases/`.

mod bounds;
mod case;
mod cases;
mod check;
mod compare;
mod faults;
mod input;
mod ir;
pub mod m1;
mod memory;
mod metal;
mod metal_compiler;
mod report;
mod targets;
mod translate;

use std::collections::BTreeMap;
use std::error::Error;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use report::{Finding, Report};
use tinsmith_tests::Processor;

/// The tests by which a GPU proves itself to its user. None may fail on a sound one.
const SELF_TESTS: &str = "self-tests";

#[derive(clap::Args)]
pub struct Arguments {
    /// The devices to check. Without this: the CPU, and the GPU if there is one.
    #[arg(long, value_enum)]
    device: Option<targets::Choice>,
    /// Adds the largest shapes, the known faults and the self-tests, runs more in each of the GPU's configurations, and
    /// compiles every shader's Metal source and not a sample.
    #[arg(long)]
    long: bool,
    /// Leaves the check of every index out of the M1's shaders, for a driver that is slow to compile them.
    #[arg(long)]
    no_bounds: bool,
    /// Prints each case and its time as it ends.
    #[arg(long, short)]
    verbose: bool,
    /// Makes one kernel of each back end slightly wrong, to show that the checks can fail.
    #[arg(long, hide = true)]
    plant_fault: bool,
    /// Runs one known fault in this process.
    #[arg(long, hide = true)]
    fault: Option<String>,
    /// Runs only the cases whose names contain this. `Metal source` only compiles that.
    filter: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    if let Some(name) = &arguments.fault {
        return faults::run_here(name).map(|()| ExitCode::SUCCESS);
    }
    let targets = targets::open(arguments)?;
    let mut processors: Vec<_> =
        targets.iter().map(|target| if target.gpu.is_some() { Processor::Gpu } else { Processor::Cpu }).collect();
    processors.dedup();

    let filter = arguments.filter.as_deref().unwrap_or("");
    let mut cases = cases::all();
    cases.retain(|case| arguments.long || !case.long);
    let compiles_all = filter.is_empty() || filter == metal_compiler::NAME;
    let unfiltered = if compiles_all { m1::shaders(&cases, true)? } else { Vec::new() };
    cases.retain(|case| case.name().contains(filter));
    let runs_self_tests = arguments.long && SELF_TESTS.contains(filter);
    let measures_memory = arguments.long && memory::NAME.contains(filter);
    let mut trials = faults::trials(&processors);
    trials.retain(|trial| arguments.long && trial.name().contains(filter));
    if cases.is_empty() && trials.is_empty() && !(measures_memory || runs_self_tests || compiles_all) {
        return Err(format!("no case has `{filter}` in its name; some exist only with --long").into());
    }
    targets.iter().for_each(|target| println!("{:<14}{}", target.name, target.device));

    // The largest first, so that none is left to run alone at the end.
    cases.sort_by_key(|case| std::cmp::Reverse(case.elements()));
    let mut report = Report::default();
    report.extend(in_parallel(&cases, |case| {
        let start = Instant::now();
        let findings = catch_unwind(AssertUnwindSafe(|| check::case(case, &targets)))
            .unwrap_or_else(|_| vec![Finding::new(&case.kernel, "reference", case.name(), Err("panicked".into()))]);
        if arguments.verbose {
            eprintln!("{:7.2} s  {}", start.elapsed().as_secs_f32(), case.name());
        }
        findings
    }));

    if measures_memory {
        report.extend(targets.iter().filter_map(memory::check).collect::<Vec<_>>());
    }

    // Each shader once, with whether an M1 would be given it.
    let mut shaders = BTreeMap::<_, bool>::new();
    for target in &targets {
        for shader in target.gpu.iter().flat_map(|gpu| gpu.shaders()) {
            *shaders.entry(shader).or_default() |= target.as_m1;
        }
    }
    report.extend(in_parallel(&Vec::from_iter(shaders), |((name, wgsl), as_m1)| translate::shader(name, wgsl, *as_m1)));

    if let Some(compiler) = metal_compiler::Compiler::find()? {
        let mut shaders = if compiles_all { unfiltered } else { m1::shaders(&cases, false)? };
        if !arguments.long {
            shaders = metal_compiler::sample(shaders);
        }
        report.extend(compiler.check(&shaders));
        if compiles_all {
            report.extend(metal_compiler::coverage(&shaders));
        }
    }

    for target in targets.iter().filter(|target| runs_self_tests && ["gpu", targets::M1].contains(&target.name)) {
        for (name, complaint) in target.gpu.as_ref().map_or(Ok(Vec::new()), |gpu| gpu.run_all_self_tests())? {
            report.extend(vec![Finding::new(SELF_TESTS, target.name, name, complaint.map_or(Ok(0.0), Err))]);
        }
    }

    report.extend(in_parallel(&trials, |trial| vec![trial.run()]));

    let columns = ["reference"].into_iter().chain(targets.iter().map(|target| target.name));
    report.print(&columns.collect::<Vec<_>>());
    Ok(if report.failed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Works through the items on every core.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Vec<R> + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).flat_map(&work).collect();
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        workers.into_iter().flat_map(|worker| -> Vec<_> { worker.join().expect("a check panicked") }).collect()
    })
}
