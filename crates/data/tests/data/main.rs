//! Data sets and their files.

mod batches;
mod files;
#[cfg(feature = "images")]
mod images;
mod numpy;
mod table_cells;
mod table_formats;
mod table_rows;
mod tables;
mod text;
mod text_files;
mod writing;

use std::path::{Path, PathBuf};

use tinsmith_data::Array;
use tinsmith_data::tensor::{DType, Result};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn floats(array: &Array) -> Vec<f32> {
    array.rows(0..array.len()).unwrap().cast(DType::F32).unwrap().to_vec().unwrap()
}

#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let error = result.unwrap_err();
    assert!(error.message().contains(expected), "{error}");
}
