//! Where an adapter keeps its buffers, and how much room it has there.

use tinsmith_graph::budget::Home;
use wgpu::DeviceType;

pub(crate) fn of(adapter: &wgpu::Adapter) -> Home {
    match adapter.get_info().device_type {
        DeviceType::IntegratedGpu | DeviceType::Cpu => Home::Host,
        _ => Home::Card(card_bytes(adapter)),
    }
}

/// Vulkan and DX12 put small buffers together in blocks, whose gaps no limit counts. In the host's memory the blocks
/// are kept small, so that a large buffer has its own, which goes when it does.
pub(crate) fn hints(adapter: &wgpu::Adapter) -> wgpu::MemoryHints {
    match of(adapter) {
        Home::Host => wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: 4 << 20..4 << 20 },
        Home::Card(_) => wgpu::MemoryHints::MemoryUsage,
    }
}

/// The largest heap on the card. Of wgpu's back ends, only Vulkan is asked.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
fn card_bytes(adapter: &wgpu::Adapter) -> Option<usize> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the query only reads, and wgpu's guard keeps both handles alive while it does.
    let memory = unsafe {
        let raw = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        raw.shared_instance().raw_instance().get_physical_device_memory_properties(raw.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    heaps.map(|heap| heap.size).max()?.try_into().ok()
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
fn card_bytes(_: &wgpu::Adapter) -> Option<usize> {
    None
}
