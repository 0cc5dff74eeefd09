//! Progress on stderr: a bar on a terminal, and one plain line for each pass anywhere.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tinsmith_tensor::Result;

/// Each redraw waits for the device.
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    /// `None` when quiet.
    title: Option<String>,
    bar: Option<ProgressBar>,
    steps: u64,
    started: Instant,
    drawn: Instant,
}

impl Progress {
    pub fn new(title: String, steps: usize, verbose: bool) -> Self {
        let bar = verbose.then(|| ProgressBar::new(steps as u64)).filter(|bar| !bar.is_hidden()).map(|bar| {
            let style = ProgressStyle::with_template("{prefix} {bar:20} {pos}/{len} - {eta} left{wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=>.");
            bar.with_style(style).with_prefix(title.clone()).with_finish(ProgressFinish::AndClear)
        });
        Self { title: verbose.then_some(title), bar, steps: 0, started: Instant::now(), drawn: Instant::now() }
    }

    /// Counts a step. `scores` is called only when the bar is drawn.
    pub fn step(&mut self, scores: impl FnOnce() -> Result<String>) -> Result<()> {
        self.steps += 1;
        if let Some(bar) = &self.bar
            && self.drawn.elapsed() >= REDRAW_EVERY
        {
            bar.set_message(suffix(&scores()?));
            bar.set_position(self.steps);
            self.drawn = Instant::now();
        }
        Ok(())
    }

    /// To be called once the device has finished.
    pub fn finish(self, scores: &str) {
        drop(self.bar);
        let Some(title) = self.title else { return };
        let (steps, seconds) = (self.steps, self.started.elapsed().as_secs_f64());
        let each = 1e3 * seconds / steps.max(1) as f64;
        // A closed stderr is no reason to stop training.
        _ = writeln!(stderr(), "{title} - {steps} steps - {seconds:.1} s - {each:.3} ms/step{}", suffix(scores));
    }
}

fn suffix(scores: &str) -> String {
    if scores.is_empty() { String::new() } else { format!(" - {scores}") }
}
