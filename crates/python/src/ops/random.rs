//! Random draws. Each takes one of Keras's seeds, a tensor of two integers, so a replay draws afresh.

use pyo3::prelude::*;
use tinsmith::tensor::{self as engine, Device, Random, Tensor};

use super::functions;
use crate::device::named;
use crate::error::Result;
use crate::tensor::{PyTensor, wrap};

/// Draws on the named device, or else where the parameters are, or else where the seed is.
fn draw<const N: usize>(
    seed: &Tensor,
    parameters: [&PyTensor; N],
    work: impl FnOnce(&mut Random, &[Tensor]) -> engine::Result<Tensor>,
) -> engine::Result<Tensor> {
    let device: Device = named()?.unwrap_or_else(|| parameters.first().map_or(seed, |x| &x.0).device().clone());
    let parameters = parameters.iter().map(|x| x.0.to_device(&device)).collect::<engine::Result<Vec<_>>>()?;
    device.scope(|| work(&mut Random::keyed(&seed.to_device(&device)?)?, &parameters))
}

functions! { register_all:
    uniform(seed, shape: Vec<usize>) = draw(seed, [], |random, _| random.uniform(shape, 0.0, 1.0));
    normal(seed, shape: Vec<usize>) = draw(seed, [], |random, _| random.normal(shape, 0.0, 1.0));
    gamma(seed, shape: Vec<usize>, alpha: &PyTensor) = draw(seed, [alpha], |random, it| random.gamma(shape, &it[0]));
    beta(seed, shape: Vec<usize>, a: &PyTensor, b: &PyTensor) =
        draw(seed, [a, b], |random, it| random.beta(shape, &it[0], &it[1]));
    binomial(seed, shape: Vec<usize>, count: &PyTensor, probability: &PyTensor) =
        draw(seed, [count, probability], |random, it| random.binomial(shape, &it[0], &it[1]));
    categorical(seed, logits: &PyTensor, samples: usize) =
        draw(seed, [logits], |random, it| random.categorical(&it[0], samples));
    dropout(seed, x: &PyTensor, rate: f32, noise_shape: Vec<usize>) =
        draw(seed, [x], |random, it| it[0].dropout_shared(rate, &noise_shape, random));
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    register_all(module)
}
