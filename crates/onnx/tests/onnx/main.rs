//! Each model is exported to `target/tmp/onnx` with what it predicts, and `check.py` runs it in ONNX Runtime.
//! Where `python3` lacks that, the tests say that they have compared nothing.

mod checkpoints;
mod keras;
mod own;
mod refusals;
mod stock;

use std::fs;
use std::io::{Write, stderr};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tinsmith_formats::files::{Array, Arrays, Values, write_safetensors};
use tinsmith_layers::tensor::{DType, Module, Random, Result, Tensor};
use tinsmith_layers::{ANY, Context, Layer};
use tinsmith_onnx::Export;

/// The batch size and the size of any other open axis. The export records none of them.
const RUNS: [(usize, usize); 2] = [(1, 13), (6, 20)];

const CHECK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/onnx/check.py");

static HAS_RUNTIME: LazyLock<bool> = LazyLock::new(|| {
    let trial = Command::new("python3").args(["-c", "import onnx, onnxruntime, safetensors"]).output();
    let has_runtime = trial.is_ok_and(|output| output.status.success());
    if !has_runtime {
        // The test harness hides what `eprintln!` prints.
        _ = writeln!(
            stderr(),
            "skipped comparing the exported models with ONNX Runtime: `python3` lacks onnx, onnxruntime or \
             safetensors. With a Python that has them, run {CHECK} {}/onnx",
            env!("CARGO_TARGET_TMPDIR"),
        );
    }
    has_runtime
});

/// Exports a model, saves its inputs and outputs for each of the runs, and has ONNX Runtime's compared with those.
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
    write_safetensors(path.with_extension("safetensors"), &arrays)?;
    if *HAS_RUNTIME {
        let output = Command::new("python3").arg(CHECK).arg(folder).arg(name).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
    Ok(())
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
