//! Tensors as a user meets them.

mod attention_bias;
mod distributions;
mod errors;
mod fixture;
mod formula;
mod host;
mod mathematics;
mod numpy;
mod params;
mod quantized;
mod runtime;
mod types;

use tinsmith_tensor::{Result, Tensor};

fn vector<T: tinsmith_tensor::Element>(values: &[T]) -> Result<Tensor> {
    Tensor::from_vec(values.to_vec(), [values.len()])
}
