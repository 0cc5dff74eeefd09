//! `tinsmith generate`.

use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::time::Instant;

use tinsmith::models::{LanguageModel, Sampling, Stop};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::output::tell;
use crate::pretrained::Model;
use crate::progress::tell_rate;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text to continue, taken as typed: no chat template is applied
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 50)]
    max_new_tokens: usize,
    /// 0 is greedy. Without it: 0, or 1 if --top-k or --top-p is given
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draws among only the K likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draws among the fewest of the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Fixes the draws. Without it, each run differs
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    pub model: Model,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { max_new_tokens, temperature, top_k, top_p, seed, .. } = arguments;
    let temperature = temperature.unwrap_or(if top_k.is_some() || top_p.is_some() { 1.0 } else { 0.0 });
    let sampling = Sampling::temperature(temperature).top_k(top_k.unwrap_or(0)).top_p(top_p.unwrap_or(1.0));
    let sampling = sampling.seed(seed.unwrap_or_else(next_seed));
    sampling.check()?;
    let source = arguments.model.open()?;
    let (tokenizer, model) = (source.tokenizer()?, arguments.model.load::<LanguageModel>(&source)?);

    let (prompt, started, mut count) = (tokenizer.encode_whole(&arguments.prompt)?, Instant::now(), 0);
    if let ([start], [first, second, ..]) = (&tokenizer.encode_whole("")?[..], &prompt[..])
        && [first, second] == [start; 2]
    {
        tell("note: the tokenizer adds a start token and the prompt begins with one too, so the model sees it twice");
    }
    let mut generation = model.generate(&prompt, max_new_tokens, &sampling)?;
    let printed = print(tokenizer.stream(&prompt, generation.by_ref().inspect(|_| count += 1)));
    // Stdout has the continuation and nothing more, so it is stderr that ends the line. An error must start its own
    // line in a log of both, too.
    if printed.is_err() || stdout().is_terminal() && stderr().is_terminal() {
        tell("");
    }
    printed?;
    if generation.stop() == Some(Stop::ContextFull) {
        tell(format_args!("note: stopped early: the model's context of {} tokens is full", model.config().max_length));
    }
    tell_rate(count, "tokens", started);
    Ok(())
}

/// Stops when nobody reads any more.
fn print(pieces: impl Iterator<Item = Result<String>>) -> Result<()> {
    for piece in pieces {
        match stdout().write_all(piece?.as_bytes()).and_then(|()| stdout().flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Error::new(ErrorKind::Io, "stdout", error))?,
        }
    }
    Ok(())
}
