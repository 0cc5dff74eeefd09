//! Ways to name axes and positions. Negative numbers count from the end, as in NumPy.

use std::ops::RangeFull;

use tinsmith_graph::layout::Dims;

use crate::{Error, ErrorKind, Result, Tensor};

mod sealed {
    pub trait Index: Copy {
        fn signed(self) -> i128;
    }

    pub trait Axes {
        fn each(&self, rank: usize, visit: &mut dyn FnMut(i128));

        fn keep(&self) -> bool {
            false
        }
    }
}

/// An axis, or a position along one: a `usize`, `isize` or `i32`. Negative numbers count from the end.
pub trait Index: sealed::Index {}

/// The axes to reduce: one (`-1`), several (`[0, 2]`), all (`..`), or any of those in [`Keep`].
pub trait Axes: sealed::Axes {}

/// Keeps the reduced axes, with size 1, as NumPy's `keepdims` does: `x.sum(Keep(-1))`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

macro_rules! indices {
    ($($number:ty),*) => {$(
        impl Index for $number {}
        impl sealed::Index for $number {
            fn signed(self) -> i128 {
                self as i128
            }
        }
        impl sealed::Axes for $number {
            fn each(&self, _: usize, visit: &mut dyn FnMut(i128)) {
                visit(*self as i128);
            }
        }
    )*};
}
indices!(usize, isize, i32);

impl<A: sealed::Axes> Axes for A {}

impl<I: Index> sealed::Axes for &[I] {
    fn each(&self, _: usize, visit: &mut dyn FnMut(i128)) {
        self.iter().for_each(|axis| visit(axis.signed()));
    }
}

impl<I: Index, const N: usize> sealed::Axes for [I; N] {
    fn each(&self, rank: usize, visit: &mut dyn FnMut(i128)) {
        self.as_slice().each(rank, visit);
    }
}

impl<I: Index> sealed::Axes for Vec<I> {
    fn each(&self, rank: usize, visit: &mut dyn FnMut(i128)) {
        self.as_slice().each(rank, visit);
    }
}

impl sealed::Axes for RangeFull {
    fn each(&self, rank: usize, visit: &mut dyn FnMut(i128)) {
        (0..rank as i128).for_each(visit);
    }
}

impl<A: Axes> sealed::Axes for Keep<A> {
    fn each(&self, rank: usize, visit: &mut dyn FnMut(i128)) {
        self.0.each(rank, visit);
    }

    fn keep(&self) -> bool {
        true
    }
}

pub(crate) fn signed(index: impl Index) -> i128 {
    index.signed()
}

/// Counts a negative `index` from `size`. `None` unless the result is in `0..=size`.
pub(crate) fn from_start(index: i128, size: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + size as i128 } else { index }).ok().filter(|&index| index <= size)
}

impl Tensor {
    /// An error about this tensor's shape.
    #[track_caller]
    pub(crate) fn misfit(&self, operation: &str, reason: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Shape, operation, format!("{:?}: {reason}", self.shape()))
    }

    #[track_caller]
    pub(crate) fn axis(&self, operation: &str, axis: impl Index) -> Result<usize> {
        self.axis_among(operation, axis.signed(), self.rank())
    }

    /// One of `count` axes, which is one more than the rank where an axis is being added.
    #[track_caller]
    pub(crate) fn axis_among(&self, operation: &str, axis: i128, count: usize) -> Result<usize> {
        match from_start(axis, count) {
            Some(axis) if axis < count => Ok(axis),
            _ => Err(self.misfit(operation, format!("there is no axis {axis} among {count}"))),
        }
    }

    /// The axes in the order given, and whether to keep them.
    #[track_caller]
    pub(crate) fn axes(&self, operation: &str, axes: impl Axes) -> Result<(Dims, bool)> {
        let mut given = smallvec::SmallVec::<[i128; 4]>::new();
        axes.each(self.rank(), &mut |axis| given.push(axis));
        let mut resolved = Dims::new();
        for axis in given {
            let axis = self.axis_among(operation, axis, self.rank())?;
            if resolved.contains(&axis) {
                return Err(self.misfit(operation, format!("axis {axis} is given twice")));
            }
            resolved.push(axis);
        }
        Ok((resolved, axes.keep()))
    }

    /// The size of one axis.
    #[track_caller]
    pub fn dim(&self, axis: impl Index) -> Result<usize> {
        Ok(self.shape()[self.axis("dim", axis)?])
    }
}
