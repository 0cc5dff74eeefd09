//! The flags that several examples share.

use std::process::ExitCode;

use tinsmith::prelude::*;

#[derive(clap::Args)]
pub struct Run {
    /// auto, cpu, gpu or gpu:N. `auto` takes the faster; `gpu` also takes a software adapter
    #[arg(long, default_value = "auto")]
    device: String,
    /// `mixed` computes in f16 and keeps the weights in f32
    #[arg(long, default_value = "f32", value_parser = ["f32", "mixed"])]
    precision: String,
    /// Fixes the weights, the shuffling and every other draw
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Run {
    /// Sets the seed and any named device, runs `work` at the chosen precision, and reports its error.
    pub fn start(&self, work: impl FnOnce(Precision) -> Result<()>) -> ExitCode {
        let set_up = || {
            if self.device != "auto" {
                self.device.parse::<Device>()?.make_current();
            }
            set_seed(self.seed);
            self.precision.parse()
        };
        match set_up().and_then(work) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {}", error.message());
                ExitCode::FAILURE
            }
        }
    }
}
