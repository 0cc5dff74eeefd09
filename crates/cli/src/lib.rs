//! The `tinsmith` command. Progress goes to stderr and results to stdout.

mod chat;
mod classify;
mod compile;
mod data;
mod demo;
mod doctor;
mod embed;
mod evaluate;
mod export;
mod finetune;
mod fit;
mod generate;
mod language;
mod options;
mod outcome;
mod output;
mod places;
mod predict;
mod pretrained;
mod progress;
mod summary;
#[doc(hidden)]
pub mod tune;

use std::ffi::OsString;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tinsmith::distributed;
use tinsmith::tensor::{Error, ErrorKind, Result};
use tinsmith::train::signals;

/// What starts the command: this executable, or an interpreter with its arguments.
static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

/// Trains and runs neural networks on the CPU or on any GPU.
#[derive(Parser)]
#[command(name = "tinsmith", version)]
enum Command {
    /// Trains a small network on a bundled sample of MNIST.
    Demo(demo::Arguments),
    /// Lists a model's layers.
    Summary(summary::Arguments),
    /// Trains a Keras model.
    Fit(Box<fit::Arguments>),
    /// Prints a Keras model's loss and metrics on some data.
    Evaluate(evaluate::Arguments),
    /// Writes a Keras model's outputs for some data.
    Predict(predict::Arguments),
    /// Answers or continues a prompt with a pretrained language model.
    Generate(generate::Arguments),
    /// Holds a conversation with a pretrained language model: each line of the input is a message.
    Chat(chat::Arguments),
    /// Writes a pretrained encoder's embedding of each line of a file.
    Embed(embed::Arguments),
    /// Writes a pretrained classifier's scores for texts or images, or the spans that a model finds in texts.
    Classify(classify::Arguments),
    /// Writes a Keras model or a pretrained one as an ONNX file, or a language model as a GGUF file.
    Export(export::Arguments),
    /// Trains a pretrained model further on data of your own.
    Finetune(Box<finetune::Arguments>),
    /// Lists the devices, checks their results and measures their speed.
    Doctor(doctor::Arguments),
    /// Measures which kernels are quickest on this GPU, and stores that for later runs.
    Tune(tune::Arguments),
}

impl Command {
    fn run(&self, ranks: usize) -> Result<()> {
        match self {
            Self::Fit(arguments) => arguments.options.run(|| fit::run(arguments)),
            Self::Finetune(arguments) => arguments.options.run(|| finetune::run(arguments)),
            _ if ranks > 1 => Err(Error::new(ErrorKind::Argument, "mpirun", "only training runs as several ranks")),
            Self::Summary(arguments) => summary::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Tune(arguments) => tune::run(arguments),
            Self::Export(arguments) => export::run(arguments),
            Self::Demo(arguments) => arguments.options.run(|| demo::run(arguments)),
            Self::Evaluate(arguments) => arguments.options.run(|| evaluate::run(arguments)),
            Self::Predict(arguments) => arguments.options.run(|| predict::run(arguments)),
            Self::Generate(arguments) => arguments.model.options.run(|| generate::run(arguments)),
            Self::Chat(arguments) => arguments.model.options.run(|| chat::run(arguments)),
            Self::Embed(arguments) => arguments.model.options.run(|| embed::run(arguments)),
            Self::Classify(arguments) => arguments.model.options.run(|| classify::run(arguments)),
        }
    }
}

/// With no desktop session, Mesa's Vulkan layer that orders adapters by display prints lines that start `error:`.
#[allow(unsafe_code)]
fn quieten_mesa() {
    let settings = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if cfg!(target_os = "linux") && settings.iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

/// That no file of `--profile` would replace another that the command names, whichever command it is.
fn check_profile(matches: &ArgMatches) -> Result<()> {
    let Some((_, flags)) = matches.subcommand() else { return Ok(()) };
    let paths = |flag: &str| flags.try_get_many::<PathBuf>(flag).ok().flatten().into_iter().flatten();
    let others = Vec::from_iter(flags.ids().flat_map(|flag| paths(flag.as_str())).map(PathBuf::as_path));
    let mut files = paths("profile").flat_map(|folder| options::PROFILE_FILES.map(|name| folder.join(name)));
    files.try_for_each(|file| output::check_distinct(&file, others.iter().copied()))
}

/// Runs the command, and gives its exit status. Call it before any other thread has been started.
///
/// `launcher` is the program and first arguments that start this command again, and `arguments` are those after them.
pub fn main(launcher: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    quieten_mesa();
    LAUNCHER.get_or_init(|| launcher);
    let matches = Command::command().get_matches_from(std::iter::once("tinsmith".into()).chain(arguments));
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let error = match distributed::init() {
        Ok(world) => {
            let outcome =
                signals::install().and_then(|()| check_profile(&matches)).and_then(|()| command.run(world.size()));
            let (Err(error), rank) = (outcome, world.rank()) else { return 0 };
            world.fail(|| report(&error, rank));
            error
        }
        Err(error) => {
            report(&error, 0);
            error
        }
    };
    if error.kind() == ErrorKind::Interrupted { signals::exit_status() } else { 1 }
}

/// In one write, so that `mpirun`'s own words cannot split it. The line of our source that met the error means nothing
/// to someone at a terminal.
fn report(error: &Error, rank: usize) {
    let line = match (rank, error.message()) {
        (0, message) if error.kind() == ErrorKind::Interrupted => format!("{message}\n"),
        (0, message) => format!("error: {message}\n"),
        (rank, message) => format!("error: rank {rank}: {message}\n"),
    };
    _ = stderr().write_all(line.as_bytes());
}
