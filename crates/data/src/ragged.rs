//! Sequences of different lengths, and the order in which batches of them need little padding.

use tinsmith_tensor::Result;

use crate::Array;
use crate::batches::permutation;
use crate::values::{Stream, Values};

struct Ragged {
    /// Every sequence, end to end.
    values: Vec<i32>,
    /// Where each starts, and where the last ends.
    bounds: Vec<usize>,
    longest: usize,
    padding: i32,
}

impl Array {
    /// Internal: sequences that are stored without padding, as an array as wide as the longest.
    ///
    /// A batch of them is only as wide as its own longest, and a shuffled pass puts those of one length together.
    /// Each width costs a plan, so the lengths should be few.
    #[doc(hidden)]
    pub fn ragged(sequences: impl IntoIterator<Item: IntoIterator<Item = i32>>, padding: i32) -> Self {
        let (mut values, mut bounds) = (Vec::new(), vec![0]);
        for sequence in sequences {
            values.extend(sequence);
            bounds.push(values.len());
        }
        let longest = bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        let shape = [bounds.len() - 1, longest];
        Self::from_stream(Ragged { values, bounds, longest, padding }, &shape)
    }
}

impl Stream for Ragged {
    fn read(&self, rows: &[usize]) -> Result<Values> {
        let mut padded = Vec::with_capacity(rows.len() * self.longest);
        for (done, &row) in (1..).zip(rows) {
            padded.extend_from_slice(&self.values[self.bounds[row]..self.bounds[row + 1]]);
            padded.resize(done * self.longest, self.padding);
        }
        Ok(Values::I32(padded))
    }

    fn length(&self, row: usize) -> Option<usize> {
        Some(self.bounds[row + 1] - self.bounds[row])
    }
}

/// A random order of the samples in which, if they have lengths, those of each full batch have like ones.
pub(crate) fn shuffled_order(array: &Array, batch_size: usize, seed: u64) -> Vec<usize> {
    let mut order = permutation(array.len(), seed);
    if batch_size == 0 || array.longest(order.iter().copied().take(1)).is_none() {
        return order;
    }
    // The short batch stays last, where a pass that starts in the middle expects it, and has samples of any length.
    let (full, short) = order.split_at_mut(array.len() - array.len() % batch_size);
    full.sort_by_key(|&sample| array.longest([sample]));
    let batches = permutation(full.len() / batch_size, !seed).into_iter();
    batches.flat_map(|batch| &full[batch * batch_size..][..batch_size]).chain(&*short).copied().collect()
}
