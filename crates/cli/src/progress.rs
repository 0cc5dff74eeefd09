//! How far a model has got through its samples.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use tinsmith::tensor::{Error, ErrorKind, Result};

use crate::output::tell;

/// Counts a model's outputs on stderr: in one changing line on a terminal, and at the end anywhere.
pub struct Progress {
    noun: &'static str,
    done: usize,
    total: Option<usize>,
    started: Instant,
    shown: Option<Instant>,
    /// Whether the count is on the terminal's last line.
    is_drawn: bool,
}

impl Progress {
    pub fn new(noun: &'static str, total: Option<usize>) -> Self {
        let now = Instant::now();
        Self { noun, done: 0, total, started: now, shown: stderr().is_terminal().then_some(now), is_drawn: false }
    }

    /// Passes on one sample's output, unless it is not finite.
    pub fn count<T: AsRef<[f32]>>(&mut self, output: T) -> Result<T> {
        self.advance();
        if !output.as_ref().iter().all(|value| value.is_finite()) {
            let reason = "its output is not finite: the weights are damaged, or the model overflows in f16";
            return Err(Error::new(ErrorKind::Data, format!("sample {}", self.done), reason));
        }
        Ok(output)
    }

    /// Counts one sample.
    pub fn advance(&mut self) {
        self.done += 1;
        if self.shown.is_some_and(|shown| shown.elapsed() >= Duration::from_millis(100)) {
            let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
            _ = write!(stderr(), "{}{total} {}\r", self.done, self.noun);
            (self.shown, self.is_drawn) = (Some(Instant::now()), true);
        }
    }

    /// The last line takes the place of the count.
    pub fn finish(mut self) {
        tell_rate(self.done, self.noun, self.started);
        self.is_drawn = false;
    }
}

impl Drop for Progress {
    /// An error starts its own line, below the count that was reached.
    fn drop(&mut self) {
        if self.is_drawn {
            tell("");
        }
    }
}

pub fn tell_rate(count: usize, noun: impl Display, started: Instant) {
    let seconds = started.elapsed().as_secs_f64();
    tell(format_args!("{count} {noun} - {seconds:.1} s - {:.1} {noun}/s", count as f64 / seconds.max(1e-9)));
}
