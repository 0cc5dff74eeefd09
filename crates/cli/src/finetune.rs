//! `tinsmith finetune`.

mod samples;

use std::path::PathBuf;
use std::time::Duration;

use tinsmith::finetune::FineTuner;
use tinsmith::models::{Architecture, BertClassifier, LanguageModel, ModelKind, Pretrained, ResNet};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind, ranks};

use self::samples::{Samples, Sources};
use crate::data::blame;
use crate::options::{Options, at_least_one, precision, seconds};
use crate::outcome::Outcome;
use crate::output::{resolved, say, tell, tell_notes};

/// A language model's samples are long.
const BLOCKS_A_BATCH: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hugging Face name, such as google-bert/bert-base-uncased, or a folder with config.json and safetensors
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    #[command(flatten)]
    sources: Sources,
    /// The folder to save the model in, which `transformers` loads too. Ctrl-C saves it as well
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Train only adapters of this rank, such as 8, and a classifier's head. They are merged into the saved model
    #[arg(long, value_name = "RANK", value_parser = at_least_one)]
    lora: Option<usize>,
    /// Passes through the data, with those before a --resume
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = at_least_one)]
    epochs: usize,
    /// The samples in each update [default: 16, or 8 for a language model]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// Where the rate starts; it falls to 0 [default: 5e-5, or 5e-4 with --lora]
    #[arg(long, value_name = "R")]
    learning_rate: Option<f64>,
    /// The type that the layers compute in: f32 or mixed
    #[arg(long, default_value = "f32", value_parser = precision)]
    precision: Precision,
    /// Compute at most so many samples at a time, and sum their gradients [default: as many as fit]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    micro_batch_size: Option<usize>,
    /// Use activation checkpointing even if the work would fit without
    #[arg(long)]
    recompute: bool,
    /// Fixes the new weights, the shuffling and the dropout, so that a run gives the same bits each time
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keep a checkpoint in this folder: after each epoch, every so often, and at Ctrl-C
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The time between checkpoints within an epoch
    #[arg(long, value_name = "SECONDS", default_value = "300", requires = "checkpoint", value_parser = seconds)]
    checkpoint_every: Duration,
    /// Go on from the checkpoint, if there is one
    #[arg(long, requires = "checkpoint")]
    resume: bool,
    #[command(flatten)]
    pub options: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.checkpoint.as_ref().is_some_and(|folder| resolved(folder).starts_with(resolved(&arguments.out))) {
        let reason = "it must not be within --out, which is replaced as a whole";
        return Err(Error::new(ErrorKind::Argument, "--checkpoint", reason));
    }
    arguments.seed.into_iter().for_each(set_seed);
    let (source, sources) = (Pretrained::open(&arguments.model)?, &arguments.sources);
    match source.kind() {
        ModelKind::TextEncoder => arguments.train::<BertClassifier>(source, None, |source| sources.table(source)),
        ModelKind::ImageClassifier => arguments.train::<ResNet>(source, None, |source| sources.images(source, false)),
        _ => arguments.train::<LanguageModel>(source, Some(BLOCKS_A_BATCH), |source| sources.text(source)),
    }
}

impl Arguments {
    fn train<M: Architecture>(
        &self,
        mut source: Pretrained,
        usual_batch_size: Option<usize>,
        read: impl FnOnce(&Pretrained) -> Result<Samples>,
    ) -> Result<()> {
        let Samples { training, validation, labels } = read(&source)?;
        if let Some(labels) = labels {
            source = source.with_labels(labels)?;
        }
        if ranks::is_first() {
            source.check_save::<M>(&self.out)?;
        }
        self.options.device()?.make_current();
        let loaded = source.load::<M>()?;
        tell_notes(&self.model, &loaded.notes);

        let mut tuner = FineTuner::new(loaded.model).precision(self.precision);
        tuner = self.batch_size.or(usual_batch_size).into_iter().fold(tuner, FineTuner::batch_size);
        tuner = self.learning_rate.into_iter().fold(tuner, FineTuner::learning_rate);
        tuner = self.lora.into_iter().fold(tuner, FineTuner::lora);
        tuner = self.micro_batch_size.into_iter().fold(tuner, FineTuner::micro_batch_size);
        tuner = self.recompute.then_some(true).into_iter().fold(tuner, FineTuner::recompute);

        let mut outcome = Outcome::default();
        let mut fit = validation.iter().fold(tuner.fit(&training)?.epochs(self.epochs), Fit::validation_data);
        fit = self.checkpoint.iter().fold(fit, Fit::checkpoint);
        fit = fit.checkpoint_every(self.checkpoint_every).resume(self.resume).interruptible(true);
        let ended = fit.callback(&mut outcome).run().map_err(|error| blame(error, &self.sources.data));
        if outcome.0.is_some() && ranks::is_first() {
            self.save(&source, &tuner.finish()?)?;
        }
        ended?.epochs().last().map_or(Ok(()), say)
    }

    /// The folder may have gained a file during the run, or be a mount point. That must not cost the training.
    fn save(&self, source: &Pretrained, model: &impl Architecture) -> Result<()> {
        let Err(error) = source.save(model, &self.out) else {
            tell(format_args!("saved {}", self.out.display()));
            return Ok(());
        };
        let out = resolved(&self.out);
        let beside = |number| out.with_file_name(format!("{}-{number}", out.file_name().unwrap_or_default().display()));
        match (2..100).map(beside).find(|folder| !folder.exists()) {
            Some(folder) if source.save(model, &folder).is_ok() => {
                Err(error.within(format_args!("the model was saved as {} instead", folder.display())))
            }
            _ => Err(error),
        }
    }
}
