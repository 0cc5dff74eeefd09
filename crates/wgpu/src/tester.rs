//! Runs the small shaders that find out what a device really does.

use std::sync::mpsc;
use std::time::Duration;

use wgpu::BufferUsages;

use crate::exit::InDriver;
use crate::pool::create_buffer;

/// The default has no device, and fails every test.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tester(Option<(wgpu::Device, wgpu::Queue)>);

impl Tester {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self(Some((device.clone(), queue.clone())))
    }

    /// Runs one workgroup on a buffer that starts with `operands`, and returns the `count` numbers after them.
    /// `None` if anything goes wrong, which does the device no harm.
    pub fn run(&self, wgsl: &str, operands: &[f32], count: usize) -> Option<Vec<f32>> {
        let (device, _) = self.0.as_ref()?;
        let _in_driver = InDriver::enter();
        let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| device.push_error_scope(filter));
        let results = self.submit(wgsl, operands, count);
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).count();
        results.filter(|_| errors == 0)
    }

    fn submit(&self, wgsl: &str, operands: &[f32], count: usize) -> Option<Vec<f32>> {
        let ((device, queue), label) = (self.0.as_ref()?, Some("self-test"));
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(wgsl.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &module,
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        let (start, bytes) = (size_of_val(operands), 4 * count);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let data = create_buffer(device, start + bytes, usage).ok()?;
        let staging = create_buffer(device, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST).ok()?;
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: data.as_entire_binding() }],
        });
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        encoder.copy_buffer_to_buffer(&data, start as u64, &staging, 0, bytes as u64);
        queue.write_buffer(&data, 0, bytemuck::cast_slice(operands));
        let submission_index = Some(queue.submit([encoder.finish()])?);

        let (done, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
        let patience = Duration::from_secs(600);
        device.poll(wgpu::PollType::Wait { submission_index, timeout: Some(patience) }).ok()?;
        mapped.recv_timeout(patience).ok()?.ok()?;
        Some(bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).ok()?[..]))
    }
}
