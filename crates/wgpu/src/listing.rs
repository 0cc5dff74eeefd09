//! The machine's adapters, found once and numbered.

use std::fmt;
use std::sync::OnceLock;

use tinsmith_graph::fork::Process;
use tinsmith_graph::{Error, Result};
use wgpu::DeviceType;

use crate::adapter::device_error;
use crate::exit;
use crate::patience::Patience;

/// Internal: what to do about having no GPU.
pub const WHAT_TO_INSTALL: &str = "On Linux, install the Vulkan loader (libvulkan1) and your GPU's Vulkan driver: \
    NVIDIA's own, or mesa-vulkan-drivers for AMD, Intel and the software adapter. On Windows, update the graphics \
    driver. On macOS nothing is needed, but a virtual machine may have no GPU";

/// Internal: a GPU as one API sees it. It prints as `gpu:0 (Apple M1, Metal)`.
#[derive(Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
    pub(crate) info: wgpu::AdapterInfo,
    number: usize,
}

/// Internal: discrete GPUs, then integrated ones, then the rest, and last those that are imitated on the CPU.
/// The first call loads the drivers.
pub fn adapters() -> Result<&'static [Adapter]> {
    static ALL: OnceLock<(Process, Result<Vec<Adapter>>)> = OnceLock::new();
    let (process, all) =
        ALL.get_or_init(|| (Process::current(), Patience::HARDWARE.watch("looking for adapters", find)));
    process.check()?;
    all.as_deref().map_err(Clone::clone)
}

fn find() -> Result<Vec<Adapter>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    exit::go_first();
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    Ok(found.into_iter().enumerate().map(|(number, raw)| Adapter { info: raw.get_info(), raw, number }).collect())
}

pub(crate) fn choose(number: usize, allow_software: bool) -> Result<&'static Adapter> {
    let all = adapters()?;
    match all.get(number) {
        None => Err(no_such_adapter(number, all)),
        Some(adapter) if adapter.is_software() && !allow_software => {
            Err(device_error(format!("{adapter} runs on the CPU. {WHAT_TO_INSTALL}")))
        }
        Some(adapter) => Ok(adapter),
    }
}

/// Internal: the error for a number that `all` does not reach.
pub fn no_such_adapter(number: usize, all: &[Adapter]) -> Error {
    let names: Vec<_> = all.iter().map(Adapter::to_string).collect();
    match names.is_empty() {
        true => device_error(format!("no adapter was found. {WHAT_TO_INSTALL}")),
        false => device_error(format!("there is no gpu:{number}, only {}", names.join(", "))),
    }
}

impl Adapter {
    /// Whether it is imitated on the CPU.
    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    pub(crate) fn api(&self) -> String {
        match self.info.backend {
            wgpu::Backend::Dx12 => "DX12".to_owned(),
            backend => format!("{backend:?}"),
        }
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gpu:{} ({}, {})", self.number, self.info.name, self.api())
    }
}
