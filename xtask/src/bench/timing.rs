//! The timing method: warm up, then the median over blocks of steps, each of which ends by waiting for the device.

use std::time::Instant;

use tinsmith::prelude::*;

const BLOCKS: usize = 5;
const BLOCK_SECONDS: f64 = 0.25;
pub const FEW_STEPS: usize = 3;
/// Bounds the data that a block needs. MNIST has 1,875 batches of 32.
const MOST_STEPS: usize = 1875;

pub struct Figures {
    pub ms_per_step: f64,
    /// From before the device was opened and the model built.
    pub first_step_s: f64,
    pub peak_bytes: usize,
    /// In one step.
    pub dispatches: u64,
    /// In one step, as the profiler counts them.
    pub operations: f64,
}

/// `prepare` gives a function that runs a block of so many steps and waits for them.
pub fn milliseconds_a_step<B: FnMut() -> Result<()>>(mut prepare: impl FnMut(usize) -> Result<B>) -> Result<f64> {
    let mut median = |steps: usize, blocks: usize| -> Result<f64> {
        let mut block = prepare(steps)?;
        block()?;
        let mut seconds = Vec::new();
        for _ in 0..blocks {
            let start = Instant::now();
            block()?;
            seconds.push(start.elapsed().as_secs_f64() / steps as f64);
        }
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[blocks / 2])
    };
    let steps = (BLOCK_SECONDS / median(FEW_STEPS, 1)?).ceil() as usize;
    Ok(1000.0 * median(steps.clamp(FEW_STEPS, MOST_STEPS), BLOCKS)?)
}
