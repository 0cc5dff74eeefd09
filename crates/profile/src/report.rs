//! A profile, as its users and `profile.json` see it.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use serde::Serialize;
use tinsmith_formats::write_atomically;
use tinsmith_graph::timing;
use tinsmith_tensor::watch::Phase;
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::log::{Log, milliseconds, ratio};
use crate::steps::{self, Busy};
use crate::{html, trace, verdict};

/// Fields may be added within a version, but none is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;
const MEMORY_SAMPLES: usize = 240;

/// What [`profile`](crate::profile) found. It prints as a table, and serializes as `profile.json`.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Profile {
    format_version: u32,
    /// The time that the profile covers.
    pub wall_ms: f64,
    /// Whether it covers only the start of the work, which had more than a million events.
    pub cut_short: bool,
    /// The verdict on the device whose steady steps took the longest. `None` if nothing ran.
    pub verdict: Option<Verdict>,
    /// Each device that ran anything, in the order of first use.
    pub devices: Vec<DeviceProfile>,
    /// The costliest first. They include the warm-up.
    pub kernels: Vec<Kernel>,
    #[serde(skip)]
    pub(crate) log: Arc<Log>,
}

/// One device's part in a profile.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceProfile {
    /// Such as `GPU (Apple M1, Metal)`.
    pub name: String,
    /// What its kernels were timed with.
    pub clock: Clock,
    /// All its steps.
    pub steps: usize,
    /// Those that are not warm-up: the first, and any that made a plan, unless most did.
    pub steady_steps: usize,
    /// The mean of the steady steps.
    pub step: StepTime,
    /// The part of a steady step in which a kernel was running, from 0 to 1.
    pub busy_share: f64,
    /// What holds its steady steps back. `None` if it had no step.
    pub verdict: Option<Verdict>,
    /// Its memory.
    pub memory: Memory,
}

/// What kernels are timed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Clock {
    /// The host's clock, for the CPU.
    Host,
    /// The GPU's timestamps, between the kernels of a pass.
    TimestampsInsidePasses,
    /// The GPU's timestamps, with a pass for each kernel, as on Apple's GPUs.
    TimestampsAtPassBoundaries,
    /// The host's clock, waiting for each kernel, on a GPU whose timestamps are missing or all zero.
    HostAroundSubmissions,
}

/// A step's time. The parts add up to `wall_ms`: what the thread does while a kernel runs counts for the device.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct StepTime {
    /// The whole.
    pub wall_ms: f64,
    /// Waiting for a batch.
    pub input_ms: f64,
    /// Your own code, and recording operations: all that is none of the others.
    pub host_ms: f64,
    /// Making plans and shaders.
    pub compile_ms: f64,
    /// Handing work to the device, and waiting for it to start.
    pub launch_ms: f64,
    /// Running kernels.
    pub device_ms: f64,
    /// Bringing values back.
    pub read_back_ms: f64,
}

/// What holds the steps back, and what to try.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// In a word.
    pub bound: Bound,
    /// In a sentence, with the figures.
    pub reason: String,
    /// The most promising first.
    pub advice: Vec<String>,
}

/// What holds the steps back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum Bound {
    /// The device waits for batches.
    #[serde(rename = "input-bound")]
    Input,
    /// Starting the work costs more than doing it.
    #[serde(rename = "overhead-bound")]
    Overhead,
    /// The device is busy with large kernels.
    #[serde(rename = "compute-bound")]
    Compute,
}

/// One kernel, for one layer and pass. A fused kernel belongs to the operation that does the most of its work.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// That operation, its sizes, and what is fused with it: `matmul 32×784×128 + add, maximum`.
    pub name: String,
    /// The layer's path. Empty outside any layer.
    pub layer: String,
    /// The part of the step.
    pub pass: Pass,
    /// The file and line that asked for it, if known.
    pub source: String,
    /// An index into [`Profile::devices`].
    pub device: usize,
    /// On a GPU, the shaders that it ran as.
    pub shaders: Vec<String>,
    /// How often it ran.
    pub calls: u64,
    /// The device's time in all its calls.
    pub total_ms: f64,
    /// Its part of all its device's kernels' time, from 0 to 1.
    pub share: f64,
    /// Billions of arithmetic operations a second.
    pub gflops: f64,
    /// Gigabytes a second, of the least that it must read and write.
    pub gb_per_s: f64,
}

/// A part of a training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pass {
    /// The forward pass, and all that is outside training.
    Forward,
    /// Gradients.
    Backward,
    /// The optimizer's step.
    Update,
}

/// A device's memory during a profile.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// Its limit.
    pub limit_bytes: usize,
    /// The most that tensors and running work held.
    pub peak_bytes: usize,
    /// The kinds of tensor that took the most, of those that the work at the peak used or made.
    pub largest_at_peak: Vec<LargeTensor>,
    /// Each is the highest in its part of the time.
    pub over_time: Vec<MemorySample>,
}

/// Tensors of one shape, whose names differ at most in their numbers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LargeTensor {
    /// A parameter's path, or the layer and operation that made it.
    pub name: String,
    /// The shape of each.
    pub shape: Vec<usize>,
    /// The type of the elements.
    pub dtype: String,
    /// How many there were.
    pub count: usize,
    /// The bytes of them all.
    pub bytes: usize,
}

/// Memory while some work ran.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct MemorySample {
    /// Since the profile began.
    pub at_ms: f64,
    /// What tensors and the work held.
    pub active_bytes: usize,
    /// With the cache and staging.
    pub held_bytes: usize,
}

