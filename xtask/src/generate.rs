//! `cargo xtask generate`: the speed of a language model, by the method of llama.cpp's `llama-bench`.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use serde_json::json;
use tinsmith::models::{LanguageModel, Pretrained, Sampling};
use tinsmith::prelude::*;
use tinsmith::tensor::{DeviceChoice, ErrorKind};

const REPEATS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, or a checkpoint's folder. It should have no end token, or must not choose it.
    model: String,
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// The tokens to generate, after a prompt of one.
    #[arg(long, default_value_t = 1024)]
    tokens: usize,
    /// The length of the prompt whose reading is timed.
    #[arg(long, default_value_t = 2048)]
    prompt: usize,
    /// Also profiles each of the three, and writes the files to folders in this one.
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let device = arguments.device.open()?;
    let model = device.scope(|| Pretrained::open(&arguments.model)?.load::<LanguageModel>())?.model;
    let mut random = Random::new(0);
    let vocabulary = model.config().vocabulary as u64;
    let prompt = Vec::from_iter((0..arguments.prompt.max(1)).map(|_| (random.next_u64() % vocabulary) as u32));
    let jobs = [
        ("greedy", &prompt[..1], arguments.tokens, Sampling::greedy()),
        ("top_p", &prompt[..1], arguments.tokens, Sampling::temperature(1.0).top_p(0.9).seed(0)),
        ("prompt", &prompt[..], 1, Sampling::greedy()),
    ];
    for (name, prompt, tokens, sampling) in jobs {
        let generate = || match model.generate(prompt, tokens, &sampling)?.collect::<Result<Vec<_>>>()?.len() {
            count if count == tokens => Ok(()),
            count => {
                Err(tinsmith::tensor::Error::new(ErrorKind::Data, name, format!("the run ended after {count} tokens")))
            }
        };
        // The first run compiles the shaders, and the peer has one too.
        generate()?;
        let (before, mut seconds) = (device.usage().dispatches, Vec::new());
        for _ in 0..REPEATS {
            let start = Instant::now();
            generate()?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        let line = json!({
            "job": name, "tokens_per_s": prompt.len().max(tokens) as f64 / seconds[REPEATS / 2],
            "dispatches_per_token": (device.usage().dispatches - before) as usize / (REPEATS * tokens),
            "peak_bytes": device.usage().peak_bytes, "adapter": device.to_string(),
        });
        println!("{line}");
        if let Some(folder) = &arguments.profile {
            profile(generate)?.1.write(folder.join(name))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
