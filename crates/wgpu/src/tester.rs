//! Runs the small shaders that find out what a device really does.

use std::sync::mpsc;

use tinsmith_graph::Result;
use wgpu::BufferUsages;

use crate::adapter::device_error;
use crate::patience::Patience;
use crate::pool::create_buffer;

/// The default has no device, and fails every test.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tester(Option<Bench>);

#[derive(Clone, Debug)]
struct Bench {
    device: wgpu::Device,
    queue: wgpu::Queue,
    patience: Patience,
}

impl Tester {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue, patience: Patience) -> Self {
        Self(Some(Bench { device: device.clone(), queue: queue.clone(), patience }))
    }

    /// Runs one workgroup on a buffer that starts with `operands`, and returns the `count` numbers after them.
    /// A failure does the device no harm.
    pub fn run(&self, wgsl: &str, operands: &[f32], count: usize) -> Result<Vec<f32>> {
        let (wgsl, operands) = (wgsl.to_owned(), operands.to_vec());
        self.apart(move |bench| bench.run(&wgsl, &operands, count))
    }

    /// Does `work` under a time limit, and keeps wgpu's errors in it from counting against the device.
    fn apart<T: Send + 'static>(&self, work: impl FnOnce(&Bench) -> Result<T> + Send + 'static) -> Result<T> {
        let bench = self.0.clone().ok_or_else(|| device_error("there is no device"))?;
        bench.patience.watch("a self-test", move || {
            let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
            let scopes = filters.map(|filter| bench.device.push_error_scope(filter));
            let outcome = work(&bench);
            let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
            errors.first().map_or(outcome, |error| Err(device_error(error)))
        })
    }
}

impl Bench {
    fn run(&self, wgsl: &str, operands: &[f32], count: usize) -> Result<Vec<f32>> {
        let (Self { device, queue, .. }, label) = (self, Some("self-test"));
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
        let data = create_buffer(device, start + bytes, usage)?;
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
        queue.write_buffer(&data, 0, bytemuck::cast_slice(operands));
        self.finish(encoder, &data, start, bytes)
    }

    /// Submits the commands, and reads some of a buffer after them.
    fn finish<T: bytemuck::Pod>(
        &self,
        mut encoder: wgpu::CommandEncoder,
        buffer: &wgpu::Buffer,
        start: usize,
        bytes: usize,
    ) -> Result<Vec<T>> {
        let staging = create_buffer(&self.device, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        encoder.copy_buffer_to_buffer(buffer, start as u64, &staging, 0, bytes as u64);
        let index = self.queue.submit([encoder.finish()]).ok_or_else(|| device_error("a submission was refused"))?;
        let (done, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
        let wait = wgpu::PollType::Wait { submission_index: Some(index), timeout: Some(self.patience.0) };
        self.device.poll(wait).map_err(device_error)?;
        mapped.recv_timeout(self.patience.0).map_err(device_error)?.map_err(device_error)?;
        Ok(bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).map_err(device_error)?[..]))
    }
}
