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
    let model = device.scope(|| fake(Pretrained::open(&arguments.model)?.load::<LanguageModel>()?.model))?;
    let mut random = Random::new(0);
    let vocabulary = model.config().vocabulary as u64;
    let prompt = Vec::from_iter((0..arguments.prompt.max(1)).map(|_| (random.next_u64() % vocabulary) as u32));
    let jobs = [
        ("greedy", &prompt[..1], arguments.tokens, Sampling::greedy()),
        ("top_p", &prompt[..1], arguments.tokens, Sampling::temperature(1.0).top_p(0.9).seed(0)),
        ("prompt", &prompt[..], 1, Sampling::greedy()),
    ];
    if let Ok(hold) = std::env::var("HOLD") {
        for (_, prompt, tokens, sampling) in &jobs {
            model.generate(prompt, *tokens, sampling)?.take(3).count();
        }
        std::fs::write(hold, "")?;
        std::io::stdin().read_line(&mut String::new())?;
    }
    for (name, prompt, tokens, sampling) in jobs {
        if std::env::var("TS_ONLY").is_ok_and(|only| !only.contains(name)) {
            continue;
        }
        let generate = || match model.generate(prompt, tokens, &sampling)?.collect::<Result<Vec<_>>>()?.len() {
            count if count == tokens => Ok(()),
            count => {
                Err(tinsmith::tensor::Error::new(ErrorKind::Data, name, format!("the run ended after {count} tokens")))
            }
        };
        // The first run compiles the shaders, and the peer has one too.
        if std::env::var("HOLD").is_err() {
            generate()?;
        }
        let (before, mut seconds) = (device.usage().dispatches, Vec::new());
        let repeats = if std::env::var("HOLD").is_ok() { 1 } else { REPEATS };
        for _ in 0..repeats {
            let start = Instant::now();
            generate()?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        let line = json!({
            "job": name, "tokens_per_s": prompt.len().max(tokens) as f64 / seconds[repeats / 2],
            "dispatches_per_token": (device.usage().dispatches - before) as usize / (repeats * tokens),
            "peak_bytes": device.usage().peak_bytes, "adapter": device.to_string(),
        });
        println!("{line}");
        if let Some(folder) = &arguments.profile {
            profile(generate)?.1.write(folder.join(name))?;
        }
    }
    if let Ok(hold) = std::env::var("HOLD") {
        std::fs::write(hold + ".done", "")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn fake(model: LanguageModel) -> Result<LanguageModel> {
    let Ok(name) = std::env::var("TS_FAKE") else { return Ok(model) };
    let dtype = DType::all().chain(DType::quantized()).find(|it| it.to_string() == name).unwrap();
    let mut config = model.config().clone();
    let small = std::env::var("TS_SMALL").is_ok();
    (config.layers, config.width, config.inner_width, config.heads, config.vocabulary) =
        (if small { 4 } else { 24 }, 2048, 8192, 32, if small { 512 } else { 49152 });
    config.end_tokens.clear();
    let model = tinsmith::layers::with_blank_weights(usize::MAX, || LanguageModel::new(&config))?;
    let params = Vec::from_iter(
        model.named_params().into_iter().map(|(path, param)| (path, param.value().shape().to_vec(), param)),
    );
    for (_, _, param) in &params {
        param.replace(&Tensor::zeros([0])?)?;
    }
    let mut random = Random::new(1);
    let block = random.normal([512, 2048], 0.0, 0.02)?;
    for (path, shape, param) in params {
        if shape.len() == 1 {
            param.replace(&Tensor::from_vec(vec![1f32; shape[0]], &shape)?)?;
            continue;
        }
        let is_table = path.starts_with("tokens");
        let dtype = if is_table && dtype.is_quantized() { DType::Q8_0 } else { dtype };
        let stored = if is_table { [shape[0], shape[1]] } else { [shape[1], shape[0]] };
        let value = if let Some(blocks) = dtype.blocks() {
            let bytes = if blocks.is_made_here() {
                block.cast(dtype)?.to_bytes()?
            } else {
                let data = tinsmith_graph::backend::HostData::scrambled(dtype, 1 << 20, || random.next_u64() as u8);
                let mut bytes = blocks.to_file(data.bytes(), 1 << 20);
                for block in bytes.chunks_mut(blocks.file_bytes()) {
                    block[1] = 2;
                    block[3] = 0x0e;
                }
                bytes
            };
            Tensor::from_bytes(&bytes.repeat(shape[0] * shape[1] >> 20), stored, dtype)?
        } else {
            random.normal(stored, 0.0, 0.02)?.cast(dtype)?
        };
        param.replace(&if is_table { value } else { value.transpose()? })?;
        Device::current().wait()?;
    }
    Ok(model)
}
