//! The loop over epochs.

use tinsmith_data::Batch;
use tinsmith_formats::Saving;
use tinsmith_layers::Context;
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Device, Error, ErrorKind, Param, Random, Result, Tensor, TuningKept};

use super::checkpoint::Checkpoints;
use super::counted::Counts;
use super::{Run, adapting, distributed};
use crate::callbacks::Callback;
use crate::pass::{Pass, count_steps, drive};
use crate::placement::{Cost, Job, Placement, home};
use crate::progress::{Progress, say, warn};
use crate::signals::Listener;
use crate::{History, Scores, Tally};

struct Training<'a, 'c> {
    run: Run<'a>,
    callbacks: Vec<Box<dyn Callback + 'c>>,
    checkpoints: Option<Checkpoints>,
    listener: Option<Listener>,
    is_interrupted: bool,
    /// From the end of an interrupted step on, the run only saves, which even a second Ctrl-C waits for.
    saving: Option<Saving>,
    counts: Counts,
    /// In an epoch.
    steps: usize,
    /// Since the run began or resumed.
    steps_taken: usize,
    /// Until a step has succeeded on the new device, which might be lost with all that is on it.
    before_move: Option<StateBeforeMove>,
    tuning: TuningKept,
}

struct StateBeforeMove {
    tally: Tally,
    random: Random,
    values: Vec<(Param, Tensor)>,
}

pub(super) fn train(mut run: Run<'_>, callbacks: Vec<Box<dyn Callback + '_>>) -> Result<History> {
    let model = run.objective.map(|objective| objective.model);
    let (settings, data, home) = (run.settings, run.data, home(run.model()));
    let ours = |error: Error| error.at(settings.caller);
    let steps = count_steps(data.len(), settings.batch_size).map_err(ours)?;
    distributed::align(&mut run).map_err(ours)?;
    let counts = Counts::before(&mut run).map_err(ours)?;
    let mut checkpoints = Checkpoints::open(&mut run).map_err(ours)?;
    let was_on_gpu = checkpoints.as_mut().map(|folder| folder.restore(&mut run)).transpose().map_err(ours)?.flatten();
    let counts = counts.restored(&mut run).map_err(ours)?;
    if settings.adapts && (run.epoch, run.batch) == (0, 0) && settings.epochs > 0 {
        adapting::adapt(&mut run).map_err(ours)?;
    }
    let insists = settings.interruptible == Some(true);
    let listens = settings.interruptible.unwrap_or(checkpoints.is_some());
    let listener = listens.then(|| Listener::start(insists)).transpose().map_err(ours)?;

    let cost = || match model {
        Some(model) => Cost::of_model(model, data.inputs(), settings.batch_size).of_training(),
        None => Cost::of_weights(run.model(), data.inputs(), settings.batch_size).of_training(),
    };
    let left = settings.epochs.saturating_sub(run.epoch).saturating_mul(steps).saturating_sub(run.batch);
    let job = Job {
        model: run.model(),
        steps: left,
        stays: false,
        may_move: model.is_some() && ranks::member().is_none(),
        cost: &cost,
    };
    let mut placement = Placement::resume(&job, was_on_gpu).map_err(ours)?;
    let tuning = checkpoints.as_mut().and_then(|folder| folder.tuning.take());
    let tuning = keep_tuning(placement.device(), tuning, &mut run);

    let (is_interrupted, saving, steps_taken, before_move) = Default::default();
    let mut training = Training {
        run,
        callbacks,
        checkpoints,
        listener,
        is_interrupted,
        saving,
        counts,
        steps,
        steps_taken,
        before_move,
        tuning,
    };
    let outcome = training.run_on(&mut placement);
    if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Interrupted) {
        // The first error is the one to report.
        _ = training.run.device().scope(|| training.run.restore_kept());
    }
    // The program goes on with the model where it had it.
    let returned = training.run.move_to(&home).map_err(ours);
    outcome.and(returned).map(|()| training.run.history)
}

/// A resumed run goes on with the tuning that it began with, if that was for this GPU.
fn keep_tuning(device: &Device, before: Option<String>, run: &mut Run<'_>) -> TuningKept {
    let Some(before) = before.filter(|_| device.is_gpu()) else { return device.keep_tuning() };
    device.keep_tuning_as(&before).unwrap_or_else(|error| {
        run.note(format!("The run goes on with this GPU's own tiles, and not the checkpoint's {}.", error.message()));
        device.keep_tuning()
    })
}

