//! `cargo xtask finetune`: the time and the memory of a fine-tuning step under a memory limit, with random weights.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use tinsmith::data::Array;
use tinsmith::finetune::FineTuner;
use tinsmith::models::{BertClassifier, TransformerConfig};
use tinsmith::prelude::*;
use tinsmith::tensor::Bytes;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum)]
    model: Model,
    /// The tokens in each sample.
    #[arg(long, default_value_t = 128)]
    length: usize,
    #[arg(long, default_value_t = 32)]
    batch_size: usize,
    /// Such as 4GiB. Without this, the device's default.
    #[arg(long)]
    memory_limit: Option<Bytes>,
    /// f32 or mixed.
    #[arg(long, default_value = "f32")]
    precision: Precision,
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// auto, cpu, gpu or gpu:N.
    #[arg(long, default_value = "auto")]
    device: String,
    /// The steps in each of four epochs. The figure is the median of the last three.
    #[arg(long, default_value_t = 4)]
    steps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Model {
    BertBase,
    BertLarge,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let &Arguments { model, length, batch_size, memory_limit, precision, lora, steps, .. } = arguments;
    set_memory_limit(memory_limit);
    set_seed(0);
    let device: Device = arguments.device.parse()?;
    device.make_current();
    let mut config = TransformerConfig::bert_base();
    if model == Model::BertLarge {
        (config.width, config.inner_width, config.heads, config.layers) = (1024, 4096, 16, 24);
    }
    let (mut random, samples) = (Random::new(0), steps * batch_size);
    let mut draw = |shape: &[usize], below: usize| {
        let numbers = (0..shape.iter().product()).map(|_| (random.next_u64() % below as u64) as i32);
        Array::from_vec(numbers.collect(), shape)
    };
    let mask = Array::from_vec(vec![1; samples * length], [samples, length])?;
    let inputs = [("input_ids", draw(&[samples, length], config.vocabulary)?), ("attention_mask", mask)];
    let data = Dataset::new(inputs, draw(&[samples], 2)?)?;

    let classifier = BertClassifier::new(&config, 2)?;
    let head = classifier.params().pop().ok_or("a model has weights")?;
    let initial = head.value().to_vec::<f32>()?;
    let tuner = FineTuner::new(classifier).batch_size(batch_size).precision(precision);
    let (mut tuner, mut ends) = (lora.into_iter().fold(tuner, FineTuner::lora), Vec::new());
    let clock = |run: &mut callbacks::Run<'_>| run.device().wait().map(|()| ends.push(Instant::now()));
    let losses = tuner.fit(&data)?.epochs(4).verbose(false).on_epoch_end(clock).run()?.get("loss")?;
    if !losses.iter().all(|loss| loss.is_finite()) || head.value().to_vec::<f32>()? == initial {
        return Err(format!("the run does not count: the weights stayed, or a loss is not finite: {losses:?}").into());
    }

    let mut times = Vec::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0]));
    times.sort();
    let (usage, split) = (device.usage(), tuner.split().ok_or("a run has a split")?);
    println!(
        "{model:?}, {length} tokens, {precision}, limit {}: {:.1} ms a step, peak {} MiB in use and {} MiB held; \
         {split}; on {device}",
        device.memory_limit(),
        1000.0 * times[1].as_secs_f64() / steps as f64,
        usage.peak_bytes >> 20,
        usage.peak_held_bytes >> 20,
    );
    Ok(ExitCode::SUCCESS)
}
