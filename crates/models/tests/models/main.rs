//! Tiny checkpoints that `make_fixtures.py` had `transformers` make, and real ones on request.

mod adapters;
mod chat;
mod checkpoints;
mod decoders;
mod generation;
mod gguf;
mod parity;
mod sentences;
mod t5;
mod text;
mod training;

use std::path::{Path, PathBuf};

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_models::layers::tensor::Device;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/fixtures").join(name)
}

/// A device whose counters no other test moves.
fn own_device() -> Device {
    Device::from_backend(Cpu::new(&CpuOptions::default()))
}
