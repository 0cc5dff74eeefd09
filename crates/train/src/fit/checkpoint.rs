//! All that a run needs to go on as if it had never stopped.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tinsmith_formats::files::Values;
use tinsmith_formats::{Saving, reserve_room};
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result};

use super::checkpoint_file::{self, Stored};
use super::checkpoint_folder::{FILE, Folder, PREVIOUS};
use super::fingerprint::{self, Fingerprint};
use super::{Run, distributed};
use crate::saving::{to_array, to_tensor};
use crate::tally::Sum;
use crate::{Scores, Tally};

/// The arrays are `weights/N`, `kept/N`, `optimizers/N/PATH`, `sums/N`, and `ranks/N` for a weight of which each rank
/// has its own. Floats here are their bits, which JSON keeps exactly, NaN included.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    #[serde(alias = "course")]
    fingerprint: Fingerprint,
    /// Whether the run has ever resumed from version 1, whose Tinsmith put a table's categories in another order.
    #[serde(default)]
    began_with_version_1: bool,
    /// The epoch whose weights are the `kept` ones. Version 1 does not say.
    #[serde(default)]
    kept_epoch: Option<usize>,
    /// `None` while the devices are being timed.
    is_on_gpu: Option<bool>,
    /// That of each rank's GPU, which decides the order of its sums. It is empty for a CPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tunings: Vec<String>,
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
    /// The rate that goes with the `kept` weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept_rate: Option<u64>,
    /// The numbers of the weights that it has slots for.
    weights: Vec<usize>,
}

/// Internal: whether the run in this folder began with a checkpoint of version 1, and so must read its data as then.
pub fn began_with_version_1(folder: &Path) -> Result<bool> {
    // A checkpoint that cannot be read is for the run to report.
    let read = || Stored::open::<State>(&folder.join(FILE));
    let began =
        ranks::is_first() && read().is_ok_and(|(state, stored)| stored.version == 1 || state.began_with_version_1);
    Ok(distributed::any([began])? == [true])
}

pub(super) struct Checkpoints {
    path: PathBuf,
    /// Only the first rank has it.
    folder: Option<Folder>,
    interval: Duration,
    saved: Instant,
    /// Whether the last attempt to save left the file as it was.
    pub is_stale: bool,
    fingerprint: Fingerprint,
    began_with_version_1: bool,
    given_rates: Vec<f64>,
    /// What this rank's GPU had when the run was saved.
    pub tuning: Option<String>,
}

impl Checkpoints {
    pub fn open(run: &mut Run<'_>) -> Result<Option<Self>> {
        let settings = run.settings;
        let Some(path) = &settings.checkpoint else {
            return match settings.resume {
                true => Err(Error::new(ErrorKind::Argument, "resume", "it needs a checkpoint's folder")),
                false => Ok(None),
            };
        };
        let folder = ranks::is_first().then(|| Folder::open(path)).transpose();
        Ok(Some(Self {
            folder: folder.map_err(|error| Error::from(error).within(path.display()))?,
            path: path.join(FILE),
            interval: settings.checkpoint_every,
            fingerprint: fingerprint::whole(run)?,
            saved: Instant::now(),
            is_stale: false,
            began_with_version_1: false,
            tuning: None,
            given_rates: run.optimizers().iter().map(|optimizer| optimizer.learning_rate()).collect(),
        }))
    }

    /// That there is room for a new checkpoint beside the last one.
    pub fn check_room(&self, run: &mut Run<'_>) -> Result<()> {
        let needed = 1 + u64::from(!self.path.exists() && run.settings.epochs > 1);
        if ranks::is_first() {
            reserve_room(&self.path, needed * run.bytes_to_save(true)?)?;
        }
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        ranks::is_first() && self.saved.elapsed() >= self.interval
    }

    /// A disk that fails is no reason to end the run, and lose what it has learned: the result is then a warning.
    pub fn save(&mut self, run: &mut Run<'_>, is_on_gpu: Option<bool>) -> Result<Option<String>> {
        let (tally, _saving) = (distributed::total(&run.tally)?, Saving::start());
        let gather = |(at, state): (usize, Param)| Ok((format!("ranks/{at}"), distributed::gather(&state.value())?));
        let of_ranks = distributed::own_states(run.model()).into_iter().map(gather).collect::<Result<Vec<_>>>()?;
        let mut tunings = distributed::gather_texts(&run.device().tuning().unwrap_or_default())?;
        if tunings.iter().all(String::is_empty) {
            tunings.clear();
        }
        if !ranks::is_first() {
            return Ok(None);
        }
        let (weights, state) = (run.step.params(), State { tunings, ..State::of(self, run, &tally, is_on_gpu)? });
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
        let arrays = of_weights.chain(others).chain(kept).chain(of_ranks.into_iter().map(Ok));
        let reclaimed = self.folder.iter_mut().try_for_each(Folder::reclaim);
        let outcome = (reclaimed.map_err(|error| Error::from(error).within(self.path.display())))
            .and_then(|()| checkpoint_file::write(&self.path, &state, arrays));
        self.saved = Instant::now();
        let was_stale = std::mem::replace(&mut self.is_stale, outcome.is_err());
        let warning = match outcome {
            Ok(()) => {
                self.folder.iter_mut().for_each(Folder::forget_previous);
                return Ok(None);
            }
            Err(_) if is_spoiled => {
                format!("the weights are not finite, so {} was left as it was", self.path.display())
            }
            Err(error) if error.kind() == ErrorKind::Io => {
                format!("the checkpoint was not written; the run goes on, and will try again: {}", error.message())
            }
            Err(error) => return Err(error),
        };
        Ok((!was_stale).then_some(warning))
    }

