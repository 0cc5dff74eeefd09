//! A trainer's losses and metrics, matched to a model's outputs and to the data's targets.

use std::panic::Location;
use std::sync::Arc;

use tinsmith_data::{Arrays, Batch, Dataset};
use tinsmith_layers::{Context, Layer, Loss, Masked, Targets};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor, watch};

use crate::targets::{Checks, Demand, VALIDATION};
use crate::trainer::Compiled;
use crate::{Head, Metric, Mode, Tally};

pub(crate) struct Objective<'a> {
    pub model: &'a dyn Layer,
    /// Each data set, in the order of the model's inputs and outputs.
    pub data: Vec<Dataset>,
    pub caller: &'static Location<'static>,
    outputs: usize,
    terms: Vec<Term>,
    scores: Vec<Score>,
    checks: Checks,
}

/// An output's number among the model's, and its target's among the data's.
#[derive(Clone, Copy)]
struct Pair {
    output: usize,
    target: usize,
}

/// One output's part of the loss.
struct Term {
    pair: Pair,
    name: String,
    loss: Arc<dyn Loss>,
    weight: f64,
}

impl Term {
    fn weighted(&self, value: &Tensor) -> Result<Tensor> {
        if self.weight == 1.0 { Ok(value.clone()) } else { value * self.weight }
    }
}

struct Score {
    pair: Pair,
    name: String,
    metric: Arc<dyn Metric>,
    is_weighted: bool,
}

/// What a forward pass gave.
pub(crate) struct Outcome {
    /// The weighted sum of the terms, and the layers' penalties.
    pub loss: Tensor,
    /// Each with what it was divided by, if that is not the same for any batch of its size.
    terms: Vec<(Tensor, Option<Tensor>)>,
    penalty: Option<Tensor>,
    /// As the metrics get them.
    outputs: Vec<Tensor>,
}

impl<'a> Objective<'a> {
    pub fn new(
        compiled: &Compiled,
        model: &'a dyn Layer,
        data: &[&Dataset],
        caller: &'static Location<'static>,
    ) -> Result<Self> {
        let make = || {
            let names = model.output_names();
            let heads = compiled.heads(&names)?;
            // Outputs that are not scored may have targets or not.
            let has_all = data[0].targets().names().len() == names.len();
            let targeted: Vec<_> = (0..names.len()).filter(|&at| has_all || heads[at].needs_targets()).collect();
            let target_names: Vec<_> = targeted.iter().map(|&at| &names[at]).collect();
            let ordered = |data: &&Dataset| data.in_order(&input_names(model, data.inputs()), &target_names);
            let data = data.iter().map(ordered).collect::<Result<Vec<_>>>()?;
            if data.iter().any(Dataset::is_empty) {
                return Err(Error::new(ErrorKind::Data, "data set", "it has no samples"));
            }
            data[1..].iter().try_for_each(|validation| check_alike(&data[0], validation))?;
            let pairs = targeted.iter().enumerate().map(|(target, &output)| Pair { output, target });
            let scored: Vec<_> = pairs.map(|pair| (pair, names[pair.output].as_str(), heads[pair.output])).collect();
            let (terms, scores) = (terms(&scored)?, scores(&scored, names.len() > 1));
            Ok(Self { model, data, caller, outputs: names.len(), terms, scores, checks: Checks::default() })
        };
        make().map_err(|error: Error| error.at(caller))
    }

    /// Which way a metric is better, if it says.
    pub fn mode(&self, name: &str) -> Option<Mode> {
        self.scores.iter().find(|score| score.name == name)?.metric.mode()
    }

    /// The kinds of its losses, and the names of its metrics.
    pub fn outline(&self) -> [String; 2] {
        let loss = |term: &Term| {
            let class = term.loss.spec().map_or("your own".into(), |spec| spec.class_name().to_owned());
            if term.weight == 1.0 { class } else { format!("{} × {class}", term.weight) }
        };
        let names = Vec::from_iter(self.scores.iter().map(|score| score.name.as_str()));
        [Vec::from_iter(self.terms.iter().map(loss)).join(" + "), format!("[{}]", names.join(", "))]
    }

    /// Whether the targets are class numbers.
    pub fn takes_labels(&self) -> bool {
        self.terms.iter().any(|term| term.loss.takes_labels())
    }

