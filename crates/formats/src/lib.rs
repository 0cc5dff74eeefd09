//! Keras's configurations and weight files, as plain specs and arrays. Nothing in a file is ever executed.
//!
//! A [`Spec`] is a Keras object as JSON. Reading one accounts for every option, so none is ignored silently.
//! The feature `files` adds the module of that name, for `.keras`, HDF5 and safetensors files.
//!
//! ```
//! use tinsmith_formats::{Configured, configured, json};
//!
//! #[derive(Debug, Default)]
//! struct Dropout { rate: f32 }
//!
//! configured! {
//!     Dropout as "keras.layers.Dropout", from Self::default();
//!     required { rate }
//!     only { noise_shape: null }
//!     harmless { seed }
//! }
//!
//! let spec = Dropout { rate: 0.25 }.to_spec()?.with("seed", &7)?;
//! assert_eq!(spec.read(Dropout::from_config)?.rate, 0.25);
//!
//! let error = spec.with("noise_shape", &json!([1, 4]))?.read(Dropout::from_config).unwrap_err();
//! assert_eq!(error.to_string(), "Dropout: option `noise_shape`: [1,4] is not supported, only null");
//! # Ok::<(), std::io::Error>(())
//! ```

mod atomic;
mod config;
mod configured;
#[cfg(feature = "files")]
pub mod files;
mod spec;
mod value;

use std::fmt::Display;
use std::io;

pub use atomic::write_atomically;
#[doc(hidden)]
pub use atomic::{check_writable, remove_partial_files};
pub use config::Config;
pub use configured::Configured;
pub use serde_json::{Map, Value, json};
pub use spec::Spec;
pub use value::{FromValue, ToValue, by_name, name_of, unexpected};

/// The result of reading or writing. `?` turns its error into Tinsmith's.
pub type Result<T, E = io::Error> = std::result::Result<T, E>;

/// The error for contents that are not what they should be.
pub fn invalid(reason: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Names what a failure was a part of.
pub(crate) fn within(whole: impl Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{whole}: {error}"))
}
