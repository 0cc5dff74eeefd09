//! The settings of a fine-tuning, and what happens before its first step.

use std::fmt;
use std::panic::Location;

use tinsmith_models::{Architecture, ProblemType};
use tinsmith_train::Fit;
use tinsmith_train::data::Dataset;
use tinsmith_train::layers::Precision;
use tinsmith_train::optim::AdamW;
use tinsmith_train::tensor::{Bytes, DType, Device, Error, ErrorKind, Module, Param, Result};

use crate::Split;
use crate::start::{BeginRun, LinearDecay};
use crate::step::{MicroBatchedStep, Samples};
use crate::targets::Targets;

const EPOCHS: usize = 3;
const FULL_RATE: f64 = 5e-5;
const LORA_RATE: f64 = 5e-4;

/// Trains a pretrained classifier or language model on the device where its weights are.
///
/// The optimizer is AdamW, with the gradient clipped to a length of 1 and a rate that falls in a straight line to 0.
/// A batch norm keeps its statistics, so that no sample's gradient depends on the others in its micro-batch.
#[must_use]
pub struct FineTuner<M> {
    step: MicroBatchedStep<M>,
    batch_size: usize,
    learning_rate: Option<f64>,
    weight_decay: f64,
    lora: Option<usize>,
    recompute: Option<bool>,
    split: Option<Split>,
    has_adapters: bool,
    /// The state that is frozen until the end.
    statistics: Vec<Param>,
}

impl<M: Architecture> FineTuner<M> {
    /// Takes the model, which [`finish`](Self::finish) gives back.
    pub fn new(model: M) -> Self {
        let (optimizer, precision, problem_type) = (AdamW::default(), Precision::F32, ProblemType::SingleLabel);
        let step = MicroBatchedStep {
            is_quantized: model.params().iter().any(|weight| weight.value().dtype().is_quantized()),
            model,
            optimizer,
            precision,
            problem_type,
            most_samples: usize::MAX,
            most_elements: usize::MAX,
        };
        let (learning_rate, lora, recompute, split, has_adapters, statistics) = Default::default();
        let (batch_size, weight_decay) = (16, 0.01);
        Self { step, batch_size, learning_rate, weight_decay, lora, recompute, split, has_adapters, statistics }
    }

    /// The number of samples in each update, however they are split. By default, 16.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Where the rate starts. By default, 5e-5, or 5e-4 with LoRA.
    pub fn learning_rate(self, rate: f64) -> Self {
        Self { learning_rate: Some(rate), ..self }
    }

    /// AdamW's decay of every weight but biases and norms. By default, 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Trains only [adapters](Architecture::add_lora) of this rank, and a classifier's head. A language model may then
    /// be [held](tinsmith_models::Pretrained::with_dtype) in 16 bits, or be [quantized](tinsmith_models::Pretrained::with_quantization).
    /// One that was loaded [with an adapter](tinsmith_models::Pretrained::with_adapter) goes on training that, without this call.
    pub fn lora(self, rank: usize) -> Self {
        Self { lora: Some(rank), ..self }
    }

