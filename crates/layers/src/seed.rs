//! The one seed from which weights, shuffling and dropout follow.

use std::cell::RefCell;

use tinsmith_tensor::Random;

thread_local!(static SEEDS: RefCell<Seeds> = RefCell::new(Seeds::new(None)));

struct Seeds {
    main: Random,
    /// A stream of its own, so that a prediction does not change the weights or the shuffles that come after it.
    inference: Random,
    is_seeded: bool,
}

impl Seeds {
    fn new(seed: Option<u64>) -> Self {
        let main = seed.map_or_else(Random::unseeded, Random::new);
        Self { inference: Random::new(!main.clone().next_u64()), main, is_seeded: seed.is_some() }
    }
}

/// Fixes the weights of the layers that this thread builds from now on, the shuffling and dropout of the trainers
/// that it makes, and the draws of a model that is random even in inference. Without it, each run differs.
///
/// Each thread has its own seed, so trainings that run side by side do not disturb each other.
#[doc(alias = "set_random_seed")]
pub fn set_seed(seed: u64) {
    SEEDS.set(Seeds::new(Some(seed)));
}

/// Internal: whether this thread has called [`set_seed`], and so wants the same results from each run.
#[doc(hidden)]
pub fn is_seeded() -> bool {
    SEEDS.with_borrow(|seeds| seeds.is_seeded)
}

/// A new seed that follows from [`set_seed`], for a [`Context`](crate::Context) or a shuffle in a loop of your own.
pub fn next_seed() -> u64 {
    SEEDS.with_borrow_mut(|seeds| seeds.main.next_u64())
}

pub(crate) fn next_inference_seed() -> u64 {
    SEEDS.with_borrow_mut(|seeds| seeds.inference.next_u64())
}
