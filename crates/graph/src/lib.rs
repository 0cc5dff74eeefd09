//! What Tinsmith's crates agree on: element types, errors, operations, the planner and the back-end interface.
//!
//! [`DType`], [`Bytes`], [`Error`], [`ErrorKind`] and [`Result`] are for users, who meet them through `tinsmith-tensor`.
//! **Everything else is internal**: the hidden modules only join Tinsmith's own crates, and may change in any release.
//!
//! ```
//! use tinsmith_graph::{DType, Error, ErrorKind};
//!
//! let error = Error::new(ErrorKind::DType, "sqrt", format!("needs floats, not {}", DType::Bool));
//! assert!(error.to_string().starts_with("sqrt: needs floats, not bool ("));
//! ```

mod bytes;
mod dtype;
mod error;

#[doc(hidden)]
pub mod attention;
#[doc(hidden)]
pub mod backend;
#[doc(hidden)]
pub mod blocks;
#[doc(hidden)]
pub mod budget;
#[doc(hidden)]
pub mod fallback;
#[doc(hidden)]
pub mod fork;
#[doc(hidden)]
pub mod func;
#[doc(hidden)]
pub mod graph;
#[doc(hidden)]
pub mod host_data;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod op;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod recurrence;
#[doc(hidden)]
pub mod timing;
#[doc(hidden)]
pub mod tuning;
#[doc(hidden)]
pub mod window;

pub use bytes::Bytes;
pub use dtype::DType;
#[doc(hidden)]
pub use dtype::{Class, Encoding};
#[doc(hidden)]
pub use error::Detail;
pub use error::{Error, ErrorKind, Result};
