//! All that a run needs to go on as if it had never stopped.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tinsmith_formats::files::Values;
use tinsmith_formats::{check_writable, remove_partial_files};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, ranks};

use super::checkpoint_file::{self, Stored};
use super::course::{Course, course};
use super::{Run, team};
use crate::progress::say;
use crate::saving::{to_array, to_tensor};
use crate::tally::Sum;
use crate::{Scores, Tally};

const FILE: &str = "checkpoint.tinsmith";

/// The arrays are `weights/N`, `kept/N`, `optimizers/N/PATH` and `sums/N`. Floats here are their bits, which JSON
/// keeps exactly, NaN included.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    course: Course,
    /// `None` while the devices are being timed.
    is_on_gpu: Option<bool>,
    epoch: usize,
    batch: usize,
    /// Whether the run did all its epochs, and whether a callback stopped it.
    has_ended: bool,
    is_stopped: bool,
    draws: u64,
    shuffles: u64,
    history: Vec<Vec<(String, u64)>>,
    logged: Vec<(String, u64)>,
    /// Each score's name, samples and sums on the host.
    sums: Vec<(String, usize, Vec<u64>)>,
    optimizers: Vec<OptimizerState>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OptimizerState {
    /// As the program set it, and as callbacks have left it.
    given_rate: u64,
    learning_rate: u64,
    /// The numbers of the weights that it has slots for.
    weights: Vec<usize>,
}

pub(super) struct Checkpoints {
    path: PathBuf,
    interval: Duration,
    saved: Instant,
    course: Course,
    given_rates: Vec<f64>,
}

impl Checkpoints {
    pub fn open(run: &mut Run<'_>) -> Result<Option<Self>> {
        let settings = run.settings;
        let Some(folder) = &settings.checkpoint else {
            return match settings.resume {
                true => Err(Error::new(ErrorKind::Argument, "resume", "it needs a checkpoint's folder")),
                false => Ok(None),
            };
        };
        let path = folder.join(FILE);
        if ranks::is_first() {
            let prepared = fs::create_dir_all(folder).and_then(|()| remove_partial_files(&path));
            prepared.map_err(|error| Error::from(error).within(folder.display()))?;
            check_writable(&path)?;
        }
        let given_rates = run.optimizers().iter().map(|optimizer| optimizer.learning_rate()).collect();
        Ok(Some(Self {
            path,
            interval: settings.checkpoint_every,
            saved: Instant::now(),
            course: course(run)?,
            given_rates,
        }))
    }

    pub fn is_due(&self) -> bool {
        ranks::is_first() && self.saved.elapsed() >= self.interval
    }

    pub fn save(&mut self, run: &mut Run<'_>, is_on_gpu: Option<bool>) -> Result<()> {
        let tally = team::total(&run.tally)?;
        if !ranks::is_first() {
            return Ok(());
        }
        let (weights, state) = (run.step.params(), State::of(self, run, &tally, is_on_gpu)?);
        let mut is_spoiled = false;
        let of_weights = weights.iter().enumerate().map(|(at, weight)| {
            let array = to_array(&weight.value())?;
            is_spoiled = matches!(&array.values, Values::F32(values) if is_spoiled_by(weight, values));
            match is_spoiled {
                true => Err(Error::new(ErrorKind::Data, "weights", "they are not finite")),
                false => Ok((format!("weights/{at}"), array)),
            }
        });
        let mut others = Vec::new();
        for (at, optimizer) in run.optimizers().iter().enumerate() {
            others.extend(
                optimizer.named_params().iter().map(|(path, slot)| (format!("optimizers/{at}/{path}"), slot.value())),
            );
        }
        let sums = tally.sums.iter().enumerate();
        others.extend(sums.filter_map(|(at, sum)| Some((format!("sums/{at}"), sum.on_device.clone()?))));
        let others = others.into_iter().map(|(name, tensor)| Ok((name, to_array(&tensor)?)));
        let kept = run.kept.iter().enumerate().map(|(at, array)| Ok((format!("kept/{at}"), array.clone())));
        let outcome = checkpoint_file::write(&self.path, &state, of_weights.chain(others).chain(kept));
        self.saved = Instant::now();
        if is_spoiled {
            say(&format!("warning: the weights are not finite, so {} was left as it was", self.path.display()));
            return Ok(());
        }
        outcome
    }

