//! Runs the small shaders that find out what a device really does.

use std::ops::Range;
use std::sync::mpsc;

use bytemuck::Pod;
use tinsmith_graph::Result;
use wgpu::{BufferUsages, MapMode};

use crate::adapter::device_error;
use crate::patience::Patience;
use crate::pool::{create_buffer, storage_usage};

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
        self.dispatch(wgsl, operands, count, vec![1])
    }

    /// As [`Self::run`], with a dispatch for each number of workgroups.
    pub fn dispatch<T: Pod + Send>(
        &self,
        wgsl: &str,
        operands: &[T],
        count: usize,
        groups: Vec<u32>,
    ) -> Result<Vec<T>> {
        let (wgsl, operands) = (wgsl.to_owned(), operands.to_vec());
        self.apart(move |bench| bench.run(&wgsl, &operands, count, &groups))
    }

    /// Whether what the host writes into a mapped storage buffer reaches the GPU, and comes back through another.
    pub fn can_map_storage(&self) -> bool {
        const WORDS: [u32; 4] = [1, 2, 3, 4];
        let read = self.apart(|bench| {
            let (size, usage) = (size_of_val(&WORDS), storage_usage(Some(MapMode::Write)));
            let written = create_buffer(&bench.device, size, usage)?;
            bench.map(&written, MapMode::Write, None)?;
            written.get_mapped_range_mut(..).map_err(device_error)?.copy_from_slice(bytemuck::cast_slice(&WORDS));
            written.unmap();
            let encoder = bench.device.create_command_encoder(&Default::default());
            bench.finish::<u32>(encoder, &written, 0..size, storage_usage(Some(MapMode::Read)))
        });
        read.is_ok_and(|words| words == WORDS)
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
    fn run<T: Pod>(&self, wgsl: &str, operands: &[T], count: usize, groups: &[u32]) -> Result<Vec<T>> {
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
        let (start, bytes) = (size_of_val(operands), size_of::<T>() * count);
        let data = create_buffer(device, start + bytes, storage_usage(None))?;
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: data.as_entire_binding() }],
        });
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        groups.iter().for_each(|&groups| pass.dispatch_workgroups(groups, 1, 1));
        drop(pass);
        queue.write_buffer(&data, 0, bytemuck::cast_slice(operands));
        self.finish(encoder, &data, start..start + bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Submits the commands, and reads some of a buffer after them, through a new one with this `usage`.
    fn finish<T: Pod>(
        &self,
        mut encoder: wgpu::CommandEncoder,
        buffer: &wgpu::Buffer,
        bytes: Range<usize>,
        usage: BufferUsages,
    ) -> Result<Vec<T>> {
        let copy = create_buffer(&self.device, bytes.len(), usage)?;
        encoder.copy_buffer_to_buffer(buffer, bytes.start as u64, &copy, 0, bytes.len() as u64);
        let index = self.queue.submit([encoder.finish()]).ok_or_else(|| device_error("a submission was refused"))?;
        self.map(&copy, MapMode::Read, Some(index))?;
        Ok(bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..).map_err(device_error)?[..]))
    }

    fn map(&self, buffer: &wgpu::Buffer, mode: MapMode, after: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let (done, mapped) = mpsc::channel();
        buffer.map_async(mode, .., move |outcome| _ = done.send(outcome));
        let wait = wgpu::PollType::Wait { submission_index: after, timeout: Some(self.patience.0) };
        self.device.poll(wait).map_err(device_error)?;
        mapped.recv_timeout(self.patience.0).map_err(device_error)?.map_err(device_error)
    }
}
