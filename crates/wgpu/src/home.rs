//! Where an adapter keeps its buffers, and how much room it has there.

use tinsmith_graph::budget::Home;
use wgpu::{Backend, DeviceType};

pub(crate) fn of(adapter: &wgpu::Adapter) -> Home {
    let info = adapter.get_info();
    let is_integrated = info.device_type == DeviceType::IntegratedGpu;
    let bytes = match info.backend {
        Backend::Metal => crate::metal::working_set_bytes(adapter),
        Backend::Dx12 => dx12_bytes(adapter, is_integrated),
        _ => vulkan_bytes(adapter, is_integrated),
    };
    let bytes = bytes.filter(|&bytes| bytes > 0);
    match info.device_type {
        DeviceType::Cpu => Home::Host(None),
        DeviceType::IntegratedGpu => Home::Host(bytes),
        _ => Home::Card(bytes),
    }
}

/// Vulkan and DX12 put small buffers together in blocks, whose gaps no limit counts. In the host's memory the blocks
/// are kept small, so that a large buffer has its own, which goes when it does.
pub(crate) fn hints(home: Home) -> wgpu::MemoryHints {
    match home {
        Home::Host(_) => wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: 4 << 20..4 << 20 },
        Home::Card(_) => wgpu::MemoryHints::MemoryUsage,
    }
}

/// The largest heap on a card, or all the heaps of an integrated GPU.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
fn vulkan_bytes(adapter: &wgpu::Adapter, is_integrated: bool) -> Option<usize> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the query only reads, and wgpu's guard keeps both handles alive while it does.
    let memory = unsafe {
        let raw = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        raw.shared_instance().raw_instance().get_physical_device_memory_properties(raw.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    let bytes = match is_integrated {
        true => heaps.map(|heap| heap.size).sum(),
        false => heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()?,
    };
    bytes.try_into().ok()
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
fn vulkan_bytes(_: &wgpu::Adapter, _: bool) -> Option<usize> {
    None
}

/// A card's own memory, or all that Windows lets an integrated GPU take.
#[cfg(windows)]
#[allow(unsafe_code)]
fn dx12_bytes(adapter: &wgpu::Adapter, is_integrated: bool) -> Option<usize> {
    // SAFETY: the query only reads, and wgpu's guard keeps the handle alive while it does.
    let about = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>()?.raw_adapter().GetDesc1() }.ok()?;
    let shared = if is_integrated { about.DedicatedSystemMemory + about.SharedSystemMemory } else { 0 };
    Some(about.DedicatedVideoMemory + shared)
}

#[cfg(not(windows))]
fn dx12_bytes(_: &wgpu::Adapter, _: bool) -> Option<usize> {
    None
}
