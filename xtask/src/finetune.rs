//! `cargo xtask finetune`: the time and the memory of a fine-tuning step under a memory limit, with random weights.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use tinsmith::data::Array;
use tinsmith::finetune::FineTuner;
use tinsmith::layers::with_blank_weights;
use tinsmith::models::{Architecture, BertClassifier, LanguageModel, TransformerConfig};
use tinsmith::prelude::*;
use tinsmith::tensor::{Bytes, quantize};

/// A prime number of blocks of random weights, which are repeated to fill each matrix.
const RANDOM_BLOCKS: usize = 10_007;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum)]
    model: Model,
    /// The tokens in each sample.
    #[arg(long, default_value_t = 128)]
    length: usize,
    /// [default: 32, or 1 for a Llama]
    #[arg(long)]
    batch_size: Option<usize>,
    /// Such as 4GiB. Without this, the device's default.
    #[arg(long)]
    memory_limit: Option<Bytes>,
    /// f32 or mixed.
    #[arg(long, default_value = "f32")]
    precision: Precision,
    /// [default: none, or 8 for a Llama]
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// The bits of a Llama's weights.
    #[arg(long, value_name = "BITS", default_value = "4", value_parser = ["4", "8"])]
    quantize: String,
    /// auto, cpu, gpu or gpu:N.
    #[arg(long, default_value = "auto")]
    device: String,
    /// The steps in each of four epochs. The figure is the median of the last three.
    #[arg(long, default_value_t = 4)]
    steps: usize,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Model {
    BertBase,
    BertLarge,
    /// SmolLM2-1.7B's shape.
    #[value(name = "llama-1.7b")]
    SmolLm2,
    /// Llama 3.2's.
    #[value(name = "llama-3b")]
    Llama3B,
    /// Llama 2's.
    #[value(name = "llama-7b")]
    Llama7B,
}

impl Model {
    fn config(self) -> TransformerConfig {
        let (mut config, sizes) = match self {
            Self::BertBase => return TransformerConfig::bert_base(),
            Self::BertLarge => (TransformerConfig::bert_base(), [30_522, 512, 1024, 4096, 16, 24]),
            Self::SmolLm2 => (TransformerConfig::llama(32, true), [49_152, 8192, 2048, 8192, 32, 24]),
            Self::Llama3B => (TransformerConfig::llama(8, true), [128_256, 8192, 3072, 8192, 24, 28]),
            Self::Llama7B => (TransformerConfig::llama(32, false), [32_000, 4096, 4096, 11_008, 32, 32]),
        };
        [config.vocabulary, config.max_length, config.width, config.inner_width, config.heads, config.layers] = sizes;
        config
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let &Arguments { model, length, memory_limit, lora, steps, .. } = arguments;
    set_memory_limit(memory_limit);
    set_seed(0);
    arguments.device.parse::<Device>()?.make_current();
    let (config, is_bert) = (model.config(), matches!(model, Model::BertBase | Model::BertLarge));
    let batch_size = arguments.batch_size.unwrap_or(if is_bert { 32 } else { 1 });
    let (mut random, samples) = (Random::new(0), steps * batch_size);
    let mut draw = |shape: &[usize], below: usize| {
        let numbers = (0..shape.iter().product()).map(|_| (random.next_u64() % below as u64) as i32);
        Array::from_vec(numbers.collect(), shape)
    };
    let tokens = draw(&[samples, length], config.vocabulary)?;
    if is_bert {
        let mask = Array::from_vec(vec![1; samples * length], [samples, length])?;
        let data = Dataset::new([("input_ids", tokens), ("attention_mask", mask)], draw(&[samples], 2)?)?;
        return measure(arguments, BertClassifier::new(&config, 2)?, &data, batch_size, lora);
    }
    let data = Dataset::new(tokens, draw(&[samples, length], config.vocabulary)?)?;
    let llama = quantized(&config, if arguments.quantize == "4" { DType::Q4_0 } else { DType::Q8_0 })?;
    measure(arguments, llama, &data, batch_size, lora.or(Some(8)))
}

/// A model with random weights, held as `Pretrained::with_quantization` loads one.
fn quantized(config: &TransformerConfig, dtype: DType) -> Result<LanguageModel> {
    let floats = Device::cpu().scope(|| Random::new(0).normal([32 * RANDOM_BLOCKS], 0.0, 0.02)?.to_vec::<f32>())?;
    let (model, nothing) = (with_blank_weights(usize::MAX, || LanguageModel::new(config))?, Tensor::zeros([0])?);
    let shapes = Vec::from_iter(model.params().iter().map(|param| param.value().shape().to_vec()));
    // The blanks go before anything runs, and so never take memory.
    model.params().iter().try_for_each(|param| param.replace(&nothing))?;
    for (at, ((path, param), shape)) in model.named_params().into_iter().zip(shapes).enumerate() {
        let matrix = |rows: usize, length: usize, dtype| {
            let (mut blocks, wanted) = (Vec::new(), rows * length / 32);
            quantize(&floats, 32, dtype, &mut blocks)?;
            let (size, all) = (blocks.len() / RANDOM_BLOCKS, blocks.repeat((at + wanted).div_ceil(RANDOM_BLOCKS)));
            Tensor::from_bytes(&all[at * size..][..wanted * size], [rows, length], dtype)
        };
        param.replace(&match shape[..] {
            [tokens, width] if path.starts_with("tokens") => matrix(tokens, width, DType::Q8_0),
            [inputs, outputs] if path.starts_with("head") => matrix(outputs, inputs, DType::Q8_0)?.transpose(),
            [inputs, outputs] => matrix(outputs, inputs, dtype)?.transpose(),
            _ => Tensor::ones(&shape),
        }?)?;
    }
    Device::current().wait().map(|()| model)
}

fn measure(
    arguments: &Arguments,
    model: impl Architecture,
    data: &Dataset,
    batch_size: usize,
    lora: Option<usize>,
) -> Result<ExitCode, Box<dyn Error>> {
    let (&Arguments { length, precision, steps, .. }, device) = (arguments, Device::current());
    let tuner = FineTuner::new(model).batch_size(batch_size).precision(precision);
    let (mut tuner, mut ends, mut values) = (lora.into_iter().fold(tuner, FineTuner::lora), Vec::new(), Vec::new());
    let clock = |run: &mut callbacks::Run<'_>| {
        let last = run.model().params().into_iter().rfind(Param::is_trainable);
        values.push(last.map(|weight| weight.value().to_vec::<f32>()).transpose()?);
        run.device().wait().map(|()| ends.push(Instant::now()))
    };
    let losses = tuner.fit(data)?.epochs(4).verbose(false).on_epoch_end(clock).run()?.get("loss")?;
    // In mixed precision, a step whose gradient overflows changes nothing.
    if !losses.iter().all(|loss| loss.is_finite()) || values.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(format!("the run does not count: the weights stayed, or a loss is not finite: {losses:?}").into());
    }

    let mut times = Vec::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0]));
    times.sort();
    let (usage, split) = (device.usage(), tuner.split().ok_or("a run has a split")?);
    println!(
        "{:?}, {length} tokens, {precision}, limit {}: {:.1} ms a step, peak {} MiB in use and {} MiB held; \
         {split}; on {device}",
        arguments.model,
        device.memory_limit(),
        1000.0 * times[1].as_secs_f64() / steps as f64,
        usage.peak_bytes >> 20,
        usage.peak_held_bytes >> 20,
    );
    Ok(ExitCode::SUCCESS)
}
