//! Data sets, batches and file readers for Tinsmith.
//!
//! Data that fits is copied to the device once, and batches are picked from it there. Larger data stays on the host
//! or in its files, and another thread prepares its batches. The batches are the same either way.
//!
//! [`Reader`] opens any supported file or folder.
//!
//! ```
//! use tinsmith_data::Dataset;
//! use tinsmith_data::tensor::Result;
//! use tinsmith_data::tensor::ndarray::array;
//!
//! # fn main() -> Result<()> {
//! let data = Dataset::new(array![[0.0, 0.1], [1.0, 1.1], [2.0, 2.1]], array![0, 1, 0])?;
//! let mut sizes = Vec::new();
//! for batch in data.batches(2).shuffle(7) {
//!     sizes.push(batch?.x.shape()[0]);
//! }
//! assert_eq!(sizes, [2, 1]);
//! # Ok(())
//! # }
//! ```

mod array;
mod arrays;
mod batches;
mod bytes;
mod convert;
mod dataset;
pub mod datasets;
#[cfg(feature = "download")]
mod download;
pub mod idx;
#[cfg(feature = "images")]
mod images;
mod named;
pub mod npy;
pub mod npz;
mod prefetch;
mod ragged;
mod reader;
mod schema;
mod table;
mod text_file;
mod values;
mod vectorization;

pub use array::Array;
pub use arrays::{Arrays, IntoArrays};
pub use batches::{Batch, Batches};
pub use convert::{IntoArray, Number};
pub use dataset::Dataset;
pub use reader::{Contents, Purpose, Reader};
pub use schema::Schema;
pub use table::{DateOrder, DecimalMark, Predictions, SuspectRows, TableOptions, TextTable};
#[doc(hidden)]
pub use table::{as_text, write_table};
pub use text_file::read_lines;
pub use tinsmith_tensor as tensor;
pub use vectorization::{OutputMode, Split, Standardize, TextVectorization};
