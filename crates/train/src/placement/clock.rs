//! Times real steps on a device.

use std::time::{Duration, Instant};

use tinsmith_tensor::{Device, Result};

/// Long enough that the wait for the device at its end does not count for much.
const BLOCK: Duration = Duration::from_millis(10);

/// Times blocks of steps, and keeps the quickest: the others met a new shader, a checkpoint or another program.
pub(super) struct Clock {
    /// Seconds a step.
    pub best: f64,
    pub blocks: usize,
    /// Whether the first step, which plans and compiles, is over.
    is_warm: bool,
    since: Instant,
    steps: usize,
    has_several_steps: bool,
}

impl Clock {
    pub fn new() -> Self {
        let (blocks, is_warm, steps, has_several_steps) = Default::default();
        Self { best: f64::INFINITY, blocks, is_warm, since: Instant::now(), steps, has_several_steps }
    }

    /// Starts a block in a pass of this many steps.
    pub fn start(&mut self, pass_steps: usize) {
        (self.since, self.steps, self.has_several_steps) = (Instant::now(), 0, pass_steps > 1);
    }

    pub fn tick(&mut self, device: &Device, ends_pass: bool) -> Result<()> {
        self.steps += 1;
        #[cfg(test)]
        if let Some(fake) = super::tests::FAKE_GPU.with_borrow(Clone::clone) {
            (self.best, self.blocks) = (fake.seconds[usize::from(*device == fake.gpu)], self.blocks + 1);
            return Ok(());
        }
        if self.is_warm && !ends_pass && self.since.elapsed() < BLOCK {
            return Ok(());
        }
        device.wait()?;
        // A last batch alone may be a short one.
        if self.is_warm && !(ends_pass && self.steps == 1 && self.has_several_steps) {
            self.best = self.best.min(self.since.elapsed().as_secs_f64() / self.steps as f64);
            self.blocks += 1;
        }
        (self.is_warm, self.since, self.steps) = (true, Instant::now(), 0);
        Ok(())
    }
}
