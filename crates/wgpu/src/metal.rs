//! What Metal needs or offers beyond wgpu. On other systems these do nothing.

pub(crate) use system::*;

/// One of Apple's own GPUs, and not an Intel Mac's or a virtual machine's.
pub(crate) fn is_apple_gpu(backend: wgpu::Backend, name: &str) -> bool {
    backend == wgpu::Backend::Metal && name.starts_with("Apple") && !name.contains("Paravirtual")
}

#[cfg(target_vendor = "apple")]
#[allow(unsafe_code)]
mod system {
    use std::ffi::{c_char, c_void};
    use std::ptr::null;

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

    #[link(name = "IOKit", kind = "framework")]
    unsafe extern "C" {
        fn IOServiceMatching(name: *const c_char) -> *const c_void;
        fn IOServiceGetMatchingService(port: u32, matching: *const c_void) -> u32;
        fn IORegistryEntryCreateCFProperty(
            entry: u32,
            key: *const c_void,
            allocator: *const c_void,
            options: u32,
        ) -> *const c_void;
        fn IOObjectRelease(object: u32) -> i32;
    }

    #[link(name = "CoreFoundation", kind = "framework")]
    unsafe extern "C" {
        fn CFStringCreateWithCString(allocator: *const c_void, text: *const c_char, encoding: u32) -> *const c_void;
        fn CFGetTypeID(object: *const c_void) -> usize;
        fn CFNumberGetTypeID() -> usize;
        fn CFNumberGetValue(number: *const c_void, kind: isize, value: *mut c_void) -> u8;
        fn CFRelease(object: *const c_void);
    }

    /// Metal does not say, but the driver of Apple's own GPU puts them in the I/O registry.
    pub fn cores(adapter: &wgpu::Adapter) -> Option<usize> {
        const UTF8: u32 = 0x0800_0100;
        const SINT64: isize = 4;
        let (info, mut cores) = (adapter.get_info(), 0i64);
        if !super::is_apple_gpu(info.backend, &info.name) {
            return None;
        }
        // SAFETY: the search takes over its dictionary, and finds nothing for a null one. Every other object is checked
        // before it is used, and released once. A number is read only from a number, into as many bits as were asked for.
        unsafe {
            let service = IOServiceGetMatchingService(0, IOServiceMatching(c"AGXAccelerator".as_ptr()));
            if service == 0 {
                return None;
            }
            let key = CFStringCreateWithCString(null(), c"gpu-core-count".as_ptr(), UTF8);
            let value = if key.is_null() { null() } else { IORegistryEntryCreateCFProperty(service, key, null(), 0) };
            if !value.is_null() && CFGetTypeID(value) == CFNumberGetTypeID() {
                CFNumberGetValue(value, SINT64, (&raw mut cores).cast());
            }
            [key, value].into_iter().filter(|object| !object.is_null()).for_each(|object| CFRelease(object));
            IOObjectRelease(service);
        }
        cores.try_into().ok()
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

    pub fn cores(_: &wgpu::Adapter) -> Option<usize> {
        None
    }

    pub fn compile_concurrently(_: &wgpu::Adapter) {}

    pub fn autorelease<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
