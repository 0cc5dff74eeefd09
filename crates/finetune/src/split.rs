//! The ways to compute one batch's gradient in less memory, and what each costs.

use std::fmt;

use tinsmith_train::tensor::Device;

/// Recomputation adds a forward pass to a forward and a backward one.
const RECOMPUTING: f64 = 4.0 / 3.0;
/// Each micro-batch goes through all the weights and their sums, which takes about as long as so many tokens do.
/// A GPU also needs many to keep it busy.
const CPU_OVERHEAD: usize = 32;
const GPU_OVERHEAD: usize = 256;
/// So many numbers of an image are about as much work, for each weight, as a token.
const PIXELS_A_TOKEN: usize = 1024;

/// A way that leaves a tenth of the limit free is worth so many times the time. That is room for a driver, for the gaps
/// between buffers, and for batches of other lengths.
const MARGIN_WORTH: f64 = 1.25;

/// How the largest batch is computed. Smaller ones take fewer micro-batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// The samples in the whole batch.
    pub batch_size: usize,
    /// The most of them that are computed at a time.
    pub micro_batch_size: usize,
    /// Whether each block's activations are computed again in the backward pass.
    pub recompute: bool,
}

impl Split {
    /// Every way, the quickest first, for samples of this shape: tokens, or an image.
    pub(crate) fn all(batch_size: usize, sample: &[usize], device: &Device) -> Vec<Self> {
        let mut sizes = Vec::from_iter((1..=batch_size).map(|parts| batch_size.div_ceil(parts)));
        sizes.dedup();
        let both = |micro_batch_size| [false, true].map(|recompute| Self { batch_size, micro_batch_size, recompute });
        let mut all = Vec::from_iter(sizes.into_iter().flat_map(both));
        all.sort_by(|a, b| a.cost(sample, device).total_cmp(&b.cost(sample, device)));
        all
    }

    /// Every way with a margin under the memory limit and without one, the best first.
    pub(crate) fn trials(batch_size: usize, sample: &[usize], device: &Device) -> Vec<(Self, bool)> {
        let ways = Self::all(batch_size, sample, device).into_iter();
        let mut trials = Vec::from_iter(ways.flat_map(|way| [(way, true), (way, false)]));
        let cost = |&(way, margin): &(Self, bool)| way.cost(sample, device) * if margin { 1.0 } else { MARGIN_WORTH };
        trials.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        trials
    }

    fn cost(&self, sample: &[usize], device: &Device) -> f64 {
        let tokens = sample.iter().product::<usize>().div_ceil(if sample.len() > 1 { PIXELS_A_TOKEN } else { 1 });
        let overhead = if device.is_gpu() { GPU_OVERHEAD } else { CPU_OVERHEAD };
        let work = self.parts() * (self.micro_batch_size * tokens + overhead);
        work as f64 * if self.recompute { RECOMPUTING } else { 1.0 }
    }

    pub(crate) fn parts(&self) -> usize {
        self.batch_size.div_ceil(self.micro_batch_size)
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a batch of {} runs ", self.batch_size)?;
        match self.parts() {
            1 => write!(f, "whole"),
            parts => write!(f, "as {parts} micro-batches of {}", self.micro_batch_size),
        }?;
        write!(f, ", {} activation checkpointing", if self.recompute { "with" } else { "without" })
    }
}
