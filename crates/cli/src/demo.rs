//! `tinsmith demo`: the `mnist` example, on a sample that is built into the command.

use std::io;

use tempfile::TempDir;
use tinsmith::prelude::*;

use crate::options::{Options, at_least_one};
use crate::output::say;

macro_rules! bundled {
    ($($name:literal),*) => { [$(($name, include_bytes!(concat!("../mnist-sample/", $name)))),*] };
}

static SAMPLE: [(&str, &[u8]); 4] = bundled![
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz"
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Passes through the training data
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = at_least_one)]
    epochs: usize,
    /// Fixes the weights, the shuffling and every other draw
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    pub options: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (train, test) = sample()?;
    set_seed(arguments.seed);
    let model = Sequential::new([28, 28])
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10).activation(Softmax))
        .build()?;
    let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default()).metric(Accuracy);
    let history = trainer.fit(&model, &train).epochs(arguments.epochs).interruptible(true).run()?;
    let accuracy = trainer.evaluate(&model, &test)?.get("accuracy")?;
    say(format_args!("device: {}", history.device()))?;
    say("data: a sample of MNIST by LeCun, Cortes and Burges (CC BY-SA 3.0), 5,000 of its 60,000 digits")?;
    say(format_args!("test accuracy: {accuracy:.4}"))
}

/// The reader takes a folder, so the files pass through a temporary one.
fn sample() -> Result<(Dataset, Dataset)> {
    let unpack = || -> io::Result<TempDir> {
        let folder = tempfile::tempdir()?;
        SAMPLE.iter().try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
        Ok(folder)
    };
    datasets::mnist(unpack().map_err(|error| Error::new(ErrorKind::Io, "unpacking the sample", error))?)
}
