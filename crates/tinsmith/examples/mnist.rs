//! Trains a small network to read handwritten digits.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tinsmith::prelude::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mnist-sample");

fn train(options: &Options) -> Result<()> {
    let device: Device = options.device.parse()?;
    println!("device: {device}");
    device.make_current();
    set_seed(options.seed);

    let (train, test) = datasets::mnist(options.folder()?)?;
    let model = Sequential::new([28, 28])
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10).activation(Softmax))
        .build()?;
    let mut trainer = Trainer::new(Adam::default(), SparseCategoricalCrossentropy::default()).metric(Accuracy);
    trainer.fit(&model, &train).epochs(options.epochs).run()?;
    println!("test accuracy: {:.4}", trainer.evaluate(&model, &test)?.get("accuracy")?);
    Ok(())
}

/// Trains a small network on MNIST. With neither --data nor --download, it uses a bundled sample.
#[derive(Parser)]
#[command(name = "mnist")]
struct Options {
    /// A folder with the four idx files, gzipped or not
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Fetch the whole of MNIST (11 MB) once, into --data or else ~/.cache/tinsmith/mnist
    #[arg(long)]
    download: bool,
    /// Download from this http:// address instead
    #[arg(long, value_name = "URL", requires = "download")]
    mirror: Option<String>,
    /// `auto` takes a real GPU if there is one; `gpu` also takes a software adapter
    #[arg(long, default_value = "auto", value_parser = ["auto", "cpu", "gpu"])]
    device: String,
    /// Passes through the training data
    #[arg(long, value_name = "N", default_value_t = 5)]
    epochs: usize,
    /// Fixes the weights, the shuffling and the dropout
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Options {
    fn folder(&self) -> Result<PathBuf> {
        if self.download {
            let mut download = datasets::Download::mnist();
            if let Some(folder) = &self.data {
                download = download.folder(folder);
            }
            if let Some(url) = &self.mirror {
                download = download.mirror(url);
            }
            return download.run().inspect(|folder| println!("data: {}", folder.display()));
        }
        Ok(self.data.clone().unwrap_or_else(|| {
            println!("data: a sample of MNIST by LeCun, Cortes and Burges (CC BY-SA 3.0), 5,000 of its 60,000 digits");
            println!("      for the whole set, add `-- --download` or `-- --data DIR`");
            SAMPLE.into()
        }))
    }
}

fn main() -> ExitCode {
    match train(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", error.message());
            ExitCode::FAILURE
        }
    }
}
