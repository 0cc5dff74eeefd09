//! The `tinsmith` command. Progress goes to stderr and results to stdout.

mod compile;
mod data;
mod evaluate;
mod fit;
mod options;
mod output;
mod predict;
mod summary;

use std::process::ExitCode;

use clap::Parser;
use tinsmith::tensor::ErrorKind;

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Trains and runs neural networks on the CPU or on any GPU.
#[derive(Parser)]
#[command(name = "tinsmith", version)]
enum Command {
    /// Lists a model's layers.
    Summary(summary::Arguments),
    /// Trains a Keras model.
    Fit(Box<fit::Arguments>),
    /// Prints a Keras model's loss and metrics on some data.
    Evaluate(evaluate::Arguments),
    /// Writes a Keras model's outputs for some data.
    Predict(predict::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Summary(arguments) => summary::run(&arguments),
        Command::Fit(arguments) => arguments.options.run(|| fit::run(&arguments)),
        Command::Evaluate(arguments) => arguments.options.run(|| evaluate::run(&arguments)),
        Command::Predict(arguments) => arguments.options.run(|| predict::run(&arguments)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.kind() == ErrorKind::Interrupted => {
            output::tell(error.message());
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            // The line of our source that met it means nothing to someone at a terminal.
            output::tell(format_args!("error: {}", error.message()));
            ExitCode::FAILURE
        }
    }
}
