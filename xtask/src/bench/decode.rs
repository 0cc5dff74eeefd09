//! Times greedy generation. A step is a token, and each token bears its share of reading the prompt.

use std::time::Instant;

use tinsmith::models::{LanguageModel, Sampling, TransformerConfig};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use super::kernels::{Profiling, operations};
use super::timing::{Figures, milliseconds_a_step};
use super::workloads::Shapes;

const PROMPT_TOKENS: usize = 16;
const NEW_TOKENS: usize = 128;

pub fn measure(shapes: Shapes, profiling: &Profiling, start: Instant) -> Result<Figures> {
    let (device, mut config, mut random) =
        (Device::current(), shapes.transformer(TransformerConfig::gpt2()), Random::new(0));
    config.end_tokens.clear();
    let model = LanguageModel::new(&config)?;
    // As `Pretrained::with_dtype` loads it.
    for (_, param) in model.named_params().iter().filter(|(path, _)| !path.contains("norm")) {
        param.replace(&param.value().cast(DType::F16)?)?;
    }
    device.wait()?;
    device.reset_peak();
    let prompt = Vec::from_iter((0..PROMPT_TOKENS).map(|_| (random.next_u64() % config.vocabulary as u64) as u32));
    let generate = || match model.generate(&prompt, NEW_TOKENS, &Sampling::greedy())?.collect::<Result<Vec<_>>>()?.len()
    {
        NEW_TOKENS => Ok(()),
        count => Err(Error::new(ErrorKind::Data, "bench", format!("the run does not count: it gave {count} tokens"))),
    };
    model.generate(&prompt, NEW_TOKENS, &Sampling::greedy())?.next().transpose()?;
    let (first_step_s, before) = (start.elapsed().as_secs_f64(), device.usage());
    generate()?;
    let (peak_bytes, dispatches) = (device.usage().peak_bytes, device.usage().dispatches - before.dispatches);
    let whole = milliseconds_a_step(|runs| Ok(move || (0..runs).try_for_each(|_| generate())))?;
    profiling.run(whole, |_| Ok(generate))?;
    let operations = operations(generate)? / NEW_TOKENS as f64;
    let (ms_per_step, dispatches) = (whole / NEW_TOKENS as f64, dispatches / NEW_TOKENS as u64);
    Ok(Figures { ms_per_step, first_step_s, peak_bytes, dispatches, operations })
}
