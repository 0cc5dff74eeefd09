//! Opens an adapter.

use std::fmt::Display;
use std::sync::Arc;

use sysinfo::System;
use tinsmith_graph::backend::Description;
use tinsmith_graph::budget::Home;
use tinsmith_graph::plan::Options;
use tinsmith_graph::{Error, ErrorKind, Result};
use wgpu::{Features, Limits};

use crate::health::Health;
use crate::lower::{Form, Target};
use crate::matrices::{self, MatrixUnits};
use crate::patience::Patience;
use crate::rounding::Rounding;
use crate::tester::Tester;
use crate::{GpuOptions, Profile, exit, home, listing, metal, stopwatch, tuning};

/// Older lavapipe silently ends a thread's loops after 65,535 iterations in all. This leaves room for inner loops.
const SOFTWARE_ITERATIONS: usize = 16384;

/// The largest alignment that an adapter may ask of a binding's offset.
const WINDOW_ALIGNMENT: usize = 256;

pub(crate) fn device_error(reason: impl Display) -> Error {
    Error::new(ErrorKind::Device, "GPU", reason)
}

#[derive(Clone)]
pub(crate) struct Opened {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub health: Health,
    pub description: Description,
    /// With the tuning that it was opened with.
    pub target: Target,
    pub tunings: tuning::Source,
    pub tester: Tester,
    pub home: Home,
    /// Whether the host reads and writes large buffers where they lie, with no staging copy.
    pub maps_buffers: bool,
    /// All that a self-test's verdict may depend on, but for the shaders.
    pub identity: String,
}

