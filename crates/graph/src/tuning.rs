//! Internal: a back end whose choice of kernels can be measured, kept and given back.

use std::path::PathBuf;
use std::time::Duration;

use crate::Result;

/// Hears which part of the work is done, from 0 to 1. An error ends the work.
pub type Progress<'a> = &'a mut dyn FnMut(f64) -> Result<()>;

/// A tuning decides the order of sums, and so the bits of results. It is text that only its back end reads.
pub trait Tunable: Send + Sync {
    /// The one in use.
    fn tuning(&self) -> String;

    /// Uses this one for the graphs that are compiled from now on. Another device's is an error.
    fn adopt(&self, tuning: &str) -> Result<()>;

    /// Measures a new one within `limit`, and stores it for the devices that are opened later.
    fn tune(&self, limit: Duration, progress: Progress<'_>) -> Result<Tuned>;
}

/// What measuring a device gave.
#[derive(Debug)]
pub struct Tuned {
    pub tuning: String,
    /// The file, or why there is none.
    pub stored: Result<PathBuf>,
    /// How many tiles were timed, and for how many there was no time.
    pub measured: usize,
    pub unmeasured: usize,
    /// The tiles that were wrong or did not compile, each with the reason.
    pub refused: Vec<String>,
}
