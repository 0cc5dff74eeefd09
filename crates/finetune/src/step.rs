//! One step: the gradient of a whole batch, summed over its micro-batches, and then the update.

use tinsmith_models::{Architecture, ProblemType};
use tinsmith_ranks as ranks;
use tinsmith_train::autograd::value_and_grad_with;
use tinsmith_train::data::Batch;
use tinsmith_train::layers::{Context, Precision};
use tinsmith_train::optim::{AdamW, Optimizer};
use tinsmith_train::tensor::{DType, ErrorKind, Gradients, Module, Param, Result, Tensor, Visitor};
use tinsmith_train::{Tally, TrainStep};

use crate::Split;
use crate::targets::Targets;

pub(crate) struct MicroBatchedStep<M> {
    pub model: M,
    /// Whether any of its weights is.
    pub is_quantized: bool,
    pub optimizer: AdamW,
    pub precision: Precision,
    pub problem_type: ProblemType,
    /// The most samples in a micro-batch, and the most elements in its first input.
    pub most_samples: usize,
    pub most_elements: usize,
}

/// A batch, or a part of one.
pub(crate) struct Samples {
    inputs: Vec<Tensor>,
    /// A class for each sample or each position. One below 0 does not count.
    labels: Tensor,
    /// With these, the labels only say which samples count.
    targets: Option<Targets>,
    weights: Option<Tensor>,
    /// The labels that count in the whole batch. Every part divides by it, so the parts' losses add up to the batch's.
    count: Tensor,
}

/// The loss and, for a classifier, the accuracy or another metric.
type Scores = Vec<Tensor>;

impl Samples {
    pub fn new(inputs: Vec<Tensor>, y: &Tensor, weights: Option<Tensor>, problem_type: ProblemType) -> Result<Self> {
        let targets = Targets::new(problem_type, y)?;
        let labels =
            if targets.is_some() { y.device().scope(|| Tensor::full([y.dim(0)?], 0)) } else { y.cast(DType::I32) }?;
        let (mut count, rows) = (labels.greater_equal(0)?.cast(DType::F32)?.sum(..)?, labels.dim(0)?);
        // Ranks' losses are averaged by their rows, so each divides by what so many rows have in the whole batch.
        if ranks::share().is_some() {
            count = (ranks::mean(&(count / rows as f32)?)? * rows as f32)?;
        }
        Ok(Self { inputs, labels, targets, weights, count })
    }

    fn of(batch: Batch, problem_type: ProblemType) -> Result<Self> {
        let samples = Self::new(batch.inputs, &batch.y, batch.sample_weight, problem_type)?;
        // A micro-batch that is refused must not spoil the batch.
        samples.labels.device().flush().map(|()| samples)
    }

    fn len(&self) -> usize {
        self.labels.shape()[0]
    }

    /// So many samples from `start` on. If fewer are left, earlier ones that do not count fill the part up: with one
    /// shape for all, each micro-batch reuses the buffers of the last, which a GPU near its limit is slow to replace.
    pub fn part(&self, start: usize, size: usize) -> Result<Self> {
        let first = start.min(self.len() - size);
        let cut = |tensor: &Tensor| tensor.slice(0, first..first + size);
        let (inputs, weights) = (self.inputs.iter().map(cut), self.weights.as_ref().map(cut));
        let (inputs, weights) = (inputs.collect::<Result<_>>()?, weights.transpose()?);
        let is_repeat = self.along_labels(&Tensor::arange(size)?.less((start - first) as i32)?)?;
        let targets = self.targets.as_ref().map(|targets| targets.part(first, size)).transpose()?;
        Ok(Self {
            inputs,
            labels: is_repeat.select(-1, cut(&self.labels)?)?,
            targets,
            weights,
            count: self.count.clone(),
        })
    }

    fn parts(&self, size: usize) -> impl Iterator<Item = Result<Self>> {
        (0..self.len()).step_by(size).map(move |start| self.part(start, size))
    }

    /// Lets a value for each sample apply at each of its positions.
    fn along_labels(&self, values: &Tensor) -> Result<Tensor> {
        if values.rank() < self.labels.rank() { values.expand_dims(1) } else { Ok(values.clone()) }
    }

    /// Each label's loss and, for a classifier, its metric.
    fn losses(&self, model: &impl Architecture, context: &mut Context) -> Result<(Tensor, Option<Tensor>)> {
        let classes = self.labels.maximum(0)?;
        if let Some(losses) = model.losses_in_chunks(&self.inputs, &classes, context)? {
            return Ok((losses, None));
        }
        let logits = model.forward_all(&self.inputs, context)?.swap_remove(0);
        if let Some(targets) = &self.targets {
            return targets.scores(&logits).map(|[losses, metric]| (losses, Some(metric)));
        }
        let is_right = || logits.argmax(-1)?.equal(&classes)?.cast(DType::F32);
        Ok((logits.sparse_cross_entropy(&classes)?, (classes.rank() == 1).then(is_right).transpose()?))
    }

    fn scores(&self, model: &impl Architecture, context: &mut Context) -> Result<Scores> {
        let (mut losses, metric) = self.losses(model, context)?;
        if let Some(weights) = &self.weights {
            losses = (losses * self.along_labels(weights))?;
        }
        let each = [losses].into_iter().chain(metric).map(|values| self.labels.less(0)?.select(0.0, values));
        let divisor = self.count.equal(0.0)?.select(1.0, &self.count)?;
        each.map(|values| values?.sum(..)? / &divisor).collect()
    }
}

