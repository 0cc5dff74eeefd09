//! `tinsmith tune`: measures which tiles are quickest on this GPU.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tinsmith::tensor::{Device, DeviceChoice, Error, ErrorKind, Result};
use tinsmith_wgpu::WHAT_TO_INSTALL;

use crate::output::{say, tell};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// gpu or gpu:N. Without it: the GPU that other commands take.
    #[arg(long, default_value = "auto", hide_default_value = true)]
    device: String,
    /// The most seconds to take. A tile for which there is no time keeps its estimated cost.
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let limit = Duration::from_secs(arguments.time_limit.into());
    let path = tune(&gpu(arguments.device.parse()?)?, limit, true, &|| Ok(()))?;
    say(format!("stored in {}", path.map_err(|error| error.within("the result was not stored"))?.display()))
}

/// Tunes a GPU, with its progress on stderr if `verbose`, and gives the file or why there is none. `check` is called
/// often, and can end the work.
pub fn tune(
    device: &Device,
    limit: Duration,
    verbose: bool,
    check: &dyn Fn() -> Result<()>,
) -> Result<Result<PathBuf>> {
    let start = Instant::now();
    let note = |line: String| {
        if verbose {
            tell(line);
        }
    };
    note(format!("tuning the {device}; other work on it would spoil the times"));
    let style = ProgressStyle::with_template("{bar:40} {pos}%").unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = if verbose { ProgressBar::new(100) } else { ProgressBar::hidden() };
    let bar = bar.with_style(style.progress_chars("=>.")).with_finish(ProgressFinish::AndClear);
    let tuned = device.tune(limit, &mut |done| {
        let percent = (100.0 * done) as u64;
        // A log or a notebook gets a line for each fifth.
        if bar.is_hidden() && (bar.position() / 20 + 1..5).contains(&(percent / 20)) {
            note(format!("{}%", percent / 20 * 20));
        }
        bar.set_position(percent);
        check()
    })?;
    drop(bar);
    tuned.refused.iter().for_each(|why| tell(format!("warning: left out: {why}")));
    let (measured, all) = (tuned.measured, tuned.measured + tuned.unmeasured + tuned.refused.len());
    note(format!("measured {measured} of {all} tiles in {:.1} s", start.elapsed().as_secs_f64()));
    if tuned.unmeasured > 0 {
        note(format!("there was no time for {}: raise the time limit to measure them too", tuned.unmeasured));
    }
    Ok(tuned.stored)
}

/// Opens the GPU that is to be tuned.
pub fn gpu(choice: DeviceChoice) -> Result<Device> {
    let device = choice.open()?;
    let why = match (choice, DeviceChoice::from_env()) {
        _ if device.is_gpu() => return Ok(device),
        (DeviceChoice::Auto, Ok(DeviceChoice::Auto)) => format!("no GPU was found. {WHAT_TO_INSTALL}"),
        _ => "only a GPU has tiles to tune, and the CPU was named".to_owned(),
    };
    Err(Error::new(ErrorKind::Device, "tune", why))
}
