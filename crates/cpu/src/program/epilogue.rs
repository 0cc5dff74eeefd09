//! The program that a product's results go through on their way out.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::Program;

use super::machine::{Given, Machine};
use super::stage::{Action, Lowering, Stage};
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
    /// Where a part of the product goes and the stride of its rows, if the program only stores it as packed rows of
    /// `f32`. A kernel that writes it there has no need of [`Self::finish`].
    pub fn destination(&self, part: &Tile) -> Option<(*mut f32, usize)> {
        let Machine { stage, frame, .. } = self.0;
        let [product, store] = &stage.body[..] else { return None };
        let (Action::Product, Action::Store(to)) = (&product.action, &store.action) else { return None };
        let (address, stride) = to.address.packed_rows(part, frame.args).filter(|_| to.dtype == DType::F32)?;
        Some((frame.elements(to.slot, to.dtype).offset(address).start.cast(), stride))
    }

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
