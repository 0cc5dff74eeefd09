//! The program that a product's results go through on their way out.

use tinsmith_graph::kernel::Program;

use super::machine::{Given, Machine};
use super::stage::{Lowering, Stage};
use super::tile::Tile;
use crate::backend::Engine;
use crate::frame::Frame;

/// The most elements that the program takes at a time: six rows of 128.
const TILE: usize = 768;

pub(crate) struct Epilogue(Stage);

/// An epilogue and one thread's registers for it.
pub(crate) struct Started<'a>(Machine<'a>);

impl Epilogue {
    pub fn new(program: &Program, engine: &Engine) -> Self {
        let lowering = Lowering { program, engine, order: [0, 1, 2], tile: TILE, each_row: false, totals: &[] };
        Self(lowering.stage(&[], &program.stores.iter().collect::<Vec<_>>()))
    }

    /// The scratch memory that it needs on each thread, a whole number of cache lines.
    pub fn words(&self) -> usize {
        self.0.words
    }

    /// Roughly the time for an element, in additions.
    pub fn cost(&self) -> usize {
        self.0.cost
    }

    /// # Safety
    /// As for [`Machine::new`].
    pub unsafe fn start<'a>(&'a self, frame: &'a Frame<'a>, scratch: *mut u32) -> Started<'a> {
        // SAFETY: as the caller promises.
        Started(unsafe { Machine::new(&self.0, frame, scratch) })
    }
}

impl Started<'_> {
    /// Runs the program on a finished part of the product, of any size, whose rows lie `stride` apart.
    ///
    /// # Safety
    /// The part lies in the domain and is this thread's alone, and `results` holds it.
    pub unsafe fn finish(&self, part: &Tile, results: *const f32, stride: usize) {
        let tall = (TILE / part.columns).max(1);
        for row in (0..part.rows).step_by(tall) {
            for column in (0..part.columns).step_by(TILE) {
                let (rows, columns) = (tall.min(part.rows - row), TILE.min(part.columns - column));
                let tile = Tile { batch: part.batch, row: part.row + row, rows, column: part.column + column, columns };
                // SAFETY: the tile lies in the part.
                unsafe { self.0.run(&tile, Given { start: results.add(row * stride + column).cast(), stride }) };
            }
        }
    }
}
