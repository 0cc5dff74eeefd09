//! What the GPU's driver adds to a process's resident memory, in a program of plain wgpu that uses nothing of Tinsmith.
//! The tests of flat memory take their allowance for the driver from this.
//!
//! Usage: `cargo run --release -p tinsmith-wgpu --example driver_memory [SHADER.wgsl...]`, with shaders such as
//! `cargo xtask shaders` writes.

use std::collections::VecDeque;
use std::error::Error;

const SUBMISSIONS: usize = 200_000;
const COUNTER: &str = "@group(0) @binding(0) var<storage, read_write> count: u32;
    @compute @workgroup_size(1) fn main() { count += 1u; }";

fn resident_mib() -> f64 {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes the allocator's locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    memory_stats::memory_stats().map_or(0.0, |stats| stats.physical_mem as f64 / f64::from(1 << 20))
}

fn pipeline(device: &wgpu::Device, wgsl: &str) -> wgpu::ComputePipeline {
    let source = wgpu::ShaderSource::Wgsl(wgsl.into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: adapter.features()
            & (wgpu::Features::SHADER_F16 | wgpu::Features::IMMEDIATES | wgpu::Features::SUBGROUP),
        required_limits: adapter.limits(),
        ..Default::default()
    }))?;
    println!("{}, {}", adapter.get_info().name, adapter.get_info().driver_info);

    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST;
    let data =
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 8192, usage, mapped_at_creation: false });
    let first = pipeline(&device, COUNTER);
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &first.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: data.as_entire_binding() }],
    });
    let (mut most, mut in_flight) = (0.0, VecDeque::new());
    for done in 1..=SUBMISSIONS {
        // At first the host waits for each small submission. Then it runs ahead with longer ones and uploads, as in training.
        let is_ahead = done > SUBMISSIONS / 4;
        if is_ahead {
            queue.write_buffer(&data, 0, &[0; 8192]);
        }
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&first);
        pass.set_bind_group(0, &group, &[]);
        let dispatches = if is_ahead { 1 << done.trailing_zeros().min(10) } else { 1 };
        (0..dispatches).for_each(|_| pass.dispatch_workgroups(1, 1, 1));
        drop(pass);
        in_flight.push_back(queue.submit([encoder.finish()]));
        if in_flight.len() > if is_ahead { 4 } else { 0 } {
            device.poll(wgpu::PollType::Wait { submission_index: in_flight.pop_front().flatten(), timeout: None })?;
        }
        if done == 1 || done % 100 == 0 {
            let now = resident_mib();
            if now > most + 0.25 || done == SUBMISSIONS {
                println!("after {done:>7} submissions: {now:.1} MiB");
                most = now;
            }
        }
    }

    let (mut kept, mut growths) = (Vec::new(), Vec::new());
    for path in std::env::args().skip(1) {
        let (wgsl, before) = (std::fs::read_to_string(path)?, resident_mib());
        kept.push(pipeline(&device, &wgsl));
        growths.push(resident_mib() - before);
    }
    // The first also loads the compiler.
    if let [_, rest @ ..] = &growths[..] {
        let (mean, most) = (rest.iter().sum::<f64>() / rest.len() as f64, rest.iter().copied().fold(0.0, f64::max));
        println!("each of {} more shaders kept {mean:.2} MiB on average, and {most:.2} MiB at most", rest.len());
    }
    Ok(())
}