    pub fn forward(&self, batch: &Batch, context: &mut Context) -> Result<Outcome> {
        let scope = watch::layer("", self.caller);
        let user_scope = self.model.user_scope();
        let outputs = self.model.forward_all(&batch.inputs, context);
        drop((user_scope, scope));
        let _scope = watch::layer("loss", self.caller);
        let outputs = outputs.map_err(|error| self.model.blame(error, self.caller))?;
        self.losses(outputs, batch, context).map_err(|error| error.at(self.caller))
    }

    fn losses(&self, mut outputs: Vec<Tensor>, batch: &Batch, context: &mut Context) -> Result<Outcome> {
        if outputs.len() != self.outputs {
            let reason = format!("it gave {} outputs, but `output_names` lists {}", outputs.len(), self.outputs);
            return Err(Error::new(ErrorKind::Argument, "model", reason));
        }
        let mut terms = Vec::new();
        for term in &self.terms {
            let (predictions, targets) = (&mut outputs[term.pair.output], &batch.targets[term.pair.target]);
            let weights = batch.sample_weight.as_ref();
            let mut compute = || {
                self.check_labels(term, predictions)?;
                let value = term.loss.compute(predictions, targets, weights)?;
                self.check_targets(term, predictions, batch)?;
                let divisor = term.loss.divisor(predictions, targets, weights)?;
                if term.loss.ignored_class().is_some() {
                    *predictions = term.loss.masked(predictions.clone(), targets)?;
                }
                Ok((value, divisor))
            };
            terms.push(
                compute().map_err(|error: Error| if self.outputs > 1 { error.within(&term.name) } else { error })?,
            );
        }
        self.scores.iter().try_for_each(|score| self.check_for_metric(score, &outputs[score.pair.output], batch))?;
        let weighted = |at: usize| self.terms[at].weighted(&terms[at].0);
        let mut loss = (1..terms.len()).try_fold(weighted(0)?, |total, at| total + weighted(at))?;
        let penalty = self.model.penalty(context)?;
        if let Some(penalty) = &penalty {
            loss = (loss + penalty)?;
        }
        Ok(Outcome { loss, terms, penalty, outputs })
    }

    /// Class numbers are indices, so even those of padding must be in range.
    fn check_labels(&self, Term { pair, loss, .. }: &Term, predictions: &Tensor) -> Result<()> {
        for (at, data) in self.data.iter().enumerate().filter(|_| loss.takes_labels() && loss.ignored_class().is_none())
        {
            let checked = data.targets().as_slice()[pair.target].check_labels(predictions.dim(-1)?);
            checked.map_err(|error| if at > 0 { error.within(VALIDATION) } else { error })?;
        }
        Ok(())
    }

    fn check_targets(&self, Term { pair, loss, .. }: &Term, predictions: &Tensor, batch: &Batch) -> Result<()> {
        let range = loss.targets(predictions.shape().last().copied().unwrap_or(1));
        let excuses = match range {
            Targets::Classes { ignored: None, .. } => return Ok(()),
            Targets::Classes { .. } => [None, None],
            _ => [predictions.mask(), batch.sample_weight.as_ref()],
        };
        let user = || loss.spec().map_or("the loss".into(), |spec| format!("the loss {}", spec.class_name()));
        let demand = Demand { target: pair.target, range, ignored: None };
        self.checks.check((demand, user), &self.data, &batch.targets[pair.target], excuses)
    }

    fn check_for_metric(&self, score: &Score, predictions: &Tensor, batch: &Batch) -> Result<()> {
        let (target, weights) = (score.pair.target, batch.sample_weight.as_ref().filter(|_| score.is_weighted));
        let ignored =
            self.terms.iter().find(|term| term.pair.target == target).and_then(|term| term.loss.ignored_class());
        let demand = Demand { target, range: score.metric.targets(predictions, &batch.targets[target]), ignored };
        let user = || format!("the metric {}", score.name);
        self.checks.check((demand, user), &self.data, &batch.targets[target], [predictions.mask(), weights])
    }

