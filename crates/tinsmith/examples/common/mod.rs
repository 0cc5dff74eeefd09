//! The flags that several examples share.

use std::process::ExitCode;

use tinsmith::prelude::*;

#[derive(clap::Args)]
pub struct Run {
    /// `auto` takes a real GPU if there is one; `gpu` also takes a software adapter
    #[arg(long, default_value = "auto", value_parser = ["auto", "cpu", "gpu"])]
    device: String,
    /// `mixed` computes in f16 and keeps the weights in f32
    #[arg(long, default_value = "f32", value_parser = ["f32", "mixed"])]
    precision: String,
    /// Fixes the weights, the shuffling and every other draw
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Run {
    /// Sets the device and the seed, runs `work` at the chosen precision, and reports its error.
    pub fn start(&self, work: impl FnOnce(Precision) -> Result<()>) -> ExitCode {
        let outcome = self.device.parse().and_then(|device: Device| {
            println!("device: {device}");
            device.make_current();
            set_seed(self.seed);
            work(self.precision.parse()?)
        });
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {}", error.message());
                ExitCode::FAILURE
            }
        }
    }
}
