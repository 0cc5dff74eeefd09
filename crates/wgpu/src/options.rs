//! How to open a GPU.

use std::env::{home_dir, var_os};
use std::path::PathBuf;

use crate::{Sabotage, Start};

/// Which limits and features to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// All that the adapter has.
    #[default]
    Native,
    /// No more than an Apple M1 has, and the kernels that it would run, on any adapter.
    M1,
    /// WebGPU's default limits, and no optional feature.
    Baseline,
}

/// Settings for [`Gpu::open`](crate::Gpu::open).
#[derive(Clone, Debug)]
pub struct GpuOptions {
    pub(crate) adapter: usize,
    pub(crate) allow_software: bool,
    pub(crate) fuse: bool,
    pub(crate) profile: Profile,
    pub(crate) binding_bytes: u64,
    pub(crate) poison: bool,
    pub(crate) keep_shaders: bool,
    pub(crate) rewrite: Option<fn(&str) -> String>,
    pub(crate) plant_fault: bool,
    pub(crate) zero_timestamps: bool,
    pub(crate) safeguards: bool,
    pub(crate) cache_folder: Option<PathBuf>,
    pub(crate) sabotage: Option<Sabotage>,
    pub(crate) start: Option<Start>,
}

impl Default for GpuOptions {
    fn default() -> Self {
        Self {
            adapter: 0,
            allow_software: false,
            fuse: true,
            profile: Profile::Native,
            binding_bytes: u64::MAX,
            poison: false,
            keep_shaders: false,
            rewrite: None,
            plant_fault: false,
            zero_timestamps: false,
            safeguards: true,
            cache_folder: cache_folder(),
            sabotage: None,
            start: None,
        }
    }
}

impl GpuOptions {
    /// Which adapter to open, as `tinsmith doctor` numbers them. The default is 0, the best.
    #[must_use]
    pub fn adapter(self, adapter: usize) -> Self {
        Self { adapter, ..self }
    }

    /// Whether to take a GPU that is imitated on the CPU if there is no real one. Off by default.
    #[must_use]
    pub fn allow_software(self, allow_software: bool) -> Self {
        Self { allow_software, ..self }
    }

    /// Whether to join operations into larger kernels. On by default.
    #[must_use]
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// Which limits and features to use.
    #[must_use]
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Whether each kind of kernel must pass a self-test before its first use, and a plainer form takes the place of
    /// one that fails it or does not compile. On by default. Checks of the kernels turn it off, lest it hide a fault.
    #[must_use]
    pub fn safeguards(self, safeguards: bool) -> Self {
        Self { safeguards, ..self }
    }

    /// Where the verdicts of self-tests and the tuning are kept between runs, in place of the user's cache.
    #[must_use]
    pub fn cache_folder(self, cache_folder: Option<PathBuf>) -> Self {
        Self { cache_folder, ..self }
    }

    /// Internal: treats the GPU as one whose driver does not say its cores, and has `tune` start from another row.
    #[doc(hidden)]
    #[must_use]
    pub fn start_from(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Internal: spoils the shaders of one family, as a faulty driver might.
    #[doc(hidden)]
    #[must_use]
    pub fn sabotage(self, sabotage: Sabotage) -> Self {
        Self { sabotage: Some(sabotage), ..self }
    }

    /// Internal: lowers the size of one binding, to at least 256, so that small tensors are treated as huge ones are.
    #[doc(hidden)]
    #[must_use]
    pub fn binding_bytes(self, binding_bytes: u64) -> Self {
        Self { binding_bytes, ..self }
    }

    /// Internal: fills outputs, scratch buffers and the padding after every buffer with NaN before each run.
    /// A read then fails if padding was overwritten.
    #[doc(hidden)]
    #[must_use]
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Internal: makes `Gpu::shaders` remember shaders that have left the cache.
    #[doc(hidden)]
    #[must_use]
    pub fn keep_shaders(self, keep_shaders: bool) -> Self {
        Self { keep_shaders, ..self }
    }

    /// Internal: changes the WGSL of each shader just before it is compiled, to add checks to it.
    #[doc(hidden)]
    #[must_use]
    pub fn rewrite(self, rewrite: fn(&str) -> String) -> Self {
        Self { rewrite: Some(rewrite), ..self }
    }

    /// Internal: makes every timestamp read as zero, as some drivers do.
    #[doc(hidden)]
    #[must_use]
    pub fn zero_timestamps(self, zero_timestamps: bool) -> Self {
        Self { zero_timestamps, ..self }
    }

    /// Internal: makes the last row of every matrix product 1% too large, to show that checks can fail.
    #[doc(hidden)]
    #[must_use]
    pub fn plant_fault(self, plant_fault: bool) -> Self {
        Self { plant_fault, ..self }
    }
}

/// What `TINSMITH_CACHE` names, or else our folder among the system's caches.
fn cache_folder() -> Option<PathBuf> {
    let named = |variable| var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let of_system = || match std::env::consts::OS {
        "windows" => named("LOCALAPPDATA"),
        "macos" => Some(home_dir()?.join("Library/Caches")),
        _ => named("XDG_CACHE_HOME").or_else(|| Some(home_dir()?.join(".cache"))),
    };
    named("TINSMITH_CACHE").or_else(|| Some(of_system()?.join("tinsmith")))
}
