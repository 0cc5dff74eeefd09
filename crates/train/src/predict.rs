//! A model's outputs for many samples.

use std::fmt;
use std::panic::Location;

use tinsmith_data::{Arrays, IntoArrays};
use tinsmith_layers::{Context, Layer, Precision};
use tinsmith_tensor::ndarray::ArrayD;
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Result, Tensor, watch};

use crate::objective::input_names;
use crate::pass::{Copies, Pass, count_steps, drive};
use crate::placement::{Cost, Job, Placement};
use crate::progress::Progress;
use crate::trainer::BATCH_SIZE;

/// Outputs wait on the device until there are this many batches or elements of them, since each read waits for it.
const MAX_WAITING_BATCHES: usize = 16;
const MAX_WAITING_ELEMENTS: usize = 1 << 22;

/// Sets up a pass of the model over some inputs, with dropout off, which [`Predict::run`] starts.
/// Several inputs go by name: `predict(&model, [("title", titles), ("tags", tags)])`.
#[track_caller]
pub fn predict(model: &dyn Layer, inputs: impl IntoArrays) -> Predict<'_> {
    Predict { model, inputs: inputs.into_arrays(), batch_size: BATCH_SIZE, precision: Precision::F32, verbose: true }
}

/// A prediction that has not started, from [`predict`].
#[must_use = "nothing is computed until `run` is called"]
pub struct Predict<'a> {
    model: &'a dyn Layer,
    inputs: Result<Arrays>,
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

    /// Whether to show the device and the progress on stderr. On by default.
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// The output for each sample, in order.
    #[track_caller]
    pub fn run(self) -> Result<ArrayD<f32>> {
        let several = |count| {
            let reason = format!("the model has {count} outputs: call `run_all`");
            Error::new(ErrorKind::Argument, "predict", reason)
        };
        let outputs = match self.model.output_names().len() {
            1 => <[_; 1]>::try_from(self.run_all()?).map_err(|all| all.len()),
            count => Err(count),
        };
        let here = Location::caller();
        outputs.map(|[output]| output).map_err(|count| several(count).at(here))
    }

    /// Each of the model's outputs, in the order of its [`output_names`](Layer::output_names).
    #[track_caller]
    pub fn run_all(self) -> Result<Vec<ArrayD<f32>>> {
        let (Self { model, inputs, batch_size, precision, verbose }, caller) = (self, Location::caller());
        let (ours, inputs) = (|error: Error| error.at(caller), inputs?);
        let inputs = inputs.in_order(&input_names(model, &inputs))?;
        // With no samples, one empty batch still gives the outputs' shapes.
        let steps = count_steps(inputs.samples().max(1), batch_size).map_err(ours)?;
        // Before a device is chosen, so that the choice does not change what a seed draws.
        let context = Context::inference().precision(precision);
        let cost = || Cost::of_model(model, &inputs, batch_size);
        let mut placement =
            Placement::choose(&Job { model, steps, stays: false, may_move: true, cost: &cost }).map_err(ours)?;
        let copies = Copies::on(placement.device(), model).map_err(ours)?;
        let mut pass = Prediction { model, inputs, batch_size, context, caller, copies, outputs: Vec::new() };
        let mut progress = Progress::new("Predict".into(), (0, steps), verbose);
        drive(&mut pass, &mut placement, &mut progress, (0, steps))?;
        let outputs = pass.outputs.into_iter().map(Output::finish).collect::<Result<_>>().map_err(ours)?;
        progress.note(placement.finish());
        progress.finish("");
        Ok(outputs)
    }
}

struct Prediction<'a> {
    model: &'a dyn Layer,
    inputs: Arrays,
    batch_size: usize,
    context: Context,
    caller: &'static Location<'static>,
    copies: Copies,
    outputs: Vec<Output>,
}

impl<'a> Pass for Prediction<'a> {
    type Batch = Vec<Tensor>;

