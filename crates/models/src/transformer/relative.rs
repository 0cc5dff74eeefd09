//! Relative positions as in T5 and MPNet: each head adds to a score a learned number for the key's offset from the query.

use tinsmith_layers::tensor::{DType, Result, Tensor, impl_module};
use tinsmith_layers::{Embedding, Initializer, Layer};

/// Which offsets share a number. Near ones have a bucket each, and the buckets of further ones widen exponentially.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buckets {
    pub count: usize,
    /// From here on, all distances share the last bucket.
    pub max_distance: usize,
    /// Whether keys after the query get half of the buckets. In a decoder they are never seen.
    pub bidirectional: bool,
}

impl Buckets {
    pub const USUAL: Self = Self { count: 32, max_distance: 128, bidirectional: true };

    fn of(self, offset: i32) -> i32 {
        let count = if self.bidirectional { self.count / 2 } else { self.count } as i32;
        let (first, distance) = if self.bidirectional && offset > 0 { (count, offset) } else { (0, -offset.min(0)) };
        let exact = count / 2;
        if distance < exact {
            return first + distance;
        }
        // Some distances lie on a bucket's edge, so each step rounds to `f32` as it did when the model was trained.
        let log = |ratio: f64| ratio.ln() as f32;
        let share = log((distance as f32 / exact as f32).into()) / log(self.max_distance as f64 / f64::from(exact));
        first + (exact + (share * (count - exact) as f32) as i32).min(count - 1)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RelativePositions {
    /// `[buckets, heads]`.
    table: Embedding,
    buckets: Buckets,
}

impl_module!(RelativePositions { table });

/// Each head's bias for the offsets from `-max_distance` to `max_distance`.
pub(crate) struct OffsetBias(Tensor);

impl RelativePositions {
    pub fn new(buckets: Buckets, heads: usize, initializer: Initializer) -> Result<Self> {
        let table = Embedding::new(buckets.count, heads).embeddings_initializer(initializer).build_for([1])?;
        Ok(Self { table, buckets })
    }

    /// Attention's bias for whole sequences, which also hides the keys that a mask `[batch, 1, 1, length]` does. Given
    /// both, attention would join them again in each block.
    pub fn bias(&self, length: usize, mask: Option<&Tensor>) -> Result<Tensor> {
        mask.iter().try_fold(self.by_offset()?.between(0, length, length)?, |bias, mask| mask.select(&bias, f32::MIN))
    }

    pub fn by_offset(&self) -> Result<OffsetBias> {
        let (table, reach) = (self.table.embeddings()?.value(), self.buckets.max_distance as i32);
        let buckets = Vec::from_iter((-reach..=reach).map(|offset| self.buckets.of(offset)));
        let buckets = table.device().scope(|| Tensor::from_vec(buckets, [2 * self.buckets.max_distance + 1]))?;
        table.gather(&buckets, 0)?.cast(DType::F32)?.transpose().map(OffsetBias)
    }
}

impl OffsetBias {
    /// Attention's bias, `[heads, queries, keys]`, for queries whose positions begin at `start`.
    pub fn between(&self, start: usize, queries: usize, keys: usize) -> Result<Tensor> {
        let (reach, positions) = (self.0.dim(1)? as i32 / 2, |count| self.0.device().scope(|| Tensor::arange(count)));
        let offsets = (positions(keys)? - (positions(queries)? + start as i32)?.expand_dims(1)?)?;
        self.0.gather(&(offsets.clip(-reach, reach)? + reach)?, 1)
    }
}