/// What the micro-batches so far add up to.
#[derive(Default)]
struct Sums {
    scores: Scores,
    gradients: Vec<Tensor>,
}

/// Takes both by value, so that the old sums' buffers are free for the new ones.
fn add(sums: Vec<Tensor>, more: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if sums.is_empty() { Ok(more) } else { sums.into_iter().zip(more).map(|(sum, more)| sum + more).collect() }
}

impl<M: Architecture> MicroBatchedStep<M> {
    pub fn trainable(&self) -> Vec<Param> {
        self.model.params().into_iter().filter(Param::is_trainable).collect()
    }

    /// The quickest size that is no larger than what was rehearsed.
    fn micro_batch_size(&self, samples: &Samples) -> usize {
        let input = &samples.inputs[0];
        let most = (self.most_elements / (input.size() / samples.len()).max(1)).min(self.most_samples);
        let ways = Split::all(samples.len(), &input.shape()[1..], input.device());
        ways.iter().map(|way| way.micro_batch_size).find(|&size| size <= most).unwrap_or(1)
    }

    /// Runs a micro-batch, and adds to the sums. The gradients are those of the scaled loss, in the model's order.
    fn accumulate(&mut self, sums: Sums, part: &Samples, context: &mut Context) -> Result<Sums> {
        let (_, scores, found) = value_and_grad_with(&self.model, || {
            let scores = part.scores(&self.model, context)?;
            Ok((self.optimizer.scale_loss(&scores[0])?, scores))
        })?;
        let or_zeros = |weight: &Param| found.get(weight).cloned().unwrap_or_else(|| weight.value().zeros_like());
        let gradients = self.trainable().iter().map(or_zeros).collect();
        drop(found);
        let sums = Sums { scores: add(sums.scores, scores)?, gradients: add(sums.gradients, gradients)? };
        part.labels.device().flush().map(|()| sums)
    }

    /// Runs a micro-batch to see whether it fits, beside earlier ones' sums if there will be any. It changes nothing.
    pub fn rehearse(&mut self, part: &Samples, accumulates: bool) -> Result<()> {
        let stored_zeros = |weight: &Param| Ok(Param::state(weight.value().zeros_like())?.value());
        let gradients = self.trainable().iter().filter(|_| accumulates).map(stored_zeros).collect::<Result<_>>()?;
        part.labels.device().flush()?;
        let mut context = Context::training(0).precision(self.precision).replay();
        self.accumulate(Sums { scores: Vec::new(), gradients }, part, &mut context)?;
        part.labels.device().wait()
    }

    /// The scores and the gradient of these samples, as a share of the whole batch's.
    fn gradients(&mut self, samples: &Samples, context: &mut Context) -> Result<(Scores, Gradients)> {
        let mut size = self.micro_batch_size(samples);
        loop {
            let all = |context: &mut Context| {
                samples.parts(size).try_fold(Sums::default(), |sums, part| self.accumulate(sums, &part?, context))
            };
            match context.atomically(all) {
                Ok(sums) => return Ok((sums.scores, self.trainable().into_iter().zip(sums.gradients).collect())),
                // Only the largest shape was rehearsed, and another may pack its buffers a little less well.
                Err(error) if error.kind() == ErrorKind::Memory && size > 1 => size = size.div_ceil(2),
                Err(error) => return Err(error),
            }
        }
    }
}

/// A batch counts for as many labels as it has, so a language model's loss is the mean over its tokens.
fn report(scores: &Scores, samples: &Samples, tally: &mut Tally) -> Result<()> {
    ["loss", samples.targets.as_ref().map_or("accuracy", Targets::metric_name)]
        .iter()
        .zip(scores)
        .try_for_each(|(name, score)| tally.weighted_mean(name, score, &samples.count))
}

/// A run does not see quantized weights. They cannot change, and its checkpoints would hold them in `f32`.
impl<M: Module> Module for MicroBatchedStep<M> {
    fn visit(&self, visitor: &mut Visitor) {
        if !self.is_quantized {
            return self.model.visit(visitor);
        }
        let seen = self.model.named_params().into_iter().filter(|(_, param)| !param.value().dtype().is_quantized());
        seen.for_each(|(path, param)| visitor.field(path, &param));
    }
}

impl<M: Architecture> TrainStep for MicroBatchedStep<M> {
    fn train(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let samples = Samples::of(batch, self.problem_type)?;
        let (scores, gradients) = self.gradients(&samples, context)?;
        report(&scores, &samples, tally)?;
        drop(samples);
        self.optimizer.step(gradients)
    }

    fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        vec![&mut self.optimizer]
    }

    fn test(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let (samples, mut scores) = (Samples::of(batch, self.problem_type)?, Vec::new());
        for part in samples.parts(self.micro_batch_size(&samples)) {
            scores = add(scores, part?.scores(&self.model, context)?)?;
            samples.labels.device().flush()?;
        }
        report(&scores, &samples, tally)
    }

    fn precision(&self) -> Precision {
        self.precision
    }
}
