//! Cooperative matrices: which an adapter offers, and the test that they must pass before any kernel uses them.

use std::sync::OnceLock;

use tinsmith_graph::{DType, Result};
use tinsmith_shaders::{MATRIX_TEST, fill};
use wgpu::{CooperativeScalarType, Features};

use crate::adapter::device_error;
use crate::metal::is_apple_gpu;
use crate::tester::Tester;

pub(crate) const FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP).union(Features::SUBGROUP_BARRIER);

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
    tester: Tester,
    /// The size on offer for `f16` and for `f32` inputs.
    offered: [Option<usize>; 2],
    tested: [OnceLock<Option<Matrices>>; 2],
}

/// The types that cooperative matrices can take.
pub(crate) const INPUTS: [DType; 2] = [DType::F16, DType::F32];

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

/// The threads in a subgroup, if that never varies. Metal does not say, but all of Apple's GPUs have 32.
/// The self-test of each kernel that relies on it would fail if it were wrong.
pub(crate) fn subgroup_width(adapter: &wgpu::Adapter) -> Option<usize> {
    let info = adapter.get_info();
    let width = if info.backend == wgpu::Backend::Metal { 32 } else { info.subgroup_min_size as usize };
    let is_fixed = is_eligible(info.backend, &info.name, [info.subgroup_min_size, info.subgroup_max_size]);
    (is_fixed && adapter.features().contains(Features::SUBGROUP)).then_some(width)
}

/// Intel and AMD Macs claim matrices that only Apple's own GPUs have. Elsewhere the subgroups must have one width,
/// or the test could not speak for other pipelines.
fn is_eligible(backend: wgpu::Backend, name: &str, [narrowest, widest]: [u32; 2]) -> bool {
    match backend {
        wgpu::Backend::Metal => is_apple_gpu(backend, name),
        _ => narrowest == widest,
    }
}

/// On Metal naga's subgroup barrier names workgroup memory. On Vulkan it does not, so it is trusted only with NVIDIA's
/// own driver, where it has been checked. Lavapipe gives wrong results if only some subgroups come to one.
pub(crate) fn has_subgroup_barriers(backend: wgpu::Backend, driver: &str) -> bool {
    backend == wgpu::Backend::Metal || driver == "NVIDIA"
}

impl MatrixUnits {
    pub fn new(tester: Tester, offered: [Option<usize>; 2]) -> Self {
        Self { tester, offered, tested: Default::default() }
    }

    /// Units that are taken to work for both types, to write shaders for hardware that is not there.
    pub fn assumed(matrices: Matrices) -> Self {
        Self { offered: [Some(matrices.size); 2], tested: [Some(matrices); 2].map(OnceLock::from), ..Self::default() }
    }

    /// The matrices whose inputs are of `dtype`, if there are any and they work.
    pub fn get(&self, dtype: DType) -> Option<Matrices> {
        let index = INPUTS.iter().position(|&input| input == dtype)?;
        let size = self.offered[index]?;
        *self.tested[index].get_or_init(|| self.test(dtype, size).ok())
    }

    /// Runs the test, and says why it failed if it did.
    pub fn test(&self, dtype: DType, size: usize) -> Result<Matrices> {
        let operands = operands(dtype, size);
        judge(size, &operands, &self.tester.run(&test_shader(dtype, size), &operands, 2 * size * size + TEST_THREADS)?)
    }
}

pub(crate) fn test_shader(dtype: DType, size: usize) -> String {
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

fn judge(size: usize, operands: &[f32], results: &[f32]) -> Result<Matrices> {
    let (sums, subgroups) = results.split_at(2 * size * size);
    let in_order = |width: usize| subgroups.iter().enumerate().all(|(thread, &id)| id == (thread / width) as f32);
    let width = subgroups.iter().position(|&id| id != 0.0).filter(|&width| width.is_power_of_two() && in_order(width));
    let subgroup = width.ok_or_else(|| device_error(format!("threads fall into subgroups as {subgroups:?}")))?;
    match sums.iter().zip(expected(size, operands)).enumerate().find(|(_, (got, wanted))| *got != wanted) {
        Some((at, (got, wanted))) => Err(device_error(format!("sum {at} is {got}, not {wanted}"))),
        None => Ok(Matrices { size, subgroup }),
    }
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
        let required = |what: &str| std::env::var(format!("TINSMITH_REQUIRE_{what}")).is_ok_and(|value| value == "1");
        let opened = match crate::adapter::open(&crate::GpuOptions::default().allow_software(true)) {
            Ok(opened) => opened,
            Err(error) => return assert!(!required("GPU"), "{error}"),
        };
        let units = &opened.target.matrix_units;
        assert_eq!([DType::F16, DType::F32].map(|dtype| units.get(dtype).map(|found| found.size)), units.offered);
        assert!(units.get(DType::F16).is_some() || !required("MATRICES"), "{:?}", units.tested);
    }

    #[test]
    fn a_unit_that_rounds_to_halves_fails() {
        let halved = |values: &[f32]| values.iter().map(|&value| f16::from_f32(value).to_f32()).collect::<Vec<_>>();
        let ids: Vec<f32> = (0..TEST_THREADS).map(|thread| (thread / 32) as f32).collect();
        for (dtype, size) in [(DType::F16, 8), (DType::F16, 16), (DType::F32, 8)] {
            let operands = operands(dtype, size);
            let verdict = |sums: Vec<f32>| judge(size, &operands, &[sums, ids.clone()].concat()).ok();
            assert_eq!(verdict(expected(size, &operands)), Some(Matrices { size, subgroup: 32 }));
            assert_eq!(verdict(halved(&expected(size, &operands))), None);
            assert_eq!(verdict(expected(size, &halved(&operands))).is_some(), dtype == DType::F16);
        }
    }
}
