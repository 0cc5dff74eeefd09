//! Internal: how a back end reports the time that its kernels took.

use std::time::{Duration, Instant};

/// What a time was measured with, from the most exact to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    /// The host's, around kernels that run on it.
    Host,
    /// The GPU's, between the dispatches of one pass.
    InsidePasses,
    /// The GPU's, at both ends of a pass that holds one dispatch.
    PassBoundaries,
    /// The host's, around a submission that holds one dispatch and is waited for.
    Waits,
}

/// One kernel's run, or a part of it: a step may take several dispatches.
#[derive(Clone, Copy, Debug)]
pub struct Lap<'a> {
    /// An index into the plan's steps.
    pub step: usize,
    /// The back end's name for the code that ran, if it has one.
    pub variant: &'a str,
    pub start: Instant,
    pub length: Duration,
    pub clock: Clock,
}

/// Hears of one run's laps, in order, on any thread. All have come once the device has been waited for.
pub trait Timer: Send + Sync {
    fn lap(&self, lap: Lap<'_>);
}
