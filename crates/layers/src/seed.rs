//! The one seed from which weights, shuffling and dropout follow.

use std::cell::RefCell;

use tinsmith_tensor::Random;

thread_local!(static SEEDS: RefCell<Random> = RefCell::new(Random::unseeded()));

/// Fixes the weights of the layers that this thread builds from now on, and the shuffling and dropout of the
/// trainers that it makes. Without it, each run differs.
///
/// Each thread has its own seed, so trainings that run side by side do not disturb each other.
#[doc(alias = "set_random_seed")]
pub fn set_seed(seed: u64) {
    SEEDS.set(Random::new(seed));
}

/// A new seed that follows from [`set_seed`], for a [`Context`](crate::Context) or a shuffle in a loop of your own.
pub fn next_seed() -> u64 {
    SEEDS.with_borrow_mut(Random::next_u64)
}
