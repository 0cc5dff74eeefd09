//! Verification and benchmarks. The built program needs neither cargo nor the sources.

mod bench;
mod finetune;
mod generate;
mod perplexity;
mod verify;

use std::process::ExitCode;

use clap::Parser;

/// Tinsmith's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Checks every kernel against the reference back end.
    Verify(verify::Arguments),
    /// Writes every shader that the cases of `verify` make for an Apple M1, as WGSL and as Metal source.
    Shaders(verify::m1::Arguments),
    /// Times the benchmark workloads.
    Bench(bench::Arguments),
    /// Compares what the probe and `tune` make of a GPU with the row that was tuned by hand.
    Tuning(bench::tunings::Arguments),
    /// Times a fine-tuning step of BERT, or of LoRA on a quantized Llama, under a memory limit.
    Finetune(finetune::Arguments),
    /// Times a language model as it generates, and as it reads a prompt.
    Generate(generate::Arguments),
    /// Gives a language model's perplexity on a text, to compare with llama.cpp's.
    Perplexity(perplexity::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Verify(arguments) => verify::run(&arguments),
        Task::Shaders(arguments) => verify::m1::write(&arguments),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Tuning(arguments) => bench::tunings::run(&arguments),
        Task::Finetune(arguments) => finetune::run(&arguments),
        Task::Generate(arguments) => generate::run(&arguments),
        Task::Perplexity(arguments) => perplexity::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
