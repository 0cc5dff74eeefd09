//! Fused elementwise programs, run by an interpreter that works on a tile of a few hundred elements at a time.
//!
//! A program is lowered to a [`stage::Stage`], a list of operations on blocks that stay in the first-level cache.
//! A [`machine::Machine`] runs a stage on one tile. The kernels decide which tiles, and on which threads.

mod address;
mod chains;
mod epilogue;
mod machine;
mod map;
mod reduce;
mod registers;
mod stage;
mod tile;

pub(crate) use epilogue::{Epilogue, Started};
pub(crate) use map::map;
pub(crate) use reduce::reduce;
#[cfg(any(target_os = "macos", feature = "openblas"))]
pub(crate) use tile::Tasks;
pub(crate) use tile::Tile;
