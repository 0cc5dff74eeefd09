//! The `tinsmith` command. Progress goes to stderr and results to stdout.

mod output;
mod summary;

use std::io::{Write, stderr};
use std::process::ExitCode;

use clap::Parser;

/// Trains and runs neural networks on the CPU or on any GPU.
#[derive(Parser)]
#[command(name = "tinsmith", version)]
enum Command {
    /// Lists a model's layers.
    Summary(summary::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Summary(arguments) => summary::run(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The line of our source that met it means nothing to someone at a terminal.
            _ = writeln!(stderr(), "error: {}", error.message());
            ExitCode::FAILURE
        }
    }
}
