//! `.keras` files, against real Keras.
//!
//! Each fixture is loaded, run and trained, and compared with what Keras got. What is then saved goes to
//! `target/tmp/keras`, in the fixtures' own form, for `parity.py check` to load in Keras.

mod built;
mod coverage;
mod damage;
mod graphs;
mod loading;
mod parity;
mod refusals;
mod weights;

use std::path::{Path, PathBuf};

use tinsmith_tensor::{Result, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/keras/fixtures").join(name)
}

/// Numbers with no pattern, from -1 to 1.
fn noise(shape: &[usize]) -> Result<Tensor> {
    tinsmith_tensor::Random::new(5).uniform(shape, -1.0, 1.0)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(words.iter().all(|word| error.message().contains(word)), "`{error}` lacks one of {words:?}");
}
