//! A model's outputs for many samples.

use std::panic::Location;

use tinsmith_data::{Array, IntoArray};
use tinsmith_layers::{Context, Layer, Precision};
use tinsmith_tensor::ndarray::ArrayD;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use crate::progress::Progress;
use crate::trainer::{BATCH_SIZE, device_of};

/// Outputs wait on the device until there are this many batches or elements of them, since each read waits for it.
const MAX_WAITING_BATCHES: usize = 16;
const MAX_WAITING_ELEMENTS: usize = 1 << 22;

/// Sets up a pass of the model over some inputs, with dropout off, which [`Predict::run`] starts.
#[track_caller]
pub fn predict(model: &dyn Layer, inputs: impl IntoArray) -> Predict<'_> {
    Predict { model, inputs: inputs.into_array(), batch_size: BATCH_SIZE, precision: Precision::F32, verbose: true }
}

/// A prediction that has not started, from [`predict`].
#[must_use = "nothing is computed until `run` is called"]
pub struct Predict<'a> {
    model: &'a dyn Layer,
    inputs: Result<Array>,
    batch_size: usize,
    precision: Precision,
    verbose: bool,
}

impl Predict<'_> {
    /// The number of samples in a batch. By default, 32.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// The type that the layers compute in. By default, `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Whether to show progress on stderr. On by default.
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// The output for each sample, in order.
    #[track_caller]
    pub fn run(self) -> Result<ArrayD<f32>> {
        let (Self { model, inputs, batch_size, precision, verbose }, here) = (self, Location::caller());
        let inputs = inputs?;
        if batch_size == 0 {
            return Err(Error::new(ErrorKind::Argument, "batch_size", "must be at least 1"));
        }
        let device = device_of(model);
        device.flush()?;
        // With no samples, one empty batch still gives the output's shape.
        let starts = (0..inputs.len().max(1)).step_by(batch_size);
        let mut progress = Progress::new("Predict".into(), starts.len(), verbose);
        let mut outputs = Outputs::default();
        for start in starts {
            let rows = start..start + batch_size.min(inputs.len() - start);
            let output = device.scope(|| {
                let x = inputs.rows(rows).map_err(|error| error.at(here))?;
                model
                    .forward(&x, &mut Context::inference().precision(precision))
                    .map_err(|error| model.blame(error, here))
            });
            outputs.push(output?)?;
            progress.step(|| Ok(String::new()))?;
        }
        outputs.read()?;
        progress.finish("");
        match ArrayD::from_shape_vec(outputs.shape, outputs.values) {
            Ok(array) => Ok(array),
            Err(error) => Err(Error::new(ErrorKind::Shape, "predict", error)),
        }
    }
}

#[derive(Default)]
struct Outputs {
    shape: Vec<usize>,
    values: Vec<f32>,
    waiting: Vec<Tensor>,
}

impl Outputs {
    #[track_caller]
    fn push(&mut self, output: Tensor) -> Result<()> {
        let rows = output.dim(0)?;
        match &mut self.shape[..] {
            [] => self.shape = output.shape().to_vec(),
            [total, sample @ ..] if *sample == output.shape()[1..] => *total += rows,
            [_, sample @ ..] => {
                let reason = format!("outputs {:?} cannot follow samples of shape {sample:?}", output.shape());
                return Err(Error::new(ErrorKind::Shape, "predict", reason));
            }
        }
        let device = output.device().clone();
        // Under a new handle, which does not keep an activation's logits alive.
        self.waiting.push(output.cast(DType::F32)?.stop_gradient());
        drop(output);
        device.flush()?;
        let elements: usize = self.waiting.iter().map(Tensor::size).sum();
        if self.waiting.len() >= MAX_WAITING_BATCHES || elements >= MAX_WAITING_ELEMENTS {
            self.read()?;
        }
        Ok(())
    }

    #[track_caller]
    fn read(&mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            self.values.extend(Tensor::concat(self.waiting.drain(..), 0)?.to_vec::<f32>()?);
        }
        Ok(())
    }
}
