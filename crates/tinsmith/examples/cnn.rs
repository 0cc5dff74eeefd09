//! Trains a convolutional network to read handwritten digits.

mod common;
#[path = "common/digits.rs"]
mod digits;

use std::process::ExitCode;

use clap::Parser;
use tinsmith::prelude::*;

fn train(options: &Options, precision: Precision) -> Result<()> {
    let (train, test) = datasets::mnist(options.digits.folder()?)?;
    let model = Sequential::new([28, 28])
        .add(Reshape::new([28, 28, 1]))
        .add(Conv2D::new(32, 3).activation(Relu))
        .add(Conv2D::new(64, 3).activation(Relu))
        .add(MaxPooling2D::new(2))
        .add(Dropout::new(0.25))
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.5))
        .add(Dense::new(10).activation(Softmax))
        .build()?;
    let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default())
        .metric(Accuracy)
        .batch_size(128)
        .precision(precision);
    let history = trainer.fit(&model, &train).epochs(options.epochs).run()?;
    options.digits.report(&history);
    println!("test accuracy: {:.4}", trainer.evaluate(&model, &test)?.get("accuracy")?);
    Ok(())
}

/// Trains a convolutional network on MNIST. With neither --data nor --download, it uses a bundled sample.
#[derive(Parser)]
#[command(name = "cnn")]
struct Options {
    #[command(flatten)]
    digits: digits::Digits,
    /// Passes through the training data
    #[arg(long, value_name = "N", default_value_t = 12)]
    epochs: usize,
    #[command(flatten)]
    run: common::Run,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.run.start(|precision| train(&options, precision))
}
