//! `tinsmith fit`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use tinsmith::data::Schema;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind, ranks};
use tinsmith::train::callbacks::TensorBoard;
use tinsmith_formats::write_atomically;

use crate::compile::{Compile, Model};
use crate::data::{Data, blame, open};
use crate::options::{Options, at_least_one, seconds};
use crate::outcome::Outcome;
use crate::output::{check_destination, ending, say, tell};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    data: Data,
    /// Where to save the trained model, with its optimizer's state. Ctrl-C saves it too
    #[arg(long, value_name = "TRAINED.keras")]
    out: PathBuf,
    /// Passes through the data, with those before a --resume
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = at_least_one)]
    epochs: usize,
    /// Take the samples in the order of the file
    #[arg(long)]
    no_shuffle: bool,
    /// Fixes the shuffling and the dropout, so that a run gives the same bits each time
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Weights for the classes' losses, such as 0=1,1=5, or `balanced`
    #[arg(long, value_name = "WEIGHTS")]
    class_weight: Option<String>,
    /// Data to score after each epoch
    #[arg(long, value_name = "FILE")]
    validation_data: Option<PathBuf>,
    /// Keep this share of the data, from its end, to score after each epoch
    #[arg(long, value_name = "F", conflicts_with = "validation_data")]
    validation_split: Option<f64>,
    /// Write each epoch's scores, as Keras's history.history
    #[arg(long, value_name = "FILE.json")]
    history: Option<PathBuf>,
    /// Log the scores, and histograms and pictures of the weights, for TensorBoard
    #[arg(long, value_name = "DIR")]
    tensorboard: Option<PathBuf>,
    /// Keep a checkpoint in this folder: after each epoch, each minute, and at Ctrl-C
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The time between checkpoints within an epoch
    #[arg(long, value_name = "SECONDS", default_value = "60", requires = "checkpoint", value_parser = seconds)]
    checkpoint_every: Duration,
    /// Go on from the checkpoint, if there is one
    #[arg(long, requires = "checkpoint")]
    resume: bool,
    /// Keras's name for an optimizer, such as adam, in place of the saved one and its state
    #[arg(long, value_name = "NAME")]
    optimizer: Option<String>,
    /// In place of the optimizer's own
    #[arg(long, value_name = "R")]
    learning_rate: Option<f64>,
    #[command(flatten)]
    compile: Compile,
    #[command(flatten)]
    pub options: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { model, data, out, .. } = arguments;
    let sources = || [&data.data].into_iter().chain(&arguments.validation_data).map(PathBuf::as_path);
    ending(out, &["keras"])?;
    check_destination(out, sources())?;
    arguments.history.iter().try_for_each(|path| check_destination(path, sources().chain([&*model.path, out])))?;

    arguments.seed.into_iter().for_each(set_seed);
    let mut saved = model.load()?;
    arguments.compile.apply(&mut saved, &model.path, arguments.optimizer.as_deref())?;
    let mut trainer = saved.trainer()?.batch_size(model.batch_size);
    arguments.learning_rate.into_iter().for_each(|rate| trainer.optimizer_mut().set_learning_rate(rate));

    let reader = data.reader(saved.reader()?);
    let contents = open(&reader, &data.data, Purpose::Fit)?;
    let (mut samples, mut validation) = (contents.dataset()?, None);
    if let Some(path) = &arguments.validation_data {
        validation = Some(open(&reader.schema(contents.schema.clone()), path, Purpose::Evaluate)?.dataset()?);
    } else if let Some(fraction) = arguments.validation_split {
        (samples, validation) = samples.validation_split(fraction).map(|(kept, rest)| (kept, Some(rest)))?;
    }
    let weights = arguments.class_weight.as_ref().map(|text| class_weight(text, &samples, contents.schema.as_ref()));
    let (weights, mut trainer, mut outcome) =
        (weights.transpose()?, trainer.schema(contents.schema), Outcome::default());

    let mut fit = trainer.fit(&saved.model, &samples).epochs(arguments.epochs).shuffle(!arguments.no_shuffle);
    fit = weights.into_iter().fold(fit, Fit::class_weight);
    fit = validation.iter().fold(fit, Fit::validation_data);
    fit = arguments.checkpoint.iter().fold(fit, Fit::checkpoint);
    if let Some(folder) = &arguments.tensorboard {
        fit = fit.callback(TensorBoard::new(folder).histogram_freq(1).write_images(true));
    }
    fit = fit.checkpoint_every(arguments.checkpoint_every).resume(arguments.resume).interruptible(true);
    let ended = fit.callback(&mut outcome).run().map_err(|error| {
        let is_of_validation = error.message().contains("validation data: ");
        blame(error, arguments.validation_data.as_ref().filter(|_| is_of_validation).unwrap_or(&data.data))
    });
    let Some(history) = outcome.0 else { return ended.map(drop) };

    trainer.save(&saved.model, out)?;
    tell(format_args!("saved {}", out.display()));
    if let Some(path) = arguments.history.as_ref().filter(|_| ranks::is_first()) {
        write_atomically(path, |file| writeln!(file, "{}", history.to_json()))?;
    }
    ended?.epochs().last().map_or(Ok(()), say)
}

/// Reads `balanced`, or pairs of a class and its weight. A class is its name, if the labels were text, or its number.
fn class_weight(text: &str, samples: &Dataset, schema: Option<&Schema>) -> Result<Vec<(usize, f32)>> {
    let (balanced, names) = (samples.balanced_class_weight()?, schema.and_then(Schema::classes).unwrap_or_default());
    if text == "balanced" {
        return Ok(balanced);
    }
    let mut weights = Vec::new();
    for pair in text.split(',') {
        let bad = |reason: &str| Error::new(ErrorKind::Argument, "--class-weight", format!("`{pair}` {reason}"));
        let (name, weight) = pair.rsplit_once('=').ok_or_else(|| bad("is neither CLASS=WEIGHT nor `balanced`"))?;
        let class = names.iter().position(|other| other == name.trim()).or(name.trim().parse().ok());
        let class = class.ok_or_else(|| bad("names no class"))?;
        let weight = weight.trim().parse().ok().filter(|weight: &f32| weight.is_finite() && *weight >= 0.0);
        if weights.iter().any(|&(other, _)| other == class) {
            return Err(bad("names a class for the second time"));
        }
        if balanced.iter().all(|&(other, _)| other != class) {
            tell(format_args!("warning: --class-weight: no sample has the class {}", name.trim()));
        }
        weights.push((class, weight.ok_or_else(|| bad("has no weight of 0 or more"))?));
    }
    Ok(weights)
}