pub(crate) fn open(options: &GpuOptions) -> Result<Opened> {
    let chosen = listing::choose(options.adapter, options.allow_software)?;
    let (adapter, info, is_software) = (&chosen.raw, &chosen.info, chosen.is_software());
    let offered = match options.profile {
        Profile::Native => matrices::offered(adapter, 16),
        Profile::M1 => matrices::offered(adapter, 8),
        Profile::Baseline => [None; 2],
    };
    let mut wanted = adapter.features() & (Features::SHADER_F16 | Features::IMMEDIATES);
    wanted.set(matrices::FEATURES, offered != [None; 2]);
    let subgroup = matrices::subgroup_width(adapter).filter(|_| options.profile != Profile::Baseline);
    wanted.set(Features::SUBGROUP, subgroup.is_some());
    // Other integrated GPUs may be slower on memory that the host can map. A software adapter tests the code.
    let is_unified = metal::is_apple_gpu(info.backend, &info.name) || is_software && options.profile == Profile::M1;
    wanted.set(Features::MAPPABLE_PRIMARY_BUFFERS, is_unified);
    wanted &= adapter.features();
    wanted |= adapter.features() & stopwatch::features(options.profile);
    let (features, mut limits) = match options.profile {
        Profile::Native => (wanted, adapter.limits()),
        Profile::M1 => (wanted, within_m1(adapter.limits())),
        Profile::Baseline => (Features::empty(), Limits::default()),
    };
    limits.max_storage_buffer_binding_size = limits.max_storage_buffer_binding_size.min(options.binding_bytes);
    let home = home::of(adapter);
    metal::compile_concurrently(adapter);
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("tinsmith"),
        required_features: features,
        required_limits: limits.clone(),
        // SAFETY: the one experimental feature is cooperative matrices. Shaders use them only on workgroup memory,
        // within its bounds, and only after they have passed a test on this device.
        #[allow(unsafe_code)]
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        memory_hints: home::hints(home),
        ..Default::default()
    };
    let (device, queue) = crate::queue::request(adapter, &descriptor)
        .map_err(|error| device_error(format!("{} could not be opened: {error}", info.name)))?;
    exit::go_first();

    let health = Health::new(if is_software { Patience::SOFTWARE } else { Patience::HARDWARE });
    let (on_error, on_loss) = (health.clone(), health.clone());
    device.on_uncaptured_error(Arc::new(move |error| _ = on_error.fail(device_error(error))));
    device
        .set_device_lost_callback(move |_, why| _ = on_loss.fail(device_error(format!("the device was lost: {why}"))));

    // On Metal the uniform buffer of parameters takes one of the same places.
    let bindings = limits
        .max_storage_buffers_per_shader_stage
        .min(limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(1));
    let tester = Tester::new(&device, &queue, health.patience());
    let identity = identity(info);
    let tunings = tuning::Source::new(chosen, &identity, &tester, options);
    let tuning = tunings.best();
    let target = Target {
        tuning,
        planner: Options {
            fuse: options.fuse,
            // One is kept for a scratch buffer.
            max_bindings: (bindings as usize).min(tuning.max_bindings).saturating_sub(1).max(6),
            max_side_by_side: 16,
            places_gradients: true,
            half_bytes: if features.contains(Features::SHADER_F16) { 2 } else { 4 },
            binding_bytes: limits.max_storage_buffer_binding_size as usize / WINDOW_ALIGNMENT * WINDOW_ALIGNMENT,
        },
        max_bindings: bindings as usize,
        immediate_bytes: if features.contains(Features::IMMEDIATES) { limits.max_immediate_size as usize } else { 0 },
        workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
        max_threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
        max_groups: limits.max_compute_workgroups_per_dimension as usize,
        max_iterations: is_software.then_some(SOFTWARE_ITERATIONS),
        matrix_units: Arc::new(MatrixUnits::new(tester.clone(), offered)),
        subgroup_barriers: matrices::has_subgroup_barriers(info.backend, &info.driver),
        rounding: Arc::new(Rounding::new(tester.clone())),
        vulkan: info.backend == wgpu::Backend::Vulkan && options.profile == Profile::Native,
        subgroup,
        form: Form::Fastest,
        forced_tile: None,
        forced_samples: None,
        always_pads: false,
        sabotage: options.sabotage,
        plant_fault: options.plant_fault,
    };
    let description = Description { is_gpu: true, is_software, name: info.name.clone(), api: chosen.api() };
    let maps_buffers = features.contains(Features::MAPPABLE_PRIMARY_BUFFERS) && tester.can_map_storage();
    Ok(Opened { device, queue, health, description, target, tester, home, maps_buffers, identity, tunings })
}

/// Metal's driver comes with the system and gives no version of its own.
fn identity(info: &wgpu::AdapterInfo) -> String {
    let wgpu::AdapterInfo { name, vendor, device, backend, driver, driver_info, .. } = info;
    let [system, kernel] = [System::os_version(), System::kernel_version()].map(Result::unwrap_or_default);
    let ours = env!("CARGO_PKG_VERSION");
    format!("{name} {vendor:x}:{device:x}, {backend} {driver} {driver_info}, system {system} {kernel}, Tinsmith {ours}")
}

fn within_m1(limits: Limits) -> Limits {
    Limits {
        max_storage_buffers_per_shader_stage: limits.max_storage_buffers_per_shader_stage.min(29),
        max_buffers_and_acceleration_structures_per_shader_stage: limits
            .max_buffers_and_acceleration_structures_per_shader_stage
            .min(29),
        max_compute_workgroup_storage_size: limits.max_compute_workgroup_storage_size.min(32 << 10),
        max_compute_invocations_per_workgroup: limits.max_compute_invocations_per_workgroup.min(1024),
        max_compute_workgroups_per_dimension: limits.max_compute_workgroups_per_dimension.min(65535),
        max_immediate_size: limits.max_immediate_size.min(256),
        min_storage_buffer_offset_alignment: limits.min_storage_buffer_offset_alignment.max(32),
        min_uniform_buffer_offset_alignment: limits.min_uniform_buffer_offset_alignment.max(256),
        ..limits
    }
}
