//! `tinsmith fit`.

mod best;
mod history;
mod watched;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tinsmith::data::Schema;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};
use tinsmith::train::callbacks::{EarlyStopping, ReduceLROnPlateau, TensorBoard};
use tinsmith::train::{Save, SavedModel, began_with_version_1};
use tinsmith_formats::write_atomically;
use tinsmith_ranks as ranks;

use self::best::Best;
use self::watched::Watched;
use crate::compile::{Compile, Model};
use crate::data::{Data, blame, check_companions, open};
use crate::options::{Options, at_least_one, seconds};
use crate::outcome::{Outcome, check_weights};
use crate::output::{check_destination, ending, tell};

/// What --reduce-lr-on-plateau multiplies the rate by, and how often at most. With no floor, a long run would save a
/// model that no later run could train.
const PLATEAU_FACTOR: f64 = 0.1;
const PLATEAU_STEPS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    data: Data,
    /// Where to save the trained model, with its optimizer's state. An interrupted run saves it too, but beside any
    /// model that is there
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
    /// Give each input feature a mean of 0 and a variance of 1, by a Normalization layer that is saved with the model
    #[arg(long)]
    standardize: bool,
    /// Stop when the score has not improved for so many epochs
    #[arg(long, value_name = "EPOCHS", num_args = 0..=1, default_missing_value = "5")]
    early_stopping: Option<usize>,
    /// Save the best epoch's model: in this file as the run goes, or without one as --out
    #[arg(long, value_name = "BEST.keras")]
    save_best: Option<Option<PathBuf>>,
    /// Divide the learning rate by 10 when the score has not improved for so many epochs, down to a thousandth of it
    #[arg(long, value_name = "EPOCHS", num_args = 0..=1, default_missing_value = "3")]
    reduce_lr_on_plateau: Option<usize>,
    /// The score that those three watch [default: val_loss, or loss if there is no validation data]
    #[arg(long, value_name = "SCORE")]
    monitor: Option<String>,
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
    arguments.check_files()?;
    arguments.seed.into_iter().for_each(set_seed);
    let (saved, mut trainer) = arguments.load()?;
    let (samples, validation, schema) = arguments.read(&saved)?;
    let weights = arguments.class_weight.as_ref().map(|text| class_weight(text, &samples, schema.as_ref()));
    let weights = weights.transpose()?;
    trainer = trainer.schema(schema);

    let rate = trainer.optimizer_mut().learning_rate();
    let mut outcome = Outcome::of_file(&arguments.out, arguments.save_best == Some(None));
    let mut fit = trainer.fit(&saved.model, &samples).epochs(arguments.epochs).shuffle(!arguments.no_shuffle);
    fit = weights.into_iter().fold(fit, Fit::class_weight);
    fit = validation.iter().fold(fit, Fit::validation_data);
    fit = arguments.checkpoint.iter().fold(fit, Fit::checkpoint);
    fit = fit.checkpoint_every(arguments.checkpoint_every).resume(arguments.resume).interruptible(true);
    let ended = arguments.with_callbacks(fit.callback(&mut outcome), validation.is_some(), rate)?.run();

    trainer = trainer.verbose(false);
    let ended = ended.map_err(|error| arguments.blame(error, &trainer, &saved, &samples, validation.as_ref()));
    // After a run that diverged, the best epoch's weights may be sound where the optimizer's state is not.
    if ended.is_err() && check_weights(&trainer.optimizer()).is_err() {
        trainer.optimizer_mut().rebuild(&[], false, |_| Ok(()))?;
    }
    let save =
        |path: &Path, is_unfinished| Save::new(&saved.model).trainer(&trainer).unfinished(is_unfinished).write(path);
    let was_unfinished = ended.is_err() && Save::is_unfinished(&arguments.out);
    let place = outcome.save(&ended, &saved.model, Save::is_unfinished, save);
    let mut logged = Ok(());
    if let Some((path, history)) =
        arguments.history.as_ref().zip(outcome.history.as_ref()).filter(|_| ranks::is_first())
    {
        let (json, is_at_out) = (history.to_json(), place.as_ref().is_ok_and(|place| *place == arguments.out));
        let path = match ended {
            Ok(_) => path.clone(),
            Err(_) => history::place(path, &json, outcome.has_resumed, was_unfinished && is_at_out),
        };
        logged = write_atomically(path, |file| writeln!(file, "{json}"));
    }
    place?;
    logged?;
    outcome.report(ended)
}

