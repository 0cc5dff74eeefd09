//! Keras's model and weight files, as plain JSON and arrays, and the headers of GGUF files. Nothing in a file is ever executed.
//!
//! The feature `files` adds the module of that name, for HDF5 and safetensors files. The hidden items, which turn
//! layers and optimizers into `.keras` files and back, only join Tinsmith's own crates and may change in any release.
//!
//! ```
//! # #[cfg(feature = "files")] {
//! use tinsmith_formats::files::{Array, Arrays, Values, read_safetensors, write_safetensors};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! let arrays = Arrays::from([("bias".into(), Array { shape: vec![2], values: Values::F32(vec![0.5, -1.0]) })]);
//! write_safetensors(&path, &arrays)?;
//! assert_eq!(read_safetensors(&path)?, arrays);
//! # }
//! # Ok::<(), std::io::Error>(())
//! ```

mod atomic;
mod config;
mod configured;
#[cfg(feature = "files")]
pub mod files;
pub mod gguf;
mod spec;
mod value;

use std::fmt::Display;
use std::io;

pub use serde_json::{Value, json};
#[doc(hidden)]
pub use {
    atomic::{Saving, check_writable, remove_partial_files, reserve_room, sync_file, write_atomically},
    config::Config,
    configured::Configured,
    serde_json::Map,
    spec::Spec,
    value::{FromValue, ToValue, by_name, name_of, unexpected},
};

/// The result of reading or writing. `?` turns its error into Tinsmith's.
pub type Result<T, E = io::Error> = std::result::Result<T, E>;

/// Internal: the error for contents that are not what they should be.
#[doc(hidden)]
pub fn invalid(reason: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Names what a failure was a part of.
pub(crate) fn within(whole: impl Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{whole}: {error}"))
}
