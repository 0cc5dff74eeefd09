//! A download's progress on stderr: one line that changes on a terminal, and a line now and then in a log.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

/// Smaller files are over before anyone could read of them.
const WORTH_SHOWING: u64 = 1 << 20;

pub(super) fn note(text: impl Display) {
    _ = writeln!(stderr(), "note: {text}");
}

pub(super) struct Progress<'a> {
    label: &'a str,
    size: Option<u64>,
    on_terminal: bool,
    shown: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn new(label: &'a str, size: Option<u64>) -> Self {
        Self { label, size, on_terminal: stderr().is_terminal(), shown: None }
    }

    pub fn show(&mut self, bytes: u64) {
        let pause = Duration::from_millis(if self.on_terminal { 100 } else { 10_000 });
        let is_due = self.size == Some(bytes) || self.shown.is_none_or(|shown| shown.elapsed() >= pause);
        if is_due && self.size.unwrap_or(bytes) >= WORTH_SHOWING {
            let whole = self.size.map(|size| format!(" of {:.1}", size as f64 / 1e6)).unwrap_or_default();
            let (start, end) = if self.on_terminal { ("\r", "") } else { ("", "\n") };
            _ = write!(stderr(), "{start}Downloading {}: {:.1}{whole} MB{end}", self.label, bytes as f64 / 1e6);
            self.shown = Some(Instant::now());
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.on_terminal && self.shown.is_some() {
            _ = writeln!(stderr());
        }
    }
}
