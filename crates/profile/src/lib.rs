//! Tinsmith's profiler: which kernels ran for which layers, where a step's time and the memory went, and what to try.
//!
//! ```
//! use tinsmith_profile::{profile, tensor::Tensor};
//!
//! let x = Tensor::from_vec(vec![1.0; 64 * 64], [64, 64])?;
//! let (_product, report) = profile(|| x.matmul(&x))?;
//! assert_eq!(report.kernels[0].name, "matmul 64×64×64");
//! println!("{report}");
//! # Ok::<(), tinsmith_profile::tensor::Error>(())
//! ```

mod groups;
mod html;
mod log;
mod recorder;
mod report;
mod steps;
mod table;
mod trace;
mod verdict;

use std::rc::Rc;

use tinsmith_tensor::watch::{self, Activity, Level, Watching};
use tinsmith_tensor::{Module, Result};

pub use report::{
    Bound, Clock, DeviceProfile, Kernel, LargeTensor, Memory, MemorySample, Pass, Profile, StepTime, Verdict,
};
pub use tinsmith_tensor as tensor;

/// Runs `work` and what it leaves queued, waits for it, and reports on all that this thread ran, on any device.
///
/// A step ends at an optimizer's step or at [`Device::flush`](tinsmith_tensor::Device::flush); in a loop with neither,
/// at each read. No result changes.
#[track_caller]
pub fn profile<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Profile)> {
    let profiling = Profiling::start();
    let value = work()?;
    Ok((value, profiling.finish()?))
}

/// Internal: a [`profile`] that is being taken, for a language whose blocks are not closures.
#[doc(hidden)]
pub struct Profiling(Rc<recorder::Recorder>, Watching);

impl Profiling {
    /// Watches this thread from now on.
    pub fn start() -> Self {
        let recorder = Rc::new(recorder::Recorder::new());
        Self(recorder.clone(), Watching::start(Level::Runs, recorder))
    }

    /// Runs what is queued, waits for it, and reports.
    #[track_caller]
    pub fn finish(self) -> Result<Profile> {
        self.1.finish()?;
        Ok(Profile::from_log(self.0.finish()?))
    }
}

/// Counts the time in `load` as waiting for input, for a loader of your own. A data set's batches count by themselves.
pub fn waiting_for_input<T>(load: impl FnOnce() -> T) -> T {
    let _span = watch::span(Activity::Input);
    load()
}

/// Within [`profile`] or [`debug_nan`](tinsmith_tensor::debug_nan), names a struct's layers by their weights' paths.
/// Taking gradients, `evaluate` and `predict` do this by themselves, and graph models need none of it.
pub fn name_layers(model: &(impl Module + ?Sized)) {
    watch::name_params(model);
}
