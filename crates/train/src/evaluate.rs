//! A model's scores on some data.

use tinsmith_data::Batch;
use tinsmith_layers::{Context, Precision};
use tinsmith_tensor::{Device, Error, Result};

use crate::objective::Objective;
use crate::pass::{Copies, Pass, count_steps, drive};
use crate::placement::{Cost, Job, Placement};
use crate::progress::Progress;
use crate::{Scores, Tally};

pub(crate) fn run(objective: &Objective<'_>, precision: Precision, batch_size: usize, verbose: bool) -> Result<Scores> {
    let (model, caller, data) = (objective.model, objective.caller, &objective.data[0]);
    let ours = |error: Error| error.at(caller);
    let steps = count_steps(data.len(), batch_size).map_err(ours)?;
    // Before a device is chosen, so that the choice does not change what a seed draws.
    let context = Context::inference().precision(precision);
    let cost = || Cost::of_model(model, data.inputs(), batch_size);
    let mut placement =
        Placement::choose(&Job { model, steps, stays: false, may_move: true, cost: &cost }).map_err(ours)?;
    let mut pass = Evaluation {
        objective,
        context,
        batch_size,
        copies: Copies::on(placement.device(), model).map_err(ours)?,
        tally: Tally::default(),
        before_move: Tally::default(),
    };
    let mut progress = Progress::new("Evaluate".into(), (0, steps), verbose);
    drive(&mut pass, &mut placement, &mut progress, (0, steps))?;
    let scores = pass.tally.scores().map_err(ours)?;
    progress.note(placement.finish());
    progress.finish(&scores.to_string());
    Ok(scores)
}

struct Evaluation<'a> {
    objective: &'a Objective<'a>,
    context: Context,
    batch_size: usize,
    copies: Copies,
    tally: Tally,
    before_move: Tally,
}

impl<'a> Pass for Evaluation<'a> {
    type Batch = Batch;

    fn batches(&self, from: usize) -> impl Iterator<Item = Result<Batch>> + use<'a> {
        let (data, caller) = (&self.objective.data[0], self.objective.caller);
        data.batches(self.batch_size).start_at(from).map(move |batch| batch.map_err(|error| error.at(caller)))
    }

    fn step(&mut self, batch: Batch) -> Result<()> {
        self.tally.begin_batch(batch.x.dim(0)?);
        self.copies.scope(|| self.objective.test(batch, &mut self.context, &mut self.tally))
    }

    fn after_step(&mut self, done: usize, _: &Placement, _: &Progress) -> Result<bool> {
        self.tally.end_batch(done).map(|()| true)
    }

    fn status(&self) -> Result<String> {
        Ok(self.tally.scores()?.to_string())
    }

    fn move_to(&mut self, device: &Device) -> Result<()> {
        self.tally.settle()?;
        self.before_move = self.tally.clone();
        self.copies = Copies::on(device, self.objective.model)?;
        Ok(())
    }

    fn undo(&mut self) {
        self.tally = self.before_move.clone();
    }
}
