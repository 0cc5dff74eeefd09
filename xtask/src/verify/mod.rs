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
mod memory;
mod metal;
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

#[derive(clap::Args)]
pub struct Arguments {
    /// The devices to check. Without this: the CPU, and the GPU if there is one.
    #[arg(long, value_enum)]
    device: Option<targets::Choice>,
    /// Adds the largest shapes and the known faults, and runs more in each of the GPU's configurations.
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
    /// Runs only the cases whose names contain this.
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
    cases.retain(|case| (arguments.long || !case.long) && case.name().contains(filter));
    let measures_memory = arguments.long && memory::NAME.contains(filter);
    let mut trials = faults::trials(&processors);
    trials.retain(|trial| arguments.long && trial.name().contains(filter));
    if cases.is_empty() && trials.is_empty() && !measures_memory {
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

    report.extend(in_parallel(&trials, |trial| vec![trial.run()]));

    let columns = ["reference"].into_iter().chain(targets.iter().map(|target| target.name));
    report.print(&columns.collect::<Vec<_>>());
    Ok(if report.failed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Works through the items on every core.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Vec<Finding> + Sync) -> Vec<Finding> {
    let next = AtomicUsize::new(0);
    let share = || std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).flat_map(&work).collect();
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        workers.into_iter().flat_map(|worker| -> Vec<_> { worker.join().expect("a check panicked") }).collect()
    })
}