impl Arguments {
    /// That each result can be written, and replaces nothing else of this command's. Only `--out` may replace the model.
    fn check_files(&self) -> Result<()> {
        let checkpoint = self.checkpoint.as_ref().map(|folder| folder.join("checkpoint.tinsmith"));
        let others = [&self.data.data].into_iter().chain(&self.validation_data).chain(&checkpoint);
        let mut others = Vec::from_iter(others.chain(&self.checkpoint).chain(&self.tensorboard).map(PathBuf::as_path));
        let best = self.save_best.iter().flatten();
        best.clone().chain([&self.out]).try_for_each(|path| ending(path, &["keras"]).map(drop))?;
        for path in [&self.out].into_iter().chain(best).chain(&self.history) {
            check_destination(path, others.iter().copied())?;
            [&self.data.data]
                .into_iter()
                .chain(&self.validation_data)
                .try_for_each(|data| check_companions(path, data))?;
            others.extend([&**path, &self.model.path]);
        }
        Ok(())
    }

    fn load(&self) -> Result<(SavedModel, Trainer)> {
        let mut saved = self.model.load()?;
        self.compile.apply(&mut saved, &self.model.path, self.optimizer.as_deref())?;
        if self.standardize {
            saved.standardize()?.iter().for_each(|note| tell(format_args!("note: --standardize: {note}")));
        }
        let mut trainer = saved.trainer()?.batch_size(self.model.batch_size);
        self.learning_rate.into_iter().for_each(|rate| trainer.optimizer_mut().set_learning_rate(rate));
        Ok((saved, trainer))
    }

    /// The training data, the validation data, and how they were read.
    fn read(&self, saved: &SavedModel) -> Result<(Dataset, Option<Dataset>, Option<Schema>)> {
        let is_old = self.checkpoint.as_deref().filter(|_| self.resume).map_or(Ok(false), began_with_version_1)?;
        let reader = self.data.reader(saved.reader()?).as_version_1(is_old);
        let reader = self.validation_split.into_iter().fold(reader, Reader::held_out);
        let contents = open(&reader, &self.data.data, Purpose::Fit)?;
        let (mut samples, mut validation) = (contents.dataset()?, None);
        if let Some(path) = &self.validation_data {
            validation = Some(open(&reader.schema(contents.schema.clone()), path, Purpose::Evaluate)?.dataset()?);
        } else if let Some(fraction) = self.validation_split {
            (samples, validation) = samples.validation_split(fraction).map(|(kept, rest)| (kept, Some(rest)))?;
        }
        Ok((samples, validation, contents.schema))
    }

    fn with_callbacks<'a>(&self, mut fit: Fit<'a>, has_validation: bool, rate: f64) -> Result<Fit<'a>> {
        let score = self.monitor.as_deref().unwrap_or(if has_validation { "val_loss" } else { "loss" });
        let keeps_best = self.save_best == Some(None);
        let is_watched = self.early_stopping.or(self.reduce_lr_on_plateau).is_some() || self.save_best.is_some();
        if self.monitor.is_some() && !is_watched {
            let reason = "it needs --early-stopping, --save-best or --reduce-lr-on-plateau";
            return Err(Error::new(ErrorKind::Argument, "--monitor", reason));
        }
        if is_watched && self.monitor.is_none() && !has_validation {
            tell("note: there is no validation data, so the score that is watched is the training loss");
        }
        if is_watched {
            fit = fit.callback(Watched { score: score.into(), has_validation });
        }
        if let Some(Some(path)) = &self.save_best {
            fit = fit.callback(Best::new(path, score, self.epochs));
        }
        if let Some(patience) = self.early_stopping.or(keeps_best.then_some(usize::MAX)) {
            fit = fit
                .callback(EarlyStopping::default().monitor(score).patience(patience).restore_best_weights(keeps_best));
        }
        // After those that keep the best epoch, so that they keep the rate that it was trained with.
        if let Some(patience) = self.reduce_lr_on_plateau {
            let floor = (0..PLATEAU_STEPS).fold(rate, |rate, _| rate * PLATEAU_FACTOR);
            let plateau = ReduceLROnPlateau::default().factor(PLATEAU_FACTOR).min_lr(floor);
            fit = fit.callback(plateau.monitor(score).patience(patience));
        }
        if let Some(folder) = &self.tensorboard {
            fit = fit.callback(TensorBoard::new(folder).histogram_freq(1).write_images(true));
        }
        Ok(fit)
    }

    /// Names the file whose samples caused an error. The validation data is at fault if it cannot be scored alone, or
    /// if its targets have another shape.
    fn blame(
        &self,
        error: Error,
        trainer: &Trainer,
        saved: &SavedModel,
        samples: &Dataset,
        validation: Option<&Dataset>,
    ) -> Error {
        let could_be = matches!(error.kind(), ErrorKind::Index | ErrorKind::Shape);
        let Some((path, validation)) = self.validation_data.as_ref().zip(validation).filter(|_| could_be) else {
            return blame(error, &self.data.data);
        };
        match trainer.evaluate(&saved.model, validation) {
            Err(own) => blame(own.within("validation data"), path),
            Ok(_) if error.kind() == ErrorKind::Shape && samples.y().shape()[1..] != validation.y().shape()[1..] => {
                blame(error, path)
            }
            Ok(_) => blame(error, &self.data.data),
        }
    }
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
