//! Internal: what the attention primitives agree on.

use crate::func::random;

/// Spreads the keys of neighbouring rows' dropout apart. It is odd, so no two rows share a key.
pub const ROW_SPACING: u32 = 0x9e37_79b9;

/// The draw that decides whether dropout removes one probability. Rows are counted over `[batch, heads, queries]`.
///
/// The row goes into a key and not into the counter, which would wrap where there are more than 2³² scores.
#[inline(always)]
pub fn draw(row: u32, key: u32, [first, second]: [u32; 2]) -> f32 {
    random(key, first, second.wrapping_add(row.wrapping_mul(ROW_SPACING)))
}

/// The sizes of one attention.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub batch: usize,
    pub queries: usize,
    pub keys: usize,
    pub heads: usize,
    /// The heads of the key and the value. Each serves [`Sizes::group`] neighbouring heads of the query.
    pub kv_heads: usize,
    pub depth: usize,
    pub value_depth: usize,
}

impl Sizes {
    /// From the shapes of the query, the key and the value, which have four axes each.
    pub fn of([query, key, value]: [&[usize]; 3]) -> Self {
        let [batch, queries, heads, depth] = [0, 1, 2, 3].map(|axis| query[axis]);
        Self { batch, queries, keys: key[1], heads, kv_heads: key[2], depth, value_depth: value[3] }
    }

    pub fn group(&self) -> usize {
        self.heads / self.kv_heads.max(1)
    }

    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    pub fn result(&self) -> [usize; 4] {
        [self.batch, self.queries, self.heads, self.value_depth]
    }
}
