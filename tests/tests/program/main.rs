//! A captured `Program` against the eager code that it was captured from, on every device.

mod failures;
mod models;
mod random_programs;
mod traps;

use tinsmith_tensor::{DType, Module, Random, Result, Tensor};
use tinsmith_tests::Processor;

fn on_every_device(test: impl Fn() -> Result<()>) {
    [Processor::Cpu, Processor::Gpu].into_iter().for_each(|processor| processor.test(|_| test()));
}

/// Normal values that the seed always gives, computed already.
fn normal(shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor> {
    Tensor::from_vec(Random::new(seed).normal(&shape, 0.0, 1.0)?.to_vec::<f32>()?, shape)
}

fn bits(tensor: &Tensor) -> Result<Vec<u32>> {
    Ok(tensor.cast(DType::F32)?.to_vec::<f32>()?.into_iter().map(f32::to_bits).collect())
}

fn bits_of(module: &(impl Module + ?Sized)) -> Result<Vec<Vec<u32>>> {
    module.params().iter().map(|param| bits(&param.value())).collect()
}
