//! What the commands for language models share.

use std::io::{self, Write, stdout};
use std::path::PathBuf;

use tinsmith::models::{Pretrained, Sampling, Stop};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::output::tell;

/// The flags that change a language model's weights as it is loaded.
#[derive(clap::Args)]
pub struct Changes {
    /// Rounds a language model's weights to so many bits, which takes less memory
    #[arg(long, value_enum, value_name = "BITS")]
    pub quantize: Option<Bits>,
    /// A folder with a LoRA adapter for this model, from `finetune --save adapter` or from peft
    #[arg(long, value_name = "DIR")]
    pub adapter: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Bits {
    #[value(name = "4")]
    Four,
    #[value(name = "8")]
    Eight,
}

impl Changes {
    pub fn apply(&self, source: Pretrained) -> Result<Pretrained> {
        let dtype = self.quantize.map(|bits| match bits {
            Bits::Four => DType::Q4_0,
            Bits::Eight => DType::Q8_0,
        });
        let source = dtype.into_iter().try_fold(source, Pretrained::with_quantization)?;
        self.adapter.iter().try_fold(source, Pretrained::with_adapter)
    }
}

/// The flags that say how each token is chosen.
#[derive(clap::Args)]
pub struct Choosing {
    /// 0 is greedy. Without it: 0, or 1 if --top-k or --top-p is given
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draws among only the K likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draws among the fewest of the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Above 1, such as 1.1, makes each token that has occurred less likely
    #[arg(long, value_name = "R", default_value_t = 1.0, allow_negative_numbers = true)]
    repetition_penalty: f32,
    /// Fixes the draws. Without it, each run differs
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Choosing {
    pub fn sampling(&self) -> Result<Sampling> {
        let &Self { temperature, top_k, top_p, repetition_penalty, seed } = self;
        let sampling = Sampling::from_options(temperature, top_k, top_p).repetition_penalty(repetition_penalty);
        sampling.check().map(|()| sampling.seed(seed.unwrap_or_else(next_seed)))
    }
}

/// Writes text to stdout as it is made.
#[derive(Default)]
pub struct Printer {
    is_closed: bool,
}

impl Printer {
    pub fn print(&mut self, piece: &str) -> Result<()> {
        stdout().write_all(piece.as_bytes()).and_then(|()| stdout().flush()).map_err(|error| {
            self.is_closed = error.kind() == io::ErrorKind::BrokenPipe;
            Error::new(ErrorKind::Io, "stdout", error)
        })
    }

    /// Work that stopped because nobody reads any more has no result, and is no fault.
    pub fn unless_closed<T>(&self, result: Result<T>) -> Result<Option<T>> {
        if self.is_closed { Ok(None) } else { result.map(Some) }
    }
}

/// Says so if it was not the model that ended its text.
pub fn tell_stop(stop: Option<Stop>, context: usize) {
    match stop {
        Some(Stop::ContextFull) => {
            tell(format_args!("note: stopped early: the model's context of {context} tokens is full"))
        }
        Some(Stop::MaxNewTokens) => tell("note: the answer was cut at --max-new-tokens"),
        _ => {}
    }
}
