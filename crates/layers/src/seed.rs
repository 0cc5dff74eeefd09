//! The one seed from which weights, shuffling and dropout follow.

use std::cell::RefCell;

use tinsmith_tensor::record::Finally;
use tinsmith_tensor::{Program, Random};

/// Where this thread's new weights come from.
struct Seeds {
    main: Random,
    /// A stream of its own, so that a prediction does not change the weights or the shuffles that come after it.
    inference: Random,
    is_seeded: bool,
    /// While a model is loaded, how many more numbers its weights may have.
    blank_elements: Option<usize>,
}

thread_local!(static SEEDS: RefCell<Seeds> = RefCell::new(Seeds::new(None)));

impl Seeds {
    fn new(seed: Option<u64>) -> Self {
        let main = seed.map_or_else(Random::unseeded, Random::new);
        Self { inference: Random::new(!main.clone().next_u64()), main, is_seeded: seed.is_some(), blank_elements: None }
    }
}

/// Fixes the weights of the layers that this thread builds from now on, the shuffling and dropout of the trainers
/// that it makes, and the draws of a model that is random even in inference. Without it, each run differs.
///
/// Each thread has its own seed, so trainings that run side by side do not disturb each other.
#[doc(alias = "set_random_seed")]
pub fn set_seed(seed: u64) {
    SEEDS.with_borrow_mut(|seeds| *seeds = Seeds { blank_elements: seeds.blank_elements, ..Seeds::new(Some(seed)) });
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

/// The stream for a pass of inference.
pub(crate) fn inference_stream() -> Random {
    // A program could not take a new seed at each run. This way it fails only if the model really draws.
    if Program::is_capturing() {
        return Random::unseeded();
    }
    Random::new(SEEDS.with_borrow_mut(|seeds| seeds.inference.next_u64()))
}

/// Makes every weight zeros while `work` runs, since a file will fill them, and refuses more than the file holds.
pub fn with_blank_weights<T>(elements: usize, work: impl FnOnce() -> T) -> T {
    let before = blank_elements();
    set_blank_elements(Some(elements));
    let _restore = Finally(|| set_blank_elements(before));
    work()
}

/// Within [`with_blank_weights`], how many more numbers the weights may have.
pub(crate) fn blank_elements() -> Option<usize> {
    SEEDS.with_borrow(|seeds| seeds.blank_elements)
}

pub(crate) fn set_blank_elements(left: Option<usize>) {
    SEEDS.with_borrow_mut(|seeds| seeds.blank_elements = left);
}