    fn batches(&self, from: usize) -> impl Iterator<Item = Result<Vec<Tensor>>> + use<'a> {
        let (arrays, caller) = (self.inputs.as_slice(), self.caller);
        let empty = (self.inputs.samples() == 0).then(|| arrays.iter().map(|array| array.first(0)).collect());
        let batches = self.inputs.batches_from(self.batch_size, from).chain(empty);
        batches.map(move |batch| batch.map_err(|error| error.at(caller)))
    }

    fn step(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        watch::name_params(self.model);
        let _line = watch::layer("", self.caller);
        let scope = self.model.user_scope();
        let outputs = self.copies.scope(|| self.model.forward_all(&inputs, &mut self.context));
        drop(scope);
        let outputs = outputs.map_err(|error| self.model.blame(error, self.caller))?;
        self.outputs.resize_with(outputs.len().max(self.outputs.len()), Output::default);
        let mut pairs = self.outputs.iter_mut().zip(outputs);
        pairs.try_for_each(|(all, output)| all.push(&output)).map_err(|error| error.at(self.caller))
    }

    fn after_step(&mut self, _: usize, _: &Placement, _: &Progress) -> Result<bool> {
        let waiting = |output: &Output| output.waiting.iter().map(Tensor::size).sum::<usize>();
        // They and their joined copy may take an eighth of the memory limit.
        let most = MAX_WAITING_ELEMENTS.min(Device::current().memory_limit().0 / (16 * size_of::<f32>()));
        for output in &mut self.outputs {
            if output.waiting.len() >= MAX_WAITING_BATCHES || waiting(output) >= most {
                output.read()?;
            }
        }
        Ok(true)
    }

    fn status(&self) -> Result<String> {
        Ok(String::new())
    }

    fn move_to(&mut self, device: &Device) -> Result<()> {
        self.outputs.iter_mut().try_for_each(Output::read)?;
        self.copies = Copies::on(device, self.model)?;
        Ok(())
    }

    fn undo(&mut self) {
        self.outputs.iter_mut().for_each(|output| output.waiting.clear());
    }
}

/// One of the model's outputs, for the samples so far.
#[derive(Default)]
struct Output {
    sample_shape: Option<Vec<usize>>,
    rows: usize,
    values: Vec<f32>,
    waiting: Vec<Tensor>,
}

impl Output {
    fn push(&mut self, output: &Tensor) -> Result<()> {
        output.dim(0)?;
        let sample = self.sample_shape.get_or_insert_with(|| output.shape()[1..].to_vec());
        if *sample != output.shape()[1..] {
            let reason = format!("outputs {:?} cannot follow samples of shape {sample:?}", output.shape());
            return Err(Error::new(ErrorKind::Shape, "predict", reason));
        }
        let dtype = if output.dtype() == DType::I32 { DType::I32 } else { DType::F32 };
        // Under a new handle, which does not keep an activation's logits alive.
        self.waiting.push(output.cast(dtype)?.stop_gradient());
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            let all = Tensor::concat(self.waiting.drain(..), 0)?;
            if all.dtype() == DType::I32 {
                let whole = all.to_vec::<i32>()?;
                if let Some(value) = whole.iter().find(|&&value| f64::from(value as f32) != f64::from(value)) {
                    let reason = format!("the model gives the whole number {value}, which an f32 cannot hold exactly");
                    return Err(Error::new(ErrorKind::DType, "predict", reason));
                }
                self.values.extend(whole.into_iter().map(|value| value as f32));
            } else {
                self.values.extend(all.to_vec::<f32>()?);
            }
            self.rows += all.dim(0)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ArrayD<f32>> {
        self.read()?;
        let shape = [vec![self.rows], self.sample_shape.unwrap_or_default()].concat();
        ArrayD::from_shape_vec(shape, self.values).map_err(|error| Error::new(ErrorKind::Shape, "predict", error))
    }
}

impl fmt::Debug for Predict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predict").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
