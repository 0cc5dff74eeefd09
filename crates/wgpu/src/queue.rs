//! Asks an adapter for its device and queue.
//!
//! wgpu would take the queue that also draws. There an NVIDIA core's workgroups share 48 KiB of memory; on one that
//! only computes they share twice that, so more of them run at once.

use wgpu::{Adapter, Device, DeviceDescriptor, Queue};

pub(crate) fn request(adapter: &Adapter, descriptor: &DeviceDescriptor<'_>) -> Result<(Device, Queue), String> {
    #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
    if adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu
        && let Some(opened) = compute_only(adapter, descriptor)
    {
        return Ok(opened);
    }
    pollster::block_on(adapter.request_device(descriptor)).map_err(|error| error.to_string())
}

/// `None` unless this is Vulkan, and it has a family of queues that computes but does not draw, and that opens.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
fn compute_only(adapter: &Adapter, descriptor: &DeviceDescriptor<'_>) -> Option<(Device, Queue)> {
    const GRAPHICS: u32 = 1;
    const COMPUTE: u32 = 2;
    // SAFETY: wgpu's guard keeps the handles alive. The features and limits are the adapter's own, the family takes
    // every command that we record, and the device goes back to the adapter that made it.
    unsafe {
        let raw = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        let instance = raw.shared_instance().raw_instance();
        let families = instance.get_physical_device_queue_family_properties(raw.raw_physical_device());
        let index = families.iter().position(|family| {
            family.queue_flags.as_raw() & (GRAPHICS | COMPUTE) == COMPUTE && family.timestamp_valid_bits > 0
        })?;
        let DeviceDescriptor { required_features, required_limits, memory_hints, .. } = descriptor;
        let opened = raw.open_with_callback(
            *required_features,
            required_limits,
            memory_hints,
            Some(Box::new(|args| args.queue_create_infos[0].queue_family_index = index as u32)),
        );
        adapter.create_device_from_hal(opened.ok()?, descriptor).ok()
    }
}
