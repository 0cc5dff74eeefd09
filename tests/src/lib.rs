//! Tests that span Tinsmith's crates, and what they need to run one body on every device.

pub mod faults;

use std::io::Write;

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_tensor::{Device, Result, Tensor};
use tinsmith_wgpu::{Gpu, GpuOptions};

/// A kind of device to test on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// The fast CPU back end.
    Cpu,
    /// The best adapter, even a software one.
    Gpu,
}

impl Processor {
    /// A new device, whose counters and caches no other test shares.
    pub fn open(self) -> Result<Device> {
        // A plainer kernel in the place of a faulty one would let a test pass.
        self.open_with(GpuOptions::default().safeguards(false))
    }

    /// The same, but as users get it.
    pub fn open_with_safeguards(self) -> Result<Device> {
        self.open_with(GpuOptions::default())
    }

    fn open_with(self, options: GpuOptions) -> Result<Device> {
        Ok(match self {
            Self::Cpu => Device::from_backend(Cpu::new(&CpuOptions::default())),
            Self::Gpu => Device::from_backend(open_gpu(options)?),
        })
    }

    /// Runs a test with a new device as the current one. With no GPU it says so and passes, unless one is required.
    ///
    /// # Panics
    /// If the test fails.
    pub fn test(self, body: impl FnOnce(&Device) -> Result<()>) {
        match self.open() {
            Ok(device) => device.scope(|| body(&device)).unwrap_or_else(|error| panic!("on the {device}: {error}")),
            Err(error) if gpu_is_required() => panic!("TINSMITH_REQUIRE_GPU is set, but: {error}"),
            // The test harness hides what `eprintln!` prints.
            Err(error) => _ = writeln!(std::io::stderr(), "skipped a GPU test: {}", error.message()),
        }
    }
}

/// Whether a missing GPU is a failure rather than a reason to skip, as `TINSMITH_REQUIRE_GPU=1` asks.
pub fn gpu_is_required() -> bool {
    std::env::var_os("TINSMITH_REQUIRE_GPU").is_some_and(|value| value == "1")
}

fn open_gpu(options: GpuOptions) -> Result<Gpu> {
    Gpu::open(&options.allow_software(true))
}

/// Asserts that each element is within `tolerance` of the wanted one. NaN is never close.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &[f32], tolerance: f32) -> Result<()> {
    let got = got.to_vec::<f32>()?;
    assert_eq!(got.len(), want.len(), "the number of elements");
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!((got - want).abs() <= tolerance, "element {index} is {got} and should be {want}");
    }
    Ok(())
}
