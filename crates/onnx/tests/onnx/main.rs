//! Each model is exported to `target/tmp/onnx` with what it predicts, for `check.py` to run in ONNX Runtime.

mod checkpoints;
mod keras;
mod own;
mod refusals;
mod stock;

use std::fs;
use std::path::Path;

use tinsmith_formats::files::{Array, Arrays, Values, write_safetensors};
use tinsmith_layers::tensor::{DType, Module, Random, Result, Tensor};
use tinsmith_layers::{ANY, Context, Layer};
use tinsmith_onnx::Export;

/// The batch size and the size of any other open axis. The export records none of them.
const RUNS: [(usize, usize); 2] = [(1, 13), (6, 20)];

/// Exports a model, and saves its inputs and outputs for each of the runs.
fn hand_over(
    name: &str,
    export: Export<'_>,
    model: &dyn Layer,
    inputs: impl Fn(usize, usize) -> Result<Vec<Tensor>>,
) -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx");
    fs::create_dir_all(&folder)?;
    let (path, mut arrays) = (folder.join(name).with_extension("onnx"), Arrays::new());
    export.write(&path)?;
    for (run, (batch, open)) in RUNS.into_iter().enumerate() {
        let inputs = inputs(batch, open)?;
        let outputs = model.forward_all(&inputs, &mut Context::inference())?;
        for (side, tensors) in [("x", inputs), ("y", outputs)] {
            for (at, tensor) in tensors.iter().enumerate() {
                let values = Values::F32(tensor.cast(DType::F32)?.to_vec()?);
                arrays.insert(format!("{run}/{side}/{at}"), Array { shape: tensor.shape().to_vec(), values });
            }
        }
    }
    Ok(write_safetensors(path.with_extension("safetensors"), &arrays)?)
}

/// For a model that declares its inputs.
fn hand_over_declared(name: &str, model: &dyn Layer) -> Result<()> {
    shake(model)?;
    hand_over(name, Export::new(model), model, |batch, open| {
        // No two open axes are the same.
        let mut open = open..;
        let inputs = model.inputs().into_iter().map(|input| {
            let sizes = input.shape.iter().map(|&size| if size == ANY { open.next().unwrap() } else { size });
            let shape: Vec<_> = [batch].into_iter().chain(sizes).collect();
            if input.dtype.is_float() { noise(&shape) } else { tokens(&shape, 3) }
        });
        inputs.collect()
    })
}

/// Moves every weight, so that no bias is zero and no scale is one.
fn shake(model: &dyn Layer) -> Result<()> {
    let mut random = Random::new(1);
    model
        .params()
        .iter()
        .try_for_each(|param| param.assign(&(param.value() + random.uniform(param.value().shape(), -0.1, 0.1))?))
}

fn noise(shape: &[usize]) -> Result<Tensor> {
    Random::new(5).uniform(shape, -1.0, 1.0)
}

/// Integers below `count`. In a batch of several, the second sample is all zeros.
fn tokens(shape: &[usize], count: usize) -> Result<Tensor> {
    let tokens = Random::new(6).uniform(shape, 0.0, count as f32)?.cast(DType::I32)?;
    if shape[0] > 1 { tokens.slice_update(0, 1, &tokens.slice(0, ..1)?.zeros_like()) } else { Ok(tokens) }
}

/// A layer of the user's own, from a function.
struct Own<F>(F);

fn own<F: Fn(&Tensor, &mut Context) -> Result<Vec<Tensor>> + Send + Sync>(function: F) -> Own<F> {
    Own(function)
}

impl<F> Module for Own<F> {
    fn visit(&self, _: &mut tinsmith_layers::tensor::Visitor) {}
}

impl<F: Fn(&Tensor, &mut Context) -> Result<Vec<Tensor>> + Send + Sync> Layer for Own<F> {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        Ok(self.0(x, context)?.swap_remove(0))
    }

    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        self.0(&inputs[0], context)
    }
}
