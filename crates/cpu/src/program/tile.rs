//! Cutting a domain into tiles, and tiles into tasks.

use std::ops::Range;

use tinsmith_graph::kernel::{Expr, Program};

use crate::simd::lanes::LANES;

/// The elements in a usual tile. A dozen blocks of this size fit the first-level cache.
pub(super) const TILE: usize = 512;
/// The work in a task, in additions: about five microseconds, which is worth a hand-over to another thread.
const TASK_COST: usize = 100_000;

/// A rectangle of a domain that is seen as `[batch, rows, columns]`. A block holds it row by row, without gaps.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub batch: usize,
    pub row: usize,
    pub rows: usize,
    pub column: usize,
    pub columns: usize,
}

/// The axes of a tile along which a value varies. It is computed once for the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Varies {
    pub rows: bool,
    pub columns: bool,
}

impl Varies {
    pub const NOT: Self = Self { rows: false, columns: false };

    pub fn or(self, other: Self) -> Self {
        Self { rows: self.rows | other.rows, columns: self.columns | other.columns }
    }
}

impl Tile {
    pub(super) const POINT: Self = Self { batch: 0, row: 0, rows: 1, column: 0, columns: 1 };

    pub(super) fn len(&self) -> usize {
        self.rows * self.columns
    }

    /// The part that holds a value's different elements.
    #[inline]
    pub(super) fn narrowed(&self, varies: Varies) -> Self {
        let (rows, columns) = (if varies.rows { self.rows } else { 1 }, if varies.columns { self.columns } else { 1 });
        Self { rows, columns, ..*self }
    }
}

/// Which of a program's groups of axes are the batch, the rows and the columns.
pub(super) type Order = [usize; 3];

/// A domain and the size of its tiles.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub sizes: [usize; 3],
    pub rows: usize,
    pub columns: usize,
}

impl Tiling {
    pub fn new(program: &Program, order: Order) -> Self {
        let sizes = order.map(|group| program.sizes()[group]);
        let loads = program.instrs.iter().filter_map(|instr| match &instr.expr {
            Expr::Load(access) => Some(access),
            _ => None,
        });
        let transposes = loads.chain(program.stores.iter().map(|store| &store.to)).any(|access| {
            let [_, row, column] = order.map(|group| access.walk.strides[group].last().map_or(0, |s| s.abs()));
            row == 1 && column > 1
        });
        // A transposed view uses its cache lines fully only if the tile is as tall as a line is long.
        let widest = if transposes { (TILE / sizes[1].min(LANES)).next_multiple_of(LANES) } else { TILE };
        Self::with_columns(sizes, sizes[2].min(widest))
    }

    /// As many rows as fit.
    pub fn with_columns(sizes: [usize; 3], columns: usize) -> Self {
        let fit = (TILE / columns).max(1);
        // Whole groups of lanes can be read where they lie.
        let rows = if fit >= sizes[1] {
            sizes[1]
        } else if fit > LANES {
            fit / LANES * LANES
        } else {
            fit
        };
        Self { sizes, rows, columns }
    }

    /// The number of tiles along each axis.
    pub fn counts(&self) -> [usize; 3] {
        [self.sizes[0], self.sizes[1].div_ceil(self.rows), self.sizes[2].div_ceil(self.columns)]
    }

    #[inline]
    pub fn tile(&self, [batch, row, column]: [usize; 3]) -> Tile {
        let (row, column) = (row * self.rows, column * self.columns);
        let (rows, columns) = (self.rows.min(self.sizes[1] - row), self.columns.min(self.sizes[2] - column));
        Tile { batch, row, rows, column, columns }
    }
}

/// Units of work, grouped into tasks of about equal size.
#[derive(Clone, Copy)]
pub(crate) struct Tasks {
    pub count: usize,
    units: usize,
}

impl Tasks {
    pub fn new(units: usize, cost_of_each: usize, threads: usize) -> Self {
        let most = if threads == 1 { 1 } else { units.min(8 * threads) };
        let count = (units.saturating_mul(cost_of_each) / TASK_COST).clamp(1, most);
        // With as many tasks each, threads take the same share of the data in kernel after kernel.
        Self { count: if count > threads && count < units { count / threads * threads } else { count }, units }
    }

    pub fn units(&self, task: usize) -> Range<usize> {
        task * self.units / self.count..(task + 1) * self.units / self.count
    }
}