    /// Goes on from the checkpoint if that is wanted, and then says whether it was made on a GPU.
    pub fn restore(&mut self, run: &mut Run<'_>) -> Result<Option<bool>> {
        self.try_restore(run).map_err(|error| error.within(self.path.display()))
    }

    fn try_restore(&mut self, run: &mut Run<'_>) -> Result<Option<bool>> {
        if distributed::any([ranks::is_first() && self.path.try_exists()?])? == [false] {
            if run.settings.resume {
                run.note(format!("There is no {} yet, so this run starts from the beginning.", self.path.display()));
            }
            if self.path.with_file_name(PREVIOUS).exists() {
                run.note(format!("An earlier run's checkpoint is kept as {PREVIOUS} until this run has one."));
            }
            return Ok(None);
        }
        let copy = distributed::distribute(&self.path)?;
        let (state, mut stored): (State, _) = Stored::open(copy.as_ref().map_or(&self.path, |copy| copy.path()))?;
        match run.settings.resume {
            true => {
                self.began_with_version_1 = stored.version == 1 || state.began_with_version_1;
                let rank = ranks::member().map_or(0, |member| member.rank);
                self.tuning = state.tunings.get(rank).filter(|tuning| !tuning.is_empty()).cloned();
                run.device().scope(|| state.restore(self, &mut stored, run)).map(|()| state.is_on_gpu)
            }
            false if state.has_ended || state.is_stopped => {
                drop(stored);
                self.folder.iter_mut().try_for_each(Folder::set_aside)?;
                Ok(None)
            }
            false => Err(misfit("it holds a run that has not ended", "resume it, or remove the file")),
        }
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
        let (mut optimizers, mut kept_rates) = (Vec::new(), run.kept_rates.clone().into_iter());
        for (optimizer, given) in run.optimizers().into_iter().zip(&folder.given_rates) {
            let weights = optimizer.stepped().map(number).collect::<Result<_>>()?;
            optimizers.push(OptimizerState {
                given_rate: given.to_bits(),
                learning_rate: optimizer.learning_rate().to_bits(),
                kept_rate: kept_rates.next().map(f64::to_bits),
                weights,
            });
        }
        let bits = |scores: &Scores| scores.iter().map(|(name, score)| (name.into(), score.to_bits())).collect();
        let sum = |sum: &Sum| (sum.name.clone(), sum.samples, sum.on_host.iter().map(|x| x.to_bits()).collect());
        Ok(Self {
            fingerprint: folder.fingerprint.clone(),
            began_with_version_1: folder.began_with_version_1,
            kept_epoch: run.kept_epoch,
            is_on_gpu,
            tunings: Vec::new(),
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
        if let Some([name, then, now]) = fingerprint::difference(&self.fingerprint, &folder.fingerprint) {
            let advice = match folder.began_with_version_1 && name.contains("data") {
                true => format!("{ADVICE}. It began as version 1, so a `Reader` of its data needs `as_version_1`"),
                false => ADVICE.into(),
            };
            return Err(misfit(&format!("its {name} was {then}, and is now {now}"), &advice));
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
        // Version 1 has the first rank's state alone.
        let (rank, count) = ranks::member().map_or((0, 1), |member| (member.rank, member.ranks));
        let of_ranks = numbered("ranks");
        if let Some(then) = of_ranks.iter().find_map(|name| stored.shape(name)?.first()).filter(|&&then| then != count)
        {
            return Err(misfit(&format!("it has the states of {then} ranks, and there are now {count}"), ADVICE));
        }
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
            let mut known = [given, stored].into_iter().chain(state.kept_rate.map(f64::from_bits));
            match known.any(|rate| rate as f32 == optimizer.learning_rate() as f32) {
                true => optimizer.set_learning_rate(stored),
                false => notes
                    .push(format!("The learning rate changes from {stored:.3e} to {:.3e}.", optimizer.learning_rate())),
            }
        }
        fill(stored, &numbered("weights"), &weights)?;
        for (name, (_, state)) in of_ranks.iter().zip(&weights) {
            if stored.shape(name).is_some() {
                let (all, old) = (to_tensor(stored.read(name)?)?, state.value());
                state.assign(&all.slice(0, rank..rank + 1)?.reshape(old.shape())?.cast(old.dtype())?)?;
            }
        }
        run.kept = kept.iter().map(|name| stored.read(name)).collect::<Result<_, _>>()?;
        run.kept_rates = self.optimizers.iter().filter_map(|state| state.kept_rate.map(f64::from_bits)).collect();
        run.kept_epoch = self.kept_epoch;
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
pub(super) fn is_spoiled_by(param: &Param, values: &[f32]) -> bool {
    let is_trainable = param.is_trainable();
    values.iter().any(|&value| !value.is_finite() && (is_trainable || value != f32::NEG_INFINITY))
}
