//! `tinsmith evaluate`.

use tinsmith::prelude::*;

use crate::compile::{Compile, Model};
use crate::data::{Data, blame, open};
use crate::options::Options;
use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    data: Data,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fixes the draws of a model that is random even in inference. Without it, each run differs
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    compile: Compile,
    #[command(flatten)]
    pub options: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { model, data, json, compile, seed, .. } = arguments;
    seed.iter().copied().for_each(set_seed);
    let mut saved = model.load()?;
    // No step is taken, so the saved optimizer need not be supported, nor its state take up memory.
    compile.apply(&mut saved, &model.path, Some("sgd"))?;
    let trainer = saved.trainer()?.batch_size(model.batch_size);
    let samples = open(&data.reader(saved.reader()?), &data.data, Purpose::Evaluate)?.dataset()?;
    let scores = trainer.evaluate(&saved.model, &samples).map_err(|error| blame(error, &data.data))?;
    if *json { say(scores.to_json()) } else { say(scores) }
}