    /// The type that the layers compute in. By default, `f32`. Mixed precision also scales the loss.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.step.precision = precision;
        self
    }

    /// What a classifier is trained for; by default, to choose one label. For the others, a sample's targets are a number
    /// for each logit. Give [the checkpoint](tinsmith_models::Pretrained::with_problem_type) the same, so that it is saved.
    pub fn problem_type(mut self, problem_type: ProblemType) -> Self {
        self.step.problem_type = problem_type;
        self
    }

    /// Computes at most so many samples at a time, even if more would fit.
    #[doc(alias = "gradient_accumulation_steps")]
    pub fn micro_batch_size(mut self, samples: usize) -> Self {
        self.step.most_samples = samples;
        self
    }

    /// Whether to [recompute](Architecture::set_recompute) each block. By default, if that is the quickest way to fit.
    #[doc(alias = "gradient_checkpointing")]
    pub fn recompute(self, recompute: bool) -> Self {
        Self { recompute: Some(recompute), ..self }
    }

    /// Sets up a run with a new optimizer, and finds the quickest [`Split`] that fits the device's memory limit.
    ///
    /// The data's targets are class numbers, one for each sample or each position; those below 0 do not count. Another
    /// [problem type](Self::problem_type) takes other targets.
    /// The run has 3 epochs unless it is given another number, and the rate falls over however many it has. It takes
    /// validation data, callbacks and checkpoints too, but no other batch size, since the split is for this one.
    #[track_caller]
    pub fn fit<'a>(&'a mut self, data: &'a Dataset) -> Result<Fit<'a>> {
        let (here, weight) = (Location::caller(), self.step.model.params().swap_remove(0).value());
        let (device, dtype) = (weight.device().clone(), weight.dtype());
        if !self.is_lora() && self.step.model.params().iter().any(|weight| weight.value().dtype() != DType::F32) {
            return Err(Error::new(ErrorKind::Argument, "the model", "training without LoRA needs its weights in f32"));
        }
        drop(weight);
        let schedule = LinearDecay::default();
        let split = device.scope(|| self.prepare(data, schedule.clone(), &device)).map_err(|error| error.at(here))?;
        self.split = Some(split);
        let count = |weights: Vec<Param>| weights.iter().map(|weight| weight.value().size()).sum::<usize>();
        let notes = vec![
            format!("Training {} of {} weights.", count(self.step.trainable()), count(self.step.model.params())),
            format!("Under a memory limit of {}, {split}.", device.memory_limit()),
        ];
        let start = BeginRun { notes, schedule, batch_size: self.batch_size };
        let (settings, problem_type) = (self.step.model.unseen_settings(), self.step.problem_type);
        let checksum = self.quantized_checksum()?;
        let fit = Fit::new(&mut self.step, data).epochs(EPOCHS).batch_size(self.batch_size).callback(start);
        let fit = fit.depends_on("base model's type of weights", dtype);
        let fit = checksum.iter().fold(fit, |fit, sum| fit.depends_on("base model's quantized weights", sum));
        // Older checkpoints, all for one label, do not name it.
        let other = (problem_type != ProblemType::SingleLabel).then(|| format!("{problem_type:?}"));
        let fit = other.iter().fold(fit, |fit, name| fit.depends_on("problem type", name));
        Ok(settings.into_iter().fold(fit, |fit, (name, value)| fit.depends_on(format!("base model's {name}"), value)))
    }

    /// What the last [`fit`](Self::fit) chose.
    pub fn split(&self) -> Option<Split> {
        self.split
    }

    /// The plain model, with any adapters [merged](Architecture::merge_lora) into it, and so in `f32`.
    pub fn finish(self) -> Result<M> {
        let mut model = self.finish_unmerged();
        model.merge_lora().map(|()| model)
    }

    /// The model with any adapters still apart, for [`save_adapter`](tinsmith_models::Pretrained::save_adapter), or for
    /// [`save`](tinsmith_models::Pretrained::save), which merges them a weight at a time.
    pub fn finish_unmerged(self) -> M {
        let MicroBatchedStep { mut model, optimizer, .. } = self.step;
        drop(optimizer);
        self.statistics.iter().for_each(|state| state.set_trainable(true));
        model.set_recompute(false);
        model
    }

    fn is_lora(&self) -> bool {
        self.lora.is_some() || self.step.model.named_params().iter().any(|(path, _)| path.contains("/lora/"))
    }

    /// A checkpoint does not hold the quantized weights, so it knows them by the type and some bytes of a block's matrix.
    fn quantized_checksum(&self) -> Result<Option<String>> {
        let mut weights = self.step.model.named_params().into_iter().map(|(path, weight)| (path, weight.value()));
        let Some((_, kernel)) = weights.rfind(|(path, it)| path.starts_with("blocks/") && it.dtype().is_quantized())
        else {
            return Ok(None);
        };
        let bytes = kernel.transpose()?.to_bytes()?;
        let sum = bytes.iter().take(1 << 16).fold(0u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        Ok(Some(format!("{} ({sum:08x})", kernel.dtype())))
    }

    fn prepare(&mut self, data: &Dataset, schedule: LinearDecay, device: &Device) -> Result<Split> {
        let rate = self.learning_rate.unwrap_or(if self.is_lora() { LORA_RATE } else { FULL_RATE });
        self.check(data, rate)?;
        if let (Some(rank), false) = (self.lora, self.has_adapters) {
            self.step.model.add_lora(rank)?;
            self.has_adapters = true;
        }
        // What fits here may not fit elsewhere, so the run must not choose another device.
        self.step.model.move_to(device)?;
        for state in self.step.params().into_iter().filter(|param| !param.is_trainable() && !param.is_frozen()) {
            state.set_trainable(false);
            self.statistics.push(state);
        }

        let weights = self.step.trainable();
        self.step.optimizer = AdamW::new(rate)
            .epsilon(1e-8)
            .weight_decay(self.weight_decay)
            .exclude_from_weight_decay(weights.iter().filter(|weight| weight.value().rank() < 2).cloned())
            .global_clipnorm(1.0)
            .schedule(schedule)
            .loss_scaling(self.step.precision == Precision::Mixed);
        // Its state takes its room while the ways are tried, and then goes, so that the run starts afresh.
        let chosen = self.step.optimizer.rebuild(&weights, false, |_| Ok(())).and_then(|()| self.choose(data, device));
        self.step.optimizer.rebuild(&[], false, |_| Ok(()))?;
        chosen.map_err(|error| if error.kind() == ErrorKind::Memory { self.no_room(device, &error) } else { error })
    }

    fn check(&self, data: &Dataset, rate: f64) -> Result<()> {
        let counts = [("batch_size", self.batch_size), ("micro_batch_size", self.step.most_samples)];
        if let Some((name, _)) = counts.iter().find(|(_, count)| *count == 0) {
            return Err(Error::new(ErrorKind::Argument, name, "must be at least 1"));
        }
        let amounts = [("learning_rate", rate), ("weight_decay", self.weight_decay)];
        if let Some((name, amount)) = amounts.iter().find(|(_, amount)| !(amount.is_finite() && *amount >= 0.0)) {
            return Err(Error::new(ErrorKind::Argument, name, format!("must be 0 or more, not {amount}")));
        }
        Targets::check(self.step.problem_type, data.y())?;
        if data.is_empty() { Err(Error::new(ErrorKind::Data, "data set", "it has no samples")) } else { Ok(()) }
    }

    /// Rehearses a full batch of the longest samples. A way that does not fit is refused before it runs.
    fn choose(&mut self, data: &Dataset, device: &Device) -> Result<Split> {
        let batch_size = self.batch_size.min(data.len());
        // A pass holds the data's copy on the device, if it gets one.
        let mut pass = data.batches(batch_size);
        pass.next().transpose()?;
        let inputs = data.inputs().as_slice().iter().map(|input| input.first(batch_size));
        let largest =
            Samples::new(inputs.collect::<Result<_>>()?, &data.y().first(batch_size)?, None, self.step.problem_type)?;
        device.flush()?;

        let (sample, mut outcome) = (&data.x().shape()[1..], Ok(()));
        let mut trials = Split::trials(batch_size, sample, device);
        trials.retain(|(way, _)| way.micro_batch_size <= self.step.most_samples);
        trials.retain(|(way, _)| self.recompute.is_none_or(|wanted| wanted == way.recompute));
        for (way, with_margin) in trials {
            let _margin = with_margin.then(|| device.memory_margin());
            self.step.model.set_recompute(way.recompute);
            outcome = self.step.rehearse(&largest.part(0, way.micro_batch_size)?, way.parts() > 1);
            match &outcome {
                Ok(()) => {
                    self.step.most_elements = way.micro_batch_size * sample.iter().product::<usize>();
                    return Ok(way);
                }
                Err(error) if error.kind() == ErrorKind::Memory => {}
                Err(_) => break,
            }
        }
        Err(outcome.expect_err("one sample at a time is always among the ways"))
    }

    fn no_room(&self, device: &Device, error: &Error) -> Error {
        let stored = |weight: &Param| weight.value().dtype().bytes(weight.value().size());
        let bytes = |weights: Vec<Param>| weights.iter().map(stored).sum::<usize>();
        let [weights, training] = [bytes(self.step.model.params()), 3 * bytes(self.step.trainable())].map(Bytes);
        let limit = device.memory_limit();
        let (what, mut remedies) = match weights.0 + training.0 < limit.0 {
            true => ("even one sample at a time", vec!["shorter samples (`--max-length`)", "mixed precision"]),
            false => ("however a batch is split", Vec::new()),
        };
        remedies.extend((!self.is_lora()).then_some("LoRA (`--lora 8`)"));
        let can_be_quantized = self.is_lora() && !M::CLASSIFIES && !self.step.is_quantized;
        remedies.extend(can_be_quantized.then_some("a quantized base (`--quantize 4`)"));
        remedies.push("a higher limit (`--memory-limit`)");
        let reason = format!(
            "fine-tuning does not fit in {limit}, {what}: the weights take {weights}, their gradients and AdamW's \
             state {training}, and the rest is for activations. Try {}",
            remedies.join(", or "),
        );
        let ours = Error::new(ErrorKind::Memory, "out of memory", reason);
        error.shortage().into_iter().fold(ours, Error::with_shortage)
    }
}

impl<M> fmt::Debug for FineTuner<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FineTuner").field("lora", &self.lora).field("split", &self.split).finish_non_exhaustive()
    }
}
