//! How a product is cut up among workgroups and threads.

use std::fmt;

use crate::matrices::Matrices;

/// Internal: a workgroup's part of a product, and how it goes about it. Sizes are powers of two, or three
/// times one for a side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The rows of the result that a workgroup makes.
    pub rows: usize,
    /// The columns of the result that a workgroup makes.
    pub columns: usize,
    /// The terms of each sum that are taken in a round.
    pub depth: usize,
    pub(crate) threads: usize,
    pub(crate) inner: Inner,
    /// Whether it stages the next round while it multiplies this one, in twice the memory.
    pub(crate) ahead: bool,
}

/// The inner loop, with the `[rows, columns]` of the sums that a thread keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Inner {
    Registers([usize; 2]),
    Direct([usize; 2]),
    Matrices,
}

impl Tile {
    /// A tile of `[rows, columns, depth]` on registers, with a thread's `[rows, columns]`, which are multiples of 4.
    /// Each sum is shared by `slices` threads, and the depth is a multiple of `4 * slices`.
    pub const fn new([rows, columns, depth]: [usize; 3], share: [usize; 2], slices: usize) -> Self {
        let threads = rows / share[0] * (columns / share[1]) * slices;
        Self { rows, columns, depth, threads, inner: Inner::Registers(share), ahead: false }
    }

    /// The same tile on registers, staging a round ahead.
    pub const fn ahead(self) -> Self {
        Self { ahead: true, ..self }
    }

    /// A tile that stages nothing, for a few rows or columns. A thread makes four columns of one or four rows.
    pub const fn direct(size: [usize; 3], slices: usize) -> Self {
        let share = [if size[0] < 4 { 1 } else { 4 }, 4];
        Self { inner: Inner::Direct(share), ..Self::new(size, share, slices) }
    }

    /// A tile on cooperative matrices.
    pub const fn matrices([rows, columns, depth]: [usize; 3], threads: usize) -> Self {
        Self { rows, columns, depth, threads, inner: Inner::Matrices, ahead: false }
    }

    /// Whether it runs on cooperative matrices.
    pub fn uses_matrices(&self) -> bool {
        self.inner == Inner::Matrices
    }

    /// The multiply-adds in a thread's round, each an instruction. Cooperative matrices need too few to count.
    pub(crate) fn loop_length(&self) -> usize {
        if self.uses_matrices() { 0 } else { self.rows * self.columns * self.depth / self.threads }
    }

    /// The `[rows, columns]` that each subgroup makes: as square as can be. `None` if that is less than a matrix.
    pub(crate) fn subgroup_share(&self, matrices: Matrices) -> Option<[usize; 2]> {
        let mut share = [self.rows, self.columns];
        for _ in 0..(self.threads / matrices.subgroup).checked_ilog2()? {
            let can_halve_columns = share[1].is_multiple_of(2 * matrices.size);
            share[usize::from(share[1] > share[0] && can_halve_columns)] /= 2;
        }
        (share[0].min(share[1]).min(self.depth) >= matrices.size).then_some(share)
    }

    /// The workgroup memory that it needs at the least, for operands whose elements take `element_bytes`.
    pub(crate) fn workgroup_bytes(&self, element_bytes: usize, matrices: Option<Matrices>) -> Option<usize> {
        let sums = |[rows, columns]: [usize; 2]| 4 * self.threads * rows * columns;
        let staged = (self.rows + self.columns) * self.depth * (1 + usize::from(self.ahead));
        Some(match self.inner {
            Inner::Registers(share) if sums(share) > 4 * self.rows * self.columns => sums(share).max(4 * staged),
            Inner::Registers(_) => 4 * staged,
            Inner::Direct(share) => sums(share),
            Inner::Matrices => {
                let matrices = matrices.filter(|&matrices| self.subgroup_share(matrices).is_some())?;
                let lines = self.rows.max(self.depth) + self.columns.max(self.depth);
                let drained = 4 * self.threads / matrices.subgroup * matrices.size * matrices.size;
                staged * element_bytes + lines * LINE_PADDING + drained
            }
        })
    }
}

/// The bytes after each staged line of a cooperative matrix, which spread its rows over the memory banks.
pub(crate) const LINE_PADDING: usize = 16;

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}.", self.rows, self.columns, self.depth)?;
        match self.inner {
            Inner::Registers([rows, columns]) => write!(f, "{rows}x{columns}")?,
            Inner::Direct(_) => write!(f, "direct")?,
            Inner::Matrices => write!(f, "matrices")?,
        }
        write!(f, "{}.t{}", if self.ahead { ".ahead" } else { "" }, self.threads)
    }
}
