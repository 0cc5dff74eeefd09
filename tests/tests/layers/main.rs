//! Layers, mixed precision and recomputation, on every device. `make_fixture.py` writes the numbers from Keras.

/// Makes a test of each function for the CPU, and another for the GPU.
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test] fn $test() { tinsmith_tests::Processor::Cpu.test(super::$test) })*
        }
        mod gpu {
            $(#[test] fn $test() { tinsmith_tests::Processor::Gpu.test(super::$test) })*
        }
    };
}

mod cases;
mod devices;
mod faults;
mod keras;
mod mixed;
mod nan;
mod penalties;
mod profile;
mod random;
mod recompute;
mod recurrent;

use tinsmith_tensor::{DType, Module, Random, Result, Tensor};

/// Normal values that the seed always gives, computed already so that they cost later work nothing.
fn normal(shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor> {
    Tensor::from_vec(Random::new(seed).normal(&shape, 0.0, 1.0)?.to_vec::<f32>()?, shape)
}

fn values(module: &impl Module) -> Result<Vec<Vec<f32>>> {
    module.params().iter().map(|param| param.value().cast(DType::F32)?.to_vec()).collect()
}
