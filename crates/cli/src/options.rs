//! The flags of every command that runs a model.

use tinsmith::prelude::*;
use tinsmith::tensor::DeviceChoice;

#[derive(clap::Args)]
pub struct Options {
    /// auto, cpu, gpu or gpu:N. `auto` takes what TINSMITH_DEVICE names, or else the faster device
    #[arg(long, default_value = "auto")]
    device: String,
}

impl Options {
    /// Does a command's work as the flags say. A device that was named is the current one; under `auto` none is.
    pub fn run(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let choice: DeviceChoice = self.device.parse()?;
        if choice != DeviceChoice::Auto || DeviceChoice::from_env()? != DeviceChoice::Auto {
            choice.open()?.make_current();
        }
        work()
    }

    /// The device for a pretrained model, which is large enough that under `auto` any real GPU is the faster.
    pub fn device(&self) -> Result<Device> {
        self.device.parse()
    }
}

/// Reads a flag's value, with an error that a person at a terminal can use.
pub fn precision(name: &str) -> Result<Precision, String> {
    name.parse().map_err(|_| "it must be f32 or mixed".into())
}

pub fn at_least_one(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "it must be a whole number, at least 1".into())
}
