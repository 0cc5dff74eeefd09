//! Internal: what the attention primitives agree on.
//!
//! The query, the key, the value and the result's gradient are `[batch, tokens, heads, depth]`, floats of one type,
//! with any strides but the last, which is 1 or belongs to an axis of size 1. A mask has the shape
//! [`Sizes::scores`], with any strides. It holds bools, or else a *bias* of `f32`s, which is added to the products before
//! they are scaled. Where the keys of dropout are made on the device, two `i32`s follow, which take the place of those
//! among the [`Scalars`]. The scalars come last.
//!
//! The *statistics* are `f32`s, `[batch, queries, heads, 2]`, from which any probability can be computed again as
//! `exp((product - most) * scale) * inverse`. `most` is the largest product of the query with a key that it sees, or
//! a little less; `inverse` is 0 if it sees none. For the gradients they have a third column, `mean`: the sum of the
//! result times its gradient, which is the mean of the probabilities' gradients.

use crate::DType;
use crate::func::random;
use crate::graph::Arg;
use crate::kernel::View;

/// Up to this many queries, as in generation, would leave most of a tile idle. They have kernels of their own.
pub const FEW_QUERIES: usize = 4;

/// A bias that is no greater than this hides its key, as a false mask does. The shaders call it `HIDDEN`.
pub const HIDING_BIAS: f32 = -1e38;

/// Spreads the keys of neighbouring rows' dropout apart. It is odd, so no two rows share a key.
pub const ROW_SPACING: u32 = 0x9e37_79b9;

/// The draw that decides whether dropout removes one probability. Rows are counted over `[batch, heads, queries]`.
///
/// The row goes into a key and not into the counter, which would wrap where there are more than 2³² scores.
#[inline(always)]
pub fn draw(row: u32, key: u32, [first, second]: [u32; 2]) -> f32 {
    random(key, first, second.wrapping_add(row.wrapping_mul(ROW_SPACING)))
}

/// The mask and the keys of dropout, among the operands that follow those which are always there.
pub fn mask_and_keys(rest: &[View]) -> [Option<&View>; 2] {
    [false, true].map(|wants_keys| rest.iter().find(|view| (view.dtype == DType::I32) == wants_keys))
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

/// The run-time arguments of both primitives, so that a new draw or a longer cache costs no new plan.
#[derive(Clone, Copy, Debug)]
pub struct Scalars {
    /// Not negative.
    pub scale: f32,
    /// Query `i` sees keys `0..=offset + i`. It is at most the number of keys, which hides none.
    pub offset: usize,
    /// A probability is dropped if its [`draw`] is below this.
    pub rate: f32,
    pub random_keys: [u32; 2],
}

impl Scalars {
    pub const TYPES: [DType; 5] = [DType::F32, DType::I32, DType::F32, DType::I32, DType::I32];

    pub fn to_words(self) -> [u32; 5] {
        [self.scale.to_bits(), self.offset as u32, self.rate.to_bits(), self.random_keys[0], self.random_keys[1]]
    }

    /// From a run's arguments, and the kernel's indices into them.
    pub fn read(words: &[u32], args: &[Arg]) -> Self {
        let [scale, offset, rate, first, second] = std::array::from_fn(|index| words[args[index]]);
        let [scale, rate] = [scale, rate].map(f32::from_bits);
        Self { scale, offset: offset as usize, rate, random_keys: [first, second] }
    }

    /// What dropout multiplies a kept probability by.
    pub fn gain(&self) -> f32 {
        1.0 / (1.0 - self.rate)
    }
}
