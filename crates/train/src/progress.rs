//! Progress on stderr: a bar on a terminal, and one plain line for each pass anywhere.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tinsmith_ranks as ranks;
use tinsmith_tensor::Result;

/// Each redraw waits for the device.
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    /// `None` when quiet.
    title: Option<String>,
    bar: Option<ProgressBar>,
    steps: u64,
    started: Instant,
    /// How long the steps took, if other work follows them.
    took: Option<Duration>,
    drawn: Instant,
}

impl Progress {
    pub fn new(title: String, (done, steps): (usize, usize), verbose: bool) -> Self {
        let verbose = verbose && ranks::is_first();
        let bar = verbose.then(|| ProgressBar::new(steps as u64)).filter(|bar| !bar.is_hidden()).map(|bar| {
            let style = ProgressStyle::with_template("{prefix} {bar:20} {pos}/{len} - {eta} left{wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=>.");
            let bar = bar.with_style(style).with_prefix(title.clone()).with_position(done as u64);
            bar.with_finish(ProgressFinish::AndClear)
        });
        let now = Instant::now();
        Self { title: verbose.then_some(title), bar, steps: 0, started: now, took: None, drawn: now }
    }

    /// Counts a step. `scores` is called only when the bar is drawn.
    pub fn step(&mut self, done: usize, scores: impl FnOnce() -> Result<String>) -> Result<()> {
        self.steps += 1;
        if let Some(bar) = &self.bar
            && self.drawn.elapsed() >= REDRAW_EVERY
        {
            bar.set_message(suffix(&scores()?));
            bar.set_position(done as u64);
            self.drawn = Instant::now();
        }
        Ok(())
    }

    /// Prints a line above the bar.
    pub fn note(&self, line: Option<String>) {
        match (line.filter(|_| self.title.is_some()), &self.bar) {
            (Some(line), Some(bar)) => bar.suspend(|| say(&line)),
            (Some(line), None) => say(&line),
            (None, _) => {}
        }
    }

    /// Prints a warning above the bar.
    pub fn warn(&self, line: &str) {
        if let Some(bar) = &self.bar { bar.suspend(|| warn(line)) } else { warn(line) }
    }

    /// To be called once the device has finished the steps, if validation follows them.
    pub fn start_validating(&mut self) {
        self.took = Some(self.started.elapsed());
        self.bar.iter().for_each(|bar| bar.set_message(" - validating"));
    }

    /// To be called once the device has finished.
    pub fn finish(self, scores: &str) {
        drop(self.bar);
        let Some(title) = self.title else { return };
        let (steps, total) = (self.steps, self.started.elapsed());
        let (seconds, each) =
            (total.as_secs_f64(), 1e3 * self.took.unwrap_or(total).as_secs_f64() / steps.max(1) as f64);
        say(&format!("{title} - {steps} steps - {seconds:.1} s - {each:.3} ms/step{}", suffix(scores)));
    }
}

/// A closed stderr is no reason to stop training.
pub(crate) fn say(line: &str) {
    if ranks::is_first() {
        _ = writeln!(stderr(), "{line}");
    }
}

/// Even a quiet run warns.
pub(crate) fn warn(line: &str) {
    say(&format!("warning: {line}"));
}

fn suffix(scores: &str) -> String {
    if scores.is_empty() { String::new() } else { format!(" - {scores}") }
}