    /// Goes on from the checkpoint if that is wanted, and then says whether it was made on a GPU.
    pub fn restore(&self, run: &mut Run<'_>) -> Result<Option<bool>> {
        let mut attempt = || {
            if team::any([ranks::is_first() && self.path.try_exists()?])? == [false] {
                if run.settings.resume {
                    run.note(format!(
                        "There is no {} yet, so this run starts from the beginning.",
                        self.path.display()
                    ));
                }
                return Ok(None);
            }
            let copy = team::distribute(&self.path)?;
            let (state, mut stored): (State, _) = Stored::open(copy.as_ref().map_or(&self.path, |copy| copy.path()))?;
            match run.settings.resume {
                true => run.device().scope(|| state.restore(self, &mut stored, run)).map(|()| state.is_on_gpu),
                // It must not pass for this run's, if this one is killed before it has a checkpoint.
                false if state.has_ended || state.is_stopped => {
                    drop(stored);
                    ranks::is_first().then(|| fs::remove_file(&self.path)).transpose()?;
                    Ok(None)
                }
                false => Err(misfit("it holds a run that has not ended", "resume it, or remove the file")),
            }
        };
        attempt().map_err(|error: Error| error.within(self.path.display()))
    }
}

impl State {
    fn of(folder: &Checkpoints, run: &mut Run<'_>, tally: &Tally, is_on_gpu: Option<bool>) -> Result<Self> {
        let weights = run.step.params();
        let number = |weight: &Param| {
            let reason = "an optimizer trains a weight that the step's `Module` does not show";
            let found = weights.iter().position(|other| other == weight);
            found.ok_or_else(|| Error::new(ErrorKind::Argument, "checkpoint", reason))
        };
        let mut optimizers = Vec::new();
        for (optimizer, given) in run.optimizers().into_iter().zip(&folder.given_rates) {
            let weights = optimizer.stepped().map(number).collect::<Result<_>>()?;
            optimizers.push(OptimizerState {
                given_rate: given.to_bits(),
                learning_rate: optimizer.learning_rate().to_bits(),
                weights,
            });
        }
        let bits = |scores: &Scores| scores.iter().map(|(name, score)| (name.into(), score.to_bits())).collect();
        let sum = |sum: &Sum| (sum.name.clone(), sum.samples, sum.on_host.iter().map(|x| x.to_bits()).collect());
        Ok(Self {
            course: folder.course.clone(),
            is_on_gpu,
            epoch: run.epoch,
            batch: run.batch,
            has_ended: run.epoch >= run.settings.epochs,
            is_stopped: run.is_stopped,
            draws: run.streams.context.random().state(),
            shuffles: run.streams.shuffles.state(),
            history: run.history.epochs.iter().map(bits).collect(),
            logged: bits(&run.logged),
            sums: tally.sums.iter().map(sum).collect(),
            optimizers,
        })
    }

