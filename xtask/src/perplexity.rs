//! `cargo xtask perplexity`: a language model's perplexity on a text, counted as `llama-perplexity` counts it.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use tinsmith::models::{LanguageModel, Pretrained};
use tinsmith::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, a folder or a Hugging Face name.
    model: PathBuf,
    text: PathBuf,
    /// The tokens in each chunk of the text. The second half of each counts.
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(4..))]
    context: u16,
    /// Gives the tokens alone, and loads no weights.
    #[arg(long)]
    tokens_only: bool,
    /// auto, cpu, gpu or gpu:N.
    #[arg(long, default_value = "auto")]
    device: String,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let (source, context) = (Pretrained::open(&arguments.model)?.with_stored_dtype(), usize::from(arguments.context));
    let tokenizer = source.tokenizer()?;
    let (tokens, start) = (tokenizer.encode_whole(&fs::read_to_string(&arguments.text)?)?, tokenizer.encode_whole("")?);
    if arguments.tokens_only {
        println!("{}", json!({ "tokens": tokens }));
        return Ok(ExitCode::SUCCESS);
    }
    if tokens.len() < context {
        return Err(format!("the text has {} tokens, and a chunk takes {context}", tokens.len()).into());
    }
    arguments.device.parse::<Device>()?.make_current();
    let (model, mut losses) = (source.load::<LanguageModel>()?.model, Vec::new());
    for chunk in tokens.chunks_exact(context) {
        let chunk = Tensor::from_vec([&start[..], &chunk[start.len()..]].concat(), [1, context])?.cast(DType::I32)?;
        let logits = model.forward(&chunk, &mut Context::inference())?.slice(1, context / 2..context - 1)?;
        losses.push(logits.sparse_cross_entropy(&chunk.slice(1, context / 2 + 1..)?)?.mean(..)?.item::<f64>()?);
    }
    println!("{}", json!({ "perplexity": (losses.iter().sum::<f64>() / losses.len() as f64).exp() }));
    Ok(ExitCode::SUCCESS)
}
