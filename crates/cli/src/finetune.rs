//! `tinsmith finetune`.

mod conversations;
mod labels;
mod samples;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tinsmith::finetune::{FineTuner, held_for_training};
use tinsmith::models::{Architecture, BertClassifier, LanguageModel, ModelKind, Pretrained, ResNet, ViT};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};
use tinsmith::train::began_with_version_1;
use tinsmith_ranks as ranks;

use self::samples::{Samples, Sources};
use crate::data::blame;
use crate::language::Changes;
use crate::options::{Options, at_least_one, precision, seconds};
use crate::outcome::Outcome;
use crate::output::{resolved, tell_notes};

/// A language model's samples are long.
const BLOCKS_A_BATCH: usize = 8;

/// The settings of `config.json` that say where a model came from, and nothing about what it computes.
const PROVENANCE: [&str; 5] = ["_name_or_path", "transformers_version", "architectures", "dtype", "torch_dtype"];

const ADAPTER: &str =
    "A folder with a LoRA adapter for this model, from `--save adapter` or from peft, to go on training";

#[derive(clap::Args)]
#[command(mut_arg("adapter", |it| it.help(ADAPTER)))]
pub struct Arguments {
    /// A Hugging Face name, such as google-bert/bert-base-uncased, a folder with config.json and safetensors, or a GGUF file
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    #[command(flatten)]
    sources: Sources,
    /// The folder to save the model in, which `transformers` loads too. An interrupted run saves it as well, but beside
    /// any model that is there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Train only adapters of this rank, such as 8, and a classifier's head
    #[arg(long, value_name = "RANK", value_parser = at_least_one, conflicts_with = "adapter")]
    lora: Option<usize>,
    #[command(flatten)]
    changes: Changes,
    /// What --out gets [default: merged, or adapter for a GGUF file]
    #[arg(long, value_enum, value_name = "WHAT")]
    save: Option<Save>,
    /// Passes through the data, with those before a --resume
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = at_least_one)]
    epochs: usize,
    /// The samples in each update [default: 16, or 8 for a language model]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// Where the rate starts; it falls to 0 [default: 5e-5, or 5e-4 with --lora]
    #[arg(long, value_name = "R")]
    learning_rate: Option<f64>,
    /// The type that the layers compute in: f32, mixed or mixed-bf16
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Save {
    /// The whole model in f32, with any adapters added into its weights
    Merged,
    /// A language model's adapters alone, which `peft` and --adapter load
    Adapter,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let places = [
        ("--checkpoint", arguments.checkpoint.as_ref()),
        ("--data", Some(&arguments.sources.data)),
        ("--adapter", arguments.changes.adapter.as_ref()),
    ];
    let is_within = |path: &PathBuf| resolved(path).starts_with(resolved(&arguments.out));
    if let Some((flag, _)) = places.into_iter().find(|(_, path)| path.is_some_and(is_within)) {
        let reason = "it must not be within --out, which is replaced as a whole, so that it would be lost";
        return Err(Error::new(ErrorKind::Argument, flag, reason));
    }
    if arguments.save == Some(Save::Adapter) && !arguments.is_lora() {
        let reason = "--lora is required with it, or an --adapter to go on training";
        return Err(Error::new(ErrorKind::Argument, "--save adapter", reason));
    }
    arguments.seed.into_iter().for_each(set_seed);
    let (source, sources) = (arguments.changes.apply(Pretrained::open(&arguments.model)?)?, &arguments.sources);
    let saves_adapter = arguments.saves_adapter(&source);
    let source = held_for_training(source, arguments.is_lora(), saves_adapter, arguments.precision)?;
    let checkpoint = arguments.checkpoint.as_deref().filter(|_| arguments.resume);
    let is_old = checkpoint.map_or(Ok(false), began_with_version_1)?;
    match source.kind() {
        ModelKind::TextEncoder => arguments.train::<BertClassifier>(source, None, |source| sources.table(source)),
        ModelKind::ImageClassifier => arguments.train::<ResNet>(source, None, |source| sources.images(source, is_old)),
        ModelKind::VisionTransformer => arguments.train::<ViT>(source, None, |source| sources.images(source, is_old)),
        ModelKind::EncoderDecoder => {
            Err(Error::new(ErrorKind::Argument, arguments.model.display(), "a T5 cannot be fine-tuned"))
        }
        _ => arguments.train::<LanguageModel>(source, Some(BLOCKS_A_BATCH), |source| sources.text(source, is_old)),
    }
}

impl Arguments {
    fn is_lora(&self) -> bool {
        self.lora.is_some() || self.changes.adapter.is_some()
    }

    fn saves_adapter(&self, source: &Pretrained) -> bool {
        self.save.map_or(source.is_gguf(), |save| save == Save::Adapter)
    }

    fn train<M: Architecture>(
        &self,
        mut source: Pretrained,
        usual_batch_size: Option<usize>,
        read: impl FnOnce(&Pretrained) -> Result<Samples>,
    ) -> Result<()> {
        let Samples { training, validation, labels } = read(&source)?;
        let problem_type = labels.as_ref().map(|labels| labels.problem_type);
        if let Some(labels) = labels {
            source = source.with_labels(labels.names)?.with_problem_type(labels.problem_type);
        }
        let is_adapter = self.saves_adapter(&source);
        if ranks::is_first() {
            if is_adapter { source.check_save_adapter(&self.out) } else { source.check_save::<M>(&self.out) }?;
        }
        self.options.device()?.make_current();
        let loaded = source.load::<M>()?;
        tell_notes(&self.model, &loaded.notes);

        let mut outcome =
            if is_adapter { Outcome::of_adapter(&self.out) } else { Outcome::of_folder(&self.out, &loaded.model) };
        let mut tuner = FineTuner::new(loaded.model).precision(self.precision);
        tuner = self.batch_size.or(usual_batch_size).into_iter().fold(tuner, FineTuner::batch_size);
        tuner = problem_type.into_iter().fold(tuner, FineTuner::problem_type);
        tuner = self.learning_rate.into_iter().fold(tuner, FineTuner::learning_rate);
        tuner = self.lora.into_iter().fold(tuner, FineTuner::lora);
        tuner = self.micro_batch_size.into_iter().fold(tuner, FineTuner::micro_batch_size);
        tuner = self.recompute.then_some(true).into_iter().fold(tuner, FineTuner::recompute);

        let mut fit = validation.iter().fold(tuner.fit(&training)?.epochs(self.epochs), Fit::validation_data);
        fit = self.checkpoint.iter().fold(fit, Fit::checkpoint);
        fit = fit.checkpoint_every(self.checkpoint_every).resume(self.resume).interruptible(true);
        let settings =
            Vec::from_iter(source.settings().iter().filter(|(name, _)| !PROVENANCE.contains(&name.as_str())));
        fit = settings.iter().fold(fit, |fit, (name, value)| fit.depends_on(format!("model's `{name}`"), value));
        let names = Vec::from_iter(settings.iter().map(|(name, _)| name.as_str()));
        fit = fit.depends_on("model's list of settings", names.join(" "));
        let ended = fit.callback(&mut outcome).run().map_err(|error| blame(error, &self.sources.data));

        let model = tuner.finish_unmerged();
        let save = |folder: &Path, is_unfinished| {
            if is_adapter { source.save_adapter(&model, folder) } else { source.save(&model, folder) }?;
            if is_unfinished { Pretrained::mark_unfinished(folder) } else { Ok(()) }
        };
        outcome.save(&ended, &model, Pretrained::is_unfinished, save)?;
        outcome.report(ended)
    }
}