impl Training<'_, '_> {
    fn run_on(&mut self, placement: &mut Placement) -> Result<()> {
        let (settings, device) = (self.run.settings, placement.device().clone());
        let ours = |error: Error| error.at(settings.caller);
        if device != self.run.device() {
            self.run.move_to(&device).map_err(ours)?;
        }
        for sum in &mut self.run.tally.sums {
            sum.on_device = sum.on_device.take().map(|sums| sums.to_device(&device)).transpose().map_err(ours)?;
        }
        self.run.notes.extend(placement.take_report());
        device.scope(|| self.call(|callback, run| callback.on_train_begin(run)))?;
        let is_unfinished = |run: &Run<'_>| run.epoch < settings.epochs && !run.is_stopped;
        // After the callbacks, which may have taken room for files of their own.
        if let Some(checkpoints) = self.checkpoints.as_ref().filter(|_| is_unfinished(&self.run)) {
            checkpoints.check_room(&mut self.run).map_err(ours)?;
        }
        while is_unfinished(&self.run) && !self.is_interrupted {
            self.epoch(placement)?;
        }
        let is_interrupted = is_unfinished(&self.run);
        self.run.notes.extend(placement.finish());
        self.run.history.device = placement.device().clone();
        placement.device().scope(|| {
            self.run.optimizers().iter().try_for_each(|optimizer| optimizer.finalize()).map_err(ours)?;
            self.run.restore_kept().map_err(ours)?;
            self.call(|callback, run| callback.on_train_end(run))
        })?;
        if is_interrupted { Err(self.interruption()) } else { Ok(()) }
    }

    fn epoch(&mut self, placement: &mut Placement) -> Result<()> {
        let (settings, place) = (self.run.settings, (self.run.batch, self.steps));
        let ours = |error: Error| error.at(settings.caller);
        if self.run.batch == 0 {
            placement.device().scope(|| self.call(|callback, run| callback.on_epoch_begin(run)))?;
        }
        let mut progress =
            Progress::new(format!("Epoch {}/{}", self.run.epoch + 1, settings.epochs), place, settings.verbose);
        if drive(self, placement, &mut progress, place)? < self.steps && !self.run.is_stopped {
            return Ok(());
        }
        placement.device().scope(|| {
            let mut scores = distributed::total(&std::mem::take(&mut self.run.tally))
                .and_then(|total| total.scores())
                .map_err(ours)?;
            progress.start_validating();
            scores.0.extend(self.validate()?.iter().map(|(name, score)| (format!("val_{name}"), score)));
            self.run.logged.0.drain(..).for_each(|(name, score)| scores.set(&name, score));
            progress.finish(&scores.to_string());
            self.run.history.epochs.push(scores);
            self.run.history.device = Device::current();
            self.call(|callback, run| callback.on_epoch_end(run))?;
            if settings.shuffle {
                self.run.streams.shuffles.next_u64();
            }
            (self.run.epoch, self.run.batch) = (self.run.epoch + 1, 0);
            self.agree()?;
            let has_ended = self.run.epoch >= settings.epochs || self.run.is_stopped;
            self.counts.check(&mut self.run, self.steps_taken, has_ended).map_err(ours)?;
            self.checkpoint(placement).map(|warning| warning.iter().for_each(|warning| warn(warning)))
        })
    }

    fn validate(&mut self) -> Result<Scores> {
        let (mut tally, settings) = (Tally::default(), self.run.settings);
        let ours = |error: Error| error.at(settings.caller);
        // A layer may draw in inference too. Its draws follow from what a checkpoint holds, and leave that as it is.
        let mut context = Context::inference().precision(self.run.step.precision());
        *context.random() = Random::new(!self.run.streams.context.random().clone().next_u64() ^ self.run.epoch as u64);
        for (at, batch) in self
            .run
            .validation
            .iter()
            .flat_map(|data| distributed::own_part(data.batches(settings.batch_size)))
            .enumerate()
        {
            distributed::share(batch.map_err(ours)?, &mut context, &mut tally, |batch, context, tally| {
                self.run.step.test(batch, context, tally)
            })?;
            Device::current().flush().and_then(|()| tally.end_batch(at + 1)).map_err(ours)?;
        }
        distributed::total(&tally).and_then(|total| total.scores()).map_err(ours)
    }

