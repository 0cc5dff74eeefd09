//! Exports Tinsmith's models, your own included, to ONNX for inference in other runtimes.
//!
//! ```
//! use tinsmith_onnx::Export;
//! use tinsmith_onnx::layers::{ANY, Dense, LSTM, Sequential};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.onnx");
//! let model = Sequential::new([ANY, 8]).add(LSTM::new(16)).add(Dense::new(2)).build()?;
//! Export::new(&model).write(&path)?;
//! # Ok::<(), tinsmith_onnx::layers::tensor::Error>(())
//! ```
//!
//! The model's `forward_all` is recorded, not run, at several sizes of the batch and of every other open axis. The
//! recordings must have the same operations, and each number that differs between them must follow from those sizes.
//! The result is then checked against the model at a much larger batch and at much longer axes.

mod builder;
mod export;
mod merged;
mod nodes;
mod proto;
mod recording;
mod sizes;
mod trials;

pub use export::Export;
pub use tinsmith_layers as layers;
