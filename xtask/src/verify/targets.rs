//! The devices and configurations that cases run on.

use std::sync::Arc;

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_tensor::{Device, Result};
use tinsmith_wgpu::{Gpu, GpuOptions, Profile};

use super::case::{Case, Reach};
use super::{Arguments, bounds};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    Cpu,
    Gpu,
    All,
}

pub struct Target {
    pub name: &'static str,
    pub device: Device,
    pub gpu: Option<Arc<Gpu>>,
    /// Whether it runs the shaders that an Apple GPU would.
    pub as_m1: bool,
    /// Compiling shaders is most of the time, so a GPU takes only the cases that reach this far, and its extra
    /// configurations take only their values.
    from: Reach,
}

pub const M1: &str = "gpu as M1";
/// The configuration that runs the cases marked [`Case::in_windows`], and only those.
const WINDOWS: &str = "gpu windows";

/// The size of a binding there.
pub const WINDOW_BYTES: usize = 16 << 10;

impl Target {
    /// Whether it checks the case's values (order 0) or its gradients of a higher order.
    pub fn runs(&self, case: &Case, order: usize) -> bool {
        if self.name == WINDOWS {
            return case.in_windows;
        }
        case.reach >= self.from && (order == 0 || self.from <= Reach::Native)
    }
}

pub fn open(arguments: &Arguments) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    if arguments.device != Some(Choice::Gpu) {
        let options = || CpuOptions::default().poison(true).plant_fault(arguments.plant_fault);
        let configurations =
            [("cpu", options()), ("cpu unfused", options().fuse(false)), ("cpu no SIMD", options().simd(false))];
        for (name, options) in configurations {
            targets.push(Target {
                name,
                device: Device::from_backend(Cpu::new(&options)),
                gpu: None,
                as_m1: false,
                from: Reach::None,
            });
        }
    }
    if arguments.device != Some(Choice::Cpu) {
        let options = GpuOptions::default().allow_software(true).safeguards(false).poison(true).keep_shaders(true);
        let options = || options.clone().plant_fault(arguments.plant_fault);
        let rewrite = if arguments.no_bounds { str::to_owned } else { bounds::checked };
        let m1 = || options().profile(Profile::M1).rewrite(rewrite);
        let configurations = [
            ("gpu", options(), Reach::Native),
            ("gpu unfused", options().fuse(false), Reach::Unfused),
            (M1, m1(), Reach::Profiles),
            ("gpu baseline", options().profile(Profile::Baseline), Reach::Profiles),
            (WINDOWS, m1().binding_bytes(WINDOW_BYTES as u64), Reach::None),
        ];
        for (name, options, from) in configurations {
            let gpu = match Gpu::open(&options) {
                Ok(gpu) => Arc::new(gpu),
                Err(error) if name == "gpu" && arguments.device.is_none() && !tinsmith_tests::gpu_is_required() => {
                    println!("skipped the GPU: {}", error.message());
                    break;
                }
                Err(error) => return Err(error),
            };
            let from = if arguments.long && from == Reach::Native {
                Reach::None
            } else if arguments.long {
                Reach::Native
            } else {
                from
            };
            let as_m1 = [M1, WINDOWS].contains(&name);
            targets.push(Target { name, device: Device::from_backend(gpu.clone()), gpu: Some(gpu), as_m1, from });
        }
    }
    Ok(targets)
}