    /// Calls each callback between epochs, and prints what they have to say.
    fn call(&mut self, mut hook: impl FnMut(&mut dyn Callback, &mut Run<'_>) -> Result<()>) -> Result<()> {
        let outcome = self.callbacks.iter_mut().try_for_each(|callback| hook(&mut **callback, &mut self.run));
        self.run.notes.drain(..).filter(|_| self.run.settings.verbose).for_each(|line| say(&line));
        // What they left in the queue must not join the next step's plan.
        outcome.and_then(|()| Device::current().flush())
    }

    /// Gives a warning if it could not be written.
    fn checkpoint(&mut self, placement: &Placement) -> Result<Option<String>> {
        let Some(checkpoints) = &mut self.checkpoints else { return Ok(None) };
        let is_on_gpu = placement.is_settled().then(|| placement.device().is_gpu());
        checkpoints.save(&mut self.run, is_on_gpu).map_err(|error| error.at(self.run.settings.caller))
    }

    /// Stops if any rank is to, and says whether a checkpoint is due.
    fn agree(&mut self) -> Result<bool> {
        let has_heard = self.listener.as_ref().is_some_and(Listener::has_heard);
        let is_due;
        [self.run.is_stopped, self.is_interrupted, is_due] = distributed::any([
            self.run.is_stopped,
            has_heard,
            self.checkpoints.as_ref().is_some_and(Checkpoints::is_due),
        ])?;
        if self.is_interrupted {
            self.saving.get_or_insert_with(Saving::start);
        }
        Ok(is_due)
    }

    fn interruption(&self) -> Error {
        let Run { epoch, batch, settings, .. } = self.run;
        let place = match batch {
            0 => format!("after epoch {epoch}"),
            _ => format!("in epoch {}, after step {batch} of {}", epoch + 1, self.steps),
        };
        let advice =
            settings.checkpoint.as_ref().zip(self.checkpoints.as_ref()).map(|(folder, checkpoints)| match checkpoints
                .is_stale
            {
                true => format!("; no checkpoint of this step could be written to {}", folder.display()),
                false => format!("; it can be resumed from {}", folder.display()),
            });
        Error::new(ErrorKind::Interrupted, "interrupted", place + &advice.unwrap_or_default()).at(settings.caller)
    }
}

impl<'a, 'c> Pass for Training<'a, 'c> {
    type Batch = Batch;

    fn batches(&self, from: usize) -> impl Iterator<Item = Result<Batch>> + use<'a, 'c> {
        let Run { data, settings, streams, .. } = &self.run;
        let (mut batches, caller) = (data.batches(settings.batch_size), settings.caller);
        if settings.shuffle {
            batches = batches.shuffle(streams.shuffles.clone().next_u64());
        }
        distributed::own_part(batches.start_at(from)).map(move |batch| batch.map_err(|error| error.at(caller)))
    }

    fn step(&mut self, batch: Batch) -> Result<()> {
        let Run { step, streams, tally, .. } = &mut self.run;
        distributed::share(batch, &mut streams.context, tally, |batch, context, tally| {
            step.train(batch, context, tally)
        })
    }

    fn after_step(&mut self, done: usize, placement: &Placement, progress: &Progress) -> Result<bool> {
        (self.run.batch, self.before_move) = (done, None);
        self.steps_taken += 1;
        self.run.tally.end_batch(done)?;
        if !self.callbacks.is_empty() {
            self.callbacks.iter_mut().try_for_each(|callback| callback.on_batch_end(&mut self.run))?;
            self.run.notes.drain(..).for_each(|line| progress.note(Some(line)));
            Device::current().flush()?;
        }
        let is_due = self.agree()?;
        // The end of an epoch has a checkpoint of its own.
        if self.run.is_stopped || done == self.steps {
            return Ok(false);
        }
        if self.is_interrupted || is_due {
            self.checkpoint(placement)?.iter().for_each(|warning| progress.warn(warning));
        }
        Ok(!self.is_interrupted)
    }

    fn status(&self) -> Result<String> {
        Ok(self.run.tally.scores()?.to_string())
    }

    fn move_to(&mut self, device: &Device) -> Result<()> {
        self.run.tally.settle()?;
        let values = self.run.all_params().into_iter().map(|param| (param.clone(), param.value())).collect();
        self.before_move = Some(StateBeforeMove {
            tally: self.run.tally.clone(),
            random: self.run.streams.context.random().clone(),
            values,
        });
        drop(std::mem::replace(&mut self.tuning, device.keep_tuning()));
        self.run.move_to(device)
    }

    fn undo(&mut self) {
        let Some(StateBeforeMove { tally, random, values }) = self.before_move.take() else { return };
        (self.run.tally, *self.run.streams.context.random()) = (tally, random);
        values.into_iter().for_each(|(param, value)| param.revert_to(value));
    }
}
