//! What happened, as it was heard. Times are nanoseconds since the profile began.

use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use tinsmith_graph::timing::Clock;
use tinsmith_tensor::watch::{Activity, Phase};

use crate::LargeTensor;

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    pub devices: Vec<DeviceLog>,
    pub rows: Vec<Row>,
    pub runs: Vec<RunLog>,
    pub laps: Vec<LapLog>,
    /// In order, and none within another.
    pub spans: Vec<(Activity, Range<u64>)>,
    pub marks: Vec<Mark>,
    pub end: u64,
    /// Whether the work went on after the log was full.
    pub is_cut_short: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceLog {
    pub name: String,
    pub is_gpu: bool,
    /// The least exact that was used.
    pub clock: Option<Clock>,
    pub limit: usize,
    pub peak: usize,
    pub largest: Vec<LargeTensor>,
}

/// A kernel, for one layer and pass.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub device: usize,
    pub name: Arc<str>,
    pub layer: Arc<str>,
    pub phase: Phase,
    pub line: Option<&'static Location<'static>>,
    pub shaders: Vec<String>,
    pub calls: u64,
    pub operations: f64,
    pub bytes: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct RunLog {
    pub device: usize,
    pub start: u64,
    /// When its last kernel ended.
    pub end: u64,
    /// Whether a plan was made for it.
    pub is_new: bool,
    pub active_bytes: usize,
    pub held_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct LapLog {
    pub row: u32,
    pub run: u32,
    pub time: Range<u64>,
}

/// A point at which a step may have ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub time: u64,
    /// How many runs came before it.
    pub runs: usize,
    /// A flush, or else a read.
    pub is_flush: bool,
}

pub(crate) fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// `part / whole`, or 0 if there is no whole.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
