//! Cooperative matrices: which an adapter offers, and the test that they must pass before any kernel uses them.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tinsmith_graph::DType;
use tinsmith_shaders::{MATRIX_TEST, fill};
use wgpu::{BufferUsages, CooperativeScalarType, Features};

use crate::pool::create_buffer;

pub(crate) const FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP);

const TEST_THREADS: usize = 128;

/// Square matrices that a subgroup multiplies together, with sums in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrices {
    /// The rows and the columns of each: 8 or 16.
    pub size: usize,
    /// The threads in a subgroup, as measured: a power of two up to 64. Neighbouring threads share a subgroup.
    pub subgroup: usize,
}

/// A device's matrix units. Each type of input is tested when it is first asked for. The default has none.
#[derive(Debug, Default)]
pub(crate) struct MatrixUnits {
    device: Option<(wgpu::Device, wgpu::Queue)>,
    /// The size on offer for `f16` and for `f32` inputs.
    offered: [Option<usize>; 2],
    tested: [OnceLock<Option<Matrices>>; 2],
}

/// The largest size, up to `most`, that the adapter offers for `f16` and for `f32` inputs.
pub(crate) fn offered(adapter: &wgpu::Adapter, most: usize) -> [Option<usize>; 2] {
    let info = adapter.get_info();
    if !adapter.features().contains(FEATURES | Features::SHADER_F16)
        || !is_eligible(info.backend, &info.name, [info.subgroup_min_size, info.subgroup_max_size])
    {
        return [None; 2];
    }
    let properties = adapter.cooperative_matrix_properties();
    [CooperativeScalarType::F16, CooperativeScalarType::F32].map(|input| {
        let square = properties.iter().filter(|p| p.m_size == p.n_size && p.m_size == p.k_size);
        let typed = square.filter(|p| p.ab_type == input && p.cr_type == CooperativeScalarType::F32);
        typed.map(|p| p.m_size as usize).filter(|&size| size <= most).max()
    })
}

/// Intel and AMD Macs claim matrices that only Apple's own GPUs have. Elsewhere the subgroups must have one width,
/// or the test could not speak for other pipelines.
fn is_eligible(backend: wgpu::Backend, name: &str, [narrowest, widest]: [u32; 2]) -> bool {
    match backend {
        wgpu::Backend::Metal => name.starts_with("Apple") && !name.contains("Paravirtual"),
        _ => narrowest == widest,
    }
}

impl MatrixUnits {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue, offered: [Option<usize>; 2]) -> Self {
        Self { device: Some((device.clone(), queue.clone())), offered, tested: Default::default() }
    }

    /// The matrices whose inputs are of `dtype`, if there are any and they work.
    pub fn get(&self, dtype: DType) -> Option<Matrices> {
        let index = [DType::F16, DType::F32].iter().position(|&input| input == dtype)?;
        let (size, (device, _)) = (self.offered[index]?, self.device.as_ref()?);
        *self.tested[index].get_or_init(|| {
            let operands = operands(dtype, size);
            let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
            let scopes = filters.map(|filter| device.push_error_scope(filter));
            let results = self.run(&test_shader(dtype, size), &operands, 2 * size * size + TEST_THREADS);
            let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).count();
            judge(size, &operands, &results.filter(|_| errors == 0)?)
        })
    }

    /// Runs one workgroup on a buffer that starts with `operands`, and returns the `count` numbers after them.
    fn run(&self, wgsl: &str, operands: &[f32], count: usize) -> Option<Vec<f32>> {
        let ((device, queue), label) = (self.device.as_ref()?, Some("matrix test"));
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

fn test_shader(dtype: DType, size: usize) -> String {
    let (enables, scalar) = if dtype == DType::F16 { ("enable f16;", "f16") } else { ("", "f32") };
    fill(MATRIX_TEST, &[("enables", &enables), ("scalar", &scalar), ("size", &size), ("threads", &TEST_THREADS)])
}

/// Two pairs of matrices of integers, whose products are exact in `f32`. Their sums are too long for halves,
/// and so are the `f32` inputs, so a unit that works in less precision than it claims gets them wrong.
fn operands(dtype: DType, size: usize) -> Vec<f32> {
    let ranges = [if dtype == DType::F16 { 2039 } else { 32749 }, 13];
    let value = |at: usize| {
        let range = ranges[at / (size * size) % 2];
        ((at * at * 7919 + at * 31) % range) as f32 - (range / 3) as f32
    };
    (0..4 * size * size).map(value).collect()
}

fn expected(size: usize, operands: &[f32]) -> Vec<f32> {
    let results = operands.chunks(2 * size * size).flat_map(|pair| {
        let (a, b) = pair.split_at(size * size);
        (0..size * size).map(move |at| {
            let (i, j) = (at / size, at % size);
            (0..size).map(|k| a[i * size + k] * b[k * size + j] + a[k * size + i] * b[j * size + k]).sum()
        })
    });
    results.collect()
}

fn judge(size: usize, operands: &[f32], results: &[f32]) -> Option<Matrices> {
    let (sums, subgroups) = results.split_at(2 * size * size);
    let subgroup = subgroups.iter().position(|&id| id != 0.0).filter(|width| width.is_power_of_two())?;
    let in_order = subgroups.iter().enumerate().all(|(thread, &id)| id == (thread / subgroup) as f32);
    (in_order && sums == expected(size, operands)).then_some(Matrices { size, subgroup })
}

#[cfg(test)]
mod tests {
    use half::f16;
    use wgpu::Backend::{Metal, Vulkan};

    use super::*;

    #[test]
    fn only_apple_gpus_are_believed_on_metal() {
        assert!(is_eligible(Metal, "Apple M1 Pro", [4, 64]));
        for name in ["AMD Radeon Pro 5500M", "Intel(R) UHD Graphics 630", "Apple Paravirtual device"] {
            assert!(!is_eligible(Metal, name, [4, 64]));
        }
        assert!(is_eligible(Vulkan, "NVIDIA H100", [32, 32]));
        assert!(!is_eligible(Vulkan, "AMD Radeon RX 7900", [32, 64]));
    }

    #[test]
    fn what_an_eligible_adapter_offers_passes() {
        let Ok(opened) = crate::adapter::open(&crate::GpuOptions::default().allow_software(true)) else { return };
        let units = &opened.target.matrix_units;
        assert_eq!([DType::F16, DType::F32].map(|dtype| units.get(dtype).map(|found| found.size)), units.offered);
        println!("{:?}", units.tested);
    }

    #[test]
    fn a_unit_that_rounds_to_halves_fails() {
        let halved = |values: &[f32]| values.iter().map(|&value| f16::from_f32(value).to_f32()).collect::<Vec<_>>();
        let ids: Vec<f32> = (0..TEST_THREADS).map(|thread| (thread / 32) as f32).collect();
        for (dtype, size) in [(DType::F16, 8), (DType::F16, 16), (DType::F32, 8)] {
            let operands = operands(dtype, size);
            let verdict = |sums: Vec<f32>| judge(size, &operands, &[sums, ids.clone()].concat());
            assert_eq!(verdict(expected(size, &operands)), Some(Matrices { size, subgroup: 32 }));
            assert_eq!(verdict(halved(&expected(size, &operands))), None);
            assert_eq!(verdict(expected(size, &halved(&operands))).is_some(), dtype == DType::F16);
        }
    }
}