impl Profile {
    pub(crate) fn from_log(log: Log) -> Self {
        let (kernels, all_steps) = (kernels(&log), steps::cut(&log));
        let device = |(index, known): (usize, &crate::log::DeviceLog)| {
            let steady = steps::steady(&all_steps, index);
            let step = steps::mean(&log, &Busy::new(&log, index), &steady);
            let memory = Memory {
                limit_bytes: known.limit,
                peak_bytes: known.peak,
                largest_at_peak: known.largest.clone(),
                over_time: memory_over_time(&log, index),
            };
            DeviceProfile {
                name: known.name.clone(),
                clock: Clock::of(known.clock),
                steps: all_steps.iter().filter(|step| step.device == index).count(),
                steady_steps: steady.len(),
                step,
                busy_share: ratio(step.device_ms, step.wall_ms),
                verdict: (!steady.is_empty()).then(|| verdict::judge(&log, index, &steady, &step, &kernels)),
                memory,
            }
        };
        let devices: Vec<_> = log.devices.iter().enumerate().map(device).collect();
        let time = |device: &DeviceProfile| device.step.wall_ms * device.steady_steps as f64;
        let verdict = devices.iter().max_by(|a, b| time(a).total_cmp(&time(b))).and_then(|it| it.verdict.clone());
        let (wall_ms, cut_short) = (milliseconds(log.end), log.is_cut_short);
        Self { format_version: FORMAT_VERSION, wall_ms, cut_short, verdict, devices, kernels, log: Arc::new(log) }
    }

    /// The page that [`write`](Self::write) calls `report.html`.
    pub fn to_html(&self) -> String {
        html::Page(self).to_string()
    }

    /// Writes `profile.json`, `trace.json` for Perfetto, and `report.html` into a folder, which is made if need be.
    #[track_caller]
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        if let Err(error) = fs::create_dir_all(folder) {
            return Err(Error::new(ErrorKind::Io, folder.display(), error));
        }
        let write = |name: &str, contents: &dyn Fn(&mut dyn io::Write) -> io::Result<()>| {
            write_atomically(folder.join(name), |file| contents(file))
        };
        let written = write("profile.json", &|file| Ok(serde_json::to_writer_pretty(file, self)?))
            .and_then(|()| write("trace.json", &|file| trace::write(&self.log, file)))
            .and_then(|()| write("report.html", &|file| write!(file, "{}", html::Page(self))));
        Ok(written?)
    }
}

fn kernels(log: &Log) -> Vec<Kernel> {
    let (mut times, mut totals) = (vec![0; log.rows.len()], vec![0; log.devices.len()]);
    for lap in &log.laps {
        times[lap.row as usize] += lap.time.end - lap.time.start;
        totals[log.rows[lap.row as usize].device] += lap.time.end - lap.time.start;
    }
    let kernels = log.rows.iter().zip(times).map(|(row, nanoseconds)| Kernel {
        name: row.name.to_string(),
        layer: row.layer.to_string(),
        pass: Pass::of(row.phase),
        source: row.line.map_or_else(String::new, |line| format!("{}:{}", line.file(), line.line())),
        device: row.device,
        shaders: row.shaders.clone(),
        calls: row.calls,
        total_ms: milliseconds(nanoseconds),
        share: ratio(nanoseconds as f64, totals[row.device] as f64),
        gflops: ratio(row.operations, nanoseconds as f64),
        gb_per_s: ratio(row.bytes, nanoseconds as f64),
    });
    let mut kernels: Vec<_> = kernels.collect();
    kernels.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    kernels
}

fn memory_over_time(log: &Log, device: usize) -> Vec<MemorySample> {
    let runs: Vec<_> = log.runs.iter().filter(|run| run.device == device).collect();
    let highest = runs.chunks(runs.len().div_ceil(MEMORY_SAMPLES).max(1)).map(|runs| MemorySample {
        at_ms: milliseconds(runs[0].end),
        active_bytes: runs.iter().map(|run| run.active_bytes).fold(0, usize::max),
        held_bytes: runs.iter().map(|run| run.held_bytes).fold(0, usize::max),
    });
    highest.collect()
}

impl StepTime {
    /// Each part, by name.
    pub(crate) fn parts(&self) -> [(&'static str, f64); 6] {
        let Self { input_ms, host_ms, compile_ms, launch_ms, device_ms, read_back_ms, .. } = *self;
        [
            ("input", input_ms),
            ("host", host_ms),
            ("compile", compile_ms),
            ("launch", launch_ms),
            ("device", device_ms),
            ("read-back", read_back_ms),
        ]
    }
}

impl Clock {
    fn of(clock: Option<timing::Clock>) -> Self {
        match clock {
            None | Some(timing::Clock::Host) => Self::Host,
            Some(timing::Clock::InsidePasses) => Self::TimestampsInsidePasses,
            Some(timing::Clock::PassBoundaries) => Self::TimestampsAtPassBoundaries,
            Some(timing::Clock::Waits) => Self::HostAroundSubmissions,
        }
    }
}

impl Pass {
    pub(crate) fn of(phase: Phase) -> Self {
        match phase {
            Phase::Forward => Self::Forward,
            Phase::Backward => Self::Backward,
            Phase::Update => Self::Update,
        }
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "the host's clock",
            Self::TimestampsInsidePasses => "GPU timestamps inside passes",
            Self::TimestampsAtPassBoundaries => "GPU timestamps, with a pass for each kernel, which slows small ones",
            Self::HostAroundSubmissions => {
                "the host's clock, since the GPU gives no timestamps; waiting for each kernel slows the steps"
            }
        })
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Update => "update",
        })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input-bound",
            Self::Overhead => "overhead-bound",
            Self::Compute => "compute-bound",
        })
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