    /// Queues the scores' sums. It takes what it is given, since what is held when the queue runs must be stored.
    pub fn record(&self, outcome: Outcome, batch: Batch, tally: &mut Tally) -> Result<()> {
        let _scope = watch::layer("metrics", self.caller);
        let terms = || self.terms.iter().zip(&outcome.terms);
        if outcome.terms.iter().all(|(_, divisor)| divisor.is_none()) {
            tally.mean("loss", &outcome.loss)?;
        } else {
            let parts = terms().map(|(term, (value, divisor))| Ok((term.weighted(value)?, divisor.clone())));
            let parts = parts.chain(outcome.penalty.iter().map(|penalty| Ok((penalty.clone(), None))));
            tally.mean_of_parts("loss", &parts.collect::<Result<Vec<_>>>()?)?;
        }
        if self.terms.len() > 1 {
            terms().try_for_each(|(term, part)| tally.mean_of_parts(&term.name, std::slice::from_ref(part)))?;
        }
        self.scores.iter().try_for_each(|Score { pair, name, metric, is_weighted }| {
            let weights = batch.sample_weight.as_ref().filter(|_| *is_weighted);
            let sums = metric.sums(&outcome.outputs[pair.output], &batch.targets[pair.target], weights)?;
            tally.add(name, Some(metric), &sums)
        })
    }

    /// Scores a batch without training on it.
    pub fn test(&self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        watch::name_params(self.model);
        let outcome = self.forward(&batch, context)?;
        self.record(outcome, batch, tally).map_err(|error| error.at(self.caller))
    }
}

/// A model of the user's own that does not name its inputs takes them in the data's order. One that does may go without
/// the last ones, as BERT without its mask: its `forward_all` decides.
pub(crate) fn input_names(model: &dyn Layer, data: &Arrays) -> Vec<String> {
    match model.input_names() {
        names if names.len() == 1 && model.graph().is_none() => data.names().to_vec(),
        names if model.graph().is_none() => names.into_iter().take(data.names().len().max(1)).collect(),
        names => names,
    }
}

/// Finds a wrong shape before an epoch has been spent. Targets may differ if inputs do, as sequences' lengths may.
fn check_alike(data: &Dataset, validation: &Dataset) -> Result<()> {
    let shapes = |arrays: &Arrays| {
        let samples = arrays.as_slice().iter().map(|array| &array.shape()[1..]);
        Vec::from_iter(samples.map(|shape| shape.strip_suffix(&[1]).unwrap_or(shape).to_vec()))
    };
    let (expected, found) = (shapes(data.targets()), shapes(validation.targets()));
    if expected != found && shapes(data.inputs()) == shapes(validation.inputs()) {
        let reason = format!("a sample's targets have the shapes {found:?}, but in training {expected:?}");
        return Err(Error::new(ErrorKind::Shape, VALIDATION, reason));
    }
    Ok(())
}

fn terms(scored: &[(Pair, &str, &Head)]) -> Result<Vec<Term>> {
    let term = |&(pair, name, head): &(Pair, &str, &Head)| {
        Some(Term { pair, name: format!("{name}_loss"), loss: head.loss.clone()?, weight: head.loss_weight })
    };
    match Vec::from_iter(scored.iter().filter_map(term)) {
        terms if terms.is_empty() => Err(Error::new(ErrorKind::Argument, "trainer", "no output has a loss")),
        terms => Ok(terms),
    }
}

/// Named as Keras names them: a name that is taken gets `weighted_` if it can, and then a number.
fn scores(scored: &[(Pair, &str, &Head)], has_several_outputs: bool) -> Vec<Score> {
    let mut scores = Vec::<Score>::new();
    for is_weighted in [false, true] {
        for &(pair, output, head) in scored {
            let prefix = if has_several_outputs { format!("{output}_") } else { String::new() };
            for metric in if is_weighted { &head.weighted_metrics } else { &head.metrics } {
                let is_free = |name: &String| name != "loss" && scores.iter().all(|score| score.name != *name);
                let plain = format!("{prefix}{}", metric.name());
                let stem = if is_weighted { format!("{prefix}weighted_{}", metric.name()) } else { plain.clone() };
                let numbered = (1..).map(|number| format!("{stem}_{number}"));
                let name = [plain, stem.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
                scores.push(Score { pair, name, metric: metric.clone(), is_weighted });
            }
        }
    }
    scores
}