    /// The model is not touched until all of it is known to fit.
    fn restore(&self, folder: &Checkpoints, stored: &mut Stored, run: &mut Run<'_>) -> Result<()> {
        if let Some(((name, then), (_, now))) = self.course.iter().zip(&folder.course).find(|(then, now)| then != now) {
            return Err(misfit(&format!("its {name} was {then}, and is now {now}"), ADVICE));
        }
        let steps = run.data.len().div_ceil(run.settings.batch_size);
        if self.history.len() != self.epoch || self.batch >= steps || self.optimizers.len() != run.optimizers().len() {
            return Err(misfit("it is from another kind of run", ADVICE));
        }
        let weights = run.step.named_params();
        let numbered = |group: &str| Vec::from_iter((0..weights.len()).map(|at| format!("{group}/{at}")));
        let kept = if stored.count("kept/") > 0 { numbered("kept") } else { Vec::new() };
        check_fit(stored, "weights/", &numbered("weights"), &weights)?;
        check_fit(stored, "kept/", &kept, &weights)?;
        let mut notes = Vec::new();
        for ((at, state), optimizer) in self.optimizers.iter().enumerate().zip(run.optimizers()) {
            let (group, found) =
                (format!("optimizers/{at}/"), state.weights.iter().map(|&at| Some(weights.get(at)?.1.clone())));
            let stepped = found.collect::<Option<Vec<_>>>().ok_or_else(|| misfit("it is for another model", ADVICE))?;
            optimizer.rebuild(&stepped, stored.shape(&format!("{group}dynamic_scale")).is_some(), |slots| {
                let names: Vec<_> = slots.iter().map(|(path, _)| format!("{group}{path}")).collect();
                check_fit(stored, &group, &names, slots).map_err(|error| error.within("optimizer"))?;
                fill(stored, &names, slots)
            })?;
            // A `.keras` file rounds a rate to 32 bits.
            let [given, stored] = [state.given_rate, state.learning_rate].map(f64::from_bits);
            match [given, stored].iter().any(|&rate| rate as f32 == optimizer.learning_rate() as f32) {
                true => optimizer.set_learning_rate(stored),
                false => notes
                    .push(format!("The learning rate changes from {stored:.3e} to {:.3e}.", optimizer.learning_rate())),
            }
        }
        fill(stored, &numbered("weights"), &weights)?;
        run.kept = kept.iter().map(|name| stored.read(name)).collect::<Result<_, _>>()?;
        for (at, (name, samples, on_host)) in self.sums.iter().enumerate() {
            let (array, on_host) = (format!("sums/{at}"), on_host.iter().copied().map(f64::from_bits).collect());
            let on_device = stored.shape(&array).is_some().then(|| to_tensor(stored.read(&array)?)).transpose()?;
            let sum = Sum { name: name.clone(), metric: None, samples: *samples, on_host, on_device };
            // The sums so far must count once, however many ranks there are now.
            let empty = || Sum { name: name.clone(), on_host: vec![0.0; sum.on_host.len()], ..Sum::default() };
            run.tally.sums.push(if ranks::is_first() { sum.clone() } else { empty() });
        }
        let scores = |bits: &Vec<(String, u64)>| {
            Scores(bits.iter().map(|(name, bits)| (name.clone(), f64::from_bits(*bits))).collect())
        };
        (run.history.epochs, run.logged) = (self.history.iter().map(scores).collect(), scores(&self.logged));
        (run.epoch, run.batch, run.is_stopped) = (self.epoch, self.batch, self.is_stopped);
        run.streams.context.random().set_state(self.draws);
        run.streams.shuffles.set_state(self.shuffles);
        run.notes.extend(notes);
        run.note(match self.batch {
            _ if self.is_stopped || self.epoch >= run.settings.epochs => {
                format!("The run ended with epoch {}.", self.epoch)
            }
            0 => format!("Resuming after epoch {}.", self.epoch),
            batch => format!("Resuming in epoch {}, after step {batch}.", self.epoch + 1),
        });
        run.device().flush()
    }
}

const ADVICE: &str = "resume with the model, data and settings that it was made with, or use another folder";

fn misfit(what: &str, advice: &str) -> Error {
    Error::new(ErrorKind::Data, what, advice)
}

/// That a group of arrays has just these names, in these parameters' shapes.
fn check_fit(stored: &Stored, group: &str, names: &[String], params: &[(String, Param)]) -> Result<()> {
    if stored.count(group) != names.len() {
        return Err(misfit(&format!("it has {} arrays for {} here", stored.count(group), names.len()), ADVICE));
    }
    match names.iter().zip(params).find(|(name, (_, param))| stored.shape(name) != Some(param.value().shape())) {
        Some((_, (path, param))) => {
            Err(misfit(&format!("it has no `{path}` of shape {:?}", param.value().shape()), ADVICE))
        }
        None => Ok(()),
    }
}

fn fill(stored: &mut Stored, names: &[String], params: &[(String, Param)]) -> Result<()> {
    for (name, (_, param)) in names.iter().zip(params) {
        let array = stored.read(name)?;
        // A trained weight's copy fits where its gradient will be. A frozen one's may not, and is seldom needed.
        if !param.is_frozen() || to_array(&param.value())? != array {
            param.assign(&to_tensor(array)?.cast(param.value().dtype())?)?;
        }
    }
    Ok(())
}

/// State may hold minus infinity on purpose, as a mask does.
fn is_spoiled_by(param: &Param, values: &[f32]) -> bool {
    let is_trainable = param.is_trainable();
    values.iter().any(|&value| !value.is_finite() && (is_trainable || value != f32::NEG_INFINITY))
}
