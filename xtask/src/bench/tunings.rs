//! `cargo xtask tuning`: how near the probe and `tune` come to the row that was tuned by hand on an H100.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use tinsmith::prelude::*;
use tinsmith_graph::tuning::Tunable;
use tinsmith_wgpu::{Gpu, GpuOptions, Start};

use super::timing::FEW_STEPS;
use super::workloads::{Name, Shapes};
use super::{Floats, training, word};

/// The tunings take turns, and the least time of each counts, so that a slow spell of the host falls on none alone.
const ROUNDS: usize = 2;
const BLOCKS: usize = 2;
const BLOCK_SECONDS: f64 = 0.15;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time.
    #[arg(value_enum, default_values = ["cnn", "resnet50", "bert"])]
    workloads: Vec<Name>,
    /// One or both, with a comma between.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "f32,mixed")]
    precision: Vec<Floats>,
    /// The rows to start from, with the driver not asked for the cores.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "apple,wrong")]
    from: Vec<Row>,
    /// Also times each of those rows with the probe's cores and nothing else of it.
    #[arg(long)]
    cores_only: bool,
    /// The seconds that each `tune` may take.
    #[arg(long, default_value_t = 60)]
    time_limit: u64,
    /// Prints each tuning on stderr.
    #[arg(long)]
    tables: bool,
    /// Also profiles each job with each tuning, and writes the profiles to folders in this one.
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Row {
    Apple,
    Wrong,
}

/// A tuning, and the most that its time may be over the hand-tuned row's.
struct Column {
    name: String,
    tuning: String,
    target: f64,
}

/// No store is read or written.
fn options() -> GpuOptions {
    GpuOptions::default().allow_software(true).cache_folder(None)
}

fn columns(arguments: &Arguments) -> Result<Vec<Column>> {
    let gpu = Gpu::open(&options())?;
    let mut columns = Vec::new();
    let mut add = |name: String, tuning, target| columns.push(Column { name, tuning, target });
    add("by hand".into(), gpu.hand_tuning(), f64::INFINITY);
    add("default".into(), gpu.tuning(), 1.03);
    for &row in &arguments.from {
        let start = if matches!(row, Row::Apple) { Start::Apple } else { Start::Wrong };
        let (name, gpu) = (word(row), Gpu::open(&options().start_from(start))?);
        let (setup, began) = (gpu.setup(), Instant::now());
        let tuned = gpu.tune(Duration::from_secs(arguments.time_limit), &mut |_| Ok(()))?;
        println!(
            "from {name}: the probe took {:.3} s, and found {} cores and the row `{}`; tune took {:.1} s, measured {} \
             tiles, refused {} and had no time for {}",
            setup.probing.as_secs_f64(),
            setup.cores,
            setup.tuning,
            began.elapsed().as_secs_f64(),
            tuned.measured,
            tuned.refused.len(),
            tuned.unmeasured,
        );
        if arguments.cores_only {
            add(format!("{name}, cores only"), gpu.starting_tuning(), f64::INFINITY);
        }
        add(format!("{name}, probed"), gpu.tuning(), 1.25);
        add(format!("{name}, tuned"), tuned.tuning, 1.05);
    }
    Ok(columns)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let columns = &columns(arguments)?;
    for Column { name, tuning, .. } in columns.iter().filter(|_| arguments.tables) {
        eprintln!("{name}:\n{tuning}");
    }
    let jobs = arguments.workloads.iter().flat_map(|&name| arguments.precision.iter().map(move |&it| (name, it)));
    let jobs = Vec::from_iter(jobs);
    // Shaders are compiled side by side, and then each job has the GPU to itself.
    let turns = &Turns { ready: Barrier::new(jobs.len()), timing: Mutex::new(()) };
    let met = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            jobs.iter().map(|&job| scope.spawn(move || compare(job, columns, turns, arguments.profile.as_deref()))),
        );
        threads.into_iter().map(|thread| thread.join().expect("a job panicked")).collect::<Result<Vec<_>>>()
    })?;
    Ok(if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Turns {
    ready: Barrier,
    timing: Mutex<()>,
}

/// Waits for the other jobs when it is dropped, so that one that fails does not keep them waiting.
struct Arrival<'a>(&'a Barrier);

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// Prints a job's times, and says whether they meet their targets. Equal tunings are timed once.
fn compare((name, floats): (Name, Floats), columns: &[Column], turns: &Turns, profiles: Option<&Path>) -> Result<bool> {
    let arrival = Arrival(&turns.ready);
    let device = Device::from_backend(Gpu::open(&options().safeguards(false))?);
    device.make_current();
    let Some(workload) = name.workload(Shapes { nearby: false })? else {
        return Err(tinsmith::tensor::Error::new(
            tinsmith::tensor::ErrorKind::Argument,
            word(name),
            "it trains nothing",
        ));
    };
    let mut train = training::fit(&workload, if floats == Floats::Mixed { Precision::Mixed } else { Precision::F32 });
    let few = workload.data(FEW_STEPS)?;
    let first_alike = |column: &Column| columns.iter().position(|it| it.tuning == column.tuning).unwrap_or_default();
    let distinct = || columns.iter().enumerate().filter(|&(at, column)| first_alike(column) == at);
    for (_, column) in distinct() {
        let _kept = device.keep_tuning_as(&column.tuning)?;
        train(&few)?;
    }
    drop(arrival);

    let _turn = turns.timing.lock();
    let mut seconds = |data: &Dataset| {
        let start = Instant::now();
        train(data).map(|_| start.elapsed().as_secs_f64() * workload.batch_size as f64 / data.len() as f64)
    };
    seconds(&few)?;
    let data = workload.data(((BLOCK_SECONDS / seconds(&few)?).ceil() as usize).max(FEW_STEPS))?;
    let mut times = vec![f64::INFINITY; columns.len()];
    for (at, column) in (0..ROUNDS).flat_map(|_| distinct()) {
        let _kept = device.keep_tuning_as(&column.tuning)?;
        // The first block also makes the plans.
        for _ in 0..=BLOCKS {
            times[at] = times[at].min(seconds(&data)?);
        }
        if let Some(folder) = profiles {
            let own = format!("{}-{}-{}", word(name), word(floats), column.name.replace(", ", "-").replace(' ', "-"));
            profile(|| seconds(&few))?.1.write(folder.join(own))?;
        }
    }
    let ratio = |column| times[first_alike(column)] / times[0];
    let cell = |column| {
        let miss = if ratio(column) > column.target { " MISSED" } else { "" };
        let same = if first_alike(column) == 0 { " (the same tuning)" } else { "" };
        format!("{} {:.3}{same}{miss}", column.name, ratio(column))
    };
    let cells = Vec::from_iter(columns[1..].iter().map(cell)).join("; ");
    println!("{} {}: by hand {:.3} ms a step; {cells}", word(name), word(floats), 1e3 * times[0]);
    Ok(columns.iter().all(|column| ratio(column) <= column.target))
}
