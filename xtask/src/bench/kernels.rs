//! `bench --kernels` and `bench --profile`: a further block of steps, under the profiler.

use std::path::PathBuf;

use tinsmith::prelude::*;

const SECONDS: f64 = 0.25;

/// What to do with a profile.
pub struct Profiling {
    pub print: bool,
    pub folder: Option<PathBuf>,
}

impl Profiling {
    /// `prepare` gives a function that runs a block of so many steps and waits for them.
    pub fn run<B: FnMut() -> Result<()>>(
        &self,
        ms_per_step: f64,
        prepare: impl FnOnce(usize) -> Result<B>,
    ) -> Result<()> {
        if !self.print && self.folder.is_none() {
            return Ok(());
        }
        let mut block = prepare(((1000.0 * SECONDS / ms_per_step) as usize).clamp(10, 1000))?;
        block()?;
        let ((), report) = profile(block)?;
        eprintln!("{report}\n");
        self.folder.as_ref().map_or(Ok(()), |folder| report.write(folder))
    }
}

/// The floating-point operations that `work` does.
pub fn operations(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    Ok(profile(work)?.1.kernels.iter().map(|kernel| 1e6 * kernel.gflops * kernel.total_ms).sum())
}
