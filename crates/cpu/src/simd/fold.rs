//! The loops that reduce a tile along one of its axes.

use std::marker::PhantomData;

use tinsmith_graph::Class;
use tinsmith_graph::op::Reducer;

use super::lanes::{self, Each, LANES, Lane, Loop};
use super::{Routine, Simd, Target};

/// How many short rows are folded side by side.
const SHORT_ROWS: usize = 8;

/// `from` holds `rows × columns` words, and `out` has room elsewhere for the results, rounded up to [`LANES`].
pub(crate) struct Fold {
    pub out: *mut u32,
    pub from: *const u32,
    pub rows: usize,
    pub columns: usize,
    /// One result for each row, or else one for each column.
    pub each_row: bool,
}

/// The loops of one reduction.
#[derive(Clone, Copy)]
pub(crate) struct Folder {
    pub fold: unsafe fn(&Fold),
    /// Joins two blocks of partial results.
    pub combine: Loop,
}

impl Folder {
    pub fn new(simd: Simd, reducer: Reducer, class: Class) -> Self {
        match (reducer, class) {
            (Reducer::Sum, Class::Float) => Self::of::<lanes::AddFloats>(simd),
            (Reducer::Prod, Class::Float) => Self::of::<lanes::MulFloats>(simd),
            (Reducer::Max, Class::Float) => Self::of::<lanes::MaxFloats>(simd),
            (Reducer::Min, Class::Float) => Self::of::<lanes::MinFloats>(simd),
            (Reducer::Sum, _) => Self::of::<lanes::AddInts>(simd),
            (Reducer::Prod, _) => Self::of::<lanes::MulInts>(simd),
            (Reducer::Max, Class::Uint) => Self::of::<lanes::MaxUints>(simd),
            (Reducer::Min, Class::Uint) => Self::of::<lanes::MinUints>(simd),
            (Reducer::Max, _) => Self::of::<lanes::MaxInts>(simd),
            (Reducer::Min, _) => Self::of::<lanes::MinInts>(simd),
        }
    }

    fn of<F: Lane>(simd: Simd) -> Self {
        Self { fold: simd.pick::<Folding<F>>(), combine: simd.pick::<Each<F>>() }
    }
}

struct Folding<F>(PhantomData<F>);

impl<F: Lane> Routine for Folding<F> {
    type Args = Fold;

    #[inline(always)]
    unsafe fn run<T: Target>(&Fold { out, from, rows, columns, each_row }: &Fold) {
        // SAFETY: every line that is folded lies in the tile, and the results fit.
        unsafe {
            if each_row {
                let whole = columns / LANES * LANES;
                for row in 0..rows {
                    let from = from.add(row * columns);
                    *out.add(row) = if whole == 0 {
                        *from
                    } else {
                        let lanes: [u32; LANES] = fold_lines::<T, F, _>(from, whole / LANES, LANES);
                        let lanes: [u32; 4] = fold_lines::<T, F, _>(lanes.as_ptr(), LANES / 4, 4);
                        fold_lines::<T, F, 1>(lanes.as_ptr(), 4, 1)[0]
                    };
                }
                // What is left of each row is short, so the lanes take different rows.
                for first in (0..rows).step_by(SHORT_ROWS) {
                    let starts: [usize; SHORT_ROWS] =
                        std::array::from_fn(|lane| (first + lane).min(rows - 1) * columns);
                    let mut totals: [u32; SHORT_ROWS] = *out.add(first).cast();
                    for column in whole.max(1)..columns {
                        for lane in 0..SHORT_ROWS {
                            totals[lane] = F::at::<T>(totals[lane], *from.add(starts[lane] + column), 0);
                        }
                    }
                    *out.add(first).cast() = totals;
                }
            } else {
                let whole = columns / LANES * LANES;
                for column in (0..whole).step_by(LANES) {
                    *out.add(column).cast() = fold_lines::<T, F, LANES>(from.add(column), rows, columns);
                }
                for column in whole..columns {
                    [*out.add(column)] = fold_lines::<T, F, 1>(from.add(column), rows, columns);
                }
            }
        }
    }
}

/// Folds `count` lines of `N` words, which lie `stride` apart, into one.
#[inline(always)]
unsafe fn fold_lines<T: Target, F: Lane, const N: usize>(from: *const u32, count: usize, stride: usize) -> [u32; N] {
    // SAFETY: the caller passes at least one line.
    let mut totals: [u32; N] = unsafe { *from.cast() };
    for line in 1..count {
        // SAFETY: the caller passes `count` lines.
        let line: [u32; N] = unsafe { *from.add(line * stride).cast() };
        for lane in 0..N {
            totals[lane] = F::at::<T>(totals[lane], line[lane], 0);
        }
    }
    totals
}
