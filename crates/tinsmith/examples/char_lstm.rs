//! Trains an LSTM to predict a text's next character, and then lets it write.

mod common;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tinsmith::data::Array;
use tinsmith::prelude::*;

const WINDOW: usize = 100;
/// The model knows nothing at the start of a window, so it is judged on longer ones.
const HELD_OUT_WINDOW: usize = 500;
const TEMPERATURE: f32 = 0.8;

struct Writer {
    embedding: Embedding,
    lstm: LSTM,
    head: Dense,
}
impl_module!(Writer { embedding, lstm, head });

impl Writer {
    fn new(vocabulary: usize, units: usize) -> Result<Self> {
        let unit_normal = Initializer::RandomNormal { mean: 0.0, stddev: 1.0 };
        Ok(Self {
            embedding: Embedding::new(vocabulary, 64).embeddings_initializer(unit_normal).build_for([WINDOW])?,
            lstm: LSTM::new(units).return_sequences(true).build_for([WINDOW, 64])?,
            head: Dense::new(vocabulary).build_for([units])?,
        })
    }

    /// The logits of the character after each, and the state to go on from.
    fn read(&self, x: &Tensor, state: &[Tensor], context: &mut Context) -> Result<(Tensor, Vec<Tensor>)> {
        let (y, state) = self.lstm.forward_from(&self.embedding.forward(x, context)?, state, context)?;
        Ok((self.head.forward(&Dropout::new(0.3).forward(&y, context)?, context)?, state))
    }

    /// Draws each character and feeds it back in, all on the device.
    fn write(&self, first: i32, length: usize) -> Result<Vec<usize>> {
        let (mut written, mut state) = (vec![Tensor::full([1, 1], first)?], Vec::new());
        let mut random = Random::new(next_seed());
        for at in 0..length {
            let logits;
            (logits, state) = self.read(&written[at], &state, &mut Context::inference())?;
            // The greatest of the logits plus Gumbel noise is a draw from their softmax.
            let noise = (-random.uniform(logits.shape(), 1e-9, 1.0 - 1e-6)?.log()?)?.log()?;
            written.push(((logits / TEMPERATURE)? - noise)?.argmax(-1)?);
            Device::current().flush()?;
        }
        Tensor::concat(written, 1)?.to_vec()
    }
}

impl Layer for Writer {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        Ok(self.read(x, &[], context)?.0)
    }
}

/// Windows that start every `stride` characters. The targets are the same windows, one character on.
fn windows(text: &[i32], length: usize, stride: usize) -> Result<Dataset> {
    let all = text.windows(length + 1).step_by(stride);
    let from = |start: usize| {
        let tokens = all.clone().flat_map(|window| &window[start..start + length]).copied().collect();
        Array::from_vec::<i32>(tokens, [all.len(), length])
    };
    Dataset::new(from(0)?, from(1)?)
}

fn train(options: &Options, precision: Precision) -> Result<()> {
    let bad_file = |reason: String| Error::new(ErrorKind::Data, options.data.display(), reason);
    let text = std::fs::read_to_string(&options.data).map_err(|error| bad_file(error.to_string()))?;
    let alphabet = Vec::from_iter(BTreeSet::from_iter(text.chars()));
    let tokens: Vec<_> = text.chars().map(|letter| alphabet.partition_point(|&other| other < letter) as i32).collect();
    if tokens.len() < 2 * WINDOW {
        return Err(bad_file(format!("it has {} characters, and needs at least {}", tokens.len(), 2 * WINDOW)));
    }
    let (train, held_out) = tokens.split_at(tokens.len() - tokens.len() / 10);
    let length = HELD_OUT_WINDOW.min(held_out.len() - 1);
    let (train, held_out) = (windows(train, WINDOW, WINDOW / 2)?, windows(held_out, length, length)?);

    let model = Writer::new(alphabet.len(), options.units)?;
    let mut trainer = Trainer::new(AdamW::new(3e-3).weight_decay(0.1), SparseCategoricalCrossentropy::from_logits())
        .batch_size(64)
        .precision(precision);
    // The last quarter of the epochs take smaller steps.
    let slow = options.epochs / 4;
    trainer.fit(&model, &train).epochs(options.epochs - slow).run()?;
    trainer.optimizer_mut().set_learning_rate(3e-4);
    trainer.fit(&model, &train).epochs(slow).run()?;
    println!("held-out loss: {:.4} nats a character", trainer.evaluate(&model, &held_out)?.get("loss")?);

    println!("\n{}", String::from_iter(model.write(tokens[0], options.sample)?.into_iter().map(|at| alphabet[at])));
    Ok(())
}

/// Trains an LSTM on the characters of a text, holding out its last tenth, and prints a sample of its writing.
#[derive(Parser)]
#[command(name = "char_lstm")]
struct Options {
    /// A text file, in UTF-8
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Passes through the training windows, which overlap by half
    #[arg(long, value_name = "N", default_value_t = 8)]
    epochs: usize,
    /// The size of the LSTM's state
    #[arg(long, value_name = "N", default_value_t = 512)]
    units: usize,
    /// Characters to write at the end
    #[arg(long, value_name = "N", default_value_t = 500)]
    sample: usize,
    #[command(flatten)]
    run: common::Run,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.run.start(|precision| train(&options, precision))
}
