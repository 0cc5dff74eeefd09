//! The flags of every command that runs a model.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tinsmith::prelude::*;
use tinsmith::tensor::{Bytes, DeviceChoice, Error, ErrorKind};
use tinsmith_formats::Saving;
use tinsmith_ranks as ranks;

use crate::output;

pub const PROFILE_FILES: [&str; 3] = ["profile.json", "trace.json", "report.html"];

#[derive(clap::Args)]
pub struct Options {
    /// auto, cpu, gpu or gpu:N. `auto` takes what TINSMITH_DEVICE names, or else the faster device
    #[arg(long, default_value = "auto")]
    device: String,
    /// The most memory for tensors, such as 8GiB. By default, two thirds of the machine's, or nine tenths of a card's
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<Bytes>,
    /// Prints where the time and the memory went, and writes profile.json, trace.json and report.html to this folder
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// Stops at the first operation that makes a NaN or an infinity, and names its layer. Slow
    #[arg(long)]
    debug_nan: bool,
}

impl Options {
    /// Does a command's work as the flags say. A device that was named is the current one; under `auto` none is.
    pub fn run(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        set_memory_limit(self.memory_limit);
        let choice: DeviceChoice = self.device.parse()?;
        if choice != DeviceChoice::Auto || DeviceChoice::from_env()? != DeviceChoice::Auto {
            choice.open()?.make_current();
        }
        let checked = || if self.debug_nan { debug_nan(work) } else { work() };
        if self.debug_nan && self.profile.is_some() {
            output::tell("note: the profile counts the checks of --debug-nan as the host's time");
        }
        match self.profile.as_ref().filter(|_| ranks::is_first()) {
            Some(folder) => profiled(folder, checked),
            None => checked(),
        }
    }

    /// The device for a pretrained model, which is large enough that under `auto` any real GPU is the faster.
    pub fn device(&self) -> Result<Device> {
        self.device.parse()
    }
}

/// Work that fails or is interrupted still leaves the profile of what it ran.
fn profiled(folder: &Path, work: impl FnOnce() -> Result<()>) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| Error::new(ErrorKind::Io, folder.display(), error))?;
    PROFILE_FILES.iter().try_for_each(|name| output::check_destination(&folder.join(name), []))?;
    let mut outcome = Ok(());
    let report = profile(|| {
        outcome = work();
        Ok(())
    });
    let written = report.and_then(|((), report)| {
        if outcome.is_err() && report.kernels.is_empty() {
            return Ok(());
        }
        // The verdict on work that failed would be about its start alone.
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Interrupted) {
            output::tell(format_args!("\n{report}\n"));
        }
        let _saving = Saving::start();
        report.write(folder).map(|()| output::tell(format_args!("wrote {}", folder.join("report.html").display())))
    });
    outcome.and(written)
}

fn bytes(text: &str) -> Result<Bytes, String> {
    text.parse().map_err(|_| "it must be a size such as 8GiB or 500MB".into())
}

/// Reads a flag's value, with an error that a person at a terminal can use.
pub fn precision(name: &str) -> Result<Precision, String> {
    name.parse().map_err(|_| "it must be f32, mixed or mixed-bf16".into())
}

pub fn at_least_one(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "it must be a whole number, at least 1".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "it must be a number of seconds".into())
}
