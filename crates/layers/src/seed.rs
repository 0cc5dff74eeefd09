//! The one seed from which weights, shuffling and dropout follow.

use std::cell::{Cell, RefCell};

use tinsmith_tensor::Random;

thread_local! {
    static SEEDS: RefCell<Random> = RefCell::new(Random::unseeded());
    static IS_SEEDED: Cell<bool> = const { Cell::new(false) };
}

/// Fixes the weights of the layers that this thread builds from now on, and the shuffling and dropout of the
/// trainers that it makes. Without it, each run differs.
///
/// Each thread has its own seed, so trainings that run side by side do not disturb each other.
#[doc(alias = "set_random_seed")]
pub fn set_seed(seed: u64) {
    SEEDS.set(Random::new(seed));
    IS_SEEDED.set(true);
}

/// Internal: whether this thread has called [`set_seed`], and so wants the same results from each run.
#[doc(hidden)]
pub fn is_seeded() -> bool {
    IS_SEEDED.get()
}

/// A new seed that follows from [`set_seed`], for a [`Context`](crate::Context) or a shuffle in a loop of your own.
pub fn next_seed() -> u64 {
    SEEDS.with_borrow_mut(Random::next_u64)
}
