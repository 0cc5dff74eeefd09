//! `tinsmith summary`.

use std::path::PathBuf;

use tinsmith::prelude::*;

use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .keras file.
    model: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    say(load_model(&arguments.model)?.model.summary())
}
