//! What Metal needs or offers beyond wgpu. On other systems these do nothing.

pub(crate) use system::*;

/// One of Apple's own GPUs, and not an Intel Mac's or a virtual machine's.
pub(crate) fn is_apple_gpu(backend: wgpu::Backend, name: &str) -> bool {
    backend == wgpu::Backend::Metal && name.starts_with("Apple") && !name.contains("Paravirtual")
}

#[cfg(target_vendor = "apple")]
#[allow(unsafe_code)]
mod system {
    use objc2::runtime::{NSObjectProtocol, ProtocolObject};
    use objc2_metal::MTLDevice;

    fn with_device<T>(adapter: &wgpu::Adapter, work: impl FnOnce(&ProtocolObject<dyn MTLDevice>) -> T) -> Option<T> {
        // SAFETY: wgpu's guard keeps the device alive, and no caller destroys it.
        unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }.map(|raw| work(raw.raw_device()))
    }

    /// Work that needs more memory than this may fail, and Metal would not tell.
    pub fn working_set_bytes(adapter: &wgpu::Adapter) -> Option<usize> {
        with_device(adapter, |device| device.recommendedMaxWorkingSetSize())?.try_into().ok()
    }

    /// Metal compiles two shaders at a time unless it is asked for more. Asking has crashed AMD's and Intel's drivers.
    pub fn compile_concurrently(adapter: &wgpu::Adapter) {
        let info = adapter.get_info();
        with_device(adapter, |device| {
            // It came with macOS 13.3.
            let can = device.respondsToSelector(objc2::sel!(setShouldMaximizeConcurrentCompilation:));
            if can && super::is_apple_gpu(info.backend, &info.name) {
                device.setShouldMaximizeConcurrentCompilation(true);
            }
        });
    }

    /// Frees what Metal has put aside during `work`, which it would otherwise keep until the thread ends.
    pub fn autorelease<T>(work: impl FnOnce() -> T) -> T {
        objc2::rc::autoreleasepool(|_| work())
    }
}

#[cfg(not(target_vendor = "apple"))]
mod system {
    pub fn working_set_bytes(_: &wgpu::Adapter) -> Option<usize> {
        None
    }

    pub fn compile_concurrently(_: &wgpu::Adapter) {}

    pub fn autorelease<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
